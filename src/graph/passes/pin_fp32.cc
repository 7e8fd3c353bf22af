#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/passes/op_selector.h"
#include "graph/passes/precision.h"

namespace tflare {
namespace {

using enum DataType;

/// Finds, from the last node to the first, the nodes whose float values become an index. A rounding error of fp16 there
/// would select another element. The search follows values only: it stops at comparisons and at bit casts, by which
/// ARG_MAX and sorting choose among near ties at any precision.
class IndexDependenceFinder {
 public:
  explicit IndexDependenceFinder(const Graph& graph) : graph_(graph), feeds_index_(graph.tensors.size()) {}

  bool computes_index_in_floats(const Node& node) {
    node_ = &node;
    found_float_ = false;
    visited_.clear();
    if (feeds_index_[node.output]) trace_dependence(node.value);
    // The caller, a scatter or ONE_HOT may use a wide integer as an index. Narrower ones are quantized values.
    const bool is_wide_integer =
        !is_float(graph_[node.output].element) && get_bit_width(graph_[node.output].element) >= 32;
    const auto visit = [&](const Expr& expr) {
      if (expr.op() == Op::kRead)
        std::ranges::for_each(expr.args(), [&](const Expr& index) { trace_dependence(index); });
      if (is_wide_integer && expr.op() == Op::kCast && expr.arg(0).type() == kF32) trace_dependence(expr);
    };
    walk(node.value, visit);
    if (node.reduction) walk(node.reduction->term, visit);
    return found_float_;
  }

 private:
  void trace_dependence(const Expr& expr) {
    const bool depends_on_data = expr.has_reads() || expr.max_variable_id() == kReducedVariable;
    if (!depends_on_data || expr.type() == kBool || expr.op() == Op::kBitcast || !visited_.insert(expr.hash()).second)
      return;
    found_float_ |= expr.type() == kF32;
    if (expr.op() == Op::kRead) feeds_index_[expr.id()] = true;
    if (expr.op() == Op::kVariable) trace_dependence(node_->reduction.value().term);
    for (const Expr& arg : expr.args()) trace_dependence(arg);
  }

  const Graph& graph_;
  /// Indexed by TensorId.
  std::vector<bool> feeds_index_;
  const Node* node_ = nullptr;
  bool found_float_ = false;
  std::unordered_set<Hash> visited_;
};

}  // namespace

Fp32Ops pin_fp32_ops(Graph& graph, std::span<const std::string> selectors) {
  Fp32Ops fp32_ops;
  for (const std::string& origin : graph.origins) {
    fp32_ops.push_back(
        std::ranges::any_of(selectors, [&](const std::string& selector) { return selects_op(selector, origin); }));
  }
  IndexDependenceFinder finder(graph);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!finder.computes_index_in_floats(node)) continue;
    for (const int origin : node.origins) fp32_ops[origin] = true;
  }
  for (Node& node : graph.nodes) {
    if (auto* contraction = std::get_if<Contraction>(&node.form))
      contraction->requires_fp32 = is_fp32_op(fp32_ops, node);
  }
  return fp32_ops;
}

bool is_fp32_op(const Fp32Ops& fp32_ops, const Node& node) {
  return !fp32_ops.empty() && std::ranges::any_of(node.origins, [&](int origin) { return fp32_ops[origin]; });
}

}  // namespace tflare
