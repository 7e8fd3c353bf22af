#include "kernels/mma/warpgroup.h"

#include <algorithm>

#include "base/error.h"

namespace tflare {
namespace {

/// The most `wgmma` groups that stay in flight from one iteration to the next.
constexpr int64_t kMaxPendingGroups = 6;

/// The matrix descriptor of the rows from `first_row` on, whose strides must be constants.
stmt::SharedMatrix describe_matrix(const MmaTile::RowOffset& offset, int first_row) {
  const Expr start = offset(first_row, 0);
  const Expr vector_stride = offset(first_row, 1) - start;
  const Expr block_stride = offset(first_row + kBlockColumns, 0) - start;
  TFLARE_CHECK(vector_stride.is_constant() && block_stride.is_constant());
  return {start, static_cast<int>(vector_stride.value()), static_cast<int>(block_stride.value())};
}

}  // namespace

MmaStepCost WarpgroupMmaTile::estimate_step(const MmaTileConfig& config) {
  // Two descriptors, a fence, the `wgmma` and a commit.
  constexpr double kInstructionsPerWgmma = 5;
  constexpr double kSharedCyclesPerRowBlock = 2;
  const double shared_column_blocks = static_cast<double>(config.column_blocks) / kWarpgroupSubgroups;
  return {.instructions = kInstructionsPerWgmma * config.row_blocks,
          .shared_cycles = config.row_blocks * (kSharedCyclesPerRowBlock + shared_column_blocks),
          .wgmma_blocks = static_cast<double>(config.get_block_count())};
}

int WarpgroupMmaTile::estimate_registers(const MmaTileConfig& config) {
  // Operands take no registers, which leaves the accumulators and the addresses.
  constexpr int kBaseRegisters = 48;
  constexpr int kRegistersPerBlock = 4;
  return kBaseRegisters + kRegistersPerBlock * config.get_block_count();
}

Expr WarpgroupMmaTile::get_first_row(const Expr& subgroup_index) const {
  return subgroup_index / kWarpgroupSubgroups * kWarpgroupRows * config_.row_blocks;
}

void WarpgroupMmaTile::multiply_step(const RowOffset& a, const RowOffset& b, const Expr& /*valid_vectors*/) {
  const size_t count = accumulators_.size() / config_.row_blocks;
  for (int row_block = 0; row_block < config_.row_blocks; ++row_block) {
    const std::span<Expr> sums = std::span(accumulators_).subspan(row_block * count, count);
    std::ranges::copy(builder_.wgmma(describe_matrix(a, row_block * kWarpgroupRows), describe_matrix(b, 0),
                                     {sums.begin(), sums.end()}),
                      sums.begin());
  }
}

void WarpgroupMmaTile::await_steps(int64_t pending_steps) {
  builder_.await_wgmma(static_cast<int>(std::min(pending_steps * config_.row_blocks, kMaxPendingGroups)));
}

std::vector<AccumulatorElement> WarpgroupMmaTile::get_results() {
  accumulators_ = builder_.await_wgmma(0, accumulators_);
  return list_accumulators(builder_.thread() / kWarpSize % kWarpgroupSubgroups * kBlockRows, kWarpgroupRows);
}

}  // namespace tflare
