// The Session's handling of a failed assertion or an fp16 overflow in the device's status buffer.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/passes/op_selector.h"
#include "graph/value_range.h"
#include "session/session.h"

namespace tflare {

std::string to_string(const Overflow& overflow) {
  if (overflow.op == kAllOpsSelector)
    return "an op that could not be identified overflows fp16, so all ops run in fp32";
  return format("op {} {} fp16 (largest magnitude {:.3g}), so it runs in fp32", overflow.op,
                overflow.max_magnitude >= kFp16OverflowThreshold ? "overflows" : "nearly overflows",
                overflow.max_magnitude);
}

void Session::handle_failure(Instance& instance, std::span<const BufferRange> bound_inputs) {
  const RunFailures failures = instance.executable_->take_failures();
  // An overflow takes precedence, because it may be the cause of a failed assertion.
  if (!failures.has_overflow) {
    const auto& [assertion, value] = failures.assertions.at(0);
    const std::string_view op = assertion.ops.at(0);
    const size_t space = op.find(' ');
    fail(ErrorKind::kInvalidArgument, "op {} ({}): {}, but one is {}", op.substr(0, space), op.substr(space + 1),
         assertion.requirement, value);
  }
  // The plan for another input shape may have identified the ops already.
  if (instance.known_overflow_count_ == overflows_[instance.subgraph_].size())
    diagnose_overflow(instance, bound_inputs);
  attach_plan(instance, load(instance, false));
}

void Session::diagnose_overflow(Instance& instance, std::span<const BufferRange> bound_inputs) {
  std::vector<BufferRange> inputs(instance.executable_->get_io_buffers()->inputs.get_host_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_bound = i < bound_inputs.size() && bound_inputs[i].buffer != nullptr;
    inputs[i] = is_bound ? bound_inputs[i] : instance.executable_->get_io_buffers()->inputs.get_range(i);
  }
  // It has separate outputs, and without the commit kernels it does not modify the state.
  const std::unique_ptr<Executable> diagnostic = load(instance, true).executable;
  const std::unique_ptr<Recording> recording = queue_->record(diagnostic->bind_launches(inputs, {}));
  queue_->submit(*recording);
  std::ignore = diagnostic->wait(false);

  std::vector<Overflow>& overflows = overflows_[instance.subgraph_];
  for (const auto& [assertion, bits] : diagnostic->take_failures().assertions) {
    for (const std::string& op : assertion.ops) {
      if (!std::ranges::contains(overflows, op, &Overflow::op)) overflows.push_back({op, std::bit_cast<float>(bits)});
    }
  }
  if (overflows.size() > instance.known_overflow_count_) return;
  // Rounding errors led to the overflow, or an asynchronous run's inputs have been overwritten since.
  TFLARE_CHECK(!std::ranges::contains(overflows, kAllOpsSelector, &Overflow::op));
  overflows.push_back({std::string(kAllOpsSelector)});
}

}  // namespace tflare
