// Cache keys of plans and programs. A key depends on content, never on a file name or a timestamp.
#pragma once

#include <span>

#include "base/hash.h"
#include "graph/graph.h"
#include "runtime/device.h"

namespace tflare {

/// Returns a hash of the sources that this tflare was built from.
Hash get_build_id();

/// Covers the build id, the device, its driver, and the limits that a Plan must respect.
Hash compute_device_key(const Device& device);

/// Covers everything that `graph` computes, including its weights.
Hash compute_graph_key(const Graph& graph);

/// The key of the machine code of `kernels`, in this order.
Hash compute_code_key(const Device& device, std::span<const Kernel> kernels);

}  // namespace tflare
