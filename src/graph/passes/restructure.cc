// Passes that restructure the graph so that it maps better onto a GPU.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "graph/passes/rewrite.h"

namespace tflare {
namespace {

/// The number of terms above which a reduction is split: across rows (column), and along rows (row).
constexpr int64_t kMaxColumnTerms = 256;
constexpr int64_t kMaxRowTerms = 16384;
/// With this many outputs a reduction saturates the device without splitting.
constexpr int64_t kSaturatingOutputCount = 16384;
/// A reduction along rows needs fewer outputs for that, because many threads share each row.
constexpr int64_t kSaturatingRowCount = kSaturatingOutputCount / 64;
/// The terms of one partial result of a reduction along rows.
constexpr int64_t kRowWindowTerms = kMaxRowTerms / 4;
/// Across rows, the number of partial results to aim for, and the minimum number of terms in each.
constexpr int64_t kTargetSplitCount = 64;
constexpr int64_t kMinWindowTerms = 49;

/// Returns the bias of a contraction whose epilogue only adds a per-channel constant, or 0 if it has no epilogue.
std::optional<Expr> match_bias_epilogue(const Graph& graph, const Node& node) {
  const Expr reduced = Expr::variable(kReducedVariable, DataType::kF32);
  if (node.value.same(reduced)) return Expr(0.0F);
  if (node.value.op() != Op::kAdd || !node.value.arg(0).same(reduced)) return std::nullopt;
  const Expr& bias = node.value.arg(1);
  const bool is_per_channel = bias.op() == Op::kRead && graph[bias.id()].data && bias.args().size() == 1 &&
                              bias.arg(0).same(make_axis_variables(graph[node.output].shape).back());
  return is_per_channel ? std::optional(substitute(
                              bias, Coordinates(kMaxRank, make_axis_variables({graph[node.output].shape.back()})[0])))
                        : std::nullopt;
}

/// Whether `tensor` feeds, through views and scalings only, a contraction of two variable tensors.
bool feeds_variable_contraction(const Graph& graph, const Uses& uses, TensorId tensor) {
  while (uses.consumers[tensor].size() == 1 && !uses.is_output[tensor]) {
    const Node& consumer = graph.nodes[uses.consumers[tensor][0]];
    if (const auto* contraction = std::get_if<Contraction>(&consumer.form)) return !graph[contraction->weights].data;
    if (consumer.reduction || consumer.inputs().size() > 1) return false;
    tensor = consumer.output;
  }
  return false;
}

void merge_contractions(Graph& graph, const std::vector<int>& members) {
  Contraction contraction = std::get<Contraction>(graph.nodes[members[0]].form);
  TensorType weights = graph[contraction.weights];
  std::vector<Contents> rows;
  std::vector<TensorId> biases;
  for (const int index : members) {
    const Node node = graph.nodes[index];
    const TensorInfo& member_weights = graph[std::get<Contraction>(node.form).weights];
    rows.push_back(member_weights.data.value());
    biases.push_back(graph.map({.shape = {member_weights.shape[0]}},
                               [&](const Coordinates&) { return match_bias_epilogue(graph, node).value(); }));
  }
  const TensorId bias = graph.concat(biases, 0);
  TensorType type = graph[graph.nodes[members[0]].output];
  type.shape.back() = weights.shape[0] = graph[bias].shape[0];
  contraction.weights = graph.constant(weights, concatenate_contents(std::move(rows)));
  const TensorId merged = graph.contract(type, contraction, [&](const Coordinates& coordinates, const Expr& sum) {
    return sum + graph.read(bias, {coordinates.back()});
  });

  std::vector<int> origins;
  int64_t first = 0;
  for (const int index : members) {
    Node& node = graph.nodes[index];
    Coordinates coordinates = make_axis_variables(graph[node.output].shape);
    coordinates.back() = coordinates.back() + first;
    first += graph[node.output].shape.back();
    origins.append_range(node.origins);
    node = {.output = node.output, .value = graph.read(merged, coordinates)};
  }
  std::ranges::sort(origins);
  graph.nodes.back().origins = std::move(origins);
}

/// If `inputs` begins with all the slices of one tensor along `axis`, returns that tensor and the number of slices.
/// Otherwise returns the first input and 1.
std::pair<TensorId, size_t> find_sliced_source(const Graph& graph, const Uses& uses, std::span<const TensorId> inputs,
                                               int axis) {
  const auto get_view_read = [&](TensorId id) {
    return uses.producer[id] >= 0 && is_view(graph.nodes[uses.producer[id]]) ? graph.nodes[uses.producer[id]].value
                                                                             : Expr();
  };
  const Expr first = get_view_read(inputs[0]);
  TensorType covered = graph[inputs[0]];
  if (!first.defined() || first.args().size() != covered.shape.size()) return {inputs[0], 1};
  const TensorInfo& source = graph[first.id()];
  covered.shape[axis] = 0;
  for (size_t i = 0; i < inputs.size() && source.element == covered.element && source.zero == covered.zero; ++i) {
    Coordinates coordinates = make_axis_variables(graph[inputs[i]].shape);
    coordinates[axis] = coordinates[axis] + covered.shape[axis];
    const Expr view = get_view_read(inputs[i]);
    if (!view.defined() || !view.same(graph.read(first.id(), coordinates))) break;
    covered.shape[axis] += graph[inputs[i]].shape[axis];
    if (covered.shape == source.shape) return {first.id(), i + 1};
  }
  return {inputs[0], 1};
}

/// Makes the node at `index` compute `source`, its replacement, which was just built as the nodes from `first_new` on.
void replace_node(Graph& graph, size_t index, size_t first_new, TensorId source) {
  const Node node = graph.nodes[index];
  for (size_t added = first_new; added < graph.nodes.size(); ++added) graph.nodes[added].origins = node.origins;
  if (graph.nodes.size() > first_new && graph.nodes.back().output == source) {
    graph.nodes[index] = graph.nodes.back();
    graph.nodes[index].output = node.output;
  } else {
    graph.nodes[index] = {.output = node.output,
                          .value = graph.read(source, make_axis_variables(graph[source].shape)),
                          .origins = node.origins};
  }
}

bool reduces_along_rows(const Reduction& reduction) {
  bool found = false;
  walk(reduction.term, [&](const Expr& expr) {
    found |=
        expr.op() == Op::kRead && !expr.args().empty() && expr.args().back().max_variable_id() >= kFirstReductionAxis;
  });
  return found;
}

/// Returns the extents that one partial result covers, about `terms` in total. All axes are split about equally, and by
/// a divisor of the extent if one is near.
Shape choose_split_window(const Shape& extents, int64_t terms) {
  const auto long_axis_count =
      static_cast<double>(std::ranges::count_if(extents, [](int64_t extent) { return extent > 1; }));
  const double splits_per_axis =
      std::pow(static_cast<double>(count_elements(extents)) / static_cast<double>(terms), 1 / long_axis_count);
  Shape window;
  for (const int64_t extent : extents) {
    const auto min_size = static_cast<int64_t>(std::ceil(static_cast<double>(extent) / splits_per_axis - 1e-6));
    int64_t size = std::max<int64_t>(min_size, 1);
    while (size <= min_size * 3 / 2 && extent % size != 0) ++size;
    window.push_back(extent % size == 0 ? size : min_size);
  }
  return window;
}

/// Turns the node at `index` into a reduction of partial results, and appends the node that produces them.
void split_reduction(Graph& graph, size_t index, const Shape& window) {
  const Node node = graph.nodes[index];
  const Reduction& reduction = node.reduction.value();
  Shape outer = graph[node.output].shape;
  Shape split_counts;
  for (size_t axis = 0; axis < window.size(); ++axis)
    split_counts.push_back(ceil_div(reduction.extents[axis], window[axis]));
  // The split axes go before the output's last axis, which remains the vectorized one.
  const auto split_axis = static_cast<ptrdiff_t>(std::max<size_t>(outer.size(), 1) - 1);
  const auto insert_split_axes = [&](auto items, const auto& inserted) {
    items.insert(items.begin() + split_axis, inserted.begin(), inserted.end());
    return items;
  };

  const TensorType type{reduction.term.type(), insert_split_axes(outer, split_counts)};
  const TensorId partial =
      graph.reduce(type, reduction.op, window, [&](Coordinates coordinates, Coordinates reduction_coordinates) {
        for (size_t axis = 0; axis < reduction_coordinates.size(); ++axis)
          reduction_coordinates[axis] = coordinates[split_axis + axis] * window[axis] + reduction_coordinates[axis];
        coordinates.erase(coordinates.begin() + split_axis,
                          coordinates.begin() + split_axis + std::ssize(split_counts));
        coordinates.resize(kFirstReductionAxis);
        coordinates.append_range(reduction_coordinates);
        return select(within(reduction_coordinates, reduction.extents), substitute(reduction.term, coordinates),
                      get_reduction_identity(reduction.op, type.element));
      });
  graph.nodes.back().origins = node.origins;
  graph.nodes[index].reduction = {
      reduction.op, split_counts,
      graph.read(partial, insert_split_axes(make_axis_variables(outer),
                                            make_axis_variables(split_counts, kFirstReductionAxis)))};
}

}  // namespace

void merge_projections(Graph& graph) {
  const Uses uses(graph);
  std::map<std::pair<TensorId, DataType>, std::vector<int>> siblings;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const auto* contraction = std::get_if<Contraction>(&node.form);
    if (contraction == nullptr || !contraction->window_dimensions.empty() || graph[contraction->input].data) continue;
    const TensorInfo& weights = graph[contraction->weights];
    if (weights.data && weights.shape.size() == 2 && is_float(weights.element) &&
        graph[node.output].element == DataType::kF32 && match_bias_epilogue(graph, node) &&
        !contraction->requires_fp32 && feeds_variable_contraction(graph, uses, node.output)) {
      siblings[{contraction->input, weights.element}].push_back(index);
    }
  }
  for (const auto& [key, members] : siblings) {
    if (members.size() > 1) merge_contractions(graph, members);
  }
  order_nodes(graph);
}

