#include "base/bulk.h"

#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/thread_pool.h"

namespace tflare {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;
/// One fault on a huge page costs less than faulting in a quarter of its size as small pages.
constexpr size_t kMinHugePageAllocationBytes = kHugePageBytes / 4;
/// Part of the .tflare file format.
constexpr size_t kHashChunkBytes = 4 << 20;

template <typename Byte>
std::vector<std::span<Byte>> split_into_chunks(std::span<Byte> bytes, size_t size) {
  std::vector<std::span<Byte>> chunks;
  for (size_t start = 0; start < bytes.size(); start += size)
    chunks.push_back(bytes.subspan(start, std::min(size, bytes.size() - start)));
  return chunks;
}

}  // namespace

std::shared_ptr<std::byte[]> allocate_bytes(size_t size) {
  if (size < kMinHugePageAllocationBytes) return std::shared_ptr<std::byte[]>(new std::byte[size]);
  constexpr std::align_val_t kAlignment{kHugePageBytes};
  const size_t capacity = (size + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  auto* block = static_cast<std::byte*>(operator new(capacity, kAlignment));
  madvise(block, capacity, MADV_HUGEPAGE);
  return {block, [](std::byte* pointer) { operator delete(pointer, kAlignment); }};
}

void copy_non_temporal(std::span<std::byte> destination, const std::byte* source) {
  size_t offset = 0;
#ifdef __SSE2__
  if (reinterpret_cast<uintptr_t>(destination.data()) % sizeof(__m128i) == 0) {
    for (; offset + sizeof(__m128i) <= destination.size(); offset += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(destination.data() + offset),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + offset)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(destination.data() + offset, source + offset, destination.size() - offset);
}

bool read_at(int descriptor, int64_t offset, std::span<std::byte> destination) {
  while (!destination.empty()) {
    const ssize_t count = pread(descriptor, destination.data(), destination.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    destination = destination.subspan(count);
    offset += count;
  }
  return true;
}

bool read_in_parallel(int descriptor, std::span<std::byte> destination) {
  std::atomic<bool> succeeded = true;
  const auto chunks = split_into_chunks(destination, kHugePageBytes);
  parallel_for(chunks.size(), [&](size_t i) {
    if (!read_at(descriptor, chunks[i].data() - destination.data(), chunks[i])) succeeded = false;
  });
  return succeeded;
}

Hash hash_in_parallel(std::span<const std::byte> bytes) {
  const auto chunks = split_into_chunks(bytes, kHashChunkBytes);
  std::vector<Hash> hashes(chunks.size());
  parallel_for(hashes.size(), [&](size_t i) { hashes[i] = hash_bytes(chunks[i].data(), chunks[i].size()); });
  return hash_bytes(hashes.data(), hashes.size() * sizeof(Hash));
}

}  // namespace tflare
