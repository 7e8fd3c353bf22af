#include "backends/cuda/queue.h"

#include <algorithm>

namespace tflare::cuda {
namespace {

struct Graph final : Recording {
  Handle<CUgraphExec> executable;
};

CUdeviceptr get_address(const BufferRange& range) {
  return *static_cast<const Allocation*>(range.buffer)->address + range.offset;
}

/// Appends commands to a graph as a linear dependency chain. Stream capture would be simpler, but during a capture it
/// is an error for any of the application's threads to synchronize the context.
class GraphBuilder {
 public:
  GraphBuilder(const Context& context, bool dependent_launch) : context_(context), cuda_(context) {
    CUgraph graph = nullptr;
    cuda_->check(cuda_->cuGraphCreate(&graph, 0), "create a graph");
    graph_ = context.make_handle(graph, cuda_->cuGraphDestroy);
    // Drivers too old for dependent launch lack this function.
    if (dependent_launch) {
      add_dependencies_ =
          reinterpret_cast<decltype(add_dependencies_)>(cuda_->library.get_function("cuGraphAddDependencies_v2"));
    }
  }

  void add(const command::Dispatch& dispatch) {
    const auto& program = static_cast<const Function&>(get_program(dispatch));
    std::vector<CUdeviceptr> addresses(dispatch.bindings.size());
    std::ranges::transform(dispatch.bindings, addresses.begin(), get_address);
    std::vector<void*> parameters(addresses.size());
    std::ranges::transform(addresses, parameters.begin(), [](CUdeviceptr& address) { return &address; });
    const CUDA_KERNEL_NODE_PARAMS launch = {.func = program.function,
                                            .gridDimX = static_cast<unsigned>(program.signature.groups),
                                            .gridDimY = 1,
                                            .gridDimZ = 1,
                                            .blockDimX = static_cast<unsigned>(program.signature.threads),
                                            .blockDimY = 1,
                                            .blockDimZ = 1,
                                            .sharedMemBytes = static_cast<unsigned>(program.signature.shared_bytes),
                                            .kernelParams = parameters.data()};
    const bool is_dependent_launch = std::exchange(last_is_kernel_, true) && add_dependencies_ != nullptr;
    CUgraphNode predecessor = last_node_;
    cuda_->check(cuda_->cuGraphAddKernelNode(&last_node_, *graph_, &predecessor,
                                             predecessor == nullptr || is_dependent_launch ? 0 : 1, &launch),
                 "record a kernel");
    if (!is_dependent_launch) return;
    const CUgraphEdgeData programmatic_edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    cuda_->check(add_dependencies_(*graph_, &predecessor, &last_node_, &programmatic_edge, 1),
                 "record a dependent launch");
  }

  void add(const command::Upload& transfer) {
    add_memcpy_node({.srcMemoryType = CU_MEMORYTYPE_HOST,
                     .srcHost = transfer.from->bytes().data(),
                     .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                     .dstDevice = get_address(transfer.to)},
                    transfer.to.bytes);
  }

  void add(const command::Download& transfer) {
    add_memcpy_node({.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                     .srcDevice = get_address(transfer.from),
                     .dstMemoryType = CU_MEMORYTYPE_HOST,
                     .dstHost = transfer.to->bytes().data()},
                    transfer.from.bytes);
  }

  /// The application's range may be managed or mapped memory.
  void add(const command::Copy& transfer) {
    add_memcpy_node({.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                     .srcDevice = get_address(transfer.from),
                     .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                     .dstDevice = get_address(transfer.to)},
                    transfer.from.bytes);
  }

  Handle<CUgraphExec> instantiate() const {
    CUgraphExec executable = nullptr;
    cuda_->check(cuda_->cuGraphInstantiateWithFlags(&executable, *graph_, 0), "instantiate a graph");
    return context_.make_handle(executable, cuda_->cuGraphExecDestroy);
  }

 private:
  void add_memcpy_node(CUDA_MEMCPY3D parameters, int64_t bytes) {
    if (bytes == 0) return;
    parameters.WidthInBytes = bytes;
    parameters.Height = parameters.Depth = 1;
    CUgraphNode predecessor = last_node_;
    cuda_->check(cuda_->cuGraphAddMemcpyNode(&last_node_, *graph_, &predecessor, predecessor == nullptr ? 0 : 1,
                                             &parameters, context_.handle()),
                 "record a copy");
    last_is_kernel_ = false;
  }

  const Context& context_;
  Context::Scope cuda_;
  Handle<CUgraph> graph_;
  CUresult (*add_dependencies_)(CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*,
                                size_t) = nullptr;
  CUgraphNode last_node_ = nullptr;
  bool last_is_kernel_ = false;
};

class Stream final : public Queue {
 public:
  Stream(const Context& context, bool dependent_launch, std::optional<CUstream> application_stream)
      : context_(context), dependent_launch_(dependent_launch), stream_(application_stream.value_or(nullptr), nullptr) {
    if (application_stream) return;
    const Context::Scope cuda(context_);
    CUstream stream = nullptr;
    cuda->check(cuda->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    stream_ = context_.make_handle(stream, cuda->cuStreamDestroy);
  }

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    GraphBuilder builder(context_, dependent_launch_);
    for (const Command& next_command : commands) std::visit([&](const auto& kind) { builder.add(kind); }, next_command);
    auto recording = std::make_unique<Graph>();
    recording->executable = builder.instantiate();
    return recording;
  }

  void submit(Recording& recording) override {
    const Context::Scope cuda(context_);
    cuda->check(cuda->cuGraphLaunch(*static_cast<Graph&>(recording).executable, *stream_), "launch a graph");
  }

  void wait() override {
    const Context::Scope cuda(context_);
    cuda->check(cuda->cuStreamSynchronize(*stream_), "synchronize a stream");
  }

  void write(const BufferRange& to, const std::byte* from) override {
    submit_write(to, from);
    wait();
  }

  void submit_write(const BufferRange& to, const std::byte* from) override {
    if (to.bytes == 0) return;
    const Context::Scope cuda(context_);
    cuda->check(cuda->cuMemcpyHtoDAsync(get_address(to), from, to.bytes, *stream_), "copy to the device");
  }

  bool has_async_writes() const override { return true; }

  void read(const BufferRange& from, std::byte* to) override {
    const Context::Scope cuda(context_);
    if (from.bytes > 0)
      cuda->check(cuda->cuMemcpyDtoHAsync(to, get_address(from), from.bytes, *stream_), "copy from the device");
    wait();
  }

  void submit_copy(const command::Copy& copy) override {
    if (copy.from.bytes == 0) return;
    const Context::Scope cuda(context_);
    cuda->check(cuda->cuMemcpyDtoDAsync(get_address(copy.to), get_address(copy.from), copy.from.bytes, *stream_),
                "copy on the device");
  }

 private:
  const Context& context_;
  bool dependent_launch_;
  Handle<CUstream> stream_;
};

}  // namespace

std::unique_ptr<Queue> create_stream_queue(const Context& context, bool dependent_launch,
                                           std::optional<CUstream> application_stream) {
  return std::make_unique<Stream>(context, dependent_launch, application_stream);
}

}  // namespace tflare::cuda
