// The options of a custom op, in the FlexBuffer map that converters write.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace tflare::tflite {

/// Corrupt data, and a value of the wrong type, throw kInvalidModel. Empty `options` are an empty map.
class FlexMap {
 public:
  explicit FlexMap(const Bytes& options);

  /// A number or a bool, as a list of one, or a vector of them. Empty if the key is absent.
  std::vector<double> get_numbers(std::string_view key) const;
  /// Without `default_value`, the key must be present.
  double get_number(std::string_view key, std::optional<double> default_value = {}) const;
  float get_real(std::string_view key, std::optional<double> default_value = {}) const;
  /// The value must be in the int32 range.
  int64_t get_integer(std::string_view key, std::optional<double> default_value = {}) const;
  std::vector<int32_t> get_integers(std::string_view key) const;
  std::string get_text(std::string_view key, std::string_view default_value) const;

 private:
  /// An aligned copy, followed by a null terminator: FlatBuffers 2.0 does not verify that keys are terminated.
  std::vector<uint8_t> buffer_;
};

}  // namespace tflare::tflite
