// Softmax and normalization: reductions that keep their axes, followed by a map.
#include "tflite/ops/normalization.h"

#include <algorithm>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/int16.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

using Epilogue = std::function<Expr(const Expr&)>;

/// Reduces `term` over `input_shape`, along the axes where `shape` is 1.
Value reduce_to_shape(Graph& graph, const Shape& input_shape, const Shape& shape, ReduceOp reduce_op,
                      const Graph::ElementFunction& term, const Epilogue& epilogue) {
  Shape extents;
  for (size_t axis = 0; axis < input_shape.size(); ++axis) {
    if (shape[axis] != input_shape[axis]) extents.push_back(input_shape[axis]);
  }
  const auto read_term = [&](Coordinates at, const Coordinates& over) {
    auto next = over.begin();
    for (size_t axis = 0; axis < input_shape.size(); ++axis) {
      if (shape[axis] != input_shape[axis]) at[axis] = *next++;
    }
    return term(at);
  };
  return compute(graph, shape, reduce_op, extents, read_term,
                 [&](const Coordinates&, const Expr& reduced) { return epilogue(reduced); });
}

Value reduce_last_axis(Graph& graph, const Shape& shape, ReduceOp reduce_op, const Graph::ElementFunction& term,
                       const Epilogue& epilogue = std::identity()) {
  return reduce_to_shape(graph, shape, replace_at(shape, shape.size() - 1, 1), reduce_op, term, epilogue);
}

Value get_real_input(OpContext& c) {
  Value x = c.input(0);
  require(x.rank() > 0 && x.is_real(), "input 0 is {} {}; expected a float or quantized tensor of rank 1 or more",
          x.type, x.shape);
  require(c.output().is_real(), "output 0 is unquantized {}; expected a float or quantized tensor",
          c.declared_output().type);
  return x;
}

void lower_softmax(OpContext& c) {
  const Value x = get_real_input(c);
  const bool is_log_softmax = c.op.code == Builtin::LOG_SOFTMAX;
  const float beta = is_log_softmax ? 1.0F : c.options<SoftmaxOptions>().beta;
  if (!is_log_softmax && uses_int16_tables(x, c.output()) && x.shape.back() <= kMaxInt16SoftmaxRowLength) {
    return c.set_output(compute_int16_softmax(x, c.output(), beta));
  }
  const auto logit = [&](const Coordinates& at) { return x.number(at) * beta; };
  const Value row_max = reduce_last_axis(c.graph, x.shape, ReduceOp::kMax, logit);
  const auto shifted = [&](const Coordinates& at) { return logit(at) - row_max.broadcast(at); };
  const auto get_exponential = [&](const Coordinates& at) { return call(Op::kExp, shifted(at)); };
  const Value normalizer = reduce_last_axis(c.graph, x.shape, ReduceOp::kSum, get_exponential, [&](const Expr& sum) {
    return call(is_log_softmax ? Op::kLog : Op::kReciprocal, sum);
  });
  c.map_output(x.shape, [&](const Coordinates& at) {
    return is_log_softmax ? shifted(at) - normalizer.broadcast(at) : get_exponential(at) * normalizer.broadcast(at);
  });
}

void lower_l2_normalization(OpContext& c) {
  const Value x = get_real_input(c);
  constexpr float kMinNorm = 1e-6F;
  const Value inverse_norm = reduce_last_axis(
      c.graph, x.shape, ReduceOp::kSum, [&](const Coordinates& at) { return x.number(at) * x.number(at); },
      [](const Expr& sum) { return call(Op::kRsqrt, max(sum, kMinNorm * kMinNorm)); });
  const auto number = [&](const Coordinates& at) { return x.number(at) * inverse_norm.broadcast(at); };
  c.set_output(encode(c.graph, c.output(), x.shape, number, c.fused_activation()));
}

void lower_local_response_normalization(OpContext& c) {
  const Value x = c.float_input(0, 4);
  const auto& options = c.options<LocalResponseNormalizationOptions>();
  require(options.radius >= 0, "radius is {}; expected at least 0", options.radius);
  const int64_t radius = std::min<int64_t>(options.radius, x.shape[3]);
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    const Expr neighbour = x.number(replace_at(at, 3, at[3] + over[0] - radius));
    return neighbour * neighbour;
  };
  c.set_output(
      compute(c.graph, x.shape, ReduceOp::kSum, {2 * radius + 1}, term, [&](const Coordinates& at, const Expr& sum) {
        return x.number(at) * Expr::make(Op::kPow, {fma(sum, options.alpha, options.bias), -options.beta});
      }));
}

