// The GEMM family: one contraction of any size, with both operands pipelined along K through shared memory.
//
// A work group computes one tile of rows x columns. A convolution is an implicit GEMM: its rows are its output
// positions, and each row gathers its taps as it is loaded. The family is for throughput, and for weights that no chain
// can hold.
#pragma once

#include <vector>

#include "kernels/cost/cost_model.h"
#include "kernels/tile/emitter.h"

namespace tflare {

struct GemmTiling {
  /// Subgroups along each side of the tile, and the size of each one's warp tile in blocks.
  int row_subgroups = 2;
  int column_subgroups = 2;
  int row_blocks = 2;
  int column_blocks = 4;
  /// The vectors of each row in one K tile.
  int tile_k_vectors = 4;
  int pipeline_stages = 3;
  bool uses_wgmma = false;

  bool operator==(const GemmTiling&) const = default;
};

/// Empty unless the node is a dense contraction.
std::vector<GemmTiling> list_gemm_tilings(const ScheduleContext& context, int node);
Estimate estimate_gemm(const ScheduleContext& context, int node, const GemmTiling& tiles);
/// Emits the work of the group at `group_index`.
void emit_gemm(Emitter& emitter, int node, const GemmTiling& tiles, const Expr& group_index);

}  // namespace tflare
