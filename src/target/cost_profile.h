// What work costs on a device. The cost model (kernels/cost/cost_model.h) predicts a launch's time as the dot product
// of its CostTerms with the profile's weights.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tflare {

/// One number for each term of the linear cost model: a launch's amounts, or the weights in cycles for each amount.
/// "Busiest" terms count the work groups of the compute unit that runs the most, and "mean" terms the average unit's.
struct CostTerms {
  /// The target's launch overhead, in cycles.
  double launch = 0;
  /// Waves of work groups after the first.
  double extra_waves = 0;

  // Latency, paid once for each wave.
  double serial_instructions = 0;
  double stalls = 0;
  /// Barrier arrivals by subgroups, on the busiest unit.
  double barriers = 0;
  double memory_round_trips = 0;
  double pipeline_drains = 0;

  // Throughput of the busiest unit.
  double issued_instructions = 0;
  double shared_cycles = 0;
  /// The same again, where two work groups can land on one unit although each could have its own.
  double contended_shared_cycles = 0;
  double mma_blocks = 0;
  double wgmma_blocks = 0;

  // Traffic to global memory and within a cluster.
  double read_bytes = 0;
  double mean_read_bytes = 0;
  double mean_written_bytes = 0;
  /// Constants that the first wave loads while the previous launch still runs, and those of the later waves.
  double mean_prefetched_bytes = 0;
  double late_prefetched_bytes = 0;
  double mean_pipelined_weight_bytes = 0;
  double mean_pipelined_input_bytes = 0;
  double remote_shared_bytes = 0;
  /// Work groups of a cluster beyond the first, for each wave.
  double cluster_groups = 0;
  double gathers = 0;

  // Starting the work groups.
  double groups_per_unit = 0;
  /// The fraction of compute units that have a work group.
  double active_units = 0;
  /// The fraction of the device's threads or shared memory that one wave holds.
  double occupancy = 0;

  // Cycles at the memory's bandwidth: for all distinct bytes, and for those beyond the cache.
  double unique_bytes = 0;
  double uncached_bytes = 0;
};

struct CostTermField {
  std::string_view name;
  double CostTerms::* member;
};

/// Every field of CostTerms.
std::span<const CostTermField> get_cost_term_fields();

/// The weights that were fitted on an H200. No other device has a fit of its own.
const CostTerms& get_hopper_cost_weights();

/// The defaults describe a small integrated GPU.
struct CostProfile {
  /// Multiprocessors, or a CPU's cores.
  int compute_units = 8;
  int threads_per_unit = 1024;
  int shared_bytes_per_unit = 32 << 10;
  /// Of 32 bits each.
  int registers_per_unit = 65536;
  int max_registers_per_thread = 255;
  int max_groups_per_unit = 16;
  /// The shared memory that the driver reserves for each work group.
  int reserved_shared_bytes = 1024;

  /// A cluster lies within one GPC, a group of about this many compute units. GPCs differ in size, so clusters of up
  /// to four work groups, and larger ones, can use only these percentages of the units. The values are an H200's.
  int units_per_gpc = 16;
  int small_cluster_unit_percent = 91;
  int large_cluster_unit_percent = 85;

  double clock_ghz = 1;
  /// Floating-point operations of one compute unit in a cycle, without MMA and with fp16 MMA.
  double simt_flops_per_cycle = 256;
  double mma_fp16_flops_per_cycle = 2048;
  /// Of main memory, in bytes a nanosecond.
  double bandwidth = 50;
  /// About how much data a launch finds or leaves in the last-level cache.
  int64_t cache_bytes = 20'000'000;
  /// What one more dependent launch adds.
  double launch_us = 5;

  CostTerms weights = get_hopper_cost_weights();
};

}  // namespace tflare
