#include "cli/formats/image.h"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <limits>
#include <memory>

#include "base/text.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
constexpr std::string_view kPngMagic = "\x89PNG";
constexpr std::string_view kBmpMagic = "BM";

const stbi_uc* as_stb_bytes(const Bytes& file) { return reinterpret_cast<const stbi_uc*>(file.data()); }

/// Returns libexif's input: a JPEG file unchanged, or a PNG file's eXIf chunk after the Exif header.
std::string extract_exif(const Bytes& file) {
  constexpr size_t kChunkOverhead = 12;
  const std::string_view text = as_text(file);
  if (!text.starts_with(kPngMagic)) return std::string(text);
  for (size_t offset = 8; offset + kChunkOverhead <= text.size();) {
    const size_t length = exif_get_long(as_stb_bytes(file) + offset, EXIF_BYTE_ORDER_MOTOROLA);
    if (text.substr(offset + 4, 4) == "eXIf") return std::string("Exif\0\0", 6).append(text.substr(offset + 8, length));
    offset += length + kChunkOverhead;
  }
  return {};
}

/// Returns the EXIF orientation, from 1 (upright) to 8.
int read_orientation(const Bytes& file) {
  const std::string source = extract_exif(file);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(source.data()), source.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const int value = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return value >= 1 && value <= 8 ? value : 1;
}

/// Resizes [outer_size, input_size, inner_size] values along the middle axis. The triangle filter widens when it
/// downsamples, as in Pillow's bilinear resize. (stb's resizer aborts on some ordinary sizes.)
template <typename Value>
std::vector<float> resize_axis(std::span<const Value> values, int64_t input_size, int64_t output_size,
                               int64_t inner_size) {
  const int64_t outer_size = std::ssize(values) / input_size / inner_size;
  const double step = static_cast<double>(input_size) / static_cast<double>(output_size);
  const double radius = std::max(step, 1.0);
  std::vector<float> result(outer_size * output_size * inner_size);
  for (int64_t index = 0; index < output_size; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * step - 0.5;
    const int64_t first_tap = std::max<int64_t>(std::llround(std::ceil(centre - radius)), 0);
    const int64_t last_tap = std::min<int64_t>(std::llround(std::floor(centre + radius)), input_size - 1);
    const auto get_weight = [&](int64_t tap) { return 1 - std::abs(static_cast<double>(tap) - centre) / radius; };
    double weight_sum = 0;
    for (int64_t tap = first_tap; tap <= last_tap; ++tap) weight_sum += get_weight(tap);
    for (int64_t tap = first_tap; tap <= last_tap; ++tap) {
      const auto weight = static_cast<float>(get_weight(tap) / weight_sum);
      for (int64_t outer = 0; outer < outer_size; ++outer) {
        const Value* source = &values[(outer * input_size + tap) * inner_size];
        float* sum = &result[(outer * output_size + index) * inner_size];
        for (int64_t i = 0; i < inner_size; ++i) sum[i] += weight * static_cast<float>(source[i]);
      }
    }
  }
  return result;
}

/// Converts pixels of `channel_count` colours and an alpha, in place, to opaque pixels of `channel_count` colours.
template <typename Value>
void composite_over_white(Value* values, size_t pixel_count, int channel_count) {
  constexpr uint32_t kMax = std::numeric_limits<Value>::max();
  const Value* source = values;
  for (size_t pixel = 0; pixel < pixel_count; ++pixel, ++source) {
    const uint32_t alpha = source[channel_count];
    for (int channel = 0; channel < channel_count; ++channel) {
      *values++ = static_cast<Value>((*source++ * alpha + kMax * (kMax - alpha) + kMax / 2) / kMax);
    }
  }
}

/// Opaque pixels of 8 or 16 bits in the file's row order, with the file's orientation.
template <typename Value>
class DecodedImage {
 public:
  DecodedImage(const Bytes& file, int channel_count)
      : channel_count_(channel_count), orientation_(read_orientation(file)) {
    const int size = static_cast<int>(file.size());
    // stb's channel count omits the alpha of a tRNS chunk, so alpha is requested from each format that can have it.
    const bool with_alpha = !as_text(file).starts_with(kJpegMagic);
    const int requested_channels = channel_count + (with_alpha ? 1 : 0);
    int file_channels = 0;
    if constexpr (sizeof(Value) == 1) {
      values_.reset(stbi_load_from_memory(as_stb_bytes(file), size, &column_count_, &row_count_, &file_channels,
                                          requested_channels));
    } else {
      values_.reset(stbi_load_16_from_memory(as_stb_bytes(file), size, &column_count_, &row_count_, &file_channels,
                                             requested_channels));
    }
    if (!values_) reject("the image is corrupt or truncated ({})", stbi_failure_reason());
    // stb pads a truncated BMP file with black.
    if (as_text(file).starts_with(kBmpMagic) && (size < 6 || load_unaligned<uint32_t>(file.data() + 2) > file.size())) {
      reject("the image is truncated at {} bytes", size);
    }
    if (row_count_ == 0 || column_count_ == 0) reject("the image has {}x{} pixels", column_count_, row_count_);
    if (with_alpha) composite_over_white(values_.get(), pixel_count(), channel_count);
  }

