// Runs a model in the application's OpenGL ES context, from and to its buffer objects.
#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>

#include <array>

#include "main.h"

namespace {

/// An application with a window already has a context.
void create_headless_context() {
  const auto list = reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"));
  EGLDeviceEXT device = nullptr;
  EGLint count = 0;
  check(list != nullptr && list(1, &device, &count) == EGL_TRUE && count > 0, "find an EGL device");
  EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
  check(eglInitialize(display, nullptr, nullptr) == EGL_TRUE, "open a display");
  const std::array<EGLint, 5> version = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
  EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version.data());
  check(eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context) == EGL_TRUE, "use a context");
}

tflare::GpuMemory allocate(const tflare::Tensor& tensor) {
  const std::vector<float> ones(get_padded_bytes(tensor) / sizeof(float), 1);
  GLuint buffer = 0;
  glGenBuffers(1, &buffer);
  glBindBuffer(GL_ARRAY_BUFFER, buffer);
  glBufferData(GL_ARRAY_BUFFER, get_padded_bytes(tensor), ones.data(), GL_DYNAMIC_COPY);
  return tflare::GpuMemory::gles(buffer, get_padded_bytes(tensor));
}

void example(const tflare::Model& model) {
  create_headless_context();
  tflare::Runner runner(model, {.queue = tflare::GpuQueue::gles(eglGetCurrentContext())});
  std::vector<tflare::GpuMemory> inputs;
  std::vector<tflare::GpuMemory> outputs;
  std::ranges::transform(runner.inputs(), std::back_inserter(inputs), allocate);
  std::ranges::transform(runner.outputs(), std::back_inserter(outputs), allocate);

  tflare::GpuRun run(runner, inputs, outputs);
  run.enqueue();

  // Later commands see the outputs without an additional barrier.
  for (size_t i = 0; i < outputs.size(); ++i) {
    glBindBuffer(GL_ARRAY_BUFFER, outputs[i].handle);
    const void* values = glMapBufferRange(GL_ARRAY_BUFFER, 0, outputs[i].bytes, GL_MAP_READ_BIT);
    check(values != nullptr, "read an output");
    print_maximum(runner.output(i), static_cast<const float*>(values));
    glUnmapBuffer(GL_ARRAY_BUFFER);
  }
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, example); }
