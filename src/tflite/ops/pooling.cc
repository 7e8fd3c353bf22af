// Pooling: reductions over a sliding window. Padding never contributes to a result.
#include <algorithm>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/sort.h"
#include "tflite/ops/window.h"

namespace tflare::tflite {
namespace {

using enum DataType;

struct Pool {
  Pool(OpContext& c, const WindowOptions& options)
      : x(c.input(0, 4)),
        window({options.filter_h, options.filter_w}),
        geometry(compute_window_geometry(get_windows(options, window), options.padding, x.shape, x.shape[3])),
        encoding(c.output_like(x)),
        activation(options.activation) {
    require(x.is_real() || get_bit_width(x.element) <= 16,
            "input 0 is unquantized {}; expected a float tensor, or at most 16 bits", x.type);
  }

  /// Drops the taps that lie in the padding for every output, so that an oversized window costs nothing.
  Pool trim_window() && {
    for (int axis = 0; axis < 2; ++axis) {
      WindowDimension& dimension = geometry.window_dimensions[axis];
      const int64_t pad =
          std::min(dimension.pad, std::max<int64_t>(geometry.output_shape[axis + 1] - 1, 0) * dimension.stride);
      window[axis] = std::min(window[axis] - (dimension.pad - pad), pad + x.shape[axis + 1]);
      dimension.pad = pad;
    }
    return std::move(*this);
  }

  Coordinates get_input_coordinates(const Coordinates& at, const Coordinates& over) const {
    return get_window_input_coordinates(geometry.window_dimensions, at, over);
  }

  /// The number of the window's taps that lie within the input.
  Expr count_valid_taps(const Coordinates& at) const {
    const Coordinates first = get_input_coordinates(at, {0, 0});
    const auto count_along = [&](int axis) {
      return min(first[axis] + window[axis - 1], x.shape[axis]) - max(first[axis], 0);
    };
    return count_along(1) * count_along(2);
  }

  /// `epilogue` returns an element in the input's stored form. As on the CPU, it is not requantized.
  Value reduce(ReduceOp reduce_op, const Graph::TermFunction& term, const Graph::Epilogue& epilogue) const {
    const auto apply_activation = [&](const Coordinates& at, const Expr& reduced) {
      const Expr stored = epilogue(at, reduced);
      if (!encoding.is_quantized()) return encoding.encode(stored, activation);
      return activation == Activation::kNone
                 ? stored
                 : encoding.encode_steps(cast(kF32, stored - encoding.zero_point), activation);
    };
    return {*x.graph,
            x.graph->reduce(encoding.tensor(geometry.output_shape), reduce_op, window, term, apply_activation),
            encoding};
  }

  Expr read_masked(const Coordinates& at, const Coordinates& over, const Expr& padding_value) const {
    const Coordinates source = get_input_coordinates(at, over);
    return select(within(source, x.shape), x.stored(source), padding_value);
  }

  Value reduce_max() const {
    const Expr lowest = get_reduction_identity(ReduceOp::kMax, x.element);
    return reduce(
        ReduceOp::kMax, [&](const Coordinates& at, const Coordinates& over) { return read_masked(at, over, lowest); },
        [](const Coordinates&, const Expr& window_max) { return window_max; });
  }

  Value x;
  Shape window;
  WindowGeometry geometry;
  Encoding encoding;
  Activation activation;
};

Expr divide_by_count(const Expr& sum, const Expr& count) { return sum * call(Op::kReciprocal, cast(kF32, count)); }

void lower_average_pool(OpContext& c) {
  const Pool pool = Pool(c, get_window_options(c.op)).trim_window();
  const Value& x = pool.x;
  const bool needs_int64_sum =
      !x.is_float() && count_elements(pool.window) > INT32_MAX >> get_bit_width(x.element) >> 1;
  const DataType type = needs_int64_sum ? kI64 : x.element;
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    return cast(type,
                x.zero_point == 0 ? x.stored(pool.get_input_coordinates(at, over)) : pool.read_masked(at, over, 0));
  };
  c.set_output(pool.reduce(ReduceOp::kSum, term, [&](const Coordinates& at, const Expr& sum) {
    const Expr count = cast(type, pool.count_valid_taps(at));
    if (x.is_float()) return divide_by_count(sum, count);
    // Ties round away from the raw zero.
    const Expr raw = sum + count * x.shift;
    return cast(kI32, select(raw < 0, -((count / 2 - raw) / count), (raw + count / 2) / count)) - x.shift;
  }));
}

void lower_l2_pool(OpContext& c) {
  const Pool pool = Pool(c, get_window_options(c.op)).trim_window();
  require(pool.x.is_float(), "input 0 has type {}; expected a float type", pool.x.type);
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    const Expr x = pool.x.number(pool.get_input_coordinates(at, over));
    return x * x;
  };
  c.set_output(pool.reduce(ReduceOp::kSum, term, [&](const Coordinates& at, const Expr& sum) {
    return clamp_to_finite(call(Op::kSqrt, divide_by_count(sum, pool.count_valid_taps(at))));
  }));
}

