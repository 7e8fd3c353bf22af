#include "cli/normalization.h"

#include <algorithm>
#include <cmath>

#include "base/types.h"
#include "cli/formats/elements.h"
#include "cli/model_flags.h"

namespace tflare::cli {
namespace {

constexpr double kMaxPixel = 255;

/// The real values of the minimum and the maximum of an integer input.
std::pair<double, double> get_real_range(const TensorSpec& spec) {
  const auto [min, max] = get_integer_range(spec.type);
  return {dequantize(spec, static_cast<double>(min)), dequantize(spec, static_cast<double>(max))};
}

/// Whether the input's stored values are the pixels themselves. Calibration maps black and white to the ends of an
/// 8-bit type, if all channels share one normalization. Such a range starts at 0 or is centred on 0; an RGB range with
/// another offset comes from a data set's per-channel means, which cannot be recovered from it.
bool stores_raw_pixels(const TensorSpec& spec, int channel_count) {
  // Calibration images need not reach black or white. ImageNet's means are 13 steps off centre.
  constexpr int64_t kToleranceSteps = 8;
  if (is_float(spec.type) || spec.type == DataType::kBool) return false;
  if (spec.scale == 0) return true;
  if (get_bit_width(spec.type) != 8) return false;
  const int64_t zero_level = spec.zero_point - get_integer_range(spec.type).first;
  return channel_count == 1 || zero_level <= kToleranceSteps || std::abs(zero_level - 128) <= kToleranceSteps;
}

Normalization get_raw_normalization(const TensorSpec& spec) {
  const double offset = spec.type == DataType::kI8 ? 128 : 0;
  if (spec.scale == 0) return {{offset}, {1}};
  return {{offset + static_cast<double>(spec.zero_point)}, {1 / double{spec.scale}}};
}

[[noreturn]] void reject_unknown_range(const TensorSpec& spec) {
  std::string type = describe(spec);
  if (!is_float(spec.type)) {
    const auto [min, max] = get_real_range(spec);
    type += format(", quantized from {:.4g} to {:.4g}", min, max);
  }
  reject(
      "the model does not state the pixel range of input '{}' ({}); pass --mean 0 --std 255 for 0 to 1, "
      "--mean 127.5 --std 127.5 for -1 to 1, --mean 0 --std 1 for 0 to 255, or "
      "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375 for ImageNet's statistics",
      spec.name, type);
}

void broadcast_to_channels(std::vector<double>& values, int channel_count, std::string_view parameter) {
  for (const double value : values) {
    if (!std::isfinite(value)) reject("{} is {}; expected a finite number", parameter, value);
  }
  if (values.size() == 1) values.resize(channel_count, double{values[0]});
  if (std::ssize(values) != channel_count)
    reject("{} has {} values, but the input has {} channel(s)", parameter, values.size(), channel_count);
}

/// Rejects a normalization meant for another range: saturation or rounding would leave almost no distinct levels.
void check_quantized_levels(double mean, double deviation, const TensorSpec& spec) {
  constexpr double kMinLevelCount = 8;
  const double black = -mean / deviation;
  const double white = (kMaxPixel - mean) / deviation;
  const auto [min, max] = get_real_range(spec);
  const double overlap = std::abs(std::clamp(white, min, max) - std::clamp(black, min, max));
  const double step = std::max(1 / std::abs(deviation), spec.scale == 0 ? 1.0 : spec.scale);
  if (overlap / step >= kMinLevelCount) return;
  reject(
      "mean={} and std={} map pixels to {:.4g} to {:.4g}, but input '{}' holds {:.4g} to {:.4g} in {}; pass "
      "another --mean and --std",
      mean, deviation, black + 0.0, white, spec.name, min, max, get_name(spec.type));
}

}  // namespace

Normalization choose_normalization(const Normalization& flags, const TensorMetadata& metadata, const TensorSpec& spec,
                                   int channel_count) {
  if (!is_float(spec.type) && !(spec.scale >= 0))
    reject("input '{}' has scale={}; expected a positive number", spec.name, spec.scale);
  const bool has_flags = !flags.mean.empty() || !flags.deviation.empty();
  const bool is_raw = stores_raw_pixels(spec, channel_count);
  Normalization result;
  if (has_flags) {
    result = flags;
    if (result.mean.empty()) result.mean = {0};
    if (result.deviation.empty()) result.deviation = {1};
  } else if (!metadata.mean.empty() && !(is_raw && spec.type == DataType::kU8)) {
    // The metadata of a uint8 input that stores pixels only describes their real values.
    result = {metadata.mean, metadata.deviation};
  } else if (is_raw) {
    result = get_raw_normalization(spec);
  } else {
    reject_unknown_range(spec);
  }
  const std::string_view deviation_name = has_flags ? "--std" : "the metadata's std";
  broadcast_to_channels(result.mean, channel_count, has_flags ? "--mean" : "the metadata's mean");
  broadcast_to_channels(result.deviation, channel_count, deviation_name);
  for (int channel = 0; channel < channel_count; ++channel) {
    if (result.deviation[channel] == 0) reject("{} is 0; expected a non-zero divisor", deviation_name);
    if (!is_float(spec.type) && spec.type != DataType::kBool)
      check_quantized_levels(result.mean[channel], result.deviation[channel], spec);
  }
  return result;
}

Tensor normalize_image(const ResizedImage& image, const ImageLayout& layout, const Normalization& normalization,
                       TensorSpec spec) {
  std::vector<double> values(image.pixels.size());
  const size_t pixel_count = values.size() / layout.channel_count;
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t channel = i % layout.channel_count;
    values[layout.channels_first ? channel * pixel_count + i / layout.channel_count : i] =
        (image.pixels[i] - normalization.mean[channel]) / normalization.deviation[channel];
  }
  spec.shape = image.shape;
  return make_tensor(spec, values);
}

}  // namespace tflare::cli
