// MediaPipe's ops for cropping around landmarks. A transform is a row-major 4×4 matrix, applied to (x, y, 0, 1).
#include <algorithm>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/sort.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// A bilinear sample, with zeros around the image.
Expr sample_bilinear(const Value& image, const Coordinates& at, const Expr& x, const Expr& y) {
  const auto interpolate = [&](int axis, const Expr& position, const std::function<Expr(const Expr&)>& tap) {
    const Expr clamped = clamp(position, -2, image.shape[axis] + 1);
    const Expr floored = call(Op::kFloor, clamped);
    const Expr first = tap(cast(kI32, floored));
    return fma(tap(cast(kI32, floored) + 1) - first, clamped - floored, first);
  };
  return interpolate(1, y, [&](const Expr& row) {
    return interpolate(2, x, [&](const Expr& column) { return image.number({at[0], row, column, at[3]}); });
  });
}

void lower_resampler(OpContext& c) {
  const Value image = c.float_input(0, 4);
  const Value warp = c.float_input(1, 4);
  require_shape(warp, {image.shape[0], warp.shape[1], warp.shape[2], 2}, "warp");
  c.map_output(replace_at(warp.shape, 3, image.shape[3]), [&](const Coordinates& at) {
    return sample_bilinear(image, at, warp.number(replace_at(at, 3, 0)), warp.number(replace_at(at, 3, 1)));
  });
}

/// Input 1, as one matrix or one for each of `batch`.
class Transform {
 public:
  Transform(OpContext& c, int64_t batch) : matrices_(c.input(1)) {
    require(matrices_.is_float() && (matrices_.count() == 16 || matrices_.count() == 16 * batch),
            "input 1 is {} {}; expected one 4×4 float matrix, or batch_size={} of them", matrices_.type,
            matrices_.shape, batch);
    matrices_ = matrices_.reshape({matrices_.count() / 16, 4, 4});
  }

  Expr apply(const Expr& batch, const Expr& row, const Expr& x, const Expr& y, float translation = 1) const {
    const auto entry = [&](int column) { return matrices_.broadcast({batch, row, column}); };
    return entry(0) * x + entry(1) * y + entry(3) * translation;
  }

 private:
  Value matrices_;
};

void lower_transform_tensor(OpContext& c) {
  const Value image = c.float_input(0, 4);
  const Transform transform(c, image.shape[0]);
  const FlexMap options(c.op.custom_options);
  // Version 1 has one option for both sizes, and samples at the corners of pixels.
  const std::vector<int32_t> size = options.get_integers("output_size");
  const bool is_version_1 = size.size() == 2;
  const float pixel_center = is_version_1 ? 0.0F : 0.5F;
  const Shape shape = {image.shape[0], is_version_1 ? size[0] : options.get_integer("output_height"),
                       is_version_1 ? size[1] : options.get_integer("output_width"), image.shape[3]};
  c.map_output(shape, [&](const Coordinates& at) {
    const auto source = [&](int row) {
      return transform.apply(at[0], row, cast(kF32, at[2]) + pixel_center, cast(kF32, at[1]) + pixel_center) -
             pixel_center;
    };
    const Expr x = source(0);
    const Expr y = source(1);
    const Expr is_in_bounds = (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1);
    return select(is_in_bounds, sample_bilinear(image, at, x, y), 0);
  });
}

void lower_transform_landmarks(OpContext& c) {
  const Value x = c.input(0);
  require(x.is_float() && x.rank() >= 3, "landmarks is {} {}; expected a float tensor of rank 3 or more", x.type,
          x.shape);
  const Transform transform(c, x.shape[0]);
  const int last_axis = x.rank() - 1;
  // Only version 1, whose input has rank 4, has options.
  const FlexMap options(x.rank() == 4 ? c.op.custom_options : Bytes());
  const int64_t dimension_count = options.get_integer("dimensions", x.shape[last_axis]);
  require((dimension_count == 2 || dimension_count == 3) && x.shape[last_axis] % dimension_count == 0,
          "dimensions is {}; expected 2 or 3, and a divisor of the last extent of {}", dimension_count, x.shape);
  c.map_output(x.shape, [&](const Coordinates& at) {
    const Expr row = at[last_axis] % dimension_count;
    const auto coordinate = [&](int i) { return x.number(replace_at(at, last_axis, at[last_axis] - row + i)); };
    return select(row < 2, transform.apply(at[0], row, coordinate(0), coordinate(1), options.get_real("scale", 1)),
                  x.number(at));
  });
}

