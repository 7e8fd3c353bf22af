#include <algorithm>

#include "kernels/chain/chain.h"
#include "kernels/chain/mma_stage.h"
#include "kernels/chain/simt_stage.h"

namespace tflare {
namespace {

class ChainEmitter {
 public:
  ChainEmitter(Emitter& emitter, const Chain& chain, const Expr& index)
      : emitter_(emitter),
        builder_(emitter.builder),
        chain_(chain),
        group_(chain.scheduler.locate_tile(builder_, index)) {
    for (size_t i = 0; i < chain.tiles.size(); ++i) {
      const ChainTensor& tile = chain.tiles[i];
      const Layout layout = chain.get_shared_layout(emitter.context, i);
      views_.push_back(tile.in_shared ? allocate_tile(builder_, layout, get_origin(tile.region))
                                      : emitter.global(tile.tensor));
      if (tile.get_buffer_count() > 1) builder_.allocate_shared(layout.bytes());
    }
    for (const Stage& stage : chain.stages) {
      std::optional<MmaStageConfig>& config = mma_configs_.emplace_back();
      if (const auto* split = std::get_if<MmaSplit>(&stage.split))
        config.emplace(emitter.context, chain, stage, *split);
    }
  }

  void emit() {
    clear_tiles();
    std::vector<std::optional<WeightTile>> weights(chain_.stages.size());
    for (size_t i = 0; i < chain_.stages.size(); ++i) {
      const std::optional<MmaStageConfig>& config = mma_configs_[i];
      if (config && config->form.has_packed_weights)
        weights[i].emplace(load_packed_weights(get_scope(chain_.stages[i]), *config));
    }
    load_tiles(true);
    builder_.await_launches();
    load_tiles(false);
    builder_.commit_copies();
    if (chain_.footprint.cluster_size > 1)
      builder_.start_remote_stores(mma_configs_.back().value().split_k.get_received_bytes(group_.back()));

    for (int level = 0; level <= std::ranges::max(chain_.stages, {}, &Stage::level).level; ++level) {
      if (level == 1) builder_.await_copies();
      if (level > 0) builder_.barrier();
      emit_level(level, weights);
    }
  }

 private:
  void clear_tiles() {
    bool has_cleared = false;
    for (const Stage& stage : chain_.stages) {
      if (!chain_.needs_clearing(stage)) continue;
      clear_tile(builder_, views_[stage.output]);
      has_cleared = true;
    }
    if (has_cleared) builder_.barrier();
  }

  void emit_level(int level, const std::vector<std::optional<WeightTile>>& weights) {
    // Maps that read global memory do all their loads before any of them stores, and so share one round trip.
    const bool shares_round_trip = level == 0 && std::ranges::count(chain_.stages, 0, &Stage::level) > 1;
    std::vector<std::function<void()>> deferred_stores;
    for (size_t i = 0; i < chain_.stages.size(); ++i) {
      if (chain_.stages[i].level != level) continue;
      const StageScope scope = get_scope(chain_.stages[i]);
      if (const std::optional<MmaStageConfig>& config = mma_configs_[i]) {
        emit_mma_stage(scope, *config, weights[i]);
      } else if (shares_round_trip) {
        deferred_stores.push_back(start_simt_stage(scope, std::get<SimtSplit>(scope.stage.split)));
      } else {
        emit_simt_stage(scope, std::get<SimtSplit>(scope.stage.split));
      }
    }
    for (const auto& finish : deferred_stores) finish();
  }

  Coordinates get_origin(const Region& region) const {
    Coordinates origin;
    for (const Span& span : region) {
      origin.push_back(span.grid_axis < 0 ? Expr(span.begin) : group_[span.grid_axis] * span.step + span.begin);
    }
    return origin;
  }

  void load_tiles(bool constants) {
    for (size_t i = 0; i < chain_.tiles.size(); ++i) {
      const ChainTensor& tile = chain_.tiles[i];
      if (tile.producer < 0 && tile.in_shared && emitter_.context.graph[tile.tensor].data.has_value() == constants)
        load_tile(i, 0);
    }
  }

  void load_tile(size_t index, const Expr& channel_chunk) {
    const ChainTensor& tile = chain_.tiles[index];
    View source = emitter_.global(tile.tensor);
    for (size_t axis = 0; axis < tile.sampling.size(); ++axis) {
      source.layout.strides[axis] *= tile.sampling[axis];
      source.layout.extents[axis] = ceil_div(source.layout.extents[axis], tile.sampling[axis]);
    }
    View to = views_[index];
    to.origin.back() = to.origin.back() + channel_chunk * tile.shared.extents.back();
    to.shift = channel_chunk % 2 * to.size();
    fill_tile(builder_, source, to);
  }

  /// A position belongs to the group whose steps reach it; along grid axes that do not move the tile, to the first.
  Expr get_ownership_mask(const ChainTensor& tile, const Coordinates& at) const {
    Expr owned = Expr::boolean(true);
    // The last stage shares its tile among the cluster by itself.
    const int64_t axes = std::ssize(group_) - (&tile == &chain_.tiles[chain_.stages.back().output] ? 1 : 0);
    for (int axis = 0; axis < axes; ++axis) {
      const auto span = std::ranges::find(tile.region, axis, &Span::grid_axis);
      owned = owned & (span == tile.region.end()
                           ? equal(group_[axis], 0)
                           : within(at[span - tile.region.begin()] - group_[axis] * span->step, span->step));
    }
    return owned;
  }

  StageScope get_scope(const Stage& stage) {
    const ChainTensor& tile = chain_.tiles[stage.output];
    const auto view_of = [this](int tensor) -> const View& {
      return views_[std::ranges::find(chain_.tiles, tensor, &ChainTensor::tensor) - chain_.tiles.begin()];
    };
    return {emitter_,
            chain_,
            stage,
            get_origin(stage.computed),
            stage.cluster_k_split > 1 ? group_.back() : 0,
            view_of,
            {.tile = tile.in_shared ? &views_[stage.output] : nullptr,
             .global = tile.exported ? &emitter_.output(tile.tensor) : nullptr,
             .owns = [this, &tile](const Coordinates& at) { return get_ownership_mask(tile, at); }},
            [this, &stage](const Expr& channel_chunk) { load_tile(stage.inputs[0], channel_chunk); }};
  }

  Emitter& emitter_;
  KernelBuilder& builder_;
  const Chain& chain_;
  Coordinates group_;
  /// Indexed like Chain::tiles.
  std::vector<View> views_;
  /// Indexed like Chain::stages; none for a SIMT stage.
  std::vector<std::optional<MmaStageConfig>> mma_configs_;
};

}  // namespace

void emit_chain(Emitter& emitter, const Chain& chain, const Expr& index) { ChainEmitter(emitter, chain, index).emit(); }

}  // namespace tflare
