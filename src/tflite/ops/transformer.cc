// The transformer layers that converters write as custom ops. Other layers are composites, and are inlined.
#include <algorithm>
#include <cmath>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

using enum DataType;

constexpr double kDefaultMaxTimescale = 1e4;

/// The positions of the tokens of `x` [batch, ..., tokens, channels]: one row, or one for each batch element.
class TokenPositions {
 public:
  TokenPositions(const Value& positions, const Value& x) {
    require(x.is_real() && x.rank() >= 2,
            "input 0 is {} {}; expected a float or quantized tensor [..., tokens, channels]", x.type, x.shape);
    const int64_t token_count = x.shape[x.rank() - 2];
    const bool is_shared = positions.count() == token_count;
    require(is_shared || (x.rank() > 2 && positions.count() == x.shape[0] * token_count),
            "positions has shape {}; expected {} elements, or as many for each batch element of {}", positions.shape,
            token_count, x.shape);
    rows_ = positions.reshape({is_shared ? 1 : x.shape[0], token_count});
  }

  Expr read(const Coordinates& at) const { return read(at, at[at.size() - 2]); }
  Expr read(const Coordinates& at, const Expr& token) const { return cast(kF32, rows_.broadcast({at[0], token})); }

 private:
  Value rows_;
};

/// Radians for each position, decreasing from 1 / `min_timescale` towards 1 / `max_timescale`, which entry `step_count`
/// would reach. Entries from `rotated_count` on are zero.
Value make_frequencies(Graph& graph, int64_t frequency_count, double min_timescale, double max_timescale,
                       int64_t step_count, double rotated_count) {
  require(min_timescale > 0 && max_timescale > 0, "min_timescale={} and max_timescale={}; expected positive values",
          min_timescale, max_timescale);
  std::vector<float> table(frequency_count);
  for (int64_t i = 0; i < frequency_count && static_cast<double>(i) < rotated_count; ++i) {
    const double progress = static_cast<double>(i) / static_cast<double>(std::max<int64_t>(step_count, 1));
    table[i] = static_cast<float>(std::pow(min_timescale / max_timescale, progress) / min_timescale);
  }
  return constant(graph, {frequency_count}, table);
}

void lower_absolute_positional_embedding(OpContext& c) {
  const Value x = c.input(0);
  const TokenPositions positions(c.input(1), x);
  const int64_t half_channels = x.shape.back() / 2;
  require(x.shape.back() % 2 == 0, "input 0 has {} channels; expected an even number", x.shape.back());
  const Value frequencies =
      make_frequencies(c.graph, half_channels, 1, kDefaultMaxTimescale, half_channels - 1, INFINITY);
  c.map_output(x.shape, [&](const Coordinates& at) {
    const Expr angle = positions.read(at) * frequencies.number({at.back() % half_channels});
    return x.number(at) + select(at.back() < half_channels, call(Op::kSin, angle), call(Op::kCos, angle));
  });
}

Value make_rotary_frequencies(Graph& graph, const FlexMap& options, int64_t frequency_count) {
  double max_timescale = kDefaultMaxTimescale;
  for (const char* key : {"theta", "rope_theta", "base", "max_timescale"})
    max_timescale = options.get_number(key, max_timescale);
  const double proportion = options.get_real("proportion", options.get_number("partial_rotary_factor", 1));
  return make_frequencies(graph, frequency_count, options.get_number("min_timescale", 1), max_timescale,
                          frequency_count, static_cast<float>(proportion * static_cast<double>(frequency_count)));
}

/// One component of the point (first, second), rotated by `angle`.
Expr rotate_component(const Expr& is_first, const Expr& component, const Expr& paired_component, const Expr& angle) {
  return component * call(Op::kCos, angle) +
         select(is_first, -paired_component, paired_component) * call(Op::kSin, angle);
}

