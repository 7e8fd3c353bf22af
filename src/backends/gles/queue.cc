#include "backends/gles/queue.h"

#include "backends/commands.h"
#include "backends/gles/binder.h"
#include "base/error.h"

namespace tflare::gles {
namespace {

struct OrderedCommands final : CommandList {
  explicit OrderedCommands(std::span<const Command> list) : CommandList(list), barriers(find_barriers(list)) {
    for (const Command& next_command : list) {
      const auto* dispatch = std::get_if<command::Dispatch>(&next_command);
      if (dispatch == nullptr || get_program(*dispatch).signature.images.empty()) continue;
      shader_barrier_bits |= GL_TEXTURE_FETCH_BARRIER_BIT | GL_SHADER_IMAGE_ACCESS_BARRIER_BIT;
    }
  }

  std::vector<bool> barriers;
  /// The barrier bits for the kinds of memory access that its shaders use.
  GLbitfield shader_barrier_bits = GL_SHADER_STORAGE_BARRIER_BIT;
};

GLuint get_object_name(const BufferRange& range) { return *static_cast<const Allocation*>(range.buffer)->name; }

void dispatch_kernel(Binder& gl, const command::Dispatch& dispatch) {
  const DriverProgram& program = get_program(dispatch);
  const Signature& signature = program.signature;
  gl.use_program(*static_cast<const ShaderProgram&>(*program.module).name);
  for (int i = 0; i < dispatch.bindings.size(); ++i) {
    const BufferRange range = pad_to_vectors(dispatch.bindings[i]);
    const Image image = signature.get_image(i);
    if (image.is_buffer()) {
      gl.bind_storage_block(i, get_object_name(range), range.offset, range.bytes);
    } else if (signature.bindings[i] == Access::kWrite) {
      gl.bind_image(get_gles_unit(signature.bindings, signature.images, i), get_object_name(range), image);
    } else {
      gl.bind_texture(get_gles_unit(signature.bindings, signature.images, i), get_object_name(range), image);
    }
  }
  const Grid grid = get_glsl_grid(signature.groups);
  gl->glDispatchCompute(grid.x, grid.y, 1);
}

void upload(Binder& gl, const BufferRange& to, const std::byte* from) {
  gl.bind_buffer(GL_COPY_WRITE_BUFFER, get_object_name(to));
  gl->glBufferSubData(GL_COPY_WRITE_BUFFER, to.offset, to.bytes, from);
}

void copy_range(Binder& gl, const BufferRange& from, GLuint to, int64_t offset) {
  gl.bind_buffer(GL_COPY_READ_BUFFER, get_object_name(from));
  gl.bind_buffer(GL_COPY_WRITE_BUFFER, to);
  gl->glCopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, from.offset, offset, from.bytes);
}

class ContextQueue final : public Queue {
 public:
  explicit ContextQueue(Context& context) : context_(context) {}

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    for (const Command& next_command : commands) {
      if (const auto* download = std::get_if<command::Download>(&next_command)) reserve_staging(download->from.bytes);
    }
    return std::make_unique<OrderedCommands>(commands);
  }

  void submit(Recording& recording) override {
    const auto& list = static_cast<const OrderedCommands&>(recording);
    const GLbitfield internal_barrier_bits = list.shader_barrier_bits | GL_BUFFER_UPDATE_BARRIER_BIT;
    run("run kernels", [&](Binder& gl) {
      if (context_.has_application_context()) gl->glMemoryBarrier(internal_barrier_bits);
      for (size_t i = 0; i < list.commands.size(); ++i) {
        // A barrier between dispatches does not cover copies, so each copy gets its own.
        if (!std::holds_alternative<command::Dispatch>(list.commands[i])) {
          gl->glMemoryBarrier(internal_barrier_bits);
        } else if (list.barriers[i]) {
          gl->glMemoryBarrier(list.shader_barrier_bits);
        }
        std::visit(
            Overloaded{[&](const command::Dispatch& c) { dispatch_kernel(gl, c); },
                       [&](const command::Upload& c) { upload(gl, c.to, c.from->bytes().data()); },
                       [&](const command::Download& c) { download(gl, c.from, c.to->bytes().data()); },
                       [&](const command::Copy& c) { copy_range(gl, c.from, get_object_name(c.to), c.to.offset); }},
            list.commands[i]);
      }
      // The application may use an output in any way.
      gl->glMemoryBarrier(context_.has_application_context() ? GL_ALL_BARRIER_BITS : internal_barrier_bits);
      gl->glFlush();
    });
    // A final download has already waited for all earlier commands.
    is_idle_ = !list.commands.empty() && std::holds_alternative<command::Download>(list.commands.back());
  }

