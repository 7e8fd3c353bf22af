// What the two kinds of stage in a chain have in common.
#pragma once

#include <functional>
#include <variant>

#include "kernels/chain/chain.h"
#include "kernels/cost/instruction_counts.h"
#include "kernels/tile/epilogue.h"

namespace tflare {

/// A choice of how to share a stage among the threads, and what it costs.
struct StageEstimate {
  std::variant<SimtSplit, MmaSplit> split;
  CostFeatures features;
  /// Shared memory beyond the chain's tiles: for a WeightTile, and for partial results.
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  int register_count = 0;
};

/// A stage's surroundings in the kernel being emitted.
struct StageScope {
  Emitter& emitter;
  const Chain& chain;
  const Stage& stage;
  /// The first coordinates of the stage's computed region.
  Coordinates origin;
  /// The work group's index in its cluster, if the cluster splits this stage's K; otherwise 0.
  Expr cluster_rank;
  std::function<const View&(int tensor)> view_of;
  Destination destination;
  /// Starts to load one of the later channel chunks of its first input.
  std::function<void(const Expr& channel_chunk)> load_channel_chunk;
};

/// For the epilogue of a stage whose output is `tile`.
inline InstructionCounts count_stage_epilogue(const NodeAnalysis& analysis, const ChainTensor& tile, int row_count,
                                              int vector_width) {
  return count_epilogue_instructions(analysis.value, tile.element, (tile.in_shared ? 1 : 0) + (tile.exported ? 1 : 0),
                                     row_count, vector_width);
}

}  // namespace tflare
