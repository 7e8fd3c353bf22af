#include "kernels/chain/mma_stage.h"

#include "kernels/mma/main_loop.h"
#include "kernels/mma/subgroup.h"

namespace tflare {
namespace {

/// Where a subgroup's warp tile lies in the stage.
struct WarpTilePosition {
  Expr first_row;
  Expr first_column;
  /// Which split of K it accumulates.
  Expr k_split_index;
};

class MmaStageEmitter {
 public:
  MmaStageEmitter(const StageScope& scope, const MmaStageConfig& config,
                  const std::optional<WeightTile>& packed_weights)
      : scope_(scope),
        builder_(scope.emitter.builder),
        node_(scope.emitter.context.graph.nodes[scope.stage.node]),
        contraction_(std::get<Contraction>(node_.form)),
        config_(config),
        operand_(config.form.mma.operand),
        input_(scope.view_of(contraction_.input)),
        packed_weights_(packed_weights),
        region_shape_(get_extents(scope.stage.computed)) {
    region_shape_.pop_back();
    row_shape_ = region_shape_;
    if (config.order.by_strips) {
      row_shape_.back() = kBlockColumns;
    } else if (config.split.uses_wgmma) {
      row_shape_.assign(input_.layout.extents.begin(), input_.layout.extents.end() - 1);
    }
  }

  void emit() {
    std::optional<SplitKReducer> reducer;
    if (config_.split_k.partial_count > 1)
      reducer.emplace(builder_, config_.split_k, get_arithmetic_type(operand_), scope_.cluster_rank);

    const Shape warp_tiles = {config_.split.k_split, config_.column_tiles, config_.row_tiles};
    const int lane_count = config_.form.mma.get_lane_count();
    builder_.distribute(count_elements(warp_tiles), builder_.thread() / lane_count, builder_.threads() / lane_count,
                        [&](const Expr& index) {
                          const Coordinates at = unflatten(index, warp_tiles);
                          const std::vector<AccumulatorElement> sums = multiply_warp_tile(at[2], at[1], at[0]);
                          if (reducer) return reducer->send(scope_.cluster_rank * config_.split.k_split + at[0], sums);
                          emit_stage_epilogue(sums);
                        });
    if (reducer) reducer->reduce(std::bind_front(&MmaStageEmitter::emit_stage_epilogue, this));
  }

 private:
  // The epilogue.

  void emit_stage_epilogue(std::span<const AccumulatorElement> sums) {
    std::vector<Element> elements;
    elements.reserve(sums.size());
    for (const auto& [row, column, sum] : sums)
      elements.push_back({get_output_coordinates(row, column), sum, is_in_region(row)});
    emit_epilogue(scope_.emitter, node_, elements, scope_.view_of, scope_.destination);
  }

  /// Rows past the last repeat it.
  Coordinates unflatten_row(const Expr& row) const {
    return unflatten(min(row, config_.order.row_count - 1), row_shape_);
  }
  Expr is_in_region(const Expr& row) const {
    return (row < config_.order.row_count) & within(unflatten_row(row), region_shape_);
  }

  Coordinates get_output_coordinates(const Expr& row, const Expr& column) const {
    Coordinates at = unflatten_row(row);
    at.push_back(column);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + scope_.origin[axis];
    return at;
  }

  // Byte offsets in the input's tile. Their sum addresses one vector.

  /// The input position of a row's first tap.
  Expr get_row_offset(const Expr& row) const {
    Coordinates at = get_output_coordinates(config_.split.uses_wgmma ? 0 : row, 0);
    const bool is_sampled = !scope_.chain.tiles[scope_.stage.inputs[0]].sampling.empty();
    for (size_t axis = 0; axis < contraction_.window_dimensions.size() && !is_sampled; ++axis) {
      const WindowDimension& dimension = contraction_.window_dimensions[axis];
      at[axis + 1] = at[axis + 1] * dimension.stride - dimension.pad;
    }
    const int64_t group_channels = config_.channel_chunks * config_.tap_vectors * get_vector_width(operand_);
    at.back() = config_.form.is_dense() ? scope_.cluster_rank * group_channels : input_.origin.back();
    return input_.byte_offset(input_.local(at)) + row / kBlockColumns * (config_.order.block_pitch * kVectorBytes);
  }

