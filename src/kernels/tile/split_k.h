// Split K: several subgroups of a work group, and several work groups of a cluster, each accumulate a range of K for
// the same output tile. They exchange their partial sums through shared memory, and add them in a fixed order.
//
// Partial sums travel in patches of up to 8 rows: what one subgroup stores with one instruction. The work groups of a
// cluster own the patches round-robin, and each runs the epilogue for its own.
#pragma once

#include <array>
#include <functional>

#include "kernels/cost/cost_model.h"
#include "kernels/tile/epilogue.h"

namespace tflare {

struct SplitKConfig {
  /// For a tile of `row_count` x `column_count`. See Packing for `channel_run`.
  SplitKConfig(int64_t row_count, int64_t column_count, int channel_run, int k_split, int cluster_k_split);

  int64_t get_owned_element_count() const { return patches_per_group * patch_rows * patch_columns; }
  int64_t get_shared_bytes() const { return partial_count > 1 ? 4 * partial_count * get_owned_element_count() : 0; }
  /// How many neighbouring columns one thread adds up.
  int get_vector_width(int thread_count) const { return get_owned_element_count() > int64_t{2} * thread_count ? 4 : 2; }
  /// The bytes that the work group at `cluster_rank` receives.
  Expr get_received_bytes(const Expr& cluster_rank) const;

  /// How many partial sums make one sum.
  int partial_count;
  int cluster_k_split;
  int channel_run;
  int64_t patch_rows;
  int64_t patch_columns;
  /// The patches along the rows and along the columns.
  std::array<int64_t, 2> patch_grid;
  int64_t patches_per_group;
};

class SplitKReducer {
 public:
  /// Allocates the buffer of partial sums, whose element type is `accumulator_type`.
  SplitKReducer(KernelBuilder& builder, const SplitKConfig& config, DataType accumulator_type, Expr cluster_rank);

  /// Stores this lane's accumulators as partial sum `partial_index`, in the work group that owns each.
  void send(const Expr& partial_index, std::span<const AccumulatorElement> accumulators) const;
  /// Waits for all partial sums, adds them up, and passes `finish` a vector of one row at a time.
  void reduce(const std::function<void(std::span<const AccumulatorElement>)>& finish) const;

 private:
  KernelBuilder& builder_;
  SplitKConfig config_;
  Expr cluster_rank_;
  /// [partial sum, owned patch, row, column]
  View buffer_;
};

}  // namespace tflare
