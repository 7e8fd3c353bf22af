// A stage that computes a convolution or matrix product with warp tiles. Its rows are the positions of its region, and
// a tap is an offset into the input's tile, so it needs no im2col.
#pragma once

#include <optional>

#include "kernels/chain/mma_stage_config.h"
#include "kernels/chain/stage.h"

namespace tflare {

/// Whether the stage's region is made of whole blocks, with one matrix of weights.
bool fits_mma_stage(const ScheduleContext& context, const Stage& stage);
/// The size of the packed weights that one work group needs for a stage; 0 for depthwise and SIMT stages.
int64_t get_dense_weight_bytes(const ScheduleContext& context, const Stage& stage);
bool is_worth_pipelining(const ScheduleContext& context, const Stage& stage);

/// None if the stage is pipelined, and its accumulators do not fit the threads' registers.
std::optional<StageEstimate> choose_mma_split(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                                              const CostModel& cost);

/// Starts to load the weights of a stage whose MmaForm has packed ones.
WeightTile load_packed_weights(const StageScope& scope, const MmaStageConfig& config);
void emit_mma_stage(const StageScope& scope, const MmaStageConfig& config,
                    const std::optional<WeightTile>& packed_weights);

}  // namespace tflare
