// Ops that change the type or quantization of a tensor.
#include <algorithm>
#include <cmath>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/complex.h"
#include "tflite/ops/fixed_point.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// Only QUANTIZE and DEQUANTIZE use the scale of an int32 input.
Value apply_int32_scale(OpContext& c, const Value& x) {
  return x.type == ElementType::kInt32 ? reinterpret(x, Encoding::from_tensor(c.declared_input(0), true)) : x;
}

void lower_quantize(OpContext& c) {
  const Value x = apply_int32_scale(c, c.input(0));
  require(x.is_real(), "input 0 is unquantized {}; expected a float or quantized tensor", x.type);
  Encoding encoding = Encoding::from_tensor(c.declared_output(), true);
  const std::optional<GroupQuantization> groups = c.output_groups(x.shape);
  if (!groups) {
    require(encoding.is_quantized(), "output 0 is unquantized {}; expected a quantized tensor", encoding.type);
    if (encoding.element == kI32 && x.is_quantized() && x.element != kI32) {
      const auto stored = [&](const Coordinates& at) { return requantize_to_int32(x, encoding, at); };
      return c.bind_output(0, {c.graph, c.graph.map(c.output().tensor(x.shape), stored), c.output()});
    }
    const auto steps = [&](const Coordinates& at) { return quantize_fixed_point(x, encoding, at); };
    const bool is_fixed_point = uses_fixed_point(c.lowering.rounding, {encoding}) && x.element != kI32;
    const Value result = is_fixed_point && x.scale != encoding.scale ? encode_steps(c.graph, encoding, x.shape, steps)
                                                                     : convert(x, encoding);
    return c.bind_output(0, reinterpret(result, c.output()));
  }
  Encoding unit_scale_encoding = encoding;
  unit_scale_encoding.scale = 1;
  const auto element = [&](const Coordinates& at) {
    const Coordinates group = groups->get_group_coordinates(at);
    const Expr steps = divide_and_round(x.number(at), c.graph.read(groups->scales, group));
    return unit_scale_encoding.encode_steps(
        groups->zero_points ? steps + cast(kI32, c.graph.read(*groups->zero_points, group)) : steps);
  };
  Value result(c.graph, c.graph.map(encoding.tensor(x.shape), element), encoding);
  result.groups = groups;
  c.bind_output(0, result);
}

void lower_dequantize(OpContext& c) {
  Value x = apply_int32_scale(c, c.weights(0));
  require(x.has_scales() || x.type == ElementType::kFloat16,
          "input 0 is unquantized {}; expected a float16 or quantized tensor", x.type);
  require(c.output().is_float(), "output 0 has type {}; expected a float type", c.declared_output().type);
  if (!x.data() || c.output().element != kF32) return c.set_output(convert(x, c.output()));
  if (x.is_float()) return c.bind_output(0, {c.graph, x.id});
  x.dequantized = true;
  c.bind_output(0, x);
}

Expr round_to_fp16(const Expr& x) { return call(Op::kLowHalf, Expr::make(Op::kPackFp16, {x, 0.0F})); }

void lower_cast(OpContext& c) {
  const Value x = c.input(0);
  const Encoding output_encoding = Encoding::from_type(c.declared_output().type);
  if (x.type == output_encoding.type) return c.set_output(x);
  if (x.data() && x.type == ElementType::kFloat16 && output_encoding.element == kF32)
    return c.bind_output(0, {c.graph, x.id});
  const auto element = [&](const Coordinates& at) {
    const Expr raw = x.type == ElementType::kComplex64 ? get_real_part(x.raw(at)) : x.raw(at);
    if (output_encoding.type == ElementType::kComplex64) return make_complex(cast(kF32, raw), 0.0F);
    if (output_encoding.element == kI4) return wrap_to_type(kI4, output_encoding.encode(raw));
    return output_encoding.element == kF16 ? round_to_fp16(cast(kF32, raw)) : output_encoding.encode(raw);
  };
  c.set_output({c.graph, c.graph.map(output_encoding.tensor(x.shape), element), output_encoding});
}

