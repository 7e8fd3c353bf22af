// Convolutions and matrix multiplications. Each arranges its operands as a Linear.
#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/linear.h"
#include "tflite/ops/rearrange.h"
#include "tflite/ops/window.h"

namespace tflare::tflite {
namespace {

/// Input `i`, transposed by `permutation`.
Value get_transposed_weights(OpContext& c, int i, const std::vector<int>& permutation) {
  const Value weights = c.weights(i);
  require_rank(weights, static_cast<int>(permutation.size()), "weights");
  return c.prepared("transpose", {weights}, [&] { return transpose(weights, permutation); });
}

std::optional<Value> get_bias(OpContext& c, int i, int64_t output_channels) {
  const std::optional<Value> bias = c.optional_input(i);
  if (!bias || (bias->count() == 0 && output_channels == 0)) return std::nullopt;
  require(bias->count() == output_channels, "bias has {} values; expected output_channels={}", bias->count(),
          output_channels);
  return bias->reshape({output_channels});
}

/// Applies the settings that all contractions share: the rounding, and `quantized_bias_type` for an int16 input.
Linear configure_linear(const OpContext& c, Linear linear) {
  linear.rounding = c.lowering.rounding;
  const ElementType type = get_quantized_bias_type(c.op);
  if (linear.input.type != ElementType::kInt16 || type == ElementType::kFloat32) return linear;
  require((type == ElementType::kInt32 || type == ElementType::kInt64) && (!linear.bias || linear.bias->type == type),
          "quantized_bias_type is {}; expected int32 or int64, and the type of the bias", type);
  linear.has_int32_accumulator = type == ElementType::kInt32;
  return linear;
}

/// A contraction's output may be a quantized int32.
Value compute_output(OpContext& c, const Linear& linear, const Shape& shape) {
  Encoding encoding =
      c.output().element == DataType::kI32 ? Encoding::from_tensor(c.declared_output(), true) : c.output();
  if (encoding.element == DataType::kI32 && !encoding.is_quantized()) {
    require_supported(
        linear.weights.is_quantized() && linear.input.is_quantized(),
        "output 0 is int32 without a scale; expected a scale, or an input and weights that are quantized per tensor");
    encoding.scale = linear.input.scale * linear.weights.scale;
  }
  return compute_linear(configure_linear(c, linear), encoding, shape, c.fused_activation());
}

/// `weights` is [output_channels, window..., input_channels / groups].
void lower_convolution(OpContext& c, const Value& weights) {
  const Value x = c.input(0, weights.rank());
  const int64_t output_channels = weights.shape[0];
  const int64_t channels_per_group = weights.shape.back();
  require(channels_per_group > 0 && x.shape.back() > 0 && x.shape.back() % channels_per_group == 0 &&
              output_channels % (x.shape.back() / channels_per_group) == 0,
          "input_channels={}, channels_per_group={} and output_channels={}; expected input_channels / "
          "channels_per_group to be a positive integer that divides output_channels",
          x.shape.back(), channels_per_group, output_channels);
  const WindowOptions options = get_window_options(c.op);
  const WindowGeometry geometry = compute_window_geometry(
      get_windows(options, slice(weights.shape, 1, weights.rank() - 1)), options.padding, x.shape, output_channels);
  c.set_output(compute_output(
      c, {x, weights, get_bias(c, 2, output_channels), geometry.window_dimensions, x.shape.back() / channels_per_group},
      geometry.output_shape));
}

void lower_depthwise_convolution(OpContext& c) {
  const Value weights = get_transposed_weights(c, 1, {3, 1, 2, 0});
  require(weights.shape.back() == 1, "weights has a first extent of {}; expected 1", weights.shape.back());
  lower_convolution(c, weights);
}

/// Consecutive phases along one axis of a transposed convolution that use the same taps: `tap_count` of them,
/// `tap_step` apart, up to `last_tap`.
struct PhaseRange {
  int64_t first_phase = 0;
  int64_t phase_count = 0;
  int64_t last_tap = 0;
  int64_t tap_count = 0;
  int64_t tap_step = 1;
};

/// All phases as one range, in which the taps that are missing from a phase have zero weights.
std::vector<PhaseRange> merge_phases(const Window& window) {
  const int64_t tap_count = ceil_div(window.span(), window.stride);
  return {{.phase_count = window.stride, .last_tap = tap_count - 1, .tap_count = tap_count}};
}

/// Ranges with no zero weights, which would propagate an infinity or a NaN. Phases without any tap are omitted.
std::vector<PhaseRange> split_phases(const Window& window) {
  std::map<int64_t, PhaseRange> by_phase;
  for (int64_t offset = 0; offset < window.span(); offset += window.dilation) {
    PhaseRange& range = by_phase[offset % window.stride];
    range = {offset % window.stride, 1, offset / window.stride, range.tap_count + 1,
             window.dilation / std::gcd(window.dilation, window.stride)};
  }
  std::vector<PhaseRange> ranges;
  for (const auto& [phase, range] : by_phase) {
    if (!ranges.empty() && ranges.back().first_phase + ranges.back().phase_count == phase &&
        ranges.back().last_tap == range.last_tap && ranges.back().tap_count == range.tap_count) {
      ++ranges.back().phase_count;
    } else {
      ranges.push_back(range);
    }
  }
  return ranges;
}

/// Rearranges `weights` [output_channels, window..., input_channels] to [phases... * output_channels, taps...,
/// input_channels], for one range along each axis.
Value arrange_weights_by_phase(const Value& weights, const std::vector<Window>& windows,
                               const std::vector<PhaseRange>& ranges) {
  Graph& graph = *weights.graph;
  const size_t spatial_rank = windows.size();
  const auto phase_counts = ranges | std::views::transform(&PhaseRange::phase_count) | std::ranges::to<Shape>();
  const auto tap_counts = ranges | std::views::transform(&PhaseRange::tap_count) | std::ranges::to<Shape>();
  const int64_t output_channels = weights.shape[0];
  const Shape rows_shape = concat(concat(phase_counts, {output_channels}), tap_counts);
  const Value rows = compute(graph, rows_shape, [&](const Coordinates& at) {
    Expr row = at[spatial_rank];
    Expr is_valid_tap = Expr::boolean(true);
    for (size_t axis = 0; axis < spatial_rank; ++axis) {
      const Window& window = windows[axis];
      const PhaseRange& range = ranges[axis];
      const Expr tap = range.last_tap - at[spatial_rank + 1 + axis] * range.tap_step;
      const Expr offset = at[axis] + range.first_phase + tap * window.stride;
      is_valid_tap = is_valid_tap & (offset < window.span()) & equal(offset % window.dilation, 0);
      row = row * window.size + offset / window.dilation;
    }
    return select(is_valid_tap, row, -1);
  });
  const int64_t row_count = count_elements(phase_counts) * output_channels;
  Value result = gather_rows(weights, rows, concat(concat(Shape{row_count}, tap_counts), {weights.shape.back()}));
  result.dequantized = weights.dequantized;
  if (weights.groups) {
    const Value scales(graph, weights.groups->scales);
    require_supported(
        !weights.groups->zero_points && scales.count() == scales.shape[0] && weights.groups->extents[0] == 1,
        "weights has scales of shape {}{}; expected one scale for each output channel, and no zero points",
        scales.shape, weights.groups->zero_points ? " and zero points" : "");
    const auto repeat = [&](const Coordinates& at) { return replace_at(at, 0, at[0] % output_channels); };
    result.groups = {.scales = scales.view(replace_at(scales.shape, 0, row_count), repeat).id,
                     .extents = weights.groups->extents};
  }
  return result;
}

/// Output position p, counted from the start of the padding, sums the weights at p % stride + t * stride times the
/// input at p / stride - t. So all positions of one phase p % stride are an ordinary convolution with stride 1. One
/// contraction computes the phases that have the same taps as additional channels, and a map interleaves them.
void lower_transposed_convolution(OpContext& c, const Value& x, const Value& weights, const std::optional<Value>& bias,
                                  const WindowOptions& options, const Shape& shape, const Shape& pads) {
  const int64_t output_channels = weights.shape[0];
  require(
      shape[0] == x.shape[0] && shape.back() == output_channels && weights.shape.back() == x.shape.back(),
      "the input has shape {}, weights {} and the output {}; expected equal batch sizes, and weights of [{}, ..., {}]",
      x.shape, weights.shape, shape, shape.back(), x.shape.back());
  const std::vector<Window> windows = get_windows(options, slice(weights.shape, 1, weights.rank() - 1));
  std::vector<std::vector<PhaseRange>> ranges_by_axis;
  Shape range_counts;
  Shape phase_output_shape = {shape[0]};
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const int64_t stride = windows[axis].stride;
    ranges_by_axis.push_back(x.is_float() ? split_phases(windows[axis]) : merge_phases(windows[axis]));
    range_counts.push_back(std::ssize(ranges_by_axis.back()));
    phase_output_shape.push_back(ceil_div(shape[axis + 1] + pads[axis] % stride, stride));
  }

