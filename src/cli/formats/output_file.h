// Output files are replaced atomically, so a failure leaves an existing one unchanged.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/subcommand.h"

namespace tflare::cli {

/// Rejects an output file that is not writable, or that another flag also names.
void check_output_files(const std::vector<Flag>& flags);

/// `write` writes the contents to a temporary path; if it fails, it returns false with errno set.
void replace_file(const std::string& path, const std::function<bool(const std::filesystem::path&)>& write);

void write_file(const std::string& path, std::string_view contents);

}  // namespace tflare::cli
