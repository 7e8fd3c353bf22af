// The layer between a model and a device: its compiled plans, and the state that they share. Runner and the delegate
// are thin wrappers over it.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/registry.h"
#include "runtime/executable.h"
#include "session/plan_loader.h"
#include "tflare/options.h"

namespace tflare {

OpenDevice open_device(const Options& options);
/// Like the overload above, but "auto" prefers a device that the model has compiled plans for, which avoids the
/// compiler.
OpenDevice open_device(const Options& options, const Model::Data& model);

/// One subgraph, compiled and loaded for one set of input shapes.
class Instance {
 public:
  /// An fp16 overflow replaces it with one that has the same input and output buffers.
  Executable& executable() const { return *executable_; }
  const std::shared_ptr<Executable>& share_executable() const { return executable_; }
  const std::vector<Shape>& input_shapes() const { return input_shapes_; }
  const std::vector<Shape>& output_shapes() const { return output_shapes_; }
  /// The variable tensors that the caller stores. `run` takes them after the inputs, and again after the outputs.
  const std::vector<int>& caller_variables() const { return caller_variables_; }
  /// Whether one run executes the plan several times, for a loop with a data-dependent iteration count.
  bool has_host_loop() const { return has_host_loop_; }
  PlanOrigin origin() const { return origin_; }
  Tuning tuning() const { return tuning_; }
  /// Resets the subgraph's variable tensors. Resource variables keep their values.
  void reset_variable_tensors();

  /// A set of application addresses passed to `run_on_gpu_memory`, and its cached recording.
  struct AddressSet {
    std::vector<uint64_t> addresses;
    int use_count = 0;
    /// The ranges that `recording` binds.
    std::vector<BorrowedRange> borrowed = {};
    std::unique_ptr<Recording> recording = {};
  };
  /// Most recently used first.
  std::list<AddressSet>& address_sets() { return address_sets_; }

 private:
  friend class Session;

  struct State {
    /// The Session's record of which buffer holds this variable's value.
    std::shared_ptr<Buffer>* live;
    std::shared_ptr<Buffer> buffer;
    int64_t bytes;
    /// Empty for all zeros.
    Bytes initial;
    bool is_variable_tensor;
  };

  std::shared_ptr<Executable> executable_;
  int subgraph_ = 0;
  /// How many of its subgraph's overflows were known when `executable_` was compiled.
  size_t known_overflow_count_ = 0;
  std::list<AddressSet> address_sets_;
  std::vector<Shape> input_shapes_;
  std::vector<Shape> output_shapes_;
  std::vector<int> caller_variables_;
  std::vector<State> states_;
  bool has_host_loop_ = false;
  PlanOrigin origin_ = PlanOrigin::kCompiler;
  Tuning tuning_ = Tuning::kNone;
  /// Scratch: the output pointers, followed by that of the loop's continue flag.
  std::vector<void*> outputs_;
};

/// An op that has overflowed in fp16, and so now runs in fp32.
struct Overflow {
  /// As in "12 CONV_2D", or kAllOpsSelector if the op could not be identified.
  std::string op;
  /// The largest finite magnitude observed.
  float max_magnitude = 0;
};
std::string to_string(const Overflow& overflow);

/// Not thread-safe.
class Session {
 public:
  static std::shared_ptr<Session> create(std::shared_ptr<const Model::Data> model, Options options, OpenDevice device,
                                         Variables variables = Variables::kOnDevice);

  const DeviceEntry& device() const { return device_.entry; }
  const Target& get_limits() const { return device_.device->get_limits(); }
  /// Returns the cached instance for these shapes, or compiles one.
  std::shared_ptr<Instance> get_instance(int subgraph, const std::vector<Shape>& input_shapes);
  /// The number of plans loaded so far.
  int get_compilation_count() const { return compilation_count_; }

  /// As Executable::run, but it repeats a run that overflows, and throws kInvalidArgument if an assertion fails.
  void run(Instance& instance, std::span<const void* const> inputs, std::span<void* const> outputs);
  /// Runs one of the instance's recordings, with copies from `inputs` before it and to `outputs` after it. Each is a
  /// device range of its tensor's size, or empty. `bound_inputs` are the inputs that the recording reads in place.
  /// Blocks until completion.
  void run(Instance& instance, const std::function<Recording&()>& get_recording, std::span<const BufferRange> inputs,
           std::span<const BufferRange> outputs, std::span<const BufferRange> bound_inputs);
  /// For an instance whose status buffer reports a failure. Throws kInvalidArgument for a failed assertion. After an
  /// overflow it recompiles the instance with the overflowing ops in fp32, and the caller repeats the run.
  /// `bound_inputs` is empty, or has a range for each input that was not in the instance's own buffer.
  void handle_failure(Instance& instance, std::span<const BufferRange> bound_inputs = {});
  /// In order of detection.
  const std::vector<Overflow>& get_overflows(int subgraph) { return overflows_[subgraph]; }
  /// Writes the initial values of the instance's uninitialized variables. `run` calls it.
  void initialize_state(Instance& instance);
  void reset();

 private:
  Session(std::shared_ptr<const Model::Data> model, Options options, OpenDevice device, Variables variables);
  /// Calls `run_iteration` until it returns false. If it throws, the model's variables keep their earlier values.
  void run_loop(const std::function<bool()>& run_iteration);
  std::shared_ptr<Instance> create_instance(int subgraph, const std::vector<Shape>& input_shapes);
  /// Loads a plan for the instance's subgraph and shapes, with the ops that have overflowed in fp32.
  LoadedPlan load(Instance& instance, bool diagnoses_overflow);
  void attach_plan(Instance& instance, LoadedPlan loaded);
  /// Runs the instance's current inputs in fp32, and adds the ops that are too large for fp16 to `overflows_`.
  void diagnose_overflow(Instance& instance, std::span<const BufferRange> bound_inputs);
  /// Finds or allocates the buffers of the states that stay on the device.
  SharedResources create_sharing(const Interface& interface, Instance& instance);

  std::shared_ptr<const Model::Data> model_;
  Options options_;
  OpenDevice device_;
  Variables variables_;
  std::shared_ptr<Queue> queue_;
  /// Keyed by a variable's key and type: instances that agree on both share a buffer.
  std::map<std::string, std::weak_ptr<Buffer>> state_buffers_;
  /// Keyed by a variable's key. Null before its first use, and after a reset.
  std::map<std::string, std::shared_ptr<Buffer>> live_state_;
  /// By subgraph, the most recently used first.
  std::map<int, std::list<std::shared_ptr<Instance>>> instances_;
  /// By subgraph.
  std::map<int, std::vector<Overflow>> overflows_;
  int compilation_count_ = 0;
};

}  // namespace tflare
