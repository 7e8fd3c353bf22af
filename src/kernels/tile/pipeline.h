// A multistage pipeline: K tiles pass through a circular buffer in shared memory, and each is loaded some iterations
// before it is multiplied. With three stages and a prefetch distance of 2:
//
//   prologue      load 0 -> stage 0,  load 1 -> stage 1
//   iteration 0   wait for 0;  load 2 -> stage 2;  multiply stage 0
//   iteration 1   wait for 1;  load 3 -> stage 0;  multiply stage 1
//
// Every thread both loads and multiplies, so one barrier in each iteration publishes the new tile and releases the
// previous stage. With Target::async_copy the loads are `cp.async` groups; without, they are synchronous, and the
// commits and waits emit nothing.
#pragma once

#include <algorithm>
#include <functional>

#include "ir/builder.h"

namespace tflare {

struct PipelineConfig {
  int64_t k_tile_count = 1;
  int stage_count = 1;
  /// How many K tiles are loaded ahead of the one that is multiplied.
  int prefetch_distance = 1;

  /// From four stages on, `wgmma` keeps one for the multiplications that are still in flight in the next iteration.
  static PipelineConfig create(int64_t k_tile_count, int stage_count, bool uses_wgmma) {
    return {k_tile_count, stage_count, stage_count - (uses_wgmma && stage_count >= 4 ? 2 : 1)};
  }

  int64_t get_prologue_tile_count() const { return std::min<int64_t>(prefetch_distance, k_tile_count); }
  /// Whether the next load overwrites the previous iteration's stage, whose multiplications must then have finished.
  bool reuses_previous_stage() const { return prefetch_distance + 1 == stage_count; }
  /// The fraction of a load's latency that is hidden, if an iteration takes `iteration_instructions`.
  double get_hidden_latency(double iteration_instructions) const;
};

class Pipeline {
 public:
  /// Emits the copies of one K tile into one stage.
  using LoadTile = std::function<void(const Expr& k_tile, const Expr& stage)>;

  Pipeline(KernelBuilder& builder, const PipelineConfig& config) : builder_(builder), config_(config) {}

  const PipelineConfig& get_config() const { return config_; }

  /// Loads the first tiles, and commits each.
  void emit_prologue(const LoadTile& load) const { load_first_tiles(load, true); }
  /// The same for constants, which can start before the previous launch has finished. They join the next commit.
  void prefetch_constants(const LoadTile& load) const { load_first_tiles(load, false); }

  /// Waits until `k_tile` has arrived, releases the stage of the tile before it, and returns its stage.
  Expr wait(const Expr& k_tile) const;
  /// After `wait(k_tile)`: acquires a free stage, loads the tile that is `prefetch_distance` ahead into it, and
  /// commits.
  void load_ahead(const Expr& k_tile, const LoadTile& load) const;

 private:
  void load_first_tiles(const LoadTile& load, bool commits) const;

  KernelBuilder& builder_;
  PipelineConfig config_;
};

}  // namespace tflare
