#include "backends/opencl/queue.h"

#include <map>
#include <numeric>
#include <set>

#include "backends/commands.h"
#include "backends/opencl/images.h"

namespace tflare::opencl {
namespace {

struct BoundCommands final : CommandList {
  using CommandList::CommandList;
  std::map<std::tuple<cl_mem, int64_t, Image>, ImageView> views;
  std::vector<Handle<cl_mem>> sub_buffers;
  /// One for each dispatch, with its arguments set.
  std::vector<Handle<cl_kernel>> kernels;
};

const cl_mem& get_memory(const BufferRange& range) { return *static_cast<const Allocation*>(range.buffer)->memory; }

class InOrderQueue final : public Queue {
 public:
  InOrderQueue(const Api& api, Handle<cl_command_queue> queue, int max_buffer_texels)
      : api_(api), queue_(std::move(queue)), max_buffer_texels_(max_buffer_texels) {}
  ~InOrderQueue() override { api_.clFinish(*queue_); }

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    auto recording = std::make_unique<BoundCommands>(commands);
    for (const Command& next_command : commands) {
      if (const auto* dispatch = std::get_if<command::Dispatch>(&next_command))
        recording->kernels.push_back(create_bound_kernel(*dispatch, *recording));
    }
    return recording;
  }

  void submit(Recording& recording) override try {
    const auto& bound = static_cast<const BoundCommands&>(recording);
    auto kernel = bound.kernels.begin();
    for (const Command& next_command : bound.commands) {
      std::visit(Overloaded{[&](const command::Dispatch& c) { launch(**kernel++, get_program(c).signature); },
                            [&](const command::Upload& c) { upload(c.to, c.from->bytes().data()); },
                            [&](const command::Download& c) { download(c.from, c.to->bytes().data()); },
                            [&](const command::Copy& c) { copy(c); }},
                 next_command);
    }
    check(api_.clFlush(*queue_), "flush a queue");
  } catch (const Error&) {
    // The caller may now free the host memory that the enqueued commands use.
    api_.clFinish(*queue_);
    throw;
  }

  void wait() override {
    const Handle<cl_event> download = std::move(last_download_);
    check(api_.clFinish(*queue_), "wait for submitted commands");
    // Only an event reports that a command terminated abnormally.
    if (*download != nullptr) check(api_.clWaitForEvents(1, &*download), "wait for submitted commands");
  }

  void write(const BufferRange& to, const std::byte* from) override {
    upload(to, from);
    wait();
  }

  void read(const BufferRange& from, std::byte* to) override {
    download(from, to);
    wait();
  }

 private:
  Handle<cl_kernel> create_bound_kernel(const command::Dispatch& dispatch, BoundCommands& recording) const {
    const DriverProgram& program = get_program(dispatch);
    Handle<cl_kernel> kernel = create_kernel(program);
    const Signature& signature = program.signature;
    std::vector<const ImageView*> views(dispatch.bindings.size());
    std::set<cl_mem> parent_buffers;
    for (size_t i = 0; i < views.size(); ++i) {
      if (!signature.get_image(i).is_view()) continue;
      const std::tuple key(get_memory(dispatch.bindings[i]), dispatch.bindings[i].offset, signature.get_image(i));
      const auto& [memory, offset, image] = key;
      views[i] = &recording.views.try_emplace(key, api_, memory, offset, image, max_buffer_texels_).first->second;
      if (*views[i]->range != nullptr) parent_buffers.insert(memory);
    }

    cl_uint argument_index = 0;
    const auto set_argument = [&]<typename T>(const T& value) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
      check(api_.clSetKernelArg(*kernel, argument_index++, sizeof(T), &value), "bind a buffer");
    };
    for (size_t i = 0; i < views.size(); ++i) {
      const BufferRange range = pad_to_vectors(dispatch.bindings[i]);
      if (views[i] != nullptr) {
        set_argument(*views[i]->image);
        if (signature.get_image(i).get_axis_count() == 1) set_argument(views[i]->first_texel);
      } else if (parent_buffers.contains(get_memory(range))) {
        // Writing a buffer while one of its sub-buffers is in use, or vice versa, is undefined.
        set_argument(
            *recording.sub_buffers.emplace_back(create_sub_buffer(api_, get_memory(range), range.offset, range.bytes)));
        set_argument(cl_ulong{0});
      } else {
        set_argument(get_memory(range));
        if (signature.get_image(i).is_buffer()) set_argument(range.offset);
      }
    }
    return kernel;
  }

  void launch(cl_kernel kernel, const Signature& signature) {
    const size_t local = signature.threads;
    const size_t global = local * signature.groups;
    check(api_.clEnqueueNDRangeKernel(*queue_, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr),
          "launch a kernel");
  }

  void upload(const BufferRange& to, const std::byte* from) {
    if (to.bytes == 0) return;
    check(api_.clEnqueueWriteBuffer(*queue_, get_memory(to), CL_FALSE, to.offset, to.bytes, from, 0, nullptr, nullptr),
          "copy to the device");
  }

  void download(const BufferRange& from, std::byte* to) {
    if (from.bytes == 0) return;
    cl_event done = nullptr;
    check(api_.clEnqueueReadBuffer(*queue_, get_memory(from), CL_FALSE, from.offset, from.bytes, to, 0, nullptr, &done),
          "copy from the device");
    last_download_ = {done, api_.clReleaseEvent};
  }

  void copy(const command::Copy& c) {
    if (c.from.bytes == 0) return;
    check(api_.clEnqueueCopyBuffer(*queue_, get_memory(c.from), get_memory(c.to), c.from.offset, c.to.offset,
                                   c.from.bytes, 0, nullptr, nullptr),
          "copy on the device");
  }

  const Api& api_;
  Handle<cl_command_queue> queue_;
  Handle<cl_event> last_download_;
  int max_buffer_texels_;
};

}  // namespace

Bytes BuiltProgram::get_binary() const {
  // An application's context can have devices other than the one that the program was built for.
  std::vector<size_t> sizes(query<cl_uint>(api.clGetProgramInfo, *program, CL_PROGRAM_NUM_DEVICES));
  check(api.clGetProgramInfo(*program, CL_PROGRAM_BINARY_SIZES, sizes.size() * sizeof(size_t), sizes.data(), nullptr),
        "save a program");
  std::vector<unsigned char> code(std::reduce(sizes.begin(), sizes.end()));
  if (code.size() != std::ranges::max(sizes)) return {};
  std::vector<unsigned char*> starts(sizes.size(), code.data());
  check(api.clGetProgramInfo(*program, CL_PROGRAM_BINARIES, starts.size() * sizeof(unsigned char*), starts.data(),
                             nullptr),
        "save a program");
  return Bytes::from_vector(std::move(code));
}

Handle<cl_kernel> create_kernel(const DriverProgram& program) {
  const auto& built = static_cast<const BuiltProgram&>(*program.module);
  return create("find a kernel", built.api.clReleaseKernel, built.api.clCreateKernel, *built.program,
                program.signature.get_function_name().c_str());
}

std::unique_ptr<Queue> wrap_queue(const Api& api, Handle<cl_command_queue> queue, int max_buffer_texels) {
  return std::make_unique<InOrderQueue>(api, std::move(queue), max_buffer_texels);
}

}  // namespace tflare::opencl
