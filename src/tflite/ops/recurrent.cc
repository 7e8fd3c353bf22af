// The RNN, LSTM and SVDF family, unrolled over time. One contraction applies the input weights to all steps at once.
#include <array>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/linear.h"
#include "tflite/ops/normalization.h"
#include "tflite/ops/rearrange.h"
#include "tflite/ops/slicing.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// Unlike a fused activation, the clamp in the CPU's recurrent kernels gives its lower bound for NaN.
Expr activate_in_cell(const Expr& x, Activation activation) {
  const bool is_clamp =
      activation == Activation::kRelu || activation == Activation::kRelu6 || activation == Activation::kReluN1To1;
  return activate(is_clamp ? replace_nan(x, -1.0F) : x, activation);
}

constexpr int64_t kMaxTimeSteps = 1 << 14;
constexpr Encoding kFloatEncoding = {};
constexpr int kAbsentInput = INT32_MAX;

/// The union of the option fields of the RNN and LSTM ops.
struct RecurrentOptions {
  bool time_major = false;
  bool merge_outputs = false;
  float cell_clip = 0;
  float proj_clip = 0;
};

RecurrentOptions get_recurrent_options(const Operator& op) {
  RecurrentOptions result;
  const auto copy_fields = [&](const auto& options) {
    if constexpr (requires { options.time_major; }) result.time_major = options.time_major;
    if constexpr (requires { options.merge_outputs; }) result.merge_outputs = options.merge_outputs;
    if constexpr (requires { options.cell_clip; }) result.cell_clip = options.cell_clip;
    if constexpr (requires { options.proj_clip; }) result.proj_clip = options.proj_clip;
  };
  std::visit(copy_fields, op.options);
  return result;
}

/// One direction's pass over an input [time, batch, width], [batch, time, width], or one step [batch, width].
struct Sequence {
  Value x;
  /// A second input with weights of its own.
  std::optional<Value> auxiliary;
  bool time_major = true;
  bool is_backward = false;

  int get_time_axis() const { return time_major ? 0 : 1; }
  int64_t get_step_count() const { return x.rank() == 2 ? 1 : x.shape[get_time_axis()]; }
  int64_t get_batch_size() const { return x.shape[x.rank() == 2 ? 0 : 1 - get_time_axis()]; }
  Coordinates get_step_coordinates(int64_t step, const Coordinates& at) const {
    return x.rank() == 2 ? at : insert_at(at, get_time_axis(), step);
  }

  /// Concatenates the results of `compute_step`, each [batch, width], over time.
  Value unroll(const Encoding& encoding, int64_t width, const std::function<Value(int64_t step)>& compute_step) const {
    require_supported(get_step_count() <= kMaxTimeSteps,
                      "sequences of more than {} steps are not supported: step_count={}", kMaxTimeSteps,
                      get_step_count());
    const Shape shape = replace_at(x.shape, x.rank() - 1, width);
    if (get_step_count() == 0) return encode(*x.graph, encoding, shape, [](const Coordinates&) { return 0.0F; });
    if (x.rank() == 2) return compute_step(0);
    std::vector<TensorId> outputs(get_step_count());
    for (int64_t iteration = 0; iteration < get_step_count(); ++iteration) {
      const int64_t step = is_backward ? get_step_count() - 1 - iteration : iteration;
      outputs[step] = compute_step(step).reshape(replace_at(shape, get_time_axis(), 1)).id;
    }
    return {*x.graph, x.graph->concat(outputs, get_time_axis()), encoding};
  }
};

Sequence get_sequence(OpContext& c, int rank) {
  // LSTM takes one step or a sequence.
  const Value x = c.input(0, c.op.code == Builtin::LSTM && c.input(0).rank() == 3 ? 3 : rank);
  return {.x = x, .time_major = get_recurrent_options(c.op).time_major || rank == 2};
}

