// Simulates an application that owns its context, queue and memory.
#include "tflare/gpu_run.h"

#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "backends/cuda/context.h"
#include "backends/gles/context.h"
#include "backends/opencl/api.h"
#include "backends/registry.h"
#include "small_model.h"

namespace tflare {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Owns one buffer of `kBytes` bytes.
class Application : public Resource {
 public:
  static constexpr int64_t kBytes = 64 << 10;
  virtual GpuQueue get_queue() const = 0;
  virtual GpuMemory get_memory(int64_t offset, int64_t bytes) const = 0;
  /// Transfers the entire buffer, in queue order.
  virtual void write(const std::vector<float>& values) const = 0;
  virtual void read(std::vector<float>& values) const = 0;
};

class CudaApplication final : public Application {
 public:
  CudaApplication() {
    api_.check(api_.cuMemAlloc(&address_, kBytes), "allocate");
    api_.check(api_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream");
  }
  ~CudaApplication() override {
    EXPECT_EQ(api_.cuStreamDestroy(stream_), CUDA_SUCCESS);
    EXPECT_EQ(api_.cuMemFree(address_), CUDA_SUCCESS);
  }
  GpuQueue get_queue() const override { return GpuQueue::cuda(stream_); }
  GpuMemory get_memory(int64_t offset, int64_t bytes) const override {
    return {GpuApi::kCuda, address_ + offset, 0, bytes};
  }
  void write(const std::vector<float>& values) const override {
    api_.cuMemcpyHtoDAsync(address_, values.data(), kBytes, stream_);
  }
  void read(std::vector<float>& values) const override {
    api_.cuMemcpyDtoHAsync(values.data(), address_, kBytes, stream_);
    api_.cuStreamSynchronize(stream_);
  }

 private:
  cuda::Api api_;
  cuda::Context context_{api_, CUdevice{0}};
  cuda::Context::Scope scope_{context_};
  CUdeviceptr address_ = 0;
  CUstream stream_ = nullptr;
};

class OpenClApplication final : public Application {
 public:
  OpenClApplication() {
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    opencl::check(api_.clGetPlatformIDs(1, &platform, nullptr), "list platforms");
    opencl::check(api_.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr), "list devices");
    context_ =
        opencl::create("start", api_.clReleaseContext, api_.clCreateContext, nullptr, 1, &device, nullptr, nullptr);
    queue_ = opencl::create("start", api_.clReleaseCommandQueue, api_.clCreateCommandQueue, *context_, device, 0);
    buffer_ = opencl::create("allocate", api_.clReleaseMemObject, api_.clCreateBuffer, *context_, CL_MEM_READ_WRITE,
                             kBytes, nullptr);
  }
  GpuQueue get_queue() const override { return GpuQueue::opencl(*queue_); }
  GpuMemory get_memory(int64_t offset, int64_t bytes) const override {
    return GpuMemory::opencl(*buffer_, bytes, offset);
  }
  void write(const std::vector<float>& values) const override {
    api_.clEnqueueWriteBuffer(*queue_, *buffer_, CL_FALSE, 0, kBytes, values.data(), 0, nullptr, nullptr);
  }
  void read(std::vector<float>& values) const override {
    api_.clEnqueueReadBuffer(*queue_, *buffer_, CL_TRUE, 0, kBytes, values.data(), 0, nullptr, nullptr);
  }

 private:
  opencl::Api api_;
  Handle<cl_context> context_;
  Handle<cl_command_queue> queue_;
  Handle<cl_mem> buffer_;
};

class GlesApplication final : public Application {
 public:
  explicit GlesApplication(EGLint on_reset = EGL_NO_RESET_NOTIFICATION_EXT) {
    const std::array<EGLint, 5> attributes = {EGL_CONTEXT_MAJOR_VERSION, 3,
                                              EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT, on_reset, EGL_NONE};
    for (EGLDisplay display : egl_.list_displays()) {
      if (egl_.eglInitialize(display_ = display, nullptr, nullptr) == EGL_TRUE) break;
    }
    egl_.eglBindAPI(EGL_OPENGL_ES_API);
    context_ = egl_.eglCreateContext(display_, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, attributes.data());
    egl_.eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, context_);
    gl.glGenBuffers(1, &buffer);
    gl.glBindBuffer(GL_ARRAY_BUFFER, buffer);
    gl.glBufferData(GL_ARRAY_BUFFER, kBytes, nullptr, GL_DYNAMIC_COPY);
  }
  ~GlesApplication() override {
    egl_.eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    egl_.eglDestroyContext(display_, context_);
  }
  GpuQueue get_queue() const override { return GpuQueue::gles(context_); }
  GpuMemory get_memory(int64_t offset, int64_t bytes) const override { return GpuMemory::gles(buffer, bytes, offset); }
  void write(const std::vector<float>& values) const override {
    gl.glBufferSubData(GL_ARRAY_BUFFER, 0, kBytes, values.data());
  }
  void read(std::vector<float>& values) const override {
    std::memcpy(values.data(), gl.glMapBufferRange(GL_ARRAY_BUFFER, 0, kBytes, GL_MAP_READ_BIT), kBytes);
    gl.glUnmapBuffer(GL_ARRAY_BUFFER);
  }

