#include "kernels/analysis/mma_form.h"

#include <numeric>

#include "graph/passes/precision.h"
#include "graph/value_range.h"

namespace tflare {
namespace {

using enum DataType;

/// Without an MMA atom, a contraction of fewer rows would leave most of a warp tile idle.
constexpr int64_t kMinSimtRows = 4;
/// See MmaTraits::has_bounded_weights.
constexpr float kWeightBound = 0x1p11F;

std::optional<DataType> choose_operand_type(const Graph& graph, const Contraction& contraction, Precision precision) {
  const DataType input = graph[contraction.input].element;
  const DataType weights = graph[contraction.weights].element;
  if (is_float(input) || is_float(weights)) {
    const bool uses_fp16 = precision == Precision::kFp16 && !contraction.requires_fp32 &&
                           is_fp16_operand(graph, contraction.input) && is_fp16_operand(graph, contraction.weights);
    return uses_fp16 ? kF16 : kF32;
  }
  if (input == kI8 && (weights == kI8 || weights == kI4)) return kI8;
  return std::nullopt;
}

MmaTraits choose_traits(const Target& target, DataType operand, const TensorInfo& weights) {
  MmaTraits mma = select_mma(target, operand);
  mma.weights_fit_tf32 = get_bit_width(weights.element) <= 8 || weights.element == kF16;
  if (operand == kF32 && mma.atom != nullptr && weights.data && is_float(weights.element)) {
    mma.has_bounded_weights = find_max_magnitude(weights) < kWeightBound;
    mma.weights_fit_tf32 &= mma.has_bounded_weights;
  }
  return mma;
}

/// Only a chain can compute a grouped convolution, so one block's weights and one window of its input must fit.
bool fits_shared_memory(const MmaForm& form, const Contraction& contraction, const Target& target) {
  int64_t window_positions = 1;
  for (size_t axis = 0; axis < form.window.size(); ++axis)
    window_positions *= (form.window[axis] - 1) * contraction.window_dimensions[axis].dilation + 1;
  const int64_t vector_count =
      form.group_block_channels * kStepVectors * form.get_k_steps() + window_positions * (form.tap_vectors + 1);
  return vector_count <= target.max_shared_bytes / 2 / kVectorBytes;
}

std::optional<MmaForm> complete_grouped_form(MmaForm form, const Graph& graph, const Node& node, const Target& target) {
  const auto& contraction = std::get<Contraction>(node.form);
  const TensorInfo& weights = graph[contraction.weights];
  const int64_t group_channels = weights.shape.back();
  const int64_t width = get_vector_width(form.mma.operand);
  form.group_block_channels = std::lcm(group_channels, std::max(form.get_channel_alignment(), width));
  form.tap_vectors = form.group_block_channels / width;
  // The zero weights between groups would spread one group's infinity or NaN to its neighbours, so fp32 has none.
  const bool allows_padding = form.mma.atom != nullptr && form.mma.operand != kF32;
  const bool is_valid = weights.element != kI4 && fits_shared_memory(form, contraction, target) &&
                        graph[node.output].shape.back() % form.group_block_channels == 0 &&
                        (allows_padding || form.group_block_channels == group_channels);
  return is_valid ? std::optional(form) : std::nullopt;
}

}  // namespace

std::optional<MmaForm> find_mma_form(const Graph& graph, const Node& node, const Target& target, Precision precision) {
  const auto* contraction = std::get_if<Contraction>(&node.form);
  if (contraction == nullptr) return std::nullopt;
  const TensorInfo& weights = graph[contraction->weights];
  const int64_t input_channels = graph[contraction->input].shape.back();
  const Shape& shape = graph[node.output].shape;
  const int64_t window_rank = std::ssize(contraction->window_dimensions);

  const bool has_packed_weights = weights.data && weights.shape.size() == window_rank + 2;
  if (!has_packed_weights && (window_rank > 0 || weights.zero != 0)) return std::nullopt;
  const std::optional<DataType> operand = choose_operand_type(graph, *contraction, precision);
  if (!operand || (contraction->groups > 1 && shape.back() != input_channels)) return std::nullopt;

  MmaForm form{.mma = choose_traits(target, *operand, weights),
               .is_depthwise = contraction->groups > 1 && weights.shape.back() == 1,
               .has_packed_weights = has_packed_weights,
               .window = Shape(weights.shape.begin() + 1, weights.shape.begin() + 1 + window_rank)};
  if (form.is_depthwise) return *operand != kF32 && form.mma.can_build_fragments() ? std::optional(form) : std::nullopt;
  if (form.mma.atom == nullptr && count_elements(shape) < kMinSimtRows * shape.back()) return std::nullopt;
  if (contraction->groups > 1) return complete_grouped_form(form, graph, node, target);
  // Packed weights are zero past K, and so cancel whatever a step's second vector reads.
  form.tap_vectors =
      round_up(ceil_div(input_channels, get_vector_width(*operand)), has_packed_weights ? 1 : kStepVectors);
  return form;
}

}  // namespace tflare
