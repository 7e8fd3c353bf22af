// Helpers shared by the back ends' queues.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/device.h"

namespace tflare {

/// Returns the range to bind for a shader that declares an array of vectors. An empty range, which may start at its
/// buffer's end, becomes the first vector.
inline BufferRange pad_to_vectors(const BufferRange& range) {
  return {range.buffer, range.bytes == 0 ? 0 : range.offset, get_padded_size(range.bytes)};
}

/// Throws kInvalidArgument unless `memory` lies within its buffer of `buffer_bytes` bytes.
void check_memory_bounds(const GpuMemory& memory, int64_t buffer_bytes);

/// Pageable host memory, for drivers that have no pinned memory.
class PlainHostBuffer final : public HostBuffer {
 public:
  explicit PlainHostBuffer(int64_t size) : bytes_(size) {}
  std::span<std::byte> bytes() override { return bytes_; }
  bool is_pinned() const override { return false; }

 private:
  std::vector<std::byte> bytes_;
};

/// For drivers without command buffers: the commands are issued again at every submission.
struct CommandList : Recording {
  explicit CommandList(std::span<const Command> list) : commands(list.begin(), list.end()) {}
  std::vector<Command> commands;
};

/// Returns, for each command, whether it needs a barrier before it: whether it has a hazard with any command since the
/// previous barrier.
std::vector<bool> find_barriers(std::span<const Command> commands);

}  // namespace tflare
