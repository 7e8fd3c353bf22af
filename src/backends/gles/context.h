// A headless OpenGL ES 3.1 context on a dedicated thread, so that any thread can use it and the application's current
// context is never modified. The exception is a context that the application provides to run on: this one then shares
// its objects.
#pragma once

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "backends/handle.h"
#include "base/shared_library.h"
#include "target/image.h"

namespace tflare::gles {

struct Egl {
  /// Returns an uninitialized display for each EGL device, or else the default display.
  std::vector<EGLDisplay> list_displays() const;

  SharedLibrary library{"libEGL.so.1"};
  TFLARE_IMPORT(eglGetProcAddress);
  TFLARE_IMPORT(eglGetError);
  TFLARE_IMPORT(eglQueryString);
  TFLARE_IMPORT(eglGetDisplay);
  TFLARE_IMPORT(eglInitialize);
  TFLARE_IMPORT(eglBindAPI);
  TFLARE_IMPORT(eglChooseConfig);
  TFLARE_IMPORT(eglCreateContext);
  TFLARE_IMPORT(eglDestroyContext);
  TFLARE_IMPORT(eglMakeCurrent);
  TFLARE_IMPORT(eglGetCurrentContext);
  TFLARE_IMPORT(eglGetCurrentDisplay);
  TFLARE_IMPORT(eglQueryContext);
  TFLARE_IMPORT(eglReleaseThread);
};

struct Gl {
  struct Loader {
    void* get_function(const char* name) const;
    const Egl& egl;
  };

  int get_integer(GLenum parameter) const;
  int get_integer(GLenum parameter, GLuint index) const;
  std::string get_string(GLenum parameter) const;
  bool has_extension(std::string_view extension) const;
  /// Clears the error flags, and returns the first. Throws kDevice if the GPU was reset.
  GLenum take_error() const;

  Loader library;
  TFLARE_IMPORT(glGetError);
  TFLARE_IMPORT(glGetString);
  TFLARE_IMPORT(glGetIntegerv);
  TFLARE_IMPORT(glGetIntegeri_v);
  TFLARE_IMPORT(glGetInteger64v);
  TFLARE_IMPORT(glGetInteger64i_v);
  TFLARE_IMPORT(glGetBooleani_v);
  TFLARE_IMPORT(glIsBuffer);
  TFLARE_IMPORT(glGetBufferParameteri64v);
  TFLARE_IMPORT(glBindBufferBase);
  TFLARE_IMPORT(glGenBuffers);
  TFLARE_IMPORT(glDeleteBuffers);
  TFLARE_IMPORT(glBindBuffer);
  TFLARE_IMPORT(glBindBufferRange);
  TFLARE_IMPORT(glBufferData);
  TFLARE_IMPORT(glBufferSubData);
  TFLARE_IMPORT(glCopyBufferSubData);
  TFLARE_IMPORT(glMapBufferRange);
  TFLARE_IMPORT(glUnmapBuffer);
  TFLARE_IMPORT(glGenTextures);
  TFLARE_IMPORT(glDeleteTextures);
  TFLARE_IMPORT(glActiveTexture);
  TFLARE_IMPORT(glBindTexture);
  TFLARE_IMPORT(glBindSampler);
  TFLARE_IMPORT(glBindImageTexture);
  TFLARE_IMPORT(glTexParameteri);
  TFLARE_IMPORT(glTexStorage2D);
  TFLARE_IMPORT(glTexStorage3D);
  TFLARE_IMPORT(glTexSubImage2D);
  TFLARE_IMPORT(glTexSubImage3D);
  TFLARE_IMPORT(glCreateShader);
  TFLARE_IMPORT(glShaderSource);
  TFLARE_IMPORT(glCompileShader);
  TFLARE_IMPORT(glGetShaderiv);
  TFLARE_IMPORT(glGetShaderInfoLog);
  TFLARE_IMPORT(glDeleteShader);
  TFLARE_IMPORT(glCreateProgram);
  TFLARE_IMPORT(glAttachShader);
  TFLARE_IMPORT(glProgramParameteri);
  TFLARE_IMPORT(glLinkProgram);
  TFLARE_IMPORT(glGetProgramiv);
  TFLARE_IMPORT(glGetProgramInfoLog);
  TFLARE_IMPORT(glGetProgramBinary);
  TFLARE_IMPORT(glProgramBinary);
  TFLARE_IMPORT(glDeleteProgram);
  TFLARE_IMPORT(glUseProgram);
  TFLARE_IMPORT(glDispatchCompute);
  TFLARE_IMPORT(glMemoryBarrier);
  TFLARE_IMPORT(glFlush);
  TFLARE_IMPORT(glFinish);
};

GLenum get_texture_target(Storage storage);
GLenum get_texture_format(Texel texel);

class Context {
 public:
  using Task = std::function<void(const Gl&)>;

  /// Throws kDevice if the display has no OpenGL ES 3.1. `application_context` is a context of that display, or none.
  Context(std::shared_ptr<const Egl> egl, EGLDisplay display, EGLContext application_context = EGL_NO_CONTEXT);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Runs `task` on the context's thread and waits for it. Rethrows its exception, or throws kDevice, naming `action`,
  /// if it leaves a GL error.
  void run(std::string_view action, const Task& task);
  /// Like `run`, for work that must be ordered with the application's: it runs in the application's context, if any.
  void run_in_order(std::string_view action, const Task& task);
  bool has_application_context() const { return application_context_ != EGL_NO_CONTEXT; }

  /// Takes ownership of a GL object. Any thread may destroy the handle.
  Handle<GLuint> make_handle(GLuint name, void (*release)(const Gl&, GLuint));
  /// These may be called only from a task.
  Handle<GLuint> create_buffer(int64_t bytes, GLenum usage);
  Handle<GLuint> create_texture(const Image& image, std::span<const std::byte> contents);

 private:
  void create(EGLDisplay display);
  void check_errors(std::string_view action) const;
  void run_job_loop(const std::stop_token& stop);
  /// Returns when `job` has run; the future holds its exception, if any.
  std::future<void> execute(const std::function<void()>& job);

  std::shared_ptr<const Egl> egl_;
  const Gl gl_;
  EGLContext application_context_;
  Handle<EGLContext> context_;
  std::mutex mutex_;
  std::condition_variable_any job_available_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::jthread thread_;
};

}  // namespace tflare::gles
