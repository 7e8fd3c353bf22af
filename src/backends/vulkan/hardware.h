// Property queries on a Vulkan device, and the optional features that tflare enables.
#pragma once

#include "backends/vulkan/context.h"
#include "codegen/codegen.h"
#include "target/presets.h"

namespace tflare::vulkan {

struct Hardware {
  Hardware(std::shared_ptr<const Instance> owner, VkPhysicalDevice physical);

  DeviceKind get_kind() const;
  bool has_extension(std::string_view extension) const;

  /// Returns a structure that extends VkPhysicalDeviceProperties2, zero-filled if the device lacks `extension`.
  template <typename T>
  T query(VkStructureType type, const char* extension = nullptr) const {
    T result = {.sType = type};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &result};
    if (extension == nullptr || has_extension(extension)) instance->api.vkGetPhysicalDeviceProperties2(physical, &all);
    return result;
  }

  std::shared_ptr<const Instance> instance;
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties = {};
  std::vector<VkExtensionProperties> extensions;
};

/// Not copyable, because its pNext chain points into the object.
class Features {
 public:
  explicit Features(const Hardware& hardware);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;
  ~Features() = default;

  /// For creating the device.
  std::span<const char* const> extensions() const { return extensions_; }
  const void* chain() const { return &core_; }

  GlslFlavor flavor;
  /// Its MMA instructions are those that the device lists. Their fragment layouts are not yet verified.
  Target target;
  /// The device also has other subgroup sizes, so each pipeline must request 32.
  bool requests_subgroup_size = false;
  /// A pipeline whose work group size is a multiple of this can require full subgroups. 0 if none can.
  int full_subgroup_size = 0;

 private:
  /// If the device has `extension`, enables it and all the supported features in `structure`.
  template <typename T>
  const T& enable(T& structure, VkStructureType type, const char* extension);
  void find_subgroups();
  void find_mma_atoms();

  const Hardware& hardware_;
  std::vector<const char*> extensions_;
  /// The head of the pNext chain.
  VkPhysicalDeviceFeatures2 core_ = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage_16bit_ = {};
  VkPhysicalDevice8BitStorageFeatures storage_8bit_ = {};
  VkPhysicalDeviceShaderFloat16Int8Features float16_int8_ = {};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR shared_blocks_ = {};
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot_products_ = {};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroup_sizes_ = {};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model_ = {};
  VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices_ = {};
};

}  // namespace tflare::vulkan
