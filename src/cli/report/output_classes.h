// How each output encodes classes, and which labels name them. Labels apply only where their count matches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/formats/labels.h"
#include "tflare/model.h"

namespace tflare::cli {

struct OutputClasses {
  /// Whether the elements are class indices, as from an arg-max. Otherwise they are scores.
  bool holds_indices = false;
  /// Whether scores have the shape [1, classes, H, W]. Otherwise the classes are the last axis.
  bool channels_first = false;
  /// Empty if no labels apply.
  ClassNames names = {};
  /// Whether `names` are the user's, and the model's class count is unknown, so that only the results can check them.
  bool names_are_unchecked = false;

  /// Returns the label, or "class 7".
  std::string get_name(int64_t index) const;
};

/// Returns one entry for each of `outputs`, which a Runner of `signature` has for `inputs`. Labels come from
/// `labels_path` unless it is empty, and else from the model's metadata. Throws if that file matches no output.
std::vector<OutputClasses> find_output_classes(const Model& model, const std::string& signature,
                                               const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                                               const std::string& labels_path);

/// Throws if `output` holds an index past the last of unchecked names.
void check_class_indices(const Tensor& output, const OutputClasses& classes);

}  // namespace tflare::cli
