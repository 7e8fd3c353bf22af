// The chain family: a run of nodes as one kernel, passing tiles through shared memory.
//
// A work group computes one tile of the last node's output. Working backwards through the nodes' coordinates gives the
// region of every other tensor that this takes, halos included. So one family covers a lone map or reduction, a softmax
// or norm, depthwise + pointwise + residual, a whole inverted bottleneck, squeeze-excite and a short attention:
//
//   before the previous launch ends   constants -> shared memory
//   level 0                           inputs -> shared memory, and stages that read global memory alone
//   level 1, 2, ...                   stages that read earlier tiles, with a barrier before each level
//
// A stage is computed by single threads (simt_stage.h) or by warp tiles (mma_stage.h). An intermediate tensor that
// other kernels also read is written to global memory too, each element by the one work group that owns it.
//
// If the last node is a dense contraction, a cluster can split its K: the input channels become one more axis of the
// grid. Each work group then computes only its range of the earlier tiles; see split_k.h.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/cost/cost_model.h"
#include "kernels/tile/emitter.h"
#include "kernels/tile/tile_scheduler.h"

namespace tflare {

/// The coordinates [step * g + begin, step * g + begin + extent) of one axis, for position g on `grid_axis`.
struct Span {
  int grid_axis = -1;
  int64_t step = 0;
  int64_t begin = 0;
  int64_t extent = 0;

  bool operator==(const Span&) const = default;
};
using Region = std::vector<Span>;
Shape get_extents(const Region& region);
int64_t count_elements(const Region& region);

/// A tensor that a chain reads or writes, and the tile of it that one work group needs.
struct ChainTensor {
  TensorId tensor = 0;
  /// The element type in shared memory.
  DataType element = DataType::kF32;
  /// The stage that computes it, or -1.
  int producer = -1;
  bool is_operand = false;
  bool in_shared = false;
  bool exported = false;
  /// If not empty, the tile holds every n-th position of each axis: all that a strided pointwise convolution reads.
  Shape sampling = {};
  Region region = {};
  Layout shared = {};
  /// If more than 1, its region's channels are loaded in this many chunks, double-buffered in two copies of `shared`.
  int channel_chunks = 1;

  int get_buffer_count() const { return channel_chunks > 1 ? 2 : 1; }
};

/// A thread computes `rows_per_thread` x `vector_width` neighbouring elements. `k_split` threads share their reduction,
/// and take `k_vector_width` neighbouring terms at a time.
struct SimtSplit {
  int vector_width = 1;
  int rows_per_thread = 1;
  int k_split = 1;
  int k_vector_width = 1;
};

/// A warp tile's size in blocks. `k_split` subgroups share the K of each.
struct MmaSplit {
  int row_blocks = 1;
  int column_blocks = 1;
  int k_split = 1;
  bool uses_wgmma = false;
};

/// One fused node: a stage in the sense of Halide, unrelated to the stages of a Pipeline.
struct Stage {
  int node = 0;
  /// Indices into Chain::tiles: its output, and one for each of its node's dependences.
  int output = 0;
  std::vector<int> inputs = {};
  int level = 0;
  /// The part of its tile's region that can lie inside the tensor.
  Region computed = {};
  /// Its weights are loaded through a Pipeline, and are not resident.
  bool is_pipelined = false;
  /// How many work groups of a cluster split its K.
  int cluster_k_split = 1;
  std::variant<SimtSplit, MmaSplit> split = {};
};

struct Chain {
  /// The last axis of its grid is the rank in the cluster.
  TileScheduler scheduler;
  std::vector<ChainTensor> tiles;
  std::vector<Stage> stages;
  Footprint footprint;
  CostFeatures features;

  /// Whether a stage skips the part of its tile that lies outside the tensor, where readers still expect zeros.
  bool needs_clearing(const Stage& stage) const {
    return tiles[stage.output].in_shared && stage.computed != tiles[stage.output].region;
  }
  /// A tile's layout in shared memory, once the stages have their splits: `shared`, unless `wgmma` reads it.
  Layout get_shared_layout(const ScheduleContext& context, size_t tile_index) const;
};

/// Plans the chains of one run of nodes. A search nests three steps, each of which updates the same Chain and
/// invalidates the later ones: `infer_regions`, `plan_shared_memory` and `choose_splits`.
class ChainPlanner {
 public:
  ChainPlanner(const ScheduleContext& context, int first_node, int node_count);

  /// Whether the nodes can be one kernel at all.
  bool is_possible() const { return is_possible_; }
  /// The candidate tile sizes, and the candidate cluster sizes for one of them.
  std::vector<Shape> list_tile_sizes() const;
  std::vector<int> list_cluster_sizes(const Shape& tile) const;
  /// Infers the regions for one tile size. False if they are misaligned or too large.
  bool infer_regions(const Shape& tile, int cluster);
  /// Lays out the tiles, with or without pipelining the stages that have large weights. False if that does not fit, or
  /// if there is nothing to pipeline.
  bool plan_shared_memory(bool is_pipelined);
  /// Chooses each stage's split among the threads, and estimates the chain. Null if some stage has no valid split.
  const Chain* choose_splits(int threads);

 private:
  static constexpr int64_t kMaxTileElements = 1 << 15;

  int find_or_add_tile(TensorId tensor);
  void connect_inputs(Stage& stage);
  Shape get_covered_shape(const ChainTensor& tile) const;
  void extend_region(const Stage& reader, const Dependence& dependence, ChainTensor& tile) const;
  bool finalize_region(ChainTensor& tile) const;
  void assign_levels();
  int count_channel_chunks(const Stage& stage) const;
  Layout choose_shared_layout(size_t tile) const;
  int64_t count_tiles(const Shape& size) const;
  void count_global_reads(const Stage& stage);
  void count_tile_traffic(size_t tile_index);

  const ScheduleContext& context_;
  Chain chain_;
  bool is_possible_ = true;
  /// Each tensor's layout in global memory.
  std::vector<Layout> layouts_;
  int64_t tile_bytes_ = 0;
};

/// Emits the work of the group at `index` < the chain's number of groups.
void emit_chain(Emitter& emitter, const Chain& chain, const Expr& index);

}  // namespace tflare