/// The transform from an upright crop to the bounding box of a subset of the landmarks, rotated so that two of them lie
/// at a target angle.
void lower_landmarks_to_transform_matrix(OpContext& c) {
  const Value input = c.input(0);
  require(input.is_float() && input.count() % 3 == 0, "landmarks is {} {}; expected triples of floats", input.type,
          input.shape);
  const Value points = input.reshape({input.count() / 3, 3});
  const FlexMap options(c.op.custom_options);
  const auto check_landmark_index = [&](int64_t index) {
    require(index >= 0 && index < points.shape[0], "landmark index is {}; expected a value in [0, {})", index,
            points.shape[0]);
    return index;
  };
  const std::vector<int32_t> subset_indices = options.get_integers("subset_idxs");
  require(!subset_indices.empty(), "option subset_idxs is missing or empty; expected at least one index");
  std::for_each(subset_indices.begin(), subset_indices.end(), check_landmark_index);
  const Value subset = constant(c.graph, {std::ssize(subset_indices)}, subset_indices);
  const auto read_coordinate = [&](const Expr& i, int axis) {
    return points.number({i, axis}) * options.get_real("multiplier", 1);
  };

  const auto get_direction = [&](int axis) {
    return read_coordinate(check_landmark_index(options.get_integer("right_rotation_idx")), axis) -
           read_coordinate(check_landmark_index(options.get_integer("left_rotation_idx")), axis);
  };
  const Expr angle =
      options.get_real("target_rotation_radians", 0) - Expr::make(Op::kAtan2, {get_direction(1), get_direction(0)});
  const Expr cos = call(Op::kCos, angle);
  const Expr sin = call(Op::kSin, angle);
  // The largest x, y, -x and -y of the rotated landmarks.
  const Value bounds =
      compute(c.graph, {2, 2}, ReduceOp::kMax, subset.shape, [&](const Coordinates& at, const Coordinates& over) {
        const Expr x = read_coordinate(subset.stored(over), 0);
        const Expr y = read_coordinate(subset.stored(over), 1);
        return to_sort_key(select(equal(at[1], 0), cos * x - sin * y, sin * x + cos * y) *
                           select(equal(at[0], 0), 1.0F, -1.0F));
      });

  std::vector<Expr> scale;
  std::vector<Expr> corner;
  for (const auto& [scale_key, size_key] :
       {std::pair("scale_x", "output_width"), std::pair("scale_y", "output_height")}) {
    const Expr high = sort_key_to_float(bounds.stored({0, std::ssize(scale)}));
    const Expr low = -sort_key_to_float(bounds.stored({1, std::ssize(scale)}));
    const Expr extent = (high - low) * options.get_real(scale_key);
    scale.push_back(extent / options.get_real(size_key));
    corner.push_back((high + low - extent) * 0.5F);
  }
  c.map_output({1, 4, 4}, [&](const Coordinates& at) {
    // A row of the inverse rotation, times a column of the scale and translation.
    const Expr x_coefficient = select(equal(at[1], 0), cos, -sin);
    const Expr y_coefficient = select(equal(at[1], 0), sin, cos);
    const auto column = [&](int axis) {
      return select(equal(at[2], axis), scale[axis], select(equal(at[2], 3), corner[axis], 0));
    };
    return select(at[1] < 2, x_coefficient * column(0) + y_coefficient * column(1), cast(kF32, equal(at[1], at[2])));
  });
}

}  // namespace

OpRows get_image_warp_ops() {
  return {
      {"Resampler", lower_resampler},
      {"TransformTensor", lower_transform_tensor},
      {"TransformTensorBilinear", lower_transform_tensor},
      {"TransformLandmarks", lower_transform_landmarks},
      {"Landmarks2TransformMatrix", lower_landmarks_to_transform_matrix, "Only version 2 is supported."},
  };
}

}  // namespace tflare::tflite