constexpr size_t kPoolOptionFieldCount = 6;

void lower_max_pool_with_argmax(OpContext& c) {
  const Pool pool(c, read_mediapipe_window_options(c.op.custom_options, kPoolOptionFieldCount));
  require(pool.x.is_float(), "input 0 has type {}; expected a float type", pool.x.type);
  c.set_output(0, pool.reduce_max());
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    const Expr element = pool.read_masked(at, over, get_reduction_identity(ReduceOp::kMax, kF32));
    return pack_key_and_index(to_sort_key(element), flatten(over, pool.window), count_elements(pool.window));
  };
  // Keeps the float index from being truncated to the preceding integer.
  constexpr float kIndexBias = 0.1F;
  c.set_output(1, compute(c.graph, pool.geometry.output_shape, ReduceOp::kMax, pool.window, term,
                          [&](const Coordinates&, const Expr& best) {
                            return cast(kF32, unpack_index(best, count_elements(pool.window))) + kIndexBias;
                          }));
}

/// Where several windows write the same output element, the last one's value is kept.
void lower_max_unpool(OpContext& c) {
  const WindowOptions options = read_mediapipe_window_options(c.op.custom_options, kPoolOptionFieldCount);
  const Value x = c.float_input(0, 4);
  const Value indices = c.input(1, 4);
  require_shape(indices, x.shape, "indices");
  // TensorFlow's op of the same name has integer indices into the whole flattened image.
  require_supported(indices.is_float() || c.op.custom_name != "MaxUnpooling2D",
                    "indices has type {}; expected a float type, as in MediaPipe's op", indices.type);
  const Shape window = {options.filter_h, options.filter_w};
  const Shape shape = {x.shape[0], x.shape[1] * window[0], x.shape[2] * window[1], x.shape[3]};
  const std::vector<WindowDimension> window_dimensions =
      compute_window_geometry(get_windows(options, window), options.padding, shape, 0).window_dimensions;
  const Shape overlap_counts = {ceil_div(window[0], window_dimensions[0].stride),
                                ceil_div(window[1], window_dimensions[1].stride)};
  // Each overlapping window is one unrolled term.
  constexpr int64_t kMaxOverlappingWindows = 256;
  require_supported(count_elements(overlap_counts) <= kMaxOverlappingWindows,
                    "the filter {} with stride_h={} and stride_w={} gives {} overlapping windows; expected at most {}",
                    window, options.stride_h, options.stride_w, count_elements(overlap_counts), kMaxOverlappingWindows);
  c.map_output(shape, [&](const Coordinates& at) {
    Expr result = 0.0F;
    for (int64_t overlap_index = count_elements(overlap_counts); overlap_index-- > 0;) {
      const Coordinates window_offset = unflatten(overlap_index, overlap_counts);
      Coordinates source = at;
      Coordinates offset;
      for (int axis = 0; axis < 2; ++axis) {
        const Expr position = at[axis + 1] + window_dimensions[axis].pad;
        source[axis + 1] = position / window_dimensions[axis].stride - window_offset[axis];
        offset.push_back(position % window_dimensions[axis].stride +
                         window_offset[axis] * window_dimensions[axis].stride);
      }
      const Expr is_selected =
          equal(call(Op::kFloor, cast(kF32, indices.number(source))), cast(kF32, flatten(offset, window)));
      result = select(within(source, x.shape) & within(offset, window) & is_selected, x.number(source), result);
    }
    return result;
  });
}

}  // namespace

OpRows get_pooling_ops() {
  using enum Builtin;
  return {
      {AVERAGE_POOL_2D, lower_average_pool},
      {MAX_POOL_2D, [](OpContext& c) { c.set_output(Pool(c, get_window_options(c.op)).trim_window().reduce_max()); }},
      {L2_POOL_2D, lower_l2_pool},
      {"MaxPoolingWithArgmax2D", lower_max_pool_with_argmax},
      {"MaxUnpooling2D", lower_max_unpool},
      {"custom_call.MaxUnpooling2D", lower_max_unpool},
  };
}

}  // namespace tflare::tflite
