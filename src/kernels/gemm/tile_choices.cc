// Lists the GEMM tiles that are worth estimating.
#include <algorithm>
#include <array>

#include "kernels/gemm/config.h"

namespace tflare {
namespace {

/// Along the rows and along the columns.
using Extents = std::pair<int, int>;
constexpr auto kSubgroupGrids =
    std::to_array<Extents>({{1, 2}, {2, 1}, {1, 4}, {2, 2}, {4, 1}, {2, 4}, {4, 2}, {8, 1}});
constexpr auto kWarpTiles =
    std::to_array<Extents>({{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 3}, {2, 4}, {4, 4}, {2, 8}, {4, 8}});
constexpr auto kWgmmaSubgroupGrids = std::to_array<Extents>({{4, 1}, {4, 2}, {8, 1}, {12, 1}});
constexpr auto kWgmmaWarpTiles =
    std::to_array<Extents>({{1, 4}, {1, 8}, {1, 12}, {1, 16}, {1, 24}, {1, 32}, {2, 8}, {2, 16}});
constexpr std::array kTileKVectors = {2, 4, 8, 16};

/// Past two warpgroups, a thread has registers for only this many blocks.
constexpr int kMaxBlocksOfThreeWarpgroups = 16;
/// The pipeline stages with `cp.async`. Synchronous loads gain nothing from more than two stages.
constexpr int kMinAsyncStages = 3;
constexpr int kMaxAsyncStages = 4;
constexpr int kMaxWgmmaStages = 6;
constexpr int kSynchronousStages = 2;

/// Larger warp tiles would spill registers, and longer K tiles would unroll into too much code.
struct TileLimits {
  int max_blocks;
  int max_tile_k_vectors;
};

TileLimits get_tile_limits(const Target& target, const MmaTraits& mma) {
  if (target.compact_code) return {mma.get_atom_column_blocks(), kStepVectors};
  if (mma.atom == nullptr) return {8, 8};
  return mma.operand == DataType::kF32 ? TileLimits{16, 8} : TileLimits{32, 16};
}

/// Whether at least half of the tile would be padding along some axis, where a smaller tile exists.
bool is_mostly_padding(const GemmConfig& config, int64_t column_count) {
  const int64_t min_columns = 2 * config.form.get_channel_alignment();
  return (config.tile_rows > kBlockRows && config.tile_rows >= 2 * round_up(config.get_row_count(), kBlockRows)) ||
         (config.tile_columns > min_columns && config.tile_columns >= 2 * column_count) ||
         config.tiles.tile_k_vectors >= 2 * round_up(config.form.get_k_vectors(), kStepVectors);
}

/// Appends `tiles` with each K tile size and stage count that suits it.
void add_pipelines(const ScheduleContext& context, int node, GemmTiling tiles, int max_tile_k_vectors,
                   std::vector<GemmTiling>& choices) {
  for (const int tile_k_vectors : kTileKVectors) {
    tiles.tile_k_vectors = tile_k_vectors;
    const GemmConfig config(context, node, tiles);
    if (tile_k_vectors > max_tile_k_vectors || config.thread_count > context.target.max_threads ||
        is_mostly_padding(config, context.graph[config.node.output].shape.back()))
      continue;
    const int64_t useful_stages =
        std::min<int64_t>(config.pipeline.k_tile_count + 1, tiles.uses_wgmma ? kMaxWgmmaStages : kMaxAsyncStages);
    const int max_stages = context.target.async_copy ? static_cast<int>(useful_stages) : kSynchronousStages;
    for (tiles.pipeline_stages = std::min(max_stages, kMinAsyncStages); tiles.pipeline_stages <= max_stages;
         ++tiles.pipeline_stages)
      choices.push_back(tiles);
  }
}

}  // namespace

std::vector<GemmTiling> list_gemm_tilings(const ScheduleContext& context, int node) {
  const std::optional<MmaForm>& form = context.analyses[node].mma_form;
  if (!form || !form->is_dense()) return {};
  const TileLimits limits = get_tile_limits(context.target, form->mma);
  std::vector<GemmTiling> choices;
  for (const auto& [row_subgroups, column_subgroups] : kSubgroupGrids) {
    for (const auto& [row_blocks, column_blocks] : kWarpTiles) {
      if (row_blocks * column_blocks > limits.max_blocks || column_blocks % form->mma.get_atom_column_blocks() != 0)
        continue;
      add_pipelines(context, node, {row_subgroups, column_subgroups, row_blocks, column_blocks},
                    limits.max_tile_k_vectors, choices);
    }
  }
  if (!form->has_packed_weights || !supports_wgmma(context.target, form->mma.operand)) return choices;
  for (const auto& [row_subgroups, column_subgroups] : kWgmmaSubgroupGrids) {
    for (const auto& [row_blocks, column_blocks] : kWgmmaWarpTiles) {
      if (row_subgroups > 2 * kWarpgroupSubgroups && row_blocks * column_blocks > kMaxBlocksOfThreeWarpgroups) continue;
      const GemmTiling tiles{.row_subgroups = row_subgroups,
                             .column_subgroups = column_subgroups,
                             .row_blocks = row_blocks,
                             .column_blocks = column_blocks,
                             .uses_wgmma = true};
      add_pipelines(context, node, tiles, limits.max_tile_k_vectors, choices);
    }
  }
  return choices;
}

}  // namespace tflare
