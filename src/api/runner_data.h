#pragma once

#include <memory>
#include <vector>

#include "session/session.h"
#include "tflare/runner.h"

namespace tflare {

struct Runner::Data {
  Model model;
  std::shared_ptr<Session> session;
  DeviceInfo device;
  int subgraph = 0;
  std::vector<TensorSpec> input_specs = {};
  std::vector<TensorSpec> output_specs = {};
  /// Whether `prepare` must reset the variable tensors.
  bool has_pending_reset = false;

  // For the current input shapes; null and empty until `prepare`.
  std::shared_ptr<Instance> instance = {};
  std::vector<Tensor> inputs = {};
  std::vector<Tensor> outputs = {};
  std::vector<const void*> input_pointers = {};
  std::vector<void*> output_pointers = {};
};

}  // namespace tflare
