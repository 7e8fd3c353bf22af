// Chooses how the threads of a work group share a SIMT stage, and counts what that costs.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/chain/simt_stage.h"
#include "kernels/chain/simt_stage_config.h"

namespace tflare {
namespace {

// Instruction and register counts, rounded from the assembled kernels.
constexpr int kBaseRegisters = 40;
constexpr int kRegistersPerElement = 2;
constexpr double kItemSetupInstructions = 8;
constexpr double kLoopInstructions = 8;
/// Address arithmetic for each K step: along a row, and across rows.
constexpr double kRowStepInstructions = 2;
constexpr double kStridedStepInstructions = 6;
/// A load with its address; and a window's load from global memory, whose offset is constant, with its mask.
constexpr double kLoadInstructions = 3;
constexpr double kMaskedLoadInstructions = 1.5;
constexpr double kExchangeInstructions = 12;
/// To move a partial sum, by a shuffle or through shared memory, and add it.
constexpr double kCombineInstructions = 2;
constexpr double kStallsPerDependency = 2;
/// A subgroup's load takes a cycle of shared memory for each word of a lane.
constexpr int kMaxLoadCycles = 4;

constexpr int kMinVectorWidthLimit = 4;
constexpr int kMaxVectorWidth = 8;
constexpr int kMaxRowReductionWidth = 2;
constexpr int kMaxCompactVectorWidth = 4;
constexpr int kMaxWindowRows = 4;
constexpr int kMaxTransposedElements = 16;
/// A smaller window is never split along K.
constexpr int64_t kMinSplitWindowTerms = 64;

class SimtStageEstimator {
 public:
  SimtStageEstimator(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                     const SimtStageConfig& config)
      : chain_(chain),
        stage_(stage),
        analysis_(context.analyses[stage.node]),
        config_(config),
        split_(config.split),
        items_per_thread_(static_cast<double>(config.iteration_count * config.batch_size)),
        active_subgroups_(std::ceil(static_cast<double>(config.get_work_count()) / context.target.subgroup_size) /
                          items_per_thread_) {}

  StageEstimate estimate() {
    count_epilogue();
    if (config_.k_steps > 0) {
      count_main_loop();
      count_split_k();
    }
    const int load_cycles = std::min(std::max(split_.vector_width, split_.k_vector_width), kMaxLoadCycles);
    features_.shared_cycles += loads_per_item_ * items_per_thread_ * active_subgroups_ * load_cycles;
    features_.stalls += kStallsPerDependency * items_per_thread_ * dependent_loads_;
    if (stage_.level == 0) {
      // The chain has counted one round trip, which its first stage and all hoisted loads share.
      const bool shares_first_trip = config_.can_hoist_loads || &stage_ == chain_.stages.data();
      features_.memory_round_trips +=
          static_cast<double>(config_.iteration_count) * dependent_loads_ - (shares_first_trip ? 1 : 0);
    }
    return {.split = split_,
            .features = features_,
            .scratch_bytes = config_.shared_partials > 1 ? config_.get_scratch_layout().bytes() : 0,
            .register_count = kBaseRegisters + kRegistersPerElement * config_.get_item_elements()};
  }

 private:
  void count_epilogue() {
    const InstructionCounts epilogue =
        count_stage_epilogue(analysis_, chain_.tiles[stage_.output], split_.rows_per_thread, split_.vector_width);
    const auto batch_size = static_cast<double>(config_.batch_size);
    features_.add_code((epilogue.total + kItemSetupInstructions) * batch_size, items_per_thread_ / batch_size,
                       active_subgroups_);
    loads_per_item_ = epilogue.loads;
    if (stage_.level == 0)
      features_.gathers = count_scattered_loads(analysis_.value, split_.rows_per_thread, split_.vector_width) *
                          items_per_thread_ * active_subgroups_;
  }

  InstructionCounts count_step() const {
    const int element_count = config_.get_item_elements();
    const InstructionCounts step =
        analysis_.reduces_rows ? count_instructions(analysis_.term, element_count, split_.k_vector_width)
                               : count_instructions(analysis_.term, split_.rows_per_thread, split_.vector_width);
    if (!analysis_.has_sliding_window || split_.k_split > 1)
      return {step.total + (analysis_.reduces_rows ? kRowStepInstructions : kStridedStepInstructions), step.loads};
    // A window has constant offsets, and neighbours share loads: with 3 taps, n rows take n + 2 loads instead of 3 n.
    const double load_fraction = (1 + 2.0 / split_.rows_per_thread) / 3;
    const double window_load_instructions = (stage_.level == 0 ? kMaskedLoadInstructions : 1) * load_fraction;
    return {step.total - step.loads * (kLoadInstructions - window_load_instructions) - element_count,
            step.loads * load_fraction};
  }

  void count_main_loop() {
    const InstructionCounts step = count_step();
    const auto unroll = static_cast<double>(config_.unroll);
    const double iterations = static_cast<double>(config_.k_steps) / unroll;
    features_.add_code(step.total * unroll + (iterations > 1 ? kLoopInstructions : 0), items_per_thread_ * iterations,
                       active_subgroups_);
    loads_per_item_ += step.loads * static_cast<double>(config_.k_steps);
    dependent_loads_ = std::ceil(iterations);
  }

