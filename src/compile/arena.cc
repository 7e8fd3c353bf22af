#include "compile/arena.h"

#include <algorithm>
#include <vector>

#include "base/types.h"

namespace tflare {

// Largest first, each into the lowest gap between the buffers that are live at the same time.
int64_t plan_arena(std::span<Lifetime> buffers, int64_t alignment) {
  std::vector<Lifetime*> order;
  int launch_count = 0;
  for (Lifetime& buffer : buffers) {
    order.push_back(&buffer);
    launch_count = std::max(launch_count, buffer.last + 1);
  }
  std::ranges::stable_sort(order, std::greater(), &Lifetime::bytes);

  // Placed buffers bucketed by the ranges of launches that they touch, so that long graphs plan in near linear time.
  constexpr int kBucketLaunches = 32;
  std::vector<std::vector<const Lifetime*>> placed(ceil_div(launch_count, kBucketLaunches));
  int64_t size = 0;
  for (Lifetime* buffer : order) {
    std::vector<std::pair<int64_t, int64_t>> occupied;
    for (int bucket = buffer->first / kBucketLaunches; bucket <= buffer->last / kBucketLaunches; ++bucket) {
      for (const Lifetime* other : placed[bucket]) {
        if (other->first <= buffer->last && buffer->first <= other->last)
          occupied.emplace_back(other->offset, other->offset + other->bytes);
      }
      placed[bucket].push_back(buffer);
    }
    std::ranges::sort(occupied);
    buffer->offset = 0;
    for (const auto& [begin, end] : occupied) {
      if (begin >= buffer->offset + buffer->bytes) break;
      buffer->offset = std::max(buffer->offset, round_up(end, alignment));
    }
    size = std::max(size, buffer->offset + buffer->bytes);
  }
  return size;
}

}  // namespace tflare
