#include "delegate/builtin_data.h"

#include <algorithm>
#include <array>

#include "base/types.h"
#include "tflite/reader/option_decoder.h"

namespace tflare::delegate {
namespace {

using tflite::Builtin;
using tflite::OptionField;

/// The OptionDecoder's source for a host. A C struct holds the table's fields in slot order, each at its natural
/// alignment, with enums as ints. The overloads of `read_value` are the exceptions to that rule.
class StructSource {
 public:
  StructSource(const void* data, size_t input_rank, const tflite::Operator& op)
      : data_(static_cast<const std::byte*>(data)), input_rank_(input_rank), code_(op.code), version_(op.version) {}

  template <typename T>
  void read(const OptionField& field, T& value) {
    // A host that predates the field has a shorter struct, and cannot have loaded an op of that version.
    if (field.min_version > std::max(version_, 1)) return;
    if (code_ == Builtin::CONV_3D || code_ == Builtin::CONV_3D_TRANSPOSE) {
      // Eight ints: padding, strides (w, h, d), dilations (w, h, d), activation.
      constexpr std::array kIndexBySlot = {0, 3, 1, 2, 7, 6, 4, 5};
      offset_ = kIndexBySlot.at(field.slot) * int64_t{sizeof(int)};
    }
    read_value(field, value);
  }

  /// Does not access memory, so the field may lie beyond the end of the struct.
  template <typename T>
  void skip(const T& /*value*/) {
    advance<std::conditional_t<std::is_arithmetic_v<T>, T, std::conditional_t<std::is_enum_v<T>, int, void*>>>();
  }

 private:
  /// Returns the offset of the next field.
  template <typename T>
  int64_t advance() {
    const int64_t start = round_up(offset_, alignof(T));
    offset_ = start + int64_t{sizeof(T)};
    return start;
  }

  template <typename T>
  T load_next() {
    return load_unaligned<T>(data_ + advance<T>());
  }

  template <typename T>
  void read_value(const OptionField& /*field*/, T& value) {
    if constexpr (std::is_same_v<T, tflite::ElementType>) {
      const int host_type = load_next<int>();
      // The host leaves the field 0 if the table is absent.
      if (host_type != 0) value = to_element_type(host_type);
    } else if constexpr (std::is_same_v<T, tflite::Padding> || std::is_same_v<T, tflite::MirrorPadMode>) {
      value = static_cast<T>(load_next<int>() - 1);  // The host's enums start with "unknown".
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(load_next<int>());
    } else {
      value = load_next<T>();
    }
  }

  void read_value(const OptionField& /*field*/, std::string& text) {
    const char* characters = load_next<const char*>();
    text = characters != nullptr ? characters : "";
  }

  /// Bytes: a pointer, then a count.
  void read_value(const OptionField& /*field*/, std::vector<uint8_t>& bytes) {
    const auto* first = load_next<const uint8_t*>();
    bytes.assign(first, first + load_next<int>());
  }

  /// Floats: a count, then a pointer.
  void read_value(const OptionField& /*field*/, std::vector<float>& values) {
    const int count = load_next<int>();
    const auto* first = load_next<const float*>();
    values.assign(first, first + count);
  }

  /// Integers: an inline array, then a count, unless the input's rank implies it.
  template <typename T>
  void read_value(const OptionField& field, std::vector<T>& values) {
    constexpr size_t kMaxDimensions = 8;
    constexpr size_t kMaxBranches = 20;
    const size_t values_per_dimension = field.name == "padding" ? 2 : 1;
    values.resize(code_ == Builtin::STABLEHLO_CASE ? kMaxBranches : kMaxDimensions * values_per_dimension);
    for (T& value : values) value = load_next<T>();
    const bool has_count = code_ != Builtin::STABLEHLO_PAD && code_ != Builtin::STABLEHLO_REDUCE_WINDOW;
    const size_t count = has_count ? std::max(load_next<int>(), 0) : input_rank_ * values_per_dimension;
    values.resize(std::min(count, values.size()));
  }

  const std::byte* data_;
  size_t input_rank_;
  Builtin code_;
  int32_t version_;
  int64_t offset_ = 0;
};

}  // namespace

void read_builtin_data(const void* data, size_t input_rank, tflite::Operator& op) {
  // No host defines a struct for STABLEHLO_BROADCAST_IN_DIM.
  if (data == nullptr || op.code == Builtin::STABLEHLO_BROADCAST_IN_DIM) return;
  tflite::visit_default_options(op.code, [&](auto defaults) {
    tflite::OptionDecoder(StructSource(data, input_rank, op), op).decode(std::move(defaults));
  });
}

tflite::ElementType to_element_type(int host_type) {
  using enum tflite::ElementType;
  static constexpr std::array kTypes = {kVariant,    kFloat32,  kInt32,     kUint8,   kInt64,        kString,
                                        kBool,       kInt16,    kComplex64, kInt8,    kFloat16,      kFloat64,
                                        kComplex128, kUint64,   kResource,  kVariant, kUint32,       kUint16,
                                        kInt4,       kBfloat16, kInt2,      kUint4,   kFloat8E4m3fn, kFloat8E5m2};
  return host_type >= 0 && host_type < std::ssize(kTypes) ? kTypes[host_type] : kVariant;
}

}  // namespace tflare::delegate
