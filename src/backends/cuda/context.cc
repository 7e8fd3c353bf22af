#include "backends/cuda/context.h"

#include "base/error.h"

namespace tflare::cuda {

void Api::check(CUresult result, const char* action) const {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  fail(ErrorKind::kDevice, "CUDA could not {}: {} (error {})", action, reason == nullptr ? "unknown error" : reason,
       static_cast<int>(result));
}

int Api::get_attribute(CUdevice device, CUdevice_attribute attribute) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, attribute, device), "query a device attribute");
  return value;
}

int Api::get_arch(CUdevice device) const {
  return 10 * get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::vector<CUdevice> Api::list_devices() const {
  int count = 0;
  check(cuDeviceGetCount(&count), "enumerate devices");
  std::vector<CUdevice> found(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) check(cuDeviceGet(&found[ordinal], ordinal), "enumerate devices");
  return found;
}

Context::Context(const Api& api, CUdevice device) : api_(api) {
  CUcontext context = nullptr;
  api.check(api.cuDevicePrimaryCtxRetain(&context, device), "create a context");
  context_ = {context, [&api, device](CUcontext) { api.cuDevicePrimaryCtxRelease(device); }};
}

Context::Scope::Scope(const Context& context) : api_(context.api_) {
  api_.check(api_.cuCtxPushCurrent(*context.context_), "make the context current");
}

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  api_.cuCtxPopCurrent(&popped);
}

}  // namespace tflare::cuda
