#pragma once

#include <memory>
#include <vector>

#include "delegate/abi.h"
#include "delegate/claim.h"
#include "session/session.h"

namespace tflare::delegate {

/// Prints one line to standard error, prefixed with "tflare: ".
void log_message(const std::string& line);

/// A PartitionSpec loaded on a device: the kernel of the node that replaces its ops.
///
/// A host resets its variable tensors without notifying delegates, so they stay in host memory and are copied on every
/// run.
class Partition {
 public:
  /// Compiles for the current shapes of the host's tensors, unless `spec.needs_resize`.
  Partition(abi::Context& context, PartitionSpec spec, const Options& options, OpenDevice device, bool verbose);

  const std::vector<int>& nodes() const { return nodes_; }
  /// Loads the plan for the current input shapes, and resizes the outputs.
  void prepare(abi::Context& context);
  void invoke(abi::Context& context);

 private:
  std::vector<Shape> get_input_shapes(const abi::Context& context) const;
  void update_instance(const abi::Context& context);

  std::vector<int> nodes_;
  std::vector<int32_t> inputs_;
  std::vector<int32_t> outputs_;
  bool verbose_;
  std::shared_ptr<Session> session_;
  /// If the partition needs a resize, null for as long as the inputs have `initial_shapes_`.
  std::shared_ptr<Instance> instance_;
  std::vector<Shape> initial_shapes_;
  /// Scratch for `invoke`.
  std::vector<const void*> input_pointers_;
  std::vector<void*> output_pointers_;
};

}  // namespace tflare::delegate
