#include <algorithm>
#include <set>

#include "graph/passes/rewrite.h"

namespace tflare {
namespace {

/// Reductions of up to this many terms are unrolled into maps, so that a 2x2 pool fuses into the sum that reads it.
constexpr int64_t kMaxUnrolledTerms = 4;
/// Limits on one node's expression, which bound kernel compilation time.
constexpr int kMaxOperations = 400;
constexpr int kMaxReads = 24;
/// A map of one variable tensor with at most this many arithmetic operations is cheaper to recompute than to store.
constexpr int kMaxRecomputedOperations = 6;
/// An inlined map counts as evaluated once up to the larger of this factor times its element count and
/// kMinEvaluationBudget evaluations.
constexpr int64_t kMaxRecomputationFactor = 2;
constexpr int64_t kMinEvaluationBudget = 4096;

struct NodeStatistics {
  int operations = 0;
  /// The operations on tensor values; the others compute coordinates.
  int arithmetic_operations = 0;
  /// The distinct reads of variable tensors.
  std::vector<Expr> reads;

  int count_reads(TensorId tensor) const {
    return static_cast<int>(std::count_if(reads.begin(), reads.end(), [&](const Expr& x) { return x.id() == tensor; }));
  }
};

void unroll_short_reduction(Node& node) {
  if (!node.reduction || !std::holds_alternative<std::monostate>(node.form)) return;
  const Reduction& reduction = *node.reduction;
  if (count_elements(reduction.extents) > kMaxUnrolledTerms) return;
  std::vector<Expr> values(kReducedVariable + 1);
  Expr accumulator;
  for (int64_t step = 0; step < count_elements(reduction.extents); ++step) {
    std::ranges::copy(unflatten(step, reduction.extents), values.begin() + kFirstReductionAxis);
    const Expr term = substitute(reduction.term, values);
    accumulator = step == 0 ? term : combine(reduction.op, accumulator, term);
  }
  values.back() = accumulator;
  node.value = substitute(node.value, values);
  node.reduction.reset();
}

class MapFuser {
 public:
  MapFuser(Graph& graph, int max_inputs) : graph_(graph), max_inputs_(max_inputs), uses_(graph) {}

  void run() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      Node& node = graph_.nodes[index];
      unroll_short_reduction(node);
      if (std::holds_alternative<Contraction>(node.form)) {
        fold_pad(index);
      } else if (can_alias_inputs(node)) {
        aliased_.insert(node.output);
      } else {
        node.form = {};
        for (const TensorId input : node.inputs()) inline_producer(input, index);
        if (!node.reduction && !is_view(node)) fuse_into_epilogue(index);
      }
    }
  }

 private:
  NodeStatistics compute_statistics(const Node& node) const {
    NodeStatistics statistics;
    std::vector<Expr> roots = {node.value};
    if (node.reduction) roots.push_back(node.reduction->term);
    walk(roots, [&](const Expr& expr) {
      if (expr.args().empty() && expr.op() != Op::kRead) return;
      ++statistics.operations;
      if (expr.op() != Op::kRead && expr.has_reads()) ++statistics.arithmetic_operations;
      if (expr.op() == Op::kRead && !graph_[expr.id()].data) statistics.reads.push_back(expr);
    });
    return statistics;
  }

  Node* get_producer(TensorId tensor) {
    return uses_.producer[tensor] < 0 ? nullptr : &graph_.nodes[uses_.producer[tensor]];
  }
  bool has_one_use(TensorId tensor) const { return uses_.consumers[tensor].size() == 1 && !uses_.is_output[tensor]; }

  /// Whether `node` is a reshape or concatenation of tensors that reductions store anyway, so that it can alias them.
  bool can_alias_inputs(const Node& node) {
    if (!std::holds_alternative<Reshape>(node.form) && !std::holds_alternative<Concat>(node.form)) return false;
    return std::ranges::any_of(node.inputs(), [&](TensorId input) {
      return aliased_.contains(input) || (get_producer(input) != nullptr && get_producer(input)->reduction);
    });
  }

