#include "kernels/cost/cost_model.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/types.h"

namespace tflare {
namespace {

/// No loop body has fewer instructions, so a thread's instruction count bounds its iterations.
constexpr double kMinLoopBodyInstructions = 8;
/// The part of CostProfile::launch_us that the terms `groups_per_unit` and `active_units` account for.
constexpr double kGroupStartUs = 0.34;

/// How many compute units can hold work groups at once; see CostProfile::units_per_gpc.
int count_usable_units(const CostProfile& cost, int cluster_size) {
  if (cluster_size <= 2) return cost.compute_units;
  const int percent = cluster_size <= 4 ? cost.small_cluster_unit_percent : cost.large_cluster_unit_percent;
  return cost.compute_units * percent / 100 * (cost.units_per_gpc - cost.units_per_gpc % cluster_size) /
         cost.units_per_gpc;
}

/// How many work groups fit on one compute unit at once.
int64_t count_fitting_groups(const CostProfile& cost, const Footprint& footprint) {
  const int64_t by_shared = cost.shared_bytes_per_unit / (footprint.shared_bytes + cost.reserved_shared_bytes);
  const int64_t by_threads =
      std::min(cost.threads_per_unit, cost.registers_per_unit / footprint.register_count) / footprint.thread_count;
  return std::clamp<int64_t>(std::min(by_shared, by_threads), 1, cost.max_groups_per_unit);
}

}  // namespace

CostFeatures& CostFeatures::operator+=(const CostFeatures& other) {
  using Features = CostFeatures;
  constexpr std::array kFields = {&Features::serial_instructions,
                                  &Features::issued_instructions,
                                  &Features::shared_cycles,
                                  &Features::mma_blocks,
                                  &Features::wgmma_blocks,
                                  &Features::stalls,
                                  &Features::barriers,
                                  &Features::pipeline_drains,
                                  &Features::memory_round_trips,
                                  &Features::read_bytes,
                                  &Features::written_bytes,
                                  &Features::pipelined_weight_bytes,
                                  &Features::pipelined_input_bytes,
                                  &Features::remote_shared_bytes,
                                  &Features::gathers,
                                  &Features::prefetched_bytes};
  static_assert(kFields.size() * sizeof(double) == sizeof(CostFeatures), "a field of CostFeatures is not added");
  for (const auto field : kFields) this->*field += other.*field;
  return *this;
}

void CostFeatures::add_code(double instruction_count, double repeat_count, double subgroup_count) {
  serial_instructions += instruction_count * repeat_count;
  issued_instructions += instruction_count * repeat_count * subgroup_count;
}

CostModel::CostModel(const Target& target, const Footprint& footprint) : target_(target), footprint_(footprint) {
  const int64_t fitting_groups = count_fitting_groups(target.cost, footprint);
  const int64_t groups_per_unit =
      ceil_div(footprint.group_count, count_usable_units(target.cost, footprint.cluster_size));
  // One more is for the next launch, which starts early.
  resident_groups_ = static_cast<int>(std::min(fitting_groups, groups_per_unit + 1));
  groups_per_unit_ = static_cast<double>(groups_per_unit);
  mean_groups_per_unit_ = static_cast<double>(footprint.group_count) / target.cost.compute_units;
  const double mean_wave_count = mean_groups_per_unit_ / static_cast<double>(fitting_groups);
  // After two waves the work groups no longer start together, and the tail costs half a wave.
  wave_count_ = groups_per_unit <= 2 * fitting_groups ? static_cast<double>(ceil_div(groups_per_unit, fitting_groups))
                                                      : mean_wave_count + 0.5;
  may_share_unit_ = groups_per_unit == 1 && fitting_groups > 1;
  occupancy_ = std::min(mean_wave_count, 1.0);
}

CostTerms CostModel::compute_terms_cycles(const CostFeatures& features) const {
  const CostProfile& cost = target_.cost;
  const double prefetched_bytes = target_.dependent_launch ? features.prefetched_bytes : 0;
  const double read_bytes = features.read_bytes + features.prefetched_bytes - prefetched_bytes;
  const double first_wave_groups = groups_per_unit_ / wave_count_;
  const auto to_memory_cycles = [&](int64_t bytes) {
    return static_cast<double>(bytes) / cost.bandwidth * cost.clock_ghz;
  };
  return {.launch = (cost.launch_us - kGroupStartUs) * cost.clock_ghz * 1e3,
          .extra_waves = wave_count_ - 1,
          .serial_instructions = features.serial_instructions * wave_count_,
          .stalls = features.stalls * wave_count_,
          .barriers = features.barriers * groups_per_unit_ * footprint_.thread_count / target_.subgroup_size,
          .memory_round_trips = features.memory_round_trips * wave_count_,
          .pipeline_drains = features.pipeline_drains * wave_count_,
          .issued_instructions = features.issued_instructions * groups_per_unit_,
          .shared_cycles = features.shared_cycles * groups_per_unit_,
          .contended_shared_cycles = may_share_unit_ ? features.shared_cycles * mean_groups_per_unit_ : 0,
          .mma_blocks = features.mma_blocks * groups_per_unit_,
          .wgmma_blocks = features.wgmma_blocks * groups_per_unit_,
          .read_bytes = read_bytes * groups_per_unit_,
          .mean_read_bytes = read_bytes * mean_groups_per_unit_,
          .mean_written_bytes = features.written_bytes * mean_groups_per_unit_,
          .mean_prefetched_bytes = prefetched_bytes * mean_groups_per_unit_ / wave_count_,
          .late_prefetched_bytes = prefetched_bytes * (groups_per_unit_ - first_wave_groups),
          .mean_pipelined_weight_bytes = features.pipelined_weight_bytes * mean_groups_per_unit_,
          .mean_pipelined_input_bytes = features.pipelined_input_bytes * mean_groups_per_unit_,
          .remote_shared_bytes = features.remote_shared_bytes * groups_per_unit_,
          .cluster_groups = (footprint_.cluster_size - 1) * wave_count_,
          .gathers = features.gathers * groups_per_unit_,
          .groups_per_unit = groups_per_unit_,
          .active_units = std::min(mean_groups_per_unit_, 1.0),
          .occupancy = occupancy_,
          .unique_bytes = to_memory_cycles(footprint_.unique_bytes),
          .uncached_bytes = to_memory_cycles(std::max<int64_t>(footprint_.unique_bytes - cost.cache_bytes, 0))};
}

CostTerms CostModel::compute_terms_us(const CostFeatures& features) const {
  CostTerms terms = compute_terms_cycles(features);
  const double cycle_us = 1e-3 / target_.cost.clock_ghz;
  for (const CostTermField& field : get_cost_term_fields()) terms.*field.member *= cycle_us;
  return terms;
}

double CostModel::predict_us(const CostFeatures& features) const {
  const bool loops_too_long = target_.max_loop_iterations > 0 &&
                              features.serial_instructions > kMinLoopBodyInstructions * target_.max_loop_iterations;
  if (footprint_.shared_bytes > target_.max_shared_bytes || loops_too_long)
    return std::numeric_limits<double>::infinity();
  const CostTerms terms = compute_terms_us(features);
  double total_us = 0;
  for (const CostTermField& field : get_cost_term_fields())
    total_us += terms.*field.member * target_.cost.weights.*field.member;
  return total_us;
}

}  // namespace tflare
