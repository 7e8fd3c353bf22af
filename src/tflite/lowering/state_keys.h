#pragma once

#include <string_view>

namespace tflare::tflite {

/// The prefix of the `State::key` of each value that a host-driven loop carries between the passes of one run.
constexpr std::string_view kLoopStateKeyPrefix = "loop state";

}  // namespace tflare::tflite
