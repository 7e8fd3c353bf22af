#include "cli/audio.h"

#include <speex/speex_resampler.h>

#include <algorithm>
#include <memory>

#include "base/types.h"
#include "cli/formats/elements.h"
#include "cli/model_flags.h"

namespace tflare::cli {

Audio resample_audio(Audio audio, int64_t sample_rate) {
  // These bound the ratio, and with it the sizes of the filter and of the result.
  constexpr int64_t kMinRate = 1000;
  constexpr int64_t kMaxRate = 768000;
  constexpr size_t kBlockSize = 1 << 16;
  if (audio.sample_rate == sample_rate) return audio;
  if (std::min(audio.sample_rate, sample_rate) < kMinRate || std::max(audio.sample_rate, sample_rate) > kMaxRate) {
    reject("cannot resample from {} Hz to {} Hz; expected rates from {} to {} Hz", audio.sample_rate, sample_rate,
           kMinRate, kMaxRate);
  }
  int status = RESAMPLER_ERR_SUCCESS;
  const std::unique_ptr<SpeexResamplerState, void (*)(SpeexResamplerState*)> resampler(
      speex_resampler_init(1, audio.sample_rate, sample_rate, SPEEX_RESAMPLER_QUALITY_MAX, &status),
      speex_resampler_destroy);
  const auto check_status = [&] {
    if (status == RESAMPLER_ERR_SUCCESS) return;
    reject("cannot resample from {} Hz to {} Hz: {}", audio.sample_rate, sample_rate, speex_resampler_strerror(status));
  };
  check_status();
  speex_resampler_skip_zeros(resampler.get());

  Audio result{.sample_rate = sample_rate};
  result.samples.resize(ceil_div(std::ssize(audio.samples) * sample_rate, audio.sample_rate));
  std::span<const float> input = audio.samples;
  for (std::span<float> output = result.samples; !output.empty();) {
    // After the last sample, a null input flushes the filter with zeros.
    spx_uint32_t input_count = input.empty() ? kBlockSize : std::min(input.size(), kBlockSize);
    spx_uint32_t output_count = std::min(output.size(), kBlockSize);
    status = speex_resampler_process_float(resampler.get(), 0, input.empty() ? nullptr : input.data(), &input_count,
                                           output.data(), &output_count);
    check_status();
    if (!input.empty()) input = input.subspan(input_count);
    output = output.subspan(output_count);
  }
  return result;
}

AudioWindows::AudioWindows(Audio audio, TensorSpec spec, const Shape& dynamic_shape)
    : audio_(std::move(audio)), spec_(std::move(spec)) {
  if (const auto last_dynamic = std::find(dynamic_shape.rbegin(), dynamic_shape.rend(), -1);
      last_dynamic != dynamic_shape.rend() && count_elements(spec_.shape) == 1) {
    spec_.shape[dynamic_shape.rend() - last_dynamic - 1] = std::ssize(audio_.samples);
  }
  const int64_t length = count_elements(spec_.shape);
  if (length == 0 || !std::ranges::contains(spec_.shape, length) || (!is_float(spec_.type) && spec_.scale == 0)) {
    reject("it is audio, but input '{}' takes {}, which is not one waveform", spec_.name, describe(spec_));
  }
}

int64_t AudioWindows::window_count() const { return ceil_div(std::ssize(audio_.samples), count_elements(spec_.shape)); }

double AudioWindows::window_seconds() const {
  return static_cast<double>(count_elements(spec_.shape)) / static_cast<double>(audio_.sample_rate);
}

Tensor AudioWindows::get_window(int64_t index) const {
  const int64_t length = count_elements(spec_.shape);
  const int64_t start = std::min(index * length, std::ssize(audio_.samples));
  std::vector<double> samples(length);
  std::copy_n(audio_.samples.begin() + start, std::min(length, std::ssize(audio_.samples) - start), samples.begin());
  return make_tensor(spec_, samples);
}

}  // namespace tflare::cli