  /// Replaces the node at `index` by `fused`, unless that exceeds the limits. Returns whether it did.
  bool try_replace_node(int index, Node fused, const Node& absorbed) {
    const NodeStatistics statistics = compute_statistics(fused);
    std::set<TensorId> variables;
    for (const Expr& read : statistics.reads) variables.insert(read.id());
    if (statistics.operations > kMaxOperations || statistics.reads.size() > kMaxReads ||
        std::ssize(variables) > max_inputs_) {
      return false;
    }
    std::vector<int> origins;
    std::ranges::set_union(graph_.nodes[index].origins, absorbed.origins, std::back_inserter(origins));
    fused.origins = std::move(origins);
    const std::vector<TensorId> old_inputs = graph_.nodes[index].inputs();
    for (const TensorId input : old_inputs) std::erase(uses_.consumers[input], index);
    for (const TensorId input : fused.inputs()) uses_.consumers[input].push_back(index);
    graph_.nodes[index] = std::move(fused);
    for (const TensorId input : old_inputs) release_if_unused(input);
    return true;
  }

  void release_if_unused(TensorId tensor) {
    if (!uses_.consumers[tensor].empty() || uses_.is_output[tensor] || get_producer(tensor) == nullptr) return;
    for (const TensorId input : get_producer(tensor)->inputs())
      std::erase(uses_.consumers[input], uses_.producer[tensor]);
  }

  /// Returns the result of reading `tensor` where its producer computes `value`.
  Expr wrap_as_stored(TensorId tensor, const Expr& value) const { return wrap_to_type(graph_[tensor].element, value); }
  /// A tensor that is float16 in the model rounds its values, so it must be materialized.
  bool is_rounded_on_store(TensorId tensor) const { return graph_[tensor].element == DataType::kF16; }

