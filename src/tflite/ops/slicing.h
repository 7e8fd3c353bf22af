#pragma once

#include "tflite/lowering/op_context.h"

namespace tflare::tflite {

/// Inputs whose quantization differs from `encoding` are requantized.
Value concatenate(OpContext& c, const std::vector<Value>& inputs, int axis, const Encoding& encoding);

}  // namespace tflare::tflite
