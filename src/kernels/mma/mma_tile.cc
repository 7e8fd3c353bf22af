#include "kernels/mma/mma_tile.h"

#include <algorithm>
#include <numeric>

#include "kernels/mma/simt.h"
#include "kernels/mma/subgroup.h"
#include "kernels/mma/warpgroup.h"

namespace tflare {

int get_max_channel_run(const MmaTraits& mma, int column_blocks) {
  // Eight fp16 channels fill one vector store.
  constexpr int kMaxRunBlocks = 4;
  return kUnpermutedChannelRun * (mma.has_quad_layout ? std::gcd(column_blocks, kMaxRunBlocks) : 1);
}

MmaStepCost estimate_mma_step(const MmaTileConfig& config) {
  if (config.uses_wgmma) return WarpgroupMmaTile::estimate_step(config);
  return config.mma.atom != nullptr ? SubgroupMmaTile::estimate_step(config) : SimtMmaTile::estimate_step(config);
}

int estimate_mma_registers(const MmaTileConfig& config, int base_registers) {
  if (config.uses_wgmma) return WarpgroupMmaTile::estimate_registers(config);
  // Each block takes its accumulators, and about one register of operands.
  return base_registers + (config.mma.get_block_accumulator_count() + 1) * config.get_block_count();
}

std::unique_ptr<MmaTile> create_mma_tile(KernelBuilder& builder, const MmaTileConfig& config) {
  if (config.uses_wgmma) return std::make_unique<WarpgroupMmaTile>(builder, config);
  if (config.mma.atom != nullptr) return std::make_unique<SubgroupMmaTile>(builder, config);
  return std::make_unique<SimtMmaTile>(builder, config);
}

MmaTile::MmaTile(KernelBuilder& builder, const MmaTileConfig& config, int set_count)
    : builder_(builder),
      config_(config),
      layouts_(get_block_layouts(config.mma.atom != nullptr ? *config.mma.atom : get_quad_atom(config.mma.operand))),
      atom_columns_(config.column_blocks / config.mma.get_atom_column_blocks()),
      lane_(builder.thread() % config.mma.get_lane_count()),
      set_count_(set_count),
      step_counts_(static_cast<size_t>(config.row_blocks) * atom_columns_) {
  accumulators_.assign(step_counts_.size() * set_count * layouts_.c.get_register_count(), cast(config.mma.operand, 0));
}

Expr MmaTile::get_vector_offset(const RowOffset& offset, const Expr& row, const Expr& vector) {
  if (vector.is_constant()) return offset(row, static_cast<int>(vector.value()));
  const Expr first = offset(row, 0);
  return first + vector * (offset(row, 1) - first);
}

Expr MmaTile::get_lane_offset(const FragmentLayout& layout, int FragmentOffset::* axis) const {
  // Consecutive lane bits whose offsets double form one bit field, which takes one division and one remainder.
  Expr offset = 0;
  for (int first = 0, end = 0; first < std::ssize(layout.lane_bits); first = end) {
    const int stride = layout.lane_bits[first].*axis;
    end = first + 1;
    while (end < std::ssize(layout.lane_bits) && layout.lane_bits[end].*axis == stride << (end - first)) ++end;
    offset = offset + lane_ / (1 << first) % (1 << (end - first)) * stride;
  }
  return offset;
}

std::span<Expr> MmaTile::get_next_fragment(int row_block, int atom_column) {
  const int fragment = row_block * atom_columns_ + atom_column;
  const size_t size = layouts_.c.get_register_count();
  return std::span(accumulators_).subspan((fragment * set_count_ + step_counts_[fragment]++ % set_count_) * size, size);
}

std::vector<AccumulatorElement> MmaTile::list_accumulators(const Expr& first_row, int row_block_pitch) const {
  const int register_count = layouts_.c.get_register_count();
  const int atom_width = config_.mma.get_atom_column_blocks() * kBlockColumns;
  // Each register's position for lane 0, and its index in the first set.
  std::vector<std::pair<FragmentOffset, int>> registers;
  for (int fragment = 0; fragment < std::ssize(step_counts_); ++fragment) {
    const FragmentOffset origin = {fragment / atom_columns_ * kBlockRows, fragment % atom_columns_ * atom_width};
    for (int i = 0; i < register_count; ++i)
      registers.emplace_back(origin + layouts_.c.get_register_offset(i), fragment * set_count_ * register_count + i);
  }
  std::ranges::sort(registers);

  const Expr lane_row = first_row + get_lane_offset(layouts_.c, &FragmentOffset::row);
  const Expr lane_column =
      get_lane_offset(layouts_.c, &FragmentOffset::column) * (config_.channel_run / kUnpermutedChannelRun);
  std::vector<AccumulatorElement> elements;
  for (const auto& [position, index] : registers) {
    if (position.row >= config_.valid_rows) break;
    Expr value = cast(config_.mma.operand, 0);
    for (int set = 0; set < set_count_; ++set) value = value + accumulators_[index + set * register_count];
    elements.push_back({lane_row + (position.row / kBlockRows * row_block_pitch + position.row % kBlockRows),
                        lane_column + get_channel_of_column(position.column, config_.channel_run), value});
  }
  return elements;
}

Expr MmaTile::mask_padding(const Expr& bits, const Expr& vector, const Expr& valid_vectors) const {
  return config_.mma.operand == DataType::kF32 ? select(vector < valid_vectors, bits, word(0)) : bits;
}

}  // namespace tflare
