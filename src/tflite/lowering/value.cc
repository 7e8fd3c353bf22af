#include "tflite/lowering/value.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "expr/floats.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

using enum DataType;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// The largest float within the int32 range.
constexpr float kMaxInt32Float = 2147483520.0F;

ElementType to_element_type(DataType element) {
  for (const ElementType type : {ElementType::kBool, ElementType::kInt8, ElementType::kInt16, ElementType::kInt32,
                                 ElementType::kUint32, ElementType::kInt64}) {
    if (to_data_type(type) == element) return type;
  }
  TFLARE_CHECK(is_float(element));
  return ElementType::kFloat32;
}

/// The bounds of an activation that is a clamp.
std::optional<std::pair<float, float>> get_clamp_bounds(Activation activation) {
  switch (activation) {
    case Activation::kNone: return {{-kInfinity, kInfinity}};
    case Activation::kRelu: return {{0, kInfinity}};
    case Activation::kReluN1To1: return {{-1, 1}};
    case Activation::kRelu6: return {{0, 6}};
    default: return std::nullopt;
  }
}

Range get_stored_range(const Encoding& encoding) {
  const bool is_4_bit = encoding.type == ElementType::kInt4 || encoding.type == ElementType::kUint4;
  return get_full_range(is_4_bit ? kI4 : encoding.element);
}

}  // namespace

Expr sigmoid(const Expr& x) { return call(Op::kReciprocal, 1.0F + call(Op::kExp, -x)); }

Expr gelu(const Expr& x, bool approximate) {
  constexpr float kSqrtTwoOverPi = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  constexpr float kCubicCoefficient = 0.044715F;
  const Expr gate = approximate ? call(Op::kTanh, x * fma(x * x, kCubicCoefficient * kSqrtTwoOverPi, kSqrtTwoOverPi))
                                : call(Op::kErf, x * (1 / std::numbers::sqrt2_v<float>));
  return x * fma(gate, 0.5F, 0.5F);
}

Expr activate(const Expr& x, Activation activation) {
  if (const auto bounds = get_clamp_bounds(activation)) {
    const Expr lower_clamped = std::isinf(bounds->first) ? x : max(x, static_cast<int>(bounds->first));
    return std::isinf(bounds->second) ? lower_clamped : min(lower_clamped, static_cast<int>(bounds->second));
  }
  require(
      x.type() == kF32 && (activation == Activation::kTanh || activation == Activation::kSignBit),
      "fused_activation_function {} is invalid for values of type {}; expected a clamp, or TANH or SIGN_BIT on floats",
      static_cast<int>(activation), get_name(x.type()));
  return activation == Activation::kTanh ? call(Op::kTanh, x) : cast(kF32, bitcast(kI32, x) < 0);
}

Encoding Encoding::from_type(ElementType type) {
  switch (type) {
    case ElementType::kComplex64: return {type, kI64};
    case ElementType::kInt2: return {type, kI4};
    case ElementType::kUint4: return {.type = type, .element = kI4, .shift = 8};
    default: break;
  }
  const std::optional<DataType> element = to_data_type(type);
  if (!element) fail(ErrorKind::kUnsupported, "tensors of type {} are not supported", get_name(type));
  return {type, *element};
}

Encoding Encoding::from_tensor(const Tensor& tensor, bool uses_int32_scale) {
  Encoding result = from_type(tensor.type);
  const Quantization& quantization = tensor.quantization;
  const DataType element = result.element;
  const bool is_quantizable = element == kI4 || element == kI8 || element == kU8 || element == kI16;
  require_supported(quantization.unsupported_reason.empty(), "{}", quantization.unsupported_reason);
  require_supported(!quantization.blocks || !result.is_float(),
                    "a blockwise quantized tensor has type {}; expected an integer type", tensor.type);
  if (!is_quantizable && !(uses_int32_scale && element == kI32)) return result;
  for (const float scale : quantization.scales) {
    require(std::isfinite(scale) && scale >= 0, "scale is {}; expected a finite value of at least 0", scale);
  }
  const bool has_groups = quantization.blocks || quantization.scales.size() > 1;
  if (!has_groups && (quantization.scales.empty() || quantization.scales[0] == 0)) return result;
  if (element == kU8) result = {.type = tensor.type, .element = kI8, .shift = 128};
  if (has_groups) return result;

  const int64_t zero_point = quantization.zero_points.empty() ? 0 : quantization.zero_points[0];
  const Range range = get_stored_range(result);
  require(zero_point >= range.low + result.shift && zero_point <= range.high + result.shift,
          "zero_point is {}; expected a value in [{}, {}] for type {}", zero_point, range.low + result.shift,
          range.high + result.shift, tensor.type);
  result.scale = quantization.scales[0];
  result.zero_point = static_cast<int32_t>(zero_point - result.shift);
  return result;
}

