#include "tflite/lowering/lowering.h"

#include <algorithm>
#include <array>

#include "expr/evaluate.h"
#include "graph/interpret.h"
#include "tflite/lowering/constants.h"
#include "tflite/lowering/op_table.h"

namespace tflare::tflite {
namespace {

constexpr int kMaxCallDepth = 32;
/// The limit on ops, with every call inlined and every loop unrolled, and on the nodes that they are lowered to.
constexpr int64_t kMaxOps = 250'000;
/// The limit on terms that the host computes for CALL_ONCE.
constexpr int64_t kMaxInitializerTerms = 1 << 28;

/// The encoding in which the caller holds the same raw elements.
Encoding get_external_encoding(const Encoding& encoding) {
  require_supported(to_data_type(encoding.type).has_value(),
                    "inputs, outputs and variables of type {} are not supported", encoding.type);
  Encoding result = Encoding::from_type(encoding.type);
  result.zero_point = encoding.zero_point + encoding.shift;
  return result;
}

Bytes make_zero_filled_data(const TensorType& type) {
  std::vector<std::byte> data(get_byte_size(type.element, type.shape));
  const int64_t count = type.zero == 0 ? 0 : count_elements(type.shape);
  for (int64_t i = 0; i < count; ++i) store_element(type.element, data.data(), i, type.zero);
  return Bytes::from_vector(std::move(data));
}

}  // namespace

Error add_op_context(const Error& error, const Model& model, int subgraph, int op) {
  const std::string subgraph_suffix = subgraph == 0 ? "" : format(" of subgraph {}", subgraph);
  return {error.kind(), format("op {} ({}){}: {}", op, get_name(model.subgraphs[subgraph].operators[op]),
                               subgraph_suffix, error.what())};
}

const Subgraph& Lowering::get_subgraph(int64_t index) const {
  require(index >= 0 && index < std::ssize(model.subgraphs), "subgraph index is {}; expected a value in [0, {})", index,
          model.subgraphs.size());
  return model.subgraphs[index];
}

Frame Lowering::create_frame(int index, const std::vector<Value>& arguments) {
  const Subgraph& callee = get_subgraph(index);
  require(arguments.size() == callee.inputs.size(), "subgraph {} is called with {} arguments; expected input_count={}",
          index, arguments.size(), callee.inputs.size());
  Frame frame{index};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value& argument = arguments[i];
    const bool keeps_encoding = argument.type == ElementType::kResource || argument.groups || argument.dequantized;
    frame.values[callee.inputs[i]] =
        keeps_encoding ? argument : reinterpret(argument, Encoding::from_tensor(callee.tensors[callee.inputs[i]]));
  }
  return frame;
}

std::vector<Value> Lowering::inline_call(int index, const std::vector<Value>& arguments) {
  require_supported(call_depth_ < kMaxCallDepth, "the call of subgraph {} is nested more than {} deep", index,
                    kMaxCallDepth);
  Frame frame = create_frame(index, arguments);
  ++call_depth_;
  for (int op = 0; op < std::ssize(model.subgraphs[index].operators); ++op) {
    try {
      lower_op(frame, op);
    } catch (const Error& error) {
      // With many nested calls, the message names only the outer two and the innermost.
      if (--call_depth_ > 1 && std::string_view(error.what()).starts_with("op ")) throw;
      throw add_op_context(error, model, index, op);
    }
  }
  --call_depth_;
  return get_outputs(frame);
}

void Lowering::lower_op(Frame& frame, int index) {
  require_supported(std::max<int64_t>(++lowered_op_count_, std::ssize(graph.nodes)) <= kMaxOps,
                    "the model unrolls to more than {} ops", kMaxOps);
  const Operator& op = model.subgraphs[frame.subgraph].operators[index];
  // Nodes of a called subgraph are attributed to the calling op.
  if (call_depth_ <= 1) graph.begin_origin(get_op_label(op, index));
  OpContext context(*this, frame, op);
  lower_operator(context);
  for (const int32_t output : op.outputs)
    require(frame.values.contains(output),
            "output_count is {}, but the op does not produce tensor {}; expected fewer outputs", op.outputs.size(),
            output);
}

Value Lowering::get_value(Frame& frame, int index) {
  const Subgraph& owner = model.subgraphs[frame.subgraph];
  const Tensor& tensor = owner.tensors[index];
  if (const auto found = frame.values.find(index); found != frame.values.end()) return found->second;
  const Encoding encoding = Encoding::from_tensor(tensor);
  if (tensor.is_variable) return read_variable(get_variable_key(frame.subgraph, index), encoding, tensor.shape);

  const auto found = state.constants.find({frame.subgraph, index});
  if (found != state.constants.end()) return found->second;
  // An input is unbound only if importing it failed. Importing it again throws the reason.
  if (std::ranges::contains(owner.inputs, index)) return import_value(encoding, tensor.shape);
  require(!tensor.data.empty() || tensor.is_external || tensor.sparsity || count_elements(tensor.shape) == 0,
          "tensor {} is read before it is defined; expected a constant, an input or the output of an earlier op",
          index);
  return state.constants[{frame.subgraph, index}] = load_constant(graph, owner, index);
}

