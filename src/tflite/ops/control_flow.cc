// Calls, branches, loops and resource variables. Every call is inlined.
#include <algorithm>
#include <utility>

#include "tflite/lowering/op_table.h"
#include "tflite/lowering/state_keys.h"

namespace tflare::tflite {
namespace {

using enum DataType;
using Values = std::vector<Value>;

/// Beyond either limit, a loop with a constant trip count continues as a host-driven loop.
constexpr int kMaxUnrolledIterations = 1024;
constexpr size_t kMaxUnrolledNodes = 50'000;

Values get_operands(OpContext& c, int first_input) {
  Values values;
  for (int i = first_input; i < c.input_count(); ++i) values.push_back(c.operand(i));
  return values;
}

int get_callee_index(OpContext& c, size_t i) {
  const std::vector<int32_t> subgraphs = get_called_subgraphs(c.op);
  require(i < subgraphs.size(), "the options name {} subgraphs; expected at least {}", subgraphs.size(), i + 1);
  return subgraphs[i];
}

void set_outputs(OpContext& c, const Values& values) {
  require(std::ssize(values) == c.output_count(), "the called subgraph returns {} results; expected output_count={}",
          values.size(), c.output_count());
  for (int i = 0; i < c.output_count(); ++i) {
    const bool keeps_encoding = values[i].groups || values[i].dequantized;
    keeps_encoding ? c.bind_output(i, values[i]) : c.set_output(i, values[i]);
  }
}

/// LiteRT frees the subgraphs of a branch or loop when the op ends, so their variable tensors are reset.
void finish_control_flow(OpContext& c, const Values& results) {
  for (const int subgraph : get_called_subgraphs(c.op)) {
    const std::vector<Tensor>& tensors = c.lowering.get_subgraph(subgraph).tensors;
    for (int index = 0; index < std::ssize(tensors); ++index) {
      if (tensors[index].is_variable) c.lowering.state.assigned.erase(Lowering::get_variable_key(subgraph, index));
    }
  }
  set_outputs(c, results);
}

Value make_flag(Graph& graph, const Expr& condition) {
  return compute(graph, {}, [&](const Coordinates&) { return condition; });
}
Expr read_flag(const std::optional<Value>& value, bool default_value) {
  return value ? value->stored({}) : Expr::boolean(default_value);
}

Expr read_condition(const Value& value) {
  require(value.type == ElementType::kBool && value.count() == 1, "the condition is {} {}; expected one bool",
          value.type, value.shape);
  return value.stored(Coordinates(value.rank(), 0));
}

Value select_value(const Expr& condition, const Value& a, const Value& b) {
  if (a.type == ElementType::kResource || b.type == ElementType::kResource) {
    require_supported(
        a.type == b.type && a.variable == b.variable,
        "a resource result depends on data: its types are {} and {}; expected the same variable on all paths", a.type,
        b.type);
    return a;
  }
  if (a.id == b.id) return a;
  require_supported(a.shape == b.shape,
                    "a result's shape depends on data: it is {} or {}; expected the same shape on all paths", a.shape,
                    b.shape);
  const Value reinterpreted_a = reinterpret(a, b);
  return b.map(b.shape,
               [&](const Coordinates& at) { return select(condition, reinterpreted_a.stored(at), b.stored(at)); });
}

/// Computes every branch, and selects the results and assignments of the one at `branch_index`.
void lower_branches(OpContext& c, const Expr& branch_index, int branch_count) {
  Lowering& lowering = c.lowering;
  LoweringState& state = lowering.state;
  const Values arguments = get_operands(c, 1);
  if (branch_index.is_constant())
    return finish_control_flow(c, lowering.inline_call(get_callee_index(c, branch_index.value()), arguments));

  const std::optional<Value> is_path_taken = state.is_path_taken;
  const std::map<std::string, Value> assigned_before = state.assigned;
  std::map<std::string, Value> merged = assigned_before;
  Values results;
  for (int i = 0; i < branch_count; ++i) {
    const Expr is_selected = equal(branch_index, i);
    state.assigned = assigned_before;
    state.is_path_taken = make_flag(c.graph, read_flag(is_path_taken, true) & is_selected);
    const Values branch_results = lowering.inline_call(get_callee_index(c, i), arguments);
    if (i == 0) results = branch_results;
    require(branch_results.size() == results.size(), "branch {} returns {} results; expected {}, as branch 0 does", i,
            branch_results.size(), results.size());
    for (size_t k = 0; k < branch_results.size(); ++k)
      results[k] = select_value(is_selected, branch_results[k], results[k]);

    for (const auto& [key, value] : std::exchange(state.assigned, merged)) {
      if (assigned_before.contains(key) && assigned_before.at(key).id == value.id) continue;
      merged[key] = select_value(is_selected, value, lowering.read_variable(key, value, value.shape));
    }
  }
  state.assigned = merged;
  state.is_path_taken = is_path_taken;
  finish_control_flow(c, results);
}

void lower_if(OpContext& c) { lower_branches(c, select(read_condition(c.input(0)), 0, 1), 2); }

void lower_case(OpContext& c) {
  const int branch_count = static_cast<int>(get_called_subgraphs(c.op).size());
  require(branch_count > 0, "branch_subgraph_indices is empty; expected at least one branch");
  const Expr index = c.input(0).reshape({}).index({});
  lower_branches(c, select(within(index, branch_count), index, branch_count - 1), branch_count);
}

Expr inline_condition(OpContext& c, const Values& values) {
  const Values results = c.lowering.inline_call(get_callee_index(c, 0), values);
  require(results.size() == 1, "the condition subgraph returns {} results; expected one bool", results.size());
  return read_condition(results[0]);
}

Values inline_body(OpContext& c, const Values& values) {
  Values results = c.lowering.inline_call(get_callee_index(c, 1), values);
  require(results.size() == values.size(), "the body returns {} results; expected input_count={}", results.size(),
          values.size());
  return results;
}

/// Builds one iteration of a host-driven loop; see HostLoop. The loop carries its values, and the variables that it
/// assigns. `build` returns the values, which are final once `is_loop_pending` is false.
class HostLoopBuilder {
 public:
  explicit HostLoopBuilder(OpContext& c) : c_(c), lowering_(c.lowering), state_(c.lowering.state) {}

