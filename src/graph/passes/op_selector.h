// The entries of Options::fp32_ops.
#pragma once

#include <string_view>

namespace tflare {

constexpr std::string_view kAllOpsSelector = "*";

/// Whether `selector` selects the op that `origin` names, as in "12 CONV_2D". These do: "12", "10-14", "CONV_2D",
/// "12 CONV_2D" and "*".
bool selects_op(std::string_view selector, std::string_view origin);

}  // namespace tflare
