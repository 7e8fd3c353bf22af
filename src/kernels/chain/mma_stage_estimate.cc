// Chooses how the subgroups of a work group share an MMA stage, and counts what that costs.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/chain/mma_stage.h"

namespace tflare {
namespace {

// Instruction counts, rounded from the assembled kernels.
/// For each warp tile, and for each of its row blocks.
constexpr double kWarpTileSetupInstructions = 12;
constexpr double kRowBlockSetupInstructions = 8;
constexpr double kLoopInstructions = 10;
constexpr double kStallsPerIteration = 2;
constexpr double kStallsPerWarpTile = 4;
/// Split K: for each row that a lane sends, and for each vector that a thread adds up.
constexpr double kSendInstructions = 3;
constexpr double kReduceInstructions = 8;
constexpr double kStallsPerReduction = 2;
/// Pipelined weights: for each K tile, and for each vector that a thread copies.
constexpr double kLoadOverheadInstructions = 12;
constexpr double kCopyInstructions = 3;

/// Registers outside the warp tile. fp32 also holds the TF32 terms.
constexpr int kBaseRegisters = 44;
constexpr int kFp32BaseRegisters = 64;

constexpr int kMaxRowBlocks = 4;
constexpr int kMaxColumnBlocks = 8;
/// With more subgroups than this, a thread has half the registers.
constexpr int kMaxSubgroupsWithAllRegisters = 8;

/// The largest number that divides the span's extent and every position at which it starts.
int64_t get_alignment(const Span& span) { return std::gcd(span.extent, std::gcd(span.begin, span.step)); }

/// Larger warp tiles would spill registers.
int get_max_blocks(const Target& target, const MmaForm& form, int subgroup_count) {
  if (target.compact_code) return form.mma.get_atom_column_blocks();
  if (form.is_depthwise) return 4;
  return form.mma.operand == DataType::kF32 || subgroup_count > kMaxSubgroupsWithAllRegisters ? 8 : 16;
}
int get_max_wgmma_blocks(int subgroup_count) { return subgroup_count > kMaxSubgroupsWithAllRegisters ? 16 : 32; }

class MmaStageEstimator {
 public:
  MmaStageEstimator(const ScheduleContext& context, const Chain& chain, const Stage& stage, const MmaSplit& split)
      : context_(context),
        chain_(chain),
        stage_(stage),
        config_(context, chain, stage, split),
        thread_count_(chain.footprint.thread_count),
        lane_count_(config_.form.mma.get_lane_count()),
        warp_tile_count_(static_cast<double>(config_.get_warp_tile_count())),
        tiles_per_subgroup_(std::ceil(warp_tile_count_ * lane_count_ / thread_count_)),
        lane_rows_(config_.order.row_count <= kHalfBlockRows ? 1 : config_.warp_tile.get_lane_row_count()) {}

  StageEstimate estimate() {
    count_main_loop();
    config_.split_k.partial_count > 1 ? count_split_k() : count_epilogue();
    if (config_.form.has_packed_weights) count_weight_loads();
    return {.split = config_.split,
            .features = features_,
            .weight_bytes = config_.form.has_packed_weights ? config_.weights.get_shared_bytes() : 0,
            .scratch_bytes = config_.split_k.get_shared_bytes(),
            .register_count = estimate_registers()};
  }

 private:
  int estimate_registers() const {
    return estimate_mma_registers(config_.warp_tile,
                                  config_.form.mma.operand == DataType::kF32 ? kFp32BaseRegisters : kBaseRegisters);
  }

  double get_active_subgroups() const { return warp_tile_count_ / tiles_per_subgroup_; }
  double get_steps_per_iteration() const { return static_cast<double>(config_.warp_tile.steps_per_iteration); }

  void count_main_loop() {
    const MmaStepCost& step = config_.step_cost;
    const auto steps = static_cast<double>(config_.k_steps * config_.channel_chunks);
    const double unroll = get_steps_per_iteration();
    features_.add_code(kWarpTileSetupInstructions + kRowBlockSetupInstructions * config_.split.row_blocks,
                       tiles_per_subgroup_, get_active_subgroups());
    features_.add_code(step.instructions * unroll + (unroll < steps ? kLoopInstructions : 0),
                       tiles_per_subgroup_ * steps / unroll, get_active_subgroups());
    features_.shared_cycles += step.shared_cycles * steps * warp_tile_count_;
    features_.mma_blocks += step.mma_blocks * steps * warp_tile_count_;
    features_.wgmma_blocks += step.wgmma_blocks * steps * warp_tile_count_;
    features_.stalls +=
        (step.stalls * steps + kStallsPerIteration * steps / unroll + kStallsPerWarpTile) * tiles_per_subgroup_;
    features_.pipeline_drains += config_.split.uses_wgmma ? tiles_per_subgroup_ : 0;
  }

