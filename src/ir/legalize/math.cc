// Special functions from exponentials and polynomials. The polynomials that are not Taylor series were
// fitted for minimax relative error.
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "expr/floats.h"
#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Coefficients run from the highest power down.
Expr evaluate_polynomial(const Expr& x, std::initializer_list<float> coefficients) {
  Expr sum;
  for (const float coefficient : coefficients) sum = sum.defined() ? fma(sum, x, coefficient) : Expr(coefficient);
  return sum;
}

Expr expand_tanh(const Expr& x) {
  const Expr near_zero = x * evaluate_polynomial(x * x, {-17.0f / 315, 2.0f / 15, -1.0f / 3, 1.0f});
  const Expr far_from_zero = fma(call(Op::kReciprocal, call(Op::kExp, x * 2.0f) + 1.0f), -2.0f, 1.0f);
  return select(call(Op::kAbs, x) < 0.25f, near_zero, far_from_zero);
}

Expr expand_erf(const Expr& x) {
  constexpr float kSlope = 2 * std::numbers::inv_sqrtpi_v<float>;
  const Expr near_zero = x * evaluate_polynomial(x * x, {kSlope / 10, -kSlope / 3, kSlope});
  const Expr magnitude = call(Op::kAbs, x);
  // log(erfc(x)) / x on [0.1, 4]. Beyond 4, erf rounds to 1.
  const Expr rate = evaluate_polynomial(min(magnitude, 4.0f), {6.02680754e-05f, -0.00235917185f, 0.0211173068f,
                                                               -0.10355735f, -0.636479688f, -1.1283876f});
  return select(magnitude >= 0.15f, apply_sign(Expr(1.0f) - call(Op::kExp, rate * magnitude), get_sign_bit(x)),
                near_zero);
}

