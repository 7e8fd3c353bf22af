// State that an application declares, by tying a model's output to one of its inputs.
#pragma once

#include "session/model_data.h"
#include "tflare/options.h"
#include "tflite/lowering/lower.h"

namespace tflare {

/// As tflite::lower_subgraph, with the model's tied inputs and outputs as the first states.
tflite::LoweredSubgraph lower_with_tied_state(const Model::Data& model, int subgraph, std::vector<Shape> input_shapes,
                                              const Options& options);

/// Identifies a subgraph's ties, for cache keys.
Hash hash_tied_state(const Model::Data& model, int subgraph);

}  // namespace tflare
