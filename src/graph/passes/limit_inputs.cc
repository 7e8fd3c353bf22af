#include <algorithm>
#include <map>

#include "graph/passes/rewrite.h"

namespace tflare {
namespace {

using enum DataType;

Expr encode_word(const Expr& x, DataType word_type) {
  return cast(word_type, x.type() == kF32 || x.type() == kU32 ? bitcast(kI32, x) : x);
}

Expr decode_word(const Expr& bits, DataType type) {
  return type == kF32 || type == kU32 ? bitcast(type, cast(kI32, bits)) : cast(type, bits);
}

/// Concatenates `sources` into one integer tensor, and makes the node at `index` read that tensor instead.
void pack_inputs(Graph& graph, size_t index, const std::vector<TensorId>& sources) {
  TensorType type{kI32, {0}};
  std::map<TensorId, int64_t> offsets;
  for (const TensorId source : sources) {
    offsets[source] = type.shape[0];
    type.shape[0] += count_elements(graph[source].shape);
    if (graph[source].element == kI64) type.element = kI64;
  }
  const TensorId packed = graph.map(type, [&](const Coordinates& coordinates) {
    Expr bits;
    for (const TensorId source : sources) {
      const Expr source_bits = encode_word(
          graph.read(source, unflatten(coordinates[0] - offsets[source], graph[source].shape)), type.element);
      bits = bits.defined() ? select(coordinates[0] < offsets[source], bits, source_bits) : source_bits;
    }
    return bits;
  });
  graph.nodes.back().origins = graph.nodes[index].origins;
  graph.nodes[index].rewrite(Rewriter([&](const Expr& expr) {
    if (expr.op() != Op::kRead || !offsets.contains(expr.id())) return expr;
    const TensorInfo& source = graph[expr.id()];
    const Expr bits = graph.read(packed, {flatten(expr.args(), source.shape) + offsets[expr.id()]});
    return select(within(expr.args(), source.shape), decode_word(bits, expr.type()), cast(expr.type(), source.zero));
  }));
}

}  // namespace

void limit_inputs(Graph& graph, int max_inputs) {
  const size_t count = graph.nodes.size();
  for (size_t index = 0; index < count;) {
    Node& node = graph.nodes[index];
    std::vector<TensorId> inputs = node.inputs();
    std::erase_if(inputs, [&](TensorId id) { return graph[id].data.has_value(); });
    const int64_t excess = std::ssize(inputs) - max_inputs;
    if (excess <= 0) {
      ++index;
      continue;
    }
    if (const auto* contraction = std::get_if<Contraction>(&node.form)) {
      std::erase_if(inputs, [&](TensorId id) { return id == contraction->input || id == contraction->weights; });
    }
    if (inputs.size() < 2) {
      node.form = {};
      continue;
    }
    std::ranges::stable_sort(inputs, {}, [&](TensorId id) { return count_elements(graph[id].shape); });
    inputs.resize(std::min({std::ssize(inputs), excess + 1, int64_t{max_inputs}}));
    pack_inputs(graph, index, inputs);
  }
  if (graph.nodes.size() > count) order_nodes(graph);
}

}  // namespace tflare
