#include "backends/commands.h"

#include "backends/driver_device.h"
#include "base/error.h"

namespace tflare {
namespace {

struct MemoryAccess {
  const Resource* resource = nullptr;
  int64_t begin = 0;
  int64_t end = 0;
  bool is_write = false;
};
using MemoryAccesses = std::vector<MemoryAccess>;

MemoryAccess make_access(const BufferRange& range, bool is_write) {
  return {range.buffer, range.offset, range.offset + range.bytes, is_write};
}

MemoryAccesses get_accesses(const command::Dispatch& dispatch) {
  const std::vector<Access>& access = get_program(dispatch).signature.bindings;
  MemoryAccesses result;
  for (size_t i = 0; i < access.size(); ++i)
    result.push_back(make_access(dispatch.bindings[i], access[i] == Access::kWrite));
  return result;
}
MemoryAccesses get_accesses(const command::Upload& transfer) {
  return {{transfer.from, 0, transfer.to.bytes, false}, make_access(transfer.to, true)};
}
MemoryAccesses get_accesses(const command::Download& transfer) {
  return {make_access(transfer.from, false), {transfer.to, 0, transfer.from.bytes, true}};
}
MemoryAccesses get_accesses(const command::Copy& transfer) {
  return {make_access(transfer.from, false), make_access(transfer.to, true)};
}

bool has_hazard(const MemoryAccess& a, const MemoryAccess& b) {
  return a.resource == b.resource && (a.is_write || b.is_write) && a.begin < b.end && b.begin < a.end;
}

}  // namespace

void check_memory_bounds(const GpuMemory& memory, int64_t buffer_bytes) {
  if (memory.bytes <= buffer_bytes - memory.offset) return;
  fail(ErrorKind::kInvalidArgument, "GpuMemory with bytes={} and offset={} exceeds its buffer of {} bytes",
       memory.bytes, memory.offset, buffer_bytes);
}

std::vector<bool> find_barriers(std::span<const Command> commands) {
  // Bounds the hazard search. This many concurrent accesses already saturate any device.
  constexpr size_t kMaxUnorderedAccesses = 256;
  std::vector<bool> barriers;
  MemoryAccesses unordered;
  for (const Command& command : commands) {
    const MemoryAccesses accesses = std::visit([](const auto& kind) { return get_accesses(kind); }, command);
    barriers.push_back(unordered.size() > kMaxUnorderedAccesses ||
                       std::find_first_of(accesses.begin(), accesses.end(), unordered.begin(), unordered.end(),
                                          has_hazard) != accesses.end());
    if (barriers.back()) unordered.clear();
    unordered.append_range(accesses);
  }
  return barriers;
}

}  // namespace tflare
