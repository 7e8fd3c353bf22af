#pragma once

#include <span>

#include "backends/opencl/api.h"
#include "target/image.h"

namespace tflare::opencl {

cl_image_format get_image_format(Texel texel);
cl_mem_object_type get_image_type(Storage storage);

/// Implements Device::allocate_texture.
Handle<cl_mem> create_texture(const Api& api, cl_context context, const Image& image,
                              std::span<const std::byte> contents);

Handle<cl_mem> create_sub_buffer(const Api& api, cl_mem buffer, int64_t offset, int64_t bytes);

/// An image that aliases a range of a buffer.
struct ImageView {
  /// `max_buffer_texels` is the size limit of an image buffer.
  ImageView(const Api& api, cl_mem buffer, int64_t offset, Image shape, int max_buffer_texels);
  /// The range's start within an image buffer.
  cl_int first_texel = 0;
  /// The sub-buffer that backs the image, or null if the whole buffer does.
  Handle<cl_mem> range;
  Handle<cl_mem> image;
};

}  // namespace tflare::opencl
