#include "plan/io_layout.h"

#include <algorithm>

namespace tflare {

std::vector<int64_t> compute_io_offsets(std::span<const int64_t> sizes, const Target& target) {
  const int alignment = std::max(target.binding_alignment, kHostAlignment);
  std::vector<int64_t> offsets = {0};
  for (const int64_t size : sizes) {
    offsets.back() = round_up(offsets.back(), alignment);
    offsets.push_back(offsets.back() + get_padded_size(size));
  }
  return offsets;
}

}  // namespace tflare
