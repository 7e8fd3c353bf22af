// Decodes image files. Pixels are oriented by the EXIF tag, and composited over white where they are transparent.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "tflare/types.h"

namespace tflare::cli {

/// JPEG, PNG or BMP. stb decodes more formats, but silently misreads some files in them.
bool is_image_file(const Bytes& file);

/// Row-major, with interleaved channels.
struct RgbImage {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> values = {};
};

RgbImage decode_image(const Bytes& file);

/// The axes of an input that holds one grey or RGB image.
struct ImageLayout {
  int height_axis = 0;
  int width_axis = 0;
  int channel_count = 1;
  bool channels_first = false;
};

/// `dynamic_shape` is `shape` with -1 for each dynamic dimension. Returns nothing if the input is not an image.
std::optional<ImageLayout> find_image_layout(const Shape& shape, const Shape& dynamic_shape);

struct ResizedImage {
  /// The input's, with its dynamic dimensions resolved.
  Shape shape;
  /// From 0 to 255; row-major, with interleaved channels.
  std::vector<float> pixels;
};

/// Returns the image resized to `shape`. A height or width that is -1 in `dynamic_shape` takes the image's own.
ResizedImage read_image(const Bytes& file, Shape shape, const Shape& dynamic_shape, const ImageLayout& layout);

}  // namespace tflare::cli
