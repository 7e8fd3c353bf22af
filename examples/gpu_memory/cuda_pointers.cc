// Runs a model on the application's CUDA stream, from and to its device pointers.
#include <cuda_runtime_api.h>

#include "main.h"

namespace {

void example(const tflare::Model& model) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream) == cudaSuccess, "create a stream");
  std::vector<void*> pointers;
  {
    tflare::Runner runner(model, {.queue = tflare::GpuQueue::cuda(stream)});
    const auto allocate = [&](const tflare::Tensor& tensor) {
      const std::vector<float> ones(get_padded_bytes(tensor) / sizeof(float), 1);
      check(cudaMalloc(&pointers.emplace_back(), get_padded_bytes(tensor)) == cudaSuccess, "allocate");
      cudaMemcpyAsync(pointers.back(), ones.data(), get_padded_bytes(tensor), cudaMemcpyHostToDevice, stream);
      return tflare::GpuMemory::cuda(pointers.back(), get_padded_bytes(tensor));
    };
    std::vector<tflare::GpuMemory> inputs;
    std::vector<tflare::GpuMemory> outputs;
    std::ranges::transform(runner.inputs(), std::back_inserter(inputs), allocate);
    std::ranges::transform(runner.outputs(), std::back_inserter(outputs), allocate);

    tflare::GpuRun run(runner, inputs, outputs);
    run.enqueue();

    // Later work in the stream sees the outputs.
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::vector<float> values(outputs[i].bytes / sizeof(float));
      cudaMemcpyAsync(values.data(), pointers[inputs.size() + i], outputs[i].bytes, cudaMemcpyDeviceToHost, stream);
      check(cudaStreamSynchronize(stream) == cudaSuccess, "read an output");
      print_maximum(runner.output(i), values.data());
    }
  }
  for (void* pointer : pointers) cudaFree(pointer);
  cudaStreamDestroy(stream);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, example); }
