// StableHLO's general gathers, scatters, pads and windows, and the two builtins that they were lowered to.
#include <algorithm>
#include <array>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/scatter.h"
#include "tflite/ops/sort.h"
#include "tflite/reader/op_versions.h"

namespace tflare::tflite {
namespace {

using std::ranges::contains;

void require_axes(const Shape& axes, int64_t rank, std::string_view option_name) {
  for (const int64_t axis : axes) {
    require(axis >= 0 && axis < rank && std::count(axes.begin(), axes.end(), axis) == 1,
            "{} is {}; expected distinct axes in [0, {})", option_name, axes, rank);
  }
}

/// Validates an option that has `count` values of at least `min_value`. An empty one is filled with `default_value`, if
/// that is given.
Shape get_axis_values(std::string_view option_name, const Shape& values, int64_t count, int64_t min_value,
                      std::optional<int64_t> default_value = {}) {
  if (values.empty() && default_value) return Shape(count, *default_value);
  const auto is_in_range = [&](int64_t value) { return value >= min_value && value <= INT32_MAX; };
  require(std::ssize(values) == count && std::all_of(values.begin(), values.end(), is_in_range),
          "{} is {}; expected {} values in [{}, {}]", option_name, values, count, min_value, INT32_MAX);
  return values;
}

Value get_scalar_input(OpContext& c, int i, const Value& x) { return reinterpret(c.input(i).reshape({}), x); }

/// `x` with its elements `spacing` apart, and padded with `fill_value` by `low` and `high`. Negative padding crops.
struct PaddedInput {
  Value x;
  Value fill_value;
  Shape low;
  Shape high;
  Shape spacing;

  Shape get_shape() const {
    Shape result;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t inner = x.shape[axis] == 0 ? 0 : (x.shape[axis] - 1) * spacing[axis] + 1;
      result.push_back(std::max<int64_t>(low[axis] + inner + high[axis], 0));
    }
    return result;
  }

  Expr stored(Coordinates at) const {
    Expr is_input_element = Expr::boolean(true);
    for (int axis = 0; axis < x.rank(); ++axis) {
      is_input_element = is_input_element & equal((at[axis] - low[axis]) % spacing[axis], 0);
      at[axis] = (at[axis] - low[axis]) / spacing[axis];
    }
    return select(is_input_element & within(at, x.shape), x.stored(at), fill_value.stored({}));
  }

