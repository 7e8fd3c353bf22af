// The CPU's int16 activation functions. It computes them from small lookup tables, and so is several quantization steps
// from the exact value. Models are validated against those results, so tflare computes the same integers.
#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// Whether both are symmetric int16, and the scale of `output` is 2^-15.
bool uses_int16_tables(const Encoding& input, const Encoding& output);

Value compute_int16_sigmoid(const Value& x, const Encoding& encoding, bool is_tanh);
/// Row sums are 32-bit, which limits the row length.
constexpr int64_t kMaxInt16SoftmaxRowLength = 1 << 16;
Value compute_int16_softmax(const Value& x, const Encoding& encoding, float beta);

}  // namespace tflare::tflite