  InstructionCounts count_output_instructions(int row_count, int vector_width) const {
    return count_stage_epilogue(context_.analyses[stage_.node], chain_.tiles[stage_.output], row_count, vector_width);
  }

  void count_epilogue() {
    const int channel_run = config_.warp_tile.channel_run;
    const int runs_per_row = config_.warp_tile.get_runs_per_row();
    const InstructionCounts epilogue = count_output_instructions(lane_rows_, channel_run);
    features_.add_code(epilogue.total * get_epilogue_scale(runs_per_row), tiles_per_subgroup_, get_active_subgroups());
    features_.shared_cycles += epilogue.loads * runs_per_row * warp_tile_count_ * channel_run / 2;
  }

  void count_split_k() {
    const SplitKConfig& split_k = config_.split_k;
    features_.add_code(lane_rows_ * (kSendInstructions + config_.split.column_blocks), 1, warp_tile_count_);
    const int width = split_k.get_vector_width(thread_count_);
    const auto vector_count = static_cast<double>(split_k.get_owned_element_count()) / width;
    const double vectors_per_thread = std::ceil(vector_count / thread_count_);
    features_.add_code(
        count_output_instructions(1, width).total + split_k.partial_count * (1 + width) + kReduceInstructions,
        vectors_per_thread, std::ceil(vector_count / lane_count_) / vectors_per_thread);
    // Each partial sum is stored once and loaded once.
    features_.shared_cycles += 2 * static_cast<double>(split_k.get_shared_bytes()) / kSharedBytesPerCycle;
    features_.barriers += 1;
    features_.stalls += kStallsPerReduction * vectors_per_thread;
    features_.remote_shared_bytes += stage_.cluster_k_split > 1 ? static_cast<double>(split_k.get_shared_bytes()) : 0;
  }

  void count_weight_loads() {
    const PipelineConfig& pipeline = config_.weights.pipeline;
    const auto stage_bytes = static_cast<double>(config_.weights.get_stage_bytes());
    features_.prefetched_bytes += stage_bytes * static_cast<double>(pipeline.get_prologue_tile_count());
    features_.issued_instructions += features_.prefetched_bytes / kLineBytes;
    if (!stage_.is_pipelined) return;

    const auto later_tiles = static_cast<double>(pipeline.k_tile_count - pipeline.get_prologue_tile_count());
    features_.pipelined_weight_bytes += stage_bytes * later_tiles;
    features_.shared_cycles += stage_bytes * later_tiles / kSharedBytesPerCycle;
    features_.barriers += static_cast<double>(pipeline.k_tile_count);
    features_.add_code(
        kLoadOverheadInstructions + kCopyInstructions * std::ceil(stage_bytes / kVectorBytes / thread_count_),
        later_tiles, warp_tile_count_);
    const double hidden = pipeline.get_hidden_latency(
        (config_.step_cost.instructions + config_.step_cost.wgmma_blocks) * get_steps_per_iteration());
    features_.memory_round_trips +=
        context_.target.async_copy ? later_tiles / pipeline.prefetch_distance * (1 - hidden) : later_tiles;
  }

  const ScheduleContext& context_;
  const Chain& chain_;
  const Stage& stage_;
  const MmaStageConfig config_;
  const int thread_count_;
  const int lane_count_;
  const double warp_tile_count_;
  const double tiles_per_subgroup_;
  /// The rows that one lane holds.
  const int lane_rows_;
  CostFeatures features_;
};

/// Keeps the cheapest split of a stage among those of the warp tiles that it is offered.
class MmaSplitSearch {
 public:
  MmaSplitSearch(const ScheduleContext& context, const Chain& chain, const Stage& stage, const CostModel& cost)
      : context_(context),
        chain_(chain),
        stage_(stage),
        cost_(cost),
        form_(context.analyses[stage.node].mma_form.value()) {}

  int get_subgroup_count() const { return chain_.footprint.thread_count / form_.mma.get_lane_count(); }
  const std::optional<StageEstimate>& get_best() const { return best_; }

