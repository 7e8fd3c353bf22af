// Ops that keep the elements and change the shape, and ops that make a tensor from a shape.
#include <algorithm>
#include <cmath>

#include "tflite/lowering/op_table.h"

namespace tflare::tflite {
namespace {

void lower_reshape(OpContext& c) {
  const Value x = c.input(0);
  const std::vector<int32_t>& new_shape = c.options<ReshapeOptions>().new_shape;
  const bool from_input = c.has_input(1) && (c.input(1).rank() == 1 || new_shape.empty());
  Shape shape = from_input ? c.integers(1) : Shape(std::from_range, new_shape);
  if (!from_input && shape == Shape{0} && x.count() == 1) shape.clear();  // How old converters wrote a scalar.
  if (const auto inferred_extent = std::find(shape.begin(), shape.end(), -1); inferred_extent != shape.end()) {
    // Empty axes on both sides do not constrain the inferred extent.
    const auto count_nonempty_elements = [&](Shape extents) {
      if (std::ranges::contains(shape, 0)) std::erase(extents, 0);
      return count_elements(extents);
    };
    *inferred_extent = 1;
    *inferred_extent = count_nonempty_elements(x.shape) / count_nonempty_elements(shape);
  }
  c.set_output(x.reshape(shape));
}

void lower_squeeze(OpContext& c) {
  const Value x = c.input(0);
  const std::vector<int32_t>& squeeze_dims = c.options<SqueezeOptions>().squeeze_dims;
  std::vector<bool> is_squeezed(x.rank(), squeeze_dims.empty());
  for (const int64_t signed_axis : squeeze_dims) {
    const int axis = resolve_axis(signed_axis, x.rank());
    require(x.shape[axis] == 1, "squeeze_dims contains axis {} of the shape {}; expected an extent of 1", axis,
            x.shape);
    is_squeezed[axis] = true;
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_squeezed[axis] || x.shape[axis] != 1) shape.push_back(x.shape[axis]);
  }
  c.set_output(x.reshape(shape));
}

void lower_expand_dims(OpContext& c) {
  const Value x = c.input(0);
  c.set_output(x.reshape(insert_at(x.shape, resolve_axis(c.integer(1), x.rank() + 1), 1)));
}

void set_integer_output(OpContext& c, const Shape& shape, const Shape& values) {
  c.set_output(convert(constant(c.graph, shape, std::vector<int32_t>(values.begin(), values.end())), c.output()));
}

void set_vector_output(OpContext& c, const Shape& values) { set_integer_output(c, {std::ssize(values)}, values); }

Value get_scalar_input(OpContext& c, int i) {
  const Value x = c.input(i);
  require(x.count() == 1, "input {} has shape {}; expected one element", i, x.shape);
  return x.reshape({});
}

void lower_fill(OpContext& c) {
  const Value value = get_scalar_input(c, 1);
  c.set_output(value.map(c.integers(0), [&](const Coordinates&) { return value.stored({}); }));
}

void lower_zeros_like(OpContext& c) {
  const Value x = c.input(0);
  c.set_output(x.map(x.shape, [&](const Coordinates&) { return cast(x.element, -x.shift); }));
}

void lower_range(OpContext& c) {
  const Value start_value = get_scalar_input(c, 0);
  require(start_value.is_float() || start_value.type == ElementType::kInt32 || start_value.type == ElementType::kInt64,
          "start has type {}; expected a float type, int32 or int64", start_value.type);
  const auto read_constant_input = [&](int i) {
    const Value value = get_scalar_input(c, i);
    require_matching_types(start_value, value);
    require_supported(value.data().has_value(),
                      "the output's shape depends on the data in input {}; expected a constant", i);
    return value.number({});
  };
  const Expr start = read_constant_input(0);
  const Expr step = read_constant_input(2);
  const Expr limit = read_constant_input(1);
  const Expr start_minus_limit = start - limit;
  const Expr length =
      start_value.is_float() ? -call(Op::kFloor, start_minus_limit / step) : -(start_minus_limit / step);
  const auto to_double = [](const Expr& x) {
    return x.type() == DataType::kF32 ? double{scalar_to_float(x.value())} : static_cast<double>(x.value());
  };
  require(equal(step, 0).is(0) && (length >= 0).is(1),
          "start={}, limit={} and delta={}; expected a nonzero delta with the sign of limit - start", to_double(start),
          to_double(limit), to_double(step));
  constexpr int kLengthLimit = 1 << 30;
  require_supported((length < kLengthLimit).is(1), "start={}, limit={} and delta={}; expected a length below {}",
                    to_double(start), to_double(limit), to_double(step), kLengthLimit);
  c.set_output(start_value.map({cast(DataType::kI32, length).value()},
                               [&](const Coordinates& at) { return start + cast(step.type(), at[0]) * step; }));
}

void lower_one_hot(OpContext& c) {
  const Value indices = c.input(0);
  const Value on_value = get_scalar_input(c, 2);
  const Value off_value = reinterpret(get_scalar_input(c, 3), on_value);
  const int axis = resolve_axis(c.options<OneHotOptions>().axis, indices.rank() + 1);
  c.set_output(on_value.map(insert_at(indices.shape, axis, c.integer(1)), [&](const Coordinates& at) {
    return select(equal(indices.index(erase_at(at, axis)), at[axis]), on_value.stored({}), off_value.stored({}));
  }));
}

void lower_matrix_diag(OpContext& c) {
  const Value x = c.input(0);
  require(x.rank() > 0, "input 0 is a scalar; expected rank 1 or more");
  c.set_output(x.map(concat(x.shape, {x.shape.back()}), [&](const Coordinates& at) {
    return select(equal(at[x.rank() - 1], at.back()), x.stored(erase_at(at, x.rank())), cast(x.element, -x.shift));
  }));
}

void lower_matrix_set_diag(OpContext& c) {
  const Value x = c.input(0);
  const Value diagonal = reinterpret(c.input(1), x);
  require(x.rank() >= 2, "input 0 has shape {}; expected rank 2 or more", x.shape);
  const int row_axis = x.rank() - 2;
  require_shape(diagonal, concat(slice(x.shape, 0, row_axis), {std::min(x.shape[row_axis], x.shape.back())}),
                "diagonal");
  c.set_output(x.map(x.shape, [&](const Coordinates& at) {
    return select(equal(at[row_axis], at.back()), diagonal.stored(erase_at(at, row_axis)), x.stored(at));
  }));
}

}  // namespace

OpRows get_shape_ops() {
  using enum Builtin;
  using C = OpContext&;
  constexpr std::string_view kConstantFoldedNote = "Computed at load, for each set of input shapes.";
  return {
      {RESHAPE, lower_reshape},
      {SQUEEZE, lower_squeeze},
      {EXPAND_DIMS, lower_expand_dims},
      {SHAPE, [](C c) { set_vector_output(c, c.weights(0).shape); }, kConstantFoldedNote},
      {RANK, [](C c) { set_integer_output(c, {}, {c.weights(0).rank()}); }, kConstantFoldedNote},
      {BROADCAST_ARGS, [](C c) { set_vector_output(c, broadcast_shapes(c.integers(0), c.integers(1))); },
       kConstantFoldedNote},
      {FILL, lower_fill},
      {ZEROS_LIKE, lower_zeros_like},
      {RANGE, lower_range},
      {ONE_HOT, lower_one_hot},
      {MATRIX_DIAG, lower_matrix_diag},
      {MATRIX_SET_DIAG, lower_matrix_set_diag},
  };
}

}  // namespace tflare::tflite
