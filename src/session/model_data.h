#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "cache/compiled_file.h"
#include "graph/state.h"
#include "runtime/constants.h"
#include "tflare/model.h"
#include "tflite/reader/model.h"

namespace tflare {

struct Model::Data {
  /// The whole file, including appended data. Empty for a graph that comes from a delegate's host.
  Bytes file = {};
  tflite::Model view = {};
  mutable ConstantPool constants = {};
  /// From a .tflare file. `file` is then the embedded model.
  Precision precision = Precision::kFp32;
  std::vector<StoredOption> stored_options = {};
  std::vector<CompiledPlan> compiled_plans = {};

  /// From Model::tie_state. `view` lacks the tied inputs and outputs. In `untied_view` they are each subgraph's last,
  /// in the order of its `tied_states`.
  std::optional<tflite::Model> untied_view = {};
  std::map<int, std::vector<State>> tied_states = {};

  /// Returns the index of the subgraph that a signature runs. An empty key selects subgraph 0.
  int get_subgraph(const std::string& signature) const;
  /// Computed at first use.
  const Hash& get_file_hash() const;

 private:
  mutable std::once_flag hashed_;
  mutable Hash file_hash_;
};

/// Returns `shape`. Throws kInvalidArgument if an extent is negative.
const Shape& validate_shape(const Shape& shape);

std::vector<Shape> get_shapes(const std::vector<TensorSpec>& specs);
std::vector<Shape> get_shapes(const std::vector<Tensor>& tensors);

/// Returns the index of the tensor with this name or alias. `io_kind` is "input" or "output", for the error message.
size_t find_tensor(const std::vector<TensorSpec>& specs, std::string_view name, std::string_view io_kind);

}  // namespace tflare
