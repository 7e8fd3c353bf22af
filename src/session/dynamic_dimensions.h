// A converter declares a dynamic dimension with extent 1. That is a reasonable default for the batch, but not for an
// image's height or width, where many models cannot even run at 1.
#pragma once

#include <algorithm>

#include "tflite/reader/model.h"

namespace tflare {

/// Returns the tensor's shape, with `extent` for each dynamic dimension from `first_axis` on that is still 1.
inline Shape resolve_dynamic_dimensions(const tflite::Tensor& tensor, int64_t extent, size_t first_axis) {
  Shape shape = tensor.shape;
  for (size_t axis = first_axis; axis < std::min(shape.size(), tensor.shape_signature.size()); ++axis) {
    if (tensor.shape_signature[axis] < 0 && shape[axis] == 1) shape[axis] = extent;
  }
  return shape;
}

/// Whether a dynamic dimension other than the batch is still 1.
inline bool has_unresolved_dimension(const tflite::Tensor& tensor) {
  return resolve_dynamic_dimensions(tensor, 0, 1) != tensor.shape;
}

}  // namespace tflare
