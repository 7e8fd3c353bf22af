#pragma once

#include "base/types.h"
#include "ir/builder.h"

namespace tflare {

/// Maps work groups to output tiles: one tile for each group, in row-major order.
struct TileScheduler {
  /// The number of tiles along each axis.
  Shape grid;

  int64_t get_group_count() const { return count_elements(grid); }

  /// Emits the position in `grid` of the tile that the work group at `group_index` computes.
  Coordinates locate_tile(KernelBuilder& builder, const Expr& group_index) const {
    Coordinates position = unflatten(group_index, grid);
    for (Expr& coordinate : position) coordinate = builder.let(coordinate);
    return position;
  }
};

}  // namespace tflare