Value get_state_input(OpContext& c, int i, int64_t batch_size, int64_t width) {
  const Value state = c.input(i);
  require(state.is_real(), "the state in input {} is unquantized {}; expected a float or quantized tensor", i,
          state.type);
  return state.reshape({batch_size, width});
}

void update_state(OpContext& c, int i, const Value& state) { c.update_input(i, state.reshape(c.input(i).shape)); }

/// `x` times `weights` [outputs, inputs], plus `addend` if there is one, as floats.
Value apply_weights(const Value& x, const Value& weights, const std::optional<Value>& bias,
                    const Graph::ElementFunction& addend = {}) {
  require(weights.rank() == 2 && weights.shape[1] == x.shape.back(), "weights has shape {}; expected [n, {}]",
          weights.shape, x.shape.back());
  if (bias) require_shape(*bias, {weights.shape[0]}, "bias");
  return compute_linear({x, weights, bias}, kFloatEncoding, replace_at(x.shape, x.rank() - 1, weights.shape[0]),
                        [&](const Coordinates& at, const Expr& sum) { return addend ? sum + addend(at) : sum; });
}

Value apply_input_weights(const Sequence& sequence, const Value& weights, const std::optional<Value>& bias,
                          const std::function<Value()>& auxiliary_weights) {
  Value sums = apply_weights(sequence.x, weights, bias);
  if (!sequence.auxiliary) return sums;
  const Value extra_weights = auxiliary_weights();
  require(extra_weights.rank() == 2 && replace_at(sequence.auxiliary->shape, 2, extra_weights.shape[0]) == sums.shape,
          "the auxiliary input has shape {} and its weights {}; expected a product of shape {}",
          sequence.auxiliary->shape, extra_weights.shape, sums.shape);
  return apply_weights(*sequence.auxiliary, extra_weights, {}, [&](const Coordinates& at) { return sums.number(at); });
}

/// Inputs from `first_input` on: the weights, the recurrent weights, the bias and the state.
Value compute_rnn(OpContext& c, const Sequence& sequence, int first_input, int auxiliary_weights_input = kAbsentInput) {
  require(sequence.x.is_float(), "input 0 has type {}; expected a float type", sequence.x.type);
  const Value sums = apply_input_weights(sequence, c.weights(first_input), c.input(first_input + 2),
                                         [&] { return c.weights(auxiliary_weights_input); });
  const int64_t width = sums.shape.back();
  const Value recurrent = c.weights(first_input + 1);
  require_shape(recurrent, {width, width}, "recurrent_weights");
  Value state = get_state_input(c, first_input + 3, sequence.get_batch_size(), width);
  Value outputs = sequence.unroll(kFloatEncoding, width, [&](int64_t step) {
    return state = compute_linear({state, recurrent}, kFloatEncoding, state.shape,
                                  [&](const Coordinates& at, const Expr& sum) {
                                    return activate_in_cell(sum + sums.number(sequence.get_step_coordinates(step, at)),
                                                            c.fused_activation());
                                  });
  });
  update_state(c, first_input + 3, state);
  return outputs;
}

/// The indices of one direction's tensors among the op's inputs. Each group lists the gates in the order of `Gate`.
struct LstmInputs {
  int weights = 1;
  int states = 18;
  int norms = 20;
  int auxiliary = kAbsentInput;

  int get_recurrent_weights() const { return weights + 4; }
  int get_peepholes() const { return weights + 8; }
  int get_biases() const { return weights + 11; }
  int get_projection() const { return weights + 15; }
};

