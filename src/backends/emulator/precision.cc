#include "backends/emulator/precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "expr/evaluate.h"

namespace tflare::emulator {
namespace {

constexpr Scalar kSignMask = 0x80000000;
constexpr Scalar kExponentMask = 0x7f800000;
constexpr Scalar kFractionMask = 0x007fffff;

Scalar flush_denormal(Scalar bits) { return (bits & kExponentMask) == 0 ? bits & kSignMask : bits; }

/// 1 or -1, by a hash of `x`.
int choose_error_sign(float x) { return (static_cast<uint32_t>(float_to_scalar(x)) * 0x9e3779b1U) >> 31 != 0 ? 1 : -1; }

/// Powers of two, zeros and infinities stay exact, as on real devices.
float add_error(float exact, int ulp_count) {
  if (!std::isnormal(exact) || (float_to_scalar(exact) & kFractionMask) == 0) return exact;
  const float moved = scalar_to_float(float_to_scalar(exact) + Scalar{choose_error_sign(exact)} * ulp_count);
  return std::isnormal(moved) ? moved : exact;
}

/// The result of `op` on `a` and `b`, given the correctly rounded one.
float degrade_result(Op op, float a, float b, float exact) {
  switch (op) {
    case Op::kDiv: return a * scalar_to_float(flush_denormal(float_to_scalar(add_error(1 / b, 1))));
    case Op::kReciprocal:
    case Op::kRsqrt: return add_error(exact, 2);
    case Op::kSqrt: return add_error(exact, 4);
    case Op::kExp: return std::isnormal(exact) ? add_error(exact, 3 + static_cast<int>(2 * std::abs(a))) : exact;
    default: return exact;
  }
}

/// The same for the functions that only Target::full_math makes accurate.
float degrade_library_result(Op op, float a, float exact) {
  const auto sign = static_cast<float>(choose_error_sign(a));
  if (op == Op::kLog) return a >= 0.5F && a <= 2 ? exact + sign * 0x1p-21F : add_error(exact, 3);
  if (op != Op::kSin && op != Op::kCos) return exact;
  return std::abs(a) <= std::numbers::pi_v<float> ? exact + sign * 0x1p-11F : 0;
}

/// Whether the op computes with its operands' values, and does not just move their bits.
bool is_float_arithmetic(const Expr& expr) {
  const Op op = expr.op();
  return !expr.args().empty() && expr.arg(0).type() == DataType::kF32 && op != Op::kBitcast && op != Op::kNeg &&
         op != Op::kAbs;
}

}  // namespace

void evaluate_on_target(const Target& target, const Expr& expr, std::span<const Scalar* const> args,
                        std::span<Scalar> out) {
  const Op op = expr.op();
  const bool ignores_nan = !target.nan_min_max && (op == Op::kMin || op == Op::kMax);
  const bool is_library_call = target.full_math && (op == Op::kPow || op == Op::kAtan2);
  if (!is_float_arithmetic(expr) || is_library_call || (target.exact_division && !ignores_nan))
    return evaluate_op(expr, args, out);

  thread_local std::array<std::vector<Scalar>, 3> flushed;
  std::array<const Scalar*, 3> operands = {};
  for (size_t i = 0; i < args.size(); ++i) {
    operands.at(i) = args[i];
    if (target.exact_division) continue;
    flushed.at(i).resize(out.size());
    std::transform(args[i], args[i] + out.size(), flushed.at(i).begin(), flush_denormal);
    operands.at(i) = flushed.at(i).data();
  }
  evaluate_op(expr, {operands.data(), args.size()}, out);
  if (expr.type() != DataType::kF32) return;

  if (ignores_nan || op == Op::kDiv || op >= Op::kSqrt) {
    for (size_t lane = 0; lane < out.size(); ++lane) {
      const float a = scalar_to_float(operands[0][lane]);
      const float b = scalar_to_float(operands.at(args.size() - 1)[lane]);
      float result = scalar_to_float(out[lane]);
      if (ignores_nan && std::isnan(result)) result = std::isnan(a) ? b : a;
      if (!target.full_math) result = degrade_library_result(op, a, result);
      out[lane] = float_to_scalar(degrade_result(op, a, b, result));
    }
  }
  if (!target.exact_division) std::ranges::transform(out, out.begin(), flush_denormal);
}

}  // namespace tflare::emulator
