#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace tflare::cli {

struct Audio {
  int64_t sample_rate = 0;
  /// From -1 to 1; the mean of the channels.
  std::vector<float> samples = {};
};

bool is_wav_file(const Bytes& file);
/// Reads PCM of 8 to 32 bits, or floats. The result has a positive rate and at least one sample.
Audio read_wav(const Bytes& file);

}  // namespace tflare::cli
