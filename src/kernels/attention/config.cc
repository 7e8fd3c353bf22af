#include "kernels/attention/config.h"

#include <algorithm>
#include <array>

#include "ir/shared_allocator.h"

namespace tflare {
namespace {

/// The K steps of q kᵀ are unrolled, so their number bounds the code's size.
constexpr int64_t kMaxQkSteps = 32;
/// From this many iterations on, a kernel is long enough for AttentionConfig::min_shared_bytes.
constexpr int64_t kMinIterationsToSpread = 4;
constexpr int kMaxAsyncStages = 3;

int64_t get_step_k(const AttentionForm::Operand& operand) { return kStepVectors * get_vector_width(operand.type); }

/// Whether at least half of the tile would be padding along the queries or the keys.
bool is_mostly_padding(const AttentionConfig& config, const AttentionForm& form) {
  return config.tile_queries >= 2 * round_up(form.queries.rows, kBlockRows) ||
         config.tile_keys >= 2 * round_up(form.keys.rows, 2 * kBlockColumns);
}

bool fits_target(const AttentionConfig& config, const Target& target) {
  const int max_registers =
      std::min(target.cost.max_registers_per_thread, target.cost.registers_per_unit / config.thread_count);
  return config.thread_count <= target.max_threads && config.estimate_registers() <= max_registers &&
         config.qk_steps <= kMaxQkSteps;
}

}  // namespace

AttentionConfig::AttentionConfig(const Target& target, const AttentionForm& form, const AttentionTiling& tiles)
    : thread_count(tiles.query_subgroups * tiles.key_splits * kWarpSize),
      tile_queries(int64_t{tiles.query_subgroups} * tiles.query_blocks * kBlockRows),
      tile_keys(int64_t{tiles.key_splits} * tiles.key_blocks * kBlockColumns),
      tile_channels(round_up(form.stored_channels, kBlockColumns)),
      qk_steps(ceil_div(form.keys.channels, get_step_k(form.keys))),
      pv_steps(int64_t{tiles.key_blocks} * kBlockColumns / get_step_k(form.values)),
      pipeline(PipelineConfig::create(ceil_div(form.keys.rows, tile_keys), tiles.pipeline_stages, false)),
      qk_tile{.mma = select_mma(target, form.keys.type),
              .row_blocks = tiles.query_blocks,
              .column_blocks = tiles.key_blocks},
      pv_tile{.mma = select_mma(target, form.values.type),
              .row_blocks = tiles.query_blocks,
              .column_blocks = static_cast<int>(tile_channels / kBlockColumns)},
      scheduler{Shape(form.shape.begin(), form.shape.end() - 1)} {
  scheduler.grid.back() = ceil_div(scheduler.grid.back(), tile_queries);
  const int64_t used_stages = std::min<int64_t>(pipeline.stage_count, pipeline.k_tile_count);
  const int64_t head_size = qk_steps * get_step_k(form.keys);
  query_tile = Layout::bank_padded(form.queries.type, {1, tile_queries, head_size});
  key_stages = Layout::bank_padded(form.keys.type, {used_stages, tile_keys, head_size});
  value_stages =
      Layout::bank_padded(form.values.type, form.values.transposed ? Shape{used_stages, tile_channels, tile_keys}
                                                                   : Shape{used_stages, tile_keys, tile_channels});
  partial_outputs = Layout::bank_padded(DataType::kF32, {tiles.key_splits, tile_queries, tile_channels});
  partial_statistics = Layout::dense(DataType::kF32, {tiles.key_splits, tile_queries, 2});
  if (target.dependent_launch && pipeline.k_tile_count >= kMinIterationsToSpread &&
      scheduler.get_group_count() <= target.cost.compute_units)
    min_shared_bytes = std::min(target.cost.shared_bytes_per_unit / 2, target.max_shared_bytes);
}

int AttentionConfig::estimate_registers() const {
  // A block of scores also takes its packed probabilities. fp32 also holds the TF32 terms.
  constexpr int kRegistersPerOutputBlock = 4;
  constexpr int kRegistersPerScoreBlock = 6;
  const int base_registers = pv_tile.mma.operand == DataType::kF32 || qk_tile.mma.operand == DataType::kF32 ? 88 : 56;
  return base_registers + kRegistersPerOutputBlock * pv_tile.get_block_count() +
         kRegistersPerScoreBlock * qk_tile.get_block_count();
}

int64_t AttentionConfig::get_shared_bytes() const {
  SharedAllocator allocator;
  for (const Layout* layout : {&query_tile, &key_stages, &value_stages}) allocator.allocate(layout->bytes());
  allocator.reset();
  for (const Layout* layout : {&partial_outputs, &partial_statistics}) allocator.allocate(layout->bytes());
  return std::max(allocator.get_peak_bytes(), min_shared_bytes);
}

std::vector<AttentionTiling> list_attention_tilings(const Target& target, const AttentionForm& form) {
  // Query blocks and key blocks.
  constexpr auto kWarpTiles = std::to_array<std::pair<int, int>>({{1, 2}, {1, 4}, {1, 8}, {2, 2}, {2, 4}, {2, 8}});
  std::vector<AttentionTiling> choices;
  for (const int query_subgroups : {1, 2, 3, 4, 6, 8}) {
    for (const int key_splits : {1, 2, 4, 8}) {
      for (const auto& [query_blocks, key_blocks] : kWarpTiles) {
        AttentionTiling tiles{query_subgroups, key_splits, query_blocks, key_blocks};
        const AttentionConfig config(target, form, tiles);
        if (!fits_target(config, target) || is_mostly_padding(config, form)) continue;
        const int64_t max_stages = target.async_copy
                                       ? std::min<int64_t>(config.pipeline.k_tile_count + 1, kMaxAsyncStages)
                                       : tiles.pipeline_stages;
        for (; tiles.pipeline_stages <= max_stages; ++tiles.pipeline_stages) choices.push_back(tiles);
      }
    }
  }
  return choices;
}

}  // namespace tflare
