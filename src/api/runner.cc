#include <algorithm>
#include <utility>

#include "api/runner_data.h"
#include "base/error.h"
#include "session/stored_options.h"

namespace tflare {
namespace {

std::unique_ptr<Runner::Data> create_runner_data(const Model& model, std::shared_ptr<Session> session,
                                                 const std::string& key) {
  const DeviceEntry& entry = session->device();
  return std::make_unique<Runner::Data>(Runner::Data{.model = model,
                                                     .session = std::move(session),
                                                     .device = {entry.backend, entry.index, entry.name, entry.is_gpu},
                                                     .subgraph = model.data()->get_subgraph(key),
                                                     .input_specs = model.inputs(key),
                                                     .output_specs = model.outputs(key)});
}

std::shared_ptr<Session> create_session(const Model& model, const Options& requested) {
  const Options options = inherit_stored_options(requested, *model.data());
  return Session::create(model.data(), options, open_device(options, *model.data()));
}

size_t validate_index(size_t index, size_t count, std::string_view io_kind) {
  if (index >= count)
    fail(ErrorKind::kInvalidArgument, "{} index {} is out of range: the model has {} {}(s)", io_kind, index, count,
         io_kind);
  return index;
}

template <typename Pointer>
void check_pointers(std::span<Pointer> pointers, const std::vector<Tensor>& tensors, std::string_view io_kind) {
  if (pointers.size() != tensors.size()) {
    fail(ErrorKind::kInvalidArgument, "got {} {}s, but the model has {}", pointers.size(), io_kind, tensors.size());
  }
  for (size_t i = 0; i < pointers.size(); ++i) {
    if (pointers[i] == nullptr && !tensors[i].bytes().empty()) {
      fail(ErrorKind::kInvalidArgument, "{} '{}' is a null pointer", io_kind, tensors[i].name());
    }
  }
}

}  // namespace

Runner::Runner(const Model& model) : Runner(model, model.options()) {}
Runner::Runner(const Model& model, const Options& options)
    : data_(create_runner_data(model, create_session(model, options), "")) {}
Runner::Runner(std::unique_ptr<Data> data) : data_(std::move(data)) {}
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;
Runner::~Runner() = default;

Runner Runner::signature(const std::string& key) const {
  return Runner(create_runner_data(data_->model, data_->session, key));
}
const DeviceInfo& Runner::device() const { return data_->device; }

void Runner::resize(size_t input, const Shape& shape) {
  Shape& current = data_->input_specs[validate_index(input, data_->input_specs.size(), "input")].shape;
  if (current == shape) return;
  current = validate_shape(shape);
  data_->instance = nullptr;
  reset_variable_tensors();
}

void Runner::prepare() {
  Data& data = *data_;
  if (data.instance) return;
  const std::shared_ptr<Instance> instance = data.session->get_instance(data.subgraph, get_shapes(data.input_specs));

  const std::vector<Tensor> previous_inputs = std::exchange(data.inputs, {});
  data.outputs.clear();
  data.input_pointers.clear();
  data.output_pointers.clear();
  for (size_t i = 0; i < data.input_specs.size(); ++i) {
    std::byte* pinned = instance->executable().get_pinned_input(i).data();
    data.inputs.emplace_back(data.input_specs[i], std::shared_ptr<std::byte>(instance, pinned));
    data.input_pointers.push_back(pinned);
    if (i >= previous_inputs.size() || previous_inputs[i].shape() != data.input_specs[i].shape) continue;
    const std::span<std::byte> previous = previous_inputs[i].bytes();
    if (previous.data() != pinned) std::ranges::copy(previous, pinned);
  }
  for (size_t i = 0; i < data.output_specs.size(); ++i) {
    const std::span<std::byte> pinned = instance->executable().get_pinned_output(i);
    data.output_specs[i].shape = instance->output_shapes()[i];
    data.outputs.emplace_back(data.output_specs[i], std::shared_ptr<std::byte>(instance, pinned.data()));
    data.output_pointers.push_back(pinned.data());
    TFLARE_CHECK(data.outputs.back().bytes().size() == pinned.size());
  }
  data.instance = instance;
  if (std::exchange(data.has_pending_reset, false)) instance->reset_variable_tensors();
}

const std::vector<Tensor>& Runner::inputs() {
  prepare();
  return data_->inputs;
}

const std::vector<Tensor>& Runner::outputs() {
  prepare();
  return data_->outputs;
}

const Tensor& Runner::input(size_t index) {
  return inputs()[validate_index(index, data_->input_specs.size(), "input")];
}
const Tensor& Runner::output(size_t index) {
  return outputs()[validate_index(index, data_->output_specs.size(), "output")];
}
const Tensor& Runner::input(std::string_view name) { return input(find_tensor(data_->input_specs, name, "input")); }
const Tensor& Runner::output(std::string_view name) { return output(find_tensor(data_->output_specs, name, "output")); }

void Runner::run() {
  prepare();
  data_->session->run(*data_->instance, data_->input_pointers, data_->output_pointers);
}

void Runner::run(std::span<const void* const> inputs, std::span<void* const> outputs) {
  prepare();
  check_pointers(inputs, data_->inputs, "input");
  check_pointers(outputs, data_->outputs, "output");
  data_->session->run(*data_->instance, inputs, outputs);
}

void Runner::reset() { data_->session->reset(); }

void Runner::reset_variable_tensors() {
  if (data_->instance) {
    data_->instance->reset_variable_tensors();
  } else {
    data_->has_pending_reset = true;
  }
}

}  // namespace tflare
