// Loads a subgraph onto a device from the fastest source: the compiled model, the cache, or the compiler. A saved plan
// that is unusable for any reason is skipped.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plan/serialization.h"
#include "runtime/executable.h"
#include "session/model_data.h"
#include "tflare/options.h"

namespace tflare {

struct TuningRound;

/// Where the model's variable tensors are stored between runs. Other state is always on the device.
enum class Variables : uint8_t { kOnDevice, kWithCaller };

struct PlanRequest {
  const Model::Data& model;
  const Options& options;
  std::shared_ptr<Device> device;
  int subgraph = 0;
  std::vector<Shape> input_shapes = {};
  Variables variables = Variables::kOnDevice;
  /// Called for each plan that is tried.
  std::function<SharedResources(const Interface&)> share = {};

  /// If nonzero, the plan is retuned for this many rounds, and `report` is called after each.
  int tuning_rounds = 0;
  std::function<void(const TuningRound&)> report = {};
  /// Whether to fill LoadedPlan::saved.
  bool keep_saved = false;
  /// As in CompileOptions.
  bool diagnoses_overflow = false;
};

enum class PlanOrigin : uint8_t { kCompiler, kCache, kCompiledModel };
/// Returns a string such as "compiled model".
std::string_view get_name(PlanOrigin origin);

struct LoadedPlan {
  Interface interface = {};
  std::unique_ptr<Executable> executable = {};
  PlanOrigin origin = PlanOrigin::kCompiler;
  Tuning tuning = Tuning::kNone;
  /// Whether it is stored in the cache or the compiled model, where the next load will find it.
  bool is_stored = false;
  /// For writing a compiled model. Empty if the driver provides no machine code.
  Hash key = {};
  Bytes saved = {};
};

LoadedPlan load_plan(const PlanRequest& request);

/// For tools that read or modify the kernel IR, which a saved plan lacks. Rebuilds the plan that `load_plan` returns,
/// passes it to `consume`, and returns its tuning level. If the device then rejects a kernel as too large, `consume` is
/// called again with another plan.
Tuning rebuild_plan(const PlanRequest& request, const std::function<void(Plan)>& consume);

}  // namespace tflare
