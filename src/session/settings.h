// The TFLite GPU delegate's settings, in each of their formats, and their translation to Options.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tflare/options.h"
#include "tflite/reader/flat_table.h"

namespace tflare {

/// The stock delegate's options, with its enum values and defaults, followed by tflare's own, which override them.
struct Settings {
  enum Priority : int32_t { kAuto, kMaxPrecision, kMinLatency, kMinMemoryUsage };
  enum Flag : int64_t { kEnableQuant = 1, kClOnly = 2, kGlOnly = 4, kEnableSerialization = 8 };

  /// Unless it is -1, it replaces the priorities.
  int32_t is_precision_loss_allowed = -1;
  int32_t inference_preference = 0;
  std::array<int32_t, 3> priorities = {kMaxPrecision, kAuto, kAuto};
  int64_t experimental_flags = kEnableQuant;
  int32_t max_delegated_partitions = 1;
  std::string serialization_dir = {};
  std::string model_token = {};

  std::optional<std::string> backend = {};
  std::optional<Precision> precision = {};
  /// If unset, the delegate uses its host's rounding.
  std::optional<Rounding> rounding = {};
  int device = 0;
  std::string target = {};
  std::string storage = {};
  bool fusion = true;
  std::vector<std::string> fp32_ops = {};
  std::optional<Tuning> tuning = {};
  bool cache = true;
  /// If set, the delegate logs the ops that it claims and the plans that it compiles to standard error.
  bool verbose = false;

  /// Returns the default settings, with the priorities that select `precision`.
  static Settings from_precision(Precision precision);

  /// Sets one option of the external delegate. Throws kInvalidArgument, naming the key.
  void set(std::string_view key, std::string_view value);
  /// Throws kInvalidArgument for settings that the stock delegate rejects.
  Options options() const;
};

/// Reads the root table of a TFLiteSettings flatbuffer.
Settings read_settings(const tflite::FlatTable& root);

/// "fp32" or "fp16".
std::string_view get_name(Precision precision);
/// "float" or "fixed".
std::string_view get_name(Rounding rounding);
/// "none", "fast" or "exhaustive".
std::string_view get_name(Tuning tuning);

}  // namespace tflare
