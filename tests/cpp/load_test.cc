// Load tests of the public API, as in a long-running server. See docs/developing.md for the full counts.
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>
#include <latch>
#include <sstream>

#include "base/error.h"
#include "memory_use.h"
#include "small_model.h"
#include "temporary_cache.h"

namespace tflare {
namespace {

/// Returns the comma-separated items of `variable`, or of `default_value` if it is unset.
std::vector<std::string> split_environment_variable(const char* variable, const char* default_value) {
  const char* value = std::getenv(variable);
  std::istringstream text(value != nullptr ? value : default_value);
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ',');) items.push_back(item);
  return items;
}

bool is_full_run() { return std::getenv("TFLARE_LOAD_FULL") != nullptr; }

struct MemoryUsage {
  /// Declared first, because the first query loads a library.
  std::optional<GpuMemoryUse> gpu = get_gpu_memory_use();
  int64_t heap = get_heap_bytes();
  std::optional<int64_t> resident = get_resident_bytes();

  /// Flushes, so that an interrupted run still reports its measurements.
  void print(const std::string& label) const {
    if (!is_full_run()) return;
    const std::string device =
        gpu ? format("{} KiB ({})", gpu->bytes >> 10, gpu->is_per_process ? "this process" : "entire device") : "-";
    std::cout << format("{}: heap {} KiB, resident {} KiB, GPU {}\n", label, heap >> 10, resident.value_or(0) >> 10,
                        device)
              << std::flush;
  }
};

/// Calls `step` `count` times, after warm-up calls in which drivers and caches reach their steady-state size.
void expect_flat_memory(int count, const std::function<void(int)>& step) {
  const int report_interval = count / 10;
  for (int i = 0; i < std::max(report_interval, 40); ++i) step(i);
  const MemoryUsage start;
  start.print("at the start");
  for (int i = 1; i <= count; ++i) {
    step(i);
    if (is_full_run() && i % report_interval == 0) MemoryUsage().print(format("after {}", i));
  }
  const MemoryUsage end;
  EXPECT_LE(end.heap - start.heap, 256 << 10);
  EXPECT_LE(end.resident.value_or(0) - start.resident.value_or(0), 16 << 20);
  if (start.gpu && end.gpu && (start.gpu->is_per_process || is_full_run())) {
    EXPECT_LE(end.gpu->bytes - start.gpu->bytes, 4 << 20);
  }
}

using OutputBytes = std::vector<std::byte>;

/// Returns the bytes of all outputs, for inputs generated from `seed` and the initial state.
OutputBytes compute_outputs(Runner& runner, int seed) {
  for (const Tensor& input : runner.inputs()) {
    const std::span<std::byte> bytes = input.bytes();
    if (input.type() == DataType::kF32) {
      std::ranges::copy(make_sine_wave(bytes.size() / 4, 0.1F * static_cast<float>(seed + 1)),
                        input.elements<float>().begin());
    } else {
      const size_t values = input.type() == DataType::kBool ? 2 : 61;
      for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>((i + seed) % values);
    }
  }
  runner.reset();
  runner.run();
  OutputBytes output_bytes;
  for (const Tensor& output : runner.outputs()) output_bytes.append_range(output.bytes());
  return output_bytes;
}

class LoadTest : public testing::TestWithParam<std::string> {
 protected:
  int get_model_count() const { return std::max(static_cast<int>(files_.size()), 1); }
  /// Selects the models round-robin.
  Model load_model(int iteration) const {
    return files_.empty() ? make_small_model() : Model(files_[iteration % get_model_count()]);
  }

  Runner create_runner(const Model& model, bool cache = true) const {
    Runner runner(model, {.backend = GetParam(), .cache = cache, .cache_dir = cache_.get_directory()});
    for (size_t i = 0; files_.empty() && i < model.inputs().size(); ++i) runner.resize(i, {1, 3, 3, 4});
    return runner;
  }