  /// From there to one of K's vectors.
  Expr get_k_offset(const Expr& k_vector) const {
    Shape k_shape = config_.form.window;
    k_shape.push_back(config_.tap_vectors);
    const Coordinates at = unflatten(min(k_vector, config_.k_vectors - 1), k_shape);
    Expr offset =
        at.back() * (config_.split.uses_wgmma ? get_byte_size(operand_, {input_.layout.plane}) : kVectorBytes);
    for (size_t axis = 0; axis < contraction_.window_dimensions.size(); ++axis) {
      const int64_t stride = input_.layout.strides[axis + 1] * contraction_.window_dimensions[axis].dilation;
      offset = offset + at[axis] * get_byte_size(operand_, {stride});
    }
    return offset;
  }

  /// In a depthwise or grouped convolution: the input channel that corresponds to a column, within the input's tile.
  Expr get_input_channel(const Expr& column) const { return column + scope_.origin.back() - input_.origin.back(); }

  /// From a row's first channel to those that a column of a grouped convolution reads.
  Expr get_group_offset(const Expr& column) const {
    const int64_t block = config_.form.group_block_channels;
    return block == 0 ? Expr(0) : get_input_channel(column / block * block) / get_vector_width(operand_) * kVectorBytes;
  }

  /// The rows of the input for one K step, `shift` bytes further.
  MmaTile::RowOffset get_input_rows(const WarpTilePosition& tile, const Expr& step, const Expr& shift) {
    return [this, &tile, step, shift](const Expr& row, int vector) {
      Expr& row_offset = row_offsets_[row.hash()];
      if (!row_offset.defined()) row_offset = get_row_offset(tile.first_row + row);
      // Written apart, the stride between a step's vectors is the constant that a `wgmma` descriptor needs.
      const Expr k_offset = config_.split.uses_wgmma ? get_k_offset(step * kStepVectors) + get_k_offset(vector)
                                                     : get_k_offset(step * kStepVectors + vector);
      return row_offset + k_offset + shift;
    };
  }

  Expr get_weight_offset(const Expr& stage, const Expr& column, const Expr& k_vector) const {
    if (packed_weights_) return packed_weights_->get_offset(stage, column, k_vector);
    const Shape& shape = scope_.emitter.context.graph[contraction_.weights].shape;
    Coordinates at;
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis) at.push_back(shape[axis] > 1 ? scope_.origin[axis] : 0);
    at.insert(at.end(), {scope_.origin.back() + column, 0});
    const View& weights = scope_.view_of(contraction_.weights);
    return weights.byte_offset(weights.local(at)) + k_vector * kVectorBytes;
  }

  // The main loop.

  /// Returns the accumulators, with rows and columns that count from the stage's first.
  std::vector<AccumulatorElement> multiply_warp_tile(const Expr& row_tile, const Expr& column_tile,
                                                     const Expr& k_split_index) {
    const std::unique_ptr<MmaTile> accumulator = create_mma_tile(builder_, config_.warp_tile);
    const WarpTilePosition tile{accumulator->get_first_row(row_tile),
                                column_tile * (config_.split.column_blocks * kBlockColumns), k_split_index};
    if (config_.form.is_depthwise) {
      multiply_depthwise(static_cast<SubgroupMmaTile&>(*accumulator), tile);
    } else if (scope_.stage.is_pipelined) {
      multiply_pipelined(*accumulator, tile);
    } else {
      multiply_resident(*accumulator, tile);
    }
    std::vector<AccumulatorElement> sums = accumulator->get_results();
    for (AccumulatorElement& sum : sums) {
      sum.row = sum.row + tile.first_row;
      sum.column = sum.column + tile.first_column;
    }
    return sums;
  }

  void multiply_depthwise(SubgroupMmaTile& accumulator, const WarpTilePosition& tile) {
    const int64_t width = get_vector_width(operand_);
    const int64_t steps_per_vector = get_steps_per_weight_vector(operand_);
    const Expr quad = builder_.thread() % kWarpSize / kQuadLanes;
    // For each column block, the next taps' weights for the channel of this lane's quad.
    std::vector<KernelBuilder::Words> weights(config_.split.column_blocks);
    for (int64_t step = 0; step < config_.k_steps; ++step) {
      for (int block = 0; block < config_.split.column_blocks; ++block) {
        const Expr column = tile.first_column + block * kBlockColumns;
        if (step % steps_per_vector == 0)
          weights[block] =
              builder_.load({kShared, get_weight_offset(0, column + quad, step / steps_per_vector)}, kVectorBytes);
        const Expr channel = get_input_channel(column);
        const int64_t bit = step % steps_per_vector * kStepVectors * get_bit_width(operand_);
        accumulator.multiply_depthwise_step(block, get_input_rows(tile, step, channel / width * kVectorBytes),
                                            channel % width, weights[block][bit / 32] >> static_cast<int>(bit % 32));
      }
    }
  }

