// Binary serialization of plain data, valid for one build of tflare on one machine: it has no tags and no byte order.
//
// Numbers, enums, structs without padding, strings, vectors and Bytes are supported as they are. Any other struct needs
// one function in namespace tflare, which serves both reading and writing. A structured binding makes it fail to
// compile when a field is added:
//
//     void visit_fields(auto& archive, Is<Pair> auto& pair) { auto& [first, second] = pair; archive(first, second); }
#pragma once

#include <concepts>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/hash.h"

namespace tflare {

template <typename T, typename Unqualified>
concept Is = std::same_as<std::remove_const_t<T>, Unqualified>;

template <typename T>
concept Sequence = requires(T sequence) { sequence.begin(); };

/// Types that are serialized with memcpy. Views are excluded: they have no padding either, but hold a pointer.
template <typename T>
concept RawBytes = std::is_floating_point_v<T> || (std::has_unique_object_representations_v<T> && !Sequence<T>);

class ArchiveWriter {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (write_value(values), ...);
  }
  void append(std::span<const std::byte> bytes) { bytes_.append_range(bytes); }

  std::vector<std::byte>& bytes() { return bytes_; }
  Hash hash() const { return hash_bytes(bytes_.data(), bytes_.size()); }

 private:
  template <typename T>
  void write_value(const T& value) {
    if constexpr (RawBytes<T>) {
      append(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (Is<T, Bytes>) {
      write_value(uint64_t{value.size()});
      append(value.span());
    } else if constexpr (Sequence<T>) {
      write_value(uint64_t{value.size()});
      for (const auto& element : value) write_value(element);
    } else {
      visit_fields(*this, value);
    }
  }

  std::vector<std::byte> bytes_;
};

template <typename... T>
Hash hash_values(const T&... values) {
  ArchiveWriter writer;
  writer(values...);
  return writer.hash();
}

/// Throws kInvalidModel when it reads past the end. The Bytes values that it returns alias its input.
class ArchiveReader {
 public:
  explicit ArchiveReader(Bytes bytes) : remaining_(std::move(bytes)) {}

  template <typename... T>
  void operator()(T&... values) {
    (read_value(values), ...);
  }
  Bytes take(uint64_t size) {
    require_bytes(size);
    return std::exchange(remaining_, remaining_.slice(size, remaining_.size() - size)).slice(0, size);
  }
  const Bytes& rest() const { return remaining_; }

 private:
  void require_bytes(uint64_t size) const {
    if (size > remaining_.size()) {
      fail(ErrorKind::kInvalidModel, "the serialized data is truncated: expected {} more bytes, but {} remain", size,
           remaining_.size());
    }
  }

  template <typename T>
  void read_value(T& value) {
    uint64_t size = 0;
    if constexpr (Is<T, bool>) {
      value = *take(1).data() != std::byte{0};
    } else if constexpr (RawBytes<T>) {
      value = load_unaligned<T>(take(sizeof value).data());
    } else if constexpr (Is<T, Bytes>) {
      read_value(size);
      value = take(size);
    } else if constexpr (Sequence<T>) {
      read_value(size);
      require_bytes(size);
      value.resize(size);
      for (auto& element : value) read_value(element);
    } else {
      visit_fields(*this, value);
    }
  }

  Bytes remaining_;
};

}  // namespace tflare
