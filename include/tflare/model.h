#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tflare/options.h"
#include "tflare/tensor.h"

#pragma GCC visibility push(default)
namespace tflare {

/// The names or aliases of an output, and of the input that receives its value in the next run.
struct StateTie {
  std::string output;
  std::string input;
};

/// A .tflite model in memory. Immutable and cheap to copy; any number of threads and Runners may share it, and Runners
/// on one device then share its weights.
class Model {
 public:
  /// Reads a .tflite or .tflare file, or one inside a MediaPipe bundle, named as in "bundle.task:member.tflite".
  explicit Model(const std::string& path);
  /// Copies the contents of a .tflite or .tflare file.
  explicit Model(std::span<const std::byte> contents);

  /// The precision that a .tflare file was compiled in; otherwise kFp32.
  Precision precision() const;
  /// The default options, with those that a .tflare file stores. `inherit_stored` is false, so any field can be
  /// changed.
  Options options() const;

  /// The keys of its signatures; there may be none.
  std::vector<std::string> signatures() const;
  /// The inputs and outputs, with the shapes that the file declares. An empty `signature` selects the main graph. The
  /// order is the graph's, as in LiteRT, and may differ from the exporter's: identify tensors by `TensorSpec::alias`.
  std::vector<TensorSpec> inputs(const std::string& signature = "") const;
  std::vector<TensorSpec> outputs(const std::string& signature = "") const;

  /// Returns this model with each tied pair as state, which stays on the device and is no longer an input or an output.
  /// It starts as zeros, like after `Runner::reset`. Signatures that have the same pair share one value.
  Model tie_state(const std::vector<StateTie>& ties) const;

  /// The names and contents of the files appended to the model, such as its labels.
  std::vector<std::string> file_names() const;
  std::string file(const std::string& name) const;

  /// Internal to tflare.
  struct Data;
  explicit Model(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  const std::shared_ptr<const Data>& data() const { return data_; }

 private:
  std::shared_ptr<const Data> data_;
};

}  // namespace tflare
#pragma GCC visibility pop
