#include "backends/gles/context.h"

#include <array>

#include "base/error.h"

namespace tflare::gles {
namespace {

/// From OpenGL ES 3.2 and GL_KHR_robustness.
constexpr GLenum kContextLost = 0x507;

bool contains_extension(const char* extensions, std::string_view extension) {
  return extensions != nullptr && format(" {} ", extensions).contains(format(" {} ", extension));
}

}  // namespace

std::vector<EGLDisplay> Egl::list_displays() const {
  std::vector<EGLDisplay> result;
  if (contains_extension(eglQueryString(EGL_NO_DISPLAY, EGL_EXTENSIONS), "EGL_EXT_platform_device")) {
    const Gl::Loader loader{*this};
    const auto query = reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(loader.get_function("eglQueryDevicesEXT"));
    const auto open =
        reinterpret_cast<PFNEGLGETPLATFORMDISPLAYEXTPROC>(loader.get_function("eglGetPlatformDisplayEXT"));
    std::array<EGLDeviceEXT, 64> devices = {};
    EGLint count = 0;
    if (query(devices.size(), devices.data(), &count) == EGL_FALSE) count = 0;
    for (EGLint i = 0; i < count; ++i) result.push_back(open(EGL_PLATFORM_DEVICE_EXT, devices[i], nullptr));
  }
  if (result.empty()) result.push_back(eglGetDisplay(EGL_DEFAULT_DISPLAY));
  std::erase(result, EGL_NO_DISPLAY);
  return result;
}

void* Gl::Loader::get_function(const char* name) const {
  const auto address = egl.eglGetProcAddress(name);
  if (address == nullptr) fail(ErrorKind::kDevice, "the EGL driver does not provide {}", name);
  return reinterpret_cast<void*>(address);
}

int Gl::get_integer(GLenum parameter) const {
  GLint value = 0;
  glGetIntegerv(parameter, &value);
  return value;
}

int Gl::get_integer(GLenum parameter, GLuint index) const {
  GLint value = 0;
  glGetIntegeri_v(parameter, index, &value);
  return value;
}

std::string Gl::get_string(GLenum parameter) const {
  const GLubyte* value = glGetString(parameter);
  return value == nullptr ? "" : reinterpret_cast<const char*>(value);
}

GLenum Gl::take_error() const {
  // A driver may have several error flags set.
  const GLenum first = glGetError();
  for (GLenum error = first; error != GL_NO_ERROR; error = glGetError()) {
    if (error == kContextLost) fail(ErrorKind::kDevice, "the OpenGL ES device was lost");
  }
  return first;
}

bool Gl::has_extension(std::string_view extension) const {
  return contains_extension(get_string(GL_EXTENSIONS).c_str(), extension);
}

GLenum get_texture_target(Storage storage) {
  return storage == Storage::kTexture3d      ? GL_TEXTURE_3D
         : storage == Storage::kTextureArray ? GL_TEXTURE_2D_ARRAY
                                             : GL_TEXTURE_2D;
}

GLenum get_texture_format(Texel texel) {
  return texel.channels == 1 ? GL_R32UI : texel.channel_bytes == 2 ? GL_RGBA16UI : GL_RGBA32UI;
}

Context::Context(std::shared_ptr<const Egl> egl, EGLDisplay display, EGLContext application_context)
    : egl_(std::move(egl)),
      gl_{{*egl_}},
      application_context_(application_context),
      thread_([this](const std::stop_token& stop) { run_job_loop(stop); }) {
  execute([&] { create(display); }).get();
}

Context::~Context() {
  execute([this] { context_ = {}; });
}

void Context::create(EGLDisplay display) {
  const Egl& egl = *egl_;
  const auto check = [&](bool succeeded, std::string_view action) {
    if (!succeeded) fail(ErrorKind::kDevice, "EGL could not {} (error {:#x})", action, egl.eglGetError());
  };
  // The display is never terminated: the application may be using it too.
  check(egl.eglInitialize(display, nullptr, nullptr) == EGL_TRUE, "open a display");
  check(egl.eglBindAPI(EGL_OPENGL_ES_API) == EGL_TRUE, "select OpenGL ES");

  // Contexts that share objects should use the same EGLConfig, unless the application's has none.
  std::array<EGLint, 5> config_attributes = {EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_SURFACE_TYPE, 0, EGL_NONE};
  if (EGLint id = 0; has_application_context() &&
                     egl.eglQueryContext(display, application_context_, EGL_CONFIG_ID, &id) == EGL_TRUE && id != 0) {
    config_attributes = {EGL_CONFIG_ID, id, EGL_NONE};
  }
  EGLConfig config = nullptr;
  EGLint count = 0;
  check(egl.eglChooseConfig(display, config_attributes.data(), &config, 1, &count) == EGL_TRUE && count > 0,
        "find OpenGL ES 3");

  // A context receives GPU reset notifications only if it requests them. A driver may not support the attribute, and
  // contexts that share objects must agree on it.
  std::array<EGLint, 7> attributes = {EGL_CONTEXT_MAJOR_VERSION,
                                      3,
                                      EGL_CONTEXT_MINOR_VERSION,
                                      1,
                                      EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
                                      EGL_LOSE_CONTEXT_ON_RESET_EXT,
                                      EGL_NONE};
  EGLContext context = egl.eglCreateContext(display, config, application_context_, attributes.data());
  if (context == EGL_NO_CONTEXT) {
    attributes[4] = EGL_NONE;
    context = egl.eglCreateContext(display, config, application_context_, attributes.data());
  }
  check(context != EGL_NO_CONTEXT, "create an OpenGL ES 3.1 context");
  Handle<EGLContext> owned(context, [&egl, display](EGLContext released) {
    egl.eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    egl.eglDestroyContext(display, released);
    egl.eglReleaseThread();
  });
  check(egl.eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context) == EGL_TRUE,
        "make a surfaceless context current");
  context_ = std::move(owned);
}

