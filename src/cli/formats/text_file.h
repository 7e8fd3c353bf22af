#pragma once

#include <string>
#include <string_view>

#include "base/files.h"
#include "base/text.h"
#include "cli/subcommand.h"

namespace tflare::cli {

inline std::string_view strip_bom(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

/// Returns the contents of a UTF-8 file, without any byte order mark.
inline std::string read_text_file(const std::string& path) {
  std::string text(strip_bom(as_text(read_file(path, ErrorKind::kInvalidArgument))));
  if (text.contains('\0')) reject("{} is not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
  return text;
}

}  // namespace tflare::cli
