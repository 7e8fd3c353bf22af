#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/status_words.h"
#include "graph/passes/rewrite.h"

namespace tflare {

Uses::Uses(const Graph& graph)
    : producer(graph.tensors.size(), -1), consumers(graph.tensors.size()), is_output(graph.tensors.size()) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    producer[graph.nodes[index].output] = index;
    for (const TensorId input : graph.nodes[index].inputs()) consumers[input].push_back(index);
  }
  for (const TensorId output : graph.get_results()) is_output[output] = true;
}

void order_nodes(Graph& graph) {
  std::vector<int> producer(graph.tensors.size(), -1);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) producer[graph.nodes[index].output] = index;

  // A depth-first search from the outputs that lists nodes in post-order. It accepts nodes in any order, so that passes
  // can append theirs. `inputs` is visited from the back.
  std::vector<std::vector<TensorId>> inputs(graph.tensors.size());
  for (const Node& node : graph.nodes) inputs[node.output] = node.inputs();
  const auto list_post_order = [&](std::vector<TensorId> stack) {
    enum class VisitState : uint8_t { kUnvisited, kInProgress, kDone };
    std::vector<VisitState> states(graph.tensors.size());
    std::vector<TensorId> order;
    while (!stack.empty()) {
      const TensorId tensor = stack.back();
      if (states[tensor] == VisitState::kUnvisited && producer[tensor] >= 0) {
        states[tensor] = VisitState::kInProgress;
        stack.append_range(inputs[tensor]);
        continue;
      }
      if (states[tensor] == VisitState::kInProgress) order.push_back(tensor);
      states[tensor] = VisitState::kDone;
      stack.pop_back();
    }
    return order;
  };

  std::vector<int> depth(graph.tensors.size());
  const auto is_deeper = [&](TensorId a, TensorId b) { return depth[a] > depth[b]; };
  for (const TensorId tensor : list_post_order(graph.get_results())) {
    std::stable_sort(inputs[tensor].begin(), inputs[tensor].end(), is_deeper);
    depth[tensor] = 1 + (inputs[tensor].empty() ? 0 : depth[inputs[tensor].front()]);
  }
  std::vector<TensorId> outputs = graph.outputs;
  std::stable_sort(outputs.rbegin(), outputs.rend(), is_deeper);
  // Assertions are listed last, so that none separates two nodes that could be fused.
  outputs.insert_range(outputs.begin(), graph.assertions | std::views::transform(&Assertion::tensor));

  std::vector<Node> nodes;
  for (const TensorId tensor : list_post_order(outputs)) nodes.push_back(std::move(graph.nodes[producer[tensor]]));
  graph.nodes = std::move(nodes);
}

void separate_outputs(Graph& graph) {
  std::vector<int> producer = Uses(graph).producer;
  const auto separate_output = [&](TensorId& output) {
    const TensorId source = output;
    if (std::exchange(producer[source], -1) >= 0) return;
    output = graph.add_tensor({TensorType(graph[source])});
    if (count_elements(graph[source].shape) == 0) return;
    graph.nodes.push_back({.output = output, .value = graph.read(source, make_axis_variables(graph[source].shape))});
  };
  std::ranges::for_each(graph.outputs, separate_output);
  std::ranges::for_each(graph.assertions, separate_output, &Assertion::tensor);
}

void add_status_tensor(Graph& graph) {
  std::map<std::pair<std::vector<int>, std::string>, int> words;
  for (Assertion& assertion : graph.assertions) {
    const int next_word = kFirstAssertionStatusWord + static_cast<int>(words.size());
    assertion.status_word = words.try_emplace({assertion.origins, assertion.requirement}, next_word).first->second;
  }
  graph.status = graph.add_tensor({{DataType::kU32, {kFirstAssertionStatusWord + std::ssize(words)}}});
}

void promote_scalars_to_rank_1(Graph& graph) {
  for (TensorInfo& tensor : graph.tensors) {
    if (tensor.shape.empty()) tensor.shape = {1};
  }
  Rewriter add_coordinate([&](const Expr& expr) {
    return expr.op() == Op::kRead && expr.args().empty() ? graph.read(expr.id(), {0}) : expr;
  });
  for (Node& node : graph.nodes) node.rewrite(std::ref(add_coordinate));
}

}  // namespace tflare
