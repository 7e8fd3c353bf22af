#include <array>

#include "backends/backend.h"
#include "backends/commands.h"
#include "backends/cuda/assembler.h"
#include "backends/cuda/queue.h"
#include "base/error.h"
#include "target/presets.h"

namespace tflare::cuda {
namespace {

/// CUDA versions, as 1000 × major + 10 × minor.
constexpr int kMinDriverVersion = 12000;
constexpr int kMinDriverForRemoteSharedStores = 12010;
constexpr int kMinDriverForProgrammaticEdges = 12030;

struct PhysicalDevice {
  CUdevice device = 0;
  std::string name;
  int arch = 0;
  int driver_version = 0;
  /// The application's context and stream, if it provided them. Without a context, the primary context is used.
  CUcontext context = nullptr;
  std::optional<CUstream> stream = {};
};

struct Cubin final : Module {
  Bytes get_binary() const override { return code; }
  Bytes code;
  Handle<CUmodule> module;
};

struct PinnedBuffer final : HostBuffer {
  std::span<std::byte> bytes() override { return {static_cast<std::byte*>(*memory), size}; }
  Buffer* get_mapped_buffer() override { return &device_view; }
  Handle<void*> memory;
  size_t size = 0;
  Allocation device_view;
};

Target query_target(const Api& api, const PhysicalDevice& physical) {
  const auto get_attribute = [&](CUdevice_attribute attribute) {
    return api.get_attribute(physical.device, attribute);
  };
  Target target = make_nvidia_target(physical.arch);
  target.max_shared_bytes = get_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  target.cost.compute_units = get_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.cost.threads_per_unit = get_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  target.cost.shared_bytes_per_unit = get_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  if (const int kilohertz = get_attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE); kilohertz > 0)
    target.cost.clock_ghz = kilohertz / 1e6;
  // Double data rate: two transfers per clock cycle. Copies reach about 90% of the peak.
  constexpr double kAchievableBandwidthFraction = 0.9;
  const double peak_bandwidth = 2e-6 * get_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                get_attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (peak_bandwidth > 0 && get_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) == 0)
    target.cost.bandwidth = kAchievableBandwidthFraction * peak_bandwidth;
  if (physical.driver_version < kMinDriverForProgrammaticEdges) drop_dependent_launch(target);
  if (physical.driver_version < kMinDriverForRemoteSharedStores) target.max_cluster = 1;
  return target;
}

class CudaDevice final : public DriverDevice {
 public:
  CudaDevice(std::shared_ptr<const Api> api, PhysicalDevice physical, const DeviceRequest& request)
      : DriverDevice(ModuleGrouping::kModulePerCore),
        api_(std::move(api)),
        physical_(std::move(physical)),
        context_(physical_.context != nullptr ? Context(*api_, physical_.context) : Context(*api_, physical_.device)) {
    set_target_and_identity(query_target(*api_, physical_), request,
                            format("cuda {}, {}", physical_.driver_version, physical_.name));
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    const Context::Scope cuda(context_);
    auto buffer = std::make_unique<Allocation>();
    CUdeviceptr address = 0;
    cuda->check(cuda->cuMemAlloc(&address, get_padded_size(bytes)), format("allocate {} bytes", bytes).c_str());
    buffer->address = context_.make_handle(address, cuda->cuMemFree);
    return buffer;
  }

  BorrowedRange borrow(const GpuMemory& memory) override {
    const Context::Scope cuda(context_);
    const CUdeviceptr start = memory.handle + memory.offset;
    for (const CUdeviceptr address : {start, start + memory.bytes - 1}) {
      CUdeviceptr device_address = 0;
      if (cuda->cuPointerGetAttribute(&device_address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address) != CUDA_SUCCESS ||
          device_address != address) {
        fail(ErrorKind::kInvalidArgument, "the {} bytes at {:#x} are not memory of this CUDA device", memory.bytes,
             start);
      }
    }
    // The buffer starts at an aligned address, so that the offset shows the range's alignment.
    const auto offset = static_cast<int64_t>(start % get_target().binding_alignment);
    auto buffer = std::make_unique<Allocation>();
    buffer->address = {start - offset, nullptr};
    return {std::move(buffer), offset};
  }

  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override {
    const Context::Scope cuda(context_);
    auto buffer = std::make_unique<PinnedBuffer>();
    void* memory = nullptr;
    cuda->check(cuda->cuMemHostAlloc(&memory, get_padded_size(bytes), CU_MEMHOSTALLOC_DEVICEMAP),
                format("pin {} bytes", bytes).c_str());
    buffer->memory = context_.make_handle(memory, cuda->cuMemFreeHost);
    buffer->size = bytes;
    CUdeviceptr address = 0;
    cuda->check(cuda->cuMemHostGetDevicePointer(&address, memory, 0), "map pinned memory");
    buffer->device_view.address = {address, nullptr};
    return buffer;
  }

  bool maps_host_memory() const override { return true; }

  std::unique_ptr<Queue> make_queue() override {
    return create_stream_queue(context_, get_target().dependent_launch, physical_.stream);
  }

 private:
  bool loads_in_parallel() const override { return false; }

  std::string print(std::span<const NamedKernel> kernels) const override {
    return generate_ptx(kernels, {physical_.arch});
  }

