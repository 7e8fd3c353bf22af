// Static and run-time tests of a float expression's magnitude.
#pragma once

#include <span>

#include "graph/graph.h"

namespace tflare {

/// The smallest magnitude that rounds to an fp16 infinity.
constexpr float kFp16OverflowThreshold = 65520;

/// True only if no input can give the node a finite value of kFp16OverflowThreshold or more.
bool fits_fp16(const Graph& graph, const Node& node);

/// The largest magnitude in a kF32 or kF16 constant; infinite if it holds a NaN.
float find_max_magnitude(const TensorInfo& constant);

/// A kBool: whether any of `values` is finite and has a magnitude of `threshold` or more. Infinities and NaNs do not
/// count, since fp16 represents them exactly. It costs two integer instructions for each value.
Expr has_large_value(std::span<const Expr> values, float threshold);

}  // namespace tflare