/// Inputs 0 and 1 hold the two components of each pair.
void lower_split_rotary_embedding(OpContext& c, const FlexMap& options) {
  const std::vector<Value> components = {c.input(0), c.input(1)};
  const TokenPositions positions(c.input(2), components[0]);
  require_shape(components[1], components[0].shape, "input 1");
  require_matching_types(components[0], components[1]);
  const Value frequencies = make_rotary_frequencies(c.graph, options, components[0].shape.back());
  for (int component_index = 0; component_index < 2; ++component_index) {
    const auto number = [&](const Coordinates& at) {
      return rotate_component(Expr::boolean(component_index == 0), components[component_index].number(at),
                              components[1 - component_index].number(at),
                              positions.read(at) * frequencies.number({at.back()}));
    };
    c.map_output(components[0].shape, number, component_index);
  }
}

/// In a sequence, each channel of the first half pairs with one of the second. In an image, neighbours pair; the first
/// half of the channels is rotated by the column, and the second by the row.
void lower_rotary_embedding(OpContext& c) {
  const FlexMap options(c.op.custom_options);
  if (c.input_count() == 3) return lower_split_rotary_embedding(c, options);
  const Value x = c.input(0);
  const TokenPositions positions(c.input(1), x);
  const bool is_image = options.get_integer("kernel_type", 0) == 1;
  const int last_axis = x.rank() - 1;
  const int64_t frequency_count = x.shape[last_axis] / (is_image ? 4 : 2);
  require(x.shape[last_axis] % (is_image ? 4 : 2) == 0 && (!is_image || x.rank() == 4),
          "input 0 has shape {}; expected {}", x.shape,
          is_image ? "rank 4 and a multiple of 4 channels for kernel_type=1" : "an even number of channels");
  const Value frequencies = make_rotary_frequencies(c.graph, options, frequency_count);
  c.map_output(x.shape, [&](const Coordinates& at) {
    const Expr pair = is_image ? at[last_axis] / 2 : at[last_axis] % frequency_count;
    const Expr component_index = is_image ? at[last_axis] % 2 : at[last_axis] / frequency_count;
    const Expr paired_component = x.number(replace_at(
        at, last_axis, is_image ? pair * 2 + 1 - component_index : pair + (1 - component_index) * frequency_count));
    const Expr position =
        is_image ? positions.read(at, select(pair < frequency_count, at[2], at[1] % x.shape[2])) : positions.read(at);
    return rotate_component(component_index < 1, x.number(at), paired_component,
                            position * frequencies.number({pair % frequency_count}));
  });
}

/// One projection of every expert, [outputs, experts, 1, inputs]. Integer weights are followed by their scales, one for
/// each row or for each of its equal blocks.
class ExpertWeights {
 public:
  ExpertWeights(OpContext& c, int i, bool has_scales) : weights_(c.weights(i)) {
    require(weights_.rank() == 4 && weights_.shape[2] == 1 && weights_.count() > 0 && weights_.is_float() != has_scales,
            "input {} is {} {}; expected non-empty {} weights [outputs, experts, 1, inputs]", i, weights_.type,
            weights_.shape, has_scales ? "integer" : "float");
    if (!has_scales) return;
    const Value scales = c.input(i + 1);
    const int64_t block_count = scales.count() / (get_output_channels() * get_expert_count());
    require(scales.is_float() && block_count > 0 && get_input_channels() % block_count == 0,
            "input {} is {} {}; expected float scales [{}, {}, n], where n divides {}", i + 1, scales.type,
            scales.shape, get_output_channels(), get_expert_count(), get_input_channels());
    scales_ = scales.reshape({get_output_channels(), get_expert_count(), block_count});
  }

  int64_t get_output_channels() const { return weights_.shape[0]; }
  int64_t get_expert_count() const { return weights_.shape[1]; }
  int64_t get_input_channels() const { return weights_.shape[3]; }

  Expr read(const Expr& output, const Expr& expert, const Expr& input) const {
    const Expr weight = cast(kF32, weights_.raw({output, expert, 0, input}));
    return scales_ ? weight * scales_->number({output, expert, input / (get_input_channels() / scales_->shape[2])})
                   : weight;
  }