/// A full LSTM. With integers, it computes in floats and rounds wherever the CPU stores a quantized tensor.
class Lstm {
 public:
  Lstm(OpContext& c, const Sequence& sequence, const LstmInputs& inputs)
      : c_(c),
        sequence_(sequence),
        inputs_(inputs),
        first_gate_(c.has_input(inputs.weights) ? kInput : kForget),
        has_layer_norm_(inputs.norms != kAbsentInput && c.has_input(inputs.norms + kForget)),
        input_sums_(
            apply_input_weights(sequence, stack_gate_inputs(inputs.weights),
                                has_layer_norm_ ? std::nullopt : std::optional(stack_gate_inputs(inputs.get_biases())),
                                [&] { return stack_gate_inputs(inputs.auxiliary); })),
        recurrent_weights_(stack_gate_inputs(inputs.get_recurrent_weights())),
        cell_count_(input_sums_.shape.back() / (kGateCount - first_gate_)) {
    require_supported(
        !is_quantized() || c.op.intermediates.size() == kGateCount + 1,
        "an integer LSTM has {} intermediates; expected {}, since only the form with 16-bit gates is supported",
        c.op.intermediates.size(), kGateCount + 1);
    const bool has_projection = c.has_input(inputs.get_projection());
    if (has_projection) require_rank(c.weights(inputs.get_projection()), 2, "projection_weights");
    const int64_t width = has_projection ? c.weights(inputs.get_projection()).shape[0] : cell_count_;
    require_shape(recurrent_weights_,
                  recurrent_weights_.rank() == 1 && width == cell_count_ ? Shape{input_sums_.shape.back()}
                                                                         : Shape{input_sums_.shape.back(), width},
                  "recurrent_weights");
    output_ = get_state_input(c, inputs.states, sequence.get_batch_size(), width);
    cell_ = get_state_input(c, inputs.states + 1, sequence.get_batch_size(), cell_count_);
    require_matching_types(output_, sequence.x);
  }

  Value compute_outputs() {
    Value outputs = sequence_.unroll(output_, output_.shape[1], [&](int64_t step) { return compute_step(step); });
    update_state(c_, inputs_.states, output_);
    update_state(c_, inputs_.states + 1, cell_);
    return outputs;
  }

 private:
  enum Gate : uint8_t { kInput, kForget, kCell, kOutput, kGateCount };

  bool is_quantized() const { return sequence_.x.is_quantized(); }

  /// Concatenates the gates' tensors, which start at `first_input`. A coupled (CIFG) LSTM has no input gate.
  Value stack_gate_inputs(int first_input) const {
    std::vector<Value> gates;
    for (int gate = first_gate_; gate < kGateCount; ++gate) gates.push_back(c_.weights(first_input + gate));
    require(gates[0].rank() > 0, "input {} is a scalar; expected rank 1 or more", first_input + first_gate_);
    return c_.prepared("stack", gates, [&] { return stack_rows(gates); });
  }

  Expr read_cell_parameter(int input, const Coordinates& at) const {
    const Value vector = c_.weights(input);
    require_shape(vector, {cell_count_}, "a peephole, layer norm or bias vector");
    return cast(kF32, vector.number({at[1]}));
  }

  /// The gate before its activation. `cell` is the input of its peephole.
  Graph::ElementFunction compute_gate(const Value& sums, Gate gate_index, const Value& cell) const {
    const int peephole = inputs_.get_peepholes() + (gate_index == kOutput ? 2 : gate_index);
    Graph::ElementFunction sum = [=, this](const Coordinates& at) {
      const Expr gate_sum = sums.number({at[0], at[1] + (gate_index - first_gate_) * cell_count_});
      return gate_index != kCell && c_.has_input(peephole)
                 ? gate_sum + read_cell_parameter(peephole, at) * cell.number(at)
                 : gate_sum;
    };
    if (has_layer_norm_) sum = normalize(sum, gate_index);
    // The integer kernel holds it in Q3.12.
    constexpr int kQ12Limit = 8;
    return is_quantized() ? [sum](const Coordinates& at) { return clamp(sum(at), -kQ12Limit, kQ12Limit); } : sum;
  }

