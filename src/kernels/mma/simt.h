#pragma once

#include "kernels/mma/mma_tile.h"

namespace tflare {

/// Multiplies without MMA. Accumulators have the quad layout, so a lane loads the two rows and the two columns that it
/// needs of each block.
class SimtMmaTile final : public MmaTile {
 public:
  static MmaStepCost estimate_step(const MmaTileConfig& config);

  SimtMmaTile(KernelBuilder& builder, const MmaTileConfig& config) : MmaTile(builder, config) {}

  void multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) override;

 private:
  std::vector<Expr> load_vector(const RowOffset& offset, const Expr& row, const Expr& vector,
                                const Expr& valid_vectors);
  void multiply_vector(const RowOffset& a, const RowOffset& b, const Expr& vector, const Expr& valid_vectors);
};

}  // namespace tflare
