// Layout changes of tensors that may be large weights. A constant's result is a lazy constant, with no copy.
#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// Axis `i` of the result is axis `permutation[i]` of `x`. Its quantization groups are transposed too.
Value transpose(const Value& x, const std::vector<int>& permutation);
/// Treats `x` as rows along its last axis, and selects them by the int32s of `row_indices`; -1 is a row of zeros.
Value gather_rows(const Value& x, const Value& row_indices, const Shape& shape);
/// Concatenates matrices or vectors along their first axis. Each row keeps its own scale.
Value stack_rows(const std::vector<Value>& inputs);

}  // namespace tflare::tflite
