#pragma once

#include "backends/cuda/context.h"
#include "backends/driver_device.h"

namespace tflare::cuda {

struct Allocation final : Buffer {
  Handle<CUdeviceptr> address;
};

struct Function final : DriverProgram {
  using DriverProgram::DriverProgram;
  CUfunction function = nullptr;
};

/// Creates a stream whose recordings are CUDA graphs. With `dependent_launch` (programmatic dependent launch), a kernel
/// may start once all work groups of the preceding kernel have executed ReleaseNextLaunch. If `application_stream` is
/// set, the queue submits to that stream.
std::unique_ptr<Queue> create_stream_queue(const Context& context, bool dependent_launch,
                                           std::optional<CUstream> application_stream);

}  // namespace tflare::cuda
