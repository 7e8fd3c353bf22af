// Chooses how pixels map to an input's values.
#pragma once

#include "cli/formats/image.h"
#include "cli/formats/metadata.h"

namespace tflare::cli {

/// An input's real value is (pixel - mean) / deviation, for pixels from 0 to 255.
struct Normalization {
  std::vector<double> mean;
  std::vector<double> deviation;
};

/// Returns one value per channel: from `flags`, whose lists may be empty or have one value; else from `metadata`; else
/// from the integer type of `spec`. Throws if none of them determines the range, or if the result does not fit the
/// input's quantization.
Normalization choose_normalization(const Normalization& flags, const TensorMetadata& metadata, const TensorSpec& spec,
                                   int channel_count);

/// Returns the tensor for the input `spec`, in the shape of `image`.
Tensor normalize_image(const ResizedImage& image, const ImageLayout& layout, const Normalization& normalization,
                       TensorSpec spec);

}  // namespace tflare::cli
