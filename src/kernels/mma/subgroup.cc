#include "kernels/mma/subgroup.h"

#include <algorithm>

#include "base/archive.h"
#include "expr/floats.h"
#include "kernels/tile/words.h"

namespace tflare {
namespace {

using enum DataType;
using Words = KernelBuilder::Words;

constexpr int kWordsPerVector = kVectorBytes / 4;
/// `ldmatrix` reads one matrix of 8 rows in each cycle: four for a block of a, and two for a block of b.
constexpr double kSharedCyclesPerRowBlock = 4;
constexpr double kSharedCyclesPerColumnBlock = 2;

/// fp32 values as sums of two TF32 terms, whose products the atom computes exactly.
struct Tf32Terms {
  Words high;
  Words low;
};

/// `high` is always finite, so that `low` alone carries an infinity and is never multiplied by the other operand's
/// `low`, which may be 0. Rounding `high` to nearest could overflow, so that needs `is_bounded`; it makes the omitted
/// product of the two `low` terms unbiased.
Tf32Terms split_into_tf32(const Words& words, bool is_bounded) {
  constexpr uint32_t kTf32Mask = 0xffffe000;
  constexpr int kHalfUlp = 0x1000;
  Tf32Terms terms;
  for (const Expr& bits : words) {
    const Expr value = bitcast(kF32, bits);
    terms.high.push_back((is_bounded ? bits + kHalfUlp : bitcast(kU32, clamp_to_finite(value))) & word(kTf32Mask));
    terms.low.push_back(bitcast(kU32, value - bitcast(kF32, terms.high.back())));
  }
  return terms;
}

/// A tile of one block alternates between two sets of accumulators, so that an MMA need not wait for the one before.
int count_accumulator_sets(const MmaTileConfig& config) {
  return config.get_block_count() == 1 && config.mma.operand != kF32 ? 2 : 1;
}

double get_loaded_row_fraction(const MmaTileConfig& config) { return config.valid_rows <= kHalfBlockRows ? 0.5 : 1; }
double estimate_stalls(const MmaTileConfig& config) { return 1.0 / std::max(config.get_block_count(), 2); }

}  // namespace

MmaStepCost SubgroupMmaTile::estimate_step(const MmaTileConfig& config) {
  const double blocks = config.get_block_count();
  const double row_fraction = get_loaded_row_fraction(config);
  MmaStepCost cost{.instructions = static_cast<double>(config.row_blocks + ceil_div(config.column_blocks, 2)) + blocks,
                   .shared_cycles = kSharedCyclesPerRowBlock * row_fraction * config.row_blocks +
                                    kSharedCyclesPerColumnBlock * config.column_blocks,
                   .mma_blocks = blocks,
                   .stalls = estimate_stalls(config)};
  if (config.mma.operand != kF32) return cost;
  // Splitting takes three instructions for each register: a block of a has four, and a block of b two.
  constexpr double kSplitInstructionsPerRowBlock = 12;
  constexpr double kSplitInstructionsPerColumnBlock = 6;
  constexpr double kExtraAdditionsPerBlock = 3;
  cost.mma_blocks *= config.mma.weights_fit_tf32 ? 2 : 3;
  cost.instructions += cost.mma_blocks + kExtraAdditionsPerBlock * blocks +
                       kSplitInstructionsPerRowBlock * row_fraction * config.row_blocks +
                       (config.mma.weights_fit_tf32 ? 0 : kSplitInstructionsPerColumnBlock * config.column_blocks);
  return cost;
}

MmaStepCost SubgroupMmaTile::estimate_depthwise_step(const MmaTileConfig& config) {
  constexpr double kDiagonalInstructions = 5;
  constexpr double kWeightLoadsPerStep = 0.25;
  const double blocks = config.get_block_count();
  const double loads = config.mma.operand == kI8 && config.column_blocks % 2 == 0 ? blocks / 2 : blocks;
  return {.instructions = blocks + loads + kDiagonalInstructions * config.column_blocks + config.row_blocks,
          .shared_cycles = kSharedCyclesPerRowBlock * get_loaded_row_fraction(config) * loads +
                           kWeightLoadsPerStep * config.column_blocks,
          .mma_blocks = blocks,
          .stalls = estimate_stalls(config)};
}

SubgroupMmaTile::SubgroupMmaTile(KernelBuilder& builder, const MmaTileConfig& config)
    : MmaTile(builder, config, count_accumulator_sets(config)) {}

Expr SubgroupMmaTile::get_vector_index(const FragmentLayout& layout, int register_index) const {
  return (get_lane_offset(layout, &FragmentOffset::column) + layout.get_register_offset(register_index).column) /
         kWordsPerVector;
}

std::vector<Words> SubgroupMmaTile::load_by_words(const FragmentLayout& layout, const RowOffset& offset,
                                                  int fragment_count, int fragment_rows) {
  const Expr lane_row = get_lane_offset(layout, &FragmentOffset::row);
  const Expr lane_word = get_lane_offset(layout, &FragmentOffset::column);
  std::vector<Words> fragments(fragment_count);
  for (int fragment = 0; fragment < fragment_count; ++fragment) {
    for (int i = 0; i < layout.get_register_count(); ++i) {
      const FragmentOffset position = layout.get_register_offset(i);
      const Expr vector =
          get_vector_offset(offset, lane_row + (fragment * fragment_rows + position.row), get_vector_index(layout, i));
      fragments[fragment].push_back(
          builder_.load({kShared, vector + (lane_word + position.column) % kWordsPerVector * 4}, 4)[0]);
    }
  }
  return fragments;
}

std::vector<Words> SubgroupMmaTile::load_a_fragments(const RowOffset& offset) {
  if (!config_.mma.uses_ldmatrix) return load_by_words(layouts_.a, offset, config_.row_blocks, kBlockRows);
  // Each lane supplies the address of one vector: the block's rows in order, first vectors before second ones.
  std::vector<Words> fragments;
  for (int first_row = 0; first_row < config_.row_blocks * kBlockRows; first_row += kBlockRows) {
    const int row_count = first_row + kHalfBlockRows < config_.valid_rows ? kBlockRows : kHalfBlockRows;
    const Expr address = get_vector_offset(offset, lane_ % row_count + first_row, lane_ / row_count % kStepVectors);
    const Words words = builder_.load_matrices(address, kStepVectors * row_count / kHalfBlockRows);
    fragments.push_back(row_count == kBlockRows ? words : Words{words[0], word(0), words[1], word(0)});
  }
  return fragments;
}

std::vector<Words> SubgroupMmaTile::load_b_fragments(const RowOffset& offset, bool transposed) {
  if (!config_.mma.uses_ldmatrix) return load_by_words(layouts_.b, offset, atom_columns_, config_.mma.atom->n);
  // One `ldmatrix` loads up to two blocks, each as its columns' first vectors and then their second ones.
  std::vector<Words> fragments;
  for (int first_block = 0; first_block < config_.column_blocks; first_block += 2) {
    const int block_count = std::min(2, config_.column_blocks - first_block);
    const Expr block = lane_ / (kStepVectors * kBlockColumns) % block_count + first_block;
    const Expr address =
        get_vector_offset(offset, lane_ % kBlockColumns + block * kBlockColumns, lane_ / kBlockColumns % kStepVectors);
    const Words words = builder_.load_matrices(address, kStepVectors * block_count, transposed);
    for (size_t i = 0; i < words.size(); i += 2) fragments.push_back({words[i], words[i + 1]});
  }
  return fragments;
}

std::vector<Expr> SubgroupMmaTile::emit_atoms(std::span<const Expr> a, std::span<const Expr> b, std::vector<Expr> c) {
  const MmaAtom& atom = *config_.mma.atom;
  const int row_repeats = kBlockRows / atom.m;
  const auto slice = [](std::span<const Expr> registers, const FragmentLayout& layout, size_t index) {
    const size_t count = layout.get_register_count();
    return Words(std::from_range, registers.subspan(index * count, count));
  };
  for (int k = 0; k < kStepVectors * kVectorBytes / atom.k_bytes; ++k) {
    std::vector<Expr> d;
    for (int row = 0; row < row_repeats; ++row)
      d.append_range(
          builder_.mma(atom, slice(a, atom.a, k * row_repeats + row), slice(b, atom.b, k), slice(c, atom.c, row)));
    c = std::move(d);
  }
  return c;
}

void SubgroupMmaTile::multiply_fragments(int row_block, int atom_column, const Words& a, const Words& b) {
  const std::span<Expr> sums = get_next_fragment(row_block, atom_column);
  if (config_.mma.operand != kF32) {
    std::ranges::copy(emit_atoms(a, b, {sums.begin(), sums.end()}), sums.begin());
    return;
  }
  // Small terms first. The atom truncates its sums, which would bias a long one, so each step is added outside it.
  const Tf32Terms x = split_into_tf32(a, false);
  const Tf32Terms w =
      config_.mma.weights_fit_tf32 ? Tf32Terms{b, {}} : split_into_tf32(b, config_.mma.has_bounded_weights);
  std::vector<Expr> step = emit_atoms(x.low, w.high, std::vector<Expr>(sums.size(), 0.0F));
  if (!w.low.empty()) step = emit_atoms(x.high, w.low, step);
  step = emit_atoms(x.high, w.high, step);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i].is_constant() ? step[i] : builder_.let(sums[i] + step[i]);
}

