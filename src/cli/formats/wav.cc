#include "cli/formats/wav.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

constexpr size_t kRiffHeaderSize = 12;
constexpr size_t kChunkHeaderSize = 8;

Bytes find_chunk(const Bytes& file, std::string_view id) {
  // A writer to a pipe cannot seek back to store the size, and leaves a placeholder near 2 or 4 GiB.
  constexpr size_t kMinPlaceholderSize = 0x7fff0000;
  for (size_t offset = kRiffHeaderSize; offset + kChunkHeaderSize <= file.size();) {
    const size_t declared_size = load_unaligned<uint32_t>(file.data() + offset + 4);
    const size_t size = std::min(declared_size, file.size() - offset - kChunkHeaderSize);
    if (as_text(file).substr(offset, 4) == id) {
      if (size < declared_size && declared_size < kMinPlaceholderSize)
        reject("the WAV file is truncated: its '{}' chunk has {} of {} bytes", id, size, declared_size);
      return file.slice(offset + kChunkHeaderSize, size);
    }
    offset += kChunkHeaderSize + size + size % 2;
  }
  reject("the WAV file is corrupt: it has no '{}' chunk", id);
}

double decode_sample(const std::byte* source, bool is_float, size_t size) {
  if (is_float) return size == sizeof(float) ? load_unaligned<float>(source) : load_unaligned<double>(source);
  if (size == 1) return (load_unaligned<uint8_t>(source) - 128) / 128.0;
  uint32_t bits = 0;
  std::memcpy(&bits, source, size);
  return static_cast<int32_t>(bits << (32 - 8 * size)) * 0x1p-31;
}

}  // namespace

bool is_wav_file(const Bytes& file) {
  return file.size() >= kRiffHeaderSize && as_text(file).starts_with("RIFF") && as_text(file).substr(8, 4) == "WAVE";
}

Audio read_wav(const Bytes& file) {
  enum { kEncoding = 0, kChannels = 2, kSampleRate = 4, kBits = 14, kExtendedEncoding = 24 };
  enum { kPcm = 1, kFloat = 3, kExtensible = 0xfffe };
  const Bytes header = find_chunk(file, "fmt ");
  const auto read_field = [&](size_t offset) {
    if (header.size() < offset + 2) reject("the WAV file's 'fmt ' chunk is truncated at {} bytes", header.size());
    return load_unaligned<uint16_t>(header.data() + offset);
  };
  const int encoding = read_field(read_field(kEncoding) == kExtensible ? kExtendedEncoding : kEncoding);
  const size_t channel_count = read_field(kChannels);
  const size_t size = (read_field(kBits) + 7) / 8;
  if (encoding == kPcm ? size < 1 || size > 4 : encoding != kFloat || (size != 4 && size != 8)) {
    reject("the WAV file has encoding={} and bits={}, which is neither PCM nor float; convert it to 16-bit PCM",
           encoding, read_field(kBits));
  }
  Audio audio{.sample_rate = load_unaligned<uint32_t>(header.data() + kSampleRate)};
  if (channel_count == 0 || audio.sample_rate == 0)
    reject("the WAV file is corrupt: it has channels={} and sample_rate={}", channel_count, audio.sample_rate);

  const Bytes data = find_chunk(file, "data");
  audio.samples.resize(data.size() / size / channel_count);
  if (audio.samples.empty()) reject("the WAV file has no samples");
  const std::byte* source = data.data();
  for (float& sample : audio.samples) {
    double sum = 0;
    for (size_t channel = 0; channel < channel_count; ++channel, source += size)
      sum += decode_sample(source, encoding == kFloat, size);
    sample = static_cast<float>(sum / static_cast<double>(channel_count));
  }
  return audio;
}

}  // namespace tflare::cli
