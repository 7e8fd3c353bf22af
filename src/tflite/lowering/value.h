// A model's tensor during lowering: a graph tensor, and the encoding of its stored elements.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// An element has three representations. The graph holds its *stored* form; the model holds its *raw* form; and it
/// represents a *number*, which is a kF32 for float and quantized tensors and otherwise the raw integer or bool.
///
/// Quantized unsigned tensors are stored shifted into the signed type, which integer tensor cores require. A float32
/// constant may be stored as fp16, a computed int4 as int8, and a complex64 as the bits of a kI64.
struct Encoding {
  ElementType type = ElementType::kFloat32;
  DataType element = DataType::kF32;
  /// 0 unless the tensor is quantized per tensor.
  float scale = 0;
  /// In stored form.
  int32_t zero_point = 0;
  /// raw = stored + shift.
  int32_t shift = 0;

  /// int32 tensors often have a scale that their ops ignore; it is used only if `uses_int32_scale`.
  static Encoding from_tensor(const Tensor& tensor, bool uses_int32_scale = false);
  /// With no quantization.
  static Encoding from_type(ElementType type);

  bool operator==(const Encoding&) const = default;
  bool is_quantized() const { return scale > 0; }
  bool is_float() const { return tflare::is_float(element); }
  /// Whether its numbers are kF32.
  bool is_real() const { return is_quantized() || is_float(); }
  /// The type for a computed tensor of this encoding.
  TensorType tensor(Shape shape) const;

  Expr decode(const Expr& stored) const;
  /// Applies the activation, then rounds and saturates.
  Expr encode(const Expr& number, Activation activation = Activation::kNone) const;
  /// `encode` for *steps*: a number that is already divided by `step()`. If quantized, it may also be an integer.
  Expr encode_steps(const Expr& steps, Activation activation = Activation::kNone) const;
  float step() const { return is_quantized() ? scale : 1.0F; }
};

Expr activate(const Expr& x, Activation activation);
Expr sigmoid(const Expr& x);
Expr gelu(const Expr& x, bool approximate);

/// Quantization parameters that vary within a tensor: per channel, or blockwise.
struct GroupQuantization {
  /// Of the tensor's rank. Element `at` has scale `scales[at / extents]`, where an extent of 0 covers the whole axis.
  TensorId scales = 0;
  /// In stored form, and shaped like the scales. Absent if all equal the encoding's zero point.
  std::optional<TensorId> zero_points = {};
  Shape extents = {};

  Coordinates get_group_coordinates(const Coordinates& at) const;
};

struct Value : Encoding {
  Graph* graph = nullptr;
  TensorId id = 0;
  Shape shape = {};
  std::optional<GroupQuantization> groups = {};
  /// A quantized constant that represents the float result of a DEQUANTIZE, so that contractions can read it quantized.
  bool dequantized = false;
  /// The variable that a kResource names. It has no graph tensor.
  std::string variable = {};

  Value() = default;
  /// `tensor` holds elements of `encoding`, in a type that may be wider.
  Value(Graph& owner, TensorId tensor, const Encoding& encoding);
  /// An unquantized tensor.
  Value(Graph& owner, TensorId tensor);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return count_elements(shape); }
  const std::optional<Contents>& data() const { return (*graph)[id].data; }
  bool has_scales() const { return is_quantized() || groups; }

  /// Out-of-bounds reads return the zero point.
  Expr stored(Coordinates at) const { return graph->read(id, std::move(at)); }
  Expr raw(Coordinates at) const;
  Expr number(const Coordinates& at) const;
  /// The number at `at`, which indexes a shape that this value broadcasts to.
  Expr broadcast(const Coordinates& at) const;
  /// An integer element as a coordinate. It saturates at 32 bits, so that a larger one stays out of bounds.
  Expr index(Coordinates at) const;

  /// A tensor of the same encoding, from stored elements.
  Value map(const Shape& result, const Graph::ElementFunction& element) const;
  /// Element `at` of the result is this value's element `source(at)`.
  Value view(const Shape& result, const std::function<Coordinates(Coordinates at)>& source) const;
  Value reshape(const Shape& result) const;
};

/// A map or a reduction whose element type is that of its expression.
Value compute(Graph& graph, const Shape& shape, const Graph::ElementFunction& element);
Value compute(Graph& graph, const Shape& shape, ReduceOp reduce_op, const Shape& extents,
              const Graph::TermFunction& term, const Graph::Epilogue& finish = {});
/// A map that encodes `number`.
Value encode(Graph& graph, const Encoding& encoding, const Shape& shape, const Graph::ElementFunction& number,
             Activation activation = Activation::kNone);
/// A map that encodes `steps`: integer offsets from the zero point.
Value encode_steps(Graph& graph, const Encoding& encoding, const Shape& shape, const Graph::ElementFunction& steps,
                   Activation activation = Activation::kNone);
Value constant(Graph& graph, const Shape& shape, std::vector<float> values);
Value constant(Graph& graph, const Shape& shape, std::vector<int32_t> values);

/// The same raw elements, under another encoding of the same type.
Value reinterpret(const Value& x, const Encoding& encoding);
/// The same numbers, rounded to the nearest that `encoding` represents.
Value convert(const Value& x, const Encoding& encoding);

// Shapes and coordinates.

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Maps `at`, which indexes a shape that `shape` broadcasts to, to coordinates within `shape`.
Coordinates broadcast_coordinates(const Coordinates& at, const Shape& shape);
/// Validates `axis`, and counts a negative one from the end.
int resolve_axis(int64_t axis, int rank);

/// Returns `index`, which must be less than `end`. The functions below take axes from models, so they validate them.
size_t check_axis_index(size_t index, size_t end);

/// The items in [`first`, `last`).
template <typename T>
std::vector<T> slice(const std::vector<T>& items, size_t first, size_t last = SIZE_MAX) {
  last = std::min(last, items.size());
  return {items.begin() + check_axis_index(first, last + 1), items.begin() + last};
}
template <typename T>
std::vector<T> concat(std::vector<T> a, const std::type_identity_t<std::vector<T>>& b) {
  a.append_range(b);
  return a;
}
template <typename T>
std::vector<T> replace_at(std::vector<T> items, size_t index, const std::type_identity_t<T>& item) {
  items[check_axis_index(index, items.size())] = item;
  return items;
}
template <typename T>
std::vector<T> insert_at(std::vector<T> items, size_t index, const std::type_identity_t<T>& item) {
  items.insert(items.begin() + check_axis_index(index, items.size() + 1), item);
  return items;
}
template <typename T>
std::vector<T> erase_at(std::vector<T> items, size_t index) {
  items.erase(items.begin() + check_axis_index(index, items.size()));
  return items;
}

}  // namespace tflare::tflite
