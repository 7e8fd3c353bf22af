#pragma once

#include "kernels/chain/chain.h"

namespace tflare {

/// The loop structure that follows from the SimtSplit of a stage. The estimator and the emitter both read it.
///
/// An item is the elements that one thread computes together. It takes `k_split` work indices, which go to the threads
/// round-robin.
struct SimtStageConfig {
  SimtStageConfig(const ScheduleContext& context, const Stage& stage, const SimtSplit& split, int thread_count);

  int get_item_elements() const { return split.vector_width * split.rows_per_thread; }
  int64_t get_work_count() const { return item_count * split.k_split; }
  /// [item, partial sum, element], in shared memory, where `shared_partials` exceeds 1.
  Layout get_scratch_layout() const {
    return Layout::dense(accumulator_type, {item_count, shared_partials, get_item_elements()});
  }

  SimtSplit split;
  int64_t item_count = 1;
  /// Each thread runs a loop of `iteration_count`, with `batch_size` items unrolled in each iteration.
  int64_t iteration_count = 1;
  int64_t batch_size = 1;
  /// A map of one iteration, whose loads can all go before another stage's stores.
  bool can_hoist_loads = false;

  // The reduction, if the node has one.
  DataType accumulator_type = DataType::kF32;
  /// The length of the whole reduction, and of one thread's share, in vectors of `k_vector_width` terms.
  int64_t k_vectors = 0;
  int64_t k_steps = 0;
  int64_t unroll = 1;
  /// The partial sums are combined first across this many lanes by shuffles, and the rest through shared memory.
  int shuffle_lanes = 1;
  int shared_partials = 1;

 private:
  void configure_reduction(const Target& target, const Reduction& reduction, const NodeAnalysis& analysis);
};

/// The extent of the second-last axis.
inline int64_t get_row_count(const Region& region) { return region.size() > 1 ? region[region.size() - 2].extent : 1; }

}  // namespace tflare
