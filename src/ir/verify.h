#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace tflare {

/// Checks a kernel's scopes and types, and that it keeps to the Target's capabilities and limits. Throws kInternal,
/// naming the statement. What depends on values, such as bounds and races, is for the emulator to find.
void verify(const Kernel& kernel, const Target& target);

}  // namespace tflare
