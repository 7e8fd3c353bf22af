#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "plan/plan.h"
#include "runtime/device.h"

namespace tflare {

/// An offset in a buffer, with shared ownership of that buffer.
struct SharedRange {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
};

/// Uploads constants, deduplicated by content, so that plans for other shapes, signatures and threads share their
/// weights. It holds only weak references: an allocation is freed with its last SharedRange. Thread-safe.
class ConstantPool {
 public:
  /// Returns one range for each constant, zero-filled to its padded size. New constants share a few new allocations.
  std::vector<SharedRange> upload(Device& device, Queue& queue, std::span<const Constant> constants);
  /// Uploads a constant texture, deduplicated in the same way.
  std::shared_ptr<Buffer> upload(Device& device, const Texture& texture);

 private:
  struct Entry {
    std::weak_ptr<Buffer> buffer;
    int64_t offset = 0;
  };

  /// Uploads constants that are stored consecutively in `staging`, which it overwrites.
  std::vector<SharedRange> upload_batch(Device& device, Queue& queue, std::span<const Constant> constants,
                                        std::span<const Hash> hashes, std::byte* staging);
  /// Uploads a constant that is larger than `staging`, to an allocation of its own.
  SharedRange upload_large(Device& device, Queue& queue, const Constant& constant, std::byte* staging);

  std::mutex mutex_;
  std::map<std::pair<const Device*, Hash>, Entry> entries_;
};

/// Writes `bytes`, then zeros up to their padded size.
void write_padded(Queue& queue, Buffer& buffer, int64_t offset, std::span<const std::byte> bytes);

}  // namespace tflare
