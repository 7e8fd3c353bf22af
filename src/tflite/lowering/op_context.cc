#include "tflite/lowering/op_context.h"

#include <algorithm>

#include "tflite/lowering/constants.h"

namespace tflare::tflite {

void require_rank(const Value& x, int rank, const char* tensor_name) {
  require(x.rank() == rank, "{} has shape {}; expected rank {}", tensor_name, x.shape, rank);
}

void require_shape(const Value& x, const Shape& shape, const char* tensor_name) {
  require(x.shape == shape, "{} has shape {}; expected {}", tensor_name, x.shape, shape);
}

void require_matching_types(const Encoding& a, const Encoding& b) {
  require(a.type == b.type, "tensors have the types {} and {}; expected the same type", a.type, b.type);
  require(a.is_quantized() == b.is_quantized(),
          "{} tensors have the scales {} and {}; expected both or neither to be quantized", a.type, a.scale, b.scale);
}

const Tensor& OpContext::get_tensor(const std::vector<int32_t>& indices, int i, const char* role) const {
  require(i < std::ssize(indices) && indices[i] >= 0, "{} {} is missing; expected a tensor", role, i);
  return lowering.get_subgraph(frame_.subgraph).tensors[indices[i]];
}

const Tensor& OpContext::declared_input(int i) const { return get_tensor(op.inputs, i, "input"); }
const Tensor& OpContext::declared_output(int i) const { return get_tensor(op.outputs, i, "output"); }
const Tensor& OpContext::declared_intermediate(int i) const { return get_tensor(op.intermediates, i, "intermediate"); }

Value OpContext::operand(int i) {
  require(has_input(i), "input {} is missing; expected a tensor", i);
  return lowering.get_value(frame_, op.inputs[i]);
}

Value OpContext::weights(int i) {
  Value value = operand(i);
  require(value.type != ElementType::kResource, "input {} is a resource; expected a tensor", i);
  return value;
}

Value OpContext::input(int i) {
  Value value = weights(i);
  if (value.dequantized) return prepared("dequantize", {value}, [&] { return convert(value, {}); });
  require_supported(!value.groups, "input {} is quantized per channel or blockwise; expected per-tensor quantization",
                    i);
  return value;
}

Value OpContext::input(int i, int rank) {
  Value value = input(i);
  if (value.rank() != rank) require_rank(value, rank, format("input {}", i).c_str());
  return value;
}

Value OpContext::float_input(int i, int rank) {
  Value value = input(i, rank);
  require(value.is_float(), "input {} has type {}; expected a float type", i, value.type);
  return value;
}

std::optional<Value> OpContext::optional_input(int i) { return has_input(i) ? std::optional(input(i)) : std::nullopt; }

std::vector<Value> OpContext::inputs() {
  std::vector<Value> values = {input(0)};
  for (int i = 1; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

Value OpContext::prepared(std::string_view purpose, const std::vector<Value>& weights,
                          const std::function<Value()>& prepare) {
  if (lowering.unroll_depth == 0) return prepare();
  std::vector<TensorId> ids(weights.size());
  std::ranges::transform(weights, ids.begin(), &Value::id);
  const std::tuple key(&op, purpose, ids);
  const auto found = lowering.state.prepared.find(key);
  return found != lowering.state.prepared.end() ? found->second : lowering.state.prepared[key] = prepare();
}

Shape OpContext::integers(int i) {
  const Value value = input(i);
  require(!value.is_float() && value.type != ElementType::kComplex64, "input {} has type {}; expected an integer type",
          i, value.type);
  require_supported(value.data().has_value(), "the output's shape depends on the data in input {}; expected a constant",
                    i);
  Shape values(value.count());
  for (int64_t element_index = 0; element_index < std::ssize(values); ++element_index) {
    values[element_index] =
        std::clamp<int64_t>(value.data()->get_element(value.element, element_index), INT32_MIN, INT32_MAX);
  }
  return values;
}

Shape OpContext::integers(int i, int64_t count) {
  Shape values = integers(i);
  require(std::ssize(values) == count, "input {} has {} values; expected {}", i, values.size(), count);
  return values;
}

Encoding OpContext::output(int i) const {
  const Tensor& declared = declared_output(i);
  const Encoding encoding = Encoding::from_tensor(declared);
  require_supported(get_bit_width(encoding.element) > 16 ||
                        (declared.quantization.scales.size() <= 1 && !declared.quantization.blocks),
                    "output {} is quantized per channel or blockwise; expected per-tensor quantization", i);
  return encoding;
}

Encoding OpContext::output_like(const Value& reference) const {
  const Encoding encoding = output();
  require_matching_types(reference, encoding);
  return encoding;
}

std::optional<GroupQuantization> OpContext::output_groups(const Shape& shape) {
  require(output_count() > 0, "output_count is 0; expected at least 1");
  return load_groups(graph, lowering.get_subgraph(frame_.subgraph), op.outputs[0], shape);
}

void OpContext::set_output(int i, const Value& value) {
  bind_output(i, value.type == ElementType::kResource ? value : reinterpret(value, output(i)));
}

void OpContext::bind_output(int i, Value value) {
  require(i < output_count(), "output_count is {}; expected at least {}", output_count(), i + 1);
  frame_.values[op.outputs[i]] = std::move(value);
}

void OpContext::map_output(const Shape& shape, const Graph::ElementFunction& number, int i) {
  bind_output(i, encode(graph, output(i), shape, number));
}

void OpContext::update_input(int i, const Value& value) {
  require(declared_input(i).is_variable, "input {} has is_variable=false; expected a variable tensor", i);
  lowering.assign_variable(Lowering::get_variable_key(frame_.subgraph, op.inputs[i]), value);
}

}  // namespace tflare::tflite
