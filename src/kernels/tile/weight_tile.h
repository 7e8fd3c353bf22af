// A work group's share of a contraction's packed weights, in shared memory.
//
// One vector of each of a block's eight columns forms a 128-byte line. A block's lines follow each other along K, and
// then comes the next block: the order of Packing::Kind::kMatrix. So copies are contiguous, and neither `ldmatrix` nor
// `wgmma` meets a bank conflict.
#pragma once

#include "kernels/tile/emitter.h"
#include "kernels/tile/pipeline.h"

namespace tflare {

/// One vector of each column of a block; also the alignment of the tile.
constexpr int64_t kLineBytes = int64_t{kBlockColumns} * kVectorBytes;

/// With one K tile, all the weights stay resident.
struct WeightTileConfig {
  int64_t column_count = 0;
  /// The vectors of each column in one K tile.
  int64_t tile_k_vectors = 0;
  PipelineConfig pipeline = {};
  /// The K tiles come from this many consecutive channel chunks of the packing.
  int channel_chunks = 1;

  int64_t get_stage_bytes() const { return column_count * tile_k_vectors * kVectorBytes; }
  int64_t get_shared_bytes() const { return pipeline.stage_count * get_stage_bytes(); }

  /// The packing of the node's weights for `total_columns` output channels. Integer weights stay integers, and kernels
  /// convert them as they load. Each of `cluster_k_split` work groups reads its own range of the input channels.
  Packing get_packing(const Graph& graph, const Node& node, const MmaForm& form, int64_t total_columns, int channel_run,
                      int cluster_k_split = 1) const;
};

class WeightTile {
 public:
  /// Starts to load the first K tiles, from row `first_row` of the packing on.
  WeightTile(Emitter& emitter, const WeightTileConfig& config, const Packing& packing, DataType operand,
             const Expr& first_row);

  void load(const Expr& k_tile, const Expr& stage) const;
  /// Returns a byte offset. `vector` counts from the first of the stage's K tile.
  Expr get_offset(const Expr& stage, const Expr& column, const Expr& vector) const;

 private:
  KernelBuilder& builder_;
  WeightTileConfig config_;
  /// The column blocks from one channel chunk of the packing to the next.
  int64_t channel_chunk_pitch_;
  View source_;
  /// The first stage, as [column block, its lines].
  View tile_;
};

}  // namespace tflare
