// Evaluates graph nodes on the host, from their expressions only. Used for constant folding and as the test oracle.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tflare {

/// Returns the output of a node whose inputs all have data.
Bytes interpret(const Node& node, const std::vector<TensorInfo>& tensors);

/// Returns the graph's outputs for dense inputs.
std::vector<Bytes> interpret(const Graph& graph, const std::vector<Bytes>& inputs);

/// Returns the L2 norm of `actual - expected` divided by that of `expected`, for dense tensors. Matching infinities and
/// NaNs count as equal; any other non-finite element makes the result NaN or infinite.
double compute_relative_error(const TensorType& type, const Bytes& actual, const Bytes& expected);

}  // namespace tflare