  Values build(Values values) {
    const std::optional<Value> is_path_taken = state_.is_path_taken;
    const size_t first_inner_loop = state_.loops.size();
    const Value is_active =
        make_flag(c_.graph, read_flag(is_path_taken, true) & ~read_flag(state_.is_loop_pending, false));
    const auto [is_started_key, is_started] = declare_loop_state(is_active);
    is_started_ = is_started.stored({});

    const Subgraph& body = lowering_.get_subgraph(get_callee_index(c_, 1));
    require(body.inputs.size() == values.size() && body.outputs.size() == values.size(),
            "the body has {} inputs and {} outputs; expected input_count={} of each", body.inputs.size(),
            body.outputs.size(), values.size());
    std::vector<size_t> carried_indices;
    for (size_t i = 0; i < values.size(); ++i) {
      if (body.inputs[i] == body.outputs[i] || values[i].type == ElementType::kResource) continue;
      carried_indices.push_back(i);
      values[i] = carry_value(values[i].dequantized ? convert(values[i], {}) : values[i]);
    }
    const std::vector<std::string> keys = carry_variables(values);

    const Expr condition = inline_condition(c_, values);
    const Expr is_earlier_loop_pending = read_flag(state_.is_loop_pending, false);
    const Value is_iterating =
        make_flag(c_.graph, read_flag(is_path_taken, true) & ~is_earlier_loop_pending & condition);
    const std::map<std::string, Value> assigned_at_exit = state_.assigned;
    state_.is_path_taken = is_iterating;
    const Values results = inline_body(c_, values);

    // An iteration is complete when its inner loops have finished. They are then reset.
    const Expr is_iteration_complete =
        make_flag(c_.graph, is_iterating.stored({}) & ~read_flag(state_.is_loop_pending, false)).stored({});
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].type == ElementType::kResource) select_value(is_iteration_complete, results[i], values[i]);
    }
    auto next_carried = carried_.begin();
    const auto update_carried = [&](const Value& result) {
      next_carried->second =
          reinterpret(select_value(is_iteration_complete, result, next_carried->second), next_carried->second);
      ++next_carried;
    };
    for (const size_t i : carried_indices) update_carried(results[i]);
    for (const std::string& key : keys) update_carried(state_.assigned.at(key));
    for (size_t i = first_inner_loop; i < state_.loops.size(); ++i) {
      state_.loops[i].next_is_started =
          make_flag(c_.graph, state_.loops[i].next_is_started.stored({}) & ~is_iteration_complete);
    }
    state_.loops.push_back({carried_, is_started_key, is_active});
    state_.is_loop_pending = make_flag(c_.graph, is_earlier_loop_pending | is_iterating.stored({}));
    state_.assigned = assigned_at_exit;
    state_.is_path_taken = is_path_taken;
    return values;
  }

 private:
  /// The state holds nothing between calls of the model, so any loop with the same key may share it.
  std::pair<std::string, Value> declare_loop_state(const Value& prototype) {
    const std::string key =
        format("{} {}: {}{} + {}", kLoopStateKeyPrefix, state_.variables.size(), get_name(prototype.type),
               to_string(prototype.shape), prototype.zero_point + prototype.shift);
    return {key, lowering_.read_variable(key, prototype, prototype.shape)};
  }

  Value carry_value(const Value& initial_value) {
    require_supported(
        !initial_value.groups,
        "a loop-carried {} {} tensor is quantized per channel or blockwise; expected per-tensor quantization",
        initial_value.type, initial_value.shape);
    const auto [key, previous_value] = declare_loop_state(initial_value);
    return carried_.emplace_back(key, select_value(is_started_, previous_value, initial_value)).second;
  }

  /// Finds the variables that the loop assigns by dry runs, to a fixed point. A carried variable is no longer a
  /// constant, which may enable a branch that assigns another.
  std::vector<std::string> carry_variables(const Values& values) {
    std::vector<std::string> keys;
    for (bool needs_another_pass = true; needs_another_pass;) {
      std::map<std::string, Value> assigned_in_loop;
      const std::map<std::string, Value> assigned_before = state_.assigned;
      lowering_.dry_run([&] {
        inline_condition(c_, values);
        inline_body(c_, values);
        assigned_in_loop = state_.assigned;
      });
      needs_another_pass = false;
      for (const auto& [key, prototype] : assigned_in_loop) {
        const bool is_unchanged = assigned_before.contains(key) && assigned_before.at(key).id == prototype.id;
        if (is_unchanged || std::ranges::contains(keys, key)) continue;
        needs_another_pass = needs_another_pass || assigned_before.contains(key);
        keys.push_back(key);
        state_.assigned[key] = carry_value(lowering_.read_variable(key, prototype, prototype.shape));
      }
    }
    return keys;
  }

  OpContext& c_;
  Lowering& lowering_;
  LoweringState& state_;
  Expr is_started_;
  std::vector<std::pair<std::string, Value>> carried_;
};

