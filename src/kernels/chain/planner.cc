// Infers the regions and the shared-memory layouts of a chain, for one choice of tile.
#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "kernels/chain/chain.h"
#include "kernels/chain/mma_stage.h"

namespace tflare {
namespace {

/// An input that is no MMA operand is staged in shared memory if it takes at most this fraction of it, and if its tile
/// has at most kMaxOverfetch elements for each that is read. Aligning it to vectors may add kAlignmentSlack more.
constexpr int kStagedInputsInSharedMemory = 6;
constexpr int64_t kMaxOverfetch = 4;
constexpr int64_t kAlignmentSlack = 64;
/// A pipeline of weights takes at least the shared memory divided by this.
constexpr int kPipelinesInSharedMemory = 8;
/// With fewer taps, a channel chunk has too little work to hide the next one's load.
constexpr int64_t kMinTapsForChannelChunks = 3;

/// The same coordinates for every group: all that any of them covers.
Span cover_all_groups(const Span& span, const Shape& grid) {
  if (span.grid_axis < 0) return span;
  return {.begin = span.begin, .extent = span.extent + span.step * (grid[span.grid_axis] - 1)};
}

Span clip_span(const Span& span, int64_t extent) {
  if (span.grid_axis >= 0) return span.extent < extent ? span : Span{.extent = extent};
  const int64_t begin = std::clamp<int64_t>(span.begin, 0, extent - 1);
  return {.begin = begin, .extent = std::clamp(span.begin + span.extent, begin + 1, extent) - begin};
}

Span unite_spans(Span a, Span b, const Shape& grid) {
  if (a.extent == 0) return b;
  if (a.grid_axis != b.grid_axis || a.step != b.step) {
    a = cover_all_groups(a, grid);
    b = cover_all_groups(b, grid);
  }
  const int64_t begin = std::min(a.begin, b.begin);
  return {a.grid_axis, a.step, begin, std::max(a.begin + a.extent, b.begin + b.extent) - begin};
}

bool align_span(Span& span, int64_t alignment) {
  if (span.step % alignment != 0) return false;
  const int64_t begin = floor_div(span.begin, alignment) * alignment;
  span.extent = round_up(span.begin + span.extent - begin, alignment);
  span.begin = begin;
  return true;
}

}  // namespace

Shape get_extents(const Region& region) {
  Shape extents;
  for (const Span& span : region) extents.push_back(span.extent);
  return extents;
}

int64_t count_elements(const Region& region) {
  double count = 1;
  for (const Span& span : region) count *= static_cast<double>(span.extent);
  return static_cast<int64_t>(std::min(count, 0x1p50));
}

ChainPlanner::ChainPlanner(const ScheduleContext& context, int first_node, int node_count) : context_(context) {
  const int end = first_node + node_count;
  for (int index = first_node; index < end; ++index) {
    Stage& stage = chain_.stages.emplace_back(Stage{.node = index});
    connect_inputs(stage);
    const TensorId output = context.graph.nodes[index].output;
    const std::vector<int>& readers = context.uses.consumers[output];
    stage.output = find_or_add_tile(output);
    ChainTensor& tile = chain_.tiles[stage.output];
    tile.producer = index - first_node;
    tile.in_shared = std::ranges::any_of(readers, [&](int reader) { return reader < end; });
    tile.exported =
        context.uses.is_output[output] || std::ranges::any_of(readers, [&](int reader) { return reader >= end; });
    is_possible_ &= !context.analyses[index].is_alias && (tile.in_shared || index + 1 == end);
  }

  std::set<TensorId> bound;
  for (size_t i = 0; i < chain_.tiles.size(); ++i) {
    const ChainTensor& tile = chain_.tiles[i];
    const TensorInfo& info = context.graph[tile.tensor];
    if (tile.producer >= 0 && !tile.exported) continue;
    bound.insert(info.data ? -1 : context.placements[tile.tensor].root);
    chain_.footprint.unique_bytes += get_byte_size(layouts_[i].element, info.shape);
  }
  for (const Stage& stage : chain_.stages) {
    if (context.analyses[stage.node].checks_overflow) bound.insert(context.graph.status);
    if (const auto& form = context.analyses[stage.node].mma_form; form && form->has_packed_weights) {
      bound.insert(-1);
      const TensorId weights = std::get<Contraction>(context.graph.nodes[stage.node].form).weights;
      chain_.footprint.unique_bytes += get_byte_size(form->mma.operand, context.graph[weights].shape);
    }
  }
  is_possible_ &= node_count == 1 || std::ssize(bound) <= context.target.max_bindings;
}

int ChainPlanner::find_or_add_tile(TensorId tensor) {
  const auto found = std::ranges::find(chain_.tiles, tensor, &ChainTensor::tensor);
  if (found != chain_.tiles.end()) return static_cast<int>(found - chain_.tiles.begin());
  layouts_.push_back(context_.get_layout(tensor));
  chain_.tiles.push_back({.tensor = tensor, .element = layouts_.back().element});
  return static_cast<int>(chain_.tiles.size()) - 1;
}

void ChainPlanner::connect_inputs(Stage& stage) {
  const NodeAnalysis& analysis = context_.analyses[stage.node];
  for (const Dependence& dependence : analysis.dependences) {
    const size_t known = chain_.tiles.size();
    ChainTensor& tile = chain_.tiles[stage.inputs.emplace_back(find_or_add_tile(dependence.tensor))];
    tile.sampling.clear();
    if (!dependence.is_operand) continue;
    const MmaForm& form = analysis.mma_form.value();
    is_possible_ &= tile.element == form.mma.operand || (tile.producer < 0 && !tile.is_operand);
    tile.element = form.mma.operand;
    tile.is_operand = true;
    const auto& window_dimensions = std::get<Contraction>(context_.graph.nodes[stage.node].form).window_dimensions;
    const bool is_strided_pointwise =
        count_elements(form.window) == 1 &&
        std::ranges::any_of(window_dimensions, [](const WindowDimension& x) { return x.stride > 1; }) &&
        std::ranges::all_of(window_dimensions, [](const WindowDimension& x) { return x.pad == 0; });
    if (is_strided_pointwise && chain_.tiles.size() > known) {
      tile.sampling.assign(dependence.axes.size(), 1);
      for (size_t axis = 0; axis < window_dimensions.size(); ++axis)
        tile.sampling[axis + 1] = window_dimensions[axis].stride;
    }
  }
}

/// The extents that the tensor's producer computes: with the padding of its layout, and in whole MMA atoms.
Shape ChainPlanner::get_covered_shape(const ChainTensor& tile) const {
  Shape shape = tile.exported ? context_.placements[tile.tensor].layout.extents : context_.graph[tile.tensor].shape;
  if (const auto& form = context_.analyses[chain_.stages[tile.producer].node].mma_form)
    shape.back() = round_up(shape.back(), int64_t{kBlockColumns} * form->mma.get_atom_column_blocks());
  return shape;
}

/// Bounds inference for one input: extends its region by the image of the reader's region under the affine access. A
/// span follows at most one axis of the grid; along any other, it covers what all work groups read.
void ChainPlanner::extend_region(const Stage& reader, const Dependence& dependence, ChainTensor& tile) const {
  const Shape& shape = context_.graph[tile.tensor].shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const AffineAccess& access = dependence.axes[axis];
    Span required{.begin = access.offset.low, .extent = access.offset.high - access.offset.low + 1};
    for (size_t from = 0; from < access.slopes.size(); ++from) {
      if (access.slopes[from] == 0) continue;
      const int64_t slope = access.slopes[from] / (tile.sampling.empty() ? 1 : tile.sampling[axis]);
      const Span source = required.grid_axis < 0 ? reader.computed[from]
                                                 : cover_all_groups(reader.computed[from], chain_.scheduler.grid);
      if (source.grid_axis >= 0)
        std::tie(required.grid_axis, required.step) = std::pair(source.grid_axis, source.step * slope);
      required.begin += source.begin * slope;
      required.extent += (source.extent - 1) * slope;
    }
    if (dependence.is_operand && reader.cluster_k_split > 1 && axis + 1 == shape.size()) {
      const int64_t split_channels = shape[axis] / reader.cluster_k_split;
      required = {static_cast<int>(chain_.scheduler.grid.size()) - 1, split_channels, 0, split_channels};
    }
    // Only MMA operands are read without masks.
    if (!dependence.is_operand && (required.grid_axis < 0 || required.extent > 2 * shape[axis]))
      required = clip_span(required, shape[axis]);
    tile.region[axis] = unite_spans(tile.region[axis], required, chain_.scheduler.grid);
  }
}

