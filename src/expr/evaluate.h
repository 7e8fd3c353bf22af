// Host evaluation of each op: the semantics that the simplifier, constant folding and the emulator share.
#pragma once

#include <cstddef>
#include <span>

#include "expr/expr.h"

namespace tflare {

/// Evaluates the root op of `expr` for `out.size()` lanes; `args[i]` holds the lanes of argument i. The op must not be
/// kVariable or kRead.
void evaluate_op(const Expr& expr, std::span<const Scalar* const> args, std::span<Scalar> out);

/// Returns element `index` of an array of `type`, converted to its arithmetic type.
Scalar load_element(DataType type, const std::byte* array, int64_t index);
void store_element(DataType type, std::byte* array, int64_t index, Scalar value);

}  // namespace tflare
