#include "base/error.h"

#include <string_view>

namespace tflare {

std::string format_arguments(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

void fail_check(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  fail(ErrorKind::kInternal, "internal error: check failed: {} ({}:{})", condition, path.substr(path.rfind('/') + 1),
       line);
}

}  // namespace tflare
