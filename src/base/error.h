// Text formatting, and throwing an Error with a formatted message.
#pragma once

#include <format>
#include <string>
#include <string_view>

#include "tflare/error.h"

namespace tflare {

/// Defined out of line, because instantiating the formatter would add seconds to every translation unit.
std::string format_arguments(std::string_view pattern, std::format_args arguments);

/// std::format, implemented by `format_arguments`. It is an object so that argument-dependent lookup cannot make a call
/// ambiguous with std::format.
inline constexpr auto format = []<typename... Args>(std::format_string<const Args&...> pattern, const Args&... args) {
  return format_arguments(pattern.get(), std::make_format_args(args...));
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(kind, format_arguments(pattern.get(), std::make_format_args(args...)));
}

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

}  // namespace tflare

/// Asserts an internal invariant. Report invalid input with `fail` and a specific message instead.
#define TFLARE_CHECK(...) ((__VA_ARGS__) ? void() : ::tflare::fail_check(#__VA_ARGS__, __FILE__, __LINE__))