void lower_while(OpContext& c) {
  Lowering& lowering = c.lowering;
  Values values = get_operands(c, 0);
  const size_t nodes_before = c.graph.nodes.size();
  for (int iteration = 0; iteration < kMaxUnrolledIterations && c.graph.nodes.size() < nodes_before + kMaxUnrolledNodes;
       ++iteration) {
    bool is_condition_constant = false;
    lowering.dry_run([&] { is_condition_constant = inline_condition(c, values).is_constant(); });
    if (!is_condition_constant) break;
    if (inline_condition(c, values).is(0)) return finish_control_flow(c, values);
    ++lowering.unroll_depth;
    values = inline_body(c, values);
    --lowering.unroll_depth;
  }
  finish_control_flow(c, HostLoopBuilder(c).build(values));
}

void lower_var_handle(OpContext& c) {
  const auto& options = c.options<VarHandleOptions>();
  Value handle;
  handle.type = ElementType::kResource;
  handle.variable = format("variable {}:{}/{}", options.container.size(), options.container, options.shared_name);
  c.bind_output(0, handle);
}

std::string get_resource_key(OpContext& c) {
  const Value handle = c.operand(0);
  require_supported(handle.type == ElementType::kResource, "input 0 has type {}; expected a resource from VAR_HANDLE",
                    handle.type);
  return handle.variable;
}

void lower_read_variable(OpContext& c) {
  c.set_output(c.lowering.read_variable(get_resource_key(c), c.output(), c.declared_output().shape));
}

}  // namespace

OpRows get_control_flow_ops() {
  using enum Builtin;
  using C = OpContext&;
  constexpr std::string_view kBranchNote =
      "With a constant condition, one branch is computed. Otherwise all are, and they must return equal shapes.";
  constexpr std::string_view kVariableNote = "Variables stay on the device, and keep their shape.";
  return {
      {STABLEHLO_COMPOSITE,
       [](C c) { set_outputs(c, c.lowering.inline_call(get_callee_index(c, 0), get_operands(c, 0))); },
       "Its decomposition is inlined."},
      {IF, lower_if, kBranchNote},
      {STABLEHLO_CASE, lower_case, kBranchNote},
      {WHILE, lower_while,
       "Unrolled while the condition is a constant, for up to 1,024 iterations. Otherwise the whole model is launched "
       "once for each iteration, and shapes must not change."},
      {CALL_ONCE, [](C c) { c.lowering.run_initializers(); }, "Runs on the host at load."},
      {VAR_HANDLE, lower_var_handle, kVariableNote},
      {READ_VARIABLE, lower_read_variable, kVariableNote},
      {ASSIGN_VARIABLE, [](C c) { c.lowering.assign_variable(get_resource_key(c), c.input(1)); }, kVariableNote},
  };
}

}  // namespace tflare::tflite
