#include "tflite/reader/flex_map.h"

// No text is parsed here, and this keeps FlatBuffers header-only.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

flexbuffers::Reference find_option(const std::vector<uint8_t>& buffer, std::string_view key) {
  if (buffer.size() == 1) return {};
  return flexbuffers::GetRoot(buffer.data(), buffer.size() - 1).AsMap()[std::string(key)];
}

double to_number(const flexbuffers::Reference& value, std::string_view key) {
  require(value.IsNumeric() || value.IsBool(), "option {} has FlexBuffer type {}; expected a number or a bool", key,
          static_cast<int>(value.GetType()));
  return value.AsDouble();
}

template <typename Vector>
std::vector<double> to_numbers(const Vector& vector, std::string_view key) {
  std::vector<double> values(vector.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = to_number(vector[i], key);
  return values;
}

int32_t to_integer(double value, std::string_view key) {
  require(value >= INT32_MIN && value <= INT32_MAX, "option {} is {}; expected a value in the int32 range", key, value);
  return static_cast<int32_t>(value);
}

}  // namespace

FlexMap::FlexMap(const Bytes& options) : buffer_(options.size() + 1) {
  if (options.empty()) return;
  std::memcpy(buffer_.data(), options.data(), options.size());
  require(options.size() < FLATBUFFERS_MAX_BUFFER_SIZE && flexbuffers::VerifyBuffer(buffer_.data(), options.size()) &&
              flexbuffers::GetRoot(buffer_.data(), options.size()).IsMap(),
          "custom_options ({} bytes) is malformed; expected a FlexBuffer map", options.size());
}

std::vector<double> FlexMap::get_numbers(std::string_view key) const {
  const flexbuffers::Reference value = find_option(buffer_, key);
  if (value.IsNull()) return {};
  if (value.IsTypedVector()) return to_numbers(value.AsTypedVector(), key);
  if (value.IsFixedTypedVector()) return to_numbers(value.AsFixedTypedVector(), key);
  if (value.IsVector()) return to_numbers(value.AsVector(), key);
  return {to_number(value, key)};
}

double FlexMap::get_number(std::string_view key, std::optional<double> default_value) const {
  const std::vector<double> values = get_numbers(key);
  if (values.empty() && default_value) return *default_value;
  require(values.size() == 1, "option {} has {} values; expected exactly 1", key, values.size());
  return values[0];
}

float FlexMap::get_real(std::string_view key, std::optional<double> default_value) const {
  return static_cast<float>(get_number(key, default_value));
}

int64_t FlexMap::get_integer(std::string_view key, std::optional<double> default_value) const {
  return to_integer(get_number(key, default_value), key);
}

std::vector<int32_t> FlexMap::get_integers(std::string_view key) const {
  std::vector<int32_t> values;
  for (const double value : get_numbers(key)) values.push_back(to_integer(value, key));
  return values;
}

std::string FlexMap::get_text(std::string_view key, std::string_view default_value) const {
  const flexbuffers::Reference value = find_option(buffer_, key);
  require(value.IsNull() || value.IsString(), "option {} has FlexBuffer type {}; expected a string", key,
          static_cast<int>(value.GetType()));
  return value.IsNull() ? std::string(default_value) : value.AsString().str();
}

}  // namespace tflare::tflite
