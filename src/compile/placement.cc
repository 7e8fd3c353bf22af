#include "compile/placement.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace tflare {
namespace {

/// Rows are padded to whole vectors only if that leaves them no more than this many times as long.
constexpr int64_t kMaxPadding = 3;

bool should_pad_rows(const Graph& graph, const Uses& uses, const Node& node) {
  const TensorInfo& info = graph[node.output];
  if (get_vector_width(info.element) > kMaxPadding * info.shape.back()) return false;
  const auto is_contraction = [](const Node& other) { return std::holds_alternative<Contraction>(other.form); };
  return is_contraction(node) || std::ranges::any_of(uses.consumers[node.output],
                                                     [&](int reader) { return is_contraction(graph.nodes[reader]); });
}

}  // namespace

std::vector<Placement> place_tensors(Graph& graph, const Target& target) {
  const Uses uses(graph);
  std::vector<Placement> placements(graph.tensors.size());
  const auto place_densely = [&](TensorId id) {
    placements[id] = {id, Layout::dense(graph[id].element, graph[id].shape, graph[id].zero)};
  };
  std::ranges::for_each(graph.inputs, place_densely);
  std::ranges::for_each(graph.outputs, place_densely);
  if (graph.status >= 0) place_densely(graph.status);
  for (const Assertion& assertion : graph.assertions) {
    place_densely(assertion.tensor);
    placements[assertion.tensor].root = graph.status;
    placements[assertion.tensor].layout.offset = assertion.status_word;
  }

  for (Node& node : std::views::reverse(graph.nodes)) {
    const TensorInfo& info = graph[node.output];
    const auto* concat = std::get_if<Concat>(&node.form);
    const auto* reshape = std::get_if<Reshape>(&node.form);
    std::vector<TensorId> inputs = concat != nullptr ? concat->inputs : std::vector<TensorId>();
    if (reshape != nullptr) inputs = {reshape->input};

    Placement& output_placement = placements[node.output];
    if (output_placement.root < 0) {
      place_densely(node.output);
      if (inputs.empty() && should_pad_rows(graph, uses, node)) {
        output_placement.layout = Layout::padded(info.element, info.shape, info.zero);
      } else if (inputs.empty() && target.tensor_storage == Storage::kSingleTexture2d && info.shape.back() == 3) {
        Shape texels = info.shape;
        texels.back() = 4;
        output_placement.layout = Layout::dense(info.element, texels, info.zero);
      }
    }
    if (inputs.empty()) continue;

    const auto can_move = [&](TensorId input) {
      const bool widens = graph[input].element == DataType::kF16 && info.element == DataType::kF32;
      return uses.producer[input] >= 0 && placements[input].root < 0 &&
             (graph[input].element == info.element || widens);
    };
    if (!std::ranges::all_of(inputs, can_move) || std::set(inputs.begin(), inputs.end()).size() < inputs.size() ||
        (reshape != nullptr && !output_placement.layout.is_dense())) {
      node.form = {};
      continue;
    }
    int64_t offset = output_placement.layout.offset;
    for (const TensorId input : inputs) {
      const Shape& shape = graph[input].shape;
      graph.tensors[input].element = info.element;
      placements[input] = {
          output_placement.root,
          {info.element, shape, concat != nullptr ? output_placement.layout.strides : compute_dense_strides(shape),
           offset, info.zero}};
      if (concat != nullptr) offset += shape[concat->axis] * output_placement.layout.strides[concat->axis];
    }
  }
  return placements;
}

}  // namespace tflare
