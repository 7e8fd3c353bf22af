// A model's constants, as tensors of a Graph.
#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// Loads the constant tensor `index` of `get_subgraph`, dense, in its Encoding.
Value load_constant(Graph& graph, const Subgraph& subgraph, int index);
/// Loads the per-channel or blockwise quantization of tensor `index`, if it has any, for a value of `shape`.
std::optional<GroupQuantization> load_groups(Graph& graph, const Subgraph& subgraph, int index, const Shape& shape);

}  // namespace tflare::tflite
