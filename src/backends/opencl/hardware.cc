#include "backends/opencl/hardware.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backends/opencl/images.h"

namespace tflare::opencl {
namespace {

/// The features of later architectures require CUDA's launch API.
constexpr int kMaxNvidiaFeatureArch = 89;
/// The launch overhead is between those of Vulkan and OpenGL ES.
constexpr double kNvidiaLaunchUs = 10;
/// NVIDIA's compiler reserves some local memory.
constexpr int kNvidiaReservedLocalBytes = 16;
/// Each binding takes a pointer and an offset.
constexpr size_t kParameterBytesPerBinding = 16;

ImageLimits query_image_limits(const Hardware& hardware, cl_context context) {
  if (hardware.query_value<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) == 0) return {};
  const auto query_size = [&](cl_device_info parameter) {
    return static_cast<int>(std::min<size_t>(hardware.query_value<size_t>(parameter), INT32_MAX));
  };
  const auto query_count = [&](cl_device_info parameter) {
    return static_cast<int>(hardware.query_value<cl_uint>(parameter));
  };
  ImageLimits limits = {
      .texels = {{4, 4}, {2, 4}, {4, 2}, {1, 4}, {4, 1}},
      .max_buffer = query_size(CL_DEVICE_IMAGE_MAX_BUFFER_SIZE),
      .max_2d = std::min(query_size(CL_DEVICE_IMAGE2D_MAX_WIDTH), query_size(CL_DEVICE_IMAGE2D_MAX_HEIGHT)),
      .max_layers = query_size(CL_DEVICE_IMAGE_MAX_ARRAY_SIZE),
      .max_read = query_count(CL_DEVICE_MAX_READ_IMAGE_ARGS),
      .max_written = query_count(CL_DEVICE_MAX_WRITE_IMAGE_ARGS)};
  if (hardware.has_extension("cl_khr_3d_image_writes")) {
    limits.max_3d = std::min({query_size(CL_DEVICE_IMAGE3D_MAX_WIDTH), query_size(CL_DEVICE_IMAGE3D_MAX_HEIGHT),
                              query_size(CL_DEVICE_IMAGE3D_MAX_DEPTH)});
  }
  if (hardware.has_extension("cl_khr_image2d_from_buffer"))
    limits.pitch_alignment = query_count(CL_DEVICE_IMAGE_PITCH_ALIGNMENT_KHR);

  // An image type with no supported format is unsupported.
  for (const auto& [storage, max_extent] : {std::pair(Storage::kImageBuffer, &limits.max_buffer),
                                            {Storage::kTexture2d, &limits.max_2d},
                                            {Storage::kTexture3d, &limits.max_3d},
                                            {Storage::kTextureArray, &limits.max_layers}}) {
    const auto formats = enumerate<cl_image_format>(
        [&, type = get_image_type(storage)](cl_uint capacity, cl_image_format* list, cl_uint* format_count) {
          return hardware.api->clGetSupportedImageFormats(context, CL_MEM_READ_WRITE, type, capacity, list,
                                                          format_count);
        });
    if (formats.empty()) *max_extent = 0;
    if (*max_extent == 0) continue;
    std::erase_if(limits.texels, [&](const Texel& texel) {
      const cl_image_format requested = get_image_format(texel);
      return std::ranges::none_of(formats, [&](const cl_image_format& supported) {
        return supported.image_channel_order == requested.image_channel_order &&
               supported.image_channel_data_type == requested.image_channel_data_type;
      });
    });
  }
  return limits;
}

}  // namespace

std::string Hardware::query_string(cl_device_info parameter) const {
  size_t size = 0;
  check(api->clGetDeviceInfo(id, parameter, 0, nullptr, &size), "query a device");
  std::vector<char> value(size + 1);
  check(api->clGetDeviceInfo(id, parameter, size, value.data(), nullptr), "query a device");
  return value.data();
}

