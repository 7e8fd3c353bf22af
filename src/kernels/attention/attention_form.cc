#include "kernels/attention/attention_form.h"

#include <algorithm>
#include <set>

#include "expr/floats.h"
#include "kernels/mma/mma_tile.h"

namespace tflare {
namespace {

using enum DataType;
using Operand = AttentionForm::Operand;

/// Maps that each read the one before at several coordinates would make a huge expression.
constexpr int kMaxSubstitutions = 128;

/// The one element of `tensor` that `root` reads, or no expression.
Expr find_single_read(const Expr& root, TensorId tensor) {
  std::vector<Expr> reads;
  walk(root, [&](const Expr& subexpression) {
    if (subexpression.op() == Op::kRead && subexpression.id() == tensor) reads.push_back(subexpression);
  });
  return reads.size() == 1 ? reads[0] : Expr();
}

Expr replace_subexpression(const Expr& root, const Expr& from, const Expr& to) {
  return Rewriter([&](const Expr& subexpression) { return subexpression.same(from) ? to : subexpression; })(root);
}

Expr make_reduced_variable() { return Expr::variable(kReducedVariable, kF32); }

class AttentionMatcher {
 public:
  /// The reductions are the scores, their maximum, their exponentials' sum, and the product with the values.
  AttentionMatcher(const ScheduleContext& context, int first, int last, const std::vector<int>& reductions)
      : context_(context),
        graph_(context.graph),
        first_node_(first),
        last_node_(last),
        scores_(graph_.nodes[reductions[0]]),
        row_max_(graph_.nodes[reductions[1]]),
        row_sum_(graph_.nodes[reductions[2]]),
        pv_matmul_(graph_.nodes[reductions[3]]) {}

  std::optional<AttentionForm> match() {
    if (!multiplies_variables(scores_) || !multiplies_variables(pv_matmul_) || !is_closed()) return std::nullopt;
    form_.shape = graph_[std::get<Contraction>(pv_matmul_.form).input].shape;
    if (form_.shape.size() < 2 || form_.shape.size() >= kMaxRank) return std::nullopt;
    at_ = make_axis_variables(form_.shape);
    if (!find_softmax() || !find_operands() || !find_result() || failed_) return std::nullopt;
    bool reads_group = false;
    walk(
        std::array{form_.logit, form_.normalizer, form_.result, form_.queries.read, form_.keys.read, form_.values.read},
        [&](const Expr& subexpression) {
          reads_group |= subexpression.op() == Op::kRead && is_in_group(subexpression.id());
        });
    return reads_group ? std::nullopt : std::optional(form_);
  }

 private:
  const std::optional<MmaForm>& get_mma_form(const Node& node) const {
    return context_.analyses[context_.uses.producer[node.output]].mma_form;
  }
  DataType get_operand_type(const Node& node) const { return get_mma_form(node).value().mma.operand; }
  bool is_in_group(TensorId tensor) const { return context_.uses.producer[tensor] >= first_node_; }
  int get_key_variable() const { return form_.channel_variable() - 1; }
  int get_query_variable() const { return form_.channel_variable() - 2; }
  Expr make_channel_variable(int64_t count) const { return Expr::index(form_.channel_variable(), {0, count - 1}); }

  bool multiplies_variables(const Node& node) const {
    const auto& form = get_mma_form(node);
    return form && !form->has_packed_weights && is_float(form->mma.operand) && form->mma.can_build_fragments();
  }

  /// Whether one kernel can replace the fusion group, and store only its last tensor.
  bool is_closed() const {
    std::set<TensorId> bound;
    if (graph_.status >= 0) bound.insert(graph_.status);
    for (int index = first_node_; index <= last_node_; ++index) {
      const Node& node = graph_.nodes[index];
      for (const TensorId input : node.inputs()) {
        if (!is_in_group(input)) bound.insert(input);
      }
      if (index == last_node_) break;
      // Outside fp16 mode, a float16 tensor is the model's own, and has to round.
      const bool rounds = graph_[node.output].element == kF16 && get_operand_type(pv_matmul_) != kF16;
      const auto& readers = context_.uses.consumers[node.output];
      if (rounds || context_.uses.is_output[node.output] ||
          std::ranges::any_of(readers, [&](int reader) { return reader > last_node_; })) {
        return false;
      }
    }
    return std::ssize(bound) < context_.target.max_bindings;
  }