  const Coordinates at = make_axis_variables(shape);
  const Encoding encoding = c.output();
  // The value of a phase without taps. Only floats have such phases.
  Expr element = encoding.encode(bias && x.is_float() ? bias->number({at.back()}) : 0.0F, options.activation);
  for (int64_t index = 0; index < count_elements(range_counts); ++index) {
    const Coordinates range_indices = unflatten(index, range_counts);
    std::vector<PhaseRange> ranges;
    std::vector<WindowDimension> window_dimensions;
    Coordinates source = at;
    Expr phase_index = 0;
    Expr is_in_ranges = Expr::boolean(true);
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      const PhaseRange& range = ranges.emplace_back(ranges_by_axis[axis][range_indices[axis].value()]);
      const int64_t stride = windows[axis].stride;
      window_dimensions.push_back({.dilation = range.tap_step, .pad = range.last_tap - pads[axis] / stride});
      const Expr position = at[axis + 1] + pads[axis] % stride;
      const Expr phase = position % stride - range.first_phase;
      source[axis + 1] = position / stride;
      phase_index = phase_index * range.phase_count + clamp(phase, 0, range.phase_count - 1);
      is_in_ranges = is_in_ranges & within(phase, range.phase_count);
    }
    source.back() = phase_index * output_channels + at.back();
    const auto arrange = [&] { return arrange_weights_by_phase(weights, windows, ranges); };
    const Value arranged = index == 0 ? c.prepared("phases", {weights}, arrange) : arrange();
    const Value sums = compute_linear(configure_linear(c, {x, arranged, bias, window_dimensions}), encoding,
                                      concat(phase_output_shape, {arranged.shape[0]}), options.activation);
    element = select(is_in_ranges, sums.stored(source), element);
  }
  c.set_output({c.graph, c.graph.map(encoding.tensor(shape), [&](const Coordinates&) { return element; }), encoding});
}

