// Each multiplier is computed in the CPU's own mix of floats and doubles, since its last bit can change a result.
#include "tflite/ops/fixed_point.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "expr/floats.h"
#include "tflite/reader/op_options.h"

namespace tflare::tflite {
namespace {

using enum DataType;

Expr read_centered(const Value& x, const Coordinates& at) {
  return x.stored(broadcast_coordinates(at, x.shape)) - x.zero_point;
}

/// The CPU's quantized multiplier for `scale`: a mantissa in [2^30, 2^31), or 0, and an exponent of at least -31.
std::pair<int, int> quantize_multiplier(double scale) {
  int exponent = 0;
  const double mantissa = std::round(std::ldexp(std::frexp(scale, &exponent), 31));
  if (mantissa == 0x1p31) return quantize_multiplier(std::ldexp(1.0, exponent));
  if (exponent < -31 || !std::isfinite(scale)) return {0, -31};
  return {static_cast<int>(mantissa), exponent};
}

/// The exponent of a scale that is a power of two, within the CPU's tolerance.
std::optional<int> get_scale_exponent(float scale) {
  constexpr float kTolerance = 1e-3F;
  const float exponent = std::log2(scale);
  return std::abs(exponent - std::round(exponent)) < kTolerance ? std::optional<int>(std::lround(exponent))
                                                                : std::nullopt;
}

/// Rescales an int16 element to `output`, by a right shift that rounds ties away from zero. Returns nullopt unless both
/// scales are powers of two and the output's is not the smaller.
std::optional<Expr> shift_to_output_scale(const Value& x, const Encoding& output, const Coordinates& at) {
  constexpr int kMaxShift = 17;  // Any int16 rounds to 0.
  const std::optional<int> input_exponent = get_scale_exponent(x.scale);
  const std::optional<int> output_exponent = get_scale_exponent(output.scale);
  if (!input_exponent || !output_exponent || *input_exponent > *output_exponent) return std::nullopt;
  const int shift = std::min(*output_exponent - *input_exponent, kMaxShift);
  const Expr steps = read_centered(x, at);
  return shift == 0 ? steps : (steps + (1 << (shift - 1)) - cast(kI32, steps < 0)) >> shift;
}

}  // namespace

bool uses_fixed_point(Rounding rounding, std::initializer_list<Encoding> tensors) {
  return rounding == Rounding::kFixed && std::ranges::all_of(tensors, [](const Encoding& x) {
           return x.is_quantized() && get_bit_width(x.element) <= 16;
         });
}

FixedPoint FixedPoint::from_scale(double scale) {
  const auto [mantissa, exponent] = quantize_multiplier(scale);
  // From 2^16 on, every product but zero saturates an int16.
  constexpr int kMaxExponent = 17;
  return {mantissa, std::min(exponent, kMaxExponent)};
}

Expr FixedPoint::multiply(const Expr& x, bool is_rectified) const {
  const Expr right_shift = max(-exponent, 0);
  const Expr left_shift = max(exponent, 0);
  const Expr max_input = INT32_MAX >> left_shift;
  // The CPU rounds ties up as it drops 31 bits, and away from zero as it drops `right_shift` more. One sum does both.
  const Expr rounding_offset = cast(kI64, right_shift > 0) << cast(kI64, right_shift + 30);
  const Expr towards_zero =
      is_rectified ? word(0) : select(right_shift > 0, bitcast(kU32, x) & word(1U << 31), word(0));
  const Expr sum = cast(kI64, clamp(x, -1 - max_input, max_input) << left_shift) * cast(kI64, mantissa) +
                   (rounding_offset + (1 << 30)) - cast(kI64, towards_zero);
  return right_shift.range().low > 0 ? cast(kI32, sum >> 32) >> (right_shift - 1)
                                     : cast(kI32, sum >> cast(kI64, right_shift + 31));
}

Expr FixedPoint::multiply_int64(const Expr& x) const {
  const Expr factor = cast(kI64, mantissa);
  const Expr high = (x >> 16) * factor + (((x & 0xFFFF) * factor) >> 16);
  return (((high << cast(kI64, max(exponent - 14, 0))) >> cast(kI64, max(14 - exponent, 0))) + 1) >> 1;
}

FixedPoint FixedPoint::round_to_15_bits() const {
  return {min(((mantissa >> 15) + 1) >> 1, INT16_MAX) << 16, exponent};
}

Expr compute_fixed_point_binary(const Operator& operation, const Value& a, const Value& b, const Encoding& output,
                                const Coordinates& at) {
  const Builtin op = operation.code;
  if (op == Builtin::MUL || op == Builtin::PRELU) {
    const Expr x = read_centered(a, at);
    const Expr product = FixedPoint::from_scale(a.scale * b.scale / output.scale).multiply(x * read_centered(b, at));
    return op == Builtin::MUL ? product
                              : select(x < 0, product, FixedPoint::from_scale(a.scale / output.scale).multiply(x));
  }
  if (a.element == kI16 && allows_power_of_two_scaling(operation)) {
    const std::optional<Expr> left = shift_to_output_scale(a, output, at);
    const std::optional<Expr> right = shift_to_output_scale(b, output, at);
    if (left && right) return op == Builtin::ADD ? *left + *right : *left - *right;
  }
  // The CPU shifts both operands left by this many bits before it rescales them.
  constexpr int kInt16HeadroomBits = 15;
  constexpr int kInt8HeadroomBits = 20;
  const int headroom_factor = 1 << (a.element == kI16 ? kInt16HeadroomBits : kInt8HeadroomBits);
  const double common_scale = 2.0 * std::max(a.scale, b.scale);
  const auto term = [&](const Value& x) {
    return FixedPoint::from_scale(x.scale / common_scale).multiply(read_centered(x, at) * headroom_factor);
  };
  return FixedPoint::from_scale(common_scale / headroom_factor / output.scale)
      .multiply(op == Builtin::ADD ? term(a) + term(b) : term(a) - term(b));
}

Expr compute_fixed_point_leaky_relu(const Value& x, float slope, const Encoding& output, const Coordinates& at) {
  const auto requantize = [&](float factor) {
    return FixedPoint::from_scale(x.scale * factor / output.scale).multiply(read_centered(x, at));
  };
  return select(read_centered(x, at) < 0, requantize(slope), requantize(1));
}

Expr compute_fixed_point_mean(const Encoding& x, const Expr& sum, int64_t count, bool is_global_pool,
                              const Encoding& output) {
  const int64_t divisor = std::max<int64_t>(count, 1);
  if (is_global_pool && x.element == kI8) {
    const float zero_point = std::round(static_cast<float>(x.zero_point + x.shift) * x.scale / output.scale);
    const FixedPoint factor = FixedPoint::from_scale(x.scale / (static_cast<float>(divisor) * output.scale));
    if (std::abs(zero_point) < 0x1p24F) return factor.multiply(sum + count * x.shift) - static_cast<int>(zero_point);
  }
  const auto [mantissa, exponent] = FixedPoint::from_scale(1.0 * x.scale / output.scale);
  const int64_t shift = std::min<int64_t>(std::bit_width(static_cast<uint64_t>(divisor)) - 1, 31 + exponent.value());
  return FixedPoint{(mantissa.value() << shift) / divisor, exponent.value() - shift}.multiply(sum -
                                                                                              count * x.zero_point);
}

Expr quantize_fixed_point(const Value& x, const Encoding& output, const Coordinates& at) {
  if (x.is_quantized()) return FixedPoint::from_scale(1.0 * x.scale / output.scale).multiply(read_centered(x, at));
  return divide_and_round(x.number(at), output.scale);
}

Expr divide_and_round(const Expr& x, const Expr& scale) {
  constexpr float kLimit = 0x1p29F;
  const Expr steps = clamp(replace_nan(x / scale, -kLimit), -kLimit, kLimit);
  const Expr doubled_steps = cast(kI32, call(Op::kAbs, steps) * 2);
  return select(steps < 0, -1, 1) * ((doubled_steps + 1) >> 1);
}

Expr requantize_to_int32(const Value& x, const Encoding& output, const Coordinates& at) {
  const auto [mantissa, exponent] = quantize_multiplier(1.0 * x.scale / output.scale);
  const Expr product = cast(kI64, read_centered(x, at)) * mantissa;
  // From 2^32 on, every product but zero saturates.
  const Expr steps = exponent <= 0   ? cast(kI64, FixedPoint{mantissa, exponent}.multiply(read_centered(x, at)))
                     : exponent < 31 ? (product + (1 << (30 - exponent))) >> (31 - exponent)
                                     : product << std::min(exponent - 31, 2);
  return cast(kI32, clamp(steps + output.zero_point, INT32_MIN, INT32_MAX));
}

}  // namespace tflare::tflite