 private:
  gles::Egl egl_;
  EGLDisplay display_ = EGL_NO_DISPLAY;
  EGLContext context_ = EGL_NO_CONTEXT;

 public:
  const gles::Gl gl{{egl_}};
  GLuint buffer = 0;
};

class GpuRunTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && list_backends().front().devices.empty()) GTEST_SKIP() << "there is no CUDA device";
    if (GetParam() == "cuda") application = std::make_unique<CudaApplication>();
    if (GetParam() == "opencl") application = std::make_unique<OpenClApplication>();
    if (GetParam() == "gles") application = std::make_unique<GlesApplication>();
  }

  std::unique_ptr<Application> application;
};

TEST_P(GpuRunTest, WritesOnlyTheGivenApplicationMemory) {
  Runner runner(make_small_model(), {.queue = application->get_queue()});
  ASSERT_EQ(runner.device().backend, GetParam());
  const Arrays inputs = make_small_inputs();
  const Arrays expected = run_on_host_memory(runner, inputs);
  Runner emulated(make_small_model(), {.backend = "emulator"});
  ASSERT_THAT(expected[0], testing::Pointwise(testing::FloatNear(1e-4), run_on_host_memory(emulated, inputs)[0]));

  // In place; misaligned; and with too little padding after `features`, and y and `sum` on the host.
  for (const auto& [misalignment, size_alignment, on_host, copies] :
       {std::tuple(0, 16, false, 0), {4, 16, false, 4}, {0, 4, true, 1}}) {
    SCOPED_TRACE(copies);
    run_on_host_memory(runner, make_small_inputs(0.9F));
    std::vector<float> memory(Application::kBytes / 4, -1);
    std::vector<float> expected_memory = memory;
    std::vector<GpuMemory> ranges;
    for (const std::vector<float>& values : {inputs[0], inputs[1], expected[0], expected[1]}) {
      const int64_t offset = std::ssize(ranges) * Application::kBytes / 4 + misalignment;
      const bool is_on_gpu = !on_host || ranges.size() % 2 == 0;
      if (is_on_gpu) std::ranges::copy(values, expected_memory.begin() + offset / 4);
      if (ranges.size() < 2) memory = expected_memory;
      ranges.push_back(is_on_gpu ? application->get_memory(offset, round_up(4 * std::ssize(values), size_alignment))
                                 : GpuMemory{});
    }
    GpuRun run(runner, {ranges[0], ranges[1]}, {ranges[2], ranges[3]});
    EXPECT_EQ(run.copies(), copies);
    application->write(memory);
    run.enqueue();
    application->read(memory);
    EXPECT_TRUE(memory == expected_memory);
    run.wait();
    EXPECT_EQ(std::ranges::equal(runner.output(1).elements<float>(), expected[1]), on_host);
  }

  const auto expect_rejected = [&](const GpuMemory& x, const GpuMemory& sum, const std::string& message) {
    EXPECT_THAT([&] { GpuRun(runner, {x, {}}, {{}, sum}); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  const GpuMemory first = application->get_memory(0, 9520);
  expect_rejected(application->get_memory(0, 100), {}, "input 'x' has 100 bytes; expected at least 9520");
  expect_rejected(first, application->get_memory(9000, 9520), "output 'sum' overlaps");
  expect_rejected({first.api == GpuApi::kCuda ? GpuApi::kGles : GpuApi::kCuda, 1, 0, 9520}, {}, "but the Runner is on");
  expect_rejected(first.api == GpuApi::kCuda ? GpuMemory::cuda(inputs[0].data(), 9520)
                                             : application->get_memory(Application::kBytes - 16, 9520),
                  {}, first.api == GpuApi::kCuda ? "not memory of this CUDA device" : "exceeds its buffer");
  EXPECT_THAT([&] { GpuRun(runner, {first}, {}); }, ThrowsMessage<Error>(HasSubstr("got 1 inputs")));
  EXPECT_THAT([&] { Runner(make_small_model(), {.backend = "vulkan", .queue = application->get_queue()}); },
              ThrowsMessage<Error>(HasSubstr("but the queue belongs to")));
}

TEST_P(GpuRunTest, RunsOnceOnAnyRanges) {
  Runner runner(make_small_model(), {.queue = application->get_queue()});
  const Arrays inputs = make_small_inputs();
  const Arrays expected = run_on_host_memory(runner, inputs);
  run_on_host_memory(runner, make_small_inputs(0.9F));
  std::vector<float> memory(Application::kBytes / 4, -1);
  std::vector<float> expected_memory = memory;
  std::vector<GpuMemory> ranges;
  int64_t next = 1;
  for (const std::vector<float>& values : {inputs[0], inputs[1], expected[0], expected[1]}) {
    std::ranges::copy(values, expected_memory.begin() + next);
    if (ranges.size() < 2) memory = expected_memory;
    ranges.push_back(application->get_memory(4 * next, 4 * std::ssize(values)));
    next += std::ssize(values) + 1;
  }
  application->write(memory);
  run_on_gpu_memory(runner, {ranges[0], ranges[1]}, {ranges[2], ranges[3]});
  application->read(memory);
  EXPECT_TRUE(memory == expected_memory);
  const auto without_y = [&] { run_on_gpu_memory(runner, {ranges[0], {}}, {ranges[2], ranges[3]}); };
  EXPECT_THAT(without_y, ThrowsMessage<Error>(HasSubstr("input 'y' has no memory")));
}

/// The first convolution of the small model overflows fp16 on these inputs, which themselves fit fp16.
Arrays make_overflowing_inputs() {
  Arrays inputs = make_small_inputs(0.7F);
  for (float& value : inputs[0]) value *= 6e4F;
  return inputs;
}

void expect_close(std::span<const float> actual, const std::vector<float>& expected) {
  const float tolerance = 1e-2F * std::ranges::max(expected);
  EXPECT_THAT(std::vector(std::from_range, actual), testing::Pointwise(testing::FloatNear(tolerance), expected));
}

TEST_P(GpuRunTest, ReportsAnOverflowWhenAwaitedAndThenRunsInFp32) {
  const Arrays inputs = make_overflowing_inputs();
  Runner reference(make_small_model(), {.backend = "emulator"});
  const std::vector<float> expected = run_on_host_memory(reference, inputs)[0];
  std::vector<float> memory = inputs[0];
  memory.resize(Application::kBytes / 4);
  application->write(memory);

  Runner runner(make_small_model(), {.precision = Precision::kFp16, .queue = application->get_queue()});
  GpuRun run(runner, {application->get_memory(0, 9520), {}}, {{}, {}});
  run.enqueue();
  EXPECT_THAT([&] { run.wait(); }, testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::kOverflow)));
  run.enqueue();
  run.wait();
  expect_close(runner.output(0).elements<float>(), expected);

  // A synchronous run retries automatically.
  Runner synchronous(make_small_model(), {.precision = Precision::kFp16, .queue = application->get_queue()});
  constexpr int64_t kPitch = Application::kBytes / 4;
  const auto get_range = [&](int index) { return application->get_memory(index * kPitch, kPitch); };
  run_on_gpu_memory(synchronous, {get_range(0), get_range(1)}, {get_range(2), get_range(3)});
  application->read(memory);
  expect_close(std::span(memory).subspan(2 * kPitch / 4, expected.size()), expected);
}

INSTANTIATE_TEST_SUITE_P(All, GpuRunTest, testing::Values("cuda", "opencl", "gles"),
                         [](const auto& info) { return info.param; });

TEST(CudaRunTest, LetsAnotherThreadSynchronizeTheContext) {
  if (list_backends().front().devices.empty()) GTEST_SKIP() << "there is no CUDA device";
  const std::jthread application([](const std::stop_token& stop) {
    const cuda::Api api;
    const cuda::Context context(api, CUdevice{0});
    const cuda::Context::Scope scope(context);
    const auto synchronize = reinterpret_cast<CUresult (*)()>(api.library.get_function("cuCtxSynchronize"));
    while (!stop.stop_requested()) ASSERT_EQ(synchronize(), CUDA_SUCCESS);
  });
  for (int i = 0; i < 50; ++i) Runner(make_small_model(), {.backend = "cuda", .fusion = false}).run();
}

/// Returns every binding that tflare may modify.
std::vector<int64_t> capture_gl_state(const gles::Gl& gl) {
  std::vector<int64_t> state;
  for (const GLenum parameter : {GL_CURRENT_PROGRAM, GL_SHADER_STORAGE_BUFFER_BINDING, GL_COPY_READ_BUFFER_BINDING,
                                 GL_COPY_WRITE_BUFFER_BINDING, GL_ACTIVE_TEXTURE}) {
    state.push_back(gl.get_integer(parameter));
  }
  for (GLuint unit = 0; unit < 4; ++unit) {
    for (const GLenum parameter : {GL_SHADER_STORAGE_BUFFER_BINDING, GL_SHADER_STORAGE_BUFFER_START,
                                   GL_SHADER_STORAGE_BUFFER_SIZE, GL_IMAGE_BINDING_NAME, GL_IMAGE_BINDING_ACCESS}) {
      gl.glGetInteger64i_v(parameter, unit, &state.emplace_back());
    }
    gl.glActiveTexture(GL_TEXTURE0 + unit);
    for (const GLenum parameter : {GL_TEXTURE_BINDING_2D, GL_SAMPLER_BINDING})
      state.push_back(gl.get_integer(parameter));
  }
  gl.glActiveTexture(state[4]);
  state.push_back(gl.glGetError());
  return state;
}

TEST(GlesRunTest, SharesWithAContextWithResetNotification) {
  const GlesApplication application(EGL_LOSE_CONTEXT_ON_RESET_EXT);
  Runner runner(make_small_model(), {.queue = application.get_queue()});
  Runner separate_runner(make_small_model(), {.backend = "gles"});
  EXPECT_TRUE(run_on_host_memory(runner, make_small_inputs()) ==
              run_on_host_memory(separate_runner, make_small_inputs()));
}

TEST(GlesRunTest, PreservesTheApplicationsState) {
  const GlesApplication application;
  const gles::Gl& gl = application.gl;
  GLuint texture = 0;
  GLuint sampler = 0;
  gl.glGenTextures(1, &texture);
  reinterpret_cast<PFNGLGENSAMPLERSPROC>(gl.library.get_function("glGenSamplers"))(1, &sampler);
  gl.glBindTexture(GL_TEXTURE_2D, texture);
  gl.glTexStorage2D(GL_TEXTURE_2D, 1, GL_RGBA8, 4, 4);
  gl.glBindSampler(0, sampler);
  gl.glBindImageTexture(0, texture, 0, GL_FALSE, 0, GL_READ_ONLY, GL_RGBA8);
  gl.glActiveTexture(GL_TEXTURE3);
  gl.glBindBufferRange(GL_SHADER_STORAGE_BUFFER, 0, application.buffer, 1024, 512);
  gl.glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 1, application.buffer);
  gl.glBindBuffer(GL_SHADER_STORAGE_BUFFER, 0);
  gl.glBindBuffer(GL_COPY_WRITE_BUFFER, application.buffer);
  const std::vector<int64_t> before = capture_gl_state(gl);
  ASSERT_EQ(before.back(), GL_NO_ERROR);
  {
    Runner runner(make_small_model(), {.fusion = false, .storage = "texture_2d", .queue = application.get_queue()});
    Runner separate_runner(make_small_model(), {.backend = "gles", .fusion = false});
    EXPECT_TRUE(run_on_host_memory(runner, make_small_inputs()) ==
                run_on_host_memory(separate_runner, make_small_inputs()));
    EXPECT_EQ(capture_gl_state(gl), before);

    std::thread([&] { EXPECT_THAT([&] { runner.run(); }, ThrowsMessage<Error>(HasSubstr("not current"))); }).join();
    gl.glActiveTexture(0);
    EXPECT_THAT([&] { runner.run(); }, ThrowsMessage<Error>(HasSubstr("the application left OpenGL ES error 0x500")));
    EXPECT_THAT([&] { GpuRun(separate_runner, {application.get_memory(0, 9520), {}}, {{}, {}}); },
                ThrowsMessage<Error>(HasSubstr("set Options::queue")));
  }
  EXPECT_EQ(capture_gl_state(gl), before);
}

}  // namespace
}  // namespace tflare
