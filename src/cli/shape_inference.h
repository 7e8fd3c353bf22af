// The shapes that a .tflite file declares for computed tensors may be stale. These are the ones that a run produces.
#pragma once

#include <vector>

#include "tflite/reader/model.h"

namespace tflare::cli {

/// Returns the shape of each of the subgraph's tensors in `tensor_indices`. `input_shapes` is empty for the declared
/// ones. Throws as tflite::lower_subgraph does.
std::vector<Shape> infer_shapes(tflite::Model model, int subgraph, const std::vector<Shape>& input_shapes,
                                const std::vector<int32_t>& tensor_indices);

}  // namespace tflare::cli