  int64_t height() const { return is_transposed() ? column_count_ : row_count_; }
  int64_t width() const { return is_transposed() ? row_count_ : column_count_; }
  std::vector<Value> get_upright_pixels() const { return apply_orientation(values(), row_count_, column_count_); }

  /// Returns upright values from 0 to 255. The orientation is applied last, when the image is small.
  std::vector<float> get_resized_pixels(int64_t height, int64_t width) const {
    constexpr float kStepsPerLevel = sizeof(Value) == 1 ? 1 : 257;
    const int64_t row_count = is_transposed() ? width : height;
    const int64_t column_count = is_transposed() ? height : width;
    std::vector<float> pixels = resize_axis(values(), row_count_, row_count, int64_t{column_count_} * channel_count_);
    pixels = resize_axis<float>(pixels, column_count_, column_count, channel_count_);
    for (float& pixel : pixels) pixel /= kStepsPerLevel;
    return apply_orientation<float>(pixels, row_count, column_count);
  }

 private:
  size_t pixel_count() const { return static_cast<size_t>(row_count_) * column_count_; }
  std::span<const Value> values() const { return {values_.get(), pixel_count() * channel_count_}; }
  bool is_transposed() const { return orientation_ >= 5; }

  template <typename T>
  std::vector<T> apply_orientation(std::span<const T> source, int64_t row_count, int64_t column_count) const {
    const bool mirror_columns = orientation_ == 2 || orientation_ == 3 || orientation_ == 7 || orientation_ == 8;
    const bool mirror_rows = orientation_ == 3 || orientation_ == 4 || orientation_ == 6 || orientation_ == 7;
    std::vector<T> result(source.size());
    const T* next = source.data();
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t column = 0; column < column_count; ++column) {
        const int64_t x = mirror_columns ? column_count - 1 - column : column;
        const int64_t y = mirror_rows ? row_count - 1 - row : row;
        const int64_t index = is_transposed() ? x * row_count + y : y * column_count + x;
        for (int channel = 0; channel < channel_count_; ++channel) result[index * channel_count_ + channel] = *next++;
      }
    }
    return result;
  }

  int channel_count_;
  int orientation_;
  int row_count_ = 0;
  int column_count_ = 0;
  std::unique_ptr<Value, void (*)(void*)> values_{nullptr, stbi_image_free};
};

}  // namespace

bool is_image_file(const Bytes& file) {
  const std::string_view text = as_text(file);
  for (const std::string_view magic : {kJpegMagic, kPngMagic, kBmpMagic}) {
    if (text.starts_with(magic)) return file.size() <= INT_MAX;
  }
  return false;
}

RgbImage decode_image(const Bytes& file) {
  const DecodedImage<uint8_t> image(file, 3);
  return {image.height(), image.width(), image.get_upright_pixels()};
}

std::optional<ImageLayout> find_image_layout(const Shape& shape, const Shape& dynamic_shape) {
  const int rank = static_cast<int>(shape.size());
  const auto is_spatial = [&](int axis) { return dynamic_shape[axis] < 0 || dynamic_shape[axis] > 1; };
  const auto is_colour = [&](int axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (rank == 2 && dynamic_shape[0] > 1 && is_spatial(1)) return ImageLayout{0, 1};
  if (rank == 3 || (rank == 4 && shape[0] == 1)) {
    const int first = rank - 3;
    const int last = rank - 1;
    if (dynamic_shape[last] > 0 && is_colour(last) && is_spatial(first) && is_spatial(first + 1))
      return ImageLayout{first, first + 1, static_cast<int>(shape[last])};
    if (is_colour(first) && is_spatial(first + 1) && is_spatial(last))
      return ImageLayout{first + 1, last, static_cast<int>(shape[first]), true};
  }
  return std::nullopt;
}

ResizedImage read_image(const Bytes& file, Shape shape, const Shape& dynamic_shape, const ImageLayout& layout) {
  const auto resize_image = [&](const auto& image) -> ResizedImage {
    if (dynamic_shape[layout.height_axis] < 0) shape[layout.height_axis] = image.height();
    if (dynamic_shape[layout.width_axis] < 0) shape[layout.width_axis] = image.width();
    return {shape, image.get_resized_pixels(shape[layout.height_axis], shape[layout.width_axis])};
  };
  const bool is_16_bit = stbi_is_16_bit_from_memory(as_stb_bytes(file), static_cast<int>(file.size())) != 0;
  return is_16_bit ? resize_image(DecodedImage<uint16_t>(file, layout.channel_count))
                   : resize_image(DecodedImage<uint8_t>(file, layout.channel_count));
}

}  // namespace tflare::cli