bool Hardware::has_extension(std::string_view extension) const {
  return query_string(CL_DEVICE_EXTENSIONS).contains(extension);
}

bool Hardware::is_usable() const {
  return query_value<cl_bool>(CL_DEVICE_AVAILABLE) != 0 && query_value<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) != 0 &&
         query_value<cl_bool>(CL_DEVICE_ENDIAN_LITTLE) != 0 && query_string(CL_DEVICE_VERSION) >= "OpenCL 1.2" &&
         (query_string(CL_DEVICE_PROFILE) == "FULL_PROFILE" || has_extension("cles_khr_int64"));
}

DeviceKind Hardware::get_kind() const {
  if ((query_value<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) == 0) return DeviceKind::kCpu;
  return query_value<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 ? DeviceKind::kIntegratedGpu
                                                                  : DeviceKind::kDiscreteGpu;
}

bool Hardware::is_pocl() const {
  const std::string version = query_string(CL_DEVICE_VERSION);
  return version.contains("PoCL") || version.contains("pocl");
}

int Hardware::get_nvidia_arch() const {
  if (!has_extension("cl_nv_compiler_options") || !has_extension("cl_nv_device_attribute_query")) return 0;
  return static_cast<int>(10 * query_value<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                          query_value<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
}

bool Hardware::supports_ptx() const {
  constexpr int kMinDriverVersion = 495;
  return get_nvidia_arch() >= kOldestNvidiaArch &&
         std::strtol(query_string(CL_DRIVER_VERSION).c_str(), nullptr, 10) >= kMinDriverVersion;
}

int Hardware::get_pci_bus() const {
  constexpr cl_device_info kPciBusIdNv = 0x4008;
  return static_cast<int>(query_value<cl_uint>(kPciBusIdNv));
}

Target Hardware::query_target(cl_context context, bool uses_ptx) const {
  const Target generic =
      make_opencl_target(get_kind(), static_cast<int>(query_value<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)));
  Target target = generic;
  auto local_bytes = static_cast<int64_t>(query_value<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE));
  if (const int arch = get_nvidia_arch(); arch >= kOldestNvidiaArch) {
    if (uses_ptx) {
      target = make_nvidia_target(std::min(arch, kMaxNvidiaFeatureArch));
      target.name = format("opencl sm_{}", arch);
      target.max_bindings = generic.max_bindings;
    }
    set_nvidia_costs(target, arch, generic.cost.compute_units);
    target.cost.launch_us = kNvidiaLaunchUs;
    local_bytes -= kNvidiaReservedLocalBytes;
  }
  if (const auto megahertz = query_value<cl_uint>(CL_DEVICE_MAX_CLOCK_FREQUENCY))
    target.cost.clock_ghz = megahertz / 1e3;
  const size_t width = query_value<std::array<size_t, 16>>(CL_DEVICE_MAX_WORK_ITEM_SIZES)[0];
  target.max_threads = static_cast<int>(std::min<size_t>(
      {static_cast<size_t>(target.max_threads), width, query_value<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE)}));
  target.max_bindings = static_cast<int>(std::min<size_t>(
      target.max_bindings, query_value<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE) / kParameterBytesPerBinding));
  target.max_shared_bytes = static_cast<int>(std::min<int64_t>(target.max_shared_bytes, local_bytes));
  target.max_binding_bytes = static_cast<int64_t>(
      std::min<cl_ulong>(target.max_binding_bytes, query_value<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)));
  target.images = query_image_limits(*this, context);
  prefer_storage_by_name(target, query_string(CL_DEVICE_NAME));
  return target;
}

int Hardware::get_view_alignment() const {
  const cl_uint texels = has_extension("cl_khr_image2d_from_buffer")
                             ? query_value<cl_uint>(CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT_KHR)
                             : 0;
  return static_cast<int>(
      std::max<cl_uint>(query_value<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, texels * Texel().bytes()));
}

}  // namespace tflare::opencl