/// The builtins take the output's shape, the weights, the input and a bias.
void lower_builtin_transposed_convolution(OpContext& c, const Value& weights) {
  const Shape shape = c.integers(0, weights.rank());
  require(*std::min_element(shape.begin(), shape.end()) >= 0, "output_shape is {}; expected extents of at least 0",
          shape);
  const WindowOptions options = get_window_options(c.op);
  const WindowGeometry forward_geometry = compute_window_geometry(
      get_windows(options, slice(weights.shape, 1, weights.rank() - 1)), options.padding, shape, 0);
  Shape pads;
  for (const WindowDimension& dimension : forward_geometry.window_dimensions) pads.push_back(dimension.pad);
  lower_transposed_convolution(c, c.input(2, weights.rank()), weights, get_bias(c, 3, weights.shape[0]), options, shape,
                               pads);
}

Value get_rank_4_weights(OpContext& c, int i) {
  Value weights = c.weights(i);
  require_rank(weights, 4, "weights");
  return weights;
}

void lower_mediapipe_transposed_convolution(OpContext& c) {
  constexpr size_t kOptionFieldCount = 3;
  const WindowOptions options = read_mediapipe_window_options(c.op.custom_options, kOptionFieldCount);
  const Value x = c.input(0, 4);
  const Value weights = get_rank_4_weights(c, 1);
  Shape shape = {x.shape[0]};
  Shape pads;
  for (const Window& window : get_windows(options, slice(weights.shape, 1, 3))) {
    require(window.stride > 0 && window.size > 0, "filter_size={} and stride={}; expected positive values", window.size,
            window.stride);
    const int64_t last = x.shape[shape.size()] - 1;
    const int64_t total_padding =
        options.padding == Padding::kSame ? std::max<int64_t>(window.size - 1 - last % window.stride, 0) : 0;
    shape.push_back(window.stride * last + window.size - total_padding);
    pads.push_back(total_padding / 2);
  }
  shape.push_back(weights.shape[0]);
  lower_transposed_convolution(c, x, weights, get_bias(c, 2, weights.shape[0]), options, shape, pads);
}

