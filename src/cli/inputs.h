// A model's inputs, read from the user's files or generated.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "cli/audio.h"
#include "cli/model_flags.h"
#include "cli/normalization.h"

namespace tflare::cli {

/// The policy for an input that has no file.
enum class Missing : uint8_t { kReject, kRandom };

/// The inputs of consecutive runs: one run for each window of the longest audio input, or a single run.
struct InputSequence {
  /// One for each input. A Tensor is the same in every run.
  std::vector<std::variant<Tensor, AudioWindows>> sources = {};
  int64_t window_count = 1;
  double window_seconds = 0;

  std::vector<Tensor> get_window(int64_t index) const;
};

struct InputFlags {
  std::vector<std::string> files;
  Normalization normalization;
  /// 0 defers to the model's metadata.
  int sample_rate = 0;

  void declare(std::vector<Flag>& flags);
  /// A file may differ from the model's shape in its dynamic dimensions. Random values are non-zero and seeded.
  InputSequence load_sequence(const Model& model, const ModelFlags& model_flags, Missing missing) const;
  /// Returns the first window, for a subcommand that needs one tensor for each input.
  std::vector<Tensor> load(const Model& model, const ModelFlags& model_flags, Missing missing) const;
  /// Runs `runner`, whose inputs are copies of `inputs`. While the model rejects the random integers among them as
  /// indices, it lowers those in both, and runs again.
  void run_with_valid_indices(Runner& runner, const std::vector<Tensor>& inputs) const;
  /// Returns the contents of the first file that is an image.
  Bytes read_first_image(const Model& model, const ModelFlags& model_flags) const;
};

}  // namespace tflare::cli
