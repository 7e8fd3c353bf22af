#include "tflite/ops/rearrange.h"

#include <algorithm>

#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

Shape permute(const Shape& items, const std::vector<int>& permutation) {
  Shape result;
  for (const int axis : permutation) result.push_back(items[axis]);
  return result;
}

Value transpose_elements(const Value& x, const std::vector<int>& permutation) {
  const Shape shape = permute(x.shape, permutation);
  std::vector<int> non_unit_axes = permutation;
  std::erase_if(non_unit_axes, [&](int axis) { return x.shape[axis] == 1; });
  if (std::is_sorted(non_unit_axes.begin(), non_unit_axes.end()) || x.count() == 0) return x.reshape(shape);
  if (x.data()) {
    return {*x.graph,
            x.graph->constant({x.element, shape, x.zero_point},
                              transpose_contents(*x.data(), x.element, x.shape, permutation)),
            x};
  }
  return x.view(shape, [&](const Coordinates& at) {
    Coordinates source(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) source[permutation[axis]] = at[axis];
    return source;
  });
}

}  // namespace

Value transpose(const Value& x, const std::vector<int>& permutation) {
  Value result = transpose_elements(x, permutation);
  result.dequantized = x.dequantized;
  if (x.groups) {
    const auto transpose_parameters = [&](TensorId id) { return transpose_elements({*x.graph, id}, permutation).id; };
    result.groups = {.scales = transpose_parameters(x.groups->scales),
                     .extents = permute(x.groups->extents, permutation)};
    if (x.groups->zero_points) result.groups->zero_points = transpose_parameters(*x.groups->zero_points);
  }
  return result;
}

Value gather_rows(const Value& x, const Value& row_indices, const Shape& shape) {
  Graph& graph = *x.graph;
  const int64_t row_length = x.shape.back();
  const Shape outer_shape = slice(shape, 0, shape.size() - 1);
  if (!x.data() || !row_indices.data() || x.element == DataType::kI4 ||
      (x.zero_point != 0 && x.element != DataType::kI8)) {
    const Value table = row_indices.reshape(outer_shape);
    const Value matrix = x.reshape({count_elements(slice(x.shape, 0, x.rank() - 1)), row_length});
    return matrix.view(shape, [&](const Coordinates& at) -> Coordinates {
      return {table.stored(slice(at, 0, outer_shape.size())), at.back()};
    });
  }
  const int64_t row_size = get_byte_size(x.element, {row_length});
  const auto copy_row = [row_size, source = *x.data(), table = *row_indices.data(),
                         zero_point = static_cast<std::byte>(x.zero_point)](int64_t i, int64_t offset,
                                                                            std::span<std::byte> destination) {
    const int64_t row = table.get_element(DataType::kI32, i);
    row >= 0 ? source.copy(row * row_size + offset, destination)
             : std::fill(destination.begin(), destination.end(), zero_point);
  };
  return {graph, graph.constant(x.tensor(shape), concatenate_segments(row_indices.count(), row_size, copy_row)), x};
}

Value stack_rows(const std::vector<Value>& inputs) {
  const Value& first = inputs.at(0);
  Graph& graph = *first.graph;
  Shape shape = replace_at(first.shape, 0, 0);
  std::vector<TensorId> ids;
  std::vector<float> scales;
  std::vector<Contents> contents;
  bool is_constant = first.element != DataType::kI4;
  for (const Value& input : inputs) {
    require(
        input.element == first.element && input.is_quantized() == first.is_quantized() && input.shape == first.shape,
        "the weights to stack are {} {} and {} {}; expected the same type, shape and kind of quantization", first.type,
        first.shape, input.type, input.shape);
    require_supported(
        !input.groups && input.zero_point == 0,
        "the weights to stack have zero_point={}{}; expected one scale for each tensor, and a zero point of 0",
        input.zero_point + input.shift, input.groups ? " and several scales" : "");
    shape[0] += input.shape[0];
    scales.resize(shape[0], input.scale);
    is_constant = is_constant && input.data();
    if (is_constant) contents.push_back(*input.data());
    ids.push_back(input.element == DataType::kI4 ? input.view(input.shape, std::identity()).id : input.id);
  }
  Value result(graph,
               is_constant ? graph.constant(first.tensor(shape), concatenate_contents(std::move(contents)))
                           : graph.concat(ids, 0),
               first);
  result.dequantized = first.dequantized;
  if (first.is_quantized()) {
    result.scale = 0;
    result.groups = {.scales = constant(graph, replace_at(Shape(shape.size(), 1), 0, shape[0]), scales).id,
                     .extents = replace_at(Shape(shape.size(), 0), 0, 1)};
  }
  return result;
}

}  // namespace tflare::tflite
