// Image resizing: sampling on another grid.
#include <cmath>
#include <numeric>

#include "tflite/lowering/op_table.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// The fields that both resize ops have.
struct ResizeOptions {
  explicit ResizeOptions(const auto& options)
      : align_corners(options.align_corners), half_pixel_centers(options.half_pixel_centers) {}

  bool align_corners;
  bool half_pixel_centers;
};

/// Output index i lies at (i * step + offset) / denominator in the input. Integers keep every index's range provable.
struct SamplingGrid {
  int64_t step;
  int64_t offset;
  int64_t denominator;

  SamplingGrid simplify(int64_t output_size) const {
    const int64_t divisor = std::gcd(step, std::gcd(offset, denominator));
    require_supported((output_size * step + std::abs(offset) + denominator) / divisor <= INT32_MAX,
                      "output_size={} with the scale {}/{} is too large; expected sample positions within int32",
                      output_size, step, denominator);
    return {step / divisor, offset / divisor, denominator / divisor};
  }
  Expr get_position(const Expr& i) const { return i * step + offset; }
};

/// The ratio of the two grids, as a fraction.
std::pair<int64_t, int64_t> get_scale_ratio(int64_t input_size, int64_t output_size, const ResizeOptions& options) {
  return options.align_corners && output_size > 1 ? std::pair(input_size - 1, output_size - 1)
                                                  : std::pair(input_size, output_size);
}

Shape get_resized_shape(OpContext& c, const Value& x) {
  const Shape size = c.integers(1, 2);
  require(size[0] > 0 && size[1] > 0 && x.shape[1] > 0 && x.shape[2] > 0,
          "size is {} and input 0 has shape {}; expected positive heights and widths", size, x.shape);
  constexpr int64_t kSizeLimit = 1 << 30;
  require_supported(std::max(size[0], size[1]) < kSizeLimit, "size is {}; expected extents below {}", size, kSizeLimit);
  return {x.shape[0], size[0], size[1], x.shape[3]};
}

SamplingGrid make_bilinear_grid(const Value& x, int axis, int64_t output_size, const ResizeOptions& options) {
  const auto [ratio_numerator, ratio_denominator] = get_scale_ratio(x.shape[axis], output_size, options);
  if (x.type == ElementType::kInt8 || x.type == ElementType::kInt16) {
    // The CPU's kernels for these types round the ratio to ten bits, which changes later samples by several
    // quantization steps.
    constexpr int64_t kFixedPointOne = 1 << 10;
    const int64_t step = (kFixedPointOne * ratio_numerator + ratio_denominator / 2) / ratio_denominator;
    return SamplingGrid{step, options.half_pixel_centers ? step / 2 - kFixedPointOne / 2 : 0, kFixedPointOne}.simplify(
        output_size);
  }
  return SamplingGrid{2 * ratio_numerator, options.half_pixel_centers ? ratio_numerator - ratio_denominator : 0,
                      2 * ratio_denominator}
      .simplify(output_size);
}

void lower_resize_bilinear(OpContext& c) {
  const ResizeOptions options(c.options<ResizeBilinearOptions>());
  const Value x = c.input(0, 4);
  require(x.is_float() || (get_bit_width(x.element) <= 16 && x.element != kBool),
          "input 0 has type {}; expected a float type, or an integer type of at most 16 bits", x.type);
  require(!options.align_corners || !options.half_pixel_centers,
          "align_corners and half_pixel_centers are both true; expected at most one");
  const Shape shape = get_resized_shape(c, x);
  if (shape == x.shape) return c.set_output(x);

  c.set_output(x.map(shape, [&](const Coordinates& at) {
    const auto interpolate = [&](int axis, const std::function<Expr(const Expr&)>& sample) {
      const SamplingGrid grid = make_bilinear_grid(x, axis, shape[axis], options);
      const Expr position = grid.get_position(at[axis]);
      const auto tap = [&](int next) {
        return sample(clamp(position / grid.denominator + next, 0, x.shape[axis] - 1));
      };
      const Expr first = tap(0);
      const Expr fraction = position % grid.denominator;
      const float inverse_denominator = 1 / static_cast<float>(grid.denominator);
      if (!x.is_float()) {
        return grid.denominator == 1 || x.shape[axis] == 1
                   ? first
                   : fma(tap(1) - first, cast(kF32, fraction) * inverse_denominator, first);
      }
      // The CPU's weighted sum, which determines where an infinity becomes NaN. A pixel of weight 0 is not read.
      const bool hits_pixels = grid.offset % std::gcd(grid.step, grid.denominator) == 0;
      const Expr second = hits_pixels ? select(equal(fraction, 0), first, tap(1)) : tap(1);
      const Expr weight = cast(kF32, select(position < 0, 0, fraction)) * inverse_denominator;
      return fma(second, weight, first * (1.0F - weight));
    };
    const Expr interpolated = interpolate(1, [&](const Expr& row) {
      return interpolate(2, [&](const Expr& column) { return cast(kF32, x.stored({at[0], row, column, at[3]})); });
    });
    return x.is_float() ? interpolated : cast(kI32, call(Op::kFloor, interpolated + 0.5F));
  }));
}

/// The CPU computes positions in floats, whose rounding can select a neighbour. A table holds its indices if the exact
/// formula differs from them.
Expr get_nearest_index(Graph& graph, int64_t input_size, int64_t output_size, const ResizeOptions& options,
                       const Expr& i) {
  const auto [ratio_numerator, ratio_denominator] = get_scale_ratio(input_size, output_size, options);
  const SamplingGrid grid =
      SamplingGrid{2 * ratio_numerator,
                   (options.half_pixel_centers ? ratio_numerator : 0) + (options.align_corners ? ratio_denominator : 0),
                   2 * ratio_denominator}
          .simplify(output_size);
  const float scale = static_cast<float>(ratio_numerator) / static_cast<float>(ratio_denominator);
  std::vector<int32_t> table(output_size);
  bool is_formula_exact = true;
  for (int64_t output_index = 0; output_index < output_size; ++output_index) {
    const float position = (static_cast<float>(output_index) + (options.half_pixel_centers ? 0.5F : 0.0F)) * scale;
    table[output_index] = static_cast<int32_t>(
        std::min(static_cast<int64_t>(options.align_corners ? std::round(position) : position), input_size - 1));
    is_formula_exact =
        is_formula_exact &&
        table[output_index] == std::min((output_index * grid.step + grid.offset) / grid.denominator, input_size - 1);
  }
  return clamp(
      is_formula_exact ? grid.get_position(i) / grid.denominator : constant(graph, {output_size}, table).stored({i}), 0,
      input_size - 1);
}

void lower_resize_nearest(OpContext& c) {
  const ResizeOptions options(c.options<ResizeNearestNeighborOptions>());
  const Value x = c.input(0, 4);
  const Shape shape = get_resized_shape(c, x);
  c.set_output(x.view(shape, [&](Coordinates at) {
    for (const int axis : {1, 2}) at[axis] = get_nearest_index(c.graph, x.shape[axis], shape[axis], options, at[axis]);
    return at;
  }));
}

}  // namespace

OpRows get_resize_ops() {
  return {
      {Builtin::RESIZE_BILINEAR, lower_resize_bilinear},
      {Builtin::RESIZE_NEAREST_NEIGHBOR, lower_resize_nearest},
  };
}

}  // namespace tflare::tflite
