#include "runtime/constants.h"

#include <algorithm>
#include <array>

#include "base/archive.h"
#include "base/bulk.h"
#include "base/thread_pool.h"
#include "base/types.h"

namespace tflare {
namespace {

/// The size limit of the staging buffer, unless one chunk is larger.
constexpr int64_t kBatchBytes = 32 << 20;
/// Filling fewer bytes than this is faster than starting a thread.
constexpr int64_t kBytesPerThread = 1 << 20;

int64_t get_allocation_size(const Constant& constant, const Device& device) {
  return round_up(get_padded_size(constant.size()), device.get_limits().binding_alignment);
}

/// Splits `items` into consecutive batches of at most `limit` bytes. A larger item forms a batch by itself.
template <typename Item, typename Size>
std::vector<std::span<const Item>> split_into_batches(std::span<const Item> items, int64_t limit,
                                                      const Size& get_size) {
  std::vector<std::span<const Item>> batches;
  while (!items.empty()) {
    size_t count = 1;
    for (int64_t bytes = get_size(items[0]); count < items.size(); ++count) {
      bytes += get_size(items[count]);
      if (bytes > limit) break;
    }
    batches.push_back(items.first(count));
    items = items.subspan(count);
  }
  return batches;
}

struct FillJob {
  const Constant::Chunk* chunk;
  std::byte* destination;
  Hash* hash;
};

/// Appends jobs that write `chunks` contiguously from `destination` on, and returns the end of that range.
std::byte* add_fill_jobs(std::span<const Constant::Chunk> chunks, std::byte* destination, Hash* hashes,
                         std::vector<FillJob>& jobs) {
  for (const Constant::Chunk& chunk : chunks)
    jobs.push_back({&chunk, std::exchange(destination, destination + chunk.size), hashes++});
  return destination;
}

void run_fill_jobs(std::span<const FillJob> jobs) {
  const auto tasks = split_into_batches(jobs, kBytesPerThread, [](const FillJob& job) { return job.chunk->size; });
  parallel_for(tasks.size(), [&](size_t task) {
    for (const FillJob& job : tasks[task])
      *job.hash = job.chunk->fill({job.destination, job.destination + job.chunk->size});
  });
}

/// Writes `constants` consecutively to `staging`, and returns their hashes.
std::vector<Hash> fill_staging_buffer(const Device& device, std::span<const Constant> constants, std::byte* staging) {
  std::vector<std::vector<Hash>> chunk_hashes;
  chunk_hashes.reserve(constants.size());
  std::vector<FillJob> jobs;
  for (const Constant& constant : constants) {
    std::byte* end =
        add_fill_jobs(constant.chunks, staging, chunk_hashes.emplace_back(constant.chunks.size()).data(), jobs);
    staging += get_allocation_size(constant, device);
    std::fill(end, staging, std::byte{0});
  }
  run_fill_jobs(jobs);
  std::vector<Hash> hashes;
  for (const std::vector<Hash>& constant_hashes : chunk_hashes) hashes.push_back(hash_values(constant_hashes));
  return hashes;
}

/// Generates `constant` in batches through `staging`, and uploads it to `buffer` unless that is null. Returns its hash.
Hash stream_constant(const Constant& constant, std::byte* staging, Queue& queue, Buffer* buffer) {
  std::vector<Hash> hashes(constant.chunks.size());
  int64_t offset = 0;
  for (const auto batch :
       split_into_batches(std::span(constant.chunks), kBatchBytes, std::mem_fn(&Constant::Chunk::size))) {
    std::vector<FillJob> jobs;
    const std::byte* end = add_fill_jobs(batch, staging, &hashes[batch.data() - constant.chunks.data()], jobs);
    run_fill_jobs(jobs);
    if (buffer != nullptr) write_padded(queue, *buffer, offset, {staging, end});
    offset += end - staging;
  }
  return hash_values(hashes);
}

}  // namespace

void write_padded(Queue& queue, Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) {
  const int64_t aligned_bytes = std::ssize(bytes) / kBufferPadding * kBufferPadding;
  if (aligned_bytes > 0) queue.write({&buffer, offset, aligned_bytes}, bytes.data());
  if (aligned_bytes == get_padded_size(std::ssize(bytes))) return;
  std::array<std::byte, kBufferPadding> tail{};
  std::copy(bytes.begin() + aligned_bytes, bytes.end(), tail.begin());
  queue.write({&buffer, offset + aligned_bytes, kBufferPadding}, tail.data());
}

std::vector<SharedRange> ConstantPool::upload(Device& device, Queue& queue, std::span<const Constant> constants) {
  const auto get_size = [&](const Constant& constant) { return get_allocation_size(constant, device); };
  int64_t total_bytes = 0;
  int64_t max_staging_bytes = kBatchBytes;
  for (const Constant& constant : constants) {
    total_bytes += get_size(constant);
    for (const Constant::Chunk& chunk : constant.chunks) max_staging_bytes = std::max(max_staging_bytes, chunk.size);
  }
  const std::shared_ptr<std::byte[]> staging = allocate_bytes(std::min(total_bytes, max_staging_bytes));

  std::vector<SharedRange> ranges;
  for (const std::span<const Constant> batch : split_into_batches(constants, kBatchBytes, get_size)) {
    if (get_size(batch[0]) > kBatchBytes) {
      ranges.push_back(upload_large(device, queue, batch[0], staging.get()));
      continue;
    }
    const std::vector<Hash> hashes = fill_staging_buffer(device, batch, staging.get());
    const std::vector<SharedRange> uploaded = upload_batch(device, queue, batch, hashes, staging.get());
    ranges.append_range(uploaded);
  }
  return ranges;
}

SharedRange ConstantPool::upload_large(Device& device, Queue& queue, const Constant& constant, std::byte* staging) {
  const std::lock_guard lock(mutex_);
  // Hashing the constant takes an extra pass, which pays off only if it may already be on the device. The hash of its
  // size and first chunk is the filter.
  const Hash prefix_hash =
      hash_values(constant.size(), constant.chunks[0].fill({staging, staging + constant.chunks[0].size}));
  if (!entries_[{&device, prefix_hash}].buffer.expired()) {
    const Hash hash = stream_constant(constant, staging, queue, nullptr);
    if (std::shared_ptr<Buffer> buffer = entries_[{&device, hash}].buffer.lock()) return {std::move(buffer)};
  }
  const std::shared_ptr<Buffer> buffer = device.allocate(get_padded_size(constant.size()));
  const Hash hash = stream_constant(constant, staging, queue, buffer.get());
  entries_[{&device, prefix_hash}] = entries_[{&device, hash}] = {buffer};
  return {buffer};
}

std::vector<SharedRange> ConstantPool::upload_batch(Device& device, Queue& queue, std::span<const Constant> constants,
                                                    std::span<const Hash> hashes, std::byte* staging) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.buffer.expired(); });

  // Compact the constants that are not yet on the device to the front of `staging`.
  std::map<Hash, SharedRange> uploaded;
  int64_t missing_bytes = 0;
  const std::byte* next = staging;
  for (size_t i = 0; i < constants.size(); ++i) {
    const int64_t bytes = get_allocation_size(constants[i], device);
    const std::byte* source = std::exchange(next, next + bytes);
    const auto [entry, is_new] = uploaded.try_emplace(hashes[i]);
    if (!is_new) continue;
    if (const auto existing = entries_.find({&device, hashes[i]}); existing != entries_.end()) {
      entry->second = {existing->second.buffer.lock(), existing->second.offset};
    }
    if (entry->second.buffer) continue;
    if (source != staging + missing_bytes) std::memmove(staging + missing_bytes, source, bytes);
    entry->second.offset = std::exchange(missing_bytes, missing_bytes + bytes);
  }
  if (missing_bytes > 0) {
    const std::shared_ptr<Buffer> buffer = device.allocate(missing_bytes);
    queue.write({buffer.get(), 0, missing_bytes}, staging);
    for (auto& [hash, range] : uploaded) {
      if (range.buffer) continue;
      range.buffer = buffer;
      entries_[{&device, hash}] = {buffer, range.offset};
    }
  }

  std::vector<SharedRange> ranges;
  for (const Hash& hash : hashes) ranges.push_back(uploaded[hash]);
  return ranges;
}

std::shared_ptr<Buffer> ConstantPool::upload(Device& device, const Texture& texture) {
  const Bytes contents = texture.contents.bytes();
  const Hash hash = hash_values(texture.image, hash_bytes(contents.data(), contents.size()));
  const std::lock_guard lock(mutex_);
  Entry& existing = entries_[{&device, hash}];
  std::shared_ptr<Buffer> buffer = existing.buffer.lock();
  if (!buffer) existing.buffer = buffer = device.allocate_texture(texture.image, contents.span());
  return buffer;
}

}  // namespace tflare
