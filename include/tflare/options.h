#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tflare/custom_op.h"
#include "tflare/gpu_handles.h"
#include "tflare/types.h"

namespace tflare {

/// How long to spend timing other fusions and tiles on the device when a model is compiled.
enum class Tuning : uint8_t { kNone, kFast, kExhaustive };

/// Where and how a model runs.
struct Options {
  /// "cuda", "vulkan", "opencl", "gles" or "emulator". "auto" selects the fastest real GPU, or else a CPU driver.
  std::string backend = "auto";
  /// The index among that back end's devices, as `tflare devices` lists them.
  int device = 0;
  Precision precision = Precision::kFp32;
  /// Empty, or a kind of device such as "sm_75". A real device then uses only that target's features; the emulator
  /// emulates it.
  std::string target = {};
  /// If false, each op has its own kernels. This is slower, but distinguishes a bug in fusion from a bug in an op.
  bool fusion = true;
  /// How many sets of input shapes a Runner keeps compiled for each signature. The least recently used is evicted.
  /// Each holds its own intermediate tensors; they share the weights.
  int max_plans = 8;
  /// Definitions of the model's custom ops.
  std::vector<CustomOp> custom_ops = {};
  /// Empty for the device's default, or the storage of weights and intermediate tensors if they fit: "buffer",
  /// "image_buffer", "texture_2d", "texture_3d", "texture_array" or "single_texture_2d".
  std::string storage = {};
  /// The application's own context and queue, to run on. It determines the back end and the device.
  GpuQueue queue = {};
  /// The minimum tuning level. The cache keeps the result, and later loads use it whichever level they request.
  Tuning tuning = Tuning::kNone;
  /// Whether compiled plans are read from and kept on disk.
  bool cache = true;
  /// Empty for $TFLARE_CACHE_DIR, or else the subdirectory tflare of the user's cache directory.
  std::string cache_dir = {};
  /// Names a group of cache entries, which can be cleared together. It never decides whether an entry is valid.
  std::string model_token = {};
  /// Called with each step of loading a plan, such as "compiling 41 kernels", and with "" at the end. Must not throw.
  std::function<void(const std::string& step)> progress = {};
  Rounding rounding = Rounding::kFloat;
  /// With Precision::kFp16, ops whose inputs, arithmetic and outputs stay in fp32. Each entry is an op index ("12"), an
  /// inclusive range of indices ("12-15"), an op name ("BATCH_MATMUL"), or "*" for all ops.
  std::vector<std::string> fp32_ops = {};
  /// Called between the iterations of a model's loop, the steps of a load and the rounds of tuning. An exception that
  /// it throws cancels the call and propagates to the caller; the model's variables keep their earlier values.
  std::function<void()> check_interrupt = {};
  /// Whether the options that a .tflare file stores replace the fields left at their defaults, except `precision`.
  bool inherit_stored = true;
};

}  // namespace tflare