  Value materialize() const {
    return x.map(get_shape(), [&](const Coordinates& at) { return stored(at); });
  }
};

void lower_stablehlo_pad(OpContext& c) {
  const Value x = c.input(0);
  const auto& options = c.options<StablehloPadOptions>();
  Shape spacing = get_axis_values("interior_padding", options.interior_padding, x.rank(), 0);
  for (int64_t& gap : spacing) ++gap;
  c.set_output(PaddedInput{
      x, get_scalar_input(c, 1, x), get_axis_values("edge_padding_low", options.edge_padding_low, x.rank(), INT32_MIN),
      get_axis_values("edge_padding_high", options.edge_padding_high, x.rank(), INT32_MIN), spacing}
                   .materialize());
}

void lower_dilate(OpContext& c) {
  const Value x = c.input(0);
  const Shape no_padding(x.rank(), 0);
  c.set_output(PaddedInput{x, get_scalar_input(c, 2, x), no_padding, no_padding,
                           get_axis_values("dilations", c.integers(1), x.rank(), 1)}
                   .materialize());
}

/// The reduction that the op's body applies to its two arguments, or nullopt if it returns the second.
std::optional<ReduceOp> match_reduction_body(OpContext& c) {
  const std::vector<int32_t> subgraphs = get_called_subgraphs(c.op);
  require(subgraphs.size() == 1, "the options name {} subgraphs; expected 1", subgraphs.size());
  const Subgraph& body = c.lowering.get_subgraph(subgraphs[0]);
  for (const Operator& op : body.operators) require_known_format(op);
  require(body.inputs.size() == 2 && body.outputs.size() == 1,
          "the body has {} inputs and {} outputs; expected 2 inputs and 1 output", body.inputs.size(),
          body.outputs.size());
  if (body.operators.empty() && body.outputs[0] == body.inputs[1]) return std::nullopt;
  if (body.operators.size() == 1 && body.operators[0].outputs == body.outputs &&
      get_fused_activation(body.operators[0]) == Activation::kNone &&
      std::is_permutation(body.inputs.begin(), body.inputs.end(), body.operators[0].inputs.begin(),
                          body.operators[0].inputs.end())) {
    using enum Builtin;
    switch (body.operators[0].code) {
      case ADD:
      case STABLEHLO_ADD: return ReduceOp::kSum;
      case MUL:
      case STABLEHLO_MULTIPLY: return ReduceOp::kProduct;
      case MINIMUM:
      case STABLEHLO_MINIMUM:
      case LOGICAL_AND: return ReduceOp::kMin;
      case MAXIMUM:
      case STABLEHLO_MAXIMUM:
      case LOGICAL_OR: return ReduceOp::kMax;
      default: break;
    }
  }
  fail(ErrorKind::kUnsupported,
       "the body (subgraph {}, {} ops) is not supported; expected one sum, product, minimum, maximum or logical op",
       subgraphs[0], body.operators.size());
}

void lower_window_reduction(OpContext& c, const PaddedInput& input, ReduceOp reduce_op, const Shape& window,
                            const Shape& strides, const Shape& dilations) {
  const Value& x = input.x;
  Shape shape = input.get_shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = std::max<int64_t>(ceil_div(shape[axis] - (window[axis] - 1) * dilations[axis], strides[axis]), 0);
  }
  const Encoding encoding = c.output_like(x);
  const auto term = [&](Coordinates at, const Coordinates& over) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = at[axis] * strides[axis] + over[axis] * dilations[axis];
    return skip_nan_unless_last(reduce_op, x.decode(input.stored(at)), over, window);
  };
  const auto epilogue = [&](const Coordinates&, const Expr& reduced) {
    // The CPU starts from the initial value, so it is never the last term.
    return encoding.encode(
        combine(reduce_op, reduced, skip_nan_unless_last(reduce_op, input.fill_value.number({}), {0}, {2})));
  };
  c.set_output({c.graph, c.graph.reduce(encoding.tensor(shape), reduce_op, window, term, epilogue), encoding});
}

void lower_stablehlo_reduce_window(OpContext& c) {
  const Value x = c.input(0);
  const auto& options = c.options<StablehloReduceWindowOptions>();
  const std::optional<ReduceOp> reduce_op = match_reduction_body(c);
  if (!reduce_op) fail(ErrorKind::kUnsupported, "the body returns its second argument; expected it to combine both");
  PaddedInput input{
      x, get_scalar_input(c, 1, x), {}, {}, get_axis_values("base_dilations", options.base_dilations, x.rank(), 1, 1)};
  const Shape paddings = get_axis_values("padding", options.padding, int64_t{2} * x.rank(), INT32_MIN, 0);
  for (size_t i = 0; i < paddings.size(); ++i) (i % 2 == 0 ? input.low : input.high).push_back(paddings[i]);
  lower_window_reduction(c, input, *reduce_op,
                         get_axis_values("window_dimensions", options.window_dimensions, x.rank(), 1),
                         get_axis_values("window_strides", options.window_strides, x.rank(), 1, 1),
                         get_axis_values("window_dilations", options.window_dilations, x.rank(), 1, 1));
}

void lower_reduce_window(OpContext& c) {
  using enum ReduceOp;
  // From 1: ADD, MUL, MINIMUM, MAXIMUM, ALL, ANY.
  constexpr std::array kFunctions = {kSum, kProduct, kMin, kMax, kMin, kMax};
  const auto function = static_cast<int32_t>(c.options<ReduceWindowOptions>().reduce_function);
  require(function >= 1 && function <= std::ssize(kFunctions), "reduce_function is {}; expected 1 to {}", function,
          kFunctions.size());
  const Value x = c.input(0);
  const Shape no_padding(x.rank(), 0);
  const auto read_sizes = [&](int i, std::string_view input_name) {
    return get_axis_values(input_name, c.integers(i), x.rank(), 1);
  };
  lower_window_reduction(c, {x, get_scalar_input(c, 1, x), no_padding, no_padding, Shape(x.rank(), 1)},
                         kFunctions.at(function - 1), read_sizes(2, "window_shape"), read_sizes(3, "window_strides"),
                         read_sizes(4, "window_dilations"));
}

