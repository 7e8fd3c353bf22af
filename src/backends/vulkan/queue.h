#pragma once

#include "backends/driver_device.h"
#include "backends/vulkan/context.h"

namespace tflare::vulkan {

struct Allocation final : Buffer {
  explicit Allocation(BackedBuffer storage) : storage(std::move(storage)) {}
  BackedBuffer storage;
};

struct MappedBuffer final : HostBuffer {
  explicit MappedBuffer(BackedBuffer storage) : storage(std::move(storage)) {}
  std::span<std::byte> bytes() override { return storage.mapped; }
  BackedBuffer storage;
};

struct Pipeline final : DriverProgram {
  using DriverProgram::DriverProgram;
  Handle<VkDescriptorSetLayout> set_layout;
  Handle<VkPipelineLayout> layout;
  Handle<VkPipeline> pipeline;
};

/// Implements Device::allocate_texture.
std::unique_ptr<Buffer> create_texture(Context& context, const Image& image, std::span<const std::byte> contents);

/// Each Recording is one command buffer. All queues of a device submit to its single VkQueue.
std::unique_ptr<Queue> create_fenced_queue(Context& context);

}  // namespace tflare::vulkan
