#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/constants.h"
#include "runtime/device.h"
#include "runtime/io_buffer.h"

namespace tflare {

/// A device buffer that persists across runs. It is bound as one of a Plan's last inputs, and after each run is
/// overwritten by one of its last outputs.
struct StateBinding {
  std::shared_ptr<Buffer> buffer;
  /// Indices into the Plan's inputs and outputs, or -1.
  int input = -1;
  int output = -1;
};

struct IoBuffers {
  IoBuffer inputs;
  IoBuffer outputs;
};

/// The resources that an Executable shares with others on its device.
struct SharedResources {
  /// If null, the Executable creates its own queue.
  std::shared_ptr<Queue> queue = {};
  /// If null, no constants are shared. Used only during construction.
  ConstantPool* constants = nullptr;
  std::vector<StateBinding> state = {};
  /// Null, or the buffers of an Executable that this one replaces, whose plan has the same inputs, outputs and
  /// assertions.
  std::shared_ptr<IoBuffers> io = {};
};

struct AssertionFailure {
  AssertionInfo assertion;
  int32_t value = 0;
};

/// The failures of the runs since the status was last cleared.
struct RunFailures {
  bool has_overflow = false;
  /// In the order of the model's ops.
  std::vector<AssertionFailure> assertions = {};
};

/// A Plan loaded on a Device. One thread uses it at a time.
///
/// A run from pinned inputs to pinned outputs is a single recording. Inputs are initialized to zero.
class Executable {
 public:
  Executable(std::shared_ptr<Device> device, Plan plan, SharedResources shared = {});

  /// The Plan's code and the contents of its constants are released after upload; the constants' sizes remain.
  const Plan& get_plan() const { return plan_; }
  /// One for each of the Plan's kernels.
  const std::vector<std::shared_ptr<const Program>>& get_programs() const { return programs_; }
  Device& get_device() const { return *device_; }
  Queue& get_queue() const { return *queue_; }
  /// Returns the size of all device memory except constants, inputs and outputs.
  int64_t get_intermediate_bytes() const;

  /// The pinned host memory of an input or output.
  std::span<std::byte> get_pinned_input(size_t index) const { return io_->inputs.get_pinned_bytes(index); }
  std::span<std::byte> get_pinned_output(size_t index) const { return io_->outputs.get_pinned_bytes(index); }
  const std::shared_ptr<IoBuffers>& get_io_buffers() const { return io_; }
  /// Resolves a slice of the Plan to a device buffer range.
  BufferRange get_range(const Slice& slice) const;
  /// One for each of the Plan's launches.
  const std::vector<command::Dispatch>& get_dispatches() const { return dispatches_; }

  /// Returns the recording of the launches and the state update, optionally preceded by an upload of the pinned inputs
  /// and followed by a download to the pinned outputs. Recorded on first use.
  Recording& get_recording(bool has_upload, bool has_download);
  /// Returns the commands of such a recording. Each non-null range in `inputs` and `outputs` replaces the Executable's
  /// own.
  std::vector<Command> make_commands(bool has_upload, bool has_download, std::span<const BufferRange> inputs = {},
                                     std::span<const BufferRange> outputs = {}) const;
  /// As `make_commands`, but returns only the launches.
  std::vector<Command> bind_launches(std::span<const BufferRange> inputs, std::span<const BufferRange> outputs) const;
  Recording& get_device_recording() { return get_recording(false, false); }
  Recording& get_host_recording() { return get_recording(true, true); }

  /// Waits for the queue, and fetches the status unless the last recording `has_download`. Returns `!has_failed()`.
  [[nodiscard]] bool wait(bool has_download);
  /// Whether the host's copy of the status holds a failure. Until it is taken, no run updates the state.
  bool has_failed() const;
  /// Returns the failures, and clears them. The queue must be idle.
  RunFailures take_failures();

  /// Runs on arbitrary host memory, with one pointer for each input and output that is not state. Pinned memory that is
  /// not among the pointers may be overwritten. On a failure, returns false and does not modify `outputs`.
  [[nodiscard]] bool run(std::span<const void* const> inputs, std::span<void* const> outputs);
  /// Returns a copy of each output, for tests and tools. A failure remains in the status.
  std::vector<Bytes> run(const std::vector<Bytes>& inputs);

 private:
  /// Returns null if `kernel` is -1.
  const Program* get_program(int kernel) const { return kernel < 0 ? nullptr : programs_[kernel].get(); }

  // Declared in dependency order, because members are destroyed in reverse.
  std::shared_ptr<Device> device_;
  std::shared_ptr<Queue> queue_;
  Plan plan_;
  std::vector<StateBinding> state_;
  std::vector<std::shared_ptr<const Program>> programs_;
  std::vector<SharedRange> constants_;
  std::vector<std::unique_ptr<Buffer>> arenas_;
  std::vector<std::shared_ptr<Buffer>> textures_;
  /// The total size of the non-constant textures.
  int64_t texture_bytes_ = 0;
  std::shared_ptr<IoBuffers> io_;
  /// One for each of the Plan's inputs, including state.
  std::vector<BufferRange> input_ranges_;
  std::vector<command::Dispatch> dispatches_;
  std::array<std::unique_ptr<Recording>, 4> recordings_;
};

}  // namespace tflare
