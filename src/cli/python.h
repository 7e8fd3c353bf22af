// Starts Python, for the subcommands that need its libraries.
#pragma once

#include <string>
#include <vector>

namespace tflare::cli {

/// Returns the Python of the environment that this program is installed in, or else the one on PATH.
std::string find_default_python();

/// Runs `python` in a child process. Returns its exit status, or -1 if a signal ended it.
int run_python(const std::string& python, std::vector<std::string> arguments);

/// Replaces this process with `python`, which then receives its signals and determines its exit status.
[[noreturn]] void exec_python(const std::string& python, std::vector<std::string> arguments);

}  // namespace tflare::cli