  /// Inlines the fusion group's maps into `root`.
  Expr expand(const Expr& root) {
    return Rewriter([&](const Expr& subexpression) {
      if (subexpression.op() != Op::kRead || !is_in_group(subexpression.id())) return subexpression;
      failed_ |=
          !within(subexpression.args(), graph_[subexpression.id()].shape).is(1) || ++substitutions_ > kMaxSubstitutions;
      const Node& node = graph_.nodes[context_.uses.producer[subexpression.id()]];
      return failed_ || node.reduction ? subexpression : evaluate_value(node, subexpression.args());
    })(root);
  }

  Expr evaluate_value(const Node& node, Coordinates at, const Expr& sum = {}) {
    at.resize(kReducedVariable);
    at.push_back(sum);
    return expand(wrap_to_type(graph_[node.output].element, substitute(node.value, at)));
  }

  static Expr evaluate_term(const Node& node, Coordinates at, const Expr& reduction_index) {
    at.resize(kFirstReductionAxis);
    at.push_back(reduction_index);
    return substitute(node.reduction.value().term, at);
  }

  /// The term of a statistic that `read` takes, if that combines all the keys with `op`.
  Expr match_row_term(const Node& node, const Expr& read, ReduceOp op) {
    const Reduction& reduction = node.reduction.value();
    if (!read.defined() || uses_variable(read, get_key_variable()) || reduction.op != op ||
        reduction.extents != Shape{form_.shape.back()} || reduction.term.type() != kF32) {
      return {};
    }
    return expand(evaluate_term(node, read.args(), at_.back()));
  }

  bool find_softmax() {
    const Expr weight = expand(graph_.read(std::get<Contraction>(pv_matmul_.form).input, at_));
    const Expr row_max = find_single_read(weight, row_max_.output);
    const Expr row_sum = find_single_read(weight, row_sum_.output);
    form_.logit = match_row_term(row_max_, row_max, ReduceOp::kMax);
    // REDUCE_MAX skips NaN, which makes no difference here: that key's weight is NaN whatever the maximum.
    const bool skips_nan = form_.logit.defined() && form_.logit.op() == Op::kSelect &&
                           form_.logit.arg(0).op() == Op::kAnd &&
                           form_.logit.arg(0).arg(0).same(is_nan(form_.logit.arg(2)));
    if (skips_nan) form_.logit = Expr(form_.logit.arg(2));
    const Expr exponential = match_row_term(row_sum_, row_sum, ReduceOp::kSum);
    if (!form_.logit.defined() || !exponential.defined() || !row_max_.value.same(make_reduced_variable()) ||
        row_max.type() != kF32 || !exponential.same(call(Op::kExp, form_.logit - row_max))) {
      return false;
    }
    const Expr factor = replace_subexpression(weight, exponential, 1.0F);
    const bool divides = weight.op() == Op::kDiv && weight.same(exponential / weight.arg(1));
    if (uses_variable(factor, get_key_variable()) ||
        !(divides || weight.same(exponential * factor) || weight.same(factor * exponential)))
      return false;
    form_.normalizer =
        replace_subexpression(factor, row_sum, evaluate_value(row_sum_, row_sum.args(), make_reduced_variable()));
    return true;
  }

  /// Whether neighbours along `variable` lie in whole, aligned vectors.
  bool is_vectorizable_along(const Expr& read, int variable, int64_t extent, DataType type) const {
    Coordinates rest = read.args();
    rest.back() = rest.back() - Expr::index(variable, {0, extent - 1});
    if (std::ranges::any_of(rest, [&](const Expr& x) { return uses_variable(x, variable); })) return false;
    const int64_t width = get_vector_width(type);
    return (extent % width == 0 && rest.back().alignment() % width == 0) ||
           (rest.back().is(0) && graph_[read.id()].shape.back() == extent);
  }

  /// Fills in the operand that a contraction's `term` reads from `tensor`. Multiplies `sum` by its constant factor, if
  /// any.
  bool find_operand(Operand& operand, const Expr& term, TensorId tensor, Expr& sum) {
    const Expr stored = find_single_read(term, tensor);
    if (!stored.defined()) return false;
    Expr read = expand(stored);
    if (read.op() == Op::kMul && read.arg(1).is_constant() && read.type() == kF32) {
      sum = sum * read.arg(1);
      read = Expr(read.arg(0));
    }
    const int other = operand.row_variable == get_key_variable() ? get_query_variable() : get_key_variable();
    if (read.op() != Op::kRead || read.type() != kF32 || uses_variable(read, other)) return false;
    operand.read = read;
    operand.rows = form_.shape[operand.row_variable];
    operand.transposed = !is_vectorizable_along(read, form_.channel_variable(), operand.channels, operand.type);
    return !operand.transposed ||
           (&operand == &form_.values && is_vectorizable_along(read, operand.row_variable, operand.rows, operand.type));
  }

