#include "graph/graph.h"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "base/error.h"
#include "graph/interpret.h"

namespace tflare {
namespace {

/// A node whose inputs are all constant is folded, unless its output has more elements than this plus its inputs.
constexpr int64_t kAlwaysFoldedElements = 1 << 16;
/// A node with more terms than this for each of those elements is left to the device.
constexpr int64_t kMaxFoldedTermsPerElement = 64;
/// Once a graph has folded this many terms, which takes seconds, only nodes as small as shape arithmetic are folded.
constexpr int64_t kMaxFoldedTerms = 1 << 27;
constexpr int64_t kAlwaysFoldedTerms = 1 << 10;

void check_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorKind::kUnsupported, "a tensor has rank {}, and the limit is {}", shape.size(), kMaxRank);
  }
  if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; })) {
    fail(ErrorKind::kInvalidModel, "the shape {} has a negative extent", to_string(shape));
  }
}

Expr apply_epilogue(const Graph::Epilogue& epilogue, const Shape& shape, const Reduction& reduction) {
  const Expr reduced = Expr::variable(kReducedVariable, reduction.term.type());
  return epilogue ? epilogue(make_axis_variables(shape), reduced) : reduced;
}

}  // namespace

Expr combine(ReduceOp op, const Expr& a, const Expr& b) {
  const bool is_logical = a.type() == DataType::kBool;
  switch (op) {
    case ReduceOp::kSum:
      if (b.op() == Op::kMul && b.type() == DataType::kF32) return fma(b.arg(0), b.arg(1), a);
      return is_logical ? a | b : a + b;
    case ReduceOp::kProduct: return is_logical ? a & b : a * b;
    case ReduceOp::kMin: return is_logical ? a & b : min(a, b);
    default: return is_logical ? a | b : max(a, b);
  }
}

Expr get_reduction_identity(ReduceOp op, DataType type) {
  if (op == ReduceOp::kSum || op == ReduceOp::kProduct) return cast(type, op == ReduceOp::kSum ? 0 : 1);
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (type == DataType::kF32) return op == ReduceOp::kMin ? kInfinity : -kInfinity;
  return Expr::constant(type, op == ReduceOp::kMin ? get_full_range(type).high : get_full_range(type).low);
}

Coordinates make_axis_variables(const Shape& shape, int first_id) {
  check_shape(shape);
  if (count_elements(shape) > INT32_MAX)
    fail(ErrorKind::kUnsupported, "the shape {} is too large: it has more than 2^31 - 1 elements", to_string(shape));
  Coordinates coordinates;
  for (const int64_t extent : shape) {
    coordinates.push_back(Expr::index(first_id + static_cast<int>(coordinates.size()), {0, extent - 1}));
  }
  return coordinates;
}

std::vector<TensorId> Node::inputs() const {
  std::vector<TensorId> found;
  std::unordered_set<TensorId> visited;
  const auto collect_read = [&](const Expr& expr) {
    if (expr.op() == Op::kRead && visited.insert(expr.id()).second) found.push_back(expr.id());
  };
  if (reduction) walk(reduction->term, collect_read);
  walk(value, collect_read);
  return found;
}

void Node::rewrite(const std::function<Expr(const Expr&)>& rewriter) {
  value = rewriter(value);
  if (reduction) reduction->term = rewriter(reduction->term);
}

int64_t count_terms(const Node& node, const Shape& output) {
  return count_elements(output) * (node.reduction ? count_elements(node.reduction->extents) : 1);
}

TensorId Graph::add_tensor(TensorInfo info) {
  check_shape(info.shape);
  if (std::max(get_byte_size(info.element, info.shape), count_elements(info.shape)) > kMaxTensorBytes) {
    fail(ErrorKind::kUnsupported, "a {} tensor of shape {} is over the limit of 2 GiB", get_name(info.element),
         to_string(info.shape));
  }
  tensors.push_back(std::move(info));
  return static_cast<TensorId>(tensors.size()) - 1;
}

TensorId Graph::input(TensorType type) { return inputs.emplace_back(add_tensor({std::move(type)})); }

TensorId Graph::constant(TensorType type, Contents data) {
  TFLARE_CHECK(data.size() == get_byte_size(type.element, type.shape));
  return add_tensor({std::move(type), std::move(data)});
}

