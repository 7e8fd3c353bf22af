// The interface between the registry and each back end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "target/presets.h"

namespace tflare {

/// The user's overrides of a device's Target.
struct DeviceRequest {
  /// Restricts the device to this Target's features and limits.
  std::optional<Target> limit = {};
  /// Replaces the Target's preferred storage.
  std::optional<Storage> storage = {};

  Target apply_to(Target target) const {
    if (limit) target = restrict_target(std::move(target), *limit);
    if (storage) target.tensor_storage = target.weight_storage = *storage;
    return target;
  }
};

struct FoundDevice {
  std::string name;
  DeviceKind kind = DeviceKind::kCpu;
  std::function<std::shared_ptr<Device>(const DeviceRequest&)> open;
};

/// Returns the loop iteration limit per thread, or 0 for none. Mesa's llvmpipe, under both OpenGL ES and Vulkan,
/// silently terminates a thread's loops after 65,535 iterations in total.
inline int get_loop_iteration_limit(std::string_view device_name) {
  constexpr int kLlvmpipeMaxIterations = 65000;
  return device_name.contains("llvmpipe") ? kLlvmpipeMaxIterations : 0;
}

/// Each returns at least one device, or throws kDevice with the missing requirement.
std::vector<FoundDevice> find_cuda_devices();
std::vector<FoundDevice> find_vulkan_devices();
std::vector<FoundDevice> find_opencl_devices();
std::vector<FoundDevice> find_gles_devices();

/// Each returns the device of the application's queue, given as a GpuQueue handle, or throws kInvalidArgument if the
/// queue is unusable.
FoundDevice adopt_cuda_stream(void* stream);
FoundDevice adopt_opencl_queue(void* queue);
FoundDevice adopt_gles_context(void* context);

}  // namespace tflare
