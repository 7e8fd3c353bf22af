#include "cli/report/detections.h"

#include <algorithm>
#include <cmath>

#include "cli/formats/elements.h"
#include "session/model_data.h"
#include "tflite/reader/flex_map.h"

namespace tflare::cli {

bool is_detection_op(const tflite::Operator& op) {
  return op.custom_name == "TFLite_Detection_PostProcess" && op.outputs.size() == 4;
}

int64_t get_detection_class_count(const tflite::Operator& op) {
  return tflite::FlexMap(op.custom_options).get_integer("num_classes");
}

std::optional<Detector> find_detector(const Model& model, const std::string& signature) {
  const tflite::Subgraph& subgraph = model.data()->view.subgraphs[model.data()->get_subgraph(signature)];
  for (const tflite::Operator& op : subgraph.operators) {
    if (!is_detection_op(op) || !std::ranges::is_permutation(op.outputs, subgraph.outputs)) continue;
    const auto find_output = [&](int i) -> size_t {
      return std::ranges::find(subgraph.outputs, op.outputs[i]) - subgraph.outputs.begin();
    };
    const tflite::FlexMap options(op.custom_options);
    const int64_t row_count =
        options.get_number("use_regular_nms", 0) != 0 ? 1 : options.get_integer("max_classes_per_detection");
    const int64_t valid_row_count = std::min(row_count, get_detection_class_count(op));
    return Detector{find_output(0), find_output(1), find_output(2), find_output(3), row_count, valid_row_count};
  }
  return std::nullopt;
}

std::vector<Detection> read_detections(const Detector& detector, const std::vector<Tensor>& outputs,
                                       const std::vector<OutputClasses>& classes, double threshold) {
  const std::vector<double> boxes = read_real_values(outputs[detector.boxes_output]);
  const std::vector<double> indices = read_real_values(outputs[detector.classes_output]);
  const std::vector<double> scores = read_real_values(outputs[detector.scores_output]);
  const int64_t box_count = std::llround(read_real_values(outputs[detector.count_output]).at(0));
  std::vector<Detection> detections;
  for (int64_t row = 0; row < std::ssize(scores) && row / detector.rows_per_box < box_count; ++row) {
    if (row % detector.rows_per_box >= detector.valid_rows_per_box || !(scores[row] >= threshold)) continue;
    const int64_t index = std::llround(indices.at(row));
    const double* box = &boxes.at(4 * row);
    detections.push_back(
        {box[0], box[1], box[2], box[3], scores[row], index, classes[detector.classes_output].get_name(index)});
  }
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  return detections;
}

}  // namespace tflare::cli
