// How a plan's inputs, or its outputs, are packed into one buffer.
#pragma once

#include <span>
#include <vector>

#include "base/types.h"
#include "target/target.h"

namespace tflare {

/// Buffer sizes are padded to a multiple of the vector size, and are never zero.
constexpr int64_t kBufferPadding = kVectorBytes;
constexpr int64_t get_padded_size(int64_t bytes) { return round_up(bytes > 0 ? bytes : 1, kBufferPadding); }

/// Tensors in pinned memory are aligned to cache lines.
constexpr int kHostAlignment = 64;

/// Returns the offset of each tensor, followed by the padded end of the last one.
std::vector<int64_t> compute_io_offsets(std::span<const int64_t> sizes, const Target& target);

}  // namespace tflare
