// Prints a model's outputs.
#pragma once

#include <vector>

#include "cli/report/detections.h"
#include "cli/report/output_classes.h"

namespace tflare::cli {

/// Prints its name and type, then its top classes or its mask if it has labels and no NaN, and else its values.
void print_output(const Tensor& output, const OutputClasses& classes);

void print_detections(const std::vector<Detection>& detections, double threshold);

}  // namespace tflare::cli
