// The IEEE 754 encoding of a kF32, as expressions. Tests on the bits give the same result on devices that flush
// denormals to zero.
#pragma once

#include <limits>
#include <utility>

#include "expr/expr.h"

namespace tflare {

constexpr int kFloatFractionBits = 23;
constexpr int kFloatExponentBias = 127;
/// The biased exponent of infinities and NaNs.
constexpr int kFloatSpecialExponent = 0xff;

/// Printers emit a float's comparison with itself as their NaN test.
inline Expr is_nan(const Expr& x) { return ~equal(x, x); }
inline Expr replace_nan(const Expr& x, const Expr& replacement) { return select(is_nan(x), replacement, x); }
/// Replaces an infinity by the largest float of its sign, and keeps NaN. TFLite's own kernels do so wherever they could
/// fuse an activation, and XNNPACK does not.
inline Expr clamp_to_finite(const Expr& x) {
  return clamp(x, std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
}
/// A kU32 with only the top bit.
inline Expr get_sign_bit(const Expr& x) { return bitcast(DataType::kU32, x) & word(0x80000000); }
/// The bits of |x|, as a kI32.
inline Expr get_magnitude_bits(const Expr& x) { return bitcast(DataType::kI32, x) & INT32_MAX; }
/// False for denormals.
inline Expr is_zero_float(const Expr& x) { return equal(get_magnitude_bits(x), 0); }
/// `magnitude` must not be negative. `sign_bit` is as from `get_sign_bit`.
inline Expr apply_sign(const Expr& magnitude, const Expr& sign_bit) {
  return bitcast(DataType::kF32, bitcast(DataType::kU32, magnitude) | sign_bit);
}

inline Expr get_biased_exponent(const Expr& x) { return get_magnitude_bits(x) >> kFloatFractionBits; }
/// Of a normal number: a kI32 in [2^23, 2^24).
inline Expr get_significand(const Expr& x) {
  return (bitcast(DataType::kI32, x) & ((1 << kFloatFractionBits) - 1)) | (1 << kFloatFractionBits);
}
/// Neither zero, denormal, infinite nor NaN.
inline Expr is_normal(const Expr& x) { return within(get_biased_exponent(x) - 1, kFloatSpecialExponent - 1); }

/// x * 2^23, which is never denormal.
inline Expr scale_to_normal(const Expr& x) {
  const Expr denormal = apply_sign(cast(DataType::kF32, get_magnitude_bits(x)) * 0x1p-126F, get_sign_bit(x));
  return select(equal(get_biased_exponent(x), 0), denormal, x * 0x1p23F);
}

/// Two floats with the ratio of `a` and `b`. Neither is denormal, unless that ratio overflows or underflows.
inline std::pair<Expr, Expr> scale_ratio_to_normal(const Expr& a, const Expr& b) {
  const Expr is_scalable = max(get_biased_exponent(a), get_biased_exponent(b)) < kFloatExponentBias + 100;
  return {select(is_scalable, scale_to_normal(a), a), select(is_scalable, scale_to_normal(b), b)};
}

/// Converts a kF32 as the CPU's CAST does: truncates, saturates to `range`, and gives `range.high` for NaN. The result
/// has the arithmetic type of `type`. `range.low` is 0 or minus a power of two, and `range.high` + 1 a power of two.
inline Expr cast_saturating(DataType type, const Expr& x, Range range) {
  const Expr is_below_end = x < static_cast<float>(static_cast<double>(range.high) + 1);
  const Expr in_range = max(select(is_below_end, x, 0.0F), static_cast<float>(range.low));
  return select(is_below_end, cast(type, in_range), Expr::constant(type, range.high));
}

}  // namespace tflare
