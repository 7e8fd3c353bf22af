// Conditions on an op's run-time inputs, for which LiteRT's CPU kernels report an error.
#pragma once

#include "tflite/lowering/op_context.h"

namespace tflare::tflite {

/// Makes the run fail unless `is_valid` holds for each element of the integer tensor `x`, which it receives as a kI32.
/// Branches that are not taken and loop bodies that are not executed never fail.
void assert_elements(OpContext& c, const Value& x, std::string requirement,
                     const std::function<Expr(const Expr& element, const Coordinates& at)>& is_valid);

/// Each element of `indices` must be in [0, extent).
void assert_indices(OpContext& c, const Value& indices, int64_t extent, std::string_view name = "indices");

/// Each row of `indices`, along its last axis, must be the coordinates of an element of `shape`.
void assert_coordinates(OpContext& c, const Value& indices, const Shape& shape, std::string_view name = "indices");

}  // namespace tflare::tflite
