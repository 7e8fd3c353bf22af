#include <array>

#include "backends/backend.h"
#include "backends/commands.h"
#include "backends/cuda/assembler.h"
#include "backends/opencl/hardware.h"
#include "backends/opencl/images.h"
#include "backends/opencl/queue.h"
#include "ir/legalize/legalize.h"

namespace tflare::opencl {
namespace {

/// A persistently mapped buffer, which is how OpenCL drivers provide pinned memory.
struct MappedBuffer final : HostBuffer {
  std::span<std::byte> bytes() override { return {static_cast<std::byte*>(*mapping), size}; }
  Handle<cl_mem> memory;
  Handle<void*> mapping;
  size_t size = 0;
};

bool requests_images(const DeviceRequest& request) {
  const Target requested = request.apply_to({});
  return requested.tensor_storage != Storage::kBuffer || requested.weight_storage != Storage::kBuffer;
}

class OpenClDevice final : public DriverDevice {
 public:
  /// `application_queue` is the queue to run on, or null.
  OpenClDevice(Hardware hardware, const DeviceRequest& request, cl_command_queue application_queue)
      : DriverDevice(ModuleGrouping::kModulePerCore),
        hardware_(std::move(hardware)),
        api_(*hardware_.api),
        nvidia_arch_(hardware_.get_nvidia_arch()),
        uses_ptx_(hardware_.supports_ptx() && !requests_images(request)),
        application_queue_(application_queue),
        context_(open_context()),
        mapping_queue_(create_queue()) {
    Target target = hardware_.query_target(*context_, uses_ptx_);
    max_buffer_texels_ = target.images.max_buffer;
    if (request.apply_to(target).tensor_storage != Storage::kBuffer) {
      target.binding_alignment = std::max(target.binding_alignment, hardware_.get_view_alignment());
    }
    if ((hardware_.query_value<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) &
         CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
      build_options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
      target.exact_division = true;
    }
    set_target_and_identity(target, request,
                            format("{}, {}, {}", hardware_.query_string(CL_DEVICE_VERSION),
                                   hardware_.query_string(CL_DRIVER_VERSION), hardware_.query_string(CL_DEVICE_NAME)));
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    auto buffer = std::make_unique<Allocation>();
    buffer->memory = create_buffer(CL_MEM_READ_WRITE, bytes);
    return buffer;
  }

  std::unique_ptr<Buffer> allocate_texture(const Image& image, std::span<const std::byte> contents) override {
    auto buffer = std::make_unique<Allocation>();
    buffer->memory = create_texture(api_, *context_, image, contents);
    return buffer;
  }

  BorrowedRange borrow(const GpuMemory& memory) override {
    if (application_queue_ == nullptr) return Device::borrow(memory);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* handle = reinterpret_cast<cl_mem>(memory.handle);
    if (query<cl_mem_object_type>(api_.clGetMemObjectInfo, handle, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER ||
        query<cl_context>(api_.clGetMemObjectInfo, handle, CL_MEM_CONTEXT) != *context_) {
      fail(ErrorKind::kInvalidArgument, "the cl_mem is not a buffer of the queue's context");
    }
    check_memory_bounds(memory, static_cast<int64_t>(query<size_t>(api_.clGetMemObjectInfo, handle, CL_MEM_SIZE)));
    auto buffer = std::make_unique<Allocation>();
    buffer->memory = {handle, nullptr};
    return {std::move(buffer), memory.offset};
  }

  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override {
    auto buffer = std::make_unique<MappedBuffer>();
    buffer->memory = create_buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes);
    buffer->size = bytes;
    cl_int status = CL_SUCCESS;
    void* mapping = api_.clEnqueueMapBuffer(*mapping_queue_, *buffer->memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                            get_padded_size(bytes), 0, nullptr, nullptr, &status);
    check(status, "map host memory");
    buffer->mapping = {mapping, [this, memory = *buffer->memory](void* mapped) {
                         api_.clEnqueueUnmapMemObject(*mapping_queue_, memory, mapped, 0, nullptr, nullptr);
                         api_.clFinish(*mapping_queue_);
                       }};
    return buffer;
  }