Expr expand_log(const Expr& x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Expr is_denormal = x < std::numeric_limits<float>::min();
  const Expr bits = bitcast(DataType::kI32, select(is_denormal, scale_to_normal(x), x));
  // x = 2^exponent m, with m within a factor √2 of 1.
  const Expr exponent = (bits - std::bit_cast<int>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const Expr m = bitcast(DataType::kF32, bits - (exponent << 23));
  // log m = 2 atanh s
  const Expr s = (m - 1.0f) / (m + 1.0f);
  const Expr log_m = s * evaluate_polynomial(s * s, {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f});
  const Expr sum = fma(cast(DataType::kF32, exponent - select(is_denormal, 23, 0)), std::numbers::ln2_v<float>, log_m);
  const Expr is_negative = bitcast(DataType::kI32, x) < 0;
  return select(is_zero_float(x), -kInfinity, select(is_negative, kNan, select(x < kInfinity, sum, x)));
}

/// Payne-Hanek range reduction: the fractional part of `magnitude` / 2π in units of 2^-64, for `magnitude` >= 0.5. Only
/// 64 bits of 1 / 2π affect it, and the exponent of `magnitude` selects them.
Expr compute_phase(const Expr& magnitude) {
  // After a word of zeros, the first bits of 1 / 2π.
  constexpr std::array<uint32_t, 7> kBits = {0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410};
  const Expr bits = bitcast(DataType::kU32, magnitude);
  const Expr first = (bits >> 23) - (150 - 32);
  const auto select_table_word = [&](size_t word_offset) {
    Expr chosen = word(kBits.at(word_offset));
    for (size_t i = 1; i + 2 < kBits.size(); ++i)
      chosen = select(equal(first >> 5, word(i)), word(kBits.at(i + word_offset)), chosen);
    return chosen;
  };
  const auto get_bit_window = [&](size_t i) {
    return select_table_word(i) << (first & 31) | select_table_word(i + 1) >> 1 >> (~first & 31);
  };
  const Expr significand = (bits & 0x7fffff) | 0x800000;
  return (cast(DataType::kI64, significand * get_bit_window(0)) << 32) +
         cast(DataType::kI64, significand) * cast(DataType::kI64, get_bit_window(1));
}

Expr expand_sine(const Expr& x, bool is_cosine) {
  constexpr float kPi = std::numbers::pi_v<float>;
  const Expr magnitude = call(Op::kAbs, x);
  const Expr phase = compute_phase(magnitude);
  const Expr is_small = magnitude < kPi / 4;
  // The nearest multiple of π / 2, and the angle relative to it.
  const Expr nearest = (cast(DataType::kU32, phase >> 32) + (1 << 29)) >> 30;
  const Expr quadrant = select(is_small, word(0), nearest) + (is_cosine ? 1 : 0);
  const Expr r = select(is_small, magnitude, cast(DataType::kF32, phase << 2) * (kPi * 0x1p-65f));
  const Expr sine = r * evaluate_polynomial(r * r, {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f});
  const Expr cosine = evaluate_polynomial(r * r, {-1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f});
  const Expr sign_mask = ((quadrant & 2) << 30) ^ (is_cosine ? word(0) : get_sign_bit(x));
  const Expr value = bitcast(DataType::kU32, select(equal(quadrant & 1, 0), sine, cosine)) ^ sign_mask;
  return select(magnitude <= std::numeric_limits<float>::max(), bitcast(DataType::kF32, value), kNan);
}

Expr is_integral(const Expr& x) {
  return equal(bitcast(DataType::kI32, call(Op::kFloor, x)), bitcast(DataType::kI32, x));
}

Expr expand_pow(const Expr& base, const Expr& exponent) {
  constexpr int kSquarings = 5;
  const Expr magnitude = call(Op::kAbs, base);
  // Small integer powers use repeated squaring, so that 10^3 is exactly 1000.
  const Expr is_small = is_integral(exponent) & (call(Op::kAbs, exponent) < static_cast<float>(1 << kSquarings));
  const Expr count = cast(DataType::kI32, select(is_small, call(Op::kAbs, exponent), 0.0f));
  Expr product = 1.0f;
  Expr square = magnitude;
  for (int bit = 0; bit < kSquarings; ++bit, square = square * square)
    product = select(equal(count & (1 << bit), 0), product, product * square);
  // The reciprocal of a product that is outside the normal range may itself be within it.
  const Expr is_multiplied = is_small & ((exponent >= 0.0f) | ((product > 0x1p-126f) & (product < 0x1p126f)));
  // A denormal exponent that is flushed to zero would turn an infinite logarithm into NaN.
  const Expr scale = select(equal(get_biased_exponent(exponent), 0), scale_to_normal(exponent), exponent);
  const Expr absolute_power = select(is_multiplied, select(exponent < 0.0f, Expr(1.0f) / product, product),
                                     call(Op::kExp, scale * expand_log(magnitude)));
  const Expr odd = is_integral(exponent) & ~is_integral(exponent * 0.5f);
  const Expr power = apply_sign(absolute_power, select(odd, get_sign_bit(base), word(0)));
  const Expr is_negative = (bitcast(DataType::kI32, base) < 0) & ~is_zero_float(base);
  const Expr real =
      select(is_negative & (magnitude <= std::numeric_limits<float>::max()) & ~is_integral(exponent), kNan, power);
  // Compilers reorder the factors of a huge exponent times a logarithm of 0, and get NaN.
  const Expr is_unit =
      equal(base, 1.0f) | (equal(magnitude, 1.0f) & ~is_nan(exponent) & (call(Op::kAbs, exponent) >= 0x1p24f));
  return select(is_unit, 1.0f, real);
}

Expr expand_atan2(const Expr& y, const Expr& x) {
  constexpr float kPi = std::numbers::pi_v<float>;
  const auto [height, width] = scale_ratio_to_normal(call(Op::kAbs, y), call(Op::kAbs, x));
  const Expr is_steep = height > width;
  const Expr diagonal = select(equal(width, 0.0f), 0.0f, 1.0f);
  // GLSL's division is accurate only for divisors up to 2^126.
  const Expr larger = select(is_steep, height, width);
  const Expr scale = select(larger > 0x1p126f, 0.125f, 1.0f);
  const Expr slope = select(equal(height, width), diagonal, select(is_steep, width, height) * scale / (larger * scale));
  // atan(t) / t on [0, 1].
  const Expr octant =
      slope * evaluate_polynomial(slope * slope, {-0.00469296123f, 0.0242514083f, -0.0594851677f, 0.0991421865f,
                                                  -0.140194581f, 0.199697206f, -0.333319906f, 0.999999901f});
  const Expr quadrant = select(is_steep, Expr(kPi / 2) - octant, octant);
  const Expr angle =
      apply_sign(select(equal(get_sign_bit(x), word(0)), quadrant, Expr(kPi) - quadrant), get_sign_bit(y));
  return select(is_nan(x) | is_nan(y), kNan, angle);
}

/// Quantization rounds a clamped float to an integer. An addition does that, at four times the rate of two conversions.
Expr expand_cast(const Expr& cast, const Target& target) {
  if (!target.exact_sums || cast.op() != Op::kCast) return cast;
  constexpr float kShift = 0x1.8p23f;
  const auto has_small_bound = [](const Expr& x, Op op) {
    return x.op() == op && x.arg(1).is_constant() && std::abs(scalar_to_float(x.arg(1).value())) < 0x1p22f;
  };
  const Expr& rounded = cast.arg(0);
  if (cast.type() != DataType::kI32 || rounded.op() != Op::kRoundEven) return cast;
  const Expr& clamped = rounded.arg(0);
  if (!has_small_bound(clamped, Op::kMin) || !has_small_bound(clamped.arg(0), Op::kMax)) return cast;
  return bitcast(DataType::kI32, clamped + kShift) - std::bit_cast<int>(kShift);
}

Expr expand_pack_bytes(const Expr& pack, const Target& target) {
  const auto quantize_byte = [&](const Expr& x) {
    const Expr rounded = cast(DataType::kI32, call(Op::kRoundEven, clamp(x, 0.0f, 255.0f)));
    return bitcast(DataType::kU32, expand_cast(rounded, target));
  };
  return quantize_byte(pack.arg(0)) | quantize_byte(pack.arg(1)) << 8;
}

}  // namespace

void expand_math(Kernel& kernel, const Target& target) {
  Rewriter expand([&](const Expr& expr) {
    switch (expr.op()) {
      case Op::kCast: return expand_cast(expand_ieee_op(expr, target), target);
      case Op::kPackBytes: return target.pack_bytes ? expr : expand_pack_bytes(expr, target);
      case Op::kTanh: return expand_tanh(expr.arg(0));
      case Op::kErf: return expand_erf(expr.arg(0));
      case Op::kPow: return target.full_math ? expr : expand_pow(expr.arg(0), expr.arg(1));
      case Op::kLog: return target.full_math ? expr : expand_log(expr.arg(0));
      case Op::kSin:
      case Op::kCos: return target.full_math ? expr : expand_sine(expr.arg(0), expr.op() == Op::kCos);
      case Op::kAtan2: return target.full_math ? expr : expand_atan2(expr.arg(0), expr.arg(1));
      default: return expand_ieee_op(expr, target);
    }
  });
  rewrite_statements(kernel.body, [&](Statement statement, Block& out) {
    rewrite_operands(statement, std::ref(expand));
    out.push_back(std::move(statement));
  });
}

}  // namespace tflare
