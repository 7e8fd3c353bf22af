#include "cli/report/print_outputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "cli/formats/elements.h"
#include "cli/model_flags.h"
#include "cli/report/mask.h"

namespace tflare::cli {
namespace {

constexpr size_t kTopClassCount = 5;
constexpr size_t kMaxListedValues = 10;

/// Returns the indices of the `count` largest values, in descending order of value. No value is NaN.
std::vector<size_t> find_top_indices(std::span<const double> values, size_t count) {
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return values[i]; });
  order.resize(std::min(count, order.size()));
  return order;
}

void print_values(const std::vector<double>& values, const TensorSpec& spec) {
  const bool are_integers = !is_float(spec.type) && spec.scale == 0;
  const auto format_value = [&](double value, int digit_count) {
    return are_integers ? format("{:.0f}", value) : format("{:.{}g}", value, digit_count);
  };
  if (values.size() <= kMaxListedValues) {
    std::vector<std::string> texts;
    for (const double value : values) texts.push_back(format_value(value, 7));
    return print_line("  {}", join(texts));
  }
  if (const int64_t nan_count = count_nans(values); nan_count > 0)
    return print_line("  {} of {} values are NaN", nan_count, values.size());
  const auto [min, max] = std::ranges::minmax(values);
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  const bool is_vector = std::ssize(values) == spec.shape.back();
  print_line("  min {}, mean {:.6g}, max {}{}", format_value(min, 6), mean, format_value(max, 6),
             is_vector ? format(" at {}", find_top_indices(values, 1)[0]) : "");
}

/// Prints a thumbnail in ASCII, then each class's percentage of the pixels.
void print_mask(const Mask& mask) {
  constexpr int64_t kColumnCount = 48;
  constexpr std::string_view kSymbols = "#o+*x?";
  std::vector<double> percentages(mask.names.size());
  for (const int64_t index : mask.classes) {
    if (index >= 0) percentages[index] += 100.0 / static_cast<double>(mask.classes.size());
  }
  const std::vector<size_t> order = find_top_indices(percentages, kTopClassCount);
  // A character is twice as tall as it is wide.
  const int64_t row_count = std::clamp<int64_t>(kColumnCount * mask.height / mask.width / 2, 1, kColumnCount);
  for (int64_t row = 0; row < row_count; ++row) {
    std::string line;
    for (int64_t column = 0; column < kColumnCount; ++column) {
      const int64_t index = mask.sample_class(row, row_count, column, kColumnCount);
      line += index < 0 ? '.' : kSymbols[std::ranges::find(order, static_cast<size_t>(index)) - order.begin()];
    }
    print_line("  {}", line);
  }
  for (size_t rank = 0; rank < order.size() && (rank == 0 || percentages[order[rank]] > 0); ++rank) {
    print_line("  {} {}: {:.1f}% of the image", kSymbols[rank], mask.names[order[rank]], percentages[order[rank]]);
  }
}

/// Prints the top classes of a single row of scores, or the top class of each of a few rows.
void print_scores(const std::vector<double>& values, const TensorSpec& spec, const OutputClasses& classes) {
  const size_t class_count = classes.channels_first ? spec.shape[1] : spec.shape.back();
  const size_t row_count = values.size() / class_count;
  if (row_count > (classes.channels_first ? 1 : kMaxListedValues)) return print_values(values, spec);
  for (size_t row = 0; row < row_count; ++row) {
    const auto scores = std::span(values).subspan(row * class_count, class_count);
    for (const size_t i : find_top_indices(scores, row_count == 1 ? kTopClassCount : 1))
      print_line("  {:8.4f}  {}", scores[i], classes.get_name(static_cast<int64_t>(i)));
  }
}

void print_indices(const std::vector<double>& indices, const OutputClasses& classes) {
  std::vector<std::string> names;
  for (const double index : std::span(indices).first(std::min(indices.size(), kMaxListedValues))) {
    names.push_back(classes.get_name(std::llround(index)));
  }
  if (indices.size() > names.size()) names.push_back(format("and {} more", indices.size() - names.size()));
  print_line("  {}", join(names));
}

}  // namespace

void print_output(const Tensor& output, const OutputClasses& classes) {
  print_line("{}: {}", output.name(), describe(output.spec()));
  const std::vector<double> values = read_real_values(output);
  if (values.empty()) return;
  if (classes.names.empty() || count_nans(values) > 0) return print_values(values, output.spec());
  if (const std::optional<Mask> mask = read_mask(output, classes)) return print_mask(*mask);
  classes.holds_indices ? print_indices(values, classes) : print_scores(values, output.spec(), classes);
}

void print_detections(const std::vector<Detection>& detections, double threshold) {
  print_line("{} detection(s) with a score from {}; boxes are left, top, right, bottom", detections.size(), threshold);
  for (const Detection& detection : detections) {
    print_line("  {:8.4f}  {}  [{:.3f}, {:.3f}, {:.3f}, {:.3f}]", detection.score, detection.class_name, detection.left,
               detection.top, detection.right, detection.bottom);
  }
}

}  // namespace tflare::cli
