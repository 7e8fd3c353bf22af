#pragma once

#include "kernels/chain/chain.h"
#include "kernels/mma/mma_tile.h"
#include "kernels/tile/split_k.h"
#include "kernels/tile/weight_tile.h"

namespace tflare {

/// How many K steps one vector of depthwise weights serves.
inline int64_t get_steps_per_weight_vector(DataType operand) { return get_vector_width(operand) / kStepVectors; }

/// The rows of an MMA stage are the positions of its region, in order. `wgmma` needs the inputs of each eight rows to
/// be adjacent, and those blocks to be evenly spaced, so its rows run over wider extents, and the padding is dropped.
struct RowOrder {
  /// 0 if `wgmma` cannot read the stage's input.
  int64_t row_count = 0;
  /// For `wgmma`: how many of the input's positions lie from one block of eight rows to the next.
  int64_t block_pitch = 0;
  /// For `wgmma`: each block is one row of the image. Otherwise the rows follow the input's tile, halo included.
  bool by_strips = false;
};
RowOrder find_wgmma_row_order(const ScheduleContext& context, const Chain& chain, const Stage& stage);

/// The warp tiles along `row_count` rows, in whole warpgroups for `wgmma`.
int64_t count_row_tiles(int64_t row_count, const MmaSplit& split);

/// All that follows from the MmaSplit of a stage. The estimator and the emitter both read it.
struct MmaStageConfig {
  MmaStageConfig(const ScheduleContext& context, const Chain& chain, const Stage& stage, const MmaSplit& split);

  /// For `wgmma`, the planar layout that replaces ChainTensor::shared of the stage's input.
  Layout get_wgmma_input_layout(const ChainTensor& input) const;
  int64_t get_warp_tile_count() const { return row_tiles * column_tiles * split.k_split; }

  const MmaForm& form;
  MmaSplit split;
  /// See ChainTensor::channel_chunks.
  int channel_chunks;
  /// The vectors along K in one channel chunk of this work group: of one tap, and of all taps.
  int64_t tap_vectors;
  int64_t k_vectors;
  int64_t column_count;
  RowOrder order;
  MmaTileConfig warp_tile;
  MmaStepCost step_cost;
  SplitKConfig split_k;
  /// Warp tiles along the rows and along the columns.
  int64_t row_tiles;
  int64_t column_tiles;
  /// The K steps that each split of K takes in one channel chunk.
  int64_t k_steps;
  WeightTileConfig weights;

 private:
  void configure_resident_weights(const Target& target);
  void configure_pipelined_weights(const Target& target, int thread_count);
  /// Chooses the K steps of one iteration: about `preferred`, and at most `max`.
  void choose_unroll(int64_t preferred, int64_t max, double max_tap_instructions);
};

}  // namespace tflare
