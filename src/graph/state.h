#pragma once

#include <string>

#include "base/bytes.h"
#include "graph/graph.h"

namespace tflare {

/// A tensor that persists across runs.
struct State {
  /// The same in every signature that shares it.
  std::string key;
  TensorType type;
  /// Its dense contents before the first run and after a reset; empty for all zeros.
  Bytes initial;
  /// The index of a variable tensor of the lowered subgraph, or -1. Such a state is stored like the model's tensor.
  int tensor = -1;
};

}  // namespace tflare
