// Fits audio to a model's input: resampled to the model's rate, and split into consecutive windows.
#pragma once

#include "cli/formats/wav.h"
#include "tflare/tensor.h"

namespace tflare::cli {

/// Returns `audio` at `sample_rate`, with the same duration and no delay.
Audio resample_audio(Audio audio, int64_t sample_rate);

/// Audio in windows of one input's length, with no overlap.
class AudioWindows {
 public:
  /// A length that is -1 in `dynamic_shape`, which is otherwise `spec.shape`, takes the whole audio as one window.
  /// Throws if the input is not a waveform.
  AudioWindows(Audio audio, TensorSpec spec, const Shape& dynamic_shape);

  int64_t window_count() const;
  double window_seconds() const;
  /// Samples past the end of the audio are silence.
  Tensor get_window(int64_t index) const;

 private:
  Audio audio_;
  TensorSpec spec_;
};

}  // namespace tflare::cli
