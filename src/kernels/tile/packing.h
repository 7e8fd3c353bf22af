// The layouts in which kernels read constants, and the packing of constants into them on the host.
#pragma once

#include <compare>
#include <span>

#include "graph/graph.h"
#include "ir/layout.h"
#include "kernels/analysis/schedule_context.h"

namespace tflare {

/// A lane of the quad layout holds two neighbouring columns, so this run needs no permutation.
constexpr int kUnpermutedChannelRun = 2;

struct Packing {
  enum class Kind : uint8_t {
    /// The tensor's own shape; see `get_constant_layout`.
    kPlain,
    /// A row for each output channel, of each tap's `tap_width` weights. Each eight rows are interleaved,
    /// `interleave_width` weights at a time.
    kMatrix,
  };

  TensorId tensor = 0;
  Kind kind = Kind::kPlain;
  DataType element = DataType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t tap_width = 1;
  int64_t interleave_width = 1;
  /// The rows are permuted so that a lane's accumulators cover runs of this many consecutive output channels, which the
  /// epilogue can then store as one vector.
  int channel_run = kUnpermutedChannelRun;
  /// The matrix is repeated this many times, each with the next `tap_width` of the input channels.
  int channel_splits = 1;
  /// Each tap spans several groups of a grouped convolution, and a row is zero outside its own group.
  bool is_block_diagonal = false;

  auto operator<=>(const Packing&) const = default;
};

/// The output channel that a column of the matrix product computes; see Packing::channel_run.
int64_t get_channel_of_column(int64_t column, int channel_run);

Packing make_plain_packing(const Graph& graph, TensorId tensor);

Layout get_packed_layout(const Graph& graph, const Packing& packing);

/// Writes `rows` rows of the packed layout's last axis, from `first_row` on. `out` starts as zeros, and has their size.
void pack_constant(const Graph& graph, const Packing& packing, int64_t first_row, int64_t rows, std::byte* out);

}  // namespace tflare
