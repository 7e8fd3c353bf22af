#pragma once

#include <algorithm>
#include <optional>

#include "graph/graph.h"
#include "kernels/analysis/mma_traits.h"

namespace tflare {

/// A Contraction as the matrix product that an MmaTile computes. A convolution's K runs over its taps, and within each
/// tap over the input channels.
struct MmaForm {
  MmaTraits mma = {};
  /// Its weights become a diagonal matrix for each tap.
  bool is_depthwise = false;
  /// If not 0, a grouped convolution: each block of this many output channels reads the same block of input channels. A
  /// block holds whole groups, with weights of zero between them.
  int64_t group_block_channels = 0;
  /// The weights are one constant matrix, packed on the host. Otherwise they are a Dependence.
  bool has_packed_weights = false;
  Shape window = {};
  /// The vectors that one tap reads of a row of the input.
  int64_t tap_vectors = 1;

  /// Every output channel reads every input channel.
  bool is_dense() const { return !is_depthwise && group_block_channels == 0; }
  int64_t get_k_vectors() const { return count_elements(window) * tap_vectors; }
  int64_t get_k_steps() const { return ceil_div(get_k_vectors(), kStepVectors); }
  /// What a tile's output channels are a multiple of.
  int64_t get_channel_alignment() const {
    return std::max<int64_t>(group_block_channels, int64_t{kBlockColumns} * mma.get_atom_column_blocks());
  }
};

/// None if the node is no contraction, or is better computed from its own expression.
std::optional<MmaForm> find_mma_form(const Graph& graph, const Node& node, const Target& target, Precision precision);

}  // namespace tflare
