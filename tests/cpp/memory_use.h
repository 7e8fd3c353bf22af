// Measures the memory usage of this process.
#pragma once

#include <cstdint>
#include <optional>

namespace tflare {

/// Returns the bytes allocated and not yet freed. The count is exact, so it detects any leak.
int64_t get_heap_bytes();

/// Includes driver mappings. Returns nullopt under a sanitizer, which quarantines freed memory.
std::optional<int64_t> get_resident_bytes();

struct GpuMemoryUse {
  int64_t bytes = 0;
  /// In a container the driver may not report per-process usage. Then `bytes` is the device total.
  bool is_per_process = false;
};
/// Returns nullopt without NVIDIA's driver.
std::optional<GpuMemoryUse> get_gpu_memory_use();

}  // namespace tflare