  void count_split_k() {
    const int element_count = config_.get_item_elements();
    const double shuffle_count = std::log2(config_.shuffle_lanes);
    features_.add_code(kCombineInstructions * shuffle_count * element_count, items_per_thread_, active_subgroups_);
    features_.stalls += kStallsPerDependency * shuffle_count * items_per_thread_;
    features_.shared_cycles += shuffle_count * element_count * items_per_thread_ * active_subgroups_;
    if (config_.shared_partials == 1) return;
    features_.add_code(kExchangeInstructions + kCombineInstructions * element_count * config_.shared_partials, 1,
                       active_subgroups_);
    features_.barriers += 1;
  }

  const Chain& chain_;
  const Stage& stage_;
  const NodeAnalysis& analysis_;
  const SimtStageConfig& config_;
  const SimtSplit& split_;
  const double items_per_thread_;
  const double active_subgroups_;
  double loads_per_item_ = 0;
  /// For one item, the batches of loads of which each waits for the one before.
  double dependent_loads_ = 1;
  CostFeatures features_;
};

/// Keeps the cheapest split of a stage among those that it is offered.
class SimtSplitSearch {
 public:
  SimtSplitSearch(const ScheduleContext& context, const Chain& chain, const Stage& stage, const CostModel& cost)
      : context_(context),
        chain_(chain),
        stage_(stage),
        cost_(cost),
        node_(context.graph.nodes[stage.node]),
        analysis_(context.analyses[stage.node]),
        term_count_(node_.reduction ? count_elements(node_.reduction->extents) : 1) {}

  const StageEstimate& get_best() const { return best_.value(); }

  void offer_vector_width(int width) {
    const int64_t row_count = get_row_count(stage_.computed);
    // A map that transposes reads a vector down its rows.
    for (const int rows : {4, 8}) {
      if (!node_.reduction && analysis_.value.transposed_reads > 0 && row_count % rows == 0 &&
          rows * width <= kMaxTransposedElements)
        offer({.vector_width = width, .rows_per_thread = rows});
    }
    if (!analysis_.has_sliding_window) return offer_k_splits(width);
    for (int rows = 1; rows <= std::min<int64_t>(row_count, kMaxWindowRows); ++rows) {
      offer({.vector_width = width, .rows_per_thread = rows});
      if (rows == 1 && term_count_ >= kMinSplitWindowTerms) offer_k_splits(width);
    }
  }

 private:
  /// Splits K until every thread has work; along a row, up to a subgroup in any case, so that its loads coalesce.
  void offer_k_splits(int width) {
    const int thread_count = chain_.footprint.thread_count;
    const int64_t item_count = count_elements(stage_.computed) / width;
    const int coalesced_lanes = analysis_.reduces_rows ? context_.target.subgroup_size : 1;
    for (SimtSplit split{.vector_width = width}; split.k_split <= std::min<int64_t>(term_count_, thread_count);
         split.k_split *= 2) {
      if (split.k_split > coalesced_lanes && item_count * split.k_split > thread_count) break;
      if (analysis_.reduces_rows && node_.reduction) {
        const auto max_width =
            std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(term_count_ / split.k_split, kMaxVectorWidth)));
        split.k_vector_width =
            static_cast<int>(std::gcd(node_.reduction->extents.back(), static_cast<int64_t>(max_width)));
      }
      offer(split);
    }
  }

  void offer(const SimtSplit& split) {
    if (context_.target.compact_code && (split.rows_per_thread > 1 || split.vector_width > kMaxCompactVectorWidth))
      return;
    const SimtStageConfig config(context_, stage_, split, chain_.footprint.thread_count);
    if (config.shared_partials > 1 && config.iteration_count > 1) return;
    const StageEstimate candidate = SimtStageEstimator(context_, chain_, stage_, config).estimate();
    const double candidate_us = cost_.predict_us(candidate.features);
    if (!best_ || candidate_us < best_us_) std::tie(best_, best_us_) = std::pair(candidate, candidate_us);
  }

  const ScheduleContext& context_;
  const Chain& chain_;
  const Stage& stage_;
  const CostModel& cost_;
  const Node& node_;
  const NodeAnalysis& analysis_;
  const int64_t term_count_;
  std::optional<StageEstimate> best_;
  double best_us_ = 0;
};

}  // namespace

StageEstimate choose_simt_split(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                                const CostModel& cost) {
  const int64_t channel_count = stage.computed.back().extent;
  const int64_t max_width = context.analyses[stage.node].reduces_rows
                                ? kMaxRowReductionWidth
                                : std::clamp<int64_t>(get_vector_width(chain.tiles[stage.output].element),
                                                      kMinVectorWidthLimit, kMaxVectorWidth);
  const bool fills_texel =
      context.target.tensor_storage == Storage::kSingleTexture2d && (channel_count == 2 || channel_count == 4);
  SimtSplitSearch search(context, chain, stage, cost);
  for (int64_t width = fills_texel ? std::min(channel_count, max_width) : 1;
       width <= max_width && channel_count % width == 0; width *= 2)
    search.offer_vector_width(static_cast<int>(width));
  return search.get_best();
}

}  // namespace tflare