TensorId Graph::add_node(TensorType type, Node node) {
  if (node.value.type() == DataType::kI32 && node.value.is_constant()) node.value = cast(type.element, node.value);
  TFLARE_CHECK(node.value.type() == get_arithmetic_type(type.element));
  const TensorId output = node.output = add_tensor({std::move(type)});
  if (const int64_t terms = count_terms(node, tensors[output].shape); terms > kMaxTerms) {
    fail(ErrorKind::kUnsupported, "the op computes {} terms, and the limit is 2^42", terms);
  }
  if (try_constant_fold(node)) return output;
  if (!origins.empty()) node.origins = {static_cast<int>(origins.size()) - 1};
  nodes.push_back(std::move(node));
  return output;
}

bool Graph::try_constant_fold(const Node& node) {
  const Shape& shape = tensors[node.output].shape;
  const std::vector<TensorId> sources = node.inputs();
  int64_t element_budget = kAlwaysFoldedElements;
  for (const TensorId source : sources) {
    element_budget =
        tensors[source].data && element_budget > 0 ? element_budget + count_elements(tensors[source].shape) : 0;
  }
  const int64_t terms = count_terms(node, shape);
  if (count_elements(shape) > element_budget || terms > element_budget * kMaxFoldedTermsPerElement ||
      terms > std::max(kMaxFoldedTerms - folded_terms, kAlwaysFoldedTerms)) {
    return false;
  }
  folded_terms += terms;
  // Materialize lazy inputs, so that the next node that reads one does not generate it again.
  for (const TensorId source : sources) {
    if (std::optional<Contents>& data = tensors[source].data) data = data->materialize();
  }
  tensors[node.output].data = interpret(node, tensors);
  return true;
}

Expr Graph::read(TensorId id, Coordinates coordinates) const {
  const TensorInfo& tensor = tensors.at(id);
  TFLARE_CHECK(
      std::all_of(coordinates.begin(), coordinates.end(), [](const Expr& x) { return x.type() == DataType::kI32; }));
  const Expr in_bounds = within(coordinates, tensor.shape);
  const Expr zero = cast(tensor.element, tensor.zero);
  if (in_bounds.is(0) || count_elements(tensor.shape) == 0) return zero;
  if (tensor.data && in_bounds.is(1) &&
      std::all_of(coordinates.begin(), coordinates.end(), std::mem_fn(&Expr::is_constant))) {
    const int64_t linear_index = flatten(coordinates, tensor.shape).value();
    return Expr::constant(tensor.element, tensor.data->get_element(tensor.element, linear_index));
  }
  return Expr::read(id, tensor.element, std::move(coordinates));
}

TensorId Graph::map(TensorType type, const ElementFunction& element) {
  Node node{.value = element(make_axis_variables(type.shape))};
  return add_node(std::move(type), std::move(node));
}

TensorId Graph::reduce(TensorType type, ReduceOp op, const Shape& extents, const TermFunction& term,
                       const Epilogue& epilogue) {
  Reduction reduction{op, extents,
                      term(make_axis_variables(type.shape), make_axis_variables(extents, kFirstReductionAxis))};
  Node node;
  if (count_elements(extents) > 1) {
    node.value = apply_epilogue(epilogue, type.shape, reduction);
    node.reduction = std::move(reduction);
  } else {
    const Expr reduced =
        count_elements(extents) == 1 ? reduction.term : get_reduction_identity(op, reduction.term.type());
    node.value = epilogue ? epilogue(make_axis_variables(type.shape), reduced) : reduced;
  }
  return add_node(std::move(type), std::move(node));
}

Reduction Graph::decompose(const Contraction& contraction, const Shape& shape) const {
  const Shape& weights = tensors[contraction.weights].shape;
  const size_t spatial_rank = contraction.window_dimensions.size();
  TFLARE_CHECK(!weights.empty() && shape.size() == tensors[contraction.input].shape.size());
  const Shape extents(weights.end() - static_cast<ptrdiff_t>(spatial_rank) - 1, weights.end());
  const Coordinates coordinates = make_axis_variables(shape);
  const Coordinates reduction_coordinates = make_axis_variables(extents, kFirstReductionAxis);

  Coordinates input_coordinates = coordinates;
  for (size_t axis = 0; axis < spatial_rank; ++axis) {
    const WindowDimension& dimension = contraction.window_dimensions[axis];
    input_coordinates[axis + 1] =
        coordinates[axis + 1] * dimension.stride + reduction_coordinates[axis] * dimension.dilation - dimension.pad;
  }
  input_coordinates.back() =
      coordinates.back() / std::max<int64_t>(shape.back() / contraction.groups, 1) * extents.back() +
      reduction_coordinates.back();

  Coordinates weight_coordinates;
  for (size_t axis = 0; axis + spatial_rank + 2 < weights.size(); ++axis) {
    weight_coordinates.push_back(weights[axis] == 1 ? Expr(0) : coordinates[axis]);
  }
  weight_coordinates.push_back(coordinates.back());
  weight_coordinates.append_range(reduction_coordinates);

  const Expr x = read(contraction.input, input_coordinates);
  const Expr w = read(contraction.weights, weight_coordinates);
  const DataType type = x.type() == DataType::kI32 && w.type() == DataType::kI32 ? DataType::kI32 : DataType::kF32;
  return {ReduceOp::kSum, extents, cast(type, x) * cast(type, w)};
}

