// Lowers one subgraph of a model to a Graph, for one set of input shapes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/state.h"
#include "tflare/custom_op.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// The graph's inputs are the subgraph's, then one for each state. Its outputs are the subgraph's, then each state's
/// new value, which the caller copies over the old one after a run, then the flag of `has_host_loop`.
struct LoweredSubgraph {
  Graph graph;
  std::vector<State> states;
  /// Set by a host-driven loop, whose trip count depends on data. The last output is then a kBool scalar; while it is
  /// true, the other outputs are not ready: the caller copies the states and reruns the graph on the same inputs.
  bool has_host_loop = false;
};

/// `input_shapes` holds a shape for each of the subgraph's inputs, or is empty for the declared shapes. Throws
/// kInvalidModel or kUnsupported, naming the op, its index and the reason.
LoweredSubgraph lower_subgraph(const Model& model, int subgraph, std::span<const Shape> input_shapes = {},
                               std::span<const CustomOp> custom_ops = {}, Rounding rounding = Rounding::kFloat);

struct UnsupportedOp {
  /// An index into the subgraph's operators.
  int op = 0;
  std::string name;
  std::string reason;
};

/// Tries each op's lowering. After a failure it continues with the declared shapes of that op's outputs.
std::vector<UnsupportedOp> find_unsupported_ops(const Model& model, int subgraph,
                                                std::span<const Shape> input_shapes = {},
                                                std::span<const CustomOp> custom_ops = {});

}  // namespace tflare::tflite
