#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tflare/model.h"
#include "tflare/options.h"
#include "tflare/tensor.h"

#pragma GCC visibility push(default)
namespace tflare {

struct DeviceInfo {
  std::string backend;
  int index = 0;
  std::string name;
  /// False for a driver that runs on the CPU.
  bool is_gpu = false;
};

/// A model on a device. One thread uses it at a time; give each further thread its own Runner of the same Model.
///
///     Runner runner(Model("model.tflite"));
///     std::ranges::copy(pixels, runner.input(0).elements<float>().begin());
///     runner.run();
///     std::span<float> scores = runner.output(0).elements<float>();
class Runner {
 public:
  /// Opens the device. The model is compiled when it is first needed, or by `prepare`.
  Runner(const Model& model, const Options& options);
  /// With `model.options()`.
  explicit Runner(const Model& model);
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  /// A Runner for one of the model's signatures. It shares this one's state, so one thread uses the two at a time.
  Runner signature(const std::string& key) const;
  const DeviceInfo& device() const;

  /// Changes an input's shape. Recently used shapes cost only a lookup; others are compiled.
  /// As in LiteRT, a change of shape resets the graph's variable tensors, but not resource variables.
  void resize(size_t input, const Shape& shape);
  /// Compiles the model for the current input shapes, unless it is already compiled.
  void prepare();

  /// The Runner's own tensors, in pinned memory, which the device reads and writes with no further copy. Each set of
  /// input shapes has its own, so call these again after a resize. An input whose shape is unchanged keeps its value.
  const std::vector<Tensor>& inputs();
  const std::vector<Tensor>& outputs();
  const Tensor& input(size_t index);
  const Tensor& output(size_t index);
  /// By name or alias.
  const Tensor& input(std::string_view name);
  const Tensor& output(std::string_view name);

  /// Runs on the Runner's own tensors, and returns when the outputs are ready.
  void run();
  /// Runs on the caller's memory, with one pointer for each input and output, to as many bytes as that tensor has. The
  /// Runner's own tensors may be overwritten.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs);

  /// Resets all state to its initial values: resource variables, and the variable tensors of every signature.
  void reset();
  /// Resets only this graph's variable tensors.
  void reset_variable_tensors();

  /// Internal to tflare.
  struct Data;
  Data& data() const { return *data_; }

 private:
  explicit Runner(std::unique_ptr<Data> data);

  std::unique_ptr<Data> data_;
};

}  // namespace tflare
#pragma GCC visibility pop
