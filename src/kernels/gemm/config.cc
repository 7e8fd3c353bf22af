#include "kernels/gemm/config.h"

#include <algorithm>

#include "ir/shared_allocator.h"

namespace tflare {

GemmConfig::GemmConfig(const ScheduleContext& context, int node_index, const GemmTiling& tiles)
    : node(context.graph.nodes[node_index]),
      contraction(std::get<Contraction>(node.form)),
      form(context.analyses[node_index].mma_form.value()),
      tiles(tiles),
      tile_rows(int64_t{tiles.row_subgroups} * tiles.row_blocks * kBlockRows),
      tile_columns(int64_t{tiles.column_subgroups} * tiles.column_blocks * kBlockColumns),
      thread_count(tiles.row_subgroups * tiles.column_subgroups * form.mma.get_lane_count()),
      pipeline(PipelineConfig::create(ceil_div(form.get_k_vectors(), tiles.tile_k_vectors), tiles.pipeline_stages,
                                      tiles.uses_wgmma)),
      warp_tile{.mma = form.mma,
                .row_blocks = tiles.row_blocks,
                .column_blocks = tiles.column_blocks,
                .channel_run = form.has_packed_weights ? get_max_channel_run(form.mma, tiles.column_blocks)
                                                       : kUnpermutedChannelRun,
                .uses_wgmma = tiles.uses_wgmma,
                .steps_per_iteration = tiles.tile_k_vectors / kStepVectors} {
  const Shape& shape = context.placements[node.output].layout.extents;
  const ptrdiff_t batch_rank = form.has_packed_weights ? 0 : std::ssize(context.graph[contraction.weights].shape) - 2;
  batch_shape.assign(shape.begin(), shape.begin() + batch_rank);
  row_shape.assign(shape.begin() + batch_rank, shape.end() - 1);
  scheduler.grid = {count_elements(batch_shape), ceil_div(get_row_count(), tile_rows),
                    ceil_div(shape.back(), tile_columns)};
}

Layout GemmConfig::get_stage_layout(int64_t row_count) const {
  const Shape shape = {pipeline.stage_count, row_count, tiles.tile_k_vectors * get_vector_width(form.mma.operand)};
  // Eight neighbouring threads copy this many rows, and the planes are skewed so that they meet no bank conflict.
  const int rows_per_copy = std::max<int64_t>(kBankVectors / tiles.tile_k_vectors, 1);
  return tiles.uses_wgmma ? Layout::planar(form.mma.operand, shape, 0, rows_per_copy)
                          : Layout::bank_padded(form.mma.operand, shape);
}

int64_t GemmConfig::get_shared_bytes() const {
  SharedAllocator allocator;
  allocator.allocate(get_stage_layout(tile_rows).bytes());
  if (form.has_packed_weights) {
    allocator.allocate(get_weight_tile().get_shared_bytes(), kLineBytes);
  } else {
    allocator.allocate(get_stage_layout(tile_columns).bytes());
  }
  return allocator.get_peak_bytes();
}

}  // namespace tflare
