#pragma once

#include "kernels/attention/attention.h"
#include "kernels/mma/mma_tile.h"
#include "kernels/tile/pipeline.h"
#include "kernels/tile/tile_scheduler.h"

namespace tflare {

/// The fp32 channels that a thread takes through the epilogue together.
constexpr int kEpilogueChannels = kVectorBytes / sizeof(float);

/// All that follows from a choice of AttentionTiling. The estimator and the emitter both read it.
struct AttentionConfig {
  AttentionConfig(const Target& target, const AttentionForm& form, const AttentionTiling& tiles);

  int estimate_registers() const;
  /// The main loop's tiles; or the epilogue's, which overlay them; or `min_shared_bytes`.
  int64_t get_shared_bytes() const;

  int thread_count;
  /// The queries of a work group, and the keys of one of its iterations.
  int64_t tile_queries;
  int64_t tile_keys;
  /// The values' channels, in whole blocks.
  int64_t tile_channels;
  /// The K steps of q kᵀ, and those of p v in one iteration.
  int64_t qk_steps;
  int64_t pv_steps;
  PipelineConfig pipeline;
  MmaTileConfig qk_tile;
  MmaTileConfig pv_tile;
  /// [batch..., query tiles]
  TileScheduler scheduler;
  /// [stage, row, channel], with the last two swapped for a transposed operand.
  Layout query_tile;
  Layout key_stages;
  Layout value_stages;
  /// What each split passes to the epilogue: [split, query, channel], and [split, query, row_max or row_sum].
  Layout partial_outputs;
  Layout partial_statistics;
  /// With dependent launch, two work groups can land on one compute unit while others are idle, which doubles the time.
  /// So a long kernel that has a unit for each group takes so much shared memory that two do not fit.
  int64_t min_shared_bytes = 0;
};

}  // namespace tflare