/// Completes the region of a tile that a stage computes, once all its readers have extended it.
bool ChainPlanner::finalize_region(ChainTensor& tile) const {
  const std::optional<MmaForm>& form = context_.analyses[chain_.stages[tile.producer].node].mma_form;
  if (tile.exported) {
    const Shape& extents = context_.placements[tile.tensor].layout.extents;
    // Every element needs an owner, so the steps of the work groups must tile each axis, along distinct grid axes.
    uint32_t grid_axes = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      Span& span = tile.region[axis];
      if (span.grid_axis >= 0) {
        if (span.step * chain_.scheduler.grid[span.grid_axis] < extents[axis] || (grid_axes >> span.grid_axis & 1) != 0)
          return false;
        grid_axes |= 1U << span.grid_axis;
      }
      span = unite_spans(span, {span.grid_axis, span.step, 0, span.grid_axis >= 0 ? span.step : extents[axis]},
                         chain_.scheduler.grid);
    }
  }
  Span& last = tile.region.back();
  if (form && !align_span(last, form->get_channel_alignment())) return false;
  if (tile.is_operand) return align_span(last, get_vector_width(tile.element));
  if (tile.in_shared && last.extent > get_vector_width(tile.element)) align_span(last, get_vector_width(tile.element));
  return true;
}

