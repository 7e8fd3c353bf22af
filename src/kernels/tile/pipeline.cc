#include "kernels/tile/pipeline.h"

namespace tflare {

double PipelineConfig::get_hidden_latency(double iteration_instructions) const {
  // What a subgroup issues during one round trip to global memory, while other subgroups share its compute unit.
  constexpr double kInstructionsPerRoundTrip = 150;
  return std::min(1.0, iteration_instructions * prefetch_distance / kInstructionsPerRoundTrip);
}

void Pipeline::load_first_tiles(const LoadTile& load, bool commits) const {
  // Empty groups are committed too, so that `wait` always counts the same number.
  for (int k_tile = 0; k_tile < config_.prefetch_distance; ++k_tile) {
    if (k_tile < config_.k_tile_count) load(k_tile, k_tile);
    if (commits) builder_.commit_copies();
  }
}

Expr Pipeline::wait(const Expr& k_tile) const {
  builder_.await_copies(config_.prefetch_distance - 1);
  builder_.barrier();
  return builder_.let(k_tile % config_.stage_count);
}

void Pipeline::load_ahead(const Expr& k_tile, const LoadTile& load) const {
  builder_.when_within(k_tile + config_.prefetch_distance, config_.k_tile_count,
                       [&](const Expr& next) { load(next, builder_.let(next % config_.stage_count)); });
  builder_.commit_copies();
}

}  // namespace tflare
