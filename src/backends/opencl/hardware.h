// Property queries on an OpenCL device.
#pragma once

#include <memory>

#include "backends/opencl/api.h"
#include "target/presets.h"

namespace tflare::opencl {

struct Hardware {
  template <typename T>
  T query_value(cl_device_info parameter) const {
    return query<T>(api->clGetDeviceInfo, id, parameter);
  }
  std::string query_string(cl_device_info parameter) const;
  bool has_extension(std::string_view extension) const;

  bool is_usable() const;
  DeviceKind get_kind() const;
  bool is_pocl() const;
  /// Returns the compute capability on NVIDIA's driver, or 0 on any other.
  int get_nvidia_arch() const;
  /// Whether NVIDIA's driver and the device are recent enough for the PTX code generator.
  bool supports_ptx() const;
  /// Valid only on NVIDIA's driver.
  int get_pci_bus() const;

  /// Returns the Target, with the image formats of `context` and, if `uses_ptx`, the statements that only PTX has.
  Target query_target(cl_context context, bool uses_ptx) const;
  /// Returns the alignment in bytes of an image's start within its backing buffer.
  int get_view_alignment() const;

  std::shared_ptr<const Api> api;
  cl_device_id id = nullptr;
};

}  // namespace tflare::opencl