  std::unique_ptr<Queue> make_queue() override {
    if (application_queue_ == nullptr) return wrap_queue(api_, create_queue(), max_buffer_texels_);
    check(api_.clRetainCommandQueue(application_queue_), "use the application's queue");
    return wrap_queue(api_, {application_queue_, api_.clReleaseCommandQueue}, max_buffer_texels_);
  }

 private:
  Handle<cl_context> open_context() const {
    if (application_queue_ != nullptr) {
      auto* context = query<cl_context>(api_.clGetCommandQueueInfo, application_queue_, CL_QUEUE_CONTEXT);
      check(api_.clRetainContext(context), "use the application's context");
      return {context, api_.clReleaseContext};
    }
    const std::array<cl_context_properties, 3> properties = {
        CL_CONTEXT_PLATFORM, hardware_.query_value<cl_context_properties>(CL_DEVICE_PLATFORM), 0};
    return create("create a context", api_.clReleaseContext, api_.clCreateContext, properties.data(), 1, &hardware_.id,
                  nullptr, nullptr);
  }

  Handle<cl_command_queue> create_queue() const {
    return create("create a queue", api_.clReleaseCommandQueue, api_.clCreateCommandQueue, *context_, hardware_.id, 0);
  }

  Handle<cl_mem> create_buffer(cl_mem_flags flags, int64_t bytes) const {
    return create(format("allocate {} bytes", bytes), api_.clReleaseMemObject, api_.clCreateBuffer, *context_, flags,
                  get_padded_size(bytes), nullptr);
  }

  bool loads_in_parallel() const override { return nvidia_arch_ == 0; }

  std::string print(std::span<const NamedKernel> kernels) const override {
    if (uses_ptx_) return generate_ptx(kernels, {nvidia_arch_, true});
    return generate_opencl(kernels, is_pocl_);
  }

