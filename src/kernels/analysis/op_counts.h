// What an expression costs to evaluate, for the estimators.
#pragma once

#include "expr/expr.h"

namespace tflare {

/// For one evaluation of an expression.
struct OpCounts {
  /// Arithmetic, in units of one simple instruction.
  int operations = 0;
  /// Reads whose neighbours along the vectorized axis are adjacent, the same element, or elsewhere.
  int adjacent_reads = 0;
  int uniform_reads = 0;
  int scattered_reads = 0;
  /// Those of the scattered reads whose neighbours along the previous axis are adjacent.
  int transposed_reads = 0;
};
OpCounts count_ops(const Expr& root, int vector_axis);

/// The coefficient of variable `id` in `index`, where it is a term of its own; otherwise 0.
int64_t get_coefficient(const Expr& index, int id);

/// If `value` rounds and saturates a number to a kI8 whose zero point is -128, as after a ReLU, returns that number as
/// a kF32; otherwise an undefined expression. Packing such values takes half an instruction each.
Expr match_byte_quantization(const Expr& value);

}  // namespace tflare
