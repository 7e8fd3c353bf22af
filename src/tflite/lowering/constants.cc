#include "tflite/lowering/constants.h"

#include <algorithm>
#include <numeric>

#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

/// Converts a sparse tensor to a dense one. Its levels are its axes, counted in blocks, and then the axes of a block.
class Densifier {
 public:
  Densifier(const Tensor& tensor, const Sparsity& sparsity, size_t element_size)
      : values_(tensor.data), levels_(sparsity.levels), element_size_(element_size) {
    const std::vector<int32_t>& order = sparsity.traversal_order;
    const size_t rank = tensor.shape.size();
    std::vector<int32_t> all_axes(rank + sparsity.block_map.size());
    std::iota(all_axes.begin(), all_axes.end(), 0);
    require(all_axes.size() <= size_t{2} * kMaxRank && levels_.size() == order.size() &&
                std::is_permutation(order.begin(), order.end(), all_axes.begin(), all_axes.end()),
            "a sparse tensor has traversal_order={} and {} levels; expected a permutation of its {} axes (at most {}), "
            "and one level for each",
            Shape(std::from_range, order), levels_.size(), all_axes.size(), 2 * kMaxRank);

    Shape extents = tensor.shape;
    Shape strides = compute_dense_strides(extents);
    for (size_t block = 0; block < sparsity.block_map.size(); ++block) {
      const size_t axis = sparsity.block_map[block];
      const int64_t size = levels_[std::find(order.begin(), order.end(), rank + block) - order.begin()].dense_size;
      require(axis < rank && size > 0 && extents[axis] % size == 0,
              "a sparse tensor has block size {} on axis {}; expected a positive divisor of an extent of {}", size,
              sparsity.block_map[block], tensor.shape);
      extents.push_back(size);
      strides.push_back(strides[axis]);
      extents[axis] /= size;
      strides[axis] *= size;
    }
    for (const int32_t axis : order) {
      extents_.push_back(extents[axis]);
      strides_.push_back(strides[axis]);
    }
    dense_.resize(count_elements(tensor.shape) * element_size_);
  }

  Bytes densify() && {
    if (!dense_.empty()) visit_level(0, 0, 0);
    return Bytes::from_vector(std::move(dense_));
  }

 private:
  /// `entry` indexes the entries of the parent level; after the last level, it indexes the values.
  void visit_level(size_t level_index, size_t entry, int64_t offset) {
    if (level_index == levels_.size()) {
      require((entry + 1) * element_size_ <= values_.size(),
              "a sparse tensor has {} bytes of data; expected at least {}", values_.size(),
              (entry + 1) * element_size_);
      std::memcpy(&dense_[offset * element_size_], values_.data() + entry * element_size_, element_size_);
      return;
    }
    const Sparsity::Level& level = levels_[level_index];
    if (level.dense) {
      for (int64_t i = 0; i < extents_[level_index]; ++i) {
        visit_level(level_index + 1, entry * extents_[level_index] + i, offset + i * strides_[level_index]);
      }
      return;
    }
    require(entry + 1 < level.segments.size(), "sparse level {} has {} array_segments; expected at least {}",
            level_index, level.segments.size(), entry + 2);
    require(level.segments[entry] >= 0 && level.segments[entry + 1] <= std::ssize(level.indices) &&
                level.segments[entry + 1] <= level.segments[entry] + extents_[level_index],
            "sparse level {} has the segment [{}, {}); expected at most {} entries within [0, {})", level_index,
            level.segments[entry], level.segments[entry + 1], extents_[level_index], level.indices.size());
    for (int32_t i = level.segments[entry]; i < level.segments[entry + 1]; ++i) {
      require(level.indices[i] >= 0 && level.indices[i] < extents_[level_index],
              "sparse level {} has array_indices[{}]={}; expected a value in [0, {})", level_index, i, level.indices[i],
              extents_[level_index]);
      visit_level(level_index + 1, i, offset + level.indices[i] * strides_[level_index]);
    }
  }

  const Bytes& values_;
  const std::vector<Sparsity::Level>& levels_;
  size_t element_size_;
  Shape extents_;
  Shape strides_;
  std::vector<std::byte> dense_;
};

/// Expands each byte of `data` to `kExpansion` bytes, of which byte `i` is `transform(byte, i)`.
template <int kExpansion, typename Transform>
Contents transform_bytes(const Bytes& data, int64_t size, Transform transform) {
  return {size, [data, transform](int64_t offset, std::span<std::byte> destination) {
            const auto* source = reinterpret_cast<const uint8_t*>(data.data());
            for (std::byte& output_byte : destination) {
              output_byte = static_cast<std::byte>(transform(source[offset / kExpansion], offset % kExpansion));
              ++offset;
            }
          }};
}

