#pragma once

#include "backends/driver_device.h"
#include "backends/opencl/api.h"

namespace tflare::opencl {

struct Allocation final : Buffer {
  Handle<cl_mem> memory;
};

struct BuiltProgram final : Module {
  BuiltProgram(const Api& api, Handle<cl_program> program) : api(api), program(std::move(program)) {}
  Bytes get_binary() const override;

  const Api& api;
  Handle<cl_program> program;
};

/// Creates a kernel object, which has its own arguments.
Handle<cl_kernel> create_kernel(const DriverProgram& program);

/// `max_buffer_texels` is the size limit of an image buffer.
std::unique_ptr<Queue> wrap_queue(const Api& api, Handle<cl_command_queue> queue, int max_buffer_texels);

}  // namespace tflare::opencl
