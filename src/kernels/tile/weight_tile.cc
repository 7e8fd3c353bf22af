#include "kernels/tile/weight_tile.h"

namespace tflare {
namespace {

/// Copies in the main loop are unrolled this far, so that their addresses are constants.
constexpr int kPipelinedCopyUnroll = 8;
constexpr int kResidentCopyUnroll = 4;

}  // namespace

Packing WeightTileConfig::get_packing(const Graph& graph, const Node& node, const MmaForm& form, int64_t total_columns,
                                      int channel_run, int cluster_k_split) const {
  const TensorId weights = std::get<Contraction>(node.form).weights;
  const int64_t width = get_vector_width(form.mma.operand);
  const int channel_splits = cluster_k_split * channel_chunks;
  return {.tensor = weights,
          .kind = Packing::Kind::kMatrix,
          .element = is_float(graph[weights].element) ? form.mma.operand : graph[weights].element,
          .rows = total_columns,
          .columns = pipeline.k_tile_count / channel_chunks * tile_k_vectors * width,
          .tap_width = (form.is_depthwise ? 1 : form.tap_vectors * width) / channel_splits,
          .interleave_width = width,
          .channel_run = channel_run,
          .channel_splits = channel_splits,
          .is_block_diagonal = form.group_block_channels > 0};
}

WeightTile::WeightTile(Emitter& emitter, const WeightTileConfig& config, const Packing& packing, DataType operand,
                       const Expr& first_row)
    : builder_(emitter.builder),
      config_(config),
      channel_chunk_pitch_(packing.rows / kBlockColumns),
      source_(emitter.constant(packing)),
      tile_{.layout = Layout::dense(operand, {config.column_count / kBlockColumns,
                                              config.tile_k_vectors * get_vector_width(operand) * kBlockColumns}),
            .origin = {first_row / kBlockColumns, 0}} {
  tile_.layout.offset = builder_.allocate_shared(config.get_shared_bytes(), kLineBytes) * 8 / get_bit_width(operand);
  Pipeline(builder_, config.pipeline).prefetch_constants(std::bind_front(&WeightTile::load, this));
}

void WeightTile::load(const Expr& k_tile, const Expr& stage) const {
  View destination = tile_;
  const int64_t tiles_per_chunk = config_.pipeline.k_tile_count / config_.channel_chunks;
  destination.origin = {tile_.origin[0] + k_tile / tiles_per_chunk * channel_chunk_pitch_,
                        k_tile % tiles_per_chunk * tile_.layout.extents.back()};
  destination.shift = stage * count_elements(tile_.layout.extents);
  fill_tile(builder_, source_, destination,
            config_.pipeline.k_tile_count > 1 ? kPipelinedCopyUnroll : kResidentCopyUnroll);
}

Expr WeightTile::get_offset(const Expr& stage, const Expr& column, const Expr& vector) const {
  return tile_.byte_offset({column / kBlockColumns, 0}) + stage * config_.get_stage_bytes() + vector * kLineBytes +
         column % kBlockColumns * kVectorBytes;
}

}  // namespace tflare