void rejoin_slices(Graph& graph) {
  const Uses uses(graph);
  for (size_t index = 0, count = graph.nodes.size(); index < count; ++index) {
    if (!std::holds_alternative<Concat>(graph.nodes[index].form)) continue;
    const Concat concat = std::get<Concat>(graph.nodes[index].form);
    std::vector<TensorId> inputs;
    for (size_t next = 0; next < concat.inputs.size();) {
      const auto [source, slice_count] =
          find_sliced_source(graph, uses, std::span(concat.inputs).subspan(next), concat.axis);
      inputs.push_back(source);
      next += slice_count;
    }
    const size_t first_new = graph.nodes.size();
    if (inputs.size() < concat.inputs.size()) replace_node(graph, index, first_new, graph.concat(inputs, concat.axis));
  }
  order_nodes(graph);
}

void split_concats(Graph& graph, int max_inputs) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node node = graph.nodes[index];
    const auto* concat = std::get_if<Concat>(&node.form);
    if (concat == nullptr || std::ssize(concat->inputs) <= max_inputs) continue;
    const size_t first_new = graph.nodes.size();
    const int64_t count = std::ssize(concat->inputs);
    std::vector<TensorId> groups;
    for (int64_t first = 0, size = ceil_div(count, max_inputs); first < count; first += size) {
      const auto inputs = concat->inputs.begin();
      groups.push_back(graph.concat({inputs + first, inputs + std::min(first + size, count)}, concat->axis));
    }
    replace_node(graph, index, first_new, graph.concat(groups, concat->axis));
  }
  order_nodes(graph);
}

