// Runs a model in the application's OpenCL queue, from and to its buffers.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "main.h"

namespace {

void example(const tflare::Model& model) {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  check(clGetPlatformIDs(1, &platform, nullptr) == CL_SUCCESS, "find a platform");
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr) == CL_SUCCESS, "find a device");
  cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
  std::vector<cl_mem> buffers;
  {
    tflare::Runner runner(model, {.queue = tflare::GpuQueue::opencl(queue)});
    const auto allocate = [&](const tflare::Tensor& tensor) {
      std::vector<float> ones(get_padded_bytes(tensor) / sizeof(float), 1);
      buffers.push_back(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, get_padded_bytes(tensor), ones.data(), nullptr));
      return tflare::GpuMemory::opencl(buffers.back(), get_padded_bytes(tensor));
    };
    std::vector<tflare::GpuMemory> inputs;
    std::vector<tflare::GpuMemory> outputs;
    std::ranges::transform(runner.inputs(), std::back_inserter(inputs), allocate);
    std::ranges::transform(runner.outputs(), std::back_inserter(outputs), allocate);

    tflare::GpuRun run(runner, inputs, outputs);
    run.enqueue();

    // Later commands in the queue see the outputs.
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::vector<float> values(outputs[i].bytes / sizeof(float));
      const cl_int status = clEnqueueReadBuffer(queue, buffers[inputs.size() + i], CL_TRUE, 0, outputs[i].bytes,
                                                values.data(), 0, nullptr, nullptr);
      check(status == CL_SUCCESS, "read an output");
      print_maximum(runner.output(i), values.data());
    }
  }
  for (cl_mem buffer : buffers) clReleaseMemObject(buffer);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, example); }
