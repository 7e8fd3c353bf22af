// The two kinds of check by which a lowering rejects an op. The caller adds the op's name and index to the message.
#pragma once

#include <type_traits>

#include "base/error.h"
#include "base/types.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// A message's shapes and element types are passed as they are, and converted to text only if the check fails.
inline std::string to_printable(const Shape& shape) { return to_string(shape); }
inline std::string to_printable(ElementType type) { return get_name(type); }
template <typename T>
const T& to_printable(const T& value) {
  return value;
}

template <typename... Args>
using MessageFormat =
    std::format_string<const std::remove_cvref_t<decltype(to_printable(std::declval<const Args&>()))>&...>;

/// Throws kInvalidModel unless `condition`, which every valid model satisfies, holds.
template <typename... Args>
void require(bool condition, MessageFormat<Args...> message, const Args&... args) {
  if (!condition) fail(ErrorKind::kInvalidModel, message, to_printable(args)...);
}

/// Throws kUnsupported unless `condition`, which tflare needs but a valid model may violate, holds.
template <typename... Args>
void require_supported(bool condition, MessageFormat<Args...> message, const Args&... args) {
  if (!condition) fail(ErrorKind::kUnsupported, message, to_printable(args)...);
}

}  // namespace tflare::tflite