 private:
  Value weights_;
  std::optional<Value> scales_;
};

/// Applies to each token the gated feed-forward layers of the experts that it is routed to.
void lower_mixture_of_experts(OpContext& c) {
  constexpr int kInputCountWithScales = 10;
  const bool has_scales = c.input_count() == kInputCountWithScales;
  const int inputs_per_projection = has_scales ? 2 : 1;
  const ExpertWeights gate(c, 3, has_scales);
  const ExpertWeights up(c, 3 + inputs_per_projection, has_scales);
  const ExpertWeights down(c, 3 + 2 * inputs_per_projection, has_scales);
  const Value expert_scales = c.input(3 + 3 * inputs_per_projection).reshape({gate.get_expert_count()});
  const Value x = c.input(0);
  const Value routing_indices = c.input(2);
  const int64_t width = gate.get_input_channels();
  const int64_t hidden_size = gate.get_output_channels();
  require(x.is_float() && expert_scales.is_float(),
          "input 0 has type {} and the expert scales have type {}; expected float types", x.type, expert_scales.type);
  require(x.rank() > 0 && x.shape.back() == width, "input 0 has shape {}; expected a last extent of {}", x.shape,
          width);
  require(routing_indices.rank() > 0, "input 2 is a scalar; expected expert indices of rank 1 or more");
  require(up.get_input_channels() == width && down.get_output_channels() == width &&
              up.get_output_channels() == hidden_size && down.get_input_channels() == hidden_size,
          "the up projection maps {0} channels to {1} and the down projection {2} to {3}; expected {4} to {5} and {5} "
          "to {4}",
          up.get_input_channels(), up.get_output_channels(), down.get_input_channels(), down.get_output_channels(),
          width, hidden_size);
  const Value tokens = x.reshape({x.count() / width, width});
  const Value expert_indices = routing_indices.reshape({tokens.shape[0], routing_indices.shape.back()});
  assert_indices(c, expert_indices, gate.get_expert_count(), "expert indices");
  const Value routing_weights = c.input(1).reshape(expert_indices.shape);
  require(routing_weights.is_float(), "input 1 has type {}; expected a float type", routing_weights.type);
  const std::string activation = FlexMap(c.op.custom_options).get_text("activation", "gelu");
  require_supported(activation == "gelu" || activation == "gelu_tanh", "activation is {:?}; expected gelu or gelu_tanh",
                    activation);

  const auto project = [&](const ExpertWeights& weights, const Graph::Epilogue& epilogue) {
    const auto term = [&](const Coordinates& at, const Coordinates& over) {
      return tokens.number({at[0], over[0]}) * weights.read(at[2], expert_indices.index({at[0], at[1]}), over[0]);
    };
    return compute(c.graph, concat(expert_indices.shape, {hidden_size}), ReduceOp::kSum, {width}, term, epilogue);
  };
  const Value gates =
      project(gate, [&](const Coordinates&, const Expr& sum) { return gelu(sum, activation != "gelu"); });
  const Value gated = project(up, [&](const Coordinates& at, const Expr& sum) {
    const Coordinates route = {at[0], at[1]};
    return sum * gates.number(at) * routing_weights.number(route) * expert_scales.number({expert_indices.index(route)});
  });
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    return gated.number({at[0], over[0], over[1]}) * down.read(at[1], expert_indices.index({at[0], over[0]}), over[1]);
  };
  const Value sums = compute(c.graph, tokens.shape, ReduceOp::kSum, {expert_indices.shape[1], hidden_size}, term);
  c.set_output(convert(sums, c.output()).reshape(x.shape));
}

}  // namespace

OpRows get_transformer_ops() {
  return {
      {"custom_call.absolute_positional_embedding", lower_absolute_positional_embedding},
      {"custom_call.rotary_positional_embedding", lower_rotary_embedding},
      {"odml.rope", lower_rotary_embedding},
      {"moe", lower_mixture_of_experts, "Float, int8 and int4 weights. An expert index out of range fails the run."},
  };
}

}  // namespace tflare::tflite