/// Decides which inputs go through shared memory, and so each stage's level.
void ChainPlanner::assign_levels() {
  const auto stage_if_small = [&](ChainTensor& tile) {
    if (tile.producer >= 0 || tile.in_shared || tile.element == DataType::kI4) return;
    Region region = tile.region;
    const int64_t unaligned_count = count_elements(region);
    if (!align_span(region.back(), get_vector_width(tile.element))) return;
    const int64_t bytes = count_elements(region) * get_bit_width(tile.element) / 8;
    if (bytes > context_.target.max_shared_bytes / kStagedInputsInSharedMemory ||
        count_elements(region) > kMaxOverfetch * unaligned_count + kAlignmentSlack)
      return;
    tile.region = std::move(region);
    tile.in_shared = true;
  };
  const auto for_each_input = [&](const Stage& stage, bool constants, const auto& action) {
    const std::vector<Dependence>& dependences = context_.analyses[stage.node].dependences;
    for (size_t i = 0; i < dependences.size(); ++i) {
      ChainTensor& tile = chain_.tiles[stage.inputs[i]];
      const bool is_dense =
          count_elements(tile.region) <= kMaxOverfetch * count_elements(stage.computed) * dependences[i].read_count;
      if (context_.graph[tile.tensor].data.has_value() == constants && is_dense) action(tile);
    }
  };
  const auto compute_level = [&](const Stage& stage) {
    int level = context_.analyses[stage.node].mma_form ? 1 : 0;
    for (const int input : stage.inputs) {
      const ChainTensor& tile = chain_.tiles[input];
      if (tile.in_shared) level = std::max(level, tile.producer < 0 ? 1 : chain_.stages[tile.producer].level + 1);
    }
    return level;
  };
  // What later levels read is fetched with the rest at the start, not in a round trip of its own.
  for (const bool constants : {false, true}) {
    for (Stage& stage : chain_.stages) {
      stage.level = compute_level(stage);
      if (stage.level > 0) for_each_input(stage, constants, stage_if_small);
    }
  }
  for (Stage& stage : chain_.stages) stage.level = compute_level(stage);
}

/// `ldmatrix` reads eight neighbouring positions at once. Where they wrap to the next row of a tile with a halo, the
/// row pitch is padded so that they stay free of bank conflicts.
Layout ChainPlanner::choose_shared_layout(size_t index) const {
  const ChainTensor& tile = chain_.tiles[index];
  Shape extents = get_extents(tile.region);
  extents.back() /= tile.channel_chunks;
  Layout layout = Layout::bank_padded(tile.element, extents, context_.graph[tile.tensor].zero);
  const size_t rank = tile.region.size();
  const auto reader = std::ranges::find_if(chain_.stages, [&](const Stage& stage) {
    return context_.analyses[stage.node].mma_form && stage.inputs[0] == index;
  });
  if (rank != 4 || reader == chain_.stages.end()) return layout;
  const int64_t unpadded_pitch = reader->computed[2].extent * layout.strides[2];
  layout.strides[1] += floor_mod(unpadded_pitch - layout.strides[1], kBankVectors * get_vector_width(tile.element));
  layout.strides[0] = layout.strides[1] * layout.extents[1];
  return layout;
}