/// The first `size` bytes of the tensor's stored form, from its raw `data`.
Contents to_stored_form(const Bytes& data, int64_t size, const Encoding& encoding) {
  if (encoding.type == ElementType::kInt2) {
    return transform_bytes<2>(data, size, [](unsigned bits, int64_t nibble_index) {
      const unsigned pair = bits >> (nibble_index * 4);
      const unsigned spread = (pair & 3) | (pair & 12) << 2;
      return spread | (spread & 0x22) * 6;  // Sign-extends both values.
    });
  }
  if (encoding.shift != 0) {
    const unsigned sign_bits = encoding.element == DataType::kI4 ? 0x88 : 0x80;
    return transform_bytes<1>(data, size, [sign_bits](unsigned bits, int64_t) { return bits ^ sign_bits; });
  }
  if (encoding.element != DataType::kBool) return data.slice(0, size);
  return transform_bytes<1>(data, size, [](unsigned bits, int64_t) { return bits != 0; });
}

GroupQuantization load_channel_quantization(Graph& graph, const Quantization& quantization, const Shape& shape,
                                            int32_t shift) {
  const auto scale_count = std::ssize(quantization.scales);
  // A vector's `quantization.axis` may refer to the weights that it belongs to.
  const int axis = shape.size() == 1 ? 0 : resolve_axis(quantization.axis, static_cast<int>(shape.size()));
  require(shape[axis] == scale_count, "a tensor has {} scales; expected channel_count={}", scale_count, shape[axis]);
  const Shape groups_shape = replace_at(Shape(shape.size(), 1), axis, scale_count);
  GroupQuantization groups{.scales = constant(graph, groups_shape, quantization.scales).id,
                           .extents = replace_at(Shape(shape.size(), 0), axis, 1)};

  const std::vector<int64_t>& raw_zero_points = quantization.zero_points;
  require(raw_zero_points.size() <= 1 || std::ssize(raw_zero_points) == scale_count,
          "a tensor has {} zero points; expected at most 1, or channel_count={}", raw_zero_points.size(), scale_count);
  std::vector<int32_t> zero_points(scale_count, -shift);
  for (int64_t i = 0; i < scale_count && !raw_zero_points.empty(); ++i) {
    const int64_t raw_zero_point = raw_zero_points[i % raw_zero_points.size()];
    require(raw_zero_point >= INT16_MIN && raw_zero_point <= INT16_MAX,
            "zero_point is {}; expected a value in the int16 range", raw_zero_point);
    zero_points[i] += static_cast<int32_t>(raw_zero_point);
  }
  if (std::count(zero_points.begin(), zero_points.end(), 0) < scale_count)
    groups.zero_points = constant(graph, groups_shape, zero_points).id;
  return groups;
}

/// The extent of one block along each axis of a tensor of `shape`. 0 stands for the whole axis.
Shape get_block_shape(const Quantization::Blocks& blocks, const Shape& shape) {
  if (!blocks.shape.empty()) {
    require(blocks.shape.size() == shape.size() && std::ranges::min(blocks.shape) > 0,
            "block_shape is {}; expected one positive extent for each axis of {}", blocks.shape, shape);
    return blocks.shape;
  }
  require(!shape.empty() && blocks.size >= (blocks.axes ? 0 : 1),
          "block_size={} is invalid for the shape {}; expected at least {}, and rank 1 or more", blocks.size, shape,
          blocks.axes ? 0 : 1);
  Shape block_shape(shape.size(), blocks.axes ? 0 : 1);
  if (blocks.axes) {
    require(!blocks.axes->empty(), "quantized_dimensions is empty; expected at least one axis");
    for (const int64_t axis : *blocks.axes) {
      require(axis >= 0 && axis < std::ssize(shape) && block_shape[axis] == 0,
              "quantized_dimensions is {}; expected distinct axes of {}", *blocks.axes, shape);
      block_shape[axis] = 1;
    }
  }
  if (blocks.size > 0) block_shape.back() = blocks.size;
  return block_shape;
}

