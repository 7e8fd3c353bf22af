// Reads the TFLITE_METADATA of a model's inputs and outputs.
#pragma once

#include <string>
#include <vector>

#include "tflare/model.h"

namespace tflare::cli {

/// Each field is empty or zero where the model omits it.
struct TensorMetadata {
  /// The input's real value is (pixel - mean) / deviation; one value, or one for each channel.
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  int64_t sample_rate = 0;
  int64_t audio_channel_count = 0;
  /// The appended files with labels for the indices along the class axis, and for the values.
  std::string axis_labels = {};
  std::string value_labels = {};
};

TensorMetadata read_input_metadata(const Model& model, const std::string& signature, size_t index);
TensorMetadata read_output_metadata(const Model& model, const std::string& signature, size_t index);

}  // namespace tflare::cli