  Graph::ElementFunction normalize(const Graph::ElementFunction& sum, Gate gate_index) const {
    constexpr float kEpsilon = 1e-8F;
    const Value raw =
        encode(c_.graph, is_quantized() ? Encoding::from_tensor(c_.declared_intermediate(gate_index)) : kFloatEncoding,
               cell_.shape, sum);
    require(raw.is_real(), "intermediate {} is unquantized {}; expected a quantized tensor",
            static_cast<int>(gate_index), raw.type);
    const Moments moments = compute_moments(raw, {raw.shape[0], 1}, kEpsilon);
    // An integer bias is in units of 1/1024 of the coefficients' scale.
    constexpr int kBiasScaleDivisor = 1024;
    const float bias_scale = is_quantized() ? c_.input(inputs_.norms + gate_index).scale / kBiasScaleDivisor : 1.0F;
    return [=, this](const Coordinates& at) {
      return moments.normalize(raw.number(at), at) * read_cell_parameter(inputs_.norms + gate_index, at) +
             read_cell_parameter(inputs_.get_biases() + gate_index, at) * bias_scale;
    };
  }

  static Expr clip(const Expr& x, float limit) { return limit > 0 ? clamp(replace_nan(x, limit), -limit, limit) : x; }

  Value compute_step(int64_t step) {
    const RecurrentOptions options = get_recurrent_options(c_.op);
    const auto from_input = [&](const Coordinates& at) {
      return input_sums_.number(sequence_.get_step_coordinates(step, at));
    };
    const Value sums =
        recurrent_weights_.rank() == 2
            ? apply_weights(output_, recurrent_weights_, {}, from_input)
            : compute(c_.graph, {output_.shape[0], recurrent_weights_.shape[0]}, [&](const Coordinates& at) {
                return from_input(at) +
                       recurrent_weights_.number({at[1]}) * output_.number({at[0], at[1] % cell_count_});
              });
    const Activation activation = is_quantized() ? Activation::kTanh : c_.fused_activation();
    const Graph::ElementFunction forget = compute_gate(sums, kForget, cell_);
    const Graph::ElementFunction input = first_gate_ == kInput ? compute_gate(sums, kInput, cell_) : nullptr;
    const Graph::ElementFunction candidate = compute_gate(sums, kCell, cell_);
    cell_ = encode(c_.graph, cell_, cell_.shape, [&](const Coordinates& at) {
      const Expr forget_gate = sigmoid(forget(at));
      const Expr input_gate = input ? sigmoid(input(at)) : 1 - forget_gate;
      return clip(forget_gate * cell_.number(at) + input_gate * activate_in_cell(candidate(at), activation),
                  options.cell_clip);
    });
    const Graph::ElementFunction output = compute_gate(sums, kOutput, cell_);
    const Value hidden = encode(
        c_.graph, is_quantized() ? Encoding::from_tensor(c_.declared_intermediate(kGateCount)) : kFloatEncoding,
        cell_.shape,
        [&](const Coordinates& at) { return sigmoid(output(at)) * activate_in_cell(cell_.number(at), activation); });
    if (!c_.has_input(inputs_.get_projection())) return output_ = reinterpret(hidden, output_);
    const Value projected =
        apply_weights(hidden, c_.weights(inputs_.get_projection()), c_.optional_input(inputs_.get_projection() + 1));
    return output_ = encode(c_.graph, output_, output_.shape,
                            [&](const Coordinates& at) { return clip(projected.number(at), options.proj_clip); });
  }

  OpContext& c_;
  const Sequence& sequence_;
  LstmInputs inputs_;
  int first_gate_;
  bool has_layer_norm_;
  Value input_sums_;
  Value recurrent_weights_;
  int64_t cell_count_;
  Value output_;
  Value cell_;
};

