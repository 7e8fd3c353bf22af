#include "kernels/chain/simt_stage_config.h"

#include <algorithm>

namespace tflare {
namespace {

/// A reduction is unrolled up to this many operations.
constexpr int64_t kMaxUnrolledOperations = 448;
/// The K steps in one iteration of a rolled loop. A loop of up to twice as many is unrolled completely.
constexpr int64_t kMaxUnrolledSteps = 8;
/// A map that reads global memory unrolls up to this many items, so that up to kMaxAccessesInFlight overlap.
constexpr int64_t kMaxBatchSize = 4;
constexpr int64_t kMaxAccessesInFlight = 16;

}  // namespace

SimtStageConfig::SimtStageConfig(const ScheduleContext& context, const Stage& stage, const SimtSplit& split,
                                 int thread_count)
    : split(split) {
  const Node& node = context.graph.nodes[stage.node];
  const NodeAnalysis& analysis = context.analyses[stage.node];
  const int64_t row_count = get_row_count(stage.computed);
  item_count =
      count_elements(stage.computed) / row_count / split.vector_width * ceil_div(row_count, split.rows_per_thread);

  const int64_t items_per_thread = ceil_div(get_work_count(), thread_count);
  const int loads_per_item =
      (analysis.value.adjacent_reads + analysis.value.scattered_reads * split.vector_width) * split.rows_per_thread;
  const bool is_batched = stage.level == 0 && !node.reduction && !context.target.compact_code;
  const int64_t max_batch_size =
      is_batched ? std::clamp<int64_t>(kMaxAccessesInFlight / (loads_per_item + 1), 1, kMaxBatchSize) : 1;
  iteration_count = ceil_div(items_per_thread, max_batch_size);
  batch_size = ceil_div(items_per_thread, iteration_count);
  can_hoist_loads = !node.reduction && iteration_count == 1;
  if (node.reduction) configure_reduction(context.target, *node.reduction, analysis);
}

void SimtStageConfig::configure_reduction(const Target& target, const Reduction& reduction,
                                          const NodeAnalysis& analysis) {
  accumulator_type = reduction.term.type();
  k_vectors = count_elements(reduction.extents) / split.k_vector_width;
  k_steps = ceil_div(k_vectors, split.k_split);

  const int64_t step_operations =
      int64_t{get_item_elements()} * split.k_vector_width * std::max(analysis.term.operations, 1);
  const int64_t max_unroll = target.compact_code ? 1 : std::max<int64_t>(kMaxUnrolledOperations / step_operations, 1);
  const int64_t window_row_steps = reduction.extents.back() / split.k_vector_width;
  // Neighbouring outputs share a window's loads only within one unrolled body.
  const bool is_window = analysis.has_sliding_window && split.k_split == 1;
  if (k_steps <= (is_window ? max_unroll : std::min(max_unroll, 2 * kMaxUnrolledSteps))) {
    unroll = k_steps;
  } else if (is_window && window_row_steps > 1 && window_row_steps <= max_unroll) {
    unroll = window_row_steps;
  } else {
    unroll = std::min(max_unroll, kMaxUnrolledSteps);
  }

  const bool can_shuffle = target.shuffle && get_bit_width(accumulator_type) == 32;
  shuffle_lanes = can_shuffle ? std::min(split.k_split, target.subgroup_size) : 1;
  shared_partials = split.k_split / shuffle_lanes;
}

}  // namespace tflare
