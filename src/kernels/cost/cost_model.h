// The cost model: a kernel family counts what one work group does (CostFeatures) and how the launch occupies the device
// (Footprint). Those give the launch's CostTerms, and the target's weights turn the terms into time.
#pragma once

#include <cstdint>

#include "target/target.h"

namespace tflare {

/// The bytes that shared memory serves in a cycle: 32 banks of 4.
constexpr double kSharedBytesPerCycle = 128;

/// What one work group does.
struct CostFeatures {
  /// Instructions that its busiest subgroup runs, and that all its subgroups run together.
  double serial_instructions = 0;
  double issued_instructions = 0;
  /// Cycles in which shared memory is busy.
  double shared_cycles = 0;
  /// Blocks of 16 x 8 x 32 bytes that subgroups multiply with MMA atoms, and with `wgmma`.
  double mma_blocks = 0;
  double wgmma_blocks = 0;
  /// MMA instructions and shuffles that wait for the result of the one before.
  double stalls = 0;
  double barriers = 0;
  /// Times that its warpgroups wait for all their `wgmma` to finish.
  double pipeline_drains = 0;
  /// Dependent round trips to global memory.
  double memory_round_trips = 0;
  double read_bytes = 0;
  double written_bytes = 0;
  /// Loaded through a Pipeline, during the main loop.
  double pipelined_weight_bytes = 0;
  double pipelined_input_bytes = 0;
  /// Partial sums that it receives from its cluster.
  double remote_shared_bytes = 0;
  /// Global loads by a subgroup whose lanes each touch another cache line.
  double gathers = 0;
  /// Constants that it can load before the previous launch ends.
  double prefetched_bytes = 0;

  CostFeatures& operator+=(const CostFeatures& other);
  /// Adds code of `instruction_count` instructions that `subgroup_count` subgroups each run `repeat_count` times.
  void add_code(double instruction_count, double repeat_count, double subgroup_count);
};

/// How a launch occupies the device.
struct Footprint {
  int64_t group_count = 1;
  /// The threads and the shared memory of one work group.
  int thread_count = 32;
  int64_t shared_bytes = 0;
  /// The registers of one thread.
  int register_count = 64;
  /// The distinct bytes that the whole launch touches.
  int64_t unique_bytes = 0;
  int cluster_size = 1;
};

struct Estimate {
  Footprint footprint;
  CostFeatures features;
};

class CostModel {
 public:
  CostModel(const Target& target, const Footprint& footprint);

  /// Each term is the time that it takes at a weight of 1.
  CostTerms compute_terms_us(const CostFeatures& features) const;
  /// Infinite for work that the target cannot run.
  double predict_us(const CostFeatures& features) const;
  /// How many work groups the compiler should leave registers for on one compute unit.
  int get_resident_groups() const { return resident_groups_; }

 private:
  CostTerms compute_terms_cycles(const CostFeatures& features) const;

  const Target& target_;
  Footprint footprint_;
  int resident_groups_ = 1;
  /// Work groups that the busiest compute unit runs, and the mean over all units.
  double groups_per_unit_ = 1;
  double mean_groups_per_unit_ = 1;
  double wave_count_ = 1;
  double occupancy_ = 0;
  /// Each work group could have a compute unit of its own, but two fit on one, and some are scheduled so.
  bool may_share_unit_ = false;
};

}  // namespace tflare
