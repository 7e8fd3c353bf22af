#include "backends/vulkan/images.h"

namespace tflare::vulkan {

VkFormat get_image_format(Texel texel) {
  return texel.channels == 1        ? VK_FORMAT_R32_UINT
         : texel.channel_bytes == 2 ? VK_FORMAT_R16G16B16A16_UINT
                                    : VK_FORMAT_R32G32B32A32_UINT;
}

VkDescriptorType get_descriptor_type(const Image& image, Access access) {
  if (image.is_buffer()) return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  if (access == Access::kWrite)
    return image.is_view() ? VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
  return image.is_view() ? VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE;
}

TextureMemory::TextureMemory(const Context& context, const Image& shape)
    : api_(context.api()),
      extent_{static_cast<uint32_t>(shape.width), static_cast<uint32_t>(shape.height),
              static_cast<uint32_t>(shape.depth)},
      subresources_{VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1} {
  constexpr std::string_view kAction = "allocate an image";
  const bool is_3d = shape.storage == Storage::kTexture3d;
  if (!is_3d) std::swap(extent_.depth, subresources_.layerCount);
  image_ = context.create(kAction, api_.vkCreateImage, api_.vkDestroyImage,
                          VkImageCreateInfo{.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                            .imageType = is_3d ? VK_IMAGE_TYPE_3D : VK_IMAGE_TYPE_2D,
                                            .format = get_image_format(shape.texel),
                                            .extent = extent_,
                                            .mipLevels = 1,
                                            .arrayLayers = subresources_.layerCount,
                                            .samples = VK_SAMPLE_COUNT_1_BIT,
                                            .usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT |
                                                     VK_IMAGE_USAGE_TRANSFER_DST_BIT});
  VkMemoryRequirements requirements = {};
  api_.vkGetImageMemoryRequirements(context.device(), *image_, &requirements);
  memory_ = context.allocate(requirements, Context::MemoryLocation::kDevice);
  check(api_.vkBindImageMemory(context.device(), *image_, *memory_, 0), kAction);
  const VkImageViewType type = is_3d                         ? VK_IMAGE_VIEW_TYPE_3D
                               : shape.get_axis_count() == 3 ? VK_IMAGE_VIEW_TYPE_2D_ARRAY
                                                             : VK_IMAGE_VIEW_TYPE_2D;
  view_ = context.create(kAction, api_.vkCreateImageView, api_.vkDestroyImageView,
                         VkImageViewCreateInfo{.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                               .image = *image_,
                                               .viewType = type,
                                               .format = get_image_format(shape.texel),
                                               .subresourceRange = subresources_});
}

void TextureMemory::initialize(VkCommandBuffer commands, VkBuffer contents) const {
  const VkImageMemoryBarrier transition = {.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                           .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_SHADER_WRITE_BIT,
                                           .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
                                           .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                           .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                           .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                           .image = *image_,
                                           .subresourceRange = subresources_};
  api_.vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT,
                            VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 0, nullptr, 0,
                            nullptr, 1, &transition);
  if (contents == VK_NULL_HANDLE) return;
  const VkBufferImageCopy region = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, subresources_.layerCount},
                                    .imageExtent = extent_};
  api_.vkCmdCopyBufferToImage(commands, contents, *image_, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
}

}  // namespace tflare::vulkan