  int64_t get_iterations_per_block() const { return config_.k_steps / config_.warp_tile.steps_per_iteration; }

  /// Step `step_index` of an iteration. The splits of K take the steps round-robin, which keeps them on the same tap.
  void multiply_step(MmaTile& accumulator, const WarpTilePosition& tile, const Expr& iteration, const Expr& stage,
                     int64_t step_index) {
    const int k_split = config_.split.k_split;
    const bool has_channel_chunks = config_.channel_chunks > 1;
    const Expr block_iteration = has_channel_chunks ? iteration % get_iterations_per_block() : iteration;
    const Expr step =
        (block_iteration * config_.warp_tile.steps_per_iteration + step_index) * k_split + tile.k_split_index;
    const Expr buffer_offset =
        has_channel_chunks ? iteration / get_iterations_per_block() % 2 * get_byte_size(operand_, {input_.size()}) : 0;
    const Expr weight_step = scope_.stage.is_pipelined ? Expr(step_index * k_split) + tile.k_split_index : step;
    const auto get_weight_rows = [&](const Expr& column, int vector) {
      return get_weight_offset(stage, tile.first_column + column, weight_step * kStepVectors + vector);
    };
    accumulator.multiply_step(get_input_rows(tile, step, buffer_offset + get_group_offset(tile.first_column)),
                              get_weight_rows, Expr(config_.k_vectors) - step * kStepVectors);
  }

  void multiply_resident(MmaTile& accumulator, const WarpTilePosition& tile) {
    const auto multiply_steps = [&](const Expr& iteration, int64_t count) {
      for (int64_t i = 0; i < count; ++i) multiply_step(accumulator, tile, iteration, 0, i);
    };
    const int64_t unroll = config_.warp_tile.steps_per_iteration;
    accumulator.loop(get_iterations_per_block(), [&](const Expr& iteration) { multiply_steps(iteration, unroll); });
    multiply_steps(get_iterations_per_block(), config_.k_steps % unroll);
  }

  /// The pipeline's prologue has been emitted with the WeightTile.
  void multiply_pipelined(MmaTile& accumulator, const WarpTilePosition& tile) {
    const auto load = [&](const Expr& k_tile, const Expr& stage) {
      packed_weights_.value().load(k_tile, stage);
      if (config_.channel_chunks == 1) return;
      builder_.when(equal(k_tile % get_iterations_per_block(), 0),
                    [&] { scope_.load_channel_chunk(k_tile / get_iterations_per_block()); });
    };
    emit_main_loop(accumulator, Pipeline(builder_, config_.weights.pipeline), load,
                   [&](const Expr& k_tile, const Expr& stage, int64_t step) {
                     multiply_step(accumulator, tile, k_tile, stage, step);
                   });
  }

  const StageScope& scope_;
  KernelBuilder& builder_;
  const Node& node_;
  const Contraction& contraction_;
  const MmaStageConfig& config_;
  const DataType operand_;
  const View& input_;
  const std::optional<WeightTile>& packed_weights_;
  /// Without the channels: the extents of the region, and those that the rows run over.
  Shape region_shape_;
  Shape row_shape_;
  /// Cached for each row of the warp tile. Simplifying these again for each step would dominate the time to emit.
  ExprMap<Expr> row_offsets_;
};

}  // namespace

WeightTile load_packed_weights(const StageScope& scope, const MmaStageConfig& config) {
  const Span& channels = scope.stage.computed.back();
  const int64_t last_tile = channels.grid_axis < 0 ? 0 : scope.chain.scheduler.grid[channels.grid_axis] - 1;
  const Graph& graph = scope.emitter.context.graph;
  const Packing packing = config.weights.get_packing(graph, graph.nodes[scope.stage.node], config.form,
                                                     channels.begin + channels.step * last_tile + channels.extent,
                                                     config.warp_tile.channel_run, scope.stage.cluster_k_split);
  return {scope.emitter, config.weights, packing, config.form.mma.operand,
          scope.cluster_rank * (config.channel_chunks * packing.rows) + scope.origin.back()};
}

void emit_mma_stage(const StageScope& scope, const MmaStageConfig& config,
                    const std::optional<WeightTile>& packed_weights) {
  MmaStageEmitter(scope, config, packed_weights).emit();
}

}  // namespace tflare
