#include "session/tied_state.h"

#include "base/archive.h"
#include "base/error.h"

namespace tflare {

tflite::LoweredSubgraph lower_with_tied_state(const Model::Data& model, int subgraph, std::vector<Shape> input_shapes,
                                              const Options& options) {
  const auto tied = model.tied_states.find(subgraph);
  if (tied == model.tied_states.end())
    return tflite::lower_subgraph(model.view, subgraph, input_shapes, options.custom_ops, options.rounding);

  const std::vector<State>& states = tied->second;
  for (const State& state : states) input_shapes.push_back(state.type.shape);
  tflite::LoweredSubgraph lowered =
      tflite::lower_subgraph(model.untied_view.value(), subgraph, input_shapes, options.custom_ops, options.rounding);
  if (lowered.has_host_loop)
    fail(ErrorKind::kUnsupported, "tied state is not supported in a graph with a data-dependent loop");
  size_t output = model.view.subgraphs[subgraph].outputs.size();
  for (const State& state : states) {
    const Shape& shape = lowered.graph[lowered.graph.outputs[output++]].shape;
    if (shape != state.type.shape)
      fail(ErrorKind::kInvalidArgument, "the output for {} has the shape {}; expected {}", state.key, to_string(shape),
           to_string(state.type.shape));
  }
  lowered.states.insert_range(lowered.states.begin(), states);
  return lowered;
}

Hash hash_tied_state(const Model::Data& model, int subgraph) {
  const auto tied = model.tied_states.find(subgraph);
  if (tied == model.tied_states.end()) return {};
  const tflite::Subgraph& untied = model.untied_view.value().subgraphs[subgraph];
  Hash hash = hash_values(untied.inputs, untied.outputs);
  for (const State& state : tied->second) hash = hash_values(hash, state.key);
  return hash;
}

}  // namespace tflare
