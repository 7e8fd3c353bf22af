#pragma once

#include <cstdlib>
#include <string>

namespace tflare {

/// Returns an empty string if `variable` is not set.
inline std::string get_environment_variable(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

}  // namespace tflare
