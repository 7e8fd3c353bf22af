#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tflare {

/// A 128-bit content hash. Equal hashes are taken to mean equal content.
struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Hash&) const = default;
  std::string to_hex() const;
};

Hash hash_bytes(const void* data, size_t size);
inline Hash hash_text(std::string_view text) { return hash_bytes(text.data(), text.size()); }

}  // namespace tflare

template <>
struct std::hash<tflare::Hash> {
  size_t operator()(const tflare::Hash& hash) const noexcept { return hash.low; }
};