  std::shared_ptr<const Module> build_program(Handle<cl_program> program) const {
    const cl_int status = api_.clBuildProgram(*program, 1, &hardware_.id, build_options_.c_str(), nullptr, nullptr);
    if (status != CL_SUCCESS) {
      size_t size = 0;
      api_.clGetProgramBuildInfo(*program, hardware_.id, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
      std::string log(size, '\0');
      api_.clGetProgramBuildInfo(*program, hardware_.id, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
      check(status, format("compile kernels ({})", summarize_log(log)));
    }
    return std::make_shared<BuiltProgram>(api_, std::move(program));
  }

  /// NVIDIA's OpenCL assembles PTX serially, and again at each load. It also accepts cubins, which CUDA assembles in
  /// parallel on all cores.
  std::shared_ptr<const Module> build_ptx(const std::string& ptx) {
    try {
      return restore((*get_assembler())(ptx));
    } catch (const Error&) {
      return restore(Bytes::from_vector(std::vector(ptx.c_str(), ptx.c_str() + ptx.size() + 1)));
    }
  }

  std::shared_ptr<const cuda::Assembler> get_assembler() {
    const std::lock_guard lock(assembler_mutex_);
    std::shared_ptr<const cuda::Assembler> shared = assembler_.lock();
    if (!shared) assembler_ = shared = std::make_shared<const cuda::Assembler>(hardware_.get_pci_bus());
    return shared;
  }

  std::shared_ptr<const Module> build(const std::string& source) override {
    if (uses_ptx_) return build_ptx(source);
    const char* text = source.c_str();
    return build_program(create("create a program from source", api_.clReleaseProgram, api_.clCreateProgramWithSource,
                                *context_, 1, &text, nullptr));
  }

  std::shared_ptr<const Module> restore(const Bytes& binary) override {
    const size_t size = binary.size();
    const auto* code = reinterpret_cast<const unsigned char*>(binary.data());
    return build_program(create("load compiled kernels", api_.clReleaseProgram, api_.clCreateProgramWithBinary,
                                *context_, 1, &hardware_.id, &size, &code, nullptr));
  }

  std::shared_ptr<const DriverProgram> link(Signature signature, std::shared_ptr<const Module> module) override {
    auto program = std::make_shared<DriverProgram>(std::move(signature), std::move(module));
    // NVIDIA's driver reports 256 for every kernel, but compiles each for its required work group size.
    if (nvidia_arch_ != 0) return program;
    size_t max_threads = 0;
    check(api_.clGetKernelWorkGroupInfo(*create_kernel(*program), hardware_.id, CL_KERNEL_WORK_GROUP_SIZE,
                                        sizeof max_threads, &max_threads, nullptr),
          "query a kernel");
    if (max_threads < program->signature.threads) {
      fail(ErrorKind::kUnsupported,
           "a kernel requires {} threads per work group, but its limit on this OpenCL device is {}",
           program->signature.threads, max_threads);
    }
    return program;
  }

  Hardware hardware_;
  const Api& api_;
  int nvidia_arch_;
  /// Whether kernels are printed as PTX instead of OpenCL C. Images require OpenCL C.
  bool uses_ptx_;
  bool is_pocl_ = hardware_.is_pocl();
  int max_buffer_texels_ = 0;
  std::string build_options_ = "-cl-std=CL1.2 -w";
  cl_command_queue application_queue_;
  Handle<cl_context> context_;
  Handle<cl_command_queue> mapping_queue_;
  std::mutex assembler_mutex_;
  /// Alive only during a build.
  std::weak_ptr<const cuda::Assembler> assembler_;
};

FoundDevice make_found_device(const Hardware& hardware, cl_command_queue application_queue) {
  return {hardware.query_string(CL_DEVICE_NAME), hardware.get_kind(), [=](const DeviceRequest& request) {
            return std::make_shared<OpenClDevice>(hardware, request, application_queue);
          }};
}

}  // namespace
}  // namespace tflare::opencl

namespace tflare {

std::vector<FoundDevice> find_opencl_devices() {
  const auto api = std::make_shared<const opencl::Api>();
  std::vector<FoundDevice> devices;
  for (cl_platform_id platform : opencl::enumerate<cl_platform_id>(api->clGetPlatformIDs)) {
    const auto list = [&](cl_uint size, cl_device_id* ids, cl_uint* count) {
      return api->clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU, size, ids, count);
    };
    for (cl_device_id id : opencl::enumerate<cl_device_id>(list)) {
      const opencl::Hardware hardware{api, id};
      if (hardware.is_usable()) devices.push_back(opencl::make_found_device(hardware, nullptr));
    }
  }
  if (devices.empty()) fail(ErrorKind::kDevice, "no driver provides an OpenCL 1.2 device");
  return devices;
}

FoundDevice adopt_opencl_queue(void* queue) {
  if (queue == nullptr) fail(ErrorKind::kInvalidArgument, "the OpenCL queue is null");
  const auto api = std::make_shared<const opencl::Api>();
  auto* application_queue = static_cast<cl_command_queue>(queue);
  const auto properties =
      opencl::query<cl_command_queue_properties>(api->clGetCommandQueueInfo, application_queue, CL_QUEUE_PROPERTIES);
  if ((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0)
    fail(ErrorKind::kInvalidArgument, "the OpenCL queue is out-of-order; expected an in-order queue");
  const opencl::Hardware hardware{
      api, opencl::query<cl_device_id>(api->clGetCommandQueueInfo, application_queue, CL_QUEUE_DEVICE)};
  if (!hardware.is_usable())
    fail(ErrorKind::kInvalidArgument, "the queue's device does not support OpenCL 1.2 or has no compiler");
  return opencl::make_found_device(hardware, application_queue);
}

}  // namespace tflare
