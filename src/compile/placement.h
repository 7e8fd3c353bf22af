#pragma once

#include <vector>

#include "kernels/analysis/schedule_context.h"

namespace tflare {

/// Gives each variable tensor a Layout. The inputs of a reshape or concatenation are placed inside its output where
/// they can be, so that it costs nothing; where they cannot, the node loses its Form and runs as a map.
std::vector<Placement> place_tensors(Graph& graph, const Target& target);

}  // namespace tflare
