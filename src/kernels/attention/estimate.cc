#include <algorithm>

#include "kernels/attention/config.h"
#include "kernels/cost/instruction_counts.h"

namespace tflare {
namespace {

using Operand = AttentionForm::Operand;

// Instruction counts, rounded from the assembled kernels.
constexpr double kSetupInstructions = 40;
constexpr double kLoadOverheadInstructions = 8;
/// Copying one vector with `cp.async`, and through registers.
constexpr double kAsyncCopyInstructions = 5;
constexpr double kSynchronousCopyInstructions = 25;
/// The online softmax: for each score, without and with the mask of a partial last tile; and for each row.
constexpr double kScoreInstructions = 5.5;
constexpr double kMaskedScoreInstructions = 7;
constexpr double kRowInstructions = 12;
constexpr double kStallsPerIteration = 6;
/// The epilogue: for each row that a lane stores; and for each vector that it combines, and each of its splits.
constexpr double kPartialRowInstructions = 8;
constexpr double kCombineInstructions = 24;
constexpr double kCombineInstructionsPerSplit = 11;
/// Before the partial results overlay the pipeline's stages, and before they are read.
constexpr double kEpilogueBarriers = 2;

class AttentionEstimator {
 public:
  AttentionEstimator(const ScheduleContext& context, const AttentionForm& form, const AttentionTiling& tiles)
      : context_(context),
        form_(form),
        tiles_(tiles),
        config_(context.target, form, tiles),
        subgroup_count_(tiles.query_subgroups * tiles.key_splits),
        iterations_(static_cast<double>(config_.pipeline.k_tile_count)),
        lane_rows_(2 * tiles.query_blocks) {}

  Estimate estimate() {
    const double load_instructions = kLoadOverheadInstructions +
                                     count_copy_instructions(form_.keys, config_.key_stages) +
                                     count_copy_instructions(form_.values, config_.value_stages);
    // The first copies also compute their addresses.
    features_.add_code(
        kSetupInstructions + 3 * count_copy_instructions(form_.queries, config_.query_tile) + 2 * load_instructions, 1,
        subgroup_count_);
    count_operand_traffic();
    count_main_loop(load_instructions);
    count_epilogue();
    return {get_footprint(), features_};
  }

 private:
  static int64_t get_stage_bytes(const Layout& stages) {
    return get_byte_size(stages.element, {stages.extents[1], stages.extents[2]});
  }

  bool is_copied_asynchronously(const Operand& operand) const {
    return context_.target.async_copy && copies_verbatim(context_.get_layout(operand.read.id()), operand.type);
  }

  double count_copy_instructions(const Operand& operand, const Layout& stages) const {
    return static_cast<double>(ceil_div(get_stage_bytes(stages), int64_t{kVectorBytes} * config_.thread_count)) *
           (is_copied_asynchronously(operand) ? kAsyncCopyInstructions : kSynchronousCopyInstructions);
  }

  int64_t get_output_bytes() const {
    const TensorInfo& output = context_.graph[form_.last->output];
    return get_byte_size(output.element, output.shape);
  }

  Footprint get_footprint() const {
    Footprint footprint{.group_count = config_.scheduler.get_group_count(),
                        .thread_count = config_.thread_count,
                        .shared_bytes = config_.get_shared_bytes(),
                        .register_count = config_.estimate_registers(),
                        .unique_bytes = get_output_bytes()};
    const int64_t batch_size = footprint.group_count / config_.scheduler.grid.back();
    for (const Operand* operand : {&form_.queries, &form_.keys, &form_.values})
      footprint.unique_bytes += get_byte_size(operand->type, {batch_size, operand->rows, operand->channels});
    return footprint;
  }

