#pragma once

#include <cstdint>
#include <span>

namespace tflare {

/// A buffer that is needed from one launch to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

/// Sets offsets so that buffers which are needed at once do not overlap, and returns the arena's size.
int64_t plan_arena(std::span<Lifetime> buffers, int64_t alignment);

}  // namespace tflare