/// The dimension numbers of a gather, or their counterparts in a scatter.
struct DimensionNumbers {
  explicit DimensionNumbers(const StablehloGatherOptions& options)
      : window_axes(options.offset_dims),
        collapsed_axes(options.collapsed_slice_dims),
        indexed_axes(options.start_index_map),
        index_vector_dim(options.index_vector_dim) {}
  explicit DimensionNumbers(const StablehloScatterOptions& options)
      : window_axes(options.update_window_dims),
        collapsed_axes(options.inserted_window_dims),
        indexed_axes(options.scatter_dims_to_operand_dims),
        index_vector_dim(options.index_vector_dim) {}

  Shape window_axes;
  Shape collapsed_axes;
  Shape indexed_axes;
  int64_t index_vector_dim;
};

/// A gather's result and a scatter's updates are windows of the operand. Their `window_axes` index within a window,
/// along the operand's axes that are not collapsed; their other axes index the start indices.
class IndexedWindows {
 public:
  IndexedWindows(OpContext& c, const Value& operand, const auto& options)
      : dimension_numbers_(options), rank_(operand.rank()), indices_(c.input(1)) {
    const int64_t vector_axis = dimension_numbers_.index_vector_dim;
    require(vector_axis >= 0 && vector_axis <= indices_.rank(), "index_vector_dim is {}; expected 0 to {}", vector_axis,
            indices_.rank());
    if (vector_axis == indices_.rank()) indices_ = indices_.reshape(concat(indices_.shape, {1}));
    require_axes(dimension_numbers_.window_axes, indices_.rank() - 1 + std::ssize(dimension_numbers_.window_axes),
                 "offset_dims or update_window_dims");
    require_axes(dimension_numbers_.collapsed_axes, rank_, "collapsed_slice_dims or inserted_window_dims");
    require_axes(dimension_numbers_.indexed_axes, rank_, "start_index_map or scatter_dims_to_operand_dims");
    require(std::ssize(dimension_numbers_.window_axes) + std::ssize(dimension_numbers_.collapsed_axes) == rank_,
            "the window axes are {} and the collapsed axes {}; expected operand_rank={} axes in total",
            dimension_numbers_.window_axes, dimension_numbers_.collapsed_axes, rank_);
    require(std::ssize(dimension_numbers_.indexed_axes) == indices_.shape[vector_axis],
            "the indexed axes are {}; expected {}, the length of an index vector", dimension_numbers_.indexed_axes,
            indices_.shape[vector_axis]);
  }

  /// The shape of all windows, given the extent of one along each axis of the operand.
  Shape get_shape(const Shape& sizes) const {
    Shape result = erase_at(indices_.shape, dimension_numbers_.index_vector_dim);
    Shape positions = dimension_numbers_.window_axes;
    std::sort(positions.begin(), positions.end());
    auto position = positions.begin();
    for (int axis = 0; axis < rank_; ++axis) {
      if (!contains(dimension_numbers_.collapsed_axes, axis)) result = insert_at(result, *position++, sizes[axis]);
    }
    return result;
  }

  /// The operand coordinates of element `at` of the windows. `adjust_start` maps a window's start along an axis.
  Coordinates get_operand_coordinates(const Coordinates& at,
                                      const std::function<Expr(const Expr&, int64_t)>& adjust_start) const {
    Coordinates batch;
    Coordinates inner;
    for (int axis = 0; axis < std::ssize(at); ++axis)
      (contains(dimension_numbers_.window_axes, axis) ? inner : batch).push_back(at[axis]);
    for (int axis = 0; axis < rank_; ++axis) {
      if (contains(dimension_numbers_.collapsed_axes, axis)) inner = insert_at(inner, axis, 0);
    }
    for (int i = 0; i < std::ssize(dimension_numbers_.indexed_axes); ++i) {
      const int64_t axis = dimension_numbers_.indexed_axes[i];
      inner[axis] =
          inner[axis] + adjust_start(indices_.index(insert_at(batch, dimension_numbers_.index_vector_dim, i)), axis);
    }
    return inner;
  }