  void wait() override {
    if (!is_idle_) run("wait for submitted commands", [](Binder& gl) { gl->glFinish(); });
    is_idle_ = true;
  }

  void write(const BufferRange& to, const std::byte* from) override {
    run("copy to the device", [&](Binder& gl) { upload(gl, to, from); });
  }

  void read(const BufferRange& from, std::byte* to) override {
    reserve_staging(from.bytes);
    run("copy from the device", [&](Binder& gl) { download(gl, from, to); });
  }

 private:
  void run(std::string_view action, const std::function<void(Binder&)>& task) {
    context_.run_in_order(action, [&](const Gl& gl) {
      Binder binder(gl, context_.has_application_context());
      task(binder);
    });
  }

  void reserve_staging(int64_t bytes) {
    if (bytes <= staging_bytes_) return;
    Handle<GLuint> new_staging;
    context_.run(format("allocate {} bytes", bytes),
                 [&](const Gl&) { new_staging = context_.create_buffer(bytes, GL_STREAM_READ); });
    staging_ = std::move(new_staging);
    staging_bytes_ = bytes;
  }

  /// Copies through a staging buffer, because NVIDIA's driver migrates a mapped buffer to host memory.
  void download(Binder& gl, const BufferRange& from, std::byte* to) {
    if (from.bytes == 0) return;
    copy_range(gl, from, *staging_, 0);
    const void* mapped = gl->glMapBufferRange(GL_COPY_WRITE_BUFFER, 0, from.bytes, GL_MAP_READ_BIT);
    if (mapped == nullptr) fail(ErrorKind::kDevice, "OpenGL ES could not read a buffer: error {:#x}", gl->take_error());
    std::memcpy(to, mapped, from.bytes);
    if (gl->glUnmapBuffer(GL_COPY_WRITE_BUFFER) == GL_FALSE)
      fail(ErrorKind::kDevice, "OpenGL ES lost a buffer's contents");
  }

  Context& context_;
  Handle<GLuint> staging_;
  int64_t staging_bytes_ = 0;
  bool is_idle_ = true;
};

}  // namespace

Bytes ShaderProgram::get_binary() const {
  std::vector<std::byte> bytes(sizeof(GLenum) + source.size());
  std::memcpy(bytes.data() + sizeof(GLenum), source.data(), source.size());
  context.run("save a program", [&](const Gl& gl) {
    GLint size = 0;
    gl.glGetProgramiv(*name, GL_PROGRAM_BINARY_LENGTH, &size);
    if (size == 0 || gl.get_integer(GL_NUM_PROGRAM_BINARY_FORMATS) == 0) return;
    GLenum binary_format = 0;
    bytes.resize(sizeof binary_format + size);
    gl.glGetProgramBinary(*name, size, nullptr, &binary_format, &bytes[sizeof binary_format]);
    std::memcpy(bytes.data(), &binary_format, sizeof binary_format);
  });
  return Bytes::from_vector(std::move(bytes));
}

std::unique_ptr<Queue> create_context_queue(Context& context) { return std::make_unique<ContextQueue>(context); }

}  // namespace tflare::gles
