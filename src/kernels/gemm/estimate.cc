#include <algorithm>
#include <cmath>

#include "kernels/cost/instruction_counts.h"
#include "kernels/gemm/config.h"

namespace tflare {
namespace {

// Instruction counts, rounded from the assembled kernels.
constexpr double kSetupInstructions = 20;
/// Computing one row's coordinates, once.
constexpr double kRowSetupInstructions = 16;
/// In each iteration: the loop and its barrier, and the choice of the stage to load.
constexpr double kLoopInstructions = 8;
constexpr double kLoadOverheadInstructions = 8;
/// Copying one vector, of a plain matrix and of a convolution's window; and converting it in registers.
constexpr double kCopyInstructions = 3;
constexpr double kWindowCopyInstructions = 7;
constexpr double kConversionInstructions = 20;
constexpr double kStallsPerIteration = 2;
/// The first K tile, and the epilogue's reads.
constexpr double kBaseRoundTrips = 2;

/// Registers outside the warp tile. fp32 also holds the TF32 terms.
constexpr int kBaseRegisters = 48;
constexpr int kFp32BaseRegisters = 72;

int estimate_registers(const GemmConfig& config) {
  return estimate_mma_registers(config.warp_tile,
                                config.form.mma.operand == DataType::kF32 ? kFp32BaseRegisters : kBaseRegisters);
}

/// Counts the tensors' bytes, but for the operands' traffic, which the main loop counts.
void count_tensors(const ScheduleContext& context, const NodeAnalysis& analysis, const GemmConfig& config,
                   Estimate& estimate) {
  const auto get_bytes = [&](TensorId id) {
    return get_byte_size(context.get_layout(id).element, context.graph[id].shape);
  };
  const auto get_group_share = [&](TensorId id) {
    return static_cast<double>(get_bytes(id)) / static_cast<double>(estimate.footprint.group_count);
  };
  int64_t& unique_bytes = estimate.footprint.unique_bytes = get_bytes(config.node.output);
  if (config.form.has_packed_weights)
    unique_bytes += get_byte_size(config.form.mma.operand, context.graph[config.contraction.weights].shape);
  estimate.features.written_bytes = get_group_share(config.node.output);
  for (const Dependence& dependence : analysis.dependences) {
    unique_bytes += get_bytes(dependence.tensor);
    if (!dependence.is_operand) estimate.features.read_bytes += get_group_share(dependence.tensor);
  }
}

void count_main_loop(const ScheduleContext& context, const GemmConfig& config, double subgroup_count,
                     CostFeatures& features) {
  const auto iterations = static_cast<double>(config.pipeline.k_tile_count);
  const auto steps = static_cast<double>(config.warp_tile.steps_per_iteration);
  const int prefetch_distance = config.pipeline.prefetch_distance;
  const auto count_copies = [&](int64_t row_count) {
    return static_cast<double>(ceil_div(row_count * config.tiles.tile_k_vectors, config.thread_count));
  };
  const bool is_asynchronous = context.target.async_copy &&
                               copies_verbatim(context.get_layout(config.contraction.input), config.form.mma.operand);
  const double input_copy_instructions =
      (count_elements(config.form.window) > 1 ? kWindowCopyInstructions : kCopyInstructions) +
      (is_asynchronous ? 0 : kConversionInstructions);
  const double load_instructions = kLoadOverheadInstructions +
                                   count_copies(config.tile_rows) * input_copy_instructions +
                                   count_copies(config.tile_columns) * kCopyInstructions;
  const MmaStepCost step = estimate_mma_step(config.warp_tile);
  features.add_code(kSetupInstructions + count_copies(config.tile_rows) * kRowSetupInstructions +
                        load_instructions * prefetch_distance,
                    1, subgroup_count);
  features.add_code(load_instructions + steps * step.instructions + kLoopInstructions, iterations, subgroup_count);

  const auto operand_rows = static_cast<double>(config.tile_rows + config.tile_columns);
  const double operand_bytes = operand_rows * config.tiles.tile_k_vectors * kVectorBytes * iterations;
  const double prologue_fraction = std::min(prefetch_distance / iterations, 1.0);
  const double weight_fraction = static_cast<double>(config.tile_columns) / operand_rows;
  features.read_bytes += operand_bytes * prologue_fraction;
  features.pipelined_weight_bytes = operand_bytes * (1 - prologue_fraction) * weight_fraction;
  features.pipelined_input_bytes = operand_bytes * (1 - prologue_fraction) * (1 - weight_fraction);

  features.shared_cycles =
      step.shared_cycles * steps * iterations * subgroup_count + operand_bytes / kSharedBytesPerCycle;
  features.mma_blocks = step.mma_blocks * steps * iterations * subgroup_count;
  features.wgmma_blocks = step.wgmma_blocks * steps * iterations * subgroup_count;
  features.stalls = (step.stalls * steps + kStallsPerIteration) * iterations;
  features.barriers = iterations;
  features.pipeline_drains = config.tiles.uses_wgmma && config.pipeline.reuses_previous_stage() ? iterations : 0;
  const double hidden = config.pipeline.get_hidden_latency(steps * (step.instructions + step.wgmma_blocks));
  features.memory_round_trips =
      kBaseRoundTrips + (is_asynchronous ? iterations / prefetch_distance * (1 - hidden) : iterations - 1);
}

}  // namespace

Estimate estimate_gemm(const ScheduleContext& context, int node, const GemmTiling& tiles) {
  const GemmConfig config(context, node, tiles);
  const NodeAnalysis& analysis = context.analyses[node];
  const double subgroup_count = tiles.row_subgroups * tiles.column_subgroups;
  Estimate estimate{.footprint = {.group_count = config.scheduler.get_group_count(),
                                  .thread_count = config.thread_count,
                                  .shared_bytes = config.get_shared_bytes(),
                                  .register_count = std::min(estimate_registers(config),
                                                             context.target.cost.max_registers_per_thread)}};
  count_tensors(context, analysis, config, estimate);
  count_main_loop(context, config, subgroup_count, estimate.features);

  const int channel_run = config.warp_tile.channel_run;
  const InstructionCounts epilogue = count_epilogue_instructions(
      analysis.value, context.graph[config.node.output].element, 1, config.warp_tile.get_lane_row_count(), channel_run);
  estimate.features.add_code(epilogue.total * get_epilogue_scale(config.warp_tile.get_runs_per_row()), 1,
                             subgroup_count);
  return estimate;
}

}  // namespace tflare
