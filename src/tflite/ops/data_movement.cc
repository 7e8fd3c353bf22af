// Data movement ops: each output element is an input element, at coordinates that do not depend on its value.
#include <algorithm>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"
#include "tflite/ops/rearrange.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

/// Input `i` holds a pair for each of `axis_count` axes: the padding or crop before it, and after it.
Shape read_paddings(OpContext& c, int i, int64_t axis_count) {
  Shape pairs = c.integers(i, 2 * axis_count);
  require(std::all_of(pairs.begin(), pairs.end(), [](int64_t size) { return size >= 0; }),
          "the paddings or crops in input {} are {}; expected values of at least 0", i, pairs);
  return pairs;
}

void lower_pad(OpContext& c) {
  const Value x = c.input(0);
  const Shape pads = read_paddings(c, 1, x.rank());
  const bool is_mirror_pad = c.op.code == Builtin::MIRROR_PAD;
  const int symmetric_offset = c.options<MirrorPadOptions>().mode == MirrorPadMode::kSymmetric ? 1 : 0;
  Shape shape = x.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t max_padding = std::max(pads[2 * axis], pads[2 * axis + 1]);
    require(!is_mirror_pad || max_padding == 0 || max_padding < shape[axis] + symmetric_offset,
            "the mirror padding of axis {} is {}; expected less than {} for the shape {}", axis, max_padding,
            shape[axis] + symmetric_offset, x.shape);
    shape[axis] += pads[2 * axis] + pads[2 * axis + 1];
  }
  const Expr zero_point = cast(x.element, x.zero_point);
  const Expr fill_value =
      !is_mirror_pad && c.has_input(2) ? reinterpret(c.input(2).reshape({}), x).stored({}) : zero_point;
  c.set_output(shape == x.shape ? x : x.map(shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Expr inner = at[axis] - pads[2 * axis];
      const int64_t last = x.shape[axis] - 1;
      at[axis] = is_mirror_pad
                     ? clamp(min(max(inner, -symmetric_offset - inner), 2 * last + symmetric_offset - inner), 0, last)
                     : inner;
    }
    return fill_value.same(zero_point) ? x.stored(at) : select(within(at, x.shape), x.stored(at), fill_value);
  }));
}

void lower_transpose(OpContext& c) {
  const Value x = c.input(0);
  std::vector<int> permutation;
  for (const int64_t axis : c.integers(1, x.rank())) {
    const int resolved = resolve_axis(axis, x.rank());
    require(!std::ranges::contains(permutation, resolved),
            "perm contains axis {} twice; expected a permutation of {} axes", resolved, x.rank());
    permutation.push_back(resolved);
  }
  c.set_output(transpose(x, permutation));
}

void lower_tile(OpContext& c) {
  const Value x = c.input(0);
  Shape shape = c.integers(1, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] *= x.shape[axis];
  c.set_output(x.view(shape, [&](Coordinates at) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = at[axis] % x.shape[axis];
    return at;
  }));
}

void lower_broadcast_to(OpContext& c) {
  const Value x = c.input(0);
  const Shape shape = c.integers(1);
  require(broadcast_shapes(x.shape, shape) == shape, "input 0 has shape {}; expected a shape that broadcasts to {}",
          x.shape, shape);
  c.set_output(x.view(shape, [&](const Coordinates& at) { return broadcast_coordinates(at, x.shape); }));
}

void lower_reverse(OpContext& c) {
  const Value x = c.input(0);
  const Shape reversed_axes = c.integers(1);
  c.set_output(x.view(x.shape, [&](const Coordinates& at) {
    Coordinates source = at;
    for (const int64_t signed_axis : reversed_axes) {
      const int axis = resolve_axis(signed_axis, x.rank());
      source[axis] = x.shape[axis] - 1 - at[axis];
    }
    return source;
  }));
}

void lower_reverse_sequence(OpContext& c) {
  const Value x = c.input(0);
  const Value lengths = c.input(1);
  const int axis = resolve_axis(c.options<ReverseSequenceOptions>().seq_dim, x.rank());
  const int batch_axis = resolve_axis(c.options<ReverseSequenceOptions>().batch_dim, x.rank());
  require(axis != batch_axis, "seq_dim and batch_dim are both {}; expected different axes", axis);
  require_shape(lengths, {x.shape[batch_axis]}, "seq_lengths");
  assert_elements(c, lengths, format("sequence lengths must be at most {}", x.shape[axis]),
                  [&](const Expr& length, const Coordinates&) { return length <= x.shape[axis]; });
  c.set_output(x.view(x.shape, [&](const Coordinates& at) {
    const Expr length = lengths.index({at[batch_axis]});
    return replace_at(at, axis, select(at[axis] < length, length - 1 - at[axis], at[axis]));
  }));
}