/// Loads the scales or zero points of a grid of `block_counts` blocks. The result broadcasts to that grid.
Value load_block_parameters(Graph& graph, const Subgraph& subgraph, int index, const Shape& block_counts,
                            const Quantization::Blocks& blocks, std::string_view role) {
  require(index >= 0 && index < std::ssize(subgraph.tensors),
          "the {} are tensor {}, which does not exist; expected an index in [0, {})", role, index,
          subgraph.tensors.size());
  const Tensor& tensor = subgraph.tensors[index];
  require(!tensor.quantization.blocks, "the {} in tensor {} are themselves blockwise quantized", role, index);
  require_supported(!tensor.data.empty() || tensor.is_external || count_elements(tensor.shape) == 0,
                    "the {} in tensor {} are not constant", role, index);
  const Value values = load_constant(graph, subgraph, index);
  const auto broadcasts = [](int64_t extent, int64_t count) { return extent == count || extent == 1; };
  if (std::ranges::equal(values.shape, block_counts, broadcasts)) return values;
  if (values.count() == 1) return values.reshape(Shape(block_counts.size(), 1));

  // The tensor may also be flat, or omit the axes with one block. With `block_size` alone, the CPU ignores its shape.
  const auto squeeze = [](Shape extents) {
    std::erase(extents, 1);
    return extents;
  };
  const bool is_flat = values.rank() == 1 || (blocks.shape.empty() && !blocks.axes);
  require(is_flat ? values.count() == count_elements(block_counts) : squeeze(values.shape) == squeeze(block_counts),
          "the {} have shape {}; expected a shape that broadcasts to {}", role, values.shape, block_counts);
  return values.reshape(block_counts);
}

GroupQuantization load_block_quantization(Graph& graph, const Subgraph& subgraph, const Quantization::Blocks& blocks,
                                          const Shape& shape, int32_t shift) {
  Shape extents = get_block_shape(blocks, shape);
  Shape block_counts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    block_counts.push_back(extents[axis] == 0 ? 1 : ceil_div(shape[axis], extents[axis]));
  }
  Value scales = load_block_parameters(graph, subgraph, blocks.scales, block_counts, blocks, "scales");
  require_supported(scales.is_float(), "block scales of type {} are not supported", scales.type);

  std::optional<TensorId> zero_points;
  if (blocks.zero_points >= 0) {
    const Value raw_zero_points =
        load_block_parameters(graph, subgraph, blocks.zero_points, block_counts, blocks, "zero points");
    require_supported(!raw_zero_points.is_float(), "block zero points of type {} are not supported",
                      raw_zero_points.type);
    const Shape common_shape = broadcast_shapes(scales.shape, raw_zero_points.shape);
    if (common_shape != scales.shape) {
      scales =
          scales.view(common_shape, [&](const Coordinates& at) { return broadcast_coordinates(at, scales.shape); });
    }
    const auto stored_zero = [&](const Coordinates& at) {
      return raw_zero_points.index(broadcast_coordinates(at, raw_zero_points.shape)) - shift;
    };
    zero_points = compute(graph, common_shape, stored_zero).id;
  } else if (shift != 0) {
    zero_points = constant(graph, scales.shape, std::vector<int32_t>(scales.count(), -shift)).id;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (scales.shape[axis] == 1 && shape[axis] != 1) extents[axis] = 0;
  }
  return {.scales = scales.id, .zero_points = zero_points, .extents = extents};
}

}  // namespace

Value load_constant(Graph& graph, const Subgraph& subgraph, int index) {
  const Tensor& tensor = subgraph.tensors[index];
  require_supported(!tensor.is_external, "tensor {} has an external buffer; expected its data in the model file",
                    index);
  const Encoding encoding = Encoding::from_tensor(tensor);
  const int64_t size = get_byte_size(encoding.element, tensor.shape);
  require_supported(size <= kMaxTensorBytes, "tensor {} has {} bytes, which is over the limit of 2 GiB", index, size);

  Bytes data = tensor.data;
  if (tensor.sparsity) {
    require_supported(encoding.element != DataType::kI4, "sparse {} tensors are not supported", tensor.type);
    data = Densifier(tensor, *tensor.sparsity, get_bit_width(encoding.element) / 8).densify();
  }
  const int64_t expected_size = tensor.type == ElementType::kInt2 ? ceil_div(size, 2) : size;
  require(std::ssize(data) >= expected_size, "tensor {} has {} bytes of data; expected at least {}", index, data.size(),
          expected_size);

  Value value(
      graph,
      graph.constant({encoding.element, tensor.shape, encoding.zero_point}, to_stored_form(data, size, encoding)),
      encoding);
  value.groups = load_groups(graph, subgraph, index, tensor.shape);
  return value;
}

std::optional<GroupQuantization> load_groups(Graph& graph, const Subgraph& subgraph, int index, const Shape& shape) {
  const Tensor& tensor = subgraph.tensors[index];
  const Quantization& quantization = tensor.quantization;
  const Encoding encoding = Encoding::from_tensor(tensor);
  if (get_bit_width(encoding.element) > 16 || encoding.is_float() || encoding.element == DataType::kBool) return {};
  if (quantization.blocks) return load_block_quantization(graph, subgraph, *quantization.blocks, shape, encoding.shift);
  if (quantization.scales.size() > 1) return load_channel_quantization(graph, quantization, shape, encoding.shift);
  return {};
}

}  // namespace tflare::tflite
