// Elementwise ops: each output element is a function of the elements at the same coordinates of the broadcast inputs.
#include <cmath>
#include <limits>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"
#include "tflite/ops/fixed_point.h"
#include "tflite/ops/int16.h"
#include "tflite/ops/sort.h"

namespace tflare::tflite {
namespace {

using enum DataType;
using Operand = const Expr&;

/// The kinds of element that an op is defined on, as a bit mask.
enum Domain : uint8_t { kReals = 1, kIntegers = 2, kBools = 4, kNumbers = 3, kBits = 6, kAny = 7 };

std::string_view describe_domain(Domain domain) {
  switch (domain) {
    case kReals: return "a float or quantized tensor";
    case kIntegers: return "an integer tensor";
    case kBools: return "a bool tensor";
    case kNumbers: return "a float, quantized or integer tensor";
    case kBits: return "an integer or bool tensor";
    default: return "any tensor";
  }
}

void require_domain(const Value& x, Domain domain) {
  const Domain actual_domain = x.is_real() ? kReals : x.element == kBool ? kBools : kIntegers;
  require((actual_domain & domain) != 0, "an input has type {}{}; expected {}", x.type,
          actual_domain == kIntegers && domain == kReals ? " without quantization" : "", describe_domain(domain));
}

void lower_unary(OpContext& c, Domain domain, const std::function<Expr(Operand)>& formula) {
  const Value x = c.input(0);
  require_domain(x, domain);
  c.set_output(
      encode(c.graph, c.output_like(x), x.shape, [&](const Coordinates& at) { return formula(x.number(at)); }));
}

template <Op kFunction>
void lower_math_function(OpContext& c) {
  lower_unary(c, kReals, [](Operand x) { return call(kFunction, x); });
}

/// Multiplies negative numbers by `slope`, and then applies `activation`.
void lower_rectifier(OpContext& c, Domain domain, float slope, Activation activation) {
  const Value x = c.input(0);
  if (uses_fixed_point(c.lowering.rounding, {x, c.output_like(x)})) {
    const auto steps = [&](const Coordinates& at) { return compute_fixed_point_leaky_relu(x, slope, c.output(), at); };
    return c.set_output(encode_steps(c.graph, c.output(), x.shape, steps, activation));
  }
  lower_unary(c, domain, [&](Operand y) { return activate(slope == 1 ? y : select(y < 0, y * slope, y), activation); });
}

template <Activation kActivation>
void lower_activation(OpContext& c) {
  lower_rectifier(c, kNumbers, 1, kActivation);
}

void lower_tanh_or_logistic(OpContext& c) {
  const bool is_tanh = c.op.code == Builtin::TANH;
  if (uses_int16_tables(c.input(0), c.output()))
    return c.set_output(compute_int16_sigmoid(c.input(0), c.output(), is_tanh));
  lower_unary(c, kReals, [&](Operand x) { return is_tanh ? call(Op::kTanh, x) : sigmoid(x); });
}

void lower_binary(OpContext& c, Domain domain, Expr (*formula)(Operand, Operand)) {
  const Value a = c.input(0);
  const Value b = c.input(1);
  require_domain(a, domain);
  require_matching_types(a, b);
  const auto number = [&](const Coordinates& at) { return formula(a.broadcast(at), b.broadcast(at)); };
  c.set_output(encode(c.graph, c.output_like(a), broadcast_shapes(a.shape, b.shape), number, c.fused_activation()));
}

void lower_arithmetic(OpContext& c, Domain domain, Expr (*formula)(Operand, Operand)) {
  const Value a = c.input(0);
  const Value b = c.input(1);
  const Encoding encoding = c.output();
  const bool is_all_int16 = is_int16(a) && is_int16(b) && is_int16(encoding);
  const bool is_all_8_bit = a.element == kI8 && b.element == kI8 && encoding.element == kI8;
  const bool is_fixed_point = is_all_8_bit ? uses_fixed_point(c.lowering.rounding, {a, b, encoding})
                                           : is_all_int16 && c.op.code != Builtin::PRELU;
  if (!is_fixed_point) return lower_binary(c, domain, formula);
  require_matching_types(a, b);
  const auto steps = [&](const Coordinates& at) { return compute_fixed_point_binary(c.op, a, b, encoding, at); };
  c.set_output(
      encode_steps(c.graph, c.output_like(a), broadcast_shapes(a.shape, b.shape), steps, c.fused_activation()));
}

/// Applies a comparison. Floats are compared by their keys, so that a denormal is not zero on a device that flushes it.
Expr compare_numbers(Operand a, Operand b, Expr (*formula)(Operand, Operand)) {
  const auto is_normal_constant = [](Operand x) { return is_normal(x).is(1); };
  if (a.type() != kF32 || is_normal_constant(a) || is_normal_constant(b)) return formula(a, b);
  const Expr unordered = formula(std::numeric_limits<float>::quiet_NaN(), 0.0F);
  return select(is_nan(a) | is_nan(b), unordered, formula(to_sort_key(a), to_sort_key(b)));
}

Expr is_less(Operand a, Operand b) {
  return compare_numbers(a, b, [](Operand left, Operand right) { return left < right; });
}

void lower_comparison(OpContext& c, Domain domain, Expr (*formula)(Operand, Operand)) {
  const Value a = c.input(0);
  const Value b = c.input(1);
  require_domain(a, domain);
  require_matching_types(a, b);
  c.set_output(compute(c.graph, broadcast_shapes(a.shape, b.shape), [&](const Coordinates& at) {
    return compare_numbers(a.broadcast(at), b.broadcast(at), formula);
  }));
}

Expr absolute(Operand x) { return x.type() == kF32 ? call(Op::kAbs, x) : select(x < 0, -x, x); }
Expr square(Operand x) { return x * x; }

Expr sign(Operand x) {
  if (x.type() != kF32) return cast(x.type(), x > 0) - cast(x.type(), x < 0);
  return select(is_nan(x), x, select(is_zero_float(x), 0.0F, apply_sign(1.0F, get_sign_bit(x))));
}

/// The simplifier drops a constant zero, but -0 + 0 is +0.
Expr add(Operand a, Operand b) {
  const Expr sum = a + b;
  return a.same(0.0F) || b.same(0.0F) ? select(is_zero_float(sum), 0.0F, sum) : sum;
}

/// MAXIMUM and MINIMUM on the CPU return `b` if either operand is NaN.
template <Op kOp>
Expr select_extremum(Operand a, Operand b) {
  return Expr::make(kOp, {a.type() == kF32 ? replace_nan(a, b) : a, b});
}

/// Integer division truncates towards zero.
Expr divide(Operand a, Operand b) {
  if (a.type() == kF32) return a / b;
  return a / b + cast(a.type(), ~equal(a % b, 0) & ((a ^ b) < 0));
}

/// The CPU floors the quotient in double precision. A float quotient that rounds up to an integer is one too high, so
/// the exact remainder, from the significands, corrects it.
Expr floor_divide(Operand dividend, Operand divisor) {
  if (dividend.type() != kF32) return dividend / divisor;
  const auto [a, b] = scale_ratio_to_normal(dividend, divisor);
  const Expr quotient = a / b;
  const Expr floored = call(Op::kFloor, quotient);
  const Expr exponent = get_biased_exponent(quotient);
  const Expr shift =
      get_biased_exponent(a) - get_biased_exponent(b) - exponent + (kFloatExponentBias + kFloatFractionBits);
  const Expr residue = (get_significand(a) << clamp(shift, 0, 31)) - get_significand(quotient) * get_significand(b);
  const Expr ulp =
      apply_sign(bitcast(kF32, max(exponent - kFloatFractionBits, 1) << kFloatFractionBits), get_sign_bit(quotient));
  const Expr error = cast(kF32, residue) / cast(kF32, get_significand(b)) * ulp;
  const Expr corrected = select(equal(floored, quotient), floored + call(Op::kFloor, error), floored);
  const Expr underflows = equal(exponent, 0) & ~is_zero_float(a) & (get_biased_exponent(b) < kFloatSpecialExponent);
  const Expr is_negative = ~equal(get_sign_bit(a), get_sign_bit(b));
  return select(is_normal(quotient), corrected, select(underflows, select(is_negative, -1.0F, 0.0F), quotient));
}

/// C's fmod, which is exact. A float quotient is insufficient: it is rounded, and on some devices not correctly. So
/// this is a long division of the mantissas, `kBitsPerStep` bits at a time.
Expr float_remainder(Operand a, Operand b) {
  constexpr int kBitsPerStep = 8;
  constexpr int kInfinity = kFloatSpecialExponent << kFloatFractionBits;
  const Expr a_bits = get_magnitude_bits(a);
  const Expr b_bits = get_magnitude_bits(b);
  const auto exponent = [&](Operand bits) { return max(bits >> kFloatFractionBits, 1); };
  const auto mantissa = [&](Operand bits) {
    return cast(kU32, bits - (exponent(bits) - 1) * (1 << kFloatFractionBits));
  };
  const Expr exponent_difference = exponent(a_bits) - exponent(b_bits);
  Expr residue = mantissa(a_bits);
  for (int shifted_bits = 0; shifted_bits < exponent_difference.range().high; shifted_bits += kBitsPerStep) {
    residue = (residue << cast(kU32, clamp(exponent_difference - shifted_bits, 0, kBitsPerStep))) % mantissa(b_bits);
  }
  const Expr magnitude = cast(kF32, residue) * 0x1p-23F * bitcast(kF32, exponent(b_bits) << kFloatFractionBits);
  const Expr is_undefined = (a_bits >= kInfinity) | (b_bits > kInfinity) | equal(b_bits, 0);
  return select(is_undefined, std::numeric_limits<float>::quiet_NaN(),
                select(a_bits < b_bits, a, apply_sign(magnitude, get_sign_bit(a))));
}

/// The result has the dividend's sign.
Expr remainder(Operand a, Operand b) { return a.type() == kF32 ? float_remainder(a, b) : a - divide(a, b) * b; }

/// The result has the divisor's sign.
Expr floor_modulo(Operand a, Operand b) {
  if (a.type() != kF32) return a % b;
  const Expr residue = float_remainder(a, b);
  return select(is_zero_float(residue) | equal(get_sign_bit(residue), get_sign_bit(b)), residue, residue + b);
}

Expr power(Operand base, Operand exponent) {
  if (base.type() == kF32) {
    if (!exponent.is_constant()) return Expr::make(Op::kPow, {base, exponent});
    // The CPU computes a scalar, positive, integer exponent by repeated MUL, whose kernel returns no infinity.
    const float exponent_value = scalar_to_float(exponent.value());
    const Expr result = exponent_value == 2   ? square(base)
                        : exponent_value == 3 ? square(base) * base
                                              : Expr::make(Op::kPow, {base, exponent});
    return exponent_value >= 2 && exponent_value == std::floor(exponent_value) ? clamp_to_finite(result) : result;
  }
  Expr result = cast(base.type(), 1);
  Expr factor = base;
  for (int bit = 0; bit < 31; ++bit, factor = square(factor)) {
    result = result * select(equal(exponent >> bit & 1, 0), cast(base.type(), 1), factor);
  }
  return result;
}

/// Sums in a tree, so that thousands of inputs still give small kernels.
void lower_add_n(OpContext& c) {
  constexpr size_t kTermsPerNode = 8;
  std::vector<Value> terms = c.inputs();
  for (const Value& term : terms) {
    require_domain(term, kNumbers);
    require_matching_types(term, terms[0]);
    require_shape(term, terms[0].shape, "an input");
  }
  const Value first = terms[0];
  const auto sum = [&](size_t first_term, const Coordinates& at) {
    Expr partial_sum = terms[first_term].number(at);
    for (size_t i = first_term + 1; i < std::min(first_term + kTermsPerNode, terms.size()); ++i)
      partial_sum = partial_sum + terms[i].number(at);
    return partial_sum;
  };
  while (terms.size() > kTermsPerNode) {
    std::vector<Value> partial_sums;
    for (size_t first_term = 0; first_term < terms.size(); first_term += kTermsPerNode) {
      partial_sums.push_back(compute(c.graph, first.shape, [&](const Coordinates& at) { return sum(first_term, at); }));
    }
    terms = std::move(partial_sums);
  }
  c.set_output(encode(c.graph, c.output_like(first), first.shape, [&](const Coordinates& at) {
    return first.is_float() ? clamp_to_finite(sum(0, at)) : sum(0, at);
  }));
}

void lower_select(OpContext& c) {
  Value condition = c.input(0);
  const Value a = c.input(1);
  const Value b = reinterpret(c.input(2), a);
  require_domain(condition, kBools);
  // SELECT, unlike SELECT_V2, applies a vector of conditions along the first axis.
  if (c.op.code == Builtin::SELECT && condition.rank() == 1 && a.rank() > 1) {
    condition = condition.reshape(replace_at(Shape(a.rank(), 1), 0, condition.shape[0]));
  }
  c.set_output(a.map(broadcast_shapes(condition.shape, broadcast_shapes(a.shape, b.shape)), [&](const Coordinates& at) {
    return select(condition.broadcast(at), a.stored(broadcast_coordinates(at, a.shape)),
                  b.stored(broadcast_coordinates(at, b.shape)));
  }));
}

void lower_clamp(OpContext& c) {
  const Value low = c.input(0);
  const Value x = c.input(1);
  const Value high = c.input(2);
  require_domain(x, kNumbers);
  require_matching_types(x, low);
  require_matching_types(x, high);
  const Shape shape = broadcast_shapes(x.shape, broadcast_shapes(low.shape, high.shape));
  c.set_output(encode(c.graph, c.output_like(x), shape, [&](const Coordinates& at) {
    return clamp(x.broadcast(at), low.broadcast(at), high.broadcast(at));
  }));
}

void lower_bitwise(OpContext& c, Domain domain, const std::function<Expr(Operand, Operand, int bits)>& formula) {
  const Value a = c.input(0);
  const Value b = c.input(1);
  require_matching_types(a, b);
  require_domain(reinterpret(a, Encoding::from_type(a.type)), domain);
  const auto raw = [&](const Coordinates& at) {
    return formula(a.raw(broadcast_coordinates(at, a.shape)), b.raw(broadcast_coordinates(at, b.shape)),
                   get_bit_width(a.element));
  };
  c.set_output(encode(c.graph, Encoding::from_type(a.type), broadcast_shapes(a.shape, b.shape), raw));
}

void lower_bucketize(OpContext& c) {
  const Value x = c.input(0);
  require_domain(x, kNumbers);
  const std::vector<float>& boundaries = c.options<BucketizeOptions>().boundaries;
  const Value boundary_values = constant(c.graph, {std::ssize(boundaries)}, boundaries);
  c.set_output(compute(c.graph, x.shape, ReduceOp::kSum, boundary_values.shape,
                       [&](const Coordinates& at, const Coordinates& over) {
                         return cast(kI32, ~is_less(cast(kF32, x.number(at)), boundary_values.number(over)));
                       }));
}

/// The CPU rejects integer divisors of zero, and in FLOOR_DIV float ones too.
void lower_division(OpContext& c, Expr (*formula)(Operand, Operand)) {
  lower_binary(c, kNumbers, formula);
  Value divisors = c.input(1);
  if (divisors.is_float() && c.op.code == Builtin::FLOOR_DIV)
    divisors = compute(c.graph, divisors.shape,
                       [&](const Coordinates& at) { return get_magnitude_bits(divisors.number(at)); });
  if (divisors.is_real()) return;
  assert_elements(c, divisors, "divisors must not be 0",
                  [](Operand divisor, const Coordinates&) { return ~equal(divisor, 0); });
}

void lower_power(OpContext& c) {
  lower_binary(c, kNumbers, power);
  if (c.input(1).is_real()) return;
  assert_elements(c, c.input(1), "exponents must not be negative",
                  [](Operand exponent, const Coordinates&) { return exponent >= 0; });
}

}  // namespace

OpRows get_elementwise_ops() {
  using enum Builtin;
  using C = OpContext&;
  constexpr std::string_view kZeroDivisorNote =
      "An integer divisor of 0 fails the run, and in `FLOOR_DIV` a float one too.";
  return {
      {ABS, [](C c) { lower_unary(c, kNumbers, absolute); }},
      {SQUARE, [](C c) { lower_unary(c, kNumbers, square); }},
      {SIGN, [](C c) { lower_unary(c, kNumbers, sign); }},
      {NEG, [](C c) { lower_unary(c, kNumbers, [](Operand x) { return -x; }); }},
      {LOGICAL_NOT, [](C c) { lower_unary(c, kBools, [](Operand x) { return ~x; }); }},
      {FLOOR, lower_math_function<Op::kFloor>},
      {CEIL, [](C c) { lower_unary(c, kReals, [](Operand x) { return -call(Op::kFloor, -x); }); }},
      {ROUND, lower_math_function<Op::kRoundEven>},
      {SQRT, lower_math_function<Op::kSqrt>},
      {RSQRT, lower_math_function<Op::kRsqrt>},
      {EXP, lower_math_function<Op::kExp>},
      {LOG, lower_math_function<Op::kLog>},
      {SIN, lower_math_function<Op::kSin>},
      {COS, lower_math_function<Op::kCos>},
      {TANH, lower_tanh_or_logistic},
      {LOGISTIC, lower_tanh_or_logistic},
      {STABLEHLO_CBRT,
       [](C c) { lower_unary(c, kReals, [](Operand x) { return sign(x) * power(absolute(x), 1.0F / 3); }); }},
      {RELU, lower_activation<Activation::kRelu>},
      {RELU6, lower_activation<Activation::kRelu6>},
      {RELU_N1_TO_1, lower_activation<Activation::kReluN1To1>},
      {RELU_0_TO_1, [](C c) { lower_unary(c, kNumbers, [](Operand x) { return clamp(x, 0, 1); }); }},
      {LEAKY_RELU, [](C c) { lower_rectifier(c, kReals, c.options<LeakyReluOptions>().alpha, Activation::kNone); }},
      {ELU,
       [](C c) { lower_unary(c, kReals, [](Operand x) { return select(x < 0, call(Op::kExp, min(x, 0)) - 1, x); }); }},
      {HARD_SWISH,
       [](C c) { lower_unary(c, kReals, [](Operand x) { return x * clamp(fma(x, 1.0F / 6, 0.5F), 0, 1); }); }},
      {GELU,
       [](C c) { lower_unary(c, kReals, [&](Operand x) { return gelu(x, c.options<GeluOptions>().approximate); }); }},
      {PRELU,
       [](C c) { lower_arithmetic(c, kReals, [](Operand x, Operand slope) { return select(x < 0, x * slope, x); }); }},

      {ADD, [](C c) { lower_arithmetic(c, kNumbers, add); }},
      {STABLEHLO_ADD, [](C c) { lower_binary(c, kNumbers, add); }},
      {SUB, [](C c) { lower_arithmetic(c, kNumbers, [](Operand a, Operand b) { return a - b; }); }},
      {MUL, [](C c) { lower_arithmetic(c, kNumbers, [](Operand a, Operand b) { return a * b; }); }},
      {STABLEHLO_MULTIPLY, [](C c) { lower_binary(c, kNumbers, [](Operand a, Operand b) { return a * b; }); }},
      {DIV, [](C c) { lower_division(c, divide); }, kZeroDivisorNote},
      {FLOOR_DIV, [](C c) { lower_division(c, floor_divide); }, kZeroDivisorNote},
      {FLOOR_MOD, [](C c) { lower_division(c, floor_modulo); }, kZeroDivisorNote},
      {STABLEHLO_REMAINDER, [](C c) { lower_binary(c, kNumbers, remainder); }},
      {POW, lower_power, "A negative integer exponent fails the run."},
      {MAXIMUM, [](C c) { lower_binary(c, kNumbers, select_extremum<Op::kMax>); }},
      {STABLEHLO_MAXIMUM,
       [](C c) { lower_binary(c, kNumbers, [](Operand a, Operand b) { return select_extremum<Op::kMax>(b, a); }); }},
      {MINIMUM, [](C c) { lower_binary(c, kNumbers, select_extremum<Op::kMin>); }},
      {STABLEHLO_MINIMUM,
       [](C c) { lower_binary(c, kNumbers, [](Operand a, Operand b) { return select_extremum<Op::kMin>(b, a); }); }},
      {SQUARED_DIFFERENCE, [](C c) { lower_binary(c, kNumbers, [](Operand a, Operand b) { return square(a - b); }); }},
      {ATAN2,
       [](C c) { lower_binary(c, kReals, [](Operand y, Operand x) { return Expr::make(Op::kAtan2, {y, x}); }); }},
      {LOGICAL_AND, [](C c) { lower_binary(c, kBools, [](Operand a, Operand b) { return a & b; }); }},
      {LOGICAL_OR, [](C c) { lower_binary(c, kBools, [](Operand a, Operand b) { return a | b; }); }},
      {STABLEHLO_AND, [](C c) { lower_bitwise(c, kBits, [](Operand a, Operand b, int) { return a & b; }); }},
      {BITWISE_XOR, [](C c) { lower_bitwise(c, kIntegers, [](Operand a, Operand b, int) { return a ^ b; }); }},
      {RIGHT_SHIFT,
       [](C c) {
         lower_bitwise(c, kIntegers, [](Operand a, Operand b, int bits) { return a >> clamp(b, 0, bits - 1); });
       }},
      {STABLEHLO_SHIFT_LEFT,
       [](C c) {
         lower_bitwise(c, kIntegers, [](Operand a, Operand b, int bits) {
           return select((b >= 0) & (b < bits), a << (b & (bits - 1)), 0);
         });
       }},

      {EQUAL, [](C c) { lower_comparison(c, kAny, equal); }},
      {NOT_EQUAL, [](C c) { lower_comparison(c, kAny, [](Operand a, Operand b) { return ~equal(a, b); }); }},
      {LESS, [](C c) { lower_comparison(c, kNumbers, [](Operand a, Operand b) { return a < b; }); }},
      {LESS_EQUAL, [](C c) { lower_comparison(c, kNumbers, [](Operand a, Operand b) { return a <= b; }); }},
      {GREATER, [](C c) { lower_comparison(c, kNumbers, [](Operand a, Operand b) { return a > b; }); }},
      {GREATER_EQUAL, [](C c) { lower_comparison(c, kNumbers, [](Operand a, Operand b) { return a >= b; }); }},

      {ADD_N, lower_add_n},
      {SELECT, lower_select},
      {SELECT_V2, lower_select},
      {STABLEHLO_CLAMP, lower_clamp},
      {BUCKETIZE, lower_bucketize},
  };
}

}  // namespace tflare::tflite
