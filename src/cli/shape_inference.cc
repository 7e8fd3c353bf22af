#include "cli/shape_inference.h"

#include "tflite/lowering/lower.h"

namespace tflare::cli {

std::vector<Shape> infer_shapes(tflite::Model model, int subgraph, const std::vector<Shape>& input_shapes,
                                const std::vector<int32_t>& tensor_indices) {
  model.subgraphs[subgraph].outputs = tensor_indices;
  const Graph graph = tflite::lower_subgraph(model, subgraph, input_shapes).graph;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < tensor_indices.size(); ++i) shapes.push_back(graph[graph.outputs[i]].shape);
  return shapes;
}

}  // namespace tflare::cli
