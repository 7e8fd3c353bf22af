// Finds and opens devices. Every driver is loaded at run time, so one binary runs on any machine.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace tflare {

struct DeviceEntry {
  /// "cuda", "vulkan", "opencl", "gles" or "emulator".
  std::string backend;
  /// The index among that back end's devices. Hardware GPUs come first.
  int index = 0;
  std::string name;
  bool is_gpu = false;
};

struct BackendReport {
  std::string backend;
  std::vector<DeviceEntry> devices;
  /// If there are no devices, or no compiler for them: the reason, and what to install.
  std::string unavailable_reason;
};

/// Returns every back end, fastest first. Creates a context only where enumeration requires one.
std::vector<BackendReport> list_backends();

struct OpenDevice {
  DeviceEntry entry;
  std::shared_ptr<Device> device;
};

/// Opens a device, or shares it if the process already has it open. "auto" selects the fastest hardware GPU, or else a
/// CPU driver. `limit_to` is empty or names a Target (see ir/targets.h): a hardware device then uses only that Target's
/// features, and the emulator emulates it. `storage` is empty, or names a Storage that replaces the Target's
/// preference.
OpenDevice open_device(const std::string& backend, int index, const std::string& limit_to = "",
                       const std::string& storage = "");

/// Keeps the programs of the most recent plans alive, so that reloading a model compiles nothing. Does nothing for a
/// device that is not from `open_device`, because such a device is closed when its last user releases it.
void retain_recent_programs(const Device& device, std::vector<std::shared_ptr<const Program>> programs);

/// Opens an unshared device whose queues all submit to the application's `queue`.
OpenDevice adopt_queue(const GpuQueue& queue, const std::string& limit_to = "", const std::string& storage = "");
/// Returns the name that DeviceEntry::backend uses.
std::string_view get_backend_name(GpuApi api);

}  // namespace tflare
