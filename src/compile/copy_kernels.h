#pragma once

#include "plan/interface.h"
#include "plan/plan.h"
#include "target/target.h"

namespace tflare {

/// Adds to `plan` the kernels that only copy: those that move its host inputs and outputs across the bus, where that is
/// faster than the device's copy engine, and those that commit its states.
void add_copy_kernels(Plan& plan, const Interface& interface, const Target& target, bool maps_host_memory);

}  // namespace tflare
