// A warp tile: the accumulators of one subgroup's share of a matrix product, fed from rows in shared memory.
//
// It is `row_blocks` x `column_blocks` blocks of 16 x 8 (see mma_traits.h). One K step takes two vectors from each row
// of both operands. Three implementations share this interface:
//
//   simt.h        plain multiply-adds
//   subgroup.h    an MMA atom (`mma.sync`, cooperative matrices)
//   warpgroup.h   `wgmma`, by four subgroups together
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "kernels/analysis/mma_traits.h"
#include "kernels/tile/epilogue.h"

namespace tflare {

struct MmaTileConfig {
  MmaTraits mma = {};
  int row_blocks = 1;
  int column_blocks = 1;
  /// Rows from here on are padding, and need not be computed.
  int64_t valid_rows = INT32_MAX;
  /// The order in which the weights were packed; see Packing.
  int channel_run = kUnpermutedChannelRun;
  bool uses_wgmma = false;
  /// The K steps in one iteration of the main loop.
  int64_t steps_per_iteration = 1;

  int get_block_count() const { return row_blocks * column_blocks; }
  /// A lane's accumulators, counted as so many rows of so many runs of `channel_run` columns. The estimators take two
  /// rows of each block, as in the quad layout; another atom has the same total in another arrangement.
  int get_lane_row_count() const { return 2 * row_blocks; }
  int get_runs_per_row() const {
    return std::max(mma.get_block_accumulator_count() / 2 * column_blocks / channel_run, 1);
  }
};

/// The longest channel run that a warp tile of `column_blocks` allows.
int get_max_channel_run(const MmaTraits& mma, int column_blocks);

/// What one K step costs a subgroup; see CostFeatures.
struct MmaStepCost {
  double instructions = 0;
  double shared_cycles = 0;
  double mma_blocks = 0;
  double wgmma_blocks = 0;
  double stalls = 0;
};
MmaStepCost estimate_mma_step(const MmaTileConfig& config);

/// Estimates the registers of a thread, of which the kernel needs `base_registers` for its addresses if not using
/// `wgmma`.
int estimate_mma_registers(const MmaTileConfig& config, int base_registers);

class MmaTile {
 public:
  /// The byte offset in shared memory of a row's first (0) or second (1) vector in this K step.
  using RowOffset = std::function<Expr(const Expr& row, int vector)>;

  MmaTile(const MmaTile&) = delete;
  MmaTile& operator=(const MmaTile&) = delete;
  virtual ~MmaTile() = default;

  const MmaTileConfig& get_config() const { return config_; }
  /// The first row of the subgroup, or of its warpgroup, that is at `subgroup_index` along the rows.
  virtual Expr get_first_row(const Expr& subgroup_index) const {
    return subgroup_index * kBlockRows * config_.row_blocks;
  }

  /// Adds a bᵀ. Only the first `valid_vectors` of the step's two lie within K. In the others, b must be zero.
  virtual void multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) = 0;
  /// Waits until at most `pending_steps` K steps are unfinished, if they run asynchronously.
  virtual void await_steps(int64_t /*pending_steps*/) {}
  /// Runs `body`, which multiplies, in a rolled loop that carries the accumulators.
  void loop(int64_t count, const KernelBuilder::IndexedBody& body) { builder_.fold(count, accumulators_, body); }
  /// The accumulators that this lane holds, row by row.
  virtual std::vector<AccumulatorElement> get_results() { return list_accumulators(0, kBlockRows); }

 protected:
  using Words = KernelBuilder::Words;

  /// Successive steps add to `set_count` independent sets of accumulators in rotation.
  MmaTile(KernelBuilder& builder, const MmaTileConfig& config, int set_count = 1);

  /// The offset of a row's first or second vector, where `vector` may differ among lanes.
  static Expr get_vector_offset(const RowOffset& offset, const Expr& row, const Expr& vector);
  /// This lane's contribution to a position in `layout`: its row or its column.
  Expr get_lane_offset(const FragmentLayout& layout, int FragmentOffset::* axis) const;
  /// The accumulators to add to next, of the fragment at a row block and an atom's column.
  std::span<Expr> get_next_fragment(int row_block, int atom_column);
  /// With the row blocks `row_block_pitch` apart, from `first_row` on.
  std::vector<AccumulatorElement> list_accumulators(const Expr& first_row, int row_block_pitch) const;
  /// In fp32, zeroes a word of a's padding: an infinity there would turn the zero of b into NaN.
  Expr mask_padding(const Expr& bits, const Expr& vector, const Expr& valid_vectors) const;

  KernelBuilder& builder_;
  const MmaTileConfig config_;
  const BlockLayouts layouts_;
  const int atom_columns_;
  const Expr lane_;
  /// [row block, atom column, set, register]
  std::vector<Expr> accumulators_;

 private:
  int set_count_;
  /// For each fragment, how many steps have added to it.
  std::vector<int> step_counts_;
};

std::unique_ptr<MmaTile> create_mma_tile(KernelBuilder& builder, const MmaTileConfig& config);

}  // namespace tflare
