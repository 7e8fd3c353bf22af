// Reads a host's subgraph through its context. Most functions are valid only while the host is applying a delegate.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>
#include <vector>

#include "delegate/abi.h"
#include "tflite/reader/model.h"

namespace tflare::delegate {

using OwnedArray = std::unique_ptr<abi::IntArray, void (*)(void*)>;

template <typename Integer>
OwnedArray make_array(const std::vector<Integer>& values) {
  OwnedArray array(static_cast<abi::IntArray*>(std::malloc(sizeof(int) * (1 + values.size()))), std::free);
  if (!array) throw std::bad_alloc();
  array->size = static_cast<int>(values.size());
  std::copy(values.begin(), values.end(), reinterpret_cast<int*>(array.get() + 1));
  return array;
}

template <typename To, typename From>
std::vector<To> to_vector(const abi::Array<From>* array) {
  const std::span<const From> values = abi::get_elements(array);
  return {values.begin(), values.end()};
}

/// Throws, naming the host's function, unless `status` is kOk.
void require_ok(abi::Status status, const char* function);

/// Returns the node indices in execution order.
std::vector<int> get_execution_plan(abi::Context& context);

/// Returns all tensors, and the ops of the execution plan. A context does not expose its inputs and outputs, so those
/// are empty.
/// Constants point into the host's model, which outlives its interpreter.
tflite::Subgraph read_subgraph(abi::Context& context);

/// Calls `visit` on a subgraph of the same interpreter. Returns false if `index` is out of range.
bool visit_subgraph(abi::Context& context, int index, const std::function<void(abi::Context&)>& visit);

bool has_resources(const abi::Context& context);

/// Returns the host's rounding of 8-bit ops without a delegate: fixed point if its XNNPACK has int8 support disabled.
Rounding detect_host_rounding(const abi::Context& context);

}  // namespace tflare::delegate
