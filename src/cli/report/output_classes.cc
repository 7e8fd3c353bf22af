#include "cli/report/output_classes.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/types.h"
#include "cli/formats/elements.h"
#include "cli/formats/image.h"
#include "cli/formats/metadata.h"
#include "cli/formats/text_file.h"
#include "cli/report/detections.h"
#include "cli/shape_inference.h"
#include "session/model_data.h"

namespace tflare::cli {
namespace {

using enum tflite::Builtin;

/// The op that computes a tensor's class indices: an arg-max, a top-k or a detector's. Null if there is none.
const tflite::Operator* find_index_source(const tflite::Subgraph& subgraph, int32_t tensor) {
  // These pass on the values of their first input.
  static constexpr std::array kForwardingOps = {CAST,
                                                RESHAPE,
                                                SQUEEZE,
                                                EXPAND_DIMS,
                                                GATHER,
                                                GATHER_ND,
                                                STRIDED_SLICE,
                                                SLICE,
                                                PAD,
                                                TRANSPOSE,
                                                RESIZE_NEAREST_NEIGHBOR};
  for (const tflite::Operator& op : std::views::reverse(subgraph.operators)) {
    if (op.inputs.empty() || !std::ranges::contains(op.outputs, tensor)) continue;
    if (op.code == ARG_MAX || op.code == ARG_MIN) return &op;
    if (op.code == TOPK_V2 || is_detection_op(op))
      return op.outputs.size() > 1 && op.outputs[1] == tensor ? &op : nullptr;
    if (!std::ranges::contains(kForwardingOps, op.code)) return nullptr;
    tensor = op.inputs[0];
  }
  return nullptr;
}

/// Whether the type suggests class indices: unquantized integers of 32 bits or more, or a [1, H, W] map of any width.
bool has_index_type(const TensorSpec& spec) {
  return !is_float(spec.type) && spec.scale == 0 && (get_bit_width(spec.type) >= 32 || spec.shape.size() == 3);
}

/// Whether only the last two axes of `shape` have the aspect ratio of the first image input.
bool is_channels_first(const Shape& shape, const std::vector<Tensor>& inputs) {
  if (shape.size() != 4 || shape[0] != 1) return false;
  for (const Tensor& input : inputs) {
    const std::optional<ImageLayout> layout = find_image_layout(input.shape(), input.shape());
    if (!layout) continue;
    const int64_t height = input.shape()[layout->height_axis];
    const int64_t width = input.shape()[layout->width_axis];
    // Strided ops round each side, by less than one element.
    const auto has_aspect_ratio = [&](int axis) {
      return std::abs(shape[axis] * width - shape[axis + 1] * height) < std::max(height, width);
    };
    return has_aspect_ratio(2) && !has_aspect_ratio(1);
  }
  return false;
}

class ClassFinder {
 public:
  ClassFinder(const Model& model, const std::string& signature, const std::vector<Tensor>& inputs,
              const std::vector<Tensor>& outputs)
      : model_(model),
        signature_(signature),
        subgraph_index_(model.data()->get_subgraph(signature)),
        subgraph_(model.data()->view.subgraphs[subgraph_index_]),
        inputs_(inputs),
        outputs_(outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      index_sources_.push_back(find_index_source(subgraph_, subgraph_.outputs[i]));
      const bool holds_indices = index_sources_[i] != nullptr || has_index_type(outputs[i].spec());
      classes_.push_back({.holds_indices = holds_indices,
                          .channels_first = !holds_indices && is_channels_first(outputs[i].shape(), inputs)});
    }
  }

  const std::vector<OutputClasses>& classes() const { return classes_; }

