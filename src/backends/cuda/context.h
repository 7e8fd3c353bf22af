// The CUDA driver API. Every function here has the same name and signature from CUDA 12.0 through 13.
#pragma once

#include <cuda.h>

#include <vector>

#include "backends/handle.h"
#include "base/shared_library.h"

namespace tflare::cuda {

struct Api {
  /// Throws kDevice, naming `action`.
  void check(CUresult result, const char* action) const;
  int get_attribute(CUdevice device, CUdevice_attribute attribute) const;
  /// Returns the compute capability: 90 for 9.0.
  int get_arch(CUdevice device) const;
  std::vector<CUdevice> list_devices() const;

  SharedLibrary library{"libcuda.so.1"};
  TFLARE_IMPORT(cuInit);
  TFLARE_IMPORT(cuDriverGetVersion);
  TFLARE_IMPORT(cuGetErrorString);
  TFLARE_IMPORT(cuDeviceGetCount);
  TFLARE_IMPORT(cuDeviceGet);
  TFLARE_IMPORT(cuDeviceGetName);
  TFLARE_IMPORT(cuDeviceGetAttribute);
  TFLARE_IMPORT(cuDevicePrimaryCtxRetain);
  TFLARE_IMPORT(cuDevicePrimaryCtxRelease);
  TFLARE_IMPORT(cuCtxGetDevice);
  TFLARE_IMPORT(cuCtxPushCurrent);
  TFLARE_IMPORT(cuCtxPopCurrent);
  TFLARE_IMPORT(cuMemAlloc);
  TFLARE_IMPORT(cuMemFree);
  TFLARE_IMPORT(cuPointerGetAttribute);
  TFLARE_IMPORT(cuMemHostAlloc);
  TFLARE_IMPORT(cuMemHostGetDevicePointer);
  TFLARE_IMPORT(cuMemFreeHost);
  TFLARE_IMPORT(cuMemcpyHtoDAsync);
  TFLARE_IMPORT(cuMemcpyDtoHAsync);
  TFLARE_IMPORT(cuMemcpyDtoDAsync);
  TFLARE_IMPORT(cuLinkCreate);
  TFLARE_IMPORT(cuLinkAddData);
  TFLARE_IMPORT(cuLinkComplete);
  TFLARE_IMPORT(cuLinkDestroy);
  TFLARE_IMPORT(cuModuleLoadData);
  TFLARE_IMPORT(cuModuleUnload);
  TFLARE_IMPORT(cuModuleGetFunction);
  TFLARE_IMPORT(cuFuncSetAttribute);
  TFLARE_IMPORT(cuStreamCreate);
  TFLARE_IMPORT(cuStreamDestroy);
  TFLARE_IMPORT(cuStreamGetCtx);
  TFLARE_IMPORT(cuStreamSynchronize);
  TFLARE_IMPORT(cuGraphCreate);
  TFLARE_IMPORT(cuGraphAddKernelNode);
  TFLARE_IMPORT(cuGraphAddMemcpyNode);
  TFLARE_IMPORT(cuGraphInstantiateWithFlags);
  TFLARE_IMPORT(cuGraphLaunch);
  TFLARE_IMPORT(cuGraphDestroy);
  TFLARE_IMPORT(cuGraphExecDestroy);
};

/// A device's primary context, which the application's own CUDA code shares.
class Context {
 public:
  Context(const Api& api, CUdevice device);
  /// Wraps the application's context without owning it.
  Context(const Api& api, CUcontext context) : api_(api), context_(context, nullptr) {}

  CUcontext handle() const { return *context_; }

  /// Makes the context current on this thread for its lifetime, and then restores the caller's.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    const Api* operator->() const { return &api_; }

   private:
    const Api& api_;
  };

  /// Owns `value`, and releases it with the context current.
  template <typename T>
  Handle<T> make_handle(T value, CUresult (*release)(T)) const {
    return {value, [this, release](T owned) {
              // This fails only after the driver has shut down at exit, which frees everything.
              if (api_.cuCtxPushCurrent(*context_) != CUDA_SUCCESS) return;
              release(owned);
              CUcontext popped = nullptr;
              api_.cuCtxPopCurrent(&popped);
            }};
  }

 private:
  const Api& api_;
  Handle<CUcontext> context_;
};

}  // namespace tflare::cuda
