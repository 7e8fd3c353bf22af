#pragma once

#include <vector>

#include "graph/state.h"

namespace tflare {

/// The calling convention of a Plan.
///
/// The Plan's inputs are the subgraph's inputs, then the states. Its outputs are the subgraph's outputs, the
/// caller-owned states, the loop flag if `repeats`, and then the device-resident states.
struct Interface {
  std::vector<Shape> output_shapes = {};
  /// The first `caller_state_count` are owned by the caller, which passes them in and out of each run.
  std::vector<State> states = {};
  size_t caller_state_count = 0;
  bool repeats = false;

  size_t get_device_state_count() const { return states.size() - caller_state_count; }
  size_t get_host_output_count() const { return output_shapes.size() + caller_state_count + (repeats ? 1 : 0); }
};

}  // namespace tflare
