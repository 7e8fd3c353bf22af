// Formats a model's tensors and a plan's kernels, for `inspect` and `profile`.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"
#include "tflite/reader/model.h"

namespace tflare::cli {

/// With -1 for each dynamic dimension.
const Shape& get_declared_shape(const tflite::Tensor& tensor);

/// "int8 [-1, 96, 96, 3], scale 0.5, zero point -128", given the text of the shape.
std::string describe_type(const tflite::Tensor& tensor, const std::string& shape);

/// "buffer, texture_2d 448x112 of 4x32 bits (written)", or nothing for a kernel that has only buffers.
std::string describe_storage(const Kernel& kernel);

/// Returns, for each launch, the index of the first launch of the same kernel.
std::vector<size_t> find_first_launches(const Plan& plan);

}  // namespace tflare::cli