/// The bits of a raw element, zero-extended to `word_type`: a kU32 or a kI64.
Expr read_bits(const Value& x, const Coordinates& at, DataType word_type) {
  const Expr raw = x.raw(at);
  const int width = get_bit_width(x.element);
  if (width == 64) return raw;
  const Expr bits = x.element == kF16 && x.type == ElementType::kFloat16 ? Expr::make(Op::kPackFp16, {raw, 0.0F})
                                                                         : bitcast(kU32, raw);
  return cast(word_type, width == 32 || x.is_float() ? bits : bits & ((1 << width) - 1));
}

void lower_bitcast(OpContext& c) {
  const Value x = c.input(0);
  const Encoding output_encoding = Encoding::from_type(c.declared_output().type);
  const int from_width = get_bit_width(Encoding::from_type(x.type).element);
  const int to_width = get_bit_width(output_encoding.element);
  require_supported(from_width >= 8 && to_width >= 8 && x.element != kBool && output_encoding.element != kBool,
                    "input 0 has type {} and output 0 has type {}; expected numeric types of at least 8 bits", x.type,
                    output_encoding.type);
  const DataType word_type = std::max(from_width, to_width) == 64 ? kI64 : kU32;
  Shape shape = x.shape;
  if (from_width > to_width) shape.push_back(from_width / to_width);
  if (from_width < to_width) {
    require(x.rank() > 0 && shape.back() == to_width / from_width, "input 0 has shape {}; expected a last extent of {}",
            x.shape, to_width / from_width);
    shape.pop_back();
  }
  const auto element = [&](const Coordinates& at) {
    Expr bits = cast(word_type, 0);
    if (from_width > to_width) {
      bits = read_bits(x, slice(at, 0, x.rank()), word_type) >> cast(word_type, at.back() * to_width);
    } else if (from_width == to_width) {
      bits = read_bits(x, at, word_type);
    } else {
      for (int i = 0; i < x.shape.back(); ++i) bits = bits | read_bits(x, concat(at, {i}), word_type) << i * from_width;
    }
    if (to_width == 64) return bits;
    return output_encoding.element == kF16 ? call(Op::kLowHalf, cast(kU32, bits))
                                           : bitcast(output_encoding.element, cast(kU32, bits));
  };
  c.set_output({c.graph, c.graph.map(output_encoding.tensor(shape), element), output_encoding});
}

void lower_fake_quant(OpContext& c) {
  const Value x = c.input(0);
  const auto& options = c.options<FakeQuantOptions>();
  require(x.is_float(), "input 0 has type {}; expected a float type", x.type);
  require(options.num_bits >= 2 && options.num_bits <= 16, "num_bits is {}; expected 2 to 16", options.num_bits);
  require(options.min < options.max, "min is {}; expected less than max={}", options.min, options.max);
  // The range is shifted so that zero is exactly representable.
  const auto step_count = static_cast<float>((1 << options.num_bits) - (options.narrow_range ? 2 : 1));
  const float scale = (options.max - options.min) / step_count;
  const float zero_point = std::clamp(std::round(-options.min / scale), 0.0F, step_count);
  const float low = -zero_point * scale;
  c.map_output(x.shape, [&](const Coordinates& at) {
    const Expr level =
        (clamp(replace_nan(x.number(at), low), low, (step_count - zero_point) * scale) - low) * (1 / scale);
    return call(Op::kFloor, level + 0.5F) * scale + low;
  });
}

}  // namespace

OpRows get_conversion_ops() {
  using enum Builtin;
  return {
      {QUANTIZE, lower_quantize},
      {DEQUANTIZE, lower_dequantize,
       "Weights that feed a convolution, a matrix multiplication or a lookup stay quantized on the device."},
      {DENSIFY, [](OpContext& c) { c.bind_output(0, c.weights(0)); }, "Sparse weights are converted to dense at load."},
      {CAST, lower_cast},
      {BITCAST, lower_bitcast},
      {FAKE_QUANT, lower_fake_quant},
  };
}

}  // namespace tflare::tflite
