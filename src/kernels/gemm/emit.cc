#include <optional>

#include "kernels/gemm/config.h"
#include "kernels/mma/main_loop.h"

namespace tflare {
namespace {

class GemmEmitter {
 public:
  GemmEmitter(Emitter& emitter, int node, const GemmTiling& tiles, const Expr& group_index)
      : emitter_(emitter),
        builder_(emitter.builder),
        config_(emitter.context, node, tiles),
        vector_width_(get_vector_width(config_.form.mma.operand)) {
    const Coordinates tile = config_.scheduler.locate_tile(builder_, group_index);
    batch_ = unflatten(tile[0], config_.batch_shape);
    first_row_ = tile[1] * config_.tile_rows;
    first_column_ = tile[2] * config_.tile_columns;
    input_stages_ = allocate_tile(builder_, config_.get_stage_layout(config_.tile_rows));
    if (!config_.form.has_packed_weights) {
      weight_stages_ = allocate_tile(builder_, config_.get_stage_layout(config_.tile_columns));
      return;
    }
    const WeightTileConfig weights = config_.get_weight_tile();
    const Packing packing =
        weights.get_packing(emitter.context.graph, config_.node, config_.form,
                            config_.scheduler.grid.back() * config_.tile_columns, config_.warp_tile.channel_run);
    packed_weights_.emplace(emitter, weights, packing, config_.form.mma.operand, first_column_);
  }

  void emit() {
    const Pipeline pipeline(builder_, config_.pipeline);
    builder_.await_launches();
    pipeline.emit_prologue(std::bind_front(&GemmEmitter::load_variable_operands, this));

    const std::unique_ptr<MmaTile> accumulator = create_mma_tile(builder_, config_.warp_tile);
    const Coordinates subgroup = unflatten(builder_.thread() / config_.form.mma.get_lane_count(),
                                           {config_.tiles.column_subgroups, config_.tiles.row_subgroups});
    warp_column_ = subgroup[0] * (config_.tiles.column_blocks * kBlockColumns);
    warp_row_ = accumulator->get_first_row(subgroup[1]);
    const auto load = [&](const Expr& k_tile, const Expr& stage) {
      load_variable_operands(k_tile, stage);
      if (packed_weights_) packed_weights_->load(k_tile, stage);
    };
    emit_main_loop(*accumulator, pipeline, load,
                   [&](const Expr&, const Expr& stage, int64_t step) { multiply_step(*accumulator, stage, step); });
    emit_gemm_epilogue(accumulator->get_results());
  }

 private:
  void multiply_step(MmaTile& accumulator, const Expr& stage, int64_t step) {
    const auto get_input_offset = [&](const Expr& row, int vector) {
      return input_stages_.byte_offset({stage, warp_row_ + row, (kStepVectors * step + vector) * vector_width_});
    };
    const auto get_weight_offset = [&](const Expr& column, int vector) {
      const int64_t k_vector = kStepVectors * step + vector;
      return packed_weights_ ? packed_weights_->get_offset(stage, warp_column_ + column, k_vector)
                             : weight_stages_.byte_offset({stage, warp_column_ + column, k_vector * vector_width_});
    };
    accumulator.multiply_step(get_input_offset, get_weight_offset, kStepVectors);
  }

  void emit_gemm_epilogue(const std::vector<AccumulatorElement>& sums) {
    std::vector<Element> elements;
    for (const auto& [row, column, sum] : sums) {
      const Expr output_row = first_row_ + warp_row_ + row;
      elements.push_back({get_row_coordinates(output_row), sum, output_row < config_.get_row_count()});
      elements.back().at.push_back(first_column_ + warp_column_ + column);
    }
    emit_epilogue(emitter_, config_.node, elements, [&](int tensor) -> const View& { return emitter_.global(tensor); },
                  {.global = &emitter_.output(config_.node.output)});
  }

  /// The output's leading coordinates. Rows past the last repeat it.
  Coordinates get_row_coordinates(const Expr& row) const {
    Coordinates at = batch_;
    at.append_range(unflatten(min(row, config_.get_row_count() - 1), config_.row_shape));
    return at;
  }

  /// Fills one stage. `locate(row, k_vector)` gives each vector's coordinates in `source`.
  template <typename Locate>
  void load_stage(const View& source, const View& stages, const Expr& k_tile, const Expr& stage, const Locate& locate) {
    const int tile_k_vectors = config_.tiles.tile_k_vectors;
    const int64_t row_count = stages.layout.extents[1];
    const Expr vector = builder_.thread() % tile_k_vectors;
    std::vector<VectorMove> moves;
    for (int64_t first_row = 0; first_row < row_count; first_row += builder_.threads() / tile_k_vectors) {
      const Expr row = builder_.thread() / tile_k_vectors + first_row;
      moves.push_back({.to = stages.byte_offset({stage, row, vector * vector_width_}),
                       .from = locate(row, k_tile * tile_k_vectors + vector),
                       .active = row < row_count});
    }
    move_vectors(builder_, source, config_.form.mma.operand, moves);
  }

  void load_variable_operands(const Expr& k_tile, const Expr& stage) {
    load_stage(emitter_.global(config_.contraction.input), input_stages_, k_tile, stage,
               std::bind_front(&GemmEmitter::locate_input, this));
    if (packed_weights_) return;
    load_stage(emitter_.global(config_.contraction.weights), weight_stages_, k_tile, stage,
               std::bind_front(&GemmEmitter::locate_weights, this));
  }

  /// The im2col mapping.
  Coordinates locate_input(const Expr& row, const Expr& k_vector) const {
    const MmaForm& form = config_.form;
    Shape k_shape = form.window;
    k_shape.push_back(form.tap_vectors);
    // Vectors past K meet zero weights, so a convolution's may repeat its last.
    const Coordinates tap =
        unflatten(form.window.empty() ? k_vector : min(k_vector, form.get_k_vectors() - 1), k_shape);
    Coordinates at = get_row_coordinates(first_row_ + row);
    for (size_t axis = 0; axis < form.window.size(); ++axis) {
      const WindowDimension& dimension = config_.contraction.window_dimensions[axis];
      at[axis + 1] = at[axis + 1] * dimension.stride + tap[axis] * dimension.dilation - dimension.pad;
    }
    at.push_back(tap.back() * vector_width_);
    return at;
  }

  Coordinates locate_weights(const Expr& column, const Expr& k_vector) const {
    const Shape& shape = emitter_.context.graph[config_.contraction.weights].shape;
    Coordinates at = batch_;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (shape[axis] == 1) at[axis] = 0;
    }
    at.insert(at.end(), {first_column_ + column, k_vector * vector_width_});
    return at;
  }

  Emitter& emitter_;
  KernelBuilder& builder_;
  const GemmConfig config_;
  const int64_t vector_width_;
  /// The origin of the work group's tile.
  Coordinates batch_;
  Expr first_row_;
  Expr first_column_;
  /// The origin of the subgroup's warp tile, within that.
  Expr warp_row_;
  Expr warp_column_;
  View input_stages_;
  /// One of the two holds the weights.
  std::optional<WeightTile> packed_weights_;
  View weight_stages_;
};

}  // namespace

void emit_gemm(Emitter& emitter, int node, const GemmTiling& tiles, const Expr& group_index) {
  GemmEmitter(emitter, node, tiles, group_index).emit();
}

}  // namespace tflare