  std::shared_ptr<const Module> build(const std::string& source) override {
    return restore(assemble(context_, source));
  }

  std::shared_ptr<const Module> restore(const Bytes& binary) override {
    auto cubin = std::make_shared<Cubin>();
    // Copied because the driver reads the ELF file in place and requires it to be aligned.
    cubin->code = Bytes::from_vector(std::vector(binary.span().begin(), binary.span().end()));
    const Context::Scope cuda(context_);
    CUmodule module = nullptr;
    cuda->check(cuda->cuModuleLoadData(&module, cubin->code.data()), "load compiled kernels");
    cubin->module = context_.make_handle(module, cuda->cuModuleUnload);
    return cubin;
  }

  std::shared_ptr<const DriverProgram> link(Signature signature, std::shared_ptr<const Module> module) override {
    auto program = std::make_shared<Function>(std::move(signature), std::move(module));
    // With programmatic dependent launch, work groups start wherever there is capacity, so they can accumulate on a few
    // idle SMs. Requesting more than a third of the shared memory per work group limits the occupancy to two per SM.
    if (get_target().dependent_launch && program->signature.groups <= get_target().cost.compute_units) {
      program->signature.shared_bytes =
          std::max(program->signature.shared_bytes, get_target().cost.shared_bytes_per_unit / 3);
    }
    const Context::Scope cuda(context_);
    cuda->check(cuda->cuModuleGetFunction(&program->function, *static_cast<const Cubin&>(*program->module).module,
                                          program->signature.get_function_name().c_str()),
                "find a kernel");
    const auto set_attribute = [&](CUfunction_attribute attribute, int value) {
      cuda->check(cuda->cuFuncSetAttribute(program->function, attribute, value), "set a kernel's shared memory");
    };
    set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, program->signature.shared_bytes);
    // Two kernels share an SM only if they have the same L1 cache and shared memory carveout.
    set_attribute(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    return program;
  }

  std::shared_ptr<const Api> api_;
  PhysicalDevice physical_;
  Context context_;
};

/// Initializes the driver and returns its CUDA version.
int initialize_driver(const Api& api) {
  int driver_version = 0;
  api.check(api.cuDriverGetVersion(&driver_version), "query the driver version");
  if (driver_version < kMinDriverVersion)
    fail(ErrorKind::kDevice, "the driver supports only CUDA {}; expected 12 or later", driver_version / 1000);
  api.check(api.cuInit(0), "initialize");
  return driver_version;
}

PhysicalDevice query_physical_device(const Api& api, CUdevice device, int driver_version) {
  PhysicalDevice physical{.device = device, .driver_version = driver_version};
  std::array<char, 256> name = {};
  api.check(api.cuDeviceGetName(name.data(), name.size() - 1, physical.device), "query a device name");
  physical.name = name.data();
  physical.arch = api.get_arch(device);
  return physical;
}

/// A Jetson is also reported as discrete, because no other back end is faster on it.
FoundDevice make_found_device(const std::shared_ptr<const Api>& api, const PhysicalDevice& physical) {
  return {physical.name, DeviceKind::kDiscreteGpu, [api, physical](const DeviceRequest& request) {
            return std::make_shared<CudaDevice>(api, physical, request);
          }};
}

}  // namespace
}  // namespace tflare::cuda

namespace tflare {

std::vector<FoundDevice> find_cuda_devices() {
  const auto api = std::make_shared<const cuda::Api>();
  const int driver_version = cuda::initialize_driver(*api);
  std::string failure_reason = "the driver has no device";
  std::vector<FoundDevice> devices;
  for (const CUdevice device : api->list_devices()) {
    const cuda::PhysicalDevice physical = cuda::query_physical_device(*api, device, driver_version);
    if (physical.arch < kOldestNvidiaArch) {
      failure_reason =
          format("{} (sm_{}) is too old; expected sm_{} or later", physical.name, physical.arch, kOldestNvidiaArch);
      continue;
    }
    devices.push_back(cuda::make_found_device(api, physical));
  }
  if (devices.empty()) fail(ErrorKind::kDevice, "{}", failure_reason);
  return devices;
}

FoundDevice adopt_cuda_stream(void* stream) {
  const auto api = std::make_shared<const cuda::Api>();
  const int driver_version = cuda::initialize_driver(*api);
  CUcontext context = nullptr;
  if (api->cuStreamGetCtx(static_cast<CUstream>(stream), &context) != CUDA_SUCCESS || context == nullptr) {
    fail(ErrorKind::kInvalidArgument, "the CUDA stream has no context; for a default stream, make one current first");
  }
  CUdevice device = 0;
  const cuda::Context borrowed(*api, context);
  api->check(cuda::Context::Scope(borrowed)->cuCtxGetDevice(&device), "find a stream's device");
  cuda::PhysicalDevice physical = cuda::query_physical_device(*api, device, driver_version);
  if (physical.arch < kOldestNvidiaArch) {
    fail(ErrorKind::kDevice, "{} (sm_{}) is too old; expected sm_{} or later", physical.name, physical.arch,
         kOldestNvidiaArch);
  }
  physical.context = context;
  physical.stream = static_cast<CUstream>(stream);
  return cuda::make_found_device(api, physical);
}

}  // namespace tflare
