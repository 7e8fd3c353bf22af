// The bytes of a constant. Rearranged copies of large weights are not stored: each range is generated lazily from the
// model file when it is packed for the device. This keeps peak host memory near the file size.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "tflare/types.h"

namespace tflare {

/// Immutable, cheap to copy and thread-safe.
class Contents {
 public:
  using Generator = std::function<void(int64_t offset, std::span<std::byte> destination)>;

  // NOLINTNEXTLINE(google-explicit-constructor)
  Contents(Bytes bytes) : size_(std::ssize(bytes)), bytes_(std::move(bytes)) {}
  /// Lazy contents: `generator` writes any range of the `size` bytes. Small contents are materialized at once.
  Contents(int64_t size, Generator generator);

  int64_t size() const { return size_; }
  /// `materialize` and `get_range` copy only if the contents are lazy. `get_range` then copies to `scratch`.
  Bytes materialize() const;
  const std::byte* get_range(int64_t offset, int64_t size, std::vector<std::byte>& scratch) const;
  void copy(int64_t offset, std::span<std::byte> destination) const;
  /// Returns element `index` as a Scalar.
  int64_t get_element(DataType type, int64_t index) const;

 private:
  int64_t size_;
  Bytes bytes_;
  std::shared_ptr<const Generator> generator_;
};

/// Transposes a dense tensor. Axis `i` of the result is axis `permutation[i]` of the input.
Contents transpose_contents(const Contents& contents, DataType type, const Shape& shape,
                            const std::vector<int>& permutation);

/// Concatenates `count` segments of `length` bytes. `copy_segment` fills `destination` from `offset` in one segment.
Contents concatenate_segments(
    int64_t count, int64_t length,
    std::function<void(int64_t segment, int64_t offset, std::span<std::byte> destination)> copy_segment);

Contents concatenate_contents(std::vector<Contents> inputs);

}  // namespace tflare
