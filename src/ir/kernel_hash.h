#pragma once

#include "base/hash.h"
#include "ir/kernel.h"

namespace tflare {

/// Equal for kernels with the same bindings, launch shape and statements.
Hash hash(const Kernel& kernel);

}  // namespace tflare
