// Fills an options struct from a flatbuffer table or from a host's C struct, under the rules of schema_audit.toml.
#pragma once

#include <type_traits>
#include <utility>

#include "base/error.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// The visitor of a struct's `visit_fields`. A `Source` is given each field in slot order: `read(field, value)`
/// overwrites `value` if the field is present, and `skip(value)` passes over a field of that type.
template <typename Source>
class OptionDecoder {
 public:
  OptionDecoder(Source source, Operator& op) : source_(std::move(source)), op_(op) {}

  /// Stores the decoded options in the op, and sets its `unsupported_reason` if they break a rule.
  template <typename Options>
  void decode(Options options) {
    options.visit_fields(*this);
    op_.options = std::move(options);
  }

  template <typename T>
  void read(const OptionField& field, T& value) {
    source_.read(field, value);
    if constexpr (std::is_enum_v<T>) {
      const int enum_value = std::to_underlying(value);
      if (enum_value >= 0 && enum_value < std::ssize(kEnumNames<T>)) return;
      op_.unsupported_reason = format("option {} has the unknown value {}", field.name, enum_value);
    }
  }

  template <typename T>
  void reject(const OptionField& field, const T& default_value) {
    T value = default_value;
    source_.read(field, value);
    if (value == default_value) return;
    op_.unsupported_reason = format("option {} (field {}) is not supported", field.name, field.slot);
  }

  template <typename T>
  void ignore(const T& value) {
    source_.skip(value);
  }

 private:
  Source source_;
  Operator& op_;
};

}  // namespace tflare::tflite
