// Reads FlatBuffers tables by field id, with no generated code. Each access is verified as it is made.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace tflare::tflite {

/// A table, or an absent one, all of whose fields are absent. Accessing corrupt data throws kInvalidModel.
class FlatTable {
 public:
  FlatTable() = default;

  /// Whether bytes 4 to 7 are `identifier`.
  static bool has_identifier(const Bytes& buffer, std::string_view identifier);
  /// The root of `buffer`, which may have trailing bytes. `description` names it in errors, as in "the model".
  static FlatTable get_root(Bytes buffer, std::string description);
  /// A table inside a buffer of unknown size, so that nothing can be verified. A null `table` is an absent one.
  static FlatTable from_trusted_pointer(const void* table);

  bool has(int field) const { return find_field(field, 1) != nullptr; }
  /// The lowest id from `first_field` on whose field is present.
  std::optional<int> find_field_from(int first_field) const;

  /// A number or an enum, of exactly the schema's width.
  template <typename T>
  T scalar(int field, T default_value = {}) const {
    const std::byte* address = find_field(field, sizeof(T));
    return address ? load_unaligned<T>(address) : default_value;
  }
  bool flag(int field, bool default_value = false) const { return scalar<uint8_t>(field, default_value ? 1 : 0) != 0; }

  template <typename T>
  std::vector<T> vector(int field) const {
    const std::span<const std::byte> view = get_vector_bytes(field, sizeof(T));
    charge_read_budget(view.size());
    std::vector<T> values(view.size() / sizeof(T));
    if (!view.empty()) std::memcpy(values.data(), view.data(), view.size());
    return values;
  }
  /// A vector of bytes, not copied.
  Bytes bytes(int field) const;
  std::string string(int field) const;
  FlatTable table(int field) const;
  std::vector<FlatTable> tables(int field) const;

 private:
  struct Buffer;

  FlatTable(std::shared_ptr<Buffer> buffer, const std::byte* table);
  const std::byte* find_field(int field, size_t size) const;
  /// Returns the target of the offset stored at `address`.
  const std::byte* follow_offset(const std::byte* address) const;
  std::span<const std::byte> get_vector_bytes(int field, size_t element_size) const;
  /// Limits the total of copied `bytes`, since a small file can refer to one long vector many times.
  void charge_read_budget(size_t bytes) const;

  std::shared_ptr<Buffer> buffer_;
  const std::byte* table_ = nullptr;
};

}  // namespace tflare::tflite