/// Normalizes `grouped`, a reshape of the input, to moments of `shape`. Inputs 1 and 2 scale and shift each channel.
void normalize_channels(OpContext& c, const Value& grouped, const Shape& shape, float epsilon, bool subtracts_mean) {
  const Value x = c.input(0);
  const Moments moments = compute_moments(grouped, shape, epsilon, subtracts_mean);
  const auto read_channel_parameter = [&](int i, const Expr& channel, float default_value) {
    return c.has_input(i) ? cast(DataType::kF32, c.input(i).reshape({x.shape.back()}).number({channel}))
                          : default_value;
  };
  c.map_output(x.shape, [&](const Coordinates& at) {
    const Coordinates group = grouped.id == x.id ? at : unflatten(flatten(at, x.shape), grouped.shape);
    return moments.normalize(x.number(at), group) * read_channel_parameter(1, at.back(), 1) +
           read_channel_parameter(2, at.back(), 0);
  });
}

template <bool kSubtractsMean>
void lower_layer_norm(OpContext& c) {
  const Value x = get_real_input(c);
  normalize_channels(c, x, replace_at(x.shape, x.rank() - 1, 1), FlexMap(c.op.custom_options).get_real("epsilon"),
                     kSubtractsMean);
}

void lower_group_norm(OpContext& c) {
  constexpr int kDefaultGroupCount = 32;
  constexpr double kDefaultEpsilon = 1e-6;
  const Value x = get_real_input(c);
  const FlexMap options(c.op.custom_options);
  const int64_t group_count = options.get_integer("num_groups", kDefaultGroupCount);
  require(
      x.rank() > 1 && group_count > 0 && x.shape.back() % group_count == 0,
      "num_groups is {} and input 0 has shape {}; expected rank 2 or more, and a positive divisor of the last extent",
      group_count, x.shape);
  const Shape shape = {x.shape[0], count_elements(slice(x.shape, 1, x.rank() - 1)), group_count,
                       x.shape.back() / group_count};
  normalize_channels(c, x.reshape(shape), {shape[0], 1, group_count, 1}, options.get_real("epsilon", kDefaultEpsilon),
                     true);
}

}  // namespace

Expr Moments::normalize(const Expr& x, const Coordinates& at) const {
  return (mean ? x - mean->broadcast(at) : x) * inverse_stddev.broadcast(at);
}

Moments compute_moments(const Value& x, const Shape& shape, float epsilon, bool subtracts_mean) {
  const float inverse_count =
      static_cast<float>(count_elements(shape)) / static_cast<float>(std::max<int64_t>(x.count(), 1));
  Moments moments;
  if (subtracts_mean) {
    moments.mean = reduce_to_shape(
        *x.graph, x.shape, shape, ReduceOp::kSum, [&](const Coordinates& at) { return x.number(at); },
        [&](const Expr& sum) { return sum * inverse_count; });
  }
  const auto square = [&](const Coordinates& at) {
    const Expr deviation = moments.mean ? x.number(at) - moments.mean->broadcast(at) : x.number(at);
    return deviation * deviation;
  };
  moments.inverse_stddev = reduce_to_shape(*x.graph, x.shape, shape, ReduceOp::kSum, square, [&](const Expr& sum) {
    return call(Op::kRsqrt, sum * inverse_count + epsilon);
  });
  return moments;
}

OpRows get_normalization_ops() {
  using enum Builtin;
  return {
      {SOFTMAX, lower_softmax},
      {LOG_SOFTMAX, lower_softmax},
      {L2_NORMALIZATION, lower_l2_normalization},
      {LOCAL_RESPONSE_NORMALIZATION, lower_local_response_normalization},
      {"custom_call.LayerNorm", lower_layer_norm<true>},
      {"custom_call.RmsNorm", lower_layer_norm<false>},
      {"custom_call.GroupNorm", lower_group_norm},
  };
}

}  // namespace tflare::tflite
