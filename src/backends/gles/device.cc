#include <array>

#include "backends/backend.h"
#include "backends/commands.h"
#include "backends/gles/binder.h"
#include "backends/gles/queue.h"
#include "backends/nvidia_fork.h"
#include "base/error.h"

namespace tflare::gles {
namespace {

// From GL_KHR_shader_subgroup and GL_NV_shader_thread_group.
constexpr GLenum kSubgroupSizeQuery = 0x9532;
constexpr GLenum kSmCountQuery = 0x933B;

/// Higher than the real launch overhead, because on an H100 plans with more fusion ran faster.
constexpr double kNvidiaLaunchUs = 15;

/// Caps on the work group size.
constexpr int kMaxThreadsNvidia = 1024;
constexpr int kMaxThreadsOtherVendors = 256;

bool is_nvidia(const Gl& gl) { return gl.get_string(GL_VENDOR).starts_with("NVIDIA"); }

/// OpenGL ES does not report the device type, so it is inferred from the renderer and vendor names.
DeviceKind get_device_kind(const Gl& gl) {
  const std::string renderer = gl.get_string(GL_RENDERER);
  for (const std::string_view software : {"llvmpipe", "softpipe", "SwiftShader"}) {
    if (renderer.contains(software)) return DeviceKind::kCpu;
  }
  return is_nvidia(gl) ? DeviceKind::kDiscreteGpu : DeviceKind::kIntegratedGpu;
}

Target query_target(const Gl& gl) {
  const int units = gl.has_extension("GL_NV_shader_thread_group") ? gl.get_integer(kSmCountQuery) : 0;
  Target target = make_typical_target("gles", get_device_kind(gl), units);
  if (is_nvidia(gl)) target.cost.launch_us = kNvidiaLaunchUs;
  const int width = gl.get_integer(GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0);
  target.max_threads = std::min({gl.get_integer(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS), width,
                                 is_nvidia(gl) ? kMaxThreadsNvidia : kMaxThreadsOtherVendors});
  target.max_shared_bytes = gl.get_integer(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE);
  target.cost.shared_bytes_per_unit = std::max(target.cost.shared_bytes_per_unit, target.max_shared_bytes);
  target.max_bindings = std::min(gl.get_integer(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS),
                                 gl.get_integer(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS));
  GLint64 block_bytes = 0;
  gl.glGetInteger64v(GL_MAX_SHADER_STORAGE_BLOCK_SIZE, &block_bytes);
  target.max_binding_bytes = std::min<int64_t>(block_bytes, kAddressableBytes);
  target.binding_alignment = std::max(gl.get_integer(GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT), kCacheLineBytes);
  target.max_loop_iterations = get_loop_iteration_limit(gl.get_string(GL_RENDERER));
  // Other vendors' subgroup size can vary between shaders.
  target.shuffle =
      is_nvidia(gl) && gl.has_extension("GL_KHR_shader_subgroup") && gl.get_integer(kSubgroupSizeQuery) == kWarpSize;
  // Writable images and storage blocks also share a combined limit.
  target.max_bindings = std::min(target.max_bindings, gl.get_integer(GL_MAX_COMBINED_SHADER_OUTPUT_RESOURCES));
  target.images = {
      .texels = get_glsl_texels(),
      .max_2d = gl.get_integer(GL_MAX_TEXTURE_SIZE),
      .max_3d = gl.get_integer(GL_MAX_3D_TEXTURE_SIZE),
      .max_layers = gl.get_integer(GL_MAX_ARRAY_TEXTURE_LAYERS),
      .max_read = gl.get_integer(GL_MAX_COMPUTE_TEXTURE_IMAGE_UNITS),
      .max_written = std::min(gl.get_integer(GL_MAX_COMPUTE_IMAGE_UNIFORMS), gl.get_integer(GL_MAX_IMAGE_UNITS))};
  prefer_storage_by_name(target, gl.get_string(GL_RENDERER));
  return target;
}

class GlesDevice final : public DriverDevice {
 public:
  GlesDevice(std::shared_ptr<const Egl> egl, EGLDisplay display, EGLContext application_context,
             const DeviceRequest& request)
      : DriverDevice(ModuleGrouping::kModulePerKernel), context_(std::move(egl), display, application_context) {
    context_.run("query a device", [&](const Gl& gl) {
      set_target_and_identity(query_target(gl), request,
                              format("{}, {}", gl.get_string(GL_VERSION), gl.get_string(GL_RENDERER)));
      flavor_.rounds_fp16_to_nearest = flavor_.barrier_orders_shared = flavor_.hides_coordinates = is_nvidia(gl);
      flavor_.emulates_fp16_conversion = get_device_kind(gl) == DeviceKind::kCpu;
      flavor_.hides_loop_counts = get_target().compact_code;
      if (gl.has_extension("GL_KHR_parallel_shader_compile")) {
        constexpr GLuint kDriverDefaultThreadCount = 0xffffffff;
        reinterpret_cast<void (*)(GLuint)>(gl.library.get_function("glMaxShaderCompilerThreadsKHR"))(
            kDriverDefaultThreadCount);
      }
    });
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    auto buffer = std::make_unique<Allocation>();
    context_.run(format("allocate {} bytes", bytes),
                 [&](const Gl&) { buffer->name = context_.create_buffer(get_padded_size(bytes), GL_STATIC_COPY); });
    return buffer;
  }

