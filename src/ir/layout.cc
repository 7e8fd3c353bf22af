#include "ir/layout.h"

#include <algorithm>

namespace tflare {

Layout Layout::dense(DataType element, const Shape& shape, int32_t zero) {
  return {element, shape, compute_dense_strides(shape), 0, zero};
}

Layout Layout::padded(DataType element, Shape shape, int32_t zero) {
  shape.back() = round_up(shape.back(), get_vector_width(element));
  return dense(element, shape, zero);
}

Layout Layout::bank_padded(DataType element, const Shape& shape, int32_t zero) {
  Shape padded_shape = shape;
  if (shape.back() % (2 * get_vector_width(element)) == 0) padded_shape.back() += get_vector_width(element);
  return {element, shape, compute_dense_strides(padded_shape), 0, zero};
}

Layout Layout::planar(DataType element, const Shape& shape, int64_t tail_positions, int64_t skew) {
  Shape plane_shape = shape;
  plane_shape.back() = get_vector_width(element);
  const int64_t vectors = count_elements(plane_shape) / plane_shape.back() + tail_positions;
  return {element, shape, compute_dense_strides(plane_shape),
          0,       0,     (vectors + floor_mod(skew - vectors, 2 * skew)) * plane_shape.back()};
}

int64_t Layout::bytes() const {
  return get_byte_size(
      element, {offset + (plane > 0 ? extents.back() / get_vector_width(element) * plane : extents[0] * strides[0])});
}

bool Layout::is_dense() const {
  const Shape dense = compute_dense_strides(extents);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

bool Layout::has_vector_rows() const {
  const auto is_vector_multiple = [&](int64_t count) { return count % get_vector_width(element) == 0; };
  return strides.back() == 1 && is_vector_multiple(offset) && is_vector_multiple(extents.back()) &&
         std::all_of(strides.begin(), strides.end() - 1, is_vector_multiple);
}

}  // namespace tflare
