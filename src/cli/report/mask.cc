#include "cli/report/mask.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/formats/elements.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

/// Names the classes that occur, and class 0, which stays first.
void set_from_indices(Mask& mask, const std::vector<double>& indices, const OutputClasses& classes) {
  std::map<int64_t, int64_t> name_indices = {{0, 0}};
  mask.names = {classes.get_name(0)};
  for (const double index : indices) {
    const auto [entry, is_new] = name_indices.try_emplace(std::llround(index), std::ssize(name_indices));
    if (is_new) mask.names.push_back(classes.get_name(entry->first));
    mask.classes.push_back(entry->second);
  }
}

void set_from_single_channel(Mask& mask, const std::vector<double>& scores, const OutputClasses& classes) {
  mask.names = {classes.names.empty() ? "mask" : classes.get_name(0)};
  mask.has_background = false;
  const bool are_logits = std::ranges::any_of(scores, [](double score) { return score < -0.01 || score > 1.01; });
  for (const double score : scores) mask.classes.push_back(score > (are_logits ? 0 : 0.5) ? 0 : -1);
}

void set_from_scores(Mask& mask, const std::vector<double>& scores, int64_t class_count, const OutputClasses& classes) {
  for (int64_t i = 0; i < class_count; ++i) mask.names.push_back(classes.get_name(i));
  const int64_t pixel_count = mask.height * mask.width;
  const int64_t pixel_stride = classes.channels_first ? 1 : class_count;
  const int64_t class_stride = classes.channels_first ? pixel_count : 1;
  for (int64_t pixel = 0; pixel < pixel_count; ++pixel) {
    const double* pixel_scores = &scores[pixel * pixel_stride];
    int64_t top_class = 0;
    for (int64_t i = 1; i < class_count; ++i) {
      if (pixel_scores[i * class_stride] > pixel_scores[top_class * class_stride]) top_class = i;
    }
    mask.classes.push_back(top_class);
  }
}

}  // namespace

std::optional<Mask> read_mask(const Tensor& output, const OutputClasses& classes) {
  Shape shape = output.shape();
  if (classes.holds_indices && shape.size() == 3) shape.push_back(1);
  if (shape.size() != 4 || shape[0] != 1) return std::nullopt;
  if (classes.channels_first || (classes.holds_indices && shape[1] == 1)) shape = {1, shape[2], shape[3], shape[1]};
  const int64_t channel_count = shape[3];
  if (shape[1] < 2 || shape[2] < 2 || channel_count < 1 || (classes.holds_indices && channel_count > 1))
    return std::nullopt;
  const std::vector<double> values = read_real_values(output);
  if (const int64_t nan_count = count_nans(values); nan_count > 0)
    reject("output '{}' is not a valid mask: {} of its {} values are NaN", output.name(), nan_count, values.size());
  Mask mask{.height = shape[1], .width = shape[2]};
  if (classes.holds_indices) {
    set_from_indices(mask, values, classes);
  } else if (channel_count == 1) {
    set_from_single_channel(mask, values, classes);
  } else {
    set_from_scores(mask, values, channel_count, classes);
  }
  return mask;
}

}  // namespace tflare::cli
