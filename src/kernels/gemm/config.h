#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/mma/mma_tile.h"
#include "kernels/tile/tile_scheduler.h"
#include "kernels/tile/weight_tile.h"

namespace tflare {

/// All that follows from a choice of GemmTiling. The estimator and the emitter both read it.
struct GemmConfig {
  GemmConfig(const ScheduleContext& context, int node_index, const GemmTiling& tiles);

  /// The pipeline stages of an operand that is not packed, as [stage, row, k].
  Layout get_stage_layout(int64_t row_count) const;
  WeightTileConfig get_weight_tile() const { return {tile_columns, tiles.tile_k_vectors, pipeline}; }
  /// The input's stages, then the weights'.
  int64_t get_shared_bytes() const;
  int64_t get_row_count() const { return count_elements(row_shape); }

  const Node& node;
  const Contraction& contraction;
  const MmaForm& form;
  GemmTiling tiles;
  int64_t tile_rows;
  int64_t tile_columns;
  int thread_count;
  PipelineConfig pipeline;
  MmaTileConfig warp_tile;
  /// The output's leading axes: those that select the weights, and the rest.
  Shape batch_shape;
  Shape row_shape;
  /// [batch, row tiles, column tiles]
  TileScheduler scheduler;
};

}  // namespace tflare
