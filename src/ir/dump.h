// The human-readable text dump of a Kernel.
#pragma once

#include <string>

#include "ir/kernel.h"

namespace tflare {

/// One line, without the statement's body.
std::string to_string(const Statement& statement);
std::string to_string(const Kernel& kernel);

}  // namespace tflare
