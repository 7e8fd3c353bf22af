#pragma once

#include <string>

#include "session/settings.h"

namespace tflare::cli {

/// Reads TFLiteSettings in FlatBuffers' JSON, as TFLite's tools do.
Settings read_settings_file(const std::string& path);

}  // namespace tflare::cli
