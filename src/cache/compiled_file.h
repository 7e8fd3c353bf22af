// The .tflare format: a model, and plans that were compiled from it. docs/cache.md gives the layout.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "tflare/types.h"

namespace tflare {

struct CompiledPlan {
  Hash key;
  /// Identifies the device: the back end to open, and the result of `compute_device_key`.
  std::string backend;
  Hash device;
  /// Human-readable.
  std::string description;
  /// The serialized plan, for `read_plan`.
  Bytes saved;
};

/// A key and value of `Settings::set`.
struct StoredOption {
  std::string key;
  std::string value;
};

struct CompiledFile {
  /// A .tflite file.
  Bytes model = {};
  /// The default precision.
  Precision precision = Precision::kFp32;
  /// The defaults of the other options that change results.
  std::vector<StoredOption> options = {};
  /// Empty if another build of tflare wrote the file.
  std::vector<CompiledPlan> plans = {};
};

/// Whether `file` starts with the magic number of a .tflare file.
bool is_compiled_file(const Bytes& file);
/// Throws kInvalidModel if `file` is truncated or damaged. The result aliases `file`.
CompiledFile read_compiled_file(const Bytes& file);
std::vector<std::byte> write_compiled_file(const CompiledFile& compiled);

}  // namespace tflare
