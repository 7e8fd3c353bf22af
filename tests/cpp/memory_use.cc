#include "memory_use.h"

#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): a sanitizer's allocator defines it.
extern "C" [[gnu::weak, gnu::visibility("default")]] size_t __sanitizer_get_current_allocated_bytes();

namespace tflare {
namespace {

bool has_sanitizer() { return __sanitizer_get_current_allocated_bytes != nullptr; }

/// Calls a function of NVIDIA's management library. False if it is missing or fails.
template <typename... Args>
bool call_nvml(const char* name, Args... args) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  auto* function = library != nullptr ? reinterpret_cast<int (*)(Args...)>(dlsym(library, name)) : nullptr;
  return function != nullptr && function(args...) == 0;
}

std::optional<int64_t> get_process_gpu_bytes(void* device) {
  struct Process {
    uint32_t id;
    int64_t bytes;
    std::array<uint32_t, 2> instance;
  };
  std::array<Process, 256> processes{};
  for (const char* function_name :
       {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3"}) {
    uint32_t count = processes.size();
    if (!call_nvml(function_name, device, &count, processes.data())) continue;
    for (const Process& process : std::span(processes).first(count)) {
      if (process.id == getpid() && process.bytes > 0) return process.bytes;
    }
  }
  return std::nullopt;
}

}  // namespace

int64_t get_heap_bytes() {
  if (has_sanitizer()) return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

std::optional<int64_t> get_resident_bytes() {
  if (has_sanitizer()) return std::nullopt;
  malloc_trim(0);
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

std::optional<GpuMemoryUse> get_gpu_memory_use() {
  static const bool is_initialized = call_nvml("nvmlInit_v2");
  void* device = nullptr;
  if (!is_initialized || !call_nvml("nvmlDeviceGetHandleByIndex_v2", 0U, &device)) return std::nullopt;
  if (const auto bytes = get_process_gpu_bytes(device)) return {{*bytes, true}};
  struct {
    int64_t total, free, used;
  } memory{};
  return call_nvml("nvmlDeviceGetMemoryInfo", device, &memory) ? std::optional(GpuMemoryUse{memory.used})
                                                               : std::nullopt;
}

}  // namespace tflare
