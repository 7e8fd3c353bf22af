// IEEE 754 division, square root, minimum, maximum and multiplication by 0, for Targets whose own instructions deviate
// from the standard.
//
// Division and square root correct the device's estimate by its remainder. The remainder is computed from the integer
// significands, since GLSL neither guarantees a fused multiply-add nor keeps the order of float operations. It is far
// smaller than 2^31, so its terms may wrap.
#include "expr/floats.h"

#include <cmath>

#include "ir/legalize/legalize.h"

namespace tflare {
namespace {

using enum DataType;
using Limits = std::numeric_limits<float>;

/// `significand` is in [2^23, 2^24], and carries into the exponent at 2^24.
Expr compose_float(const Expr& biased_exponent, const Expr& significand) {
  return bitcast(kF32, ((biased_exponent - 1) << kFloatFractionBits) + significand);
}

Expr floor_to_int(const Expr& x) { return cast(kI32, call(Op::kFloor, x)); }

/// GLSL compilers fold a product with the constant 0 to 0, though the other factor may be infinite or NaN.
Expr multiply_keeping_nan(const Expr& a, const Expr& b) {
  if (!b.is_constant() || !is_zero_float(b).is(1)) return a * b;
  const Expr zero = bitcast(kF32, get_sign_bit(a) ^ get_sign_bit(b));
  return select(get_biased_exponent(a) < kFloatSpecialExponent, zero, Limits::quiet_NaN());
}

/// Denormal operands and results count as zero.
Expr expand_division(const Expr& a, const Expr& b) {
  if (b.is_constant() && get_significand(b).is(1 << kFloatFractionBits) &&
      std::isnormal(1 / scalar_to_float(b.value())))
    return a * (1.0F / b);
  const Expr divisor = get_significand(b);
  const Expr shift = cast(kI32, get_significand(a) < divisor);
  const Expr dividend = get_significand(a) << shift;
  const Expr reciprocal = call(Op::kReciprocal, cast(kF32, divisor));
  const auto get_remainder = [&](const Expr& quotient) {
    return (dividend << kFloatFractionBits) - quotient * divisor;
  };
  const Expr estimate = cast(kI32, cast(kF32, dividend) * reciprocal * 0x1p23F);
  const Expr truncated = estimate + floor_to_int(cast(kF32, get_remainder(estimate)) * reciprocal);
  // The quotient of two floats is never a tie.
  const Expr rounded = truncated + cast(kI32, get_remainder(truncated) > (divisor >> 1));
  const Expr exponent = get_biased_exponent(a) - get_biased_exponent(b) - shift + kFloatExponentBias;
  const Expr magnitude = select(exponent < kFloatSpecialExponent,
                                select(exponent < 1, 0.0F, compose_float(exponent, rounded)), Limits::infinity());
  // The reciprocal of a large divisor underflows, and infinity times that would be NaN. Only its sign matters here.
  const Expr special =
      multiply_keeping_nan(a, call(Op::kReciprocal, select(is_normal(b), apply_sign(1.0F, get_sign_bit(b)), b)));
  return select(is_normal(a) & is_normal(b), apply_sign(magnitude, get_sign_bit(a) ^ get_sign_bit(b)), special);
}

Expr expand_square_root(const Expr& x) {
  const Expr doubled_exponent = get_biased_exponent(x) + kFloatExponentBias;
  const Expr radicand = get_significand(x) << (doubled_exponent & 1);
  const auto get_remainder = [&](const Expr& root) { return (radicand << kFloatFractionBits) - root * root; };
  const Expr scaled = cast(kF32, radicand) * 0x1p23F;
  const Expr reciprocal = call(Op::kRsqrt, scaled);
  const Expr estimate = cast(kI32, scaled * reciprocal);
  const Expr truncated = estimate + floor_to_int(cast(kF32, get_remainder(estimate)) * reciprocal * 0.5F);
  const Expr rounded = truncated + cast(kI32, get_remainder(truncated) > truncated);
  return select(x < 0.0F, Limits::quiet_NaN(), select(is_normal(x), compose_float(doubled_exponent >> 1, rounded), x));
}

/// Whether `x` is a result of `expand_min_max` with a constant bound. The simplifier swaps the branches of its select.
bool forwards_nan(const Expr& x) {
  return x.op() == Op::kSelect && x.type() == kF32 && x.arg(0).same(~is_nan(x.arg(2))) &&
         (x.arg(1).op() == Op::kMin || x.arg(1).op() == Op::kMax);
}

Expr strip_nan_test(const Expr& x) { return forwards_nan(x) ? x.arg(1) : x; }

Expr expand_min_max(const Expr& expr) {
  const Expr& a = expr.arg(0);
  const Expr& b = expr.arg(1);
  if (!b.is_constant()) return select(is_nan(a) | is_nan(b), Limits::quiet_NaN(), expr);
  if (std::isnan(scalar_to_float(b.value()))) return b;
  // Both bounds of a clamp share one test.
  const Expr& value = forwards_nan(a) ? a.arg(2) : a;
  return select(is_nan(value), value, expr.with_args({strip_nan_test(a), b}));
}

/// The result of converting NaN to an integer is unspecified, so the clamp of a quantization needs no test.
Expr simplify_quantization(const Expr& expr) {
  const Expr& rounded = expr.arg(0);
  if (expr.type() != kI32 || rounded.op() != Op::kRoundEven) return expr;
  return cast(kI32, call(Op::kRoundEven, strip_nan_test(rounded.arg(0))));
}

}  // namespace

Expr expand_ieee_op(const Expr& expr, const Target& target) {
  if (expr.op() == Op::kCast && !target.nan_min_max) return simplify_quantization(expr);
  if (expr.type() != kF32) return expr;
  switch (expr.op()) {
    case Op::kMul: return target.exact_sums ? expr : multiply_keeping_nan(expr.arg(0), expr.arg(1));
    case Op::kFma:
      return target.exact_sums || !expr.arg(1).same(0.0F) ? expr
                                                          : multiply_keeping_nan(expr.arg(0), 0.0F) + expr.arg(2);
    case Op::kDiv: return target.exact_division ? expr : expand_division(expr.arg(0), expr.arg(1));
    case Op::kSqrt: return target.exact_division ? expr : expand_square_root(expr.arg(0));
    case Op::kMin:
    case Op::kMax: return target.nan_min_max ? expr : expand_min_max(expr);
    default: return expr;
  }
}

}  // namespace tflare
