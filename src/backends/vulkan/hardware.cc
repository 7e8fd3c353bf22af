#include "backends/vulkan/hardware.h"

#include <algorithm>
#include <array>

#include "backends/backend.h"

namespace tflare::vulkan {
namespace {

constexpr uint32_t kNvidiaVendorId = 0x10de;
/// For a dispatch and its barrier. Higher than the real overhead, because on an H100 plans with more fusion ran faster.
constexpr double kDiscreteLaunchUs = 6;

// VK_KHR_cooperative_matrix, which Debian 12's headers predate. Its features and numbering are those of the NV
// extension.
constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";
constexpr auto kMatrixFeaturesType = static_cast<VkStructureType>(1000506000);
struct MatrixForm {
  VkStructureType type = static_cast<VkStructureType>(1000506001);
  void* next = nullptr;
  /// m, n and k, the types of a, b, c and d, whether sums saturate, and the scope.
  std::array<uint32_t, 9> fields = {};
};

int clamp_to_int(uint32_t value, uint32_t limit = INT32_MAX) { return static_cast<int>(std::min(value, limit)); }

Target query_base_target(const Hardware& hardware) {
  constexpr uint32_t kMaxBindings = 32;
  // Caps on the work group size.
  constexpr uint32_t kMaxThreadsDiscrete = 1024;
  constexpr uint32_t kMaxThreadsIntegrated = 256;
  const VkPhysicalDeviceLimits& limits = hardware.properties.limits;
  const auto multiprocessors = hardware.query<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
  const bool is_discrete = hardware.get_kind() == DeviceKind::kDiscreteGpu;
  Target target = make_typical_target("vulkan", hardware.get_kind(), clamp_to_int(multiprocessors.shaderSMCount));
  if (multiprocessors.shaderWarpsPerSM > 0)
    target.cost.threads_per_unit = clamp_to_int(multiprocessors.shaderWarpsPerSM) * kWarpSize;
  if (is_discrete) target.cost.launch_us = kDiscreteLaunchUs;
  target.max_threads = clamp_to_int(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
                                    is_discrete ? kMaxThreadsDiscrete : kMaxThreadsIntegrated);
  target.max_shared_bytes = clamp_to_int(limits.maxComputeSharedMemorySize);
  target.cost.shared_bytes_per_unit = std::max(target.cost.shared_bytes_per_unit, target.max_shared_bytes);
  target.max_bindings = clamp_to_int(limits.maxPerStageDescriptorStorageBuffers, kMaxBindings);
  target.max_binding_bytes = std::min<int64_t>(limits.maxStorageBufferRange, kAddressableBytes);
  target.binding_alignment = static_cast<int>(std::max<VkDeviceSize>(
      {limits.minStorageBufferOffsetAlignment, limits.minTexelBufferOffsetAlignment, kCacheLineBytes}));
  target.max_loop_iterations = get_loop_iteration_limit(hardware.properties.deviceName);
  target.images = {.texels = get_glsl_texels(),
                   .max_buffer = clamp_to_int(limits.maxTexelBufferElements),
                   .max_2d = clamp_to_int(limits.maxImageDimension2D),
                   .max_3d = clamp_to_int(limits.maxImageDimension3D),
                   .max_layers = clamp_to_int(limits.maxImageArrayLayers),
                   .max_read = clamp_to_int(limits.maxPerStageDescriptorSampledImages, kMaxBindings),
                   .max_written = clamp_to_int(limits.maxPerStageDescriptorStorageImages, kMaxBindings)};
  prefer_storage_by_name(target, hardware.properties.deviceName);
  return target;
}

}  // namespace

Hardware::Hardware(std::shared_ptr<const Instance> owner, VkPhysicalDevice physical)
    : instance(std::move(owner)),
      physical(physical),
      extensions(
          enumerate<VkExtensionProperties>(instance->api.vkEnumerateDeviceExtensionProperties, physical, nullptr)) {
  instance->api.vkGetPhysicalDeviceProperties(physical, &properties);
}

DeviceKind Hardware::get_kind() const {
  if (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) return DeviceKind::kCpu;
  const bool is_discrete = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  return is_discrete ? DeviceKind::kDiscreteGpu : DeviceKind::kIntegratedGpu;
}

bool Hardware::has_extension(std::string_view extension) const {
  return std::ranges::any_of(extensions,
                             [&](const VkExtensionProperties& entry) { return entry.extensionName == extension; });
}

template <typename T>
const T& Features::enable(T& structure, VkStructureType type, const char* extension) {
  if (extension != nullptr && !hardware_.has_extension(extension)) return structure;
  if (extension != nullptr) extensions_.push_back(extension);
  structure.sType = type;
  VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &structure};
  hardware_.instance->api.vkGetPhysicalDeviceFeatures2(hardware_.physical, &all);
  core_.features.shaderInt16 = all.features.shaderInt16;
  structure.pNext = std::exchange(core_.pNext, &structure);
  return structure;
}