TensorId Graph::contract(TensorType type, const Contraction& contraction, const Epilogue& epilogue) {
  Reduction reduction = decompose(contraction, type.shape);
  if (count_elements(reduction.extents) <= 1 || count_elements(tensors[contraction.input].shape) == 0) {
    const TermFunction term = [&](const Coordinates&, const Coordinates&) { return reduction.term; };
    return reduce(std::move(type), ReduceOp::kSum, reduction.extents, term, epilogue);
  }
  const Expr value = apply_epilogue(epilogue, type.shape, reduction);
  Node node{.value = value, .reduction = std::move(reduction), .form = contraction};
  return add_node(std::move(type), std::move(node));
}

TensorId Graph::reshape(TensorId input, const Shape& shape) {
  const TensorInfo source = tensors[input];
  TFLARE_CHECK(count_elements(shape) == count_elements(source.shape));
  if (shape == source.shape) return input;
  const TensorType type{source.element, shape, source.zero};
  if (source.data) return constant(type, *source.data);
  const Expr value = read(input, unflatten(flatten(make_axis_variables(shape), shape), source.shape));
  return add_node(type, {.value = value, .form = Reshape{input}});
}

TensorId Graph::concat(const std::vector<TensorId>& sources, int axis) {
  TensorType type = tensors[sources.at(0)];
  Concat form{.inputs = {}, .axis = axis};
  std::vector<int64_t> offsets = {0};
  for (const TensorId source : sources) {
    TFLARE_CHECK(tensors[source].element == type.element && tensors[source].zero == type.zero);
    if (tensors[source].shape.at(axis) == 0) continue;
    form.inputs.push_back(source);
    offsets.push_back(offsets.back() + tensors[source].shape[axis]);
  }
  if (form.inputs.size() <= 1) return form.inputs.empty() ? sources[0] : form.inputs[0];
  type.shape[axis] = offsets.back();
  const Coordinates coordinates = make_axis_variables(type.shape);
  // A balanced tree keeps the expression depth logarithmic, also with thousands of inputs.
  const auto build_select_tree = [&](this const auto& self, size_t first, size_t last) -> Expr {
    if (first + 1 == last) {
      Coordinates input_coordinates = coordinates;
      input_coordinates[axis] = coordinates[axis] - offsets[first];
      return read(form.inputs[first], input_coordinates);
    }
    const size_t middle = (first + last) / 2;
    return select(coordinates[axis] < offsets[middle], self(first, middle), self(middle, last));
  };
  const Expr value = build_select_tree(0, form.inputs.size());
  return add_node(std::move(type), {.value = value, .form = std::move(form)});
}

void Graph::add_assertion(const Shape& shape, const ElementFunction& is_valid, const ElementFunction& value,
                          std::string requirement) {
  if (is_valid(make_axis_variables(shape)).is(1)) return;
  const TensorId tensor =
      reduce({DataType::kI32}, ReduceOp::kMax, shape, [&](const Coordinates&, const Coordinates& coordinates) {
        return select(is_valid(coordinates), kAssertionHolds, max(value(coordinates), kAssertionHolds + 1));
      });
  if (read(tensor, {}).is(kAssertionHolds)) return;
  assertions.push_back({.tensor = tensor, .requirement = std::move(requirement)});
  if (!origins.empty()) assertions.back().origins = {static_cast<int>(origins.size()) - 1};
}

std::vector<TensorId> Graph::get_results() const {
  std::vector<TensorId> results = outputs;
  for (const Assertion& assertion : assertions) results.push_back(assertion.tensor);
  return results;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    const TensorInfo& output = graph[node.output];
    text += format("t{} {}{} = {}\n", node.output, get_name(output.element), to_string(output.shape),
                   to_string(node.value));
    if (node.reduction) {
      text += format("  v{} over {}: {}\n", kReducedVariable, to_string(node.reduction->extents),
                     to_string(node.reduction->term));
    }
  }
  return text;
}

}  // namespace tflare