  void apply_label_file(const std::string& path) {
    const Labels labels(read_text_file(path));
    const std::optional<Detector> detector = find_detector(model_, signature_);
    std::vector<int64_t> counts;
    bool has_match = false;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (detector && i != detector->classes_output) continue;
      const int64_t count = count_classes(i);
      if (count > 0 && !std::ranges::contains(counts, count)) counts.push_back(count);
      classes_[i].names = labels.match_classes(count).value_or(ClassNames());
      has_match |= !classes_[i].names.empty();
    }
    if (has_match) return;
    // With no class axis to compare with, the labels go to the indices of unknown origin.
    if (std::ranges::all_of(counts, [](int64_t count) { return count == 1; })) {
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (!classes_[i].holds_indices || index_sources_[i] != nullptr) continue;
        classes_[i].names = labels.get_names();
        classes_[i].names_are_unchecked = true;
        has_match |= !classes_[i].names.empty();
      }
      if (has_match) return;
    }
    reject_labels(path, labels, counts);
  }

  void apply_embedded_labels() {
    const std::vector<std::string> files = model_.file_names();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorMetadata metadata = read_output_metadata(model_, signature_, i);
      const std::string& file =
          std::ranges::contains(files, metadata.axis_labels) ? metadata.axis_labels : metadata.value_labels;
      if (!std::ranges::contains(files, file)) continue;
      const Labels labels(model_.file(file));
      const int64_t count = count_classes(i);
      if (count == 0 && classes_[i].holds_indices) {
        classes_[i].names = labels.get_names();
      } else if (const std::optional<ClassNames> names = labels.match_classes(count)) {
        classes_[i].names = *names;
      } else {
        print_note("the model's {} is not used: it has {}, but output '{}' has {} classes; --labels names another file",
                   file, labels.describe_count(), outputs_[i].name(), count);
      }
    }
  }

 private:
  /// Returns 0 if the count is unknown.
  int64_t count_classes(size_t output) const {
    if (const tflite::Operator* op = index_sources_[output]) return count_source_classes(*op);
    const Shape& shape = outputs_[output].shape();
    if (classes_[output].holds_indices || shape.empty()) return 0;
    return classes_[output].channels_first ? shape[1] : shape.back();
  }

  int64_t count_source_classes(const tflite::Operator& op) const {
    if (is_detection_op(op)) return get_detection_class_count(op);
    const Shape scores = infer_shapes(model_.data()->view, subgraph_index_, get_shapes(inputs_), {op.inputs[0]})[0];
    int64_t axis = -1;
    if (op.code != TOPK_V2) {
      const Bytes& data = subgraph_.tensors[op.inputs.at(1)].data;
      if (data.size() < sizeof(int32_t)) return 0;
      axis = load_unaligned<int32_t>(data.data());  // Also the low half of an int64.
    }
    return scores.empty() ? 0 : scores[floor_mod(axis, std::ssize(scores))];
  }

  [[noreturn]] static void reject_labels(const std::string& path, const Labels& labels,
                                         const std::vector<int64_t>& counts) {
    std::vector<std::string> count_texts;
    std::string_view hint;
    for (const int64_t count : counts) {
      count_texts.push_back(std::to_string(count));
      if (labels.match_classes(count + 1)) hint = "; if the first label is a header or the background, remove it";
      if (labels.match_classes(count - 1)) hint = "; if class 0 is the background, add a label for it";
    }
    reject("{} has {}, but the model's outputs have {} classes{}", path, labels.describe_count(),
           counts.empty() ? "no" : join(count_texts), hint);
  }

  const Model& model_;
  const std::string& signature_;
  int subgraph_index_;
  const tflite::Subgraph& subgraph_;
  const std::vector<Tensor>& inputs_;
  const std::vector<Tensor>& outputs_;
  /// One for each output.
  std::vector<const tflite::Operator*> index_sources_;
  std::vector<OutputClasses> classes_;
};

}  // namespace

std::string OutputClasses::get_name(int64_t index) const {
  const auto found = names.find(index);
  return found != names.end() ? found->second : format("class {}", index);
}

std::vector<OutputClasses> find_output_classes(const Model& model, const std::string& signature,
                                               const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                                               const std::string& labels_path) {
  ClassFinder finder(model, signature, inputs, outputs);
  labels_path.empty() ? finder.apply_embedded_labels() : finder.apply_label_file(labels_path);
  return finder.classes();
}

void check_class_indices(const Tensor& output, const OutputClasses& classes) {
  if (!classes.names_are_unchecked || classes.names.empty()) return;
  const int64_t last_index = classes.names.rbegin()->first;
  for (const double index : read_real_values(output)) {
    if (index > static_cast<double>(last_index))
      reject("output '{}' holds class {:.0f}, but --labels ends at class {}", output.name(), index, last_index);
  }
}

}  // namespace tflare::cli