Features::Features(const Hardware& hardware)
    : flavor{.vulkan = true,
             .rounds_fp16_to_nearest = hardware.properties.vendorID == kNvidiaVendorId,
             .barrier_orders_shared = true},
      target(query_base_target(hardware)),
      hardware_(hardware) {
  flavor.hides_coordinates = hardware.properties.vendorID == kNvidiaVendorId;
  flavor.hides_loop_counts = target.compact_code;
  enable(storage_16bit_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES, nullptr);
  enable(storage_8bit_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES, VK_KHR_8BIT_STORAGE_EXTENSION_NAME);
  enable(float16_int8_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES,
         VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
  flavor.narrow_stores = storage_16bit_.storageBuffer16BitAccess != 0 && storage_8bit_.storageBuffer8BitAccess != 0;

  if (flavor.narrow_stores && float16_int8_.shaderInt8 != 0 && core_.features.shaderInt16 != 0 &&
      hardware.properties.apiVersion >= VK_API_VERSION_1_2) {
    enable(shared_blocks_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR,
           VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME);
    flavor.shared_blocks = shared_blocks_.workgroupMemoryExplicitLayout8BitAccess != 0 &&
                           shared_blocks_.workgroupMemoryExplicitLayout16BitAccess != 0;
  }
  flavor.byte_dot = enable(dot_products_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
                           VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)
                        .shaderIntegerDotProduct != 0;
  const auto float_controls = hardware.query<VkPhysicalDeviceFloatControlsProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
  flavor.preserves_special_values = float_controls.shaderSignedZeroInfNanPreserveFloat32 != 0;
  if (flavor.preserves_special_values) extensions_.push_back(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
  find_subgroups();
  if (full_subgroup_size == kWarpSize) find_mma_atoms();
}

/// In a larger subgroup, each aligned set of 32 lanes shuffles like a separate subgroup.
void Features::find_subgroups() {
  const auto subgroup =
      hardware_.query<VkPhysicalDeviceSubgroupProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  const auto sizes = hardware_.query<VkPhysicalDeviceSubgroupSizeControlPropertiesEXT>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT,
      VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  if ((subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 ||
      (subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0)
    return;
  enable(subgroup_sizes_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
         VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  requests_subgroup_size = subgroup_sizes_.subgroupSizeControl != 0 && sizes.minSubgroupSize < kWarpSize &&
                           sizes.maxSubgroupSize >= kWarpSize &&
                           (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                           int64_t{sizes.maxComputeWorkgroupSubgroups} * kWarpSize >= target.max_threads;
  target.shuffle =
      subgroup_sizes_.computeFullSubgroups != 0 && (requests_subgroup_size || sizes.minSubgroupSize >= kWarpSize);
  if (target.shuffle) full_subgroup_size = requests_subgroup_size ? kWarpSize : clamp_to_int(subgroup.subgroupSize);
}

void Features::find_mma_atoms() {
  if (!hardware_.has_extension(kMatrixExtension) || float16_int8_.shaderFloat16 == 0) return;
  enable(memory_model_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
         VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME);
  enable(matrices_, kMatrixFeaturesType, kMatrixExtension);
  matrices_.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  const Instance& instance = *hardware_.instance;
  const auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, uint32_t*, MatrixForm*)>(
      instance.api.vkGetInstanceProcAddr(*instance.handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (memory_model_.vulkanMemoryModel == 0 || matrices_.cooperativeMatrix == 0 || list == nullptr) return;
  const auto forms = enumerate<MatrixForm>(list, hardware_.physical);
  const auto is_supported = [&](uint32_t k, uint32_t operand_type, uint32_t accumulator_type) {
    const std::array<uint32_t, 9> expected = {
        16, 8, k, operand_type, operand_type, accumulator_type, accumulator_type, VK_FALSE, VK_SCOPE_SUBGROUP_NV};
    return std::ranges::contains(forms, expected, &MatrixForm::fields);
  };
  if (is_supported(16, VK_COMPONENT_TYPE_FLOAT16_NV, VK_COMPONENT_TYPE_FLOAT32_NV))
    target.mma_atoms.push_back(&get_quad_atom(DataType::kF16));
  if (float16_int8_.shaderInt8 != 0 && is_supported(32, VK_COMPONENT_TYPE_SINT8_NV, VK_COMPONENT_TYPE_SINT32_NV))
    target.mma_atoms.push_back(&get_quad_atom(DataType::kI8));
  flavor.matrices = target.ldmatrix = true;
}

}  // namespace tflare::vulkan
