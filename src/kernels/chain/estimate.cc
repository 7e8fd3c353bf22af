// Chooses how the threads share each stage of a chain, and counts what one work group then does.
#include <algorithm>
#include <cmath>

#include "ir/shared_allocator.h"
#include "kernels/chain/chain.h"
#include "kernels/chain/mma_stage.h"
#include "kernels/chain/simt_stage.h"

namespace tflare {
namespace {

constexpr int kMinRegisters = 64;
// Instruction counts, rounded from the assembled kernels.
constexpr double kPrologueInstructions = 16;
constexpr double kConstantTileInstructions = 10;
/// For each vector of an input tile: copied as it is, and converted on the way.
constexpr double kCopyInstructions = 20;
constexpr double kConvertInstructions = 50;
/// A thread has this many synchronous loads in flight.
constexpr double kLoadsPerRoundTrip = 4;

/// Makes the allocations of `emit_chain` in its order: tiles, weights, and then the stages' scratch buffers.
int64_t count_shared_bytes(const ScheduleContext& context, const Chain& chain, std::span<const StageEstimate> stages) {
  SharedAllocator allocator(chain.footprint.cluster_size);
  for (size_t i = 0; i < chain.tiles.size(); ++i) {
    if (!chain.tiles[i].in_shared) continue;
    const int64_t bytes = chain.get_shared_layout(context, i).bytes();
    for (int buffer = 0; buffer < chain.tiles[i].get_buffer_count(); ++buffer) allocator.allocate(bytes);
  }
  for (const StageEstimate& stage : stages) {
    if (stage.weight_bytes > 0) allocator.allocate(stage.weight_bytes, kLineBytes);
  }
  for (const StageEstimate& stage : stages) {
    if (stage.scratch_bytes > 0) allocator.allocate(stage.scratch_bytes);
  }
  return allocator.get_peak_bytes();
}

}  // namespace

const Chain* ChainPlanner::choose_splits(int threads) {
  Footprint& footprint = chain_.footprint;
  footprint.thread_count = threads;
  footprint.register_count = kMinRegisters;
  footprint.shared_bytes = tile_bytes_;
  const CostModel cost(context_.target, footprint);
  CostFeatures& features = chain_.features = {.memory_round_trips = 1};
  features.add_code(kPrologueInstructions, 1, static_cast<double>(threads) / context_.target.subgroup_size);

  std::vector<StageEstimate> estimates;
  estimates.reserve(chain_.stages.size());
  for (Stage& stage : chain_.stages) {
    const std::optional<StageEstimate> estimate = context_.analyses[stage.node].mma_form
                                                      ? choose_mma_split(context_, chain_, stage, cost)
                                                      : choose_simt_split(context_, chain_, stage, cost);
    if (!estimate) return nullptr;
    estimates.push_back(*estimate);
    stage.split = estimate->split;
    features += estimate->features;
    footprint.register_count = std::max(footprint.register_count, estimate->register_count);
    count_global_reads(stage);
  }
  footprint.shared_bytes = count_shared_bytes(context_, chain_, estimates);
  features.barriers += std::ranges::max_element(chain_.stages, {}, &Stage::level)->level;
  if (std::ranges::any_of(chain_.stages, [&](const Stage& stage) { return chain_.needs_clearing(stage); }))
    features.barriers += 1;
  for (size_t i = 0; i < chain_.tiles.size(); ++i) count_tile_traffic(i);
  return &chain_;
}

/// Counts the inputs that a stage reads straight from global memory.
void ChainPlanner::count_global_reads(const Stage& stage) {
  const std::vector<Dependence>& dependences = context_.analyses[stage.node].dependences;
  bool reads_global = false;
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const ChainTensor& tile = chain_.tiles[stage.inputs[i]];
    if (tile.in_shared) continue;
    reads_global = true;
    const int64_t read_count =
        std::min(count_elements(tile.region), count_elements(stage.computed) * dependences[i].read_count);
    chain_.features.read_bytes += static_cast<double>(read_count) * get_bit_width(tile.element) / 8;
  }
  if (reads_global && stage.level > 0) chain_.features.memory_round_trips += 1;
}

/// Counts the stores of an exported tile, and the load of an input to shared memory.
void ChainPlanner::count_tile_traffic(size_t tile_index) {
  const ChainTensor& tile = chain_.tiles[tile_index];
  const Footprint& footprint = chain_.footprint;
  CostFeatures& features = chain_.features;
  if (tile.exported) {
    features.written_bytes += static_cast<double>(get_byte_size(tile.element, layouts_[tile_index].extents)) /
                              static_cast<double>(footprint.group_count);
  }
  if (tile.producer >= 0 || !tile.in_shared) return;

  const int subgroup_size = context_.target.subgroup_size;
  const double bytes = static_cast<double>(count_elements(tile.region)) * get_bit_width(tile.element) / 8;
  features.shared_cycles += bytes / kSharedBytesPerCycle;
  if (context_.graph[tile.tensor].data) {
    features.prefetched_bytes += bytes;
    features.issued_instructions += kConstantTileInstructions * footprint.thread_count / subgroup_size;
    return;
  }
  const bool is_verbatim = copies_verbatim(layouts_[tile_index], tile.element);
  const double chunk_bytes = bytes / tile.channel_chunks;
  const double chunk_vectors = chunk_bytes / kVectorBytes;
  const double vectors_per_thread = std::ceil(chunk_vectors / footprint.thread_count);
  features.read_bytes += chunk_bytes;
  features.pipelined_input_bytes += bytes - chunk_bytes;
  features.add_code(is_verbatim ? kCopyInstructions : kConvertInstructions, vectors_per_thread * tile.channel_chunks,
                    std::ceil(chunk_vectors / subgroup_size) / vectors_per_thread);
  if (!is_verbatim || !context_.target.async_copy)
    features.memory_round_trips += std::ceil(vectors_per_thread / kLoadsPerRoundTrip) * tile.channel_chunks - 1;
}

}  // namespace tflare