TensorType Encoding::tensor(Shape shape) const {
  return {element == kI4 ? kI8 : element, std::move(shape), zero_point};
}

Expr Encoding::decode(const Expr& stored) const {
  require_supported(type != ElementType::kComplex64, "arithmetic on complex64 is not supported");
  if (is_quantized()) return cast(kF32, stored - zero_point) * scale;
  return shift == 0 ? stored : stored + shift;
}

Expr Encoding::encode(const Expr& number, Activation activation) const {
  require_supported(type != ElementType::kComplex64, "arithmetic on complex64 is not supported");
  return encode_steps(is_quantized() ? cast(kF32, number) * (1 / scale) : number, activation);
}

Expr Encoding::encode_steps(const Expr& steps, Activation activation) const {
  if (!is_quantized()) {
    const Expr number = activate(steps, activation);
    if (number.type() == kF32 && element == kBool) return ~is_zero_float(number);
    const Range stored = get_stored_range(*this);
    const Expr raw = number.type() == kF32 && !is_float()
                         ? cast_saturating(element, number, {stored.low + shift, stored.high + shift})
                         : cast(element, number);
    return shift == 0 ? raw : raw - shift;
  }
  const auto bounds = get_clamp_bounds(activation);
  if (!bounds) return encode(activate(cast(kF32, steps) * scale, activation));
  const Range range = get_stored_range(*this);
  const float low = std::max(static_cast<float>(range.low - zero_point), std::round(bounds->first / scale));
  const float high =
      std::min({static_cast<float>(range.high - zero_point), std::round(bounds->second / scale), kMaxInt32Float});
  if (steps.type() != kF32) return cast(kI32, clamp(steps, static_cast<int>(low), static_cast<int>(high))) + zero_point;
  return cast(kI32, call(Op::kRoundEven, clamp(steps, low, high))) + zero_point;
}

Coordinates GroupQuantization::get_group_coordinates(const Coordinates& at) const {
  Coordinates group = at;
  for (size_t axis = 0; axis < at.size(); ++axis) group[axis] = extents[axis] == 0 ? Expr(0) : at[axis] / extents[axis];
  return group;
}

Value::Value(Graph& owner, TensorId tensor, const Encoding& encoding)
    : Encoding(encoding), graph(&owner), id(tensor), shape(owner[tensor].shape) {
  element = owner[tensor].element;
}

Value::Value(Graph& owner, TensorId tensor) : Value(owner, tensor, from_type(to_element_type(owner[tensor].element))) {}

Expr Value::raw(Coordinates at) const { return shift == 0 ? stored(std::move(at)) : stored(std::move(at)) + shift; }

Expr Value::number(const Coordinates& at) const {
  if (!groups) return decode(stored(at));
  const Coordinates group = groups->get_group_coordinates(at);
  const Expr centered =
      stored(at) - (groups->zero_points ? graph->read(*groups->zero_points, group) : Expr(zero_point));
  return cast(kF32, centered) * graph->read(groups->scales, group);
}

Expr Value::broadcast(const Coordinates& at) const { return number(broadcast_coordinates(at, shape)); }

Expr Value::index(Coordinates at) const {
  require(!is_float() && type != ElementType::kComplex64, "indices have type {}; expected an integer type", type);
  const Expr value = raw(std::move(at));
  if (value.type() == kI64) return cast(kI32, clamp(value, INT32_MIN, INT32_MAX));
  return cast(kI32, value.type() == kU32 ? min(value, INT32_MAX) : value);
}

Value Value::map(const Shape& result, const Graph::ElementFunction& element_at) const {
  // A float32 constant may be stored as fp16, in which new elements may not be exact.
  const Encoding encoding = is_float() ? from_type(type) : static_cast<const Encoding&>(*this);
  return {*graph, graph->map(encoding.tensor(result), element_at), encoding};
}

Value Value::view(const Shape& result, const std::function<Coordinates(Coordinates at)>& source) const {
  return {*graph, graph->map(tensor(result), [&](const Coordinates& at) { return stored(source(at)); }), *this};
}

