#pragma once

#include "tflite/reader/model.h"

namespace tflare::tflite {

/// The highest version of `op` whose semantics tflare implements. A lowering still rejects unsupported types.
int32_t get_max_version(const Operator& op);

/// Throws kUnsupported if the op has an unknown version, or options that tflare does not know or does not honour.
void require_known_format(const Operator& op);

}  // namespace tflare::tflite
