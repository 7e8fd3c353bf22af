#pragma once

#include <memory>
#include <vector>

#include "tflare/gpu_handles.h"
#include "tflare/runner.h"

#pragma GCC visibility push(default)
namespace tflare {

/// A run of a model on the application's own GPU memory, recorded once and enqueued any number of times.
///
///     Runner runner(model, {.queue = GpuQueue::cuda(stream)});
///     GpuRun run(runner, {GpuMemory::cuda(frame, frame_bytes)}, {GpuMemory::cuda(scores, score_bytes)});
///     run.enqueue();  // In stream order.
///
/// A Runner may have several, such as one for each frame in flight. One thread uses a Runner and its runs at a time.
class GpuRun {
 public:
  /// Takes one range for each input and output, sized for the Runner's current shapes. The memory must outlive the
  /// GpuRun. An empty `GpuMemory{}` selects the Runner's own host tensor. Outputs must not overlap any other range.
  ///
  /// Kernels use a range in place if it starts on a multiple of `alignment` and is at least as large as the tensor
  /// rounded up to 16 bytes, all of which they may then access. Any other range costs a device-to-device copy.
  GpuRun(Runner& runner, const std::vector<GpuMemory>& inputs, const std::vector<GpuMemory>& outputs);
  GpuRun(GpuRun&&) noexcept;
  GpuRun& operator=(GpuRun&&) noexcept;
  /// Waits for the runs that it has enqueued.
  ~GpuRun();

  /// Adds a run to the Runner's queue, and may return before it starts. Host tensors must not be accessed until `wait`
  /// returns.
  void enqueue();
  /// Returns when all work in the Runner's queue is complete. Throws kInvalidArgument if a run since the last `wait`
  /// had an index out of range, and kOverflow if one overflowed in fp16. From that run on, outputs are invalid and the
  /// model's variables are not updated. Later runs work. `enqueue` throws the same once the host can see the failure.
  void wait();

  /// The number of ranges that need a copy.
  int copies() const;
  /// The alignment, in bytes, that a range needs to be used in place.
  static int alignment(const Runner& runner);

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

/// Runs once, for memory that changes from run to run. It copies each tensor on the device until the same set of CUDA
/// addresses has been passed 16 times; kernels then use in place the ranges that are aligned and whose size is a
/// multiple of 16 bytes. Takes one range for each input and output, and returns when the outputs are ready.
void run_on_gpu_memory(Runner& runner, const std::vector<GpuMemory>& inputs, const std::vector<GpuMemory>& outputs);

}  // namespace tflare
#pragma GCC visibility pop
