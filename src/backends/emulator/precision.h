// The least precise float arithmetic that a Target allows, so that tests expose code which relies on more.
#pragma once

#include <span>

#include "expr/expr.h"
#include "target/target.h"

namespace tflare::emulator {

/// `evaluate_op` as the least precise device of this Target would compute it.
/// - Without Target::nan_min_max, kMin and kMax ignore a NaN operand.
/// - Without Target::exact_division, denormals are flushed to zero, kDiv multiplies by the reciprocal, and inexact
///   built-ins have the largest errors that the GLSL specifications allow.
void evaluate_on_target(const Target& target, const Expr& expr, std::span<const Scalar* const> args,
                        std::span<Scalar> out);

}  // namespace tflare::emulator