void split_reductions(Graph& graph) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!node.reduction || !std::holds_alternative<std::monostate>(node.form)) continue;
    const Shape& shape = graph[node.output].shape;
    const Shape& extents = node.reduction->extents;
    const int64_t terms = count_elements(extents);
    const bool is_along_rows = reduces_along_rows(*node.reduction);
    const bool is_saturating = count_elements(shape) >= (is_along_rows ? kSaturatingRowCount : kSaturatingOutputCount);
    if (terms <= (is_along_rows || is_saturating ? kMaxRowTerms : kMaxColumnTerms) ||
        shape.size() + extents.size() > kMaxRank)
      continue;
    const int64_t window_terms =
        is_along_rows ? kRowWindowTerms : std::clamp(terms / kTargetSplitCount, kMinWindowTerms, kMaxColumnTerms);
    const Shape window = choose_split_window(extents, window_terms);
    if (count_elements(window) > 1 && count_elements(window) < terms) {
      split_reduction(graph, index, window);
      if (count_elements(graph.nodes[index].reduction.value().extents) > kMaxRowTerms) --index;
    }
  }
  order_nodes(graph);
}

void transpose_window_weights(Graph& graph) {
  std::map<TensorId, TensorId> copies;
  for (Node& node : graph.nodes) {
    const auto* contraction = std::get_if<Contraction>(&node.form);
    if (contraction == nullptr || contraction->groups == 1 || !graph[contraction->weights].data || !node.reduction)
      continue;
    const TensorId weights = contraction->weights;
    auto [entry, is_new] = copies.try_emplace(weights);
    if (is_new) {
      const TensorInfo original = graph[weights];
      TensorType type = original;
      std::vector<int> order(type.shape.size());
      std::iota(order.begin(), order.end() - 1, 1);
      std::rotate(type.shape.begin(), type.shape.begin() + 1, type.shape.end());
      entry->second =
          graph.constant(type, transpose_contents(original.data.value(), original.element, original.shape, order));
    }
    node.reduction->term = Rewriter([&, target = entry->second](const Expr& expr) {
      if (expr.op() != Op::kRead || expr.id() != weights) return expr;
      Coordinates coordinates = expr.args();
      std::rotate(coordinates.begin(), coordinates.begin() + 1, coordinates.end());
      return graph.read(target, coordinates);
    })(node.reduction->term);
  }
}

}  // namespace tflare
