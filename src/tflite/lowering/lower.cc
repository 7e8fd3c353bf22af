#include "tflite/lowering/lower.h"

#include "tflite/lowering/constants.h"
#include "tflite/lowering/lowering.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

Value import_input(Lowering& lowering, int subgraph, size_t input_index, std::span<const Shape> shapes) {
  const Subgraph& entry_subgraph = lowering.get_subgraph(subgraph);
  if (!shapes.empty() && shapes.size() != entry_subgraph.inputs.size()) {
    fail(ErrorKind::kInvalidArgument, "input_shapes has {} shapes; expected input_count={}", shapes.size(),
         entry_subgraph.inputs.size());
  }
  const int32_t index = entry_subgraph.inputs[input_index];
  try {
    const Tensor& tensor = entry_subgraph.tensors[index];
    Value input =
        lowering.import_value(Encoding::from_tensor(tensor), shapes.empty() ? tensor.shape : shapes[input_index]);
    input.groups = load_groups(lowering.graph, entry_subgraph, index, input.shape);
    return input;
  } catch (const Error& error) {
    fail(error.kind(), "input {}: {}", input_index, error.what());
  }
}

/// Appends each state's next value to the graph's outputs, and then the flag that requests another run.
void export_states(Lowering& lowering, int subgraph, LoweredSubgraph& result) {
  Graph& graph = lowering.graph;
  const LoweringState& state = lowering.state;
  std::map<std::string, Value> next_values;
  for (const HostLoop& loop : state.loops) {
    next_values.insert(loop.carried.begin(), loop.carried.end());
    next_values[loop.is_started_key] = compute(graph, {}, [&](const Coordinates&) {
      return loop.next_is_started.stored({}) & state.is_loop_pending->stored({});
    });
  }
  std::map<std::string, int> tensor_index_by_key;
  const std::vector<Tensor>& declared_tensors = lowering.get_subgraph(subgraph).tensors;
  for (int index = 0; index < std::ssize(declared_tensors); ++index) {
    if (declared_tensors[index].is_variable) tensor_index_by_key[Lowering::get_variable_key(subgraph, index)] = index;
  }

  for (const Variable& variable : state.variables) {
    State& exported_state = result.states.emplace_back(variable.state);
    if (tensor_index_by_key.contains(exported_state.key))
      exported_state.tensor = tensor_index_by_key[exported_state.key];
    Value value = next_values.contains(exported_state.key) ? next_values[exported_state.key] : variable.entry_value;
    if (const auto assigned = state.assigned.find(exported_state.key); assigned != state.assigned.end()) {
      // Only the last of the repeated runs commits assignments.
      value = !state.is_loop_pending ? assigned->second : value.map(value.shape, [&](const Coordinates& at) {
        return select(state.is_loop_pending->stored({}), variable.entry_value.stored(at), assigned->second.stored(at));
      });
    }
    graph.outputs.push_back(lowering.export_value(value));
  }
  result.has_host_loop = state.is_loop_pending.has_value();
  if (state.is_loop_pending) graph.outputs.push_back(state.is_loop_pending->id);
}

/// Binds tensor `index` to a placeholder of its declared type and shape, or unbinds it if that type is unsupported.
void bind_declared_placeholder(Lowering& lowering, Frame& frame, int32_t index) {
  const Tensor& tensor = lowering.get_subgraph(frame.subgraph).tensors[index];
  try {
    const Encoding encoding = Encoding::from_tensor(tensor);
    frame.values[index] = {lowering.graph, lowering.graph.input(encoding.tensor(tensor.shape)), encoding};
  } catch (const Error&) {
    frame.values.erase(index);
  }
}

}  // namespace

LoweredSubgraph lower_subgraph(const Model& model, int subgraph, std::span<const Shape> input_shapes,
                               std::span<const CustomOp> custom_ops, Rounding rounding) {
  Lowering lowering(model, custom_ops, rounding);
  const Subgraph& entry_subgraph = lowering.get_subgraph(subgraph);
  std::vector<Value> inputs;
  lowering.graph.begin_origin("inputs");
  try {
    for (size_t i = 0; i < entry_subgraph.inputs.size(); ++i)
      inputs.push_back(import_input(lowering, subgraph, i, input_shapes));
  } catch (const Error& error) {
    // Prefer to report the op that reads the unsupported input.
    if (error.kind() != ErrorKind::kUnsupported) throw;
    const std::vector<UnsupportedOp> unsupported_ops = find_unsupported_ops(model, subgraph, input_shapes, custom_ops);
    if (unsupported_ops.empty()) throw;
    throw add_op_context({ErrorKind::kUnsupported, unsupported_ops[0].reason}, model, subgraph, unsupported_ops[0].op);
  }
  const std::vector<Value> outputs = lowering.inline_call(subgraph, inputs);

  LoweredSubgraph result;
  lowering.graph.begin_origin("outputs");
  for (const Value& output : outputs) lowering.graph.outputs.push_back(lowering.export_value(output));
  export_states(lowering, subgraph, result);
  result.graph = std::move(lowering.graph);
  return result;
}

std::vector<UnsupportedOp> find_unsupported_ops(const Model& model, int subgraph, std::span<const Shape> input_shapes,
                                                std::span<const CustomOp> custom_ops) {
  Lowering lowering(model, custom_ops, Rounding::kFloat);
  const Subgraph& entry_subgraph = lowering.get_subgraph(subgraph);
  Frame frame{subgraph};
  for (size_t i = 0; i < entry_subgraph.inputs.size(); ++i) {
    try {
      frame.values[entry_subgraph.inputs[i]] = import_input(lowering, subgraph, i, input_shapes);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      bind_declared_placeholder(lowering, frame, entry_subgraph.inputs[i]);
    }
  }
  std::vector<UnsupportedOp> unsupported_ops;
  for (int index = 0; index < std::ssize(entry_subgraph.operators); ++index) {
    try {
      lowering.lower_op(frame, index);
    } catch (const Error& error) {
      unsupported_ops.push_back({index, get_name(entry_subgraph.operators[index]), error.what()});
      for (const int32_t output : entry_subgraph.operators[index].outputs)
        bind_declared_placeholder(lowering, frame, output);
    }
  }
  return unsupported_ops;
}

}  // namespace tflare::tflite
