// The inputs, outputs and options of the op being lowered.
#pragma once

#include "tflite/lowering/lowering.h"
#include "tflite/reader/op_options.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {

/// Every accessor validates its result, and throws an error that does not name the op.
class OpContext {
 public:
  OpContext(Lowering& owner, Frame& frame, const Operator& current_op)
      : lowering(owner), graph(owner.graph), op(current_op), frame_(frame) {}

  Lowering& lowering;
  Graph& graph;
  const Operator& op;

  template <typename Options>
  const Options& options() const {
    return get_options<Options>(op);
  }
  Activation fused_activation() const { return get_fused_activation(op); }

  int input_count() const { return static_cast<int>(op.inputs.size()); }
  int output_count() const { return static_cast<int>(op.outputs.size()); }
  bool has_input(int i) const { return i < input_count() && op.inputs[i] >= 0; }

  /// An input that is unquantized or quantized per tensor.
  Value input(int i);
  Value input(int i, int rank);
  Value float_input(int i, int rank);
  std::optional<Value> optional_input(int i);
  std::vector<Value> inputs();
  /// An input that may also have `groups`, or be `dequantized`.
  Value weights(int i);
  /// Any input, including a resource.
  Value operand(int i);
  /// The result of `prepare` for `weights`, computed once however often a loop repeats this op. `purpose` must be a
  /// string literal.
  Value prepared(std::string_view purpose, const std::vector<Value>& weights, const std::function<Value()>& prepare);

  /// An integer input that determines the output's shape, so must be a constant. Values saturate at 32 bits.
  Shape integers(int i);
  Shape integers(int i, int64_t count);
  int64_t integer(int i) { return integers(i, 1)[0]; }

  const Tensor& declared_input(int i) const;
  const Tensor& declared_output(int i = 0) const;
  const Tensor& declared_intermediate(int i) const;
  /// The encoding that the model declares for an output.
  Encoding output(int i = 0) const;
  /// `output()`, which must have the type of `reference`, and be quantized if that is.
  Encoding output_like(const Value& reference) const;
  std::optional<GroupQuantization> output_groups(const Shape& shape);

  /// Reinterprets the raw elements of `value` in the output's declared encoding.
  void set_output(const Value& value) { set_output(0, value); }
  void set_output(int i, const Value& value);
  /// Binds output `i` to `value`, keeping the encoding of `value`.
  void bind_output(int i, Value value);
  /// Defines output `i` elementwise, by encoding `number`.
  void map_output(const Shape& shape, const Graph::ElementFunction& number, int i = 0);
  /// Assigns to input `i`, a variable tensor.
  void update_input(int i, const Value& value);

 private:
  const Tensor& get_tensor(const std::vector<int32_t>& indices, int i, const char* role) const;

  Frame& frame_;
};

void require_rank(const Value& x, int rank, const char* tensor_name);
void require_shape(const Value& x, const Shape& shape, const char* tensor_name);
/// Requires that `a` and `b` have the same type, and that both or neither are quantized.
void require_matching_types(const Encoding& a, const Encoding& b);

}  // namespace tflare::tflite