  /// The extent of one window along each axis of the operand.
  Shape get_window_sizes(const Shape& updates_shape) const {
    require(std::ssize(updates_shape) == indices_.rank() - 1 + std::ssize(dimension_numbers_.window_axes),
            "updates has shape {}; expected rank {}", updates_shape,
            indices_.rank() - 1 + std::ssize(dimension_numbers_.window_axes));
    Shape result;
    for (int axis = 0; axis < std::ssize(updates_shape); ++axis) {
      if (contains(dimension_numbers_.window_axes, axis)) result.push_back(updates_shape[axis]);
    }
    for (int axis = 0; axis < rank_; ++axis) {
      if (contains(dimension_numbers_.collapsed_axes, axis)) result = insert_at(result, axis, 1);
    }
    return result;
  }

 private:
  DimensionNumbers dimension_numbers_;
  int rank_;
  Value indices_;
};

void lower_stablehlo_gather(OpContext& c) {
  const Value x = c.input(0);
  const IndexedWindows windows(c, x, c.options<StablehloGatherOptions>());
  const Shape sizes = get_axis_values("slice_sizes", c.options<StablehloGatherOptions>().slice_sizes, x.rank(), 0);
  c.set_output(x.view(windows.get_shape(sizes), [&](const Coordinates& at) {
    return windows.get_operand_coordinates(
        at, [&](const Expr& start, int64_t axis) { return clamp(start, 0, x.shape[axis] - sizes[axis]); });
  }));
}

void lower_stablehlo_scatter(OpContext& c) {
  const Value x = c.input(0);
  const Value updates = reinterpret(c.input(2), x);
  const IndexedWindows windows(c, x, c.options<StablehloScatterOptions>());
  require_shape(updates, windows.get_shape(windows.get_window_sizes(updates.shape)), "updates");
  const Value flat_updates = updates.reshape({updates.count()});
  const Value targets = compute(c.graph, updates.shape, [&](const Coordinates& at) {
                          const Coordinates coordinates =
                              windows.get_operand_coordinates(at, [](const Expr& start, int64_t) { return start; });
                          return select(within(coordinates, x.shape), flatten(coordinates, x.shape), -1);
                        }).reshape(flat_updates.shape);

  if (const std::optional<ReduceOp> reduce_op = match_reduction_body(c)) {
    const Value combined = scatter(*reduce_op, targets, x.count(), 1, [&](const Coordinates& at) {
                             return flat_updates.number({at[0]});
                           }).reshape(x.shape);
    return c.map_output(x.shape,
                        [&](const Coordinates& at) { return combine(*reduce_op, x.number(at), combined.number(at)); });
  }
  const Value last_updates = find_last_updates(targets, x.count()).reshape(x.shape);
  c.set_output(x.map(x.shape, [&](const Coordinates& at) {
    return select(last_updates.stored(at) >= 0, flat_updates.stored({last_updates.stored(at)}), x.stored(at));
  }));
}

void lower_broadcast_in_dim(OpContext& c) {
  const Value x = c.input(0);
  const Shape& shape = c.declared_output().shape;
  const Shape targets = get_axis_values("broadcast_dimensions",
                                        c.options<StablehloBroadcastInDimOptions>().broadcast_dimensions, x.rank(), 0);
  require_axes(targets, std::ssize(shape), "broadcast_dimensions");
  c.set_output(x.view(shape, [&](const Coordinates& at) {
    Coordinates source;
    for (int axis = 0; axis < x.rank(); ++axis) {
      require(x.shape[axis] == 1 || x.shape[axis] == shape[targets[axis]],
              "input 0 has shape {}; expected a shape that broadcasts to {} along broadcast_dimensions={}", x.shape,
              shape, targets);
      source.push_back(at[targets[axis]]);
    }
    return broadcast_coordinates(source, x.shape);
  }));
}

}  // namespace

OpRows get_stablehlo_ops() {
  using enum Builtin;
  return {
      {STABLEHLO_PAD, lower_stablehlo_pad},
      {DILATE, lower_dilate},
      {REDUCE_WINDOW, lower_reduce_window},
      {STABLEHLO_REDUCE_WINDOW, lower_stablehlo_reduce_window,
       "The body is one sum, product, minimum, maximum or logical op."},
      {STABLEHLO_GATHER, lower_stablehlo_gather},
      {STABLEHLO_SCATTER, lower_stablehlo_scatter,
       "The body is one sum, product, minimum or maximum, or returns the update, in which case the last one is kept."},
      {STABLEHLO_BROADCAST_IN_DIM, lower_broadcast_in_dim, "The output has the shape that the file declares."},
  };
}

}  // namespace tflare::tflite
