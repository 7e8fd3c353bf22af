#include "graph/passes/precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "expr/floats.h"
#include "graph/passes/rewrite.h"
#include "graph/value_range.h"

namespace tflare {
namespace {

/// Constant factors and terms up to this magnitude keep a value well within the fp16 range.
constexpr float kMaxSafeConstant = 1024;

/// Whether `x` is clamped by `side` (kMin or kMax) to a constant of at most `max_magnitude`, directly or within nested
/// clamps.
bool is_bounded(const Expr& x, Op side, float max_magnitude = kMaxSafeConstant) {
  if ((x.op() != Op::kMin && x.op() != Op::kMax) || !x.arg(1).is_constant()) return false;
  if (std::fabs(scalar_to_float(x.arg(1).value())) > max_magnitude) return false;
  return x.op() == side || is_bounded(x.arg(0), side, max_magnitude);
}

/// Whether `root` may exceed the fp16 range. Tensors and the reduction's result are assumed to have the magnitude of
/// typical activations, except where `tensor_may_overflow` and `reduction_may_overflow` are set.
bool may_overflow_fp16(const Expr& root, const std::vector<bool>& tensor_may_overflow, bool reduction_may_overflow) {
  ExprMap<bool> may_overflow;
  walk(root, [&](const Expr& expr) {
    const auto arg_may_overflow = [&](const Expr& arg) { return may_overflow.at(arg.hash()); };
    bool result = std::ranges::any_of(expr.args(), arg_may_overflow);
    switch (expr.op()) {
      case Op::kConstant: {  // fp16 represents an infinity, such as a max pool's padding, exactly.
        const float magnitude = std::fabs(scalar_to_float(expr.value()));
        result = magnitude > kMaxSafeConstant && !std::isinf(magnitude);
        break;
      }
      case Op::kMin:
      case Op::kMax: result &= !is_bounded(expr, Op::kMin) || !is_bounded(expr, Op::kMax); break;
      case Op::kVariable: result = reduction_may_overflow; break;
      case Op::kRead: result = tensor_may_overflow[expr.id()]; break;
      case Op::kTanh:
      case Op::kErf:
      case Op::kSin:
      case Op::kCos:
      case Op::kLog: result = false; break;
      case Op::kCast: result = expr.arg(0).range().low < INT16_MIN || expr.arg(0).range().high > INT16_MAX; break;
      case Op::kExp: result = !is_bounded(expr.arg(0), Op::kMin, std::log(kMaxSafeConstant)); break;
      case Op::kPow:
      case Op::kRsqrt: result = true; break;
      case Op::kMul: result |= expr.arg(0).same(expr.arg(1)); break;
      case Op::kDiv: result |= !expr.arg(1).is_constant(); break;
      case Op::kReciprocal: {  // Except for a sigmoid's 1 / (1 + exp(x)).
        const Expr& denominator = expr.arg(0);
        result = denominator.op() != Op::kAdd || denominator.arg(0).op() != Op::kExp || !denominator.arg(1).same(1.0F);
        break;
      }
      default: break;
    }
    may_overflow[expr.hash()] = result && expr.type() == DataType::kF32;
  });
  return may_overflow.at(root.hash());
}

/// Whether the node divides its sum by the number of terms, or more.
bool is_average(const Node& node) {
  // Allows for the rounding of a reciprocal.
  constexpr float kMaxAverageGain = 1.01F;
  const Expr& value = node.value;
  if ((value.op() != Op::kMul && value.op() != Op::kDiv) || value.arg(0).op() != Op::kVariable) return false;
  if (!value.arg(1).is_constant()) return !value.arg(1).has_reads();  // A pool's count of the taps inside the image.
  const float factor =
      value.op() == Op::kMul ? scalar_to_float(value.arg(1).value()) : 1 / scalar_to_float(value.arg(1).value());
  return std::fabs(factor) * static_cast<float>(count_elements(node.reduction.value().extents)) < kMaxAverageGain;
}

bool is_row_maximum(const Node& node) {
  return node.reduction && node.reduction->op == ReduceOp::kMax && node.reduction->extents.size() == 1;
}

bool is_operand_of(const Node& node, TensorId tensor) {
  const auto* contraction = std::get_if<Contraction>(&node.form);
  return contraction != nullptr && (contraction->input == tensor || contraction->weights == tensor);
}

/// Returns an upper bound on the variable tensors that the node's kernel binds as inputs after `split_reductions`.
int64_t count_variable_inputs(const Graph& graph, const Node& node) {
  const auto count_inputs = [&](const Node& consumer) {
    return std::ranges::count_if(consumer.inputs(), [&](TensorId id) { return !graph[id].data; });
  };
  const bool may_split = node.reduction && !std::holds_alternative<Contraction>(node.form);
  return std::max(count_inputs(node), may_split ? count_inputs({.value = node.value}) + 1 : 0);
}

/// Marks, by TensorId, the inputs and outputs of `fp32_ops`. The operands of a contraction that has such an op only in
/// its epilogue are not marked.
std::vector<bool> find_pinned_tensors(const Graph& graph, const Fp32Ops& fp32_ops) {
  std::vector<bool> is_pinned(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    const auto* contraction = std::get_if<Contraction>(&node.form);
    if (!is_fp32_op(fp32_ops, node)) continue;
    is_pinned[node.output] = true;
    const bool only_epilogue = contraction != nullptr && !contraction->requires_fp32;
    for (const TensorId input : only_epilogue ? Node{.value = node.value}.inputs() : node.inputs())
      is_pinned[input] = true;
  }
  return is_pinned;
}

/// Whether a contraction converts this operand to fp16 as it loads it, with an overflow check.
bool is_converted_operand(const Graph& graph, TensorId operand) {
  return graph[operand].element == DataType::kF32 && !graph[operand].data && is_fp16_operand(graph, operand);
}

/// Sets Contraction::requires_fp32 where constant operands lie outside the normal fp16 range, and where converted
/// operands could not be checked.
void pin_fp32_contractions(Graph& graph, int max_checked_inputs) {
  constexpr float kMinNormalFp16 = 0x1p-14F;
  std::map<TensorId, float> max_magnitudes;
  const auto is_out_of_range = [&](TensorId id) {
    if (!graph[id].data || graph[id].element != DataType::kF32) return false;
    if (!max_magnitudes.contains(id)) max_magnitudes[id] = find_max_magnitude(graph[id]);
    return max_magnitudes[id] >= kFp16OverflowThreshold ||
           (max_magnitudes[id] > 0 && max_magnitudes[id] < kMinNormalFp16);
  };
  for (Node& node : graph.nodes) {
    auto* contraction = std::get_if<Contraction>(&node.form);
    if (contraction == nullptr) continue;
    const bool can_check = count_variable_inputs(graph, node) <= max_checked_inputs;
    for (const TensorId operand : {contraction->input, contraction->weights})
      contraction->requires_fp32 |= is_out_of_range(operand) || (!can_check && is_converted_operand(graph, operand));
  }
}

}  // namespace

bool is_fp16_operand(const Graph& graph, TensorId tensor) {
  const TensorInfo& info = graph[tensor];
  if (info.element == DataType::kF32) return info.data || std::ranges::contains(graph.inputs, tensor);
  return info.element == DataType::kF16 ||
         static_cast<float>(get_full_range(info.element).high) < kFp16OverflowThreshold;
}

void demote_to_fp16(Graph& graph, const Fp32Ops& fp32_ops, int max_checked_inputs) {
  const Uses uses(graph);
  const std::vector<bool> is_pinned = find_pinned_tensors(graph, fp32_ops);
  pin_fp32_contractions(graph, max_checked_inputs);
  const auto is_float_variable = [&](TensorId id) { return is_float(graph[id].element) && !graph[id].data; };
  // Tensors that may exceed the fp16 range, and everything computed from them up to the next normalization.
  std::vector<bool> tensor_may_overflow(graph.tensors.size());
  std::vector<bool> is_statistic(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    const TensorId output = node.output;
    const std::vector<TensorId> inputs = node.inputs();
    const bool is_contraction = std::holds_alternative<Contraction>(node.form);
    const bool accumulates = node.reduction && !is_contraction &&
                             (node.reduction->op == ReduceOp::kSum || node.reduction->op == ReduceOp::kProduct);
    // A map that combines a tensor with statistics of smaller size is a norm or a softmax, and brings it into range.
    const auto is_smaller = [&](TensorId id) {
      return count_elements(graph[id].shape) < count_elements(graph[output].shape);
    };
    const bool normalizes = !node.reduction && std::ranges::count_if(inputs, is_float_variable) > 1 &&
                            std::ranges::any_of(inputs, [&](TensorId id) {
                              return tensor_may_overflow[id] && is_statistic[id] && is_smaller(id);
                            });
    is_statistic[output] = accumulates || (!is_contraction && std::ranges::all_of(inputs, [&](TensorId id) {
                             return is_statistic[id] || !is_float_variable(id);
                           }));
    const bool reduction_may_overflow =
        node.reduction &&
        ((accumulates && !is_average(node)) || may_overflow_fp16(node.reduction->term, tensor_may_overflow, false));
    tensor_may_overflow[output] =
        !normalizes && may_overflow_fp16(node.value, tensor_may_overflow, reduction_may_overflow);
    const auto has_consumer = [&](const auto& predicate) {
      return std::ranges::any_of(uses.consumers[output],
                                 [&](int consumer) { return predicate(graph.nodes[consumer]); });
    };
    // A softmax's input may hold a mask of large negative values.
    if (tensor_may_overflow[output] || uses.is_output[output] || graph[output].element != DataType::kF32 ||
        has_consumer(is_row_maximum))
      continue;

    const bool feeds_contraction = has_consumer([&](const Node& consumer) { return is_operand_of(consumer, output); });
    const bool has_fp16_input = !accumulates && std::ranges::any_of(inputs, [&](TensorId id) {
      return is_float_variable(id) && graph[id].element == DataType::kF16;
    });
    // Values computed from the model's float inputs stay in fp32 until they reach a contraction.
    if (is_pinned[output] || !(is_contraction || feeds_contraction || has_fp16_input)) continue;
    const bool checks_overflow = !fits_fp16(graph, node);
    if (checks_overflow && count_variable_inputs(graph, node) > max_checked_inputs) continue;
    graph.tensors[output].element = DataType::kF16;
    graph.tensors[output].checks_overflow = checks_overflow;
  }
}

void add_range_assertions(Graph& graph, const Fp32Ops& fp32_ops, int max_checked_inputs) {
  // With this headroom, similar inputs do not each cause another compilation.
  constexpr float kThreshold = kFp16OverflowThreshold / 4;
  Graph demoted = graph;
  demote_to_fp16(demoted, fp32_ops, max_checked_inputs);
  const auto add_range_assertion = [&](TensorId tensor, std::vector<int> origins) {
    const size_t index = graph.assertions.size();
    graph.add_assertion(
        Shape(graph[tensor].shape),
        [&](const Coordinates& coordinates) {
          return ~has_large_value(std::array{graph.read(tensor, coordinates)}, kThreshold);
        },
        [&](const Coordinates& coordinates) { return get_magnitude_bits(graph.read(tensor, coordinates)); }, "");
    if (index < graph.assertions.size()) graph.assertions[index].origins = std::move(origins);
  };
  graph.assertions.clear();
  for (const Node& node : demoted.nodes) {
    if (node.origins.empty()) continue;
    if (demoted[node.output].checks_overflow) add_range_assertion(node.output, {node.origins.back()});
    const auto* contraction = std::get_if<Contraction>(&node.form);
    if (contraction == nullptr || contraction->requires_fp32) continue;
    for (const TensorId operand : {contraction->input, contraction->weights}) {
      if (is_converted_operand(demoted, operand)) add_range_assertion(operand, node.origins);
    }
  }
  promote_scalars_to_rank_1(graph);
  order_nodes(graph);
}

}  // namespace tflare