Value Value::reshape(const Shape& result) const {
  require(count_elements(result) == count(), "cannot reshape {} to {}; expected equal element counts", shape, result);
  return {*graph, graph->reshape(id, result), *this};
}

Value compute(Graph& graph, const Shape& shape, const Graph::ElementFunction& element) {
  Expr value = element(make_axis_variables(shape));
  return {graph, graph.map({value.type(), shape}, [&](const Coordinates&) { return value; })};
}

Value compute(Graph& graph, const Shape& shape, ReduceOp reduce_op, const Shape& extents,
              const Graph::TermFunction& term, const Graph::Epilogue& finish) {
  Expr term_value = term(make_axis_variables(shape), make_axis_variables(extents, kFirstReductionAxis));
  const DataType type =
      finish ? finish(make_axis_variables(shape), Expr::variable(kReducedVariable, term_value.type())).type()
             : term_value.type();
  const auto get_term = [&](const Coordinates&, const Coordinates&) { return term_value; };
  return {graph, graph.reduce({type, shape}, reduce_op, extents, get_term, finish)};
}

Value encode(Graph& graph, const Encoding& encoding, const Shape& shape, const Graph::ElementFunction& number,
             Activation activation) {
  const auto element = [&](const Coordinates& at) { return encoding.encode(number(at), activation); };
  return {graph, graph.map(encoding.tensor(shape), element), encoding};
}

Value encode_steps(Graph& graph, const Encoding& encoding, const Shape& shape, const Graph::ElementFunction& steps,
                   Activation activation) {
  const auto element = [&](const Coordinates& at) { return encoding.encode_steps(steps(at), activation); };
  return {graph, graph.map(encoding.tensor(shape), element), encoding};
}

Value constant(Graph& graph, const Shape& shape, std::vector<float> values) {
  return {graph, graph.constant({kF32, shape}, Bytes::from_vector(std::move(values)))};
}

Value constant(Graph& graph, const Shape& shape, std::vector<int32_t> values) {
  return {graph, graph.constant({kI32, shape}, Bytes::from_vector(std::move(values)))};
}

Value reinterpret(const Value& x, const Encoding& encoding) {
  require(x.type == encoding.type, "a tensor has type {}; expected its declared type {}", x.type, encoding.type);
  Graph& graph = *x.graph;
  if (x.shift == encoding.shift && x.zero_point == encoding.zero_point) return {graph, x.id, encoding};
  const auto element = [&](const Coordinates& at) { return x.raw(at) - encoding.shift; };
  return {graph, graph.map(encoding.tensor(x.shape), element), encoding};
}

Value convert(const Value& x, const Encoding& encoding) {
  if (static_cast<const Encoding&>(x) == encoding && !x.groups) return x;
  Graph& graph = *x.graph;
  const auto element = [&](const Coordinates& at) {
    // XNNPACK, which handles the 8-bit types, quantizes NaN to the maximum, and the other kernels to the minimum.
    if (x.is_float() && encoding.is_quantized())
      return encoding.encode(replace_nan(x.number(at), encoding.element == kI8 ? kInfinity : -kInfinity));
    if (!x.is_quantized() || !encoding.is_quantized()) return encoding.encode(x.number(at));
    if (x.scale != encoding.scale)
      return encoding.encode_steps(cast(kF32, x.stored(at) - x.zero_point) * (x.scale / encoding.scale));
    const Range range = get_stored_range(encoding);
    return clamp(x.stored(at) - x.zero_point + encoding.zero_point, range.low, range.high);
  };
  return {graph, graph.map(encoding.tensor(x.shape), element), encoding};
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != extent && shorter[axis] != 1) {
      fail(ErrorKind::kInvalidModel, "the shapes {} and {} do not broadcast: extent {} is neither {} nor 1",
           to_string(a), to_string(b), shorter[axis], extent);
    }
  }
  return result;
}

Coordinates broadcast_coordinates(const Coordinates& at, const Shape& shape) {
  TFLARE_CHECK(shape.size() <= at.size());
  Coordinates result = slice(at, at.size() - shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) result[axis] = 0;
  }
  return result;
}

size_t check_axis_index(size_t index, size_t end) {
  require(index < end, "a tensor's rank is too low: axis is {}; expected less than {}", static_cast<int64_t>(index),
          end);
  return index;
}

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis is {0}; expected a value in [-{1}, {1})", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace tflare::tflite