  std::unique_ptr<Buffer> allocate_texture(const Image& image, std::span<const std::byte> contents) override {
    auto texture = std::make_unique<Allocation>();
    context_.run(format("allocate a texture of {} bytes", image.bytes()),
                 [&](const Gl&) { texture->name = context_.create_texture(image, contents); });
    return texture;
  }

  BorrowedRange borrow(const GpuMemory& memory) override {
    if (!context_.has_application_context()) return Device::borrow(memory);
    const auto name = static_cast<GLuint>(memory.handle);
    context_.run_in_order("query a buffer", [&](const Gl& gl) {
      if (gl.glIsBuffer(name) == GL_FALSE)
        fail(ErrorKind::kInvalidArgument, "the context has no buffer object {}", name);
      Binder binder(gl, true);
      binder.bind_buffer(GL_COPY_READ_BUFFER, name);
      GLint64 size = 0;
      gl.glGetBufferParameteri64v(GL_COPY_READ_BUFFER, GL_BUFFER_SIZE, &size);
      check_memory_bounds(memory, size);
    });
    auto buffer = std::make_unique<Allocation>();
    buffer->name = {name, nullptr};
    return {std::move(buffer), memory.offset};
  }

  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override { return std::make_unique<PlainHostBuffer>(bytes); }
  std::unique_ptr<Queue> make_queue() override { return create_context_queue(context_); }

 private:
  std::string print(std::span<const NamedKernel> kernels) const override {
    return generate_glsl(kernels.front().kernel, flavor_);
  }

  std::shared_ptr<ShaderProgram> create_program(const Gl& gl) {
    auto program = std::make_shared<ShaderProgram>(context_);
    program->name =
        context_.make_handle(gl.glCreateProgram(), [](const Gl& api, GLuint name) { api.glDeleteProgram(name); });
    gl.glProgramParameteri(*program->name, GL_PROGRAM_BINARY_RETRIEVABLE_HINT, GL_TRUE);
    return program;
  }

  /// Does not query the status, so that the driver can compile asynchronously on its own threads.
  std::shared_ptr<const Module> build(const std::string& source) override {
    std::shared_ptr<ShaderProgram> program;
    context_.run("compile a kernel", [&](const Gl& gl) {
      program = create_program(gl);
      const GLuint shader = gl.glCreateShader(GL_COMPUTE_SHADER);
      program->shader = context_.make_handle(shader, [](const Gl& api, GLuint name) { api.glDeleteShader(name); });
      program->source = source;
      const char* text = source.c_str();
      gl.glShaderSource(shader, 1, &text, nullptr);
      gl.glCompileShader(shader);
      gl.glAttachShader(*program->name, shader);
      gl.glLinkProgram(*program->name);
    });
    return program;
  }

