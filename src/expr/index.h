// Affine simplification of kI32 expressions, which are normalized to sums of terms. Internal to Expr.
#pragma once

#include "expr/expr.h"

namespace tflare::index_algebra {

/// a + b * scale
Expr add(const Expr& a, const Expr& b, int64_t scale);
Expr dot(std::span<const Expr> terms, std::span<const int64_t> scales, int64_t constant);
/// Floor division and modulo. `divisor` must be positive.
Expr divide(const Expr& x, int64_t divisor);
Expr modulo(const Expr& x, int64_t divisor);
Expr less(const Expr& a, const Expr& b);

/// Builds a node without applying any rule, and infers its range and alignment.
Expr make_unsimplified(Op op, DataType type, std::vector<Expr> args);

/// Returns the largest power of two that divides `value`, capped at 2^20. For 0 it returns the cap.
int64_t get_alignment(int64_t value);

}  // namespace tflare::index_algebra
