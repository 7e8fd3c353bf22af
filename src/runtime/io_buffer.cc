// At batch size 1 these copies often take longer than the model. The thresholds below were measured on an H200.
#include "runtime/io_buffer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/bulk.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "runtime/constants.h"

namespace tflare {
namespace {

/// From this size on, a copy would fill the core's cache, which the device reads more slowly than main memory.
constexpr int64_t kMinNonTemporalBytes = 256 << 10;
/// From this size on, an upload is pipelined: each chunk is transferred while the next is copied to pinned memory.
constexpr int64_t kMinPipelinedBytes = 512 << 10;
/// The host's overhead for submitting one more chunk, expressed as the bytes that the bus transfers in that time.
constexpr double kChunkOverheadBytes = 200 << 10;
/// The minimum work for one thread. Smaller tensors are in the cache of the caller's core, and are best copied there.
constexpr int64_t kMinBytesPerThread = 512 << 10;
constexpr int64_t kMaxCopyThreads = 8;

/// One core's copy bandwidth is far below that of the bus, so a large copy uses several threads.
int64_t get_copy_thread_count(int64_t bytes) {
  static const int64_t core_count = std::thread::hardware_concurrency();
  return std::max<int64_t>(std::min({bytes / kMinBytesPerThread, core_count, kMaxCopyThreads}), 1);
}

/// Splits `bytes` into `chunks_per_thread` chunks for each thread, and calls `copy(begin, end)` on each chunk.
template <typename Copy>
void copy_in_parallel(ThreadPool& pool, int64_t bytes, int64_t chunks_per_thread, const Copy& copy) {
  const int64_t thread_count = get_copy_thread_count(bytes);
  const auto get_chunk_offset = [&](size_t chunk) {
    return std::min(round_up(bytes * static_cast<int64_t>(chunk) / (thread_count * chunks_per_thread), kHostAlignment),
                    bytes);
  };
  if (thread_count * chunks_per_thread == 1) return copy(0, bytes);
  pool.run(thread_count * chunks_per_thread, thread_count,
           [&](size_t chunk) { copy(get_chunk_offset(chunk), get_chunk_offset(chunk + 1)); });
}

}  // namespace

IoBuffer::IoBuffer(Device& device, std::span<const int64_t> sizes, size_t host_count, int64_t status_bytes,
                   bool is_mapped)
    : copy_thread_pool_(&device.get_copy_thread_pool()), sizes_(std::from_range, sizes.first(host_count)) {
  std::vector<int64_t> all_sizes = sizes_;
  if (status_bytes > 0) all_sizes.push_back(status_bytes);
  const int64_t pinned_bytes = get_padded_size(compute_io_offsets(all_sizes, device.get_limits()).back());
  host_bytes_ = is_mapped ? get_padded_size(compute_io_offsets(sizes_, device.get_limits()).back()) : pinned_bytes;
  all_sizes.append_range(sizes.subspan(host_count));

  const std::vector<int64_t> offsets = compute_io_offsets(all_sizes, device.get_limits());
  device_buffer_ = device.allocate(get_padded_size(offsets.back()));
  for (size_t i = 0; i < all_sizes.size(); ++i)
    ranges_.push_back({device_buffer_.get(), offsets[i], get_padded_size(all_sizes[i])});
  staging_buffer_ = device.allocate_host(pinned_bytes);
  std::memset(staging_buffer_->bytes().data(), 0, pinned_bytes);
  if (status_bytes == 0) return;
  status_ = ranges_[host_count];
  ranges_.erase(ranges_.begin() + static_cast<ptrdiff_t>(host_count));
  if (is_mapped) status_.buffer = staging_buffer_->get_mapped_buffer();
}

void IoBuffer::clear(Queue& queue) const {
  // Transfers cover whole ranges, so their gaps and padding must be initialized too.
  queue.write(get_device_range(0, host_bytes_), staging_buffer_->bytes().data());
  for (const BufferRange& range : std::span(ranges_).subspan(get_host_count())) {
    write_padded(queue, *device_buffer_, range.offset + range.bytes - get_padded_size(0), {});
  }
}

Command IoBuffer::make_upload_command(const Program* copy_kernel) const {
  if (copy_kernel == nullptr) return command::Upload{staging_buffer_.get(), get_device_range(0, host_bytes_)};
  return command::Dispatch{copy_kernel,
                           {{staging_buffer_->get_mapped_buffer(), 0, host_bytes_}, get_device_range(0, host_bytes_)}};
}

Command IoBuffer::make_download_command(const Program* copy_kernel) const {
  if (copy_kernel == nullptr) return command::Download{get_device_range(0, host_bytes_), staging_buffer_.get()};
  return command::Dispatch{copy_kernel,
                           {get_device_range(0, host_bytes_), {staging_buffer_->get_mapped_buffer(), 0, host_bytes_}}};
}

bool IoBuffer::has_pinned_pointer(std::span<const void* const> tensors) const {
  TFLARE_CHECK(tensors.size() == get_host_count());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == get_pinned_bytes(i).data()) return true;
  }
  return false;
}

