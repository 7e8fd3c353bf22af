#include "target/image.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tflare {
namespace {

constexpr std::array<std::string_view, 6> kNames = {"buffer",     "image_buffer",  "texture_2d",
                                                    "texture_3d", "texture_array", "single_texture_2d"};

}  // namespace

std::string_view get_name(Storage storage) { return kNames.at(static_cast<size_t>(storage)); }

Storage parse_storage(std::string_view text) {
  const auto* found = std::ranges::find(kNames, text);
  if (found == kNames.end()) {
    std::string names;
    for (const std::string_view name : kNames) names += format("{}{}", names.empty() ? "" : ", ", name);
    fail(ErrorKind::kInvalidArgument, "unknown storage '{}'; the kinds are {}", text, names);
  }
  return static_cast<Storage>(found - kNames.begin());
}

}  // namespace tflare
