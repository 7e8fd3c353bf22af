#include "target/mma_atom.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "base/types.h"

namespace tflare {
namespace {

using enum DataType;

// NVIDIA's fragments, from the PTX ISA's "Matrix Fragments for mma". Lane 4 g + t holds word t of row g of an operand,
// and columns 2 t and 2 t + 1 of row g of the accumulator.
constexpr FragmentLayout kOperand8x4 = make_layout({{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}}, {});
constexpr FragmentLayout kOperand8x8 = kOperand8x4.repeat({0, 4});
constexpr FragmentLayout kOperand16x4 = kOperand8x4.repeat({8, 0});
constexpr FragmentLayout kOperand16x8 = kOperand16x4.repeat({0, 4});
constexpr FragmentLayout kAccumulator8x8 = make_layout({{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}});
constexpr FragmentLayout kAccumulator16x8 = kAccumulator8x8.repeat({8, 0});

constexpr auto kMmaAtoms = std::to_array<MmaAtom>({
    // name, operand, m, n, k_bytes, subgroup_size, a, b, c, min_nvidia_arch
    {"m16n8k16.row.col.f32.f16.f16.f32", kF16, 16, 8, 32, 32, kOperand16x8, kOperand8x8, kAccumulator16x8, 80},
    {"m16n8k8.row.col.f32.tf32.tf32.f32", kF32, 16, 8, 32, 32, kOperand16x8, kOperand8x8, kAccumulator16x8, 80},
    {"m16n8k32.row.col.s32.s8.s8.s32", kI8, 16, 8, 32, 32, kOperand16x8, kOperand8x8, kAccumulator16x8, 80},
    {"m16n8k8.row.col.f32.f16.f16.f32", kF16, 16, 8, 16, 32, kOperand16x4, kOperand8x4, kAccumulator16x8, 75},
    {"m8n8k16.row.col.s32.s8.s8.s32", kI8, 8, 8, 16, 32, kOperand8x4, kOperand8x4, kAccumulator8x8, 75},
});

FragmentOffset add_set_bits(std::span<const FragmentOffset> bits, int index) {
  FragmentOffset sum;
  for (int bit = 0; index >> bit != 0; ++bit) {
    if ((index >> bit & 1) != 0) sum = sum + bits[bit];
  }
  return sum;
}

void require_one_of(const MmaAtom& atom, std::string_view field, int value, std::initializer_list<int> allowed) {
  if (!std::ranges::contains(allowed, value))
    fail(ErrorKind::kInternal, "MMA atom {}: {} is {}; expected a power of two from {} to {}", atom.name, field, value,
         std::min(allowed), std::max(allowed));
}

/// Each position of the matrix is held exactly once if each bit of its row and of its column is one bit of the layout.
void validate_layout(const MmaAtom& atom, std::string_view fragment, const FragmentLayout& layout, int row_count,
                     int column_count) {
  const std::string context =
      format("MMA atom {}, fragment {} of {} rows and {} columns", atom.name, fragment, row_count, column_count);
  std::set<FragmentOffset> missing;
  for (int row = 1; row < row_count; row *= 2) missing.insert({row, 0});
  for (int column = 1; column < column_count; column *= 2) missing.insert({0, column});
  const auto check_bits = [&](std::string_view field, std::span<const FragmentOffset> bits, unsigned index_count) {
    for (int bit = 0; bit < std::ssize(bits); ++bit) {
      const bool is_used = bit < std::countr_zero(index_count);
      if (is_used ? missing.erase(bits[bit]) == 1 : bits[bit] == FragmentOffset()) continue;
      fail(ErrorKind::kInternal, "{}: {}[{}] is {{{}, {}}}; expected {}", context, field, bit, bits[bit].row,
           bits[bit].column,
           is_used ? "a bit of the row or of the column that no other entry has"
                   : format("no entry past {} indices", index_count));
    }
  };
  check_bits("lane_bits", layout.lane_bits, atom.subgroup_size);
  check_bits("register_bits", layout.register_bits, layout.get_register_count());
  if (!missing.empty())
    fail(ErrorKind::kInternal, "{}: no entry is {{{}, {}}}", context, missing.begin()->row, missing.begin()->column);
}

}  // namespace

int FragmentLayout::get_register_count() const {
  return 1 << (std::ranges::find(register_bits, FragmentOffset()) - register_bits.begin());
}

FragmentOffset FragmentLayout::get_lane_offset(int lane) const { return add_set_bits(lane_bits, lane); }
FragmentOffset FragmentLayout::get_register_offset(int index) const { return add_set_bits(register_bits, index); }

void validate_mma_atom(const MmaAtom& atom) {
  require_one_of(atom, "m", atom.m, {8, 16});
  require_one_of(atom, "n", atom.n, {8, 16});
  require_one_of(atom, "k_bytes", atom.k_bytes, {16, 32});
  require_one_of(atom, "subgroup_size", atom.subgroup_size, {8, 16, 32, 64});
  if (atom.operand != kF16 && atom.operand != kF32 && atom.operand != kI8)
    fail(ErrorKind::kInternal, "MMA atom {}: operand is {}; expected float16, float32 or int8", atom.name,
         get_name(atom.operand));
  validate_layout(atom, "a", atom.a, atom.m, atom.k_bytes / 4);
  validate_layout(atom, "b", atom.b, atom.n, atom.k_bytes / 4);
  validate_layout(atom, "c", atom.c, atom.m, atom.n);
}

std::span<const MmaAtom> get_mma_atoms() { return kMmaAtoms; }

const MmaAtom& get_quad_atom(DataType operand) {
  return *std::ranges::find_if(kMmaAtoms, [&](const MmaAtom& atom) {
    return atom.operand == operand && atom.a == kOperand16x8 && atom.b == kOperand8x8 && atom.c == kAccumulator16x8;
  });
}

}  // namespace tflare
