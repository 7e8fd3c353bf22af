#include "session/session.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"
#include "cache/keys.h"
#include "session/fork.h"
#include "tflite/lowering/state_keys.h"

namespace tflare {
namespace {

/// The iteration limit of one run, which turns an infinite loop in a model into an error.
constexpr int kMaxIterations = 1 << 20;

bool reads_input(const Plan& plan, size_t input) {
  return std::ranges::any_of(plan.launches, [&](const Launch& launch) {
    return std::ranges::any_of(launch.bindings, [&](const Slice& slice) {
      return slice.space == Slice::Space::kInput && slice.buffer == input;
    });
  });
}

}  // namespace

OpenDevice open_device(const Options& options) {
  require_drivers();
  record_driver_use();
  if (options.queue.api == GpuApi::kNone) {
    return open_device(options.backend, options.device, options.target, options.storage);
  }
  if (const std::string_view name = get_backend_name(options.queue.api);
      options.backend != "auto" && options.backend != name) {
    fail(ErrorKind::kInvalidArgument, "option backend is {}, but the queue belongs to {}", options.backend, name);
  }
  return adopt_queue(options.queue, options.target, options.storage);
}

OpenDevice open_device(const Options& options, const Model::Data& model) {
  for (const CompiledPlan& plan : model.compiled_plans) {
    if (options.backend != "auto" || options.queue.api != GpuApi::kNone) break;
    Options backend_options = options;
    backend_options.backend = plan.backend;
    try {
      if (OpenDevice opened = open_device(backend_options); compute_device_key(*opened.device) == plan.device)
        return opened;
    } catch (const Error&) {
      continue;  // That back end is unavailable.
    }
  }
  return open_device(options);
}

std::shared_ptr<Session> Session::create(std::shared_ptr<const Model::Data> model, Options options, OpenDevice device,
                                         Variables variables) {
  return make_fork_safe(new Session(std::move(model), std::move(options), std::move(device), variables));
}

Session::Session(std::shared_ptr<const Model::Data> model, Options options, OpenDevice device, Variables variables)
    : model_(std::move(model)),
      options_(std::move(options)),
      device_(std::move(device)),
      variables_(variables),
      queue_(device_.device->make_queue()) {
  if (options_.max_plans < 1) {
    fail(ErrorKind::kInvalidArgument, "max_plans must be at least 1, not {}", options_.max_plans);
  }
}

std::shared_ptr<Instance> Session::get_instance(int subgraph, const std::vector<Shape>& input_shapes) {
  std::list<std::shared_ptr<Instance>>& recent = instances_[subgraph];
  const auto found = std::ranges::find(recent, input_shapes, &Instance::input_shapes);
  if (found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
  } else {
    // The oldest is evicted only afterwards, so that the new instance reuses its weights on the device.
    recent.push_front(create_instance(subgraph, input_shapes));
    if (std::ssize(recent) > options_.max_plans) recent.pop_back();
  }
  return recent.front();
}

std::shared_ptr<Instance> Session::create_instance(int subgraph, const std::vector<Shape>& input_shapes) {
  require_drivers();
  std::shared_ptr<Instance> instance = make_fork_safe(new Instance);
  instance->subgraph_ = subgraph;
  instance->input_shapes_ = input_shapes;
  LoadedPlan loaded = load(*instance, false);
  const Interface& interface = loaded.interface;
  instance->output_shapes_ = interface.output_shapes;
  for (size_t i = 0; i < interface.caller_state_count; ++i)
    instance->caller_variables_.push_back(interface.states[i].tensor);
  instance->has_host_loop_ = interface.repeats;
  instance->outputs_.resize(interface.get_host_output_count());
  attach_plan(*instance, std::move(loaded));
  return instance;
}

LoadedPlan Session::load(Instance& instance, bool diagnoses_overflow) {
  Options options = options_;
  for (const Overflow& overflow : overflows_[instance.subgraph_]) options.fp32_ops.push_back(overflow.op);
  if (diagnoses_overflow) options.tuning = Tuning::kNone;
  const auto get_sharing = [&](const Interface& interface) {
    SharedResources sharing = create_sharing(interface, instance);
    if (instance.executable_ && !diagnoses_overflow) sharing.io = instance.executable_->get_io_buffers();
    return sharing;
  };
  return load_plan({.model = *model_,
                    .options = options,
                    .device = device_.device,
                    .subgraph = instance.subgraph_,
                    .input_shapes = instance.input_shapes_,
                    .variables = variables_,
                    .share = get_sharing,
                    .diagnoses_overflow = diagnoses_overflow});
}

void Session::attach_plan(Instance& instance, LoadedPlan loaded) {
  for (Instance::AddressSet& address_set : instance.address_sets_) address_set.recording = nullptr;
  instance.executable_ = std::move(loaded.executable);
  instance.known_overflow_count_ = overflows_[instance.subgraph_].size();
  instance.origin_ = loaded.origin;
  instance.tuning_ = loaded.tuning;
  instance.executable_->get_host_recording();
  retain_recent_programs(*device_.device, instance.executable_->get_programs());
  ++compilation_count_;
}

SharedResources Session::create_sharing(const Interface& interface, Instance& instance) {
  SharedResources sharing{.queue = queue_, .constants = &model_->constants};
  instance.states_.clear();
  auto input = static_cast<int>(instance.input_shapes_.size() + interface.caller_state_count);
  auto output = static_cast<int>(interface.get_host_output_count());
  for (const State& state : std::span(interface.states).subspan(interface.caller_state_count)) {
    std::weak_ptr<Buffer>& cached_buffer =
        state_buffers_[format("{} {} {}", get_name(state.type.element), to_string(state.type.shape), state.key)];
    std::shared_ptr<Buffer> buffer = cached_buffer.lock();
    const int64_t bytes =
        state.initial.empty() ? get_byte_size(state.type.element, state.type.shape) : std::ssize(state.initial);
    if (!buffer) cached_buffer = buffer = device_.device->allocate(get_padded_size(bytes));
    sharing.state.push_back({buffer, input++, output++});
    instance.states_.push_back({&live_state_[state.key], buffer, bytes, state.initial, state.tensor >= 0});
  }
  std::erase_if(state_buffers_, [](const auto& entry) { return entry.second.expired(); });
  return sharing;
}

void Session::initialize_state(Instance& instance) {
  require_drivers();
  for (const Instance::State& state : instance.states_) {
    if (*state.live == state.buffer) continue;
    // The states are the plan's last inputs.
    const Plan& plan = instance.executable_->get_plan();
    if (*state.live &&
        reads_input(plan, plan.inputs.size() - instance.states_.size() + (&state - instance.states_.data()))) {
      fail(ErrorKind::kUnsupported,
           "a resource variable is read with a shape or type other than that of its last assignment");
    }
    const std::vector<std::byte> zeros(state.initial.empty() ? state.bytes : 0);
    write_padded(*queue_, *state.buffer, 0, state.initial.empty() ? zeros : state.initial.span());
    *state.live = state.buffer;
  }
}

void Session::run(Instance& instance, std::span<const void* const> inputs, std::span<void* const> outputs) {
  initialize_state(instance);
  const auto run_iteration = [&](std::span<void* const> iteration_outputs) {
    while (!instance.executable_->run(inputs, iteration_outputs)) handle_failure(instance);
  };
  if (!instance.has_host_loop_) return run_iteration(outputs);
  uint8_t continue_flag = 1;
  std::ranges::copy(outputs, instance.outputs_.begin());
  instance.outputs_.back() = &continue_flag;
  run_loop([&] {
    run_iteration(instance.outputs_);
    return continue_flag != 0;
  });
}

void Session::run(Instance& instance, const std::function<Recording&()>& get_recording,
                  std::span<const BufferRange> inputs, std::span<const BufferRange> outputs,
                  std::span<const BufferRange> bound_inputs) {
  initialize_state(instance);
  const auto get_internal_range = [&](Slice::Space space, size_t i, int64_t bytes) {
    return instance.executable_->get_range({space, static_cast<int>(i), 0, bytes});
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].bytes > 0)
      queue_->submit_copy({inputs[i], get_internal_range(Slice::Space::kInput, i, inputs[i].bytes)});
  }
  run_loop([&] {
    queue_->submit(get_recording());
    std::byte continue_flag{};
    if (instance.has_host_loop_)
      queue_->read(get_internal_range(Slice::Space::kOutput, outputs.size(), 1), &continue_flag);
    for (size_t i = 0; i < outputs.size() && continue_flag == std::byte{}; ++i) {
      if (outputs[i].bytes > 0)
        queue_->submit_copy({get_internal_range(Slice::Space::kOutput, i, outputs[i].bytes), outputs[i]});
    }
    if (instance.executable_->wait(false)) return continue_flag != std::byte{};
    handle_failure(instance, bound_inputs);
    return true;
  });
}

void Session::run_loop(const std::function<bool()>& run_iteration) {
  try {
    for (int count = 0; count < kMaxIterations; ++count) {
      if (!run_iteration()) return;
      if (options_.check_interrupt) options_.check_interrupt();
    }
    fail(ErrorKind::kUnsupported, "a loop in the model did not terminate within {} iterations", kMaxIterations);
  } catch (...) {
    // Only the last iteration assigns variables, so discarding the loop state rolls back the run.
    for (auto& [key, buffer] : live_state_) {
      if (key.starts_with(tflite::kLoopStateKeyPrefix)) buffer = nullptr;
    }
    throw;
  }
}

void Instance::reset_variable_tensors() {
  for (const State& state : states_) {
    if (state.is_variable_tensor) *state.live = nullptr;
  }
}

void Session::reset() {
  for (auto& [key, buffer] : live_state_) buffer = nullptr;
}

}  // namespace tflare
