// Lists the candidate tile and cluster sizes of a chain.
#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "kernels/chain/chain.h"

namespace tflare {
namespace {

/// Approximate tile sizes along the last axis, and along the others.
constexpr auto kChannelSizes = std::to_array<int64_t>({8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 4096});
constexpr auto kOuterSizes = std::to_array<int64_t>({1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024});
constexpr int64_t kSimtChannelAlignment = 8;
/// From this size on, a power of two is a candidate even where it leaves a partial tile.
constexpr int64_t kMinUnevenSize = 8;
/// Narrower tiles of a map would not fill cache lines.
constexpr int64_t kMinMapChannels = 64;
/// The height of a tile with a halo is from a quarter to twice its width; or, for `wgmma`, at most this, at one block's
/// width.
constexpr int64_t kMaxStripHeight = 64;
/// With more work groups than this for each compute unit, a tile has at least kMinTileElements.
constexpr int64_t kMaxSmallTilesPerUnit = 4;
constexpr int64_t kMinTileElements = 512;
/// Each work group of a cluster takes at least this many K steps.
constexpr int64_t kMinClusterKSteps = 3;

/// Multiples of `alignment` near each of `approximate_sizes` that divide `extent` about evenly.
std::vector<int64_t> list_even_sizes(int64_t extent, int64_t alignment, std::span<const int64_t> approximate_sizes) {
  std::set<int64_t> sizes;
  for (const int64_t size : approximate_sizes) {
    sizes.insert(std::min(round_up(ceil_div(extent, ceil_div(extent, size)), alignment), extent));
    if (size < extent && size >= kMinUnevenSize && std::has_single_bit(static_cast<uint64_t>(size))) sizes.insert(size);
  }
  return {sizes.begin(), sizes.end()};
}

std::vector<int64_t> list_channel_sizes(int64_t extent, const NodeAnalysis& last, bool has_reduction) {
  std::vector<int64_t> sizes = list_even_sizes(
      extent, last.mma_form ? last.mma_form->get_channel_alignment() : kSimtChannelAlignment, kChannelSizes);
  if (last.reduces_rows) sizes.insert(sizes.begin(), {1, 2, 4});
  std::erase_if(sizes, [&](int64_t size) {
    return size > extent || (!has_reduction && size < std::min(extent, kMinMapChannels));
  });
  return sizes;
}

}  // namespace

std::vector<Shape> ChainPlanner::list_tile_sizes() const {
  const Shape shape = get_covered_shape(chain_.tiles[chain_.stages.back().output]);
  const size_t rank = shape.size();
  bool has_halo = false;
  bool has_reduction = false;
  for (const Stage& stage : chain_.stages) {
    const NodeAnalysis& analysis = context_.analyses[stage.node];
    has_halo |= analysis.has_sliding_window || (analysis.mma_form && count_elements(analysis.mma_form->window) > 1);
    has_reduction |= context_.graph.nodes[stage.node].reduction.has_value();
  }
  const NodeAnalysis& last = context_.analyses[chain_.stages.back().node];
  const auto is_valid_height = [&](int64_t height, int64_t width) {
    const bool is_near_square = height <= 2 * width && (4 * height >= width || height == shape[rank - 3]);
    return is_near_square ||
           (last.mma_form && context_.target.wgmma && height <= kMaxStripHeight && width == kBlockColumns);
  };

  // From the last axis outwards. Without a halo, an axis is tiled only if those inside it, but the last, are whole.
  std::vector<Shape> tiles;
  Shape tile(rank, 1);
  const auto extend_tile = [&](this const auto& self, size_t axis, int64_t inner_elements,
                               bool is_inner_whole) -> void {
    const bool is_channel_axis = axis + 1 == rank;
    const bool is_halo_height = has_halo && axis + 3 == rank;
    std::vector<int64_t> sizes = {1};
    if (is_channel_axis) {
      sizes = list_channel_sizes(shape[axis], last, has_reduction);
    } else if (is_inner_whole || is_halo_height) {
      sizes = list_even_sizes(shape[axis], 1, kOuterSizes);
    }
    for (const int64_t size : sizes) {
      if (inner_elements * size > kMaxTileElements) break;
      if (is_halo_height && !is_valid_height(size, tile[axis + 1])) continue;
      tile[axis] = size;
      if (axis > 0) {
        self(axis - 1, inner_elements * size, is_channel_axis || (is_inner_whole && size == shape[axis]));
      } else {
        tiles.push_back(tile);
      }
    }
  };
  extend_tile(rank - 1, 1, true);

  // Work groups beyond one wave only repeat overheads, so they need larger tiles. A SIMT reduction has work enough.
  if (!last.mma_form && context_.graph.nodes[chain_.stages.back().node].reduction) return tiles;
  std::vector<Shape> large_tiles;
  std::ranges::copy_if(tiles, std::back_inserter(large_tiles), [&](const Shape& size) {
    return count_tiles(size) <= kMaxSmallTilesPerUnit * context_.target.cost.compute_units ||
           count_elements(size) >= kMinTileElements;
  });
  return large_tiles.empty() ? tiles : large_tiles;
}

int64_t ChainPlanner::count_tiles(const Shape& size) const {
  const Shape shape = get_covered_shape(chain_.tiles[chain_.stages.back().output]);
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= ceil_div(shape[axis], size[axis]);
  return count;
}

std::vector<int> ChainPlanner::list_cluster_sizes(const Shape& tile) const {
  std::vector<int> sizes = {1};
  const auto& form = context_.analyses[chain_.stages.back().node].mma_form;
  if (context_.target.max_cluster == 1 || !form || !form->has_packed_weights || !form->is_dense() ||
      !form->mma.has_quad_layout)
    return sizes;
  const int64_t channels = context_.graph[chain_.tiles[chain_.stages.back().inputs[0]].tensor].shape.back();
  const int64_t tile_count = count_tiles(tile);
  const int compute_units = context_.target.cost.compute_units;
  // Clusters serve to fill the device: from a third of it to one work group on each compute unit.
  for (int size = 2; size <= context_.target.max_cluster && tile_count * size <= compute_units; ++size) {
    const bool divides_evenly = channels % (size * get_vector_width(form->mma.operand)) == 0;
    if (divides_evenly && form->get_k_steps() >= kMinClusterKSteps * size && 3 * tile_count * size > compute_units)
      sizes.push_back(size);
  }
  return sizes;
}

}  // namespace tflare
