// The results of a model that ends in TFLite_Detection_PostProcess.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/output_classes.h"
#include "tflite/reader/model.h"

namespace tflare::cli {

bool is_detection_op(const tflite::Operator& op);
/// Without the background.
int64_t get_detection_class_count(const tflite::Operator& op);

struct Detector {
  /// Indices into the model's outputs.
  size_t boxes_output, classes_output, scores_output, count_output;
  /// The count output counts boxes. Each has this many consecutive rows, one per class, of which the first
  /// `valid_rows_per_box` are written.
  int64_t rows_per_box, valid_rows_per_box;
};
std::optional<Detector> find_detector(const Model& model, const std::string& signature);

struct Detection {
  /// As fractions of the image's height and width.
  double top, left, bottom, right;
  double score;
  int64_t class_index;
  std::string class_name;
};
/// Returns those with a score of at least `threshold`, the highest first. `classes` has one entry for each output.
std::vector<Detection> read_detections(const Detector& detector, const std::vector<Tensor>& outputs,
                                       const std::vector<OutputClasses>& classes, double threshold);

}  // namespace tflare::cli
