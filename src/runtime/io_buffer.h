// The buffer of a Plan's inputs, or of its outputs, and the transfers between the caller's memory and the device.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/device.h"

namespace tflare {

/// All tensors share one device buffer. The host-visible ones are mirrored in a pinned staging buffer, so that one copy
/// transfers them all.
class IoBuffer {
 public:
  IoBuffer() = default;
  /// The first `host_count` tensors are host-visible. They are followed by a status buffer of `status_bytes`, which
  /// transfers include unless `is_mapped`.
  IoBuffer(Device& device, std::span<const int64_t> sizes, size_t host_count, int64_t status_bytes = 0,
           bool is_mapped = false);

  /// Zeros the host-visible tensors, and the padding of all tensors.
  void clear(Queue& queue) const;

  size_t get_host_count() const { return sizes_.size(); }
  const BufferRange& get_range(size_t index) const { return ranges_[index]; }
  std::span<std::byte> get_pinned_bytes(size_t index) const {
    return staging_buffer_->bytes().subspan(ranges_[index].offset, sizes_[index]);
  }

  /// The status buffer as kernels bind it, and its host copy.
  const BufferRange& get_status_range() const { return status_; }
  std::span<std::byte> get_pinned_status() const {
    return staging_buffer_->bytes().subspan(status_.offset, status_.bytes);
  }

  /// Transfers from and to the staging buffer. `copy_kernel` is null, or the program from `add_copy_kernels` for that
  /// direction.
  Command make_upload_command(const Program* copy_kernel) const;
  Command make_download_command(const Program* copy_kernel) const;

  /// Copies the caller's tensors to the staging buffer, and may also upload them. Returns whether the upload command is
  /// still needed.
  bool stage_inputs(Queue& queue, std::span<const void* const> inputs) const;
  /// Copies the staging buffer to the caller's tensors. The download must have completed.
  void copy_outputs(std::span<void* const> outputs) const;

 private:
  BufferRange get_device_range(int64_t begin, int64_t end) const { return {device_buffer_.get(), begin, end - begin}; }
  /// Whether any of `tensors` already points to its range of the staging buffer.
  bool has_pinned_pointer(std::span<const void* const> tensors) const;
  /// Calls `visit(index, offset, pinned_bytes)` for each tensor's overlap with [begin, end) of the staging buffer.
  template <typename Visit>
  void for_each_overlap(int64_t begin, int64_t end, const Visit& visit) const;

  ThreadPool* copy_thread_pool_ = nullptr;
  std::vector<int64_t> sizes_;
  int64_t host_bytes_ = 0;
  /// The staging buffer uses the same offsets.
  std::vector<BufferRange> ranges_;
  BufferRange status_;
  std::unique_ptr<Buffer> device_buffer_;
  std::unique_ptr<HostBuffer> staging_buffer_;
};

}  // namespace tflare
