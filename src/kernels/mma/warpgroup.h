#pragma once

#include "kernels/mma/mma_tile.h"

namespace tflare {

/// Multiplies with Hopper's `wgmma`, at about twice the rate of `mma.sync`. The four subgroups of a warpgroup read both
/// operands straight from shared memory: a planar tile (see Layout) and a WeightTile. Their row blocks interleave, and
/// rows count from the warpgroup's first.
class WarpgroupMmaTile final : public MmaTile {
 public:
  static MmaStepCost estimate_step(const MmaTileConfig& config);
  static int estimate_registers(const MmaTileConfig& config);

  WarpgroupMmaTile(KernelBuilder& builder, const MmaTileConfig& config) : MmaTile(builder, config) {}

  Expr get_first_row(const Expr& subgroup_index) const override;
  void multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) override;
  void await_steps(int64_t pending_steps) override;
  std::vector<AccumulatorElement> get_results() override;
};

}  // namespace tflare
