#include "runtime/device.h"

#include "base/error.h"

namespace tflare {

std::unique_ptr<Buffer> Device::allocate_texture(const Image& image, std::span<const std::byte> contents) {
  std::unique_ptr<Buffer> buffer = allocate(image.bytes());
  if (!contents.empty()) make_queue()->write({buffer.get(), 0, image.bytes()}, contents.data());
  return buffer;
}

BorrowedRange Device::borrow(const GpuMemory& /*memory*/) {
  fail(ErrorKind::kInvalidArgument,
       "this Runner cannot use the given GpuMemory: set Options::queue to a queue of the context that owns it");
}

}  // namespace tflare