void Context::run_job_loop(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (job_available_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
}

std::future<void> Context::execute(const std::function<void()>& job) {
  std::packaged_task<void()> task(std::cref(job));
  std::future<void> done = task.get_future();
  if (std::this_thread::get_id() == thread_.get_id()) {
    task();
  } else {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(task));
    job_available_.notify_one();
  }
  done.wait();
  return done;
}

void Context::run(std::string_view action, const Task& task) {
  execute([&] {
    // A task that threw may have left an error flag set.
    gl_.take_error();
    task(gl_);
    // Another context sees an object's changes only once they are complete.
    if (has_application_context()) gl_.glFinish();
    check_errors(action);
  }).get();
}

void Context::run_in_order(std::string_view action, const Task& task) {
  if (!has_application_context()) return run(action, task);
  if (egl_->eglGetCurrentContext() != application_context_) {
    fail(ErrorKind::kInvalidArgument, "the Runner's OpenGL ES context is not current on this thread");
  }
  // glGetError clears the flag, so an existing error must be reported to the application.
  if (const GLenum error = gl_.take_error(); error != GL_NO_ERROR) {
    fail(ErrorKind::kInvalidArgument, "the application left OpenGL ES error {:#x} in its context", error);
  }
  task(gl_);
  check_errors(action);
}

void Context::check_errors(std::string_view action) const {
  const GLenum error = gl_.take_error();
  if (error == GL_NO_ERROR) return;
  fail(ErrorKind::kDevice, "OpenGL ES could not {}: {}error {:#x}", action,
       error == GL_OUT_OF_MEMORY ? "out of memory, " : "", error);
}

Handle<GLuint> Context::make_handle(GLuint name, void (*release)(const Gl&, GLuint)) {
  return {name, [this, release](GLuint owned) { execute([&] { release(gl_, owned); }); }};
}

Handle<GLuint> Context::create_buffer(int64_t bytes, GLenum usage) {
  GLuint name = 0;
  gl_.glGenBuffers(1, &name);
  gl_.glBindBuffer(GL_COPY_WRITE_BUFFER, name);
  gl_.glBufferData(GL_COPY_WRITE_BUFFER, bytes, nullptr, usage);
  return make_handle(name, [](const Gl& gl, GLuint owned) { gl.glDeleteBuffers(1, &owned); });
}

Handle<GLuint> Context::create_texture(const Image& image, std::span<const std::byte> contents) {
  GLuint name = 0;
  const GLenum target = get_texture_target(image.storage);
  gl_.glGenTextures(1, &name);
  gl_.glBindTexture(target, name);
  // With any other filter, a texture of integers is incomplete and reads as black.
  for (const GLenum filter : {GL_TEXTURE_MIN_FILTER, GL_TEXTURE_MAG_FILTER})
    gl_.glTexParameteri(target, filter, GL_NEAREST);
  const GLenum channels = image.texel.channels == 1 ? GL_RED_INTEGER : GL_RGBA_INTEGER;
  const GLenum type = image.texel.channel_bytes == 2 ? GL_UNSIGNED_SHORT : GL_UNSIGNED_INT;
  if (image.get_axis_count() == 2) {
    gl_.glTexStorage2D(target, 1, get_texture_format(image.texel), image.width, image.height);
    if (!contents.empty())
      gl_.glTexSubImage2D(target, 0, 0, 0, image.width, image.height, channels, type, contents.data());
  } else {
    gl_.glTexStorage3D(target, 1, get_texture_format(image.texel), image.width, image.height, image.depth);
    if (!contents.empty())
      gl_.glTexSubImage3D(target, 0, 0, 0, 0, image.width, image.height, image.depth, channels, type, contents.data());
  }
  return make_handle(name, [](const Gl& gl, GLuint owned) { gl.glDeleteTextures(1, &owned); });
}

}  // namespace tflare::gles