  bool find_operands() {
    const Expr score = find_single_read(form_.logit, scores_.output);
    if (!score.defined()) return false;
    const auto& contraction = std::get<Contraction>(scores_.form);
    const int64_t head_size = graph_[contraction.input].shape.back();
    const Expr term = evaluate_term(scores_, score.args(), make_channel_variable(head_size));
    form_.queries = {
        .type = get_operand_type(scores_), .read = {}, .row_variable = get_query_variable(), .channels = head_size};
    form_.keys = form_.queries;
    form_.keys.row_variable = get_key_variable();
    Expr sum = make_reduced_variable();
    if (!find_operand(form_.queries, term, contraction.input, sum) ||
        !find_operand(form_.keys, term, contraction.weights, sum))
      return false;
    form_.logit = replace_subexpression(form_.logit, score, evaluate_value(scores_, score.args(), sum));

    const int64_t width = graph_[pv_matmul_.output].shape.back();
    form_.values = {
        .type = get_operand_type(pv_matmul_), .read = {}, .row_variable = get_key_variable(), .channels = width};
    form_.output_coordinates = at_;
    form_.output_coordinates.back() = make_channel_variable(width);
    return find_operand(form_.values, evaluate_term(pv_matmul_, form_.output_coordinates, at_.back()),
                        std::get<Contraction>(pv_matmul_.form).weights, form_.normalizer);
  }

  /// A map after the last contraction may concatenate its heads: it takes [outer, heads, queries, channels] with the
  /// middle two swapped, in any shape.
  bool find_result() {
    const Node& last = graph_.nodes[last_node_];
    form_.last = &last;
    const Shape& shape = graph_[last.output].shape;
    const int64_t padding = context_.get_layout(last.output).extents.back() - shape.back();
    form_.stored_channels = form_.values.channels + padding;
    form_.result = evaluate_value(pv_matmul_, form_.output_coordinates, make_reduced_variable());
    if (&last == &pv_matmul_) return true;

    const Shape& pv_shape = graph_[pv_matmul_.output].shape;
    const Expr value = expand(last.value);
    const Expr read = find_single_read(value, pv_matmul_.output);
    if (padding > 0 || !read.defined() || count_elements(shape) != count_elements(pv_shape)) return false;
    const Shape batch(pv_shape.begin(), pv_shape.end() - 2);
    const int64_t count = count_elements(batch);
    for (int64_t heads = 1; heads <= count; ++heads) {
      if (count % heads != 0) continue;
      const Shape per_head_shape = {count / heads, heads, form_.queries.rows, form_.values.channels};
      const auto get_output_coordinates = [&](const Coordinates& at) {
        return unflatten(flatten({at[0], at[2], at[1], at[3]},
                                 {per_head_shape[0], per_head_shape[2], per_head_shape[1], per_head_shape[3]}),
                         shape);
      };
      const Coordinates head_axes = make_axis_variables(per_head_shape);
      if (!flatten(substitute(read, get_output_coordinates(head_axes)).args(), pv_shape)
               .same(flatten(head_axes, per_head_shape)))
        continue;
      const Expr index = flatten({at_.begin(), at_.end() - 2}, batch);
      form_.output_coordinates = get_output_coordinates(
          {index / heads, index % heads, at_[get_query_variable()], form_.output_coordinates.back()});
      form_.result = replace_subexpression(substitute(value, form_.output_coordinates),
                                           substitute(read, form_.output_coordinates), form_.result);
      return true;
    }
    return false;
  }

  const ScheduleContext& context_;
  const Graph& graph_;
  int first_node_;
  int last_node_;
  const Node& scores_;
  const Node& row_max_;
  const Node& row_sum_;
  const Node& pv_matmul_;
  AttentionForm form_;
  Coordinates at_;
  int substitutions_ = 0;
  bool failed_ = false;
};

}  // namespace

std::optional<AttentionForm> match_attention_form(const ScheduleContext& context, int first_node, int node_count) {
  const int last = first_node + node_count - 1;
  std::vector<int> reductions;
  for (int index = first_node; index <= last; ++index) {
    if (context.graph.nodes[index].reduction) reductions.push_back(index);
  }
  if (reductions.size() != 4 || context.analyses[first_node].is_alias || context.analyses[last].is_alias)
    return std::nullopt;
  return AttentionMatcher(context, first_node, last, reductions).match();
}

}  // namespace tflare
