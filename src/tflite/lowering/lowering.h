// One lowering in progress: it traverses subgraphs, inlines calls, and tracks the value of each variable.
#pragma once

#include <map>
#include <tuple>

#include "tflare/error.h"
#include "tflite/lowering/lower.h"
#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// The values of one call of a subgraph, by tensor index.
struct Frame {
  int subgraph = 0;
  std::map<int, Value> values = {};
};

/// A State, with its value at the start of a run.
struct Variable {
  State state;
  Value entry_value;
};

/// A host-driven loop: one whose trip count depends on data. It executes one iteration in each run of the graph, which
/// is run again until all loops have finished. Between runs its loop-carried values are kept in states.
struct HostLoop {
  /// Keys in `LoweringState::variables`, and the values for the next run.
  std::vector<std::pair<std::string, Value>> carried;
  /// The key of a bool state, and its next value: whether `carried` holds the loop's values.
  std::string is_started_key;
  Value next_is_started;
};

/// All mutable state of a lowering, other than its graph.
struct LoweringState {
  std::vector<Variable> variables;
  /// The variables that were assigned, by key.
  std::map<std::string, Value> assigned;
  /// By subgraph and tensor.
  std::map<std::pair<int, int>, Value> constants;
  /// The cache of `OpContext::prepared`, by op, purpose and graph tensors: an op's transformed weights, for the next
  /// iteration of an unrolled loop.
  std::map<std::tuple<const Operator*, std::string_view, std::vector<TensorId>>, Value> prepared;

  std::vector<HostLoop> loops;
  /// A bool scalar, or nullopt for false: an earlier loop has not finished, so values at this point are not yet valid.
  std::optional<Value> is_loop_pending;
  /// A bool scalar, or nullopt for true: the enclosing branches and loop bodies are executed at run time.
  std::optional<Value> is_path_taken;
};

class Lowering {
 public:
  Lowering(const Model& source_model, std::span<const CustomOp> custom_op_definitions, Rounding rounding_mode)
      : model(source_model), custom_ops(custom_op_definitions), rounding(rounding_mode) {}
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  ~Lowering() = default;

  const Model& model;
  const std::span<const CustomOp> custom_ops;
  const Rounding rounding;
  Graph graph;
  LoweringState state;
  /// The number of unrolled loops that enclose the current op.
  int unroll_depth = 0;

  const Subgraph& get_subgraph(int64_t index) const;
  /// Inlines a subgraph, and returns its outputs.
  std::vector<Value> inline_call(int index, const std::vector<Value>& arguments);
  /// Returns a frame for subgraph `index`, with its inputs bound to `arguments`.
  Frame create_frame(int index, const std::vector<Value>& arguments);
  /// Its errors do not name the op; see `add_op_context`.
  void lower_op(Frame& frame, int op);
  Value get_value(Frame& frame, int tensor);
  std::vector<Value> get_outputs(Frame& frame);

  /// Calls `callback`, then rolls the graph and `state` back.
  void dry_run(const std::function<void()>& callback);

  /// Adds a graph input that holds a model's tensor in the caller's encoding. `export_value` is the inverse.
  Value import_value(const Encoding& encoding, const Shape& shape);
  TensorId export_value(const Value& value);

  /// A variable's current value. Its first use declares it, as zeros of this type unless CALL_ONCE sets it.
  Value read_variable(const std::string& key, const Encoding& encoding, const Shape& shape);
  void assign_variable(const std::string& key, const Value& value);
  /// Runs every subgraph that a CALL_ONCE names, once, on the host.
  void run_initializers();
  /// The key of a tensor with `is_variable`.
  static std::string get_variable_key(int subgraph, int tensor);

 private:
  const Variable& declare_variable(const std::string& key, const Encoding& encoding, const Shape& shape);

  struct InitialValue {
    Encoding encoding;
    Shape shape;
    Bytes data;
  };
  std::optional<std::map<std::string, InitialValue>> initial_values_;
  int call_depth_ = 0;
  int64_t lowered_op_count_ = 0;
};

/// Prefixes the message of `error` with the op, as in "op 3 (CONV_2D): ", and keeps its kind.
Error add_op_context(const Error& error, const Model& model, int subgraph, int op);

}  // namespace tflare::tflite
