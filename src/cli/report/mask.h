// The result of a segmentation model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/output_classes.h"

namespace tflare::cli {

struct Mask {
  int64_t height = 0;
  int64_t width = 0;
  /// For each pixel, an index into `names`, or -1 for none.
  std::vector<int64_t> classes = {};
  std::vector<std::string> names = {};
  /// Whether class 0 is the background, as it is when every pixel has a class.
  bool has_background = true;

  /// Returns the class at the centre of one cell of a `row_count` by `column_count` grid over the mask.
  int64_t sample_class(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return classes[(2 * row + 1) * height / (2 * row_count) * width + (2 * column + 1) * width / (2 * column_count)];
  }
};

/// Reads scores of shape [1, H, W, classes] or [1, classes, H, W], or class indices of shape [1, H, W], [1, H, W, 1] or
/// [1, 1, H, W]. A single channel of scores is a probability, or a logit if any is outside 0 to 1. Throws on NaN.
std::optional<Mask> read_mask(const Tensor& output, const OutputClasses& classes);

}  // namespace tflare::cli