  /// Returns the outputs of an isolated Runner for each iteration below `count`.
  std::vector<OutputBytes> compute_expected_outputs(int count) const {
    std::vector<OutputBytes> outputs(count);
    for (int model = 0; model < get_model_count(); ++model) {
      Runner runner = create_runner(load_model(model));
      for (int iteration = model; iteration < count; iteration += get_model_count())
        outputs[iteration] = compute_outputs(runner, iteration);
    }
    return outputs;
  }

 private:
  std::vector<std::string> files_ = split_environment_variable("TFLARE_LOAD_MODELS", "");
  TemporaryCache cache_;
};

TEST_P(LoadTest, RepeatedRuns) {
  Runner runner = create_runner(load_model(0));
  const OutputBytes first = compute_outputs(runner, 0);
  expect_flat_memory(is_full_run() ? 1'000'000 : 500, [&](int) { runner.run(); });
  EXPECT_TRUE(compute_outputs(runner, 0) == first);
}

TEST_P(LoadTest, Cycles) {
  if (GetParam() == "vulkan" && !split_environment_variable("VK_INSTANCE_LAYERS", "").empty()) {
    GTEST_SKIP() << "Vulkan's validation layers leak. Set VK_INSTANCE_LAYERS to nothing.";
  }
  const std::vector<OutputBytes> expected = compute_expected_outputs(get_model_count());
  expect_flat_memory(is_full_run() ? 1000 : 30, [&](int iteration) {
    Runner runner = create_runner(load_model(iteration), iteration % 50 != 1);
    EXPECT_TRUE(compute_outputs(runner, iteration % get_model_count()) == expected[iteration % get_model_count()])
        << "cycle " << iteration;
  });
}

TEST_P(LoadTest, Threads) {
  constexpr int kThreadCount = 8;
  const int run_count = is_full_run() ? 200 : 5;
  for (int index = 0; index < get_model_count(); ++index) {
    const Model model = load_model(index);
    std::latch start_latch(kThreadCount);
    // Each thread has its own inputs, and returns every output that differs from the previous one.
    const auto run_worker = [&](int thread) {
      start_latch.arrive_and_wait();
      Runner runner = create_runner(model);
      std::vector<OutputBytes> outputs;
      for (int run = 0; run < run_count; ++run) {
        if (OutputBytes output_bytes = compute_outputs(runner, thread); run == 0 || output_bytes != outputs.back())
          outputs.push_back(std::move(output_bytes));
      }
      return outputs;
    };
    std::array<std::future<std::vector<OutputBytes>>, kThreadCount> results;
    for (int thread = 0; thread < kThreadCount; ++thread)
      results.at(thread) = std::async(std::launch::async, run_worker, thread);
    for (const auto& result : results) result.wait();
    Runner reference_runner = create_runner(load_model(index));
    for (int thread = 0; thread < kThreadCount; ++thread) {
      EXPECT_TRUE(results.at(thread).get() == std::vector<OutputBytes>(1, compute_outputs(reference_runner, thread)))
          << "thread " << thread << " of model " << index;
    }
  }
}

TEST_P(LoadTest, ManyModels) {
  constexpr int kRunnerCount = 50;
  const std::vector<OutputBytes> expected = compute_expected_outputs(kRunnerCount);
  MemoryUsage().print("before creating the runners");
  std::vector<Runner> runners;
  for (int iteration = 0; iteration < kRunnerCount; ++iteration)
    runners.emplace_back(create_runner(load_model(iteration))).prepare();
  for (int iteration = 0; iteration < kRunnerCount; ++iteration)
    EXPECT_TRUE(compute_outputs(runners[iteration], iteration) == expected[iteration]) << iteration;
  MemoryUsage().print("with all runners");
  runners.clear();
  MemoryUsage().print("after destroying the runners");
}

std::string get_backend_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Emulator, LoadTest, testing::Values("emulator"), get_backend_name);
INSTANTIATE_TEST_SUITE_P(Drivers, LoadTest,
                         testing::ValuesIn(split_environment_variable("TFLARE_TEST_BACKEND", "vulkan,gles,opencl")),
                         get_backend_name);

}  // namespace
}  // namespace tflare
