#include "graph/passes/rewrite.h"

namespace tflare {
namespace {

/// If `node` is an elementwise function of `input` only, returns its value with kReducedVariable in place of the input
/// element. Otherwise returns an undefined Expr.
Expr get_elementwise_conversion(const Graph& graph, const Node& node, TensorId input) {
  const Shape& shape = graph[input].shape;
  if (node.reduction || node.form.index() != 0 || graph[node.output].shape != shape) return {};
  const Expr element = graph.read(input, make_axis_variables(shape));
  const Expr placeholder = Expr::variable(kReducedVariable, element.type());
  const Expr value = Rewriter([&](const Expr& expr) { return expr.same(element) ? placeholder : expr; })(node.value);
  bool is_pure = !value.has_reads();
  walk(value, [&](const Expr& expr) { is_pure &= expr.op() != Op::kVariable || expr.same(placeholder); });
  return is_pure ? value : Expr();
}

/// Folds the innermost stride of the convolution at `consumer` into the channels of `image`, and changes the shape of
/// `image` to match. Returns whether it did.
bool try_fold_stride(Graph& graph, TensorId image, int consumer) {
  const auto* form = std::get_if<Contraction>(&graph.nodes[consumer].form);
  if (form == nullptr || form->input != image || form->window_dimensions.empty() || form->groups > 1) return false;
  Contraction contraction = *form;
  const TensorType old_weights = graph[contraction.weights];
  Shape shape = graph[image].shape;
  const size_t width_axis = contraction.window_dimensions.size();
  const auto [stride, dilation, pad] = contraction.window_dimensions.back();
  const int64_t width = get_vector_width(is_float(graph[image].element) ? DataType::kF16 : DataType::kI8);
  const int64_t channels = shape.back();
  const int64_t new_pad = ceil_div(pad, stride);
  const int64_t taps = floor_div(old_weights.shape[width_axis] - 1 - pad, stride) + new_pad + 1;
  bool is_read_in_epilogue = false;
  walk(graph.nodes[consumer].value,
       [&](const Expr& expr) { is_read_in_epilogue |= expr.op() == Op::kRead && expr.id() == image; });
  if (is_read_in_epilogue || !graph[contraction.weights].data || old_weights.zero != 0 || dilation > 1 || pad < 0 ||
      shape[width_axis] % stride != 0 ||
      taps * ceil_div(stride * channels, width) >= old_weights.shape[width_axis] * ceil_div(channels, width))
    return false;

  TensorType weights = old_weights;
  weights.shape[width_axis] = taps;
  weights.shape.back() = stride * channels;
  const TensorId folded = graph.map(weights, [&, stride = stride, pad = pad](Coordinates coordinates) {
    coordinates[width_axis] = (coordinates[width_axis] - new_pad) * stride + coordinates.back() / channels + pad;
    coordinates.back() = coordinates.back() % channels;
    return graph.read(contraction.weights, coordinates);
  });
  if (!graph[folded].data) return false;
  shape[width_axis] /= stride;
  shape.back() *= stride;
  graph.tensors[image].shape = shape;
  contraction.weights = folded;
  contraction.window_dimensions.back() = {.pad = new_pad};
  Node& node = graph.nodes[consumer];
  node.reduction = graph.decompose(contraction, graph[node.output].shape);
  node.form = contraction;
  return true;
}

}  // namespace

void fold_strides(Graph& graph, Precision precision) {
  const Uses uses(graph);
  const auto has_one_consumer = [&](TensorId id) { return uses.consumers[id].size() == 1 && !uses.is_output[id]; };
  for (const TensorId input : graph.inputs) {
    if (!has_one_consumer(input)) continue;
    const int first = uses.consumers[input][0];
    const Expr converted = get_elementwise_conversion(graph, graph.nodes[first], input);
    const TensorId image = converted.defined() ? graph.nodes[first].output : input;
    const DataType element = graph[image].element;
    const bool is_narrow = is_float(element) ? precision == Precision::kFp16 : element == DataType::kI8;
    if (!is_narrow || !has_one_consumer(image) || !try_fold_stride(graph, image, uses.consumers[image][0]) ||
        image == input)
      continue;
    graph.tensors[input].shape = graph[image].shape;
    Coordinates variables(kReducedVariable);
    variables.push_back(graph.read(input, make_axis_variables(graph[input].shape)));
    graph.nodes[first].value = substitute(converted, variables);
  }
  order_nodes(graph);
}

}  // namespace tflare
