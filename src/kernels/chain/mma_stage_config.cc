#include "kernels/chain/mma_stage_config.h"

#include <algorithm>

#include "kernels/mma/subgroup.h"

namespace tflare {
namespace {

/// K steps are unrolled up to this many instructions; further where a rolled loop would have to divide to find its
/// taps.
constexpr double kUnrolledInstructions = 160;
constexpr double kUnrolledTapInstructions = 480;
/// What those divisions add to a step.
constexpr double kTapDivisionInstructions = 16;
/// The most K steps that a warpgroup takes in one iteration.
constexpr int64_t kMaxWgmmaSteps = 12;
/// One pipeline stage of weights takes at most the shared memory divided by this, and at most kMaxStageBytes.
constexpr int kStagesInSharedMemory = 9;
constexpr int64_t kMaxStageBytes = 16 << 10;
/// An iteration takes some 500 cycles however little it holds, so `wgmma` gets stages for a whole row of a narrow
/// window.
constexpr int64_t kMaxWgmmaStageBytes = 24 << 10;
constexpr int kSynchronousStages = 2;
constexpr int kAsyncStages = 4;
constexpr int kSmallWgmmaStages = 5;
/// Partial sums are fp32, so four fill a vector.
constexpr int kMaxSplitKChannelRun = 4;

struct UnrollLimits {
  int64_t preferred;
  int64_t max;
};

UnrollLimits get_unroll_limits(const Target& target, bool uses_wgmma, double step_instructions) {
  if (uses_wgmma) return {kMaxWgmmaSteps, kMaxWgmmaSteps};
  const int64_t preferred =
      target.compact_code ? 1 : std::max<int64_t>(static_cast<int64_t>(kUnrolledInstructions / step_instructions), 1);
  return {preferred, preferred * 3 / 2};
}

int choose_channel_run(const MmaForm& form, const MmaSplit& split, int cluster_k_split) {
  if (!form.has_packed_weights || form.is_depthwise) return kUnpermutedChannelRun;
  const int max_run = get_max_channel_run(form.mma, split.column_blocks);
  return split.k_split * cluster_k_split > 1 ? std::min(max_run, kMaxSplitKChannelRun) : max_run;
}

bool can_use_wgmma(const ScheduleContext& context, const Chain& chain, const Stage& stage) {
  const MmaForm& form = context.analyses[stage.node].mma_form.value();
  const ChainTensor& input = chain.tiles[stage.inputs[0]];
  // Another MMA stage could not read the planar layout.
  const auto shares_input = [&](const Stage& other) {
    return &other != &stage && context.analyses[other.node].mma_form &&
           std::ranges::contains(other.inputs, stage.inputs[0]);
  };
  // A step's two vectors must be a fixed distance apart: in one tap, or in neighbouring taps of one vector each.
  const int64_t tap_vectors = form.tap_vectors / stage.cluster_k_split / input.channel_chunks;
  const bool has_even_steps =
      tap_vectors % 2 == 0 || (tap_vectors == 1 && !form.window.empty() && form.window.back() % 2 == 0);
  return form.has_packed_weights && form.is_dense() && supports_wgmma(context.target, form.mma.operand) &&
         has_even_steps && input.shared.zero == 0 && chain.footprint.thread_count % kWarpgroupSize == 0 &&
         std::ranges::none_of(chain.stages, shares_input);
}

}  // namespace

RowOrder find_wgmma_row_order(const ScheduleContext& context, const Chain& chain, const Stage& stage) {
  if (!can_use_wgmma(context, chain, stage)) return {};
  const auto& dimensions = std::get<Contraction>(context.graph.nodes[stage.node].form).window_dimensions;
  const ChainTensor& input = chain.tiles[stage.inputs[0]];
  const auto get_stride = [&](size_t axis) {
    return axis >= 1 && axis <= dimensions.size() && input.sampling.empty() ? dimensions[axis - 1].stride : 1;
  };
  const Region& region = stage.computed;
  int64_t last_position = 0;
  bool has_unit_strides = true;
  for (size_t axis = 0; axis + 1 < region.size(); ++axis) {
    last_position = last_position * input.shared.extents[axis] + region[axis].extent - 1;
    has_unit_strides &= get_stride(axis) == 1;
  }
  const RowOrder flat{.row_count = has_unit_strides ? last_position + 1 : 0, .block_pitch = kBlockColumns};

  // Strips need one image, whose rows are at most a block wide.
  if (region.size() != 4 || region[0].extent > 1 || region[2].extent > kBlockColumns || get_stride(2) > 1) return flat;
  const RowOrder strips{.row_count = (region[1].extent - 1) * kBlockColumns + region[2].extent,
                        .block_pitch = get_stride(1) * input.shared.extents[2],
                        .by_strips = true};
  return has_unit_strides && flat.row_count <= strips.row_count ? flat : strips;
}

int64_t count_row_tiles(int64_t row_count, const MmaSplit& split) {
  return round_up(ceil_div(row_count, int64_t{split.row_blocks} * kBlockRows),
                  split.uses_wgmma ? kWarpgroupSubgroups : 1);
}

MmaStageConfig::MmaStageConfig(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                               const MmaSplit& split)
    : form(context.analyses[stage.node].mma_form.value()),
      split(split),
      channel_chunks(chain.tiles[stage.inputs[0]].channel_chunks),
      tap_vectors(form.tap_vectors / stage.cluster_k_split / channel_chunks),
      k_vectors(count_elements(form.window) * tap_vectors),
      column_count(stage.computed.back().extent),
      order(split.uses_wgmma ? find_wgmma_row_order(context, chain, stage)
                             : RowOrder{count_elements(stage.computed) / column_count}),
      warp_tile{.mma = form.mma,
                .row_blocks = split.row_blocks,
                .column_blocks = split.column_blocks,
                .valid_rows = order.row_count,
                .channel_run = choose_channel_run(form, split, stage.cluster_k_split),
                .uses_wgmma = split.uses_wgmma},
      step_cost(form.is_depthwise ? SubgroupMmaTile::estimate_depthwise_step(warp_tile) : estimate_mma_step(warp_tile)),
      split_k(order.row_count, column_count, warp_tile.channel_run, split.k_split, stage.cluster_k_split),
      row_tiles(count_row_tiles(order.row_count, split)),
      column_tiles(column_count / (int64_t{split.column_blocks} * kBlockColumns)),
      k_steps(ceil_div(k_vectors, int64_t{kStepVectors} * split.k_split)) {
  warp_tile.steps_per_iteration = k_steps;
  if (stage.is_pipelined) {
    configure_pipelined_weights(context.target, chain.footprint.thread_count);
  } else {
    configure_resident_weights(context.target);
  }
}

void MmaStageConfig::configure_resident_weights(const Target& target) {
  const auto [preferred, max] = get_unroll_limits(target, split.uses_wgmma, step_cost.instructions);
  if (!form.is_depthwise && k_steps > max)
    choose_unroll(preferred, max, target.compact_code ? 0 : kUnrolledTapInstructions);
  weights = {.column_count = column_count,
             .tile_k_vectors = form.is_depthwise ? ceil_div(k_steps, get_steps_per_weight_vector(form.mma.operand))
                                                 : kStepVectors * k_steps * split.k_split};
}

void MmaStageConfig::configure_pipelined_weights(const Target& target, int thread_count) {
  // All subgroups must reach the pipeline's barriers, so `row_tiles` is padded to one warp tile for each subgroup.
  row_tiles = thread_count / form.mma.get_lane_count() / column_tiles / split.k_split;

  const auto [preferred, max] = get_unroll_limits(target, split.uses_wgmma, step_cost.instructions);
  const int64_t max_stage_bytes = std::min<int64_t>(target.max_shared_bytes / kStagesInSharedMemory,
                                                    split.uses_wgmma ? kMaxWgmmaStageBytes : kMaxStageBytes);
  const int64_t fitting_steps =
      std::max<int64_t>(max_stage_bytes / (column_count * kStepVectors * split.k_split * kVectorBytes), 1);
  choose_unroll(std::min(preferred, fitting_steps), std::min(max, fitting_steps), 0);
  int64_t& steps_per_iteration = warp_tile.steps_per_iteration;
  steps_per_iteration = ceil_div(k_steps, ceil_div(k_steps, steps_per_iteration));
  // Padding steps repeat the last vector, which a `wgmma` descriptor cannot.
  while (split.uses_wgmma && k_steps % steps_per_iteration != 0) --steps_per_iteration;
  k_steps = round_up(k_steps, steps_per_iteration);

  weights = {.column_count = column_count,
             .tile_k_vectors = kStepVectors * steps_per_iteration * split.k_split,
             .channel_chunks = channel_chunks};
  const int64_t tiles_per_chunk = k_steps / steps_per_iteration;
  int stage_count = !target.async_copy                                                ? kSynchronousStages
                    : split.uses_wgmma && weights.get_stage_bytes() <= kMaxStageBytes ? kSmallWgmmaStages
                                                                                      : kAsyncStages;
  // A channel chunk's input is loaded with its first K tile, over that of the block before last.
  if (channel_chunks > 1) stage_count = static_cast<int>(std::min<int64_t>(stage_count, tiles_per_chunk + 1));
  weights.pipeline = PipelineConfig::create(channel_chunks * tiles_per_chunk, stage_count, split.uses_wgmma);
}

void MmaStageConfig::choose_unroll(int64_t preferred, int64_t max, double max_tap_instructions) {
  const bool has_taps = count_elements(form.window) > 1;
  const int64_t vectors_per_step = int64_t{kStepVectors} * split.k_split;
  const bool has_whole_taps = tap_vectors % vectors_per_step == 0;
  if (has_taps && !has_whole_taps) {
    if (static_cast<double>(k_steps) * step_cost.instructions <= max_tap_instructions) return;
    step_cost.instructions += kTapDivisionInstructions;
  }
  int64_t& steps_per_iteration = warp_tile.steps_per_iteration = preferred;
  if (!has_taps || !has_whole_taps) return;
  // An iteration is a row of the window, or else an even fraction of a tap.
  const int64_t steps_per_tap = tap_vectors / vectors_per_step;
  if (steps_per_tap * form.window.back() <= max) {
    steps_per_iteration = steps_per_tap * form.window.back();
  } else {
    while (steps_per_tap % steps_per_iteration != 0) --steps_per_iteration;
  }
}

Layout MmaStageConfig::get_wgmma_input_layout(const ChainTensor& input) const {
  const auto get_position = [&](int64_t row) { return row / kBlockColumns * order.block_pitch + row % kBlockColumns; };
  // The padding rows read this far past the input's tile.
  const int64_t padding_positions =
      get_position(row_tiles * split.row_blocks * kBlockRows - 1) - get_position(order.row_count - 1);
  // Eight neighbouring threads copy eight vectors of one position, or compute four vectors of each of two.
  const bool is_copied_by_position =
      input.producer < 0 && input.shared.extents.back() >= kBankVectors * get_vector_width(input.element);
  return Layout::planar(input.element, input.shared.extents, padding_positions, is_copied_by_position ? 1 : 2);
}

}  // namespace tflare
