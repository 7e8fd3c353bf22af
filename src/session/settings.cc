#include "session/settings.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "base/error.h"
#include "base/text.h"
#include "target/image.h"

namespace tflare {
namespace {

using Names = std::initializer_list<std::string_view>;
constexpr int kPreferenceCount = 3;
constexpr int kSustainedSpeed = 1;
const Names kRoundings = {"float", "fixed"};
const Names kTunings = {"none", "fast", "exhaustive"};

[[noreturn]] void reject_value(std::string_view key, std::string_view value, std::string_view expected) {
  fail(ErrorKind::kInvalidArgument, "option {} is '{}', but must be {}", key, value, expected);
}

template <typename Integer>
Integer parse_integer(std::string_view key, std::string_view value, std::string_view expected = "an integer") {
  Integer number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size()) reject_value(key, value, expected);
  return number;
}

/// Python passes booleans as "True" and "False".
int32_t parse_flag(std::string_view key, std::string_view value) {
  if (value == "true" || value == "True") return 1;
  if (value == "false" || value == "False") return 0;
  return parse_integer<int32_t>(key, value, "true, false or an integer");
}

std::string format_choices(Names names) { return "one of " + join({names.begin(), names.end()}); }

/// Accepts an enum's value, or its name with any prefix.
int32_t parse_enum(std::string_view key, std::string_view value, Names names) {
  for (const std::string_view& name : names) {
    const auto number = static_cast<int32_t>(&name - names.begin());
    if (value == name || value.ends_with(format("_{}", name)) || value == std::to_string(number)) return number;
  }
  reject_value(key, value, format("{}, or its zero-based index", format_choices(names)));
}

void check_priorities(const std::array<int32_t, 3>& priorities) {
  const auto [first, second, third] = priorities;
  const bool are_in_range = std::ranges::all_of(
      priorities, [](int32_t priority) { return priority >= 0 && priority <= Settings::kMinMemoryUsage; });
  const bool are_ordered = first != Settings::kAuto && (second != Settings::kAuto || third == Settings::kAuto);
  const bool are_distinct = first != second && first != third && (second != third || second == Settings::kAuto);
  if (are_in_range && are_ordered && are_distinct) return;
  fail(
      ErrorKind::kInvalidArgument,
      "inference_priority1 to 3 are {}, {} and {}, but must be distinct values from 1 to 3, then AUTO (0) for the rest",
      first, second, third);
}

Precision parse_precision(std::string_view text) {
  for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
    if (text == get_name(precision)) return precision;
  }
  reject_value("precision", text, "fp32 or fp16");
}

}  // namespace

std::string_view get_name(Precision precision) { return precision == Precision::kFp32 ? "fp32" : "fp16"; }
std::string_view get_name(Rounding rounding) { return kRoundings.begin()[static_cast<size_t>(rounding)]; }
std::string_view get_name(Tuning tuning) { return kTunings.begin()[static_cast<size_t>(tuning)]; }

Settings Settings::from_precision(Precision precision) {
  return {.priorities = {precision == Precision::kFp16 ? kMinLatency : kMaxPrecision, kAuto, kAuto}};
}

void Settings::set(std::string_view key, std::string_view value) {
  const Names backends = {"auto", "cuda", "vulkan", "opencl", "gles", "emulator"};
  if (key == "is_precision_loss_allowed") {
    is_precision_loss_allowed = parse_flag(key, value);
  } else if (key == "inference_preference") {
    inference_preference = parse_enum(key, value, {"FAST_SINGLE_ANSWER", "SUSTAINED_SPEED", "BALANCED"});
  } else if (key == "inference_priority1" || key == "inference_priority2" || key == "inference_priority3") {
    priorities[key.back() - '1'] = parse_enum(key, value, {"AUTO", "MAX_PRECISION", "MIN_LATENCY", "MIN_MEMORY_USAGE"});
  } else if (key == "experimental_flags") {
    experimental_flags = parse_integer<int64_t>(key, value);
  } else if (key == "max_delegated_partitions") {
    max_delegated_partitions = parse_integer<int32_t>(key, value);
  } else if (key == "serialization_dir" || key == "cache_dir") {
    serialization_dir = value;
  } else if (key == "model_token") {
    model_token = value;
  } else if (key == "backend") {
    if (!std::ranges::contains(backends, value)) reject_value(key, value, format_choices(backends));
    backend = value;
  } else if (key == "device") {
    device = parse_integer<uint16_t>(key, value, "a non-negative integer");
  } else if (key == "precision") {
    precision = parse_precision(value);
  } else if (key == "rounding") {
    rounding = static_cast<Rounding>(parse_enum(key, value, kRoundings));
  } else if (key == "target") {
    target = value;
  } else if (key == "storage") {
    if (!value.empty()) parse_storage(value);
    storage = value;
  } else if (key == "fusion") {
    fusion = parse_flag(key, value) != 0;
  } else if (key == "fp32_ops") {
    fp32_ops = split_list(value);
  } else if (key == "tuning") {
    tuning = static_cast<Tuning>(parse_enum(key, value, kTunings));
  } else if (key == "cache") {
    cache = parse_flag(key, value) != 0;
  } else if (key == "verbose") {
    verbose = parse_flag(key, value) != 0;
  } else {
    fail(ErrorKind::kInvalidArgument, "unknown option '{}'", key);
  }
}