  /// Folds a pad into the convolution at `index`. Out-of-bounds reads return zero, so no padded copy is needed.
  void fold_pad(int index) {
    Contraction contraction = std::get<Contraction>(graph_.nodes[index].form);
    const Node* pad = get_producer(contraction.input);
    if (pad == nullptr || !is_view(*pad)) return;
    const TensorInfo& padded = graph_[contraction.input];
    const TensorInfo& source = graph_[pad->value.id()];
    if (source.shape.size() != padded.shape.size() || source.zero != padded.zero || source.element != padded.element)
      return;
    const Coordinates coordinates = make_axis_variables(padded.shape);
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      const Expr shift = coordinates[axis] - pad->value.arg(axis);
      const int64_t total_padding = padded.shape[axis] - source.shape[axis];
      if (!shift.is_constant() || shift.value() < 0 || shift.value() > total_padding) return;
      if (axis >= 1 && axis <= contraction.window_dimensions.size()) {
        contraction.window_dimensions[axis - 1].pad += shift.value();
      } else if (total_padding != 0) {
        return;
      }
    }
    contraction.input = pad->value.id();
    Node fused = graph_.nodes[index];
    fused.reduction = graph_.decompose(contraction, graph_[fused.output].shape);
    fused.form = std::move(contraction);
    try_replace_node(index, std::move(fused), *pad);
  }

  /// Inlines the map that produces `tensor` into the node at `index`, unless that causes too much recomputation.
  void inline_producer(TensorId tensor, int index) {
    const Node* source = get_producer(tensor);
    const Node& node = graph_.nodes[index];
    if (source == nullptr || source->reduction || (is_rounded_on_store(tensor) && !is_view(*source))) return;
    if (std::holds_alternative<Concat>(source->form)) return;
    const TensorInfo& info = graph_[tensor];
    if (!is_view(*source)) {
      const NodeStatistics statistics = compute_statistics(*source);
      const int64_t evaluations =
          count_terms(node, graph_[node.output].shape) * compute_statistics(node).count_reads(tensor);
      const bool is_evaluated_once =
          evaluations <= std::max(kMaxRecomputationFactor * count_elements(info.shape), kMinEvaluationBudget);
      const bool is_cheap =
          statistics.reads.size() <= 1 && statistics.arithmetic_operations <= kMaxRecomputedOperations;
      if (!(has_one_use(tensor) && is_evaluated_once) && !(is_cheap && (is_evaluated_once || statistics.reads.empty())))
        return;
    }
    Node fused = node;
    fused.rewrite(Rewriter([&](const Expr& expr) {
      if (expr.op() != Op::kRead || expr.id() != tensor) return expr;
      const Expr in_bounds = within(expr.args(), info.shape);
      const Expr value = wrap_as_stored(tensor, substitute(source->value, expr.args()));
      return is_zero_outside(*source) ? value : select(in_bounds, value, cast(info.element, info.zero));
    }));
    try_replace_node(index, std::move(fused), *source);
  }

  /// Whether the view's own read already returns zero at all coordinates outside the view, as for pads and transposes.
  bool is_zero_outside(const Node& view) const {
    if (!is_view(view) || graph_[view.value.id()].zero != graph_[view.output].zero) return false;
    const Shape& shape = graph_[view.output].shape;
    const Shape& source = graph_[view.value.id()].shape;
    const Coordinates coordinates = make_axis_variables(shape);
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      bool is_bounded = false;
      for (size_t i = 0; i < source.size() && shape[axis] > 1; ++i) {
        const Expr shift = coordinates[axis] - view.value.arg(i);
        is_bounded |= shift.is_constant() && shift.value() >= 0 && shift.value() + source[i] <= shape[axis];
      }
      if (!is_bounded) return false;
    }
    return true;
  }

  /// Fuses the elementwise map at `index` into the epilogue of the last reduction of which it is the only consumer.
  void fuse_into_epilogue(int index) {
    const Node& node = graph_.nodes[index];
    const Shape shape = graph_[node.output].shape;
    const NodeStatistics statistics = compute_statistics(node);
    const Expr* best = nullptr;
    for (const Expr& read : statistics.reads) {
      const Node* source = get_producer(read.id());
      const Shape& source_shape = graph_[read.id()].shape;
      if (source != nullptr && source->reduction && has_one_use(read.id()) && !is_rounded_on_store(read.id()) &&
          statistics.count_reads(read.id()) == 1 && count_elements(source_shape) == count_elements(shape) &&
          within(read.args(), source_shape).is(1) &&
          flatten(read.args(), source_shape).same(flatten(make_axis_variables(shape), shape)) &&
          (best == nullptr || uses_.producer[read.id()] > uses_.producer[best->id()])) {
        best = &read;
      }
    }
    if (best == nullptr) return;

    const TensorId tensor = best->id();
    const int source_index = uses_.producer[tensor];
    const Shape source_shape = graph_[tensor].shape;
    const bool is_reshaped = source_shape != shape;
    // Across a reshape the epilogue runs at the reduction's index in the node order, where other inputs may not be
    // ready.
    if (is_reshaped && statistics.reads.size() > 1) return;
    Node fused = graph_.nodes[source_index];
    const Expr value =
        is_reshaped ? substitute(node.value, unflatten(flatten(make_axis_variables(source_shape), source_shape), shape))
                    : node.value;
    fused.value = Rewriter([&](const Expr& expr) {
      return expr.op() == Op::kRead && expr.id() == tensor ? wrap_as_stored(tensor, fused.value) : expr;
    })(value);
    if (!is_reshaped) {
      fused.output = node.output;
      try_replace_node(index, std::move(fused), graph_.nodes[source_index]);
    } else if (try_replace_node(source_index, std::move(fused), node)) {
      graph_.tensors[tensor].element = graph_[node.output].element;
      graph_.tensors[tensor].zero = graph_[node.output].zero;
      graph_.nodes[index].value =
          graph_.read(tensor, unflatten(flatten(make_axis_variables(shape), shape), source_shape));
      graph_.nodes[index].form = Reshape{tensor};
      aliased_.insert(node.output);
    }
  }

  Graph& graph_;
  int max_inputs_;
  Uses uses_;
  std::set<TensorId> aliased_;
};

}  // namespace

void fuse_maps(Graph& graph, int max_inputs) {
  MapFuser(graph, max_inputs).run();
  order_nodes(graph);
}

}  // namespace tflare