void SubgroupMmaTile::multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) {
  std::vector<Words> a_fragments = load_a_fragments(a);
  for (Words& fragment : a_fragments) {
    for (int i = 0; i < std::ssize(fragment); ++i)
      fragment[i] = mask_padding(fragment[i], get_vector_index(layouts_.a, i), valid_vectors);
  }
  const std::vector<Words> b_fragments = load_b_fragments(b);
  for (int i = 0; i < config_.row_blocks; ++i) {
    for (int j = 0; j < atom_columns_; ++j) multiply_fragments(i, j, a_fragments[i], b_fragments[j]);
  }
}

void SubgroupMmaTile::multiply_depthwise_step(int column_block, const RowOffset& a, const Expr& first_element,
                                              const Expr& weights) {
  // Row g of the diagonal matrix has its one weight at element `first_element` + g, which one lane of quad g holds.
  const int bits = get_bit_width(config_.mma.operand);
  const Expr bit_index = (first_element + lane_ / kQuadLanes) * bits;
  const Expr multiplier =
      select(equal(bit_index / 32, lane_ % kQuadLanes), word(1) << bitcast(kU32, bit_index % 32), word(0));
  const Expr element_mask = word((1U << bits) - 1);
  const Expr second_tap = bits == 16 ? weights >> bits : weights >> bits & element_mask;
  const Words diagonal = {(weights & element_mask) * multiplier, second_tap * multiplier};
  // A vector of int8 serves two column blocks.
  const Hash addresses = hash_values(a(lane_, 0).hash(), a(lane_, 1).hash());
  if (addresses != depthwise_addresses_) depthwise_fragments_ = load_a_fragments(a);
  depthwise_addresses_ = addresses;
  for (int i = 0; i < config_.row_blocks; ++i) multiply_fragments(i, column_block, depthwise_fragments_[i], diagonal);
}

