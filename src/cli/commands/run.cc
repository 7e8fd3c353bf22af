#include <algorithm>
#include <cmath>

#include "cli/formats/npy.h"
#include "cli/inputs.h"
#include "cli/report/draw.h"
#include "cli/report/print_outputs.h"

namespace tflare::cli {
namespace {

/// Returns a tensor for each output, with a leading axis of `window_count` unless that is 1.
std::vector<Tensor> allocate_stacked_outputs(const std::vector<Tensor>& outputs, int64_t window_count) {
  std::vector<Tensor> stacked;
  for (const Tensor& output : outputs) {
    TensorSpec spec = output.spec();
    if (window_count > 1) spec.shape.insert(spec.shape.begin(), window_count);
    stacked.emplace_back(std::move(spec));
  }
  return stacked;
}

class Run : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    input_flags_.declare(flags);
    flags.insert(
        flags.end(),
        {{"--output", &output_path_, "Store the outputs in this .npz file, in order, under their names",
          Flag::kWritten},
         {"--labels", &labels_path_, "Class names, one per line, instead of the model's own", Flag::kRead},
         {"--draw", &draw_path_, "Draw the boxes or the mask over the image, into this PNG file", Flag::kWritten},
         {"--threshold", &threshold_, "The minimum score of a detection to print or draw (default 0.5)"}});
  }

  void execute() override {
    if (!draw_path_.empty() && !draw_path_.ends_with(".png") && !draw_path_.ends_with(".PNG"))
      reject("--draw writes a PNG file, so {} must end in .png", draw_path_);
    if (std::isnan(threshold_)) reject("--threshold is {}; expected a number", threshold_);
    const Model model = model_flags_.load();
    const InputSequence sequence = input_flags_.load_sequence(model, model_flags_, Missing::kReject);
    const Bytes image = draw_path_.empty() ? Bytes() : input_flags_.read_first_image(model, model_flags_);
    if (!draw_path_.empty() && sequence.window_count > 1)
      reject("--draw shows one run, but the audio has {} windows", sequence.window_count);
    const OpenDevice device = model_flags_.open_selected_device();
    Runner runner = model_flags_.create_runner(model, sequence.get_window(0));
    detector_ = find_detector(model, model_flags_.signature);
    classes_ = find_output_classes(model, model_flags_.signature, runner.inputs(), runner.outputs(), labels_path_);

    std::vector<Tensor> stacked;
    if (!output_path_.empty()) stacked = allocate_stacked_outputs(runner.outputs(), sequence.window_count);
    for (int64_t window = 0; window < sequence.window_count; ++window) {
      const std::vector<Tensor>& outputs = run_window(runner, sequence, window);
      for (size_t i = 0; i < stacked.size(); ++i)
        std::ranges::copy(outputs[i].bytes(), stacked[i].bytes().begin() + window * std::ssize(outputs[i].bytes()));
      if (!draw_path_.empty()) draw_outputs(image, outputs);
      // Files come before the last printed results, which a closed pipe may cut short.
      if (!output_path_.empty() && window + 1 == sequence.window_count) write_npz(output_path_, stacked);
      if (sequence.window_count > 1) {
        const double start = static_cast<double>(window) * sequence.window_seconds;
        print_line("window {} of {}, {:.3f} to {:.3f} s", window + 1, sequence.window_count, start,
                   start + sequence.window_seconds);
      }
      print_outputs(outputs);
    }
  }

  /// The model's variables carry over from the previous window.
  const std::vector<Tensor>& run_window(Runner& runner, const InputSequence& sequence, int64_t window) const {
    const std::vector<Tensor> inputs = sequence.get_window(window);
    for (size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i].bytes(), runner.input(i).bytes().begin());
    runner.run();
    const std::vector<Tensor>& outputs = runner.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) check_class_indices(outputs[i], classes_[i]);
    return outputs;
  }

  void print_outputs(const std::vector<Tensor>& outputs) const {
    if (detector_) return print_detections(read_detections(*detector_, outputs, classes_, threshold_), threshold_);
    for (size_t i = 0; i < outputs.size(); ++i) print_output(outputs[i], classes_[i]);
  }

  void draw_outputs(const Bytes& image, const std::vector<Tensor>& outputs) const {
    if (detector_)
      return draw_detections(draw_path_, image, read_detections(*detector_, outputs, classes_, threshold_));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto mask = read_mask(outputs[i], classes_[i])) return draw_mask(draw_path_, image, *mask);
    }
    reject("--draw needs a model that ends in TFLite_Detection_PostProcess, or has a mask among its outputs");
  }

  ModelFlags model_flags_;
  InputFlags input_flags_;
  std::string output_path_;
  std::string labels_path_;
  std::string draw_path_;
  double threshold_ = 0.5;
  std::optional<Detector> detector_;
  std::vector<OutputClasses> classes_;
};

}  // namespace

std::unique_ptr<Subcommand> make_run() { return std::make_unique<Run>(); }

}  // namespace tflare::cli
