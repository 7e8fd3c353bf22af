#include "plan/plan.h"

#include "base/bulk.h"
#include "base/types.h"

namespace tflare {

int64_t Constant::size() const {
  int64_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.size;
  return bytes;
}

Bytes Constant::bytes() const {
  const std::shared_ptr<std::byte[]> block = allocate_bytes(size());
  std::byte* end = block.get();
  for (const Chunk& chunk : chunks) {
    chunk.fill({end, end + chunk.size});
    end += chunk.size;
  }
  return {block, {block.get(), end}};
}

Slice Plan::get_status_slice() const {
  const int64_t word_count = has_status ? kFirstAssertionStatusWord + std::ssize(assertions) : 0;
  return {.space = Slice::Space::kStatus, .bytes = round_up(4 * word_count, kVectorBytes)};
}

}  // namespace tflare