std::vector<Value> Lowering::get_outputs(Frame& frame) {
  std::vector<Value> results;
  for (const int32_t output : model.subgraphs[frame.subgraph].outputs) {
    const Value result = get_value(frame, output);
    results.push_back(result.dequantized ? convert(result, {}) : result);
  }
  return results;
}

void Lowering::dry_run(const std::function<void()>& callback) {
  const LoweringState saved_state = state;
  const std::array saved_sizes{graph.tensors.size(), graph.nodes.size(), graph.inputs.size(), graph.assertions.size()};
  callback();
  state = saved_state;
  graph.tensors.resize(saved_sizes[0]);
  graph.nodes.resize(saved_sizes[1]);
  graph.inputs.resize(saved_sizes[2]);
  graph.assertions.resize(saved_sizes[3]);
}

Value Lowering::import_value(const Encoding& encoding, const Shape& shape) {
  const Encoding external = get_external_encoding(encoding);
  const Value input(graph, graph.input({external.element, shape, external.zero_point}), external);
  return reinterpret(external.element == DataType::kI4 ? input.view(shape, std::identity()) : input, encoding);
}

TensorId Lowering::export_value(const Value& value) {
  const Encoding external = get_external_encoding(value);
  require_supported(external.element != DataType::kI4, "outputs and variables of type int4 are not supported");
  if (value.element == external.element) return value.id;
  return graph.map(external.tensor(value.shape), [&](const Coordinates& at) { return value.raw(at); });
}

std::string Lowering::get_variable_key(int subgraph, int tensor) {
  return format("tensor {} of subgraph {}", tensor, subgraph);
}

void Lowering::run_initializers() {
  if (initial_values_) return;
  initial_values_.emplace();
  std::vector<int32_t> initializers;
  for (const Subgraph& caller : model.subgraphs) {
    for (const Operator& op : caller.operators) {
      if (op.code == Builtin::CALL_ONCE) initializers = concat(initializers, get_called_subgraphs(op));
    }
  }
  std::sort(initializers.begin(), initializers.end());
  initializers.erase(std::unique(initializers.begin(), initializers.end()), initializers.end());

  Lowering host(model, custom_ops, rounding);
  host.initial_values_.emplace();
  for (const int32_t index : initializers) host.inline_call(index, {});
  require_supported(host.state.loops.empty(), "an initializer contains {} loops that cannot be unrolled; expected none",
                    host.state.loops.size());
  int64_t term_count = 0;
  for (const Node& node : host.graph.nodes) term_count += count_terms(node, host.graph[node.output].shape);
  require_supported(term_count <= kMaxInitializerTerms, "an initializer computes more than {} terms: term_count={}",
                    kMaxInitializerTerms, term_count);
  std::vector<Bytes> initial_states;
  for (const Variable& variable : host.state.variables) initial_states.push_back(variable.state.initial);
  for (const auto& [key, value] : host.state.assigned) host.graph.outputs.push_back(host.export_value(value));
  host.graph.outputs = host.graph.get_results();
  const std::vector<Bytes> results = interpret(host.graph, initial_states);
  for (size_t i = 0; i < host.graph.assertions.size(); ++i) {
    const auto value = load_unaligned<int32_t>(results[host.state.assigned.size() + i].data());
    require(value == kAssertionHolds, "in an initializer, {}, but one is {}", host.graph.assertions[i].requirement,
            value);
  }
  size_t result_index = 0;
  for (const auto& [key, value] : host.state.assigned)
    (*initial_values_)[key] = {value, value.shape, results[result_index++]};
}

const Variable& Lowering::declare_variable(const std::string& key, const Encoding& encoding, const Shape& shape) {
  for (const Variable& variable : state.variables) {
    if (variable.state.key == key) return variable;
  }
  run_initializers();
  const auto initial = initial_values_->find(key);
  const bool has_initial_value = initial != initial_values_->end();
  const Value entry_value =
      has_initial_value ? import_value(initial->second.encoding, initial->second.shape) : import_value(encoding, shape);
  const TensorType type = graph[graph.inputs.back()];
  return state.variables.emplace_back(
      Variable{{key, type, has_initial_value ? initial->second.data : make_zero_filled_data(type)}, entry_value});
}

Value Lowering::read_variable(const std::string& key, const Encoding& encoding, const Shape& shape) {
  const auto found = state.assigned.find(key);
  return found != state.assigned.end() ? found->second : declare_variable(key, encoding, shape).entry_value;
}

void Lowering::assign_variable(const std::string& key, const Value& value) {
  const Value& entry_value = declare_variable(key, value, value.shape).entry_value;
  require_supported(entry_value.shape == value.shape, "a variable is assigned shape {}; expected its declared shape {}",
                    value.shape, entry_value.shape);
  state.assigned[key] = reinterpret(value, entry_value);
}

}  // namespace tflare::tflite
