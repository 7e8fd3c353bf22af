#include "target/cost_profile.h"

#include <array>

namespace tflare {
namespace {

constexpr auto kCostTermFields = std::to_array<CostTermField>({
    {"launch", &CostTerms::launch},
    {"extra_waves", &CostTerms::extra_waves},
    {"serial_instructions", &CostTerms::serial_instructions},
    {"stalls", &CostTerms::stalls},
    {"barriers", &CostTerms::barriers},
    {"memory_round_trips", &CostTerms::memory_round_trips},
    {"pipeline_drains", &CostTerms::pipeline_drains},
    {"issued_instructions", &CostTerms::issued_instructions},
    {"shared_cycles", &CostTerms::shared_cycles},
    {"contended_shared_cycles", &CostTerms::contended_shared_cycles},
    {"mma_blocks", &CostTerms::mma_blocks},
    {"wgmma_blocks", &CostTerms::wgmma_blocks},
    {"read_bytes", &CostTerms::read_bytes},
    {"mean_read_bytes", &CostTerms::mean_read_bytes},
    {"mean_written_bytes", &CostTerms::mean_written_bytes},
    {"mean_prefetched_bytes", &CostTerms::mean_prefetched_bytes},
    {"late_prefetched_bytes", &CostTerms::late_prefetched_bytes},
    {"mean_pipelined_weight_bytes", &CostTerms::mean_pipelined_weight_bytes},
    {"mean_pipelined_input_bytes", &CostTerms::mean_pipelined_input_bytes},
    {"remote_shared_bytes", &CostTerms::remote_shared_bytes},
    {"cluster_groups", &CostTerms::cluster_groups},
    {"gathers", &CostTerms::gathers},
    {"groups_per_unit", &CostTerms::groups_per_unit},
    {"active_units", &CostTerms::active_units},
    {"occupancy", &CostTerms::occupancy},
    {"unique_bytes", &CostTerms::unique_bytes},
    {"uncached_bytes", &CostTerms::uncached_bytes},
});
static_assert(kCostTermFields.size() * sizeof(double) == sizeof(CostTerms), "a field of CostTerms has no row");

/// Fitted to kernels that were timed inside their models (see docs/developing.md). A term that the fit drops keeps a
/// small weight, to break ties.
constexpr CostTerms kHopperWeights = {
    .launch = 0.63,
    .extra_waves = 621,
    .serial_instructions = 1.14,
    .stalls = 15.6,
    .barriers = 0.5,
    .memory_round_trips = 293,
    .pipeline_drains = 272,
    .issued_instructions = 0.17,
    .shared_cycles = 0.445,
    .contended_shared_cycles = 0.642,
    .mma_blocks = 1.01,
    .wgmma_blocks = 0.566,
    .read_bytes = 0.0053,
    .mean_read_bytes = 0.00115,
    .mean_written_bytes = 0.0264,
    .mean_prefetched_bytes = 0.00925,
    .late_prefetched_bytes = 0.000383,
    .mean_pipelined_weight_bytes = 0.00265,
    .mean_pipelined_input_bytes = 0.0171,
    .remote_shared_bytes = 0.0581,
    .cluster_groups = 48.2,
    .gathers = 2,
    .groups_per_unit = 311,
    .active_units = 487,
    .occupancy = 183,
    .unique_bytes = 0.126,
    .uncached_bytes = 0.309,
};

}  // namespace

std::span<const CostTermField> get_cost_term_fields() { return kCostTermFields; }
const CostTerms& get_hopper_cost_weights() { return kHopperWeights; }

}  // namespace tflare
