#pragma once

#include <algorithm>

#include "base/types.h"

namespace tflare {

/// A bump allocator for a work group's shared memory. A KernelBuilder has one, and an estimator that makes the same
/// allocations in the same order gets the kernel's exact size.
class SharedAllocator {
 public:
  /// A cluster's mbarrier takes the first vector; see kRemoteShared.
  explicit SharedAllocator(int cluster_size = 1) : start_(cluster_size > 1 ? kVectorBytes : 0) {}

  /// Returns the offset.
  int64_t allocate(int64_t bytes, int64_t alignment = kVectorBytes) {
    const int64_t offset = round_up(end_, alignment);
    end_ = offset + round_up(bytes, kVectorBytes);
    peak_bytes_ = std::max(peak_bytes_, end_);
    return offset;
  }
  /// Later allocations overlay the earlier ones.
  void reset() { end_ = start_; }
  int64_t get_peak_bytes() const { return peak_bytes_; }

 private:
  int64_t start_;
  int64_t end_ = start_;
  int64_t peak_bytes_ = 0;
};

}  // namespace tflare