  std::shared_ptr<const Module> restore(const Bytes& binary) override {
    if (binary.size() <= sizeof(GLenum)) {
      fail(ErrorKind::kDevice, "a compiled kernel is truncated: it has only {} bytes", binary.size());
    }
    if (load_unaligned<GLenum>(binary.data()) == GL_NONE) {
      return build({reinterpret_cast<const char*>(binary.data()) + sizeof(GLenum), binary.size() - sizeof(GLenum)});
    }
    std::shared_ptr<ShaderProgram> program;
    context_.run("load a compiled kernel", [&](const Gl& gl) {
      program = create_program(gl);
      gl.glProgramBinary(*program->name, load_unaligned<GLenum>(binary.data()), binary.data() + sizeof(GLenum),
                         static_cast<GLsizei>(binary.size() - sizeof(GLenum)));
    });
    return program;
  }

  std::shared_ptr<const DriverProgram> link(Signature signature, std::shared_ptr<const Module> module) override {
    const auto& program = static_cast<const ShaderProgram&>(*module);
    context_.run("link a kernel", [&](const Gl& gl) {
      GLint linked = GL_FALSE;
      gl.glGetProgramiv(*program.name, GL_LINK_STATUS, &linked);
      if (linked == GL_TRUE) return;
      std::array<char, 4096> shader_log = {};
      std::array<char, 4096> program_log = {};
      GLint compiled = GL_FALSE;
      if (*program.shader != 0) {
        gl.glGetShaderiv(*program.shader, GL_COMPILE_STATUS, &compiled);
        gl.glGetShaderInfoLog(*program.shader, shader_log.size(), nullptr, shader_log.data());
      }
      gl.glGetProgramInfoLog(*program.name, program_log.size(), nullptr, program_log.data());
      // A single shader that compiles can fail to link only because it exceeds the registers or the memory.
      fail(compiled == GL_TRUE ? ErrorKind::kUnsupported : ErrorKind::kDevice,
           "OpenGL ES could not compile a kernel: {}",
           summarize_log(format("{}{}", shader_log.data(), program_log.data())));
    });
    return std::make_shared<DriverProgram>(std::move(signature), std::move(module));
  }

  Context context_;
  GlslFlavor flavor_;
};

/// Creates a temporary context, which is the only way to test and identify a display.
FoundDevice probe_display(const std::shared_ptr<const Egl>& egl, EGLDisplay display, EGLContext application_context) {
  FoundDevice found = {.open = [=](const DeviceRequest& request) {
    return std::make_shared<GlesDevice>(egl, display, application_context, request);
  }};
  Context(egl, display).run("query a device", [&](const Gl& gl) {
    found.name = gl.get_string(GL_RENDERER);
    found.kind = get_device_kind(gl);
    if (is_nvidia(gl)) skip_nvidia_exit_handlers_after_fork();
  });
  return found;
}

}  // namespace
}  // namespace tflare::gles

namespace tflare {

std::vector<FoundDevice> find_gles_devices() {
  const auto egl = std::make_shared<const gles::Egl>();
  std::string failure_reason = "EGL has no device";
  std::vector<FoundDevice> devices;
  for (EGLDisplay display : egl->list_displays()) {
    try {
      devices.push_back(gles::probe_display(egl, display, EGL_NO_CONTEXT));
    } catch (const Error& error) {
      failure_reason = error.what();
    }
  }
  if (devices.empty()) fail(ErrorKind::kDevice, "{}", failure_reason);
  return devices;
}

FoundDevice adopt_gles_context(void* context) {
  const auto egl = std::make_shared<const gles::Egl>();
  if (context == EGL_NO_CONTEXT || context != egl->eglGetCurrentContext()) {
    fail(ErrorKind::kInvalidArgument, "the OpenGL ES context is not current on this thread");
  }
  const gles::Gl gl{{*egl}};
  if (const std::string version = gl.get_string(GL_VERSION);
      !version.starts_with("OpenGL ES ") || version < "OpenGL ES 3.1") {
    fail(ErrorKind::kInvalidArgument, "the context has version '{}'; expected OpenGL ES 3.1 or later", version);
  }
  return gles::probe_display(egl, egl->eglGetCurrentDisplay(), context);
}

}  // namespace tflare
