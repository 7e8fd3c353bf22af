#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// Row `r` of the result [row_count, width] reduces `update({u, column})` over every `u` with `targets[u] == r`.
/// Out-of-range targets are dropped. No two threads write the same element, so the result is deterministic.
Value scatter(ReduceOp reduce_op, const Value& targets, int64_t row_count, int64_t width,
              const Graph::ElementFunction& update);

/// For each `r` in [0, row_count), the last `u` with `targets[u] == r`, or a negative number if there is none.
Value find_last_updates(const Value& targets, int64_t row_count);

}  // namespace tflare::tflite
