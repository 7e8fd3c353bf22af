// OpenCL 1.2, through the system's ICD loader.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <vector>

#include "backends/handle.h"
#include "base/error.h"
#include "base/shared_library.h"

namespace tflare::opencl {

inline void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  const bool is_out_of_memory =
      status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  fail(ErrorKind::kDevice, "OpenCL could not {}: {}error {}", action, is_out_of_memory ? "out of memory, " : "",
       status);
}

/// Calls a function whose last parameter receives the status, and takes ownership of the object that it returns.
template <typename T, typename Create, typename... Args>
Handle<T> create(std::string_view action, cl_int (*release)(T), Create function, Args... args) {
  cl_int status = CL_SUCCESS;
  const T created = function(args..., &status);
  check(status, action);
  return {created, release};
}

/// Calls a clGet*Info function for a value of fixed size.
template <typename T, typename Function, typename Object>
T query(Function function, Object object, cl_uint parameter) {
  T value = {};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
  check(function(object, parameter, sizeof value, &value, nullptr), "query an object");
  return value;
}

/// Calls a two-step enumeration function: first for the count, then for the items. Those report an empty list as an
/// error.
template <typename T, typename List>
std::vector<T> enumerate(const List& list) {
  cl_uint count = 0;
  if (list(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<T> items(count);
  check(list(count, items.data(), nullptr), "enumerate objects");
  return items;
}

struct Api {
  SharedLibrary library{"libOpenCL.so.1"};
  TFLARE_IMPORT(clGetPlatformIDs);
  TFLARE_IMPORT(clGetDeviceIDs);
  TFLARE_IMPORT(clGetDeviceInfo);
  TFLARE_IMPORT(clCreateContext);
  TFLARE_IMPORT(clRetainContext);
  TFLARE_IMPORT(clReleaseContext);
  TFLARE_IMPORT(clCreateCommandQueue);
  TFLARE_IMPORT(clGetCommandQueueInfo);
  TFLARE_IMPORT(clRetainCommandQueue);
  TFLARE_IMPORT(clReleaseCommandQueue);
  TFLARE_IMPORT(clCreateBuffer);
  TFLARE_IMPORT(clCreateSubBuffer);
  TFLARE_IMPORT(clCreateImage);
  TFLARE_IMPORT(clGetSupportedImageFormats);
  TFLARE_IMPORT(clGetMemObjectInfo);
  TFLARE_IMPORT(clReleaseMemObject);
  TFLARE_IMPORT(clCreateProgramWithSource);
  TFLARE_IMPORT(clCreateProgramWithBinary);
  TFLARE_IMPORT(clBuildProgram);
  TFLARE_IMPORT(clGetProgramInfo);
  TFLARE_IMPORT(clGetProgramBuildInfo);
  TFLARE_IMPORT(clReleaseProgram);
  TFLARE_IMPORT(clCreateKernel);
  TFLARE_IMPORT(clGetKernelWorkGroupInfo);
  TFLARE_IMPORT(clSetKernelArg);
  TFLARE_IMPORT(clReleaseKernel);
  TFLARE_IMPORT(clEnqueueNDRangeKernel);
  TFLARE_IMPORT(clEnqueueWriteBuffer);
  TFLARE_IMPORT(clEnqueueReadBuffer);
  TFLARE_IMPORT(clEnqueueCopyBuffer);
  TFLARE_IMPORT(clEnqueueMapBuffer);
  TFLARE_IMPORT(clEnqueueUnmapMemObject);
  TFLARE_IMPORT(clWaitForEvents);
  TFLARE_IMPORT(clReleaseEvent);
  TFLARE_IMPORT(clFlush);
  TFLARE_IMPORT(clFinish);
};

}  // namespace tflare::opencl
