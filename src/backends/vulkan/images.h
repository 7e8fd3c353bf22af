#pragma once

#include "backends/vulkan/context.h"
#include "runtime/device.h"

namespace tflare::vulkan {

VkFormat get_image_format(Texel texel);
VkDescriptorType get_descriptor_type(const Image& image, Access access);

/// Stays in VK_IMAGE_LAYOUT_GENERAL after `initialize`.
class TextureMemory final : public Buffer {
 public:
  TextureMemory(const Context& context, const Image& shape);

  /// Records the layout transition and the upload. `contents` is null, or holds all the texels.
  void initialize(VkCommandBuffer commands, VkBuffer contents) const;
  VkImageView view() const { return *view_; }

 private:
  const Api& api_;
  VkExtent3D extent_;
  VkImageSubresourceRange subresources_;
  Handle<VkDeviceMemory> memory_;
  Handle<VkImage> image_;
  Handle<VkImageView> view_;
};

}  // namespace tflare::vulkan