void lower_fully_connected(OpContext& c) {
  const auto& options = c.options<FullyConnectedOptions>();
  require_supported(options.weights_format == WeightsFormat::kDefault,
                    "weights_format is {} (shuffled); expected DEFAULT", static_cast<int>(options.weights_format));
  const Value x = c.input(0);
  const Value weights = c.weights(1);
  require_rank(weights, 2, "weights");
  const int64_t output_channels = weights.shape[0];
  const int64_t input_channels = weights.shape[1];
  const bool has_matching_channels = x.rank() > 0 && x.shape.back() == input_channels;
  require(input_channels > 0 && (options.keep_num_dims ? has_matching_channels : x.count() % input_channels == 0),
          "input 0 has shape {} and weights {}; expected {} input_channels={}, which must be positive", x.shape,
          weights.shape, options.keep_num_dims ? "a last extent of" : "an element count divisible by", input_channels);
  const Value rows =
      options.keep_num_dims && x.rank() > 1 ? x : x.reshape({x.count() / input_channels, input_channels});
  // Current LiteRT scales only this op in full precision. TFLite 2.14 treats it like the others.
  const bool uses_full_precision_scale = c.lowering.rounding == Rounding::kFloat;
  const Linear linear{.input = rows,
                      .weights = weights,
                      .bias = get_bias(c, 2, output_channels),
                      .uses_full_precision_scale = uses_full_precision_scale};
  const Value result = compute_output(c, linear, replace_at(rows.shape, rows.rank() - 1, output_channels));
  c.set_output(options.keep_num_dims && x.rank() == 1 ? result.reshape({output_channels}) : result);
}

Value swap_last_axes(const Value& x) {
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[x.rank() - 2], permutation.back());
  return transpose(x, permutation);
}

/// Reshapes `weights` to `rank` by adding leading axes, or to rank 2 if it is a single matrix.
Value align_batch_axes(const Value& weights, int rank) {
  const auto align_shape = [&](const Shape& shape, int64_t fill_value) {
    if (count_elements(slice(weights.shape, 0, weights.rank() - 2)) == 1) return slice(shape, shape.size() - 2);
    return concat(Shape(rank - shape.size(), fill_value), shape);
  };
  const auto reshaped = [&](TensorId id) {
    return weights.graph->reshape(id, align_shape((*weights.graph)[id].shape, 1));
  };
  Value result = weights;
  result.id = reshaped(weights.id);
  result.shape = align_shape(weights.shape, 1);
  if (auto& groups = result.groups) {
    groups = {reshaped(groups->scales),
              groups->zero_points ? std::optional(reshaped(*groups->zero_points)) : std::nullopt,
              align_shape(groups->extents, 0)};
  }
  return result;
}

void lower_batch_matmul(OpContext& c) {
  Value x = c.input(0);
  const Value y = c.weights(1);
  require(x.rank() >= 2 && y.rank() >= 2, "the inputs have the shapes {} and {}; expected rank 2 or more", x.shape,
          y.shape);
  const auto& options = c.options<BatchMatMulOptions>();
  if (options.adj_x) x = swap_last_axes(x);
  const Value weights = options.adj_y ? y : c.prepared("transpose", {y}, [&] { return swap_last_axes(y); });
  require(x.shape.back() == weights.shape.back(),
          "the contracted extent is {} in input 0 and {} in input 1; expected equal extents", x.shape.back(),
          weights.shape.back());
  const Shape batch_shape = broadcast_shapes(slice(x.shape, 0, x.rank() - 2), slice(y.shape, 0, y.rank() - 2));
  const Shape broadcast_shape = concat(batch_shape, slice(x.shape, x.rank() - 2));
  x = count_elements(broadcast_shape) == x.count()
          ? x.reshape(broadcast_shape)
          : x.view(broadcast_shape, [&](const Coordinates& at) { return broadcast_coordinates(at, x.shape); });
  c.set_output(compute_output(c, {x, align_batch_axes(weights, x.rank())},
                              replace_at(broadcast_shape, x.rank() - 1, weights.shape[y.rank() - 2])));
}

}  // namespace

OpRows get_contraction_ops() {
  using enum Builtin;
  using C = OpContext&;
  return {
      {CONV_2D, [](C c) { lower_convolution(c, get_rank_4_weights(c, 1)); }, "Including grouped convolutions."},
      {DEPTHWISE_CONV_2D, lower_depthwise_convolution},
      {CONV_3D, [](C c) { lower_convolution(c, get_transposed_weights(c, 1, {4, 0, 1, 2, 3})); }},
      {TRANSPOSE_CONV, [](C c) { lower_builtin_transposed_convolution(c, get_rank_4_weights(c, 1)); }},
      {CONV_3D_TRANSPOSE,
       [](C c) { lower_builtin_transposed_convolution(c, get_transposed_weights(c, 1, {3, 0, 1, 2, 4})); }},
      {"Convolution2DTransposeBias", lower_mediapipe_transposed_convolution},
      {FULLY_CONNECTED, lower_fully_connected, "The shuffled weight format and `quant_spec` are not supported."},
      {BATCH_MATMUL, lower_batch_matmul},
  };
}

}  // namespace tflare::tflite
