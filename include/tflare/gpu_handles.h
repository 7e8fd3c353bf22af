// The application's own GPU objects, as plain values, so that no driver's header is needed here.
#pragma once

#include <cstdint>

namespace tflare {

enum class GpuApi : uint8_t { kNone, kCuda, kOpenCl, kGles };

/// The queue on which the application's own GPU work runs. It must outlive the Runner and every object created from it.
struct GpuQueue {
  GpuApi api = GpuApi::kNone;
  void* handle = nullptr;

  /// A CUstream or cudaStream_t, and its context. Null is the default stream of this thread's current context.
  static GpuQueue cuda(void* stream) { return {GpuApi::kCuda, stream}; }
  /// An in-order cl_command_queue, with its context and device.
  static GpuQueue opencl(void* queue) { return {GpuApi::kOpenCl, queue}; }
  /// An EGLContext of OpenGL ES 3.1 or later. It must be current on each thread that creates or runs the Runner.
  static GpuQueue gles(void* context) { return {GpuApi::kGles, context}; }
};

/// A range of the application's own GPU memory, which tflare never frees.
struct GpuMemory {
  GpuApi api = GpuApi::kNone;
  uint64_t handle = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  static GpuMemory cuda(const void* pointer, int64_t bytes) {
    return {GpuApi::kCuda, reinterpret_cast<uintptr_t>(pointer), 0, bytes};
  }
  /// `buffer` is a cl_mem buffer object.
  static GpuMemory opencl(void* buffer, int64_t bytes, int64_t offset = 0) {
    return {GpuApi::kOpenCl, reinterpret_cast<uintptr_t>(buffer), offset, bytes};
  }
  /// `buffer` is the name of a buffer object.
  static GpuMemory gles(uint32_t buffer, int64_t bytes, int64_t offset = 0) {
    return {GpuApi::kGles, buffer, offset, bytes};
  }
};

}  // namespace tflare