  /// Tries each split of K that gives idle subgroups work.
  void offer(MmaSplit split, int64_t row_count) {
    const int subgroup_count = get_subgroup_count();
    const int64_t column_tiles = stage_.computed.back().extent / kBlockColumns / split.column_blocks;
    const int64_t output_tiles = count_row_tiles(row_count, split) * column_tiles;
    if (stage_.is_pipelined && output_tiles > subgroup_count) return;
    const int64_t k_steps = ceil_div(
        form_.get_k_vectors() / stage_.cluster_k_split / chain_.tiles[stage_.inputs[0]].channel_chunks, kStepVectors);
    const int64_t max_k_split =
        form_.is_depthwise ? 1 : std::clamp<int64_t>(subgroup_count / output_tiles, 1, ceil_div(k_steps, 2));
    for (split.k_split = 1; split.k_split <= max_k_split; ++split.k_split) {
      // An uneven split pads K, which needs the zeros of packed weights, and pays only if it uses every subgroup.
      const bool allows_padding = !split.uses_wgmma && form_.has_packed_weights && split.k_split == max_k_split;
      if (k_steps % split.k_split != 0 && !allows_padding) continue;
      const int64_t subgroups_per_row_tile =
          column_tiles * split.k_split * (split.uses_wgmma ? kWarpgroupSubgroups : 1);
      if (stage_.is_pipelined && subgroup_count % subgroups_per_row_tile != 0) continue;
      const StageEstimate candidate = MmaStageEstimator(context_, chain_, stage_, split).estimate();
      const double candidate_us = cost_.predict_us(candidate.features);
      if (!best_ || candidate_us < best_us_) std::tie(best_, best_us_) = std::pair(candidate, candidate_us);
    }
  }

 private:
  const ScheduleContext& context_;
  const Chain& chain_;
  const Stage& stage_;
  const CostModel& cost_;
  const MmaForm& form_;
  std::optional<StageEstimate> best_;
  double best_us_ = 0;
};

}  // namespace

bool fits_mma_stage(const ScheduleContext& context, const Stage& stage) {
  const Span& channels = stage.computed.back();
  const MmaForm& form = context.analyses[stage.node].mma_form.value();
  if (channels.begin < 0 || get_alignment(channels) % form.get_channel_alignment() != 0) return false;
  if (form.has_packed_weights) return true;
  // All its rows must meet the same weights.
  const Shape& weights = context.graph[std::get<Contraction>(context.graph.nodes[stage.node].form).weights].shape;
  for (size_t axis = 0; axis + 2 < weights.size(); ++axis) {
    if (weights[axis] > 1 && stage.computed[axis].extent > 1) return false;
  }
  return true;
}

int64_t get_dense_weight_bytes(const ScheduleContext& context, const Stage& stage) {
  const std::optional<MmaForm>& form = context.analyses[stage.node].mma_form;
  if (!form || !form->has_packed_weights || form->is_depthwise) return 0;
  return stage.computed.back().extent * form->get_k_vectors() / stage.cluster_k_split * kVectorBytes;
}

bool is_worth_pipelining(const ScheduleContext& context, const Stage& stage) {
  // Smaller weights take about as much shared memory as the pipeline's stages would.
  const int min_bytes = context.target.max_shared_bytes * 3 / 8;
  return get_dense_weight_bytes(context, stage) > min_bytes && context.analyses[stage.node].mma_form.value().is_dense();
}

std::optional<StageEstimate> choose_mma_split(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                                              const CostModel& cost) {
  const MmaForm& form = context.analyses[stage.node].mma_form.value();
  const Span& channels = stage.computed.back();
  const int64_t row_count = count_elements(stage.computed) / channels.extent;
  // A warp tile's width divides this.
  const int64_t aligned_blocks = std::gcd(get_alignment(channels), form.group_block_channels) / kBlockColumns;
  MmaSplitSearch search(context, chain, stage, cost);

  const int max_blocks = get_max_blocks(context.target, form, search.get_subgroup_count());
  const int atom_blocks = form.mma.get_atom_column_blocks();
  for (int rows = 1; rows <= std::min<int64_t>(ceil_div(row_count, kBlockRows), kMaxRowBlocks); ++rows) {
    for (int columns = atom_blocks; columns <= std::min(kMaxColumnBlocks, max_blocks / rows); columns += atom_blocks) {
      if (aligned_blocks % columns == 0) search.offer({rows, columns}, row_count);
    }
  }

  const int64_t wgmma_rows = row_count > kWarpgroupRows / 2 ? find_wgmma_row_order(context, chain, stage).row_count : 0;
  const int max_wgmma_blocks = get_max_wgmma_blocks(search.get_subgroup_count());
  for (int rows = 1; rows <= kMaxRowBlocks && wgmma_rows > (rows - 1) * kWarpgroupRows; rows *= 2) {
    for (int columns = 2; columns <= std::min<int64_t>(aligned_blocks, max_wgmma_blocks / rows); ++columns) {
      if (aligned_blocks % columns == 0)
        search.offer({.row_blocks = rows, .column_blocks = columns, .uses_wgmma = true}, wgmma_rows);
    }
  }
  return search.get_best();
}

}  // namespace tflare
