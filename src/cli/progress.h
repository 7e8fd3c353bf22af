#pragma once

#include <functional>
#include <string>

namespace tflare::cli {

/// For Options::progress. Once a load has taken a second, it shows the step on standard error: on a terminal as one
/// line that counts the seconds and is then erased, and elsewhere as a line for each step, such as
/// "tflare: compiling 41 kernels (1 s so far)".
std::function<void(const std::string&)> make_progress_display();

}  // namespace tflare::cli
