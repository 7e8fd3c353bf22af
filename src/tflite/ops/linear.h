// A contraction of an input with weights, plus a bias, for every combination of float and quantized types.
#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

struct Linear {
  /// Laid out as the operands of the graph's contraction. Quantized weights may have groups.
  Value input;
  Value weights;
  /// A vector that repeats along the output's last axis. With a quantized input, integers whose scale is the input's
  /// times the weights'.
  std::optional<Value> bias = {};
  std::vector<WindowDimension> window_dimensions = {};
  int64_t groups = 1;
  Rounding rounding = Rounding::kFloat;
  /// Whether to scale int16 accumulators with the full 31-bit mantissa.
  bool uses_full_precision_scale = false;
  /// Whether int16 accumulators are scaled as int32s even without an int32 bias.
  bool has_int32_accumulator = false;
};

/// The result has `shape` and `encoding`. `epilogue` receives each sum divided by `encoding.step()`, and returns the
/// stored element.
Value compute_linear(const Linear& linear, const Encoding& encoding, const Shape& shape,
                     const Graph::Epilogue& epilogue);
Value compute_linear(const Linear& linear, const Encoding& encoding, const Shape& shape, Activation activation);

}  // namespace tflare::tflite