  void count_operand_traffic() {
    const auto prologue_tiles = static_cast<double>(config_.pipeline.get_prologue_tile_count());
    const auto tile_bytes =
        static_cast<double>(get_stage_bytes(config_.key_stages) + get_stage_bytes(config_.value_stages));
    features_.read_bytes = static_cast<double>(get_stage_bytes(config_.query_tile)) + tile_bytes * prologue_tiles;
    features_.pipelined_weight_bytes = tile_bytes * (iterations_ - prologue_tiles);
    features_.shared_cycles = tile_bytes * iterations_ / kSharedBytesPerCycle;
    // Masks and biases are read from global memory.
    walk(form_.logit, [&](const Expr& read) {
      if (read.op() != Op::kRead || !uses_variable(read, form_.keys.row_variable)) return;
      const int64_t row_count = uses_variable(read, form_.queries.row_variable) ? config_.tile_queries : 1;
      features_.pipelined_input_bytes +=
          static_cast<double>(get_byte_size(context_.graph[read.id()].element, {row_count, form_.keys.rows}));
    });
  }

  /// Returns the instructions of one iteration.
  double count_matmul(const MmaTileConfig& tile, int64_t step_count) {
    const MmaStepCost step = estimate_mma_step(tile);
    const double total_steps = static_cast<double>(step_count) * iterations_;
    features_.shared_cycles += step.shared_cycles * total_steps * subgroup_count_;
    features_.mma_blocks += step.mma_blocks * total_steps * subgroup_count_;
    features_.stalls += step.stalls * total_steps;
    return static_cast<double>(step_count) * step.instructions;
  }

  void count_main_loop(double load_instructions) {
    // A lane holds two scores of each of its rows in a block.
    const InstructionCounts logit = count_instructions(count_ops(form_.logit, form_.keys.row_variable), lane_rows_, 2);
    const double per_score = form_.keys.rows % config_.tile_keys == 0 ? kScoreInstructions : kMaskedScoreInstructions;
    const double softmax_instructions = tiles_.key_blocks * (logit.total + 2 * lane_rows_ * per_score) +
                                        lane_rows_ * (kRowInstructions + 2 * config_.pv_tile.column_blocks);
    const double qk_instructions = count_matmul(config_.qk_tile, config_.qk_steps);
    const double pv_instructions = count_matmul(config_.pv_tile, config_.pv_steps);
    features_.add_code(load_instructions + softmax_instructions + qk_instructions + pv_instructions, iterations_,
                       subgroup_count_);
    features_.stalls += kStallsPerIteration * iterations_ + kEpilogueBarriers;
    features_.barriers = iterations_ + kEpilogueBarriers;

    const bool is_asynchronous = is_copied_asynchronously(form_.queries) && is_copied_asynchronously(form_.keys) &&
                                 is_copied_asynchronously(form_.values);
    // The first tile and the epilogue take one each, and about half of a mask's reads are hidden.
    features_.memory_round_trips =
        2 + (is_asynchronous ? 0 : iterations_ - 1) + (logit.loads > 0 ? iterations_ / 2 : 0);
  }

  void count_epilogue() {
    const auto vectors_per_thread = static_cast<double>(
        ceil_div(config_.tile_queries * config_.tile_channels, int64_t{kEpilogueChannels} * config_.thread_count));
    const InstructionCounts result =
        count_instructions(count_ops(form_.result, form_.channel_variable()), 1, kEpilogueChannels);
    features_.add_code(lane_rows_ * (kPartialRowInstructions + config_.pv_tile.column_blocks) +
                           vectors_per_thread *
                               (kCombineInstructions + kCombineInstructionsPerSplit * tiles_.key_splits + result.total),
                       1, subgroup_count_);
    // Partial outputs are stored in half vectors, and loaded once.
    features_.shared_cycles += 3 * static_cast<double>(config_.partial_outputs.bytes()) / kSharedBytesPerCycle;
    features_.written_bytes =
        static_cast<double>(get_output_bytes()) / static_cast<double>(config_.scheduler.get_group_count());
  }

  const ScheduleContext& context_;
  const AttentionForm& form_;
  const AttentionTiling& tiles_;
  const AttentionConfig config_;
  const double subgroup_count_;
  const double iterations_;
  /// The queries that one lane holds.
  const int lane_rows_;
  CostFeatures features_;
};

}  // namespace

Estimate estimate_attention(const ScheduleContext& context, const AttentionForm& form, const AttentionTiling& tiles) {
  return AttentionEstimator(context, form, tiles).estimate();
}

}  // namespace tflare
