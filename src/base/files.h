#pragma once

#include <string>

#include "base/bytes.h"
#include "tflare/error.h"

namespace tflare {

/// Returns a copy, so the file may be modified or deleted afterwards. Throws an Error of `kind` that names `path`.
Bytes read_file(const std::string& path, ErrorKind kind);

/// Returns a read-only mapping, whose pages are read on demand. The file may be deleted or replaced afterwards, but
/// truncating it in place makes later accesses raise SIGBUS. Throws as `read_file` does.
Bytes map_file(const std::string& path, ErrorKind kind);

}  // namespace tflare
