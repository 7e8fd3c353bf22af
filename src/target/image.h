// Memory that a device accesses through its texture units. To a Kernel it is bytes like any other: texel i holds the
// bytes from i × its size, and texels are numbered with x fastest. Channels are unsigned integers, so no bit changes.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tflare {

// NOLINTNEXTLINE(performance-enum-size): leaves an Image without padding, so that it can be hashed and saved as bytes.
enum class Storage : int32_t { kBuffer, kImageBuffer, kTexture2d, kTexture3d, kTextureArray, kSingleTexture2d };

/// As in "texture_2d".
std::string_view get_name(Storage storage);
/// Throws kInvalidArgument.
Storage parse_storage(std::string_view text);

/// Of 4, 8 or 16 bytes.
struct Texel {
  int channels = 4;
  int channel_bytes = 4;

  int bytes() const { return channels * channel_bytes; }
  auto operator<=>(const Texel&) const = default;
};

/// How a binding is stored. For a buffer, the other fields are unused.
struct Image {
  Storage storage = Storage::kBuffer;
  Texel texel = {};
  int width = 1;
  int height = 1;
  /// Or layers.
  int depth = 1;
  /// If not 0, the image is a view of a buffer's range, with rows this many texels apart.
  int pitch = 0;

  bool is_buffer() const { return storage == Storage::kBuffer; }
  bool is_view() const { return pitch != 0; }
  /// How many coordinates address a texel.
  int get_axis_count() const {
    return storage == Storage::kImageBuffer                                      ? 1
           : storage == Storage::kTexture3d || storage == Storage::kTextureArray ? 3
                                                                                 : 2;
  }
  int64_t bytes() const { return int64_t{is_view() ? pitch : width} * height * depth * texel.bytes(); }
  auto operator<=>(const Image&) const = default;
};

/// A device's images. Sizes are in texels, and 0 where it lacks that kind, or cannot write it.
struct ImageLimits {
  /// Of two with one size, the better comes first.
  std::vector<Texel> texels = {};
  int max_buffer = 0;
  int max_2d = 0;
  int max_3d = 0;
  int max_layers = 0;
  /// What the pitch of a 2-D view of a buffer must be a multiple of.
  int pitch_alignment = 0;
  /// In one kernel.
  int max_read = 0;
  int max_written = 0;
};

}  // namespace tflare