std::vector<Words> SubgroupMmaTile::load_b_for_accumulator_order(const ElementOffset& b, int first_k) {
  if (config_.mma.operand == kF16) {
    // Packed in pairs, accumulators already have the layout of an a fragment.
    constexpr int kVectorK = kVectorBytes / 2;
    const bool transposed = (b(0, 1) - b(0, 0)).is(2);
    const auto offset = [&](const Expr& row, int vector) {
      const int k = first_k + kVectorK * vector;
      return transposed ? b(row % kBlockColumns + k, row / kBlockColumns * kBlockColumns) : b(k, row);
    };
    return load_b_fragments(offset, transposed);
  }
  // A lane holds floats 2 t and 2 t + 1 where the atom expects t and t + 4, so b is read in that order too.
  std::vector<Words> fragments(config_.column_blocks);
  for (int block = 0; block < config_.column_blocks; ++block) {
    for (int i = 0; i < 2; ++i) {
      const Expr address = b(lane_ % kQuadLanes * 2 + (first_k + i), lane_ / kQuadLanes + block * kBlockColumns);
      fragments[block].push_back(builder_.load({kShared, address}, 4)[0]);
    }
  }
  return fragments;
}

void SubgroupMmaTile::multiply_from_registers(std::span<const Expr> a, const ElementOffset& b) {
  const int elements_per_word = 32 / get_bit_width(config_.mma.operand);
  const int row_length = static_cast<int>(a.size()) / (2 * config_.row_blocks);
  // A K step takes one word for each vector, from each of the lane's rows.
  for (int first = 0; first < row_length; first += kStepVectors * elements_per_word) {
    const std::vector<Words> b_fragments = load_b_for_accumulator_order(b, kQuadLanes * first);
    for (int row_block = 0; row_block < config_.row_blocks; ++row_block) {
      Words a_fragment;
      for (int vector = 0; vector < kStepVectors; ++vector) {
        for (int row = 2 * row_block; row < 2 * row_block + 2; ++row) {
          const auto elements = a.subspan(row * row_length + first + vector * elements_per_word, elements_per_word);
          a_fragment.push_back(builder_.let(pack(elements, config_.mma.operand)[0]));
        }
      }
      for (int j = 0; j < config_.column_blocks; ++j) multiply_fragments(row_block, j, a_fragment, b_fragments[j]);
    }
  }
}

void SubgroupMmaTile::scale_rows(std::span<const Expr> factors) {
  const size_t per_row_block = accumulators_.size() / config_.row_blocks;
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    const int half =
        layouts_.c.get_register_offset(static_cast<int>(i) % layouts_.c.get_register_count()).row / kHalfBlockRows;
    Expr& sum = accumulators_[i];
    if (!sum.is_constant()) sum = builder_.let(sum * factors[i / per_row_block * 2 + half]);
  }
}

}  // namespace tflare
