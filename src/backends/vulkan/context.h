// A Vulkan 1.1 or later device with one compute queue.
#pragma once

#include <vulkan/vulkan_core.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "backends/handle.h"
#include "base/shared_library.h"

namespace tflare::vulkan {

/// Throws kDevice, naming `action`.
void check(VkResult result, std::string_view action);

struct Api {
  SharedLibrary library{"libvulkan.so.1"};
  TFLARE_IMPORT(vkGetInstanceProcAddr);
  TFLARE_IMPORT(vkCreateInstance);
  TFLARE_IMPORT(vkDestroyInstance);
  TFLARE_IMPORT(vkEnumeratePhysicalDevices);
  TFLARE_IMPORT(vkEnumerateDeviceExtensionProperties);
  TFLARE_IMPORT(vkGetPhysicalDeviceProperties);
  TFLARE_IMPORT(vkGetPhysicalDeviceProperties2);
  TFLARE_IMPORT(vkGetPhysicalDeviceFeatures2);
  TFLARE_IMPORT(vkGetPhysicalDeviceQueueFamilyProperties);
  TFLARE_IMPORT(vkGetPhysicalDeviceMemoryProperties);
  TFLARE_IMPORT(vkCreateDevice);
  TFLARE_IMPORT(vkDestroyDevice);
  TFLARE_IMPORT(vkGetDeviceQueue);
  TFLARE_IMPORT(vkQueueSubmit);
  TFLARE_IMPORT(vkQueueWaitIdle);
  TFLARE_IMPORT(vkCreateBuffer);
  TFLARE_IMPORT(vkDestroyBuffer);
  TFLARE_IMPORT(vkGetBufferMemoryRequirements);
  TFLARE_IMPORT(vkCreateBufferView);
  TFLARE_IMPORT(vkDestroyBufferView);
  TFLARE_IMPORT(vkCreateImage);
  TFLARE_IMPORT(vkDestroyImage);
  TFLARE_IMPORT(vkGetImageMemoryRequirements);
  TFLARE_IMPORT(vkBindImageMemory);
  TFLARE_IMPORT(vkCreateImageView);
  TFLARE_IMPORT(vkDestroyImageView);
  TFLARE_IMPORT(vkAllocateMemory);
  TFLARE_IMPORT(vkFreeMemory);
  TFLARE_IMPORT(vkBindBufferMemory);
  TFLARE_IMPORT(vkMapMemory);
  TFLARE_IMPORT(vkCreateShaderModule);
  TFLARE_IMPORT(vkDestroyShaderModule);
  TFLARE_IMPORT(vkCreatePipelineCache);
  TFLARE_IMPORT(vkDestroyPipelineCache);
  TFLARE_IMPORT(vkGetPipelineCacheData);
  TFLARE_IMPORT(vkCreateDescriptorSetLayout);
  TFLARE_IMPORT(vkDestroyDescriptorSetLayout);
  TFLARE_IMPORT(vkCreatePipelineLayout);
  TFLARE_IMPORT(vkDestroyPipelineLayout);
  TFLARE_IMPORT(vkCreateComputePipelines);
  TFLARE_IMPORT(vkDestroyPipeline);
  TFLARE_IMPORT(vkCreateDescriptorPool);
  TFLARE_IMPORT(vkDestroyDescriptorPool);
  TFLARE_IMPORT(vkAllocateDescriptorSets);
  TFLARE_IMPORT(vkUpdateDescriptorSets);
  TFLARE_IMPORT(vkCreateCommandPool);
  TFLARE_IMPORT(vkDestroyCommandPool);
  TFLARE_IMPORT(vkAllocateCommandBuffers);
  TFLARE_IMPORT(vkBeginCommandBuffer);
  TFLARE_IMPORT(vkEndCommandBuffer);
  TFLARE_IMPORT(vkCmdBindPipeline);
  TFLARE_IMPORT(vkCmdBindDescriptorSets);
  TFLARE_IMPORT(vkCmdDispatch);
  TFLARE_IMPORT(vkCmdCopyBuffer);
  TFLARE_IMPORT(vkCmdCopyBufferToImage);
  TFLARE_IMPORT(vkCmdPipelineBarrier);
  TFLARE_IMPORT(vkCreateFence);
  TFLARE_IMPORT(vkDestroyFence);
  TFLARE_IMPORT(vkWaitForFences);
  TFLARE_IMPORT(vkResetFences);
};

struct Instance {
  Instance();
  Api api;
  Handle<VkInstance> handle;
};

/// Calls a two-step enumeration function, and supplies its last two arguments: the count and the items.
template <typename T, typename Function, typename... Args>
std::vector<T> enumerate(Function function, Args... args) {
  uint32_t count = 0;
  function(args..., &count, nullptr);
  std::vector<T> items(count);
  function(args..., &count, items.data());
  items.resize(count);
  return items;
}

/// A buffer with a dedicated allocation.
struct BackedBuffer {
  Handle<VkDeviceMemory> memory;
  Handle<VkBuffer> buffer;
  /// Empty for device memory.
  std::span<std::byte> mapped;
};

class Context {
 public:
  /// `features` is a pNext chain for VkDeviceCreateInfo.
  Context(std::shared_ptr<const Instance> instance, VkPhysicalDevice physical, std::span<const char* const> extensions,
          const void* features);

  const Api& api() const { return instance_->api; }
  VkDevice device() const { return *device_; }
  uint32_t queue_family() const { return queue_family_; }

  template <typename T, typename Info>
  Handle<T> create(std::string_view action, VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, T*),
                   void (*destroy)(VkDevice, T, const VkAllocationCallbacks*), const Info& info) const {
    T object = VK_NULL_HANDLE;
    check(make(device(), &info, nullptr, &object), action);
    return make_handle(object, destroy);
  }

  template <typename T>
  Handle<T> make_handle(T value, void (*destroy)(VkDevice, T, const VkAllocationCallbacks*)) const {
    return {value, [device = device(), destroy](T owned) { destroy(device, owned, nullptr); }};
  }

  enum class MemoryLocation : uint8_t { kDevice, kHost };
  BackedBuffer allocate(int64_t bytes, MemoryLocation location) const;
  Handle<VkDeviceMemory> allocate(const VkMemoryRequirements& requirements, MemoryLocation location) const;

  void submit(VkCommandBuffer commands, VkFence fence);
  /// Waits for all submitted work. Never throws: a lost device has no running work either.
  void wait_idle();

 private:
  uint32_t find_memory_type(uint32_t allowed_types, MemoryLocation location) const;

  std::shared_ptr<const Instance> instance_;
  VkPhysicalDeviceMemoryProperties memory_ = {};
  uint32_t max_allocation_count_ = 0;
  VkDeviceSize max_allocation_bytes_ = 0;
  mutable std::atomic<uint32_t> allocation_count_ = 0;
  uint32_t queue_family_ = 0;
  Handle<VkDevice> device_;
  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

}  // namespace tflare::vulkan