bool ChainPlanner::infer_regions(const Shape& size, int cluster) {
  for (ChainTensor& tile : chain_.tiles) {
    tile.region.assign(context_.graph[tile.tensor].shape.size(), {});
    if (tile.producer < 0) tile.in_shared = tile.is_operand;
  }
  ChainTensor& last = chain_.tiles[chain_.stages.back().output];
  chain_.scheduler.grid = get_covered_shape(last);
  for (int axis = 0; axis < std::ssize(size); ++axis) {
    const int64_t extent =
        std::exchange(chain_.scheduler.grid[axis], ceil_div(chain_.scheduler.grid[axis], size[axis]));
    last.region[axis] =
        chain_.scheduler.grid[axis] == 1 ? Span{.extent = extent} : Span{axis, size[axis], 0, size[axis]};
  }
  chain_.scheduler.grid.push_back(cluster);
  chain_.stages.back().cluster_k_split = chain_.footprint.cluster_size = cluster;
  chain_.footprint.group_count = count_elements(chain_.scheduler.grid);

  for (Stage& stage : std::views::reverse(chain_.stages)) {
    ChainTensor& tile = chain_.tiles[stage.output];
    if (!finalize_region(tile) || count_elements(tile.region) > context_.target.max_shared_bytes + kMaxTileElements)
      return false;
    const NodeAnalysis& analysis = context_.analyses[stage.node];
    Shape shape = get_covered_shape(tile);
    if (!analysis.mma_form) shape.back() = round_up(shape.back(), get_vector_width(tile.element));
    stage.computed = tile.region;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (tile.region[axis].grid_axis < 0) stage.computed[axis] = clip_span(tile.region[axis], shape[axis]);
    }
    if (analysis.mma_form && !fits_mma_stage(context_, stage)) return false;
    for (size_t i = 0; i < analysis.dependences.size(); ++i)
      extend_region(stage, analysis.dependences[i], chain_.tiles[stage.inputs[i]]);
  }
  for (ChainTensor& tile : chain_.tiles) {
    if (tile.producer < 0 && tile.is_operand && !align_span(tile.region.back(), get_vector_width(tile.element)))
      return false;
  }
  assign_levels();

  return true;
}

/// A pipelined convolution whose input is in global memory loads that in chunks of channels, each with all its taps.
int ChainPlanner::count_channel_chunks(const Stage& stage) const {
  const ChainTensor& input = chain_.tiles[stage.inputs[0]];
  int64_t readers = 0;
  for (const Stage& other : chain_.stages) readers += std::ranges::count(other.inputs, stage.inputs[0]);
  if (input.producer >= 0 || readers > 1 ||
      count_elements(context_.analyses[stage.node].mma_form.value().window) < kMinTapsForChannelChunks)
    return 1;
  const int64_t channels = context_.graph[input.tensor].shape.back() / stage.cluster_k_split;
  const int64_t positions = count_elements(input.region) / input.region.back().extent;
  for (const int64_t vectors : {8, 4, 2}) {
    const int64_t chunk_channels = vectors * get_vector_width(input.element);
    const bool fits = 2 * positions * (vectors + 1) * kVectorBytes <= context_.target.max_shared_bytes / 2;
    if (fits && channels % chunk_channels == 0) return static_cast<int>(channels / chunk_channels);
  }
  return 1;
}

bool ChainPlanner::plan_shared_memory(bool is_pipelined) {
  for (ChainTensor& tile : chain_.tiles) tile.channel_chunks = 1;
  int64_t weight_bytes = 0;
  for (Stage& stage : chain_.stages) {
    stage.is_pipelined = is_pipelined && is_worth_pipelining(context_, stage);
    weight_bytes += stage.is_pipelined ? context_.target.max_shared_bytes / kPipelinesInSharedMemory
                                       : get_dense_weight_bytes(context_, stage);
    if (stage.is_pipelined) chain_.tiles[stage.inputs[0]].channel_chunks = count_channel_chunks(stage);
  }
  if (weight_bytes > context_.target.max_shared_bytes ||
      (is_pipelined && std::ranges::none_of(chain_.stages, &Stage::is_pipelined)))
    return false;
  tile_bytes_ = 0;
  for (size_t i = 0; i < chain_.tiles.size(); ++i) {
    ChainTensor& tile = chain_.tiles[i];
    if (!tile.in_shared) continue;
    if (count_elements(tile.region) / tile.channel_chunks > context_.target.max_shared_bytes) return false;
    tile.shared = choose_shared_layout(i);
    tile_bytes_ += tile.get_buffer_count() * round_up(tile.shared.bytes(), kVectorBytes);
  }
  return tile_bytes_ + weight_bytes <= context_.target.max_shared_bytes;
}

Layout Chain::get_shared_layout(const ScheduleContext& context, size_t tile_index) const {
  for (const Stage& stage : stages) {
    const auto* split = std::get_if<MmaSplit>(&stage.split);
    if (split != nullptr && split->uses_wgmma && stage.inputs[0] == tile_index)
      return MmaStageConfig(context, *this, stage, *split).get_wgmma_input_layout(tiles[tile_index]);
  }
  return tiles[tile_index].shared;
}

}  // namespace tflare
