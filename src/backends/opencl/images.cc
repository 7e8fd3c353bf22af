#include "backends/opencl/images.h"

namespace tflare::opencl {
namespace {

Handle<cl_mem> create_image(const Api& api, cl_context context, cl_mem_flags flags, const Image& image, cl_mem buffer,
                            const std::byte* contents) {
  const cl_image_format texel = get_image_format(image.texel);
  cl_image_desc shape = {};
  shape.image_type = get_image_type(image.storage);
  shape.image_width = image.width;
  shape.image_height = image.height;
  (image.storage == Storage::kTextureArray ? shape.image_array_size : shape.image_depth) = image.depth;
  if (image.get_axis_count() == 2) shape.image_row_pitch = static_cast<size_t>(image.pitch) * image.texel.bytes();
  shape.buffer = buffer;
  return create(format("allocate an image of {} bytes", image.bytes()), api.clReleaseMemObject, api.clCreateImage,
                context, flags, &texel, &shape, const_cast<std::byte*>(contents));
}

}  // namespace

cl_image_format get_image_format(Texel texel) {
  const cl_channel_order order = texel.channels == 4 ? CL_RGBA : texel.channels == 2 ? CL_RG : CL_R;
  const cl_channel_type type = texel.channel_bytes == 4   ? CL_UNSIGNED_INT32
                               : texel.channel_bytes == 2 ? CL_UNSIGNED_INT16
                                                          : CL_UNSIGNED_INT8;
  return {order, type};
}

cl_mem_object_type get_image_type(Storage storage) {
  switch (storage) {
    case Storage::kImageBuffer: return CL_MEM_OBJECT_IMAGE1D_BUFFER;
    case Storage::kTexture3d: return CL_MEM_OBJECT_IMAGE3D;
    case Storage::kTextureArray: return CL_MEM_OBJECT_IMAGE2D_ARRAY;
    default: return CL_MEM_OBJECT_IMAGE2D;
  }
}

Handle<cl_mem> create_texture(const Api& api, cl_context context, const Image& image,
                              std::span<const std::byte> contents) {
  if (contents.empty()) return create_image(api, context, CL_MEM_READ_WRITE, image, nullptr, nullptr);
  return create_image(api, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, image, nullptr, contents.data());
}

Handle<cl_mem> create_sub_buffer(const Api& api, cl_mem buffer, int64_t offset, int64_t bytes) {
  const cl_buffer_region region = {static_cast<size_t>(offset), static_cast<size_t>(bytes)};
  return create("create a sub-buffer", api.clReleaseMemObject, api.clCreateSubBuffer, buffer, CL_MEM_READ_WRITE,
                CL_BUFFER_CREATE_TYPE_REGION, &region);
}

ImageView::ImageView(const Api& api, cl_mem buffer, int64_t offset, Image shape, int max_buffer_texels) {
  // PoCL cannot create an image from a sub-buffer, so an image buffer starts at offset 0 whenever the size limit
  // allows.
  if (const int64_t texel_offset = offset / shape.texel.bytes();
      shape.get_axis_count() == 1 && texel_offset + shape.width <= max_buffer_texels) {
    first_texel = static_cast<cl_int>(texel_offset);
    shape.width += first_texel;
  } else {
    range = create_sub_buffer(api, buffer, offset, shape.bytes());
    buffer = *range;
  }
  image = create_image(api, query<cl_context>(api.clGetMemObjectInfo, buffer, CL_MEM_CONTEXT), CL_MEM_READ_WRITE, shape,
                       buffer, nullptr);
}

}  // namespace tflare::opencl