/// One weight matrix over the input and the previous output, for the gates input, cell, forget and output.
void lower_basic_lstm(OpContext& c) {
  const Value x = c.input(0, 2);
  const Value previous_output = reinterpret(c.input(1, 2), x);
  const Value previous_cell = c.input(4);
  require(x.is_real() && previous_cell.is_real(),
          "input 0 has type {} and the cell state has type {}; expected float or quantized tensors", x.type,
          previous_cell.type);
  require(previous_output.shape[0] == x.shape[0], "input 1 has shape {}; expected batch_size={}", previous_output.shape,
          x.shape[0]);
  require_shape(previous_cell, previous_output.shape, "the cell state");
  const int64_t cell_count = previous_cell.shape[1];
  const Value concatenated = concatenate(c, {x, previous_output}, 1, c.output(2));
  const Value sums = convert(apply_weights(concatenated, c.weights(2), c.input(3)), c.output(3));
  require_shape(sums, {x.shape[0], 4 * cell_count}, "the gate tensor");
  const auto read_gate = [&](int gate_index, const Coordinates& at) {
    return cast(kF32, sums.number({at[0], at[1] + gate_index * cell_count}));
  };
  const Value cell = encode(c.graph, previous_cell, previous_cell.shape, [&](const Coordinates& at) {
    return sigmoid(read_gate(0, at)) * call(Op::kTanh, read_gate(1, at)) +
           sigmoid(read_gate(2, at)) * previous_cell.number(at);
  });
  const Value output = encode(c.graph, c.output(0), cell.shape, [&](const Coordinates& at) {
    return sigmoid(read_gate(3, at)) * call(Op::kTanh, cell.number(at));
  });
  const std::array results = {output, cell, concatenated, sums};
  for (int i = 0; i < std::ssize(results); ++i) c.set_output(i, results.at(i));
  if (c.declared_input(1).is_variable) c.update_input(1, output);
  if (c.declared_input(4).is_variable) c.update_input(4, cell);
}

void lower_lstm(OpContext& c) {
  if (c.options<LSTMOptions>().kernel_type == LstmKernelType::kBasic) return lower_basic_lstm(c);
  const Sequence sequence = get_sequence(c, c.op.code == Builtin::LSTM ? 2 : 3);
  c.set_output(Lstm(c, sequence, {}).compute_outputs());
}

/// `auxiliary_input` is a second input to both directions if `has_weights`; otherwise it is the backward input.
void lower_bidirectional(OpContext& c, int auxiliary_input, bool has_weights,
                         const std::function<Value(const Sequence&)>& compute_direction) {
  Sequence forward = get_sequence(c, 3);
  require(forward.x.is_float(), "input 0 has type {}; expected a float type", forward.x.type);
  const bool has_input = c.has_input(auxiliary_input) && c.input(auxiliary_input).count() > 0;
  if (has_input && has_weights) forward.auxiliary = c.float_input(auxiliary_input, 3);
  Sequence backward = forward;
  backward.is_backward = true;
  if (has_input && !has_weights) backward.x = c.float_input(auxiliary_input, 3);
  require(slice(backward.x.shape, 0, 2) == slice(forward.x.shape, 0, 2),
          "the auxiliary input has shape {}; expected the first two extents of {}", backward.x.shape, forward.x.shape);
  const Value forward_output = compute_direction(forward);
  const Value backward_output = compute_direction(backward);
  if (get_recurrent_options(c.op).merge_outputs)
    return c.set_output(concatenate(c, {forward_output, backward_output}, 2, c.output()));
  c.set_output(0, forward_output);
  c.set_output(1, backward_output);
}

void lower_bidirectional_rnn(OpContext& c) {
  constexpr int kForwardWeights = 1;
  constexpr int kBackwardWeights = 5;
  constexpr int kAuxiliaryInput = 9;
  constexpr int kForwardAuxiliaryWeights = 10;
  constexpr int kBackwardAuxiliaryWeights = 11;
  lower_bidirectional(c, kAuxiliaryInput, c.has_input(kForwardAuxiliaryWeights), [&](const Sequence& sequence) {
    return sequence.is_backward ? compute_rnn(c, sequence, kBackwardWeights, kBackwardAuxiliaryWeights)
                                : compute_rnn(c, sequence, kForwardWeights, kForwardAuxiliaryWeights);
  });
}

