#include "backends/vulkan/context.h"

#include <algorithm>

#include "backends/commands.h"
#include "base/error.h"

namespace tflare::vulkan {

void check(VkResult result, std::string_view action) {
  if (result == VK_SUCCESS) return;
  const bool is_out_of_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const std::string_view reason = is_out_of_memory                         ? "out of memory, "
                                  : result == VK_ERROR_DEVICE_LOST         ? "the device was lost, "
                                  : result == VK_ERROR_TOO_MANY_OBJECTS    ? "too many objects, "
                                  : result == VK_ERROR_INCOMPATIBLE_DRIVER ? "no compatible driver, "
                                                                           : "";
  fail(ErrorKind::kDevice, "Vulkan could not {}: {}error {}", action, reason, static_cast<int>(result));
}

Instance::Instance() {
  const VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "tflare", .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  check(api.vkCreateInstance(&info, nullptr, &instance), "create an instance");
  handle = {instance, [destroy = api.vkDestroyInstance](VkInstance owned) { destroy(owned, nullptr); }};
}

Context::Context(std::shared_ptr<const Instance> instance, VkPhysicalDevice physical,
                 std::span<const char* const> extensions, const void* features)
    : instance_(std::move(instance)) {
  api().vkGetPhysicalDeviceMemoryProperties(physical, &memory_);
  VkPhysicalDeviceMaintenance3Properties sizes = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &sizes};
  api().vkGetPhysicalDeviceProperties2(physical, &all);
  max_allocation_count_ = all.properties.limits.maxMemoryAllocationCount;
  max_allocation_bytes_ = sizes.maxMemoryAllocationSize;

  const auto families = enumerate<VkQueueFamilyProperties>(api().vkGetPhysicalDeviceQueueFamilyProperties, physical);
  const auto compute_family = std::ranges::find_if(
      families, [](const VkQueueFamilyProperties& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (compute_family == families.end()) fail(ErrorKind::kDevice, "this Vulkan device has no compute queue family");
  queue_family_ = static_cast<uint32_t>(compute_family - families.begin());

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = queue_family_,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = features,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                   .ppEnabledExtensionNames = extensions.data()};
  VkDevice created = VK_NULL_HANDLE;
  check(api().vkCreateDevice(physical, &info, nullptr, &created), "create a device");
  device_ = {created, [destroy = api().vkDestroyDevice](VkDevice owned) { destroy(owned, nullptr); }};
  api().vkGetDeviceQueue(created, queue_family_, 0, &queue_);
}

uint32_t Context::find_memory_type(uint32_t allowed_types, MemoryLocation location) const {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkMemoryPropertyFlags required = location == MemoryLocation::kHost ? kMappable : 0;
  const VkMemoryPropertyFlags preferred =
      location == MemoryLocation::kHost ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags flags : {required | preferred, required}) {
    for (uint32_t i = 0; i < memory_.memoryTypeCount; ++i) {
      if ((allowed_types >> i & 1) != 0 && (memory_.memoryTypes[i].propertyFlags & flags) == flags) return i;
    }
  }
  fail(ErrorKind::kDevice, "this Vulkan device has no suitable memory type in memoryTypeBits={:#x}", allowed_types);
}

Handle<VkDeviceMemory> Context::allocate(const VkMemoryRequirements& requirements, MemoryLocation location) const {
  const std::string action = format("allocate {} bytes", requirements.size);
  const uint32_t type = find_memory_type(requirements.memoryTypeBits, location);
  if (requirements.size > memory_.memoryHeaps[memory_.memoryTypes[type].heapIndex].size)
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
  // A driver is not required to enforce maxMemoryAllocationCount.
  const VkMemoryAllocateInfo info = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = requirements.size, .memoryTypeIndex = type};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  const VkResult result = ++allocation_count_ > max_allocation_count_
                              ? VK_ERROR_TOO_MANY_OBJECTS
                              : api().vkAllocateMemory(device(), &info, nullptr, &memory);
  if (result != VK_SUCCESS) --allocation_count_;
  check(result, action);
  return {memory, [this](VkDeviceMemory owned) {
            api().vkFreeMemory(device(), owned, nullptr);
            --allocation_count_;
          }};
}

BackedBuffer Context::allocate(int64_t bytes, MemoryLocation location) const {
  const std::string action = format("allocate {} bytes", bytes);
  if (std::cmp_greater(get_padded_size(bytes), max_allocation_bytes_)) check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (location == MemoryLocation::kDevice) {
    usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
             VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT;
  }
  BackedBuffer storage;
  storage.buffer = create(action, api().vkCreateBuffer, api().vkDestroyBuffer,
                          VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                             .size = static_cast<VkDeviceSize>(get_padded_size(bytes)),
                                             .usage = usage});
  VkMemoryRequirements requirements = {};
  api().vkGetBufferMemoryRequirements(device(), *storage.buffer, &requirements);
  storage.memory = allocate(requirements, location);
  check(api().vkBindBufferMemory(device(), *storage.buffer, *storage.memory, 0), action);
  if (location == MemoryLocation::kHost) {
    void* mapped = nullptr;
    check(api().vkMapMemory(device(), *storage.memory, 0, VK_WHOLE_SIZE, 0, &mapped), action);
    storage.mapped = {static_cast<std::byte*>(mapped), static_cast<size_t>(bytes)};
  }
  return storage;
}

void Context::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  const std::lock_guard lock(queue_mutex_);
  check(api().vkQueueSubmit(queue_, 1, &info, fence), "submit commands");
}

void Context::wait_idle() {
  const std::lock_guard lock(queue_mutex_);
  api().vkQueueWaitIdle(queue_);
}

}  // namespace tflare::vulkan
