#include "graph/contents.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"
#include "expr/evaluate.h"

namespace tflare {
namespace {

/// Contents up to this size are materialized at once: the copy is cheap, and makes small reads faster.
constexpr int64_t kMaxMaterializedBytes = 1 << 16;

/// Copies `count` elements, `stride` apart from index `first` of `input`, to `output` from `output_index` on.
template <int kBits>
void copy_strided(const std::byte* input, int64_t first, int64_t stride, int64_t count, std::byte* output,
                  int64_t output_index) {
  constexpr int kBytes = kBits / 8;
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (kBytes == 0) {
      store_element(DataType::kI4, output, output_index + i, load_element(DataType::kI4, input, first + i * stride));
    } else {
      std::memcpy(output + (output_index + i) * kBytes, input + (first + i * stride) * kBytes, kBytes);
    }
  }
}

auto get_strided_copy_function(int bits) {
  switch (bits) {
    case 4: return &copy_strided<4>;
    case 8: return &copy_strided<8>;
    case 16: return &copy_strided<16>;
    case 32: return &copy_strided<32>;
    default: return &copy_strided<64>;
  }
}

}  // namespace

Contents::Contents(int64_t size, Generator generator)
    : size_(size), generator_(std::make_shared<const Generator>(std::move(generator))) {
  if (size <= kMaxMaterializedBytes) *this = materialize();
}

Bytes Contents::materialize() const {
  if (!generator_) return bytes_;
  std::vector<std::byte> materialized(size_);
  copy(0, materialized);
  return Bytes::from_vector(std::move(materialized));
}

const std::byte* Contents::get_range(int64_t offset, int64_t size, std::vector<std::byte>& scratch) const {
  if (!generator_) return bytes_.data() + offset;
  scratch.resize(size);
  copy(offset, scratch);
  return scratch.data();
}

void Contents::copy(int64_t offset, std::span<std::byte> destination) const {
  TFLARE_CHECK(offset >= 0 && offset + std::ssize(destination) <= size_);
  if (destination.empty()) return;
  generator_ ? (*generator_)(offset, destination)
             : void(std::memcpy(destination.data(), bytes_.data() + offset, destination.size()));
}

int64_t Contents::get_element(DataType type, int64_t index) const {
  std::vector<std::byte> scratch;
  const int bits = get_bit_width(type);
  return load_element(type, get_range(index * bits / 8, ceil_div(bits, 8), scratch), bits < 8 ? index % 2 : 0);
}

Contents transpose_contents(const Contents& contents, DataType type, const Shape& shape,
                            const std::vector<int>& permutation) {
  const Shape input_strides = compute_dense_strides(shape);
  Shape extents = {1};
  Shape strides = {0};
  for (const int axis : permutation) {
    if (shape[axis] == 1) continue;
    extents.push_back(shape[axis]);
    strides.push_back(input_strides[axis]);
  }
  const int bits = get_bit_width(type);
  // Every range covers whole elements, except for the padding nibble in the last byte of an int4 tensor.
  const auto generator = [=, source = contents.materialize(), count = count_elements(shape)](
                             int64_t offset, std::span<std::byte> destination) {
    destination.back() = {};
    const int64_t first = offset * 8 / bits;
    const int64_t end = std::min(first + std::ssize(destination) * 8 / bits, count);
    for (int64_t output_index = first; output_index < end;) {
      int64_t source_index = 0;
      for (int64_t axis = std::ssize(extents) - 1, remainder = output_index; axis > 0; remainder /= extents[axis--]) {
        source_index += remainder % extents[axis] * strides[axis];
      }
      const int64_t length = std::min(end - output_index, extents.back() - output_index % extents.back());
      get_strided_copy_function(bits)(source.data(), source_index, strides.back(), length, destination.data(),
                                      output_index - first);
      output_index += length;
    }
  };
  return {get_byte_size(type, shape), generator};
}

Contents concatenate_segments(
    int64_t count, int64_t length,
    std::function<void(int64_t segment, int64_t offset, std::span<std::byte> destination)> copy_segment) {
  return {count * length,
          [length, copy_segment = std::move(copy_segment)](int64_t offset, std::span<std::byte> destination) {
            while (!destination.empty()) {
              const int64_t size = std::min(std::ssize(destination), length - offset % length);
              copy_segment(offset / length, offset % length, destination.first(size));
              offset += size;
              destination = destination.subspan(size);
            }
          }};
}

Contents concatenate_contents(std::vector<Contents> inputs) {
  int64_t total_bytes = 0;
  for (const Contents& input : inputs) total_bytes += input.size();
  return {total_bytes, [inputs = std::move(inputs)](int64_t offset, std::span<std::byte> destination) {
            for (const Contents& input : inputs) {
              const int64_t skipped = std::min(offset, input.size());
              const int64_t size = std::min(std::ssize(destination), input.size() - skipped);
              input.copy(skipped, destination.first(size));
              offset -= skipped;
              destination = destination.subspan(size);
            }
          }};
}

}  // namespace tflare