void lower_space_to_depth(OpContext& c) {
  const Value x = c.input(0, 4);
  const int64_t block_size = c.options<SpaceToDepthOptions>().block_size;
  require(block_size > 0 && x.shape[1] % block_size == 0 && x.shape[2] % block_size == 0,
          "block_size is {}; expected a positive divisor of the height and width of {}", block_size, x.shape);
  const Shape channel_shape = {block_size, block_size, x.shape[3]};
  c.set_output(x.view({x.shape[0], x.shape[1] / block_size, x.shape[2] / block_size, count_elements(channel_shape)},
                      [&](const Coordinates& at) {
                        const Coordinates inner = unflatten(at[3], channel_shape);
                        return Coordinates{at[0], at[1] * block_size + inner[0], at[2] * block_size + inner[1],
                                           inner[2]};
                      }));
}

void lower_depth_to_space(OpContext& c, int64_t block_size) {
  const Value x = c.input(0, 4);
  require(block_size > 0 && x.shape[3] % (block_size * block_size) == 0,
          "block_size is {}; expected a positive value whose square divides input_channels={}", block_size, x.shape[3]);
  const Shape channel_shape = {block_size, block_size, x.shape[3] / (block_size * block_size)};
  c.set_output(x.view({x.shape[0], x.shape[1] * block_size, x.shape[2] * block_size, channel_shape[2]},
                      [&](const Coordinates& at) {
                        return Coordinates{at[0], at[1] / block_size, at[2] / block_size,
                                           flatten({at[1] % block_size, at[2] % block_size, at[3]}, channel_shape)};
                      }));
}

void lower_pixel_shuffle(OpContext& c) {
  lower_depth_to_space(c, FlexMap(c.op.custom_options).get_integer("block_size"));
}

Shape read_block_shape(OpContext& c, const Value& x) {
  Shape block_shape = c.integers(1);
  require(std::ssize(block_shape) < x.rank() &&
              std::all_of(block_shape.begin(), block_shape.end(), [](int64_t size) { return size > 0; }),
          "block_shape is {}; expected positive extents, fewer than the rank of {}", block_shape, x.shape);
  return block_shape;
}

void lower_space_to_batch(OpContext& c) {
  const Value x = c.input(0);
  const Shape block_shape = read_block_shape(c, x);
  const Shape pads = read_paddings(c, 2, std::ssize(block_shape));
  const Shape batch_shape = concat(block_shape, {x.shape[0]});
  Shape shape = replace_at(x.shape, 0, count_elements(batch_shape));
  for (size_t axis = 0; axis < block_shape.size(); ++axis) {
    const int64_t padded = x.shape[axis + 1] + pads[2 * axis] + pads[2 * axis + 1];
    require(padded % block_shape[axis] == 0,
            "the padded extent of axis {} is {}; expected a multiple of block_shape[{}]={}", axis + 1, padded, axis,
            block_shape[axis]);
    shape[axis + 1] = padded / block_shape[axis];
  }
  c.set_output(x.view(shape, [&](Coordinates at) {
    const Coordinates inner = unflatten(at[0], batch_shape);
    for (size_t axis = 0; axis < block_shape.size(); ++axis)
      at[axis + 1] = at[axis + 1] * block_shape[axis] + inner[axis] - pads[2 * axis];
    return replace_at(at, 0, inner.back());
  }));
}

void lower_batch_to_space(OpContext& c) {
  const Value x = c.input(0);
  const Shape block_shape = read_block_shape(c, x);
  const Shape crops = read_paddings(c, 2, std::ssize(block_shape));
  require(x.shape[0] % count_elements(block_shape) == 0,
          "the batch size is {}; expected a multiple of the product of block_shape={}", x.shape[0], block_shape);
  Shape shape = replace_at(x.shape, 0, x.shape[0] / count_elements(block_shape));
  for (size_t axis = 0; axis < block_shape.size(); ++axis)
    shape[axis + 1] = shape[axis + 1] * block_shape[axis] - crops[2 * axis] - crops[2 * axis + 1];
  c.set_output(x.view(shape, [&](Coordinates at) {
    Coordinates inner;
    for (size_t axis = 0; axis < block_shape.size(); ++axis) {
      const Expr position = at[axis + 1] + crops[2 * axis];
      inner.push_back(position % block_shape[axis]);
      at[axis + 1] = position / block_shape[axis];
    }
    return replace_at(at, 0, flatten(inner, block_shape) * shape[0] + at[0]);
  }));
}

}  // namespace

OpRows get_data_movement_ops() {
  using enum Builtin;
  return {
      {PAD, lower_pad},
      {PADV2, lower_pad},
      {MIRROR_PAD, lower_pad},
      {TRANSPOSE, lower_transpose},
      {TILE, lower_tile},
      {BROADCAST_TO, lower_broadcast_to},
      {REVERSE_V2, lower_reverse},
      {REVERSE_SEQUENCE, lower_reverse_sequence},
      {SPACE_TO_DEPTH, lower_space_to_depth},
      {DEPTH_TO_SPACE, [](OpContext& c) { lower_depth_to_space(c, c.options<DepthToSpaceOptions>().block_size); }},
      {"custom_call.PixelShuffle", lower_pixel_shuffle},
      {"custom_call.pixel_shuffle", lower_pixel_shuffle},
      {SPACE_TO_BATCH_ND, lower_space_to_batch},
      {BATCH_TO_SPACE_ND, lower_batch_to_space},
  };
}

}  // namespace tflare::tflite