template <typename Visit>
void IoBuffer::for_each_overlap(int64_t begin, int64_t end, const Visit& visit) const {
  for (size_t i = 0; i < get_host_count(); ++i) {
    const int64_t first = std::max<int64_t>(begin - ranges_[i].offset, 0);
    const int64_t last = std::min(end - ranges_[i].offset, sizes_[i]);
    if (first < last) visit(i, first, get_pinned_bytes(i).subspan(first, last - first));
  }
}

bool IoBuffer::stage_inputs(Queue& queue, std::span<const void* const> inputs) const {
  const auto stage = [&](int64_t begin, int64_t end) {
    for_each_overlap(begin, end, [&](size_t i, int64_t offset, std::span<std::byte> destination) {
      const std::byte* source = static_cast<const std::byte*>(inputs[i]) + offset;
      if (source == destination.data()) return;
      if (host_bytes_ >= kMinNonTemporalBytes && staging_buffer_->is_pinned())
        return copy_non_temporal(destination, source);
      std::memcpy(destination.data(), source, destination.size());
    });
  };
  if (has_pinned_pointer(inputs)) {
    stage(0, host_bytes_);
    return true;
  }
  if (!queue.has_async_writes() || host_bytes_ < kMinPipelinedBytes) {
    copy_in_parallel(*copy_thread_pool_, host_bytes_, 1, stage);
    return true;
  }
  // The chunk count balances the overhead of each submission against the last chunk's transfer, which is not
  // overlapped.
  const auto bytes_per_thread =
      static_cast<double>(host_bytes_) / static_cast<double>(get_copy_thread_count(host_bytes_));
  std::mutex mutex;
  copy_in_parallel(*copy_thread_pool_, host_bytes_, std::lround(std::sqrt(bytes_per_thread / kChunkOverheadBytes)),
                   [&](int64_t begin, int64_t end) {
                     stage(begin, end);
                     const std::lock_guard lock(mutex);
                     queue.submit_write(get_device_range(begin, end), staging_buffer_->bytes().data() + begin);
                   });
  return false;
}

void IoBuffer::copy_outputs(std::span<void* const> outputs) const {
  const auto copy_range = [&](int64_t begin, int64_t end) {
    for_each_overlap(begin, end, [&](size_t i, int64_t offset, std::span<std::byte> source) {
      std::byte* destination = static_cast<std::byte*>(outputs[i]) + offset;
      if (destination != source.data()) std::memcpy(destination, source.data(), source.size());
    });
  };
  has_pinned_pointer(outputs) ? copy_range(0, host_bytes_)
                              : copy_in_parallel(*copy_thread_pool_, host_bytes_, 1, copy_range);
}

}  // namespace tflare