void lower_bidirectional_lstm(OpContext& c) {
  constexpr int kAuxiliaryInput = 39;
  static constexpr LstmInputs kForwardInputs{.weights = 1, .states = 35, .norms = kAbsentInput, .auxiliary = 40};
  static constexpr LstmInputs kBackwardInputs{.weights = 18, .states = 37, .norms = kAbsentInput, .auxiliary = 44};
  // A coupled LSTM has no input gate, so this tests the weights of the forget gate.
  const bool has_auxiliary_weights = c.has_input(kForwardInputs.auxiliary + 1);
  lower_bidirectional(c, kAuxiliaryInput, has_auxiliary_weights, [&](const Sequence& sequence) {
    return Lstm(c, sequence, sequence.is_backward ? kBackwardInputs : kForwardInputs).compute_outputs();
  });
}

/// Each filter keeps its last `memory_size` responses to the input, and computes their weighted sum over time.
void lower_svdf(OpContext& c) {
  const Value x = c.input(0, 2);
  const Value responses = apply_weights(x, c.weights(1), {});
  const Value time_weights = c.weights(2);
  const int64_t filter_count = responses.shape[1];
  const int64_t rank = c.options<SVDFOptions>().rank;
  require(time_weights.rank() == 2 && time_weights.shape[0] == filter_count && rank > 0 && filter_count % rank == 0,
          "weights_time has shape {0} and rank={1}; expected [{2}, memory_size], and a positive rank that divides {2}",
          time_weights.shape, rank, filter_count);
  const int64_t memory_size = time_weights.shape[1];
  const Value previous_state =
      get_state_input(c, 4, x.shape[0], filter_count * memory_size).reshape({x.shape[0], filter_count, memory_size});
  const Value state = previous_state.map(previous_state.shape, [&](const Coordinates& at) {
    return select(at[2] < memory_size - 1, previous_state.stored({at[0], at[1], at[2] + 1}),
                  previous_state.encode(responses.number({at[0], at[1]})));
  });
  update_state(c, 4, state);

  const std::optional<Value> bias = c.optional_input(3);
  if (bias) require_shape(*bias, {filter_count / rank}, "bias");
  const Encoding encoding = c.output_like(x);
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    const Expr filter = at[1] * rank + over[0];
    return state.number({at[0], filter, over[1]}) * cast(kF32, time_weights.number({filter, over[1]}));
  };
  const auto finish = [&](const Coordinates& at, const Expr& sum) {
    const Expr offset =
        bias ? cast(kF32, bias->number({at[1]})) * (x.is_quantized() ? state.step() * time_weights.step() : 1.0F)
             : 0.0F;
    // The integer kernel applies no activation other than saturation to the output's range.
    return encoding.encode(x.is_quantized() ? sum + offset : activate_in_cell(sum + offset, c.fused_activation()));
  };
  c.set_output({c.graph,
                c.graph.reduce(encoding.tensor({x.shape[0], filter_count / rank}), ReduceOp::kSum, {rank, memory_size},
                               term, finish),
                encoding});
}

}  // namespace

OpRows get_recurrent_ops() {
  using enum Builtin;
  using C = OpContext&;
  constexpr std::string_view kUnrolledNote = "Unrolled, for up to 16,384 steps.";
  constexpr std::string_view kLstmNote =
      "Unrolled, for up to 16,384 steps. Of the integer forms, only the one with 16-bit gates is supported.";
  return {
      {RNN, [](C c) { c.set_output(compute_rnn(c, get_sequence(c, 2), 1)); }},
      {SVDF, lower_svdf},
      {UNIDIRECTIONAL_SEQUENCE_RNN, [](C c) { c.set_output(compute_rnn(c, get_sequence(c, 3), 1)); }, kUnrolledNote},
      {BIDIRECTIONAL_SEQUENCE_RNN, lower_bidirectional_rnn, kUnrolledNote},
      {BIDIRECTIONAL_SEQUENCE_LSTM, lower_bidirectional_lstm, kUnrolledNote},
      {LSTM, lower_lstm, kLstmNote},
      {UNIDIRECTIONAL_SEQUENCE_LSTM, lower_lstm, kLstmNote},
  };
}

}  // namespace tflare::tflite
