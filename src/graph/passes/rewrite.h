// Graph passes. Each preserves the values of the graph's outputs and the topological order of its nodes.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "tflare/types.h"

namespace tflare {

/// Def-use information: the producer and the consumers of each tensor, as indices into Graph::nodes.
struct Uses {
  explicit Uses(const Graph& graph);

  /// -1 for inputs and constants.
  std::vector<int> producer;
  std::vector<std::vector<int>> consumers;
  std::vector<bool> is_output;
};

/// Whether the node only moves data.
inline bool is_view(const Node& node) { return !node.reduction && node.value.op() == Op::kRead; }

/// Eliminates dead nodes, and sorts the rest topologically so that the longest dependency path into each node comes
/// last, directly before that node.
void order_nodes(Graph& graph);

/// Gives each output its own producer node, by copying outputs that are inputs, constants or duplicates.
void separate_outputs(Graph& graph);

/// Adds Graph::status, and assigns each assertion its word.
void add_status_tensor(Graph& graph);

/// Reshapes scalars to [1], so that every tensor has a last axis.
void promote_scalars_to_rank_1(Graph& graph);

/// Merges contractions that project the same input and feed other contractions: attention's Q, K and V projections.
void merge_projections(Graph& graph);

/// Fuses maps into adjacent nodes: pads into convolutions, elementwise ops into the epilogue of the reduction that
/// feeds them, and views and single-use maps into their consumers. No fused node reads more than `max_inputs` variable
/// tensors.
void fuse_maps(Graph& graph, int max_inputs);

/// Where adjacent inputs of a concatenation are all the slices of one tensor, in order, replaces them by that tensor.
void rejoin_slices(Graph& graph);

/// Splits each concatenation of more than `max_inputs` inputs into a tree of concatenations.
void split_concats(Graph& graph, int max_inputs);

/// Space-to-depth along the width. Where a strided convolution is the only consumer of an input with few channels, such
/// as an image, possibly after an elementwise conversion, the pixels of one stride become the channels of one pixel.
/// That fills more of each fp16 or int8 vector. The input's shape changes, and its bytes do not. The window gains a tap
/// of weight zero, so a NaN reaches one more output.
void fold_strides(Graph& graph, Precision precision);

/// Where one op's node reads more than `max_inputs` variable tensors, packs the smallest into one. `max_inputs` >= 2.
void limit_inputs(Graph& graph, int max_inputs);

/// Splits long reductions with few outputs into two stages, so that many work groups, including the producer's, can
/// share the work.
void split_reductions(Graph& graph);

/// Makes convolution expressions read their constant weights with the output channel last, as vector loads require.
void transpose_window_weights(Graph& graph);

}  // namespace tflare