Options Settings::options() const {
  if (inference_preference < 0 || inference_preference >= kPreferenceCount) {
    reject_value("inference_preference", std::to_string(inference_preference), "0, 1 or 2");
  }
  const bool cl_only = (experimental_flags & kClOnly) != 0;
  const bool gl_only = (experimental_flags & kGlOnly) != 0;
  if (cl_only && gl_only) {
    reject_value("experimental_flags", std::to_string(experimental_flags),
                 "a mask with at most one of CL_ONLY (2) and GL_ONLY (4)");
  }
  bool requires_fp32 = is_precision_loss_allowed == 0;
  if (is_precision_loss_allowed == -1) {
    check_priorities(priorities);
    requires_fp32 = priorities[0] == kMaxPrecision;
  }
  Options options{.device = device,
                  .precision = precision.value_or(requires_fp32 ? Precision::kFp32 : Precision::kFp16),
                  .target = target,
                  .fusion = fusion};
  options.tuning = tuning.value_or(inference_preference == kSustainedSpeed ? Tuning::kFast : Tuning::kNone);
  options.rounding = rounding.value_or(options.rounding);
  options.inherit_stored = false;  // See apply_stored_options.
  options.cache = cache;
  options.fp32_ops = fp32_ops;
  options.cache_dir = serialization_dir;
  options.model_token = model_token;
  // Buffers share one arena, so they use the least memory.
  const auto find_rank = [&](Priority priority) { return std::ranges::find(priorities, priority); };
  const bool saves_memory = is_precision_loss_allowed == -1 && find_rank(kMinMemoryUsage) < find_rank(kMinLatency);
  options.storage = storage.empty() && saves_memory ? "buffer" : storage;
  if (cl_only) options.backend = "opencl";
  if (gl_only) options.backend = "gles";
  if (backend) options.backend = *backend;
  return options;
}

Settings read_settings(const tflite::FlatTable& root) {
  enum { kGpu = 2, kMaxPartitions = 7, kCaching = 14 };
  enum { kPrecisionLoss, kQuantized, kBackend, kPriority1, kPreference = 6, kDirectory, kToken };
  enum { kCachingDirectory, kCachingToken };
  enum { kUnset, kOpenCl, kOpenGl };
  const tflite::FlatTable gpu = root.table(kGpu);
  const tflite::FlatTable caching = root.table(kCaching);
  const auto read_string = [&](int caching_field, int gpu_field) {
    const std::string preferred = caching.string(caching_field);
    return preferred.empty() ? gpu.string(gpu_field) : preferred;
  };

  Settings settings{.inference_preference = gpu.scalar<int32_t>(kPreference),
                    .experimental_flags = gpu.flag(kQuantized, true) ? Settings::kEnableQuant : int64_t{0},
                    .max_delegated_partitions = root.scalar<int32_t>(kMaxPartitions),
                    .serialization_dir = read_string(kCachingDirectory, kDirectory),
                    .model_token = read_string(kCachingToken, kToken)};
  for (int i = 0; i < 3; ++i) settings.priorities[i] = gpu.scalar<int32_t>(kPriority1 + i);
  if (settings.priorities[0] == Settings::kAuto) settings.is_precision_loss_allowed = gpu.flag(kPrecisionLoss) ? 1 : 0;
  if (!settings.serialization_dir.empty() && !settings.model_token.empty()) {
    settings.experimental_flags |= Settings::kEnableSerialization;
  }
  switch (const auto backend = gpu.scalar<int32_t>(kBackend)) {
    case kUnset: break;
    case kOpenCl: settings.experimental_flags |= Settings::kClOnly; break;
    case kOpenGl: settings.experimental_flags |= Settings::kGlOnly; break;
    default: reject_value("force_backend", std::to_string(backend), "UNSET, OPENCL or OPENGL");
  }
  return settings;
}

}  // namespace tflare
