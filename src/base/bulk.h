// Allocation, copying, reading and hashing of multi-megabyte buffers.
#pragma once

#include <memory>
#include <span>

#include "base/hash.h"

namespace tflare {

/// Returns uninitialized memory. A large block requests huge pages, because faulting in small pages takes longer than
/// filling them.
std::shared_ptr<std::byte[]> allocate_bytes(size_t size);

/// Copies data that this core will not read again. Uses non-temporal stores, which bypass the cache, where the CPU has
/// them.
void copy_non_temporal(std::span<std::byte> destination, const std::byte* source);

/// Fills `destination` from `offset` in an open file. Returns false on an I/O error or an early end of file.
bool read_at(int descriptor, int64_t offset, std::span<std::byte> destination);
/// As `read_at` from offset 0, on all cores.
bool read_in_parallel(int descriptor, std::span<std::byte> destination);

/// XXH3-128 of the XXH3-128 hashes of each 4 MiB chunk. Compiled models store this hash, so it must not change.
Hash hash_in_parallel(std::span<const std::byte> bytes);

}  // namespace tflare
