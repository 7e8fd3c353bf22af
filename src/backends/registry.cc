#include "backends/registry.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <mutex>

#include "backends/backend.h"
#include "backends/emulator/emulator.h"
#include "base/error.h"
#include "target/presets.h"

namespace tflare {
namespace {

std::vector<FoundDevice> find_emulator() {
  return {{.name = "emulator (checks kernels on the CPU; slow)", .open = [](const DeviceRequest& request) {
             return make_emulator(
                 DeviceRequest{.storage = request.storage}.apply_to(request.limit.value_or(get_named_target("sm_90"))));
           }}};
}

DeviceRequest parse_request(const std::string& limit_to, const std::string& storage) {
  DeviceRequest request;
  if (!limit_to.empty()) request.limit = get_named_target(limit_to);
  if (!storage.empty()) request.storage = parse_storage(storage);
  return request;
}

struct Backend {
  std::string_view name;
  std::vector<FoundDevice> (*find)();
  /// Appended to the error if `find` fails.
  std::string_view install_hint;
};

constexpr std::array kBackends = {
    Backend{"cuda", find_cuda_devices, "it requires an NVIDIA GPU (Turing or later) with driver 525 or later"},
    Backend{"vulkan", find_vulkan_devices,
            "install libvulkan1 and your GPU's Vulkan driver (mesa-vulkan-drivers for AMD, Intel and the CPU)"},
    Backend{"opencl", find_opencl_devices,
            "install ocl-icd-libopencl1 and your GPU's OpenCL driver (pocl-opencl-icd for the CPU)"},
    Backend{"gles", find_gles_devices,
            "install libegl1 and your GPU's OpenGL ES driver (libegl-mesa0 and libgl1-mesa-dri for AMD, Intel and the "
            "CPU)"},
    Backend{"emulator", find_emulator, ""},
};

/// With no GPU, "auto" selects a CPU driver in this order. PoCL has the fewest limits.
constexpr std::array<std::string_view, 3> kCpuFallbackOrder = {"opencl", "vulkan", "gles"};

struct Enumeration {
  std::vector<FoundDevice> devices;
  std::string unavailable_reason;
};

class Registry {
 public:
  /// Never destroyed: creating a context takes about 250 ms, and drivers may already be unloaded at exit.
  static Registry& get_instance() {
    static auto* registry = new Registry;
    return *registry;
  }

  std::vector<BackendReport> list() {
    const std::lock_guard lock(mutex_);
    std::vector<BackendReport> reports;
    for (const Backend& backend : kBackends) {
      const Enumeration& found = enumerate_devices(backend.name);
      reports.push_back({std::string(backend.name), {}, found.unavailable_reason});
      for (int i = 0; i < found.devices.size(); ++i) reports.back().devices.push_back(make_entry(backend.name, i));
    }
    return reports;
  }

  OpenDevice open(const std::string& backend, int index, const std::string& limit_to, const std::string& storage) {
    const std::lock_guard lock(mutex_);
    const DeviceRequest request = parse_request(limit_to, storage);
    const std::string_view name = backend == "auto" ? find_fastest_backend() : backend;
    const Enumeration& found = enumerate_devices(name);
    if (found.devices.empty()) fail(ErrorKind::kDevice, "{} is not available: {}", name, found.unavailable_reason);
    if (index < 0 || index >= found.devices.size()) {
      fail(ErrorKind::kInvalidArgument, "{} has no device {}; expected a device index in [0, {})", name, index,
           found.devices.size());
    }
    std::shared_ptr<Device>& device = open_devices_[format("{} {} {} {}", name, index, limit_to, storage)];
    if (device == nullptr) device = found.devices[index].open(request);
    return {make_entry(name, index), device};
  }

  void retain_recent_programs(const Device& device, std::vector<std::shared_ptr<const Program>> programs) {
    constexpr size_t kMaxRecentPlans = 8;
    const std::lock_guard lock(mutex_);
    if (std::ranges::none_of(open_devices_, [&](const auto& entry) { return entry.second.get() == &device; })) return;
    std::erase(recent_programs_, programs);
    recent_programs_.push_back(std::move(programs));
    if (recent_programs_.size() > kMaxRecentPlans) recent_programs_.pop_front();
  }

 private:
  const Enumeration& enumerate_devices(std::string_view name) {
    const auto* backend = std::ranges::find(kBackends, name, &Backend::name);
    if (backend == kBackends.end()) {
      std::string names = "auto";
      for (const Backend& known : kBackends) names += format(", {}", known.name);
      fail(ErrorKind::kInvalidArgument, "unknown back end '{}'; expected one of {}", name, names);
    }
    if (const auto found = enumerations_.find(name); found != enumerations_.end()) return found->second;
    Enumeration result;
    try {
      result.devices = backend->find();
    } catch (const Error& error) {
      result.unavailable_reason =
          backend->install_hint.empty() ? error.what() : format("{}; {}", error.what(), backend->install_hint);
    }
    std::stable_sort(result.devices.begin(), result.devices.end(),
                     [](const FoundDevice& a, const FoundDevice& b) { return a.kind > b.kind; });
    return enumerations_[backend->name] = std::move(result);
  }

  /// Stops loading drivers at the first back end that has a discrete GPU.
  std::string_view find_fastest_backend() {
    for (const DeviceKind kind : {DeviceKind::kDiscreteGpu, DeviceKind::kIntegratedGpu}) {
      for (const Backend& backend : kBackends) {
        const auto& devices = enumerate_devices(backend.name).devices;
        if (!devices.empty() && devices.front().kind == kind) return backend.name;
      }
    }
    for (const std::string_view name : kCpuFallbackOrder) {
      if (!enumerate_devices(name).devices.empty()) return name;
    }
    fail(ErrorKind::kDevice, "found no GPU and no CPU driver; `tflare devices` lists what to install");
  }

  DeviceEntry make_entry(std::string_view name, int index) {
    const FoundDevice& device = enumerate_devices(name).devices[index];
    return {std::string(name), index, device.name, device.kind != DeviceKind::kCpu};
  }

  std::mutex mutex_;
  std::map<std::string_view, Enumeration> enumerations_;
  std::map<std::string, std::shared_ptr<Device>> open_devices_;
  std::deque<std::vector<std::shared_ptr<const Program>>> recent_programs_;
};

}  // namespace

std::vector<BackendReport> list_backends() { return Registry::get_instance().list(); }

OpenDevice open_device(const std::string& backend, int index, const std::string& limit_to, const std::string& storage) {
  return Registry::get_instance().open(backend, index, limit_to, storage);
}

void retain_recent_programs(const Device& device, std::vector<std::shared_ptr<const Program>> programs) {
  Registry::get_instance().retain_recent_programs(device, std::move(programs));
}

OpenDevice adopt_queue(const GpuQueue& queue, const std::string& limit_to, const std::string& storage) {
  const DeviceRequest request = parse_request(limit_to, storage);
  const FoundDevice found = queue.api == GpuApi::kCuda     ? adopt_cuda_stream(queue.handle)
                            : queue.api == GpuApi::kOpenCl ? adopt_opencl_queue(queue.handle)
                                                           : adopt_gles_context(queue.handle);
  return {{std::string(get_backend_name(queue.api)), 0, found.name, found.kind != DeviceKind::kCpu},
          found.open(request)};
}

std::string_view get_backend_name(GpuApi api) {
  return api == GpuApi::kCuda ? "cuda" : api == GpuApi::kOpenCl ? "opencl" : api == GpuApi::kGles ? "gles" : "";
}

}  // namespace tflare
