#include "tflare/gpu_run.h"

#include <algorithm>

#include "api/runner_data.h"
#include "base/error.h"
#include "session/fork.h"

namespace tflare {
namespace {

bool is_specified(const GpuMemory& memory) { return memory.api != GpuApi::kNone; }

bool is_overlapping(const GpuMemory& a, const GpuMemory& b) {
  if (!is_specified(a) || !is_specified(b) || (a.api != GpuApi::kCuda && a.handle != b.handle)) return false;
  const auto distance = static_cast<int64_t>((b.handle + b.offset) - (a.handle + a.offset));
  return distance < a.bytes && -b.bytes < distance;
}

/// Returns the index of the first output that overlaps an input or an earlier output, or `outputs.size()` if none does.
size_t find_overlapping_output(const std::vector<GpuMemory>& inputs, const std::vector<GpuMemory>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto overlaps_output = [&](const GpuMemory& other) { return is_overlapping(outputs[i], other); };
    if (std::ranges::any_of(inputs, overlaps_output) ||
        std::ranges::any_of(std::span(outputs).first(i), overlaps_output))
      return i;
  }
  return outputs.size();
}

/// Whether kernels can use `range` in place, given `available_bytes` from its start.
bool can_bind_in_place(const Device& device, const BufferRange& range, int64_t available_bytes) {
  return range.offset % device.get_limits().binding_alignment == 0 && available_bytes >= get_padded_size(range.bytes);
}

/// Allocators return the same few addresses repeatedly. Returns the cache entry for these addresses once they have been
/// used often enough to amortize a recording, or else null. CUDA only: other APIs' handles become invalid when their
/// memory is freed.
Instance::AddressSet* find_hot_address_set(Instance& instance, const std::vector<GpuMemory>& inputs,
                                           const std::vector<GpuMemory>& outputs) {
  constexpr size_t kMaxAddressSets = 8;
  constexpr int kUsesBeforeRecording = 16;
  if (find_overlapping_output(inputs, outputs) < outputs.size()) return nullptr;
  std::vector<uint64_t> addresses;
  for (const std::vector<GpuMemory>* ranges : {&inputs, &outputs}) {
    for (const GpuMemory& memory : *ranges) {
      if (memory.api != GpuApi::kCuda) return nullptr;
      addresses.push_back(memory.handle + memory.offset);
    }
  }
  std::list<Instance::AddressSet>& entries = instance.address_sets();
  const auto found = std::ranges::find(entries, addresses, &Instance::AddressSet::addresses);
  if (found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
  } else {
    entries.push_front({std::move(addresses)});
    if (entries.size() > kMaxAddressSets) entries.pop_back();
  }
  Instance::AddressSet& entry = entries.front();
  return entry.recording || ++entry.use_count >= kUsesBeforeRecording ? &entry : nullptr;
}

void check_ranges(const std::vector<GpuMemory>& ranges, const std::vector<Tensor>& tensors, std::string_view io_kind,
                  std::string_view backend) {
  if (ranges.size() != tensors.size()) {
    fail(ErrorKind::kInvalidArgument, "got {} {}s, but the model has {}", ranges.size(), io_kind, tensors.size());
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    const GpuMemory& memory = ranges[i];
    const auto reject = [&](std::string_view reason) {
      fail(ErrorKind::kInvalidArgument, "the memory for {} '{}' {}", io_kind, tensors[i].name(), reason);
    };
    if (!is_specified(memory)) continue;
    if (get_backend_name(memory.api) != backend)
      reject(format("belongs to {}, but the Runner is on {}", get_backend_name(memory.api), backend));
    if (memory.bytes < std::ssize(tensors[i].bytes()))
      reject(format("has {} bytes; expected at least {}", memory.bytes, tensors[i].bytes().size()));
    if (memory.offset < 0) reject(format("has the negative offset {}", memory.offset));
    if (memory.handle == 0 && memory.bytes > 0) reject("is null");
  }
}

}  // namespace

struct GpuRun::Data {
  Data() = default;
  Data(const Data&) = delete;
  Data& operator=(const Data&) = delete;
  ~Data() {
    try {
      if (is_pending) instance->executable().get_queue().wait();
    } catch (const Error&) {
      return;  // The device is lost or the application's context is not current, so waiting is impossible.
    }
  }

  /// Returns, for each tensor, the range that kernels bind, or a null buffer for the executable's own. For the latter,
  /// appends to `copies` the copy between the application's memory and that buffer.
  std::vector<BufferRange> bind_tensors(const std::vector<GpuMemory>& ranges, const std::vector<Tensor>& tensors,
                                        Slice::Space space, std::vector<Command>& copies) {
    const Executable& executable = instance->executable();
    std::vector<BufferRange> bindings(ranges.size());
    for (int i = 0; i < std::ssize(ranges); ++i) {
      const int64_t bytes = std::ssize(tensors[i].bytes());
      if (!is_specified(ranges[i]) || bytes == 0) continue;
      const auto& [buffer, offset] = borrowed.emplace_back(executable.get_device().borrow(ranges[i]));
      const BufferRange external = {buffer.get(), offset, bytes};
      const BufferRange internal = executable.get_range({space, i, 0, bytes});
      if (can_bind_in_place(executable.get_device(), external, ranges[i].bytes)) {
        bindings[i] = external;
      } else {
        copies.emplace_back(space == Slice::Space::kInput ? command::Copy{external, internal}
                                                          : command::Copy{internal, external});
      }
    }
    return bindings;
  }

  /// Records the run for the instance's current executable.
  void record() {
    std::vector<Command> commands =
        instance->executable().make_commands(has_upload, has_download, bound_inputs, bound_outputs);
    // The upload comes first, as it overwrites the buffers of all inputs.
    commands.insert_range(commands.begin() + (has_upload ? 1 : 0), input_copies);
    commands.append_range(output_copies);
    if (is_pending) instance->executable().get_queue().wait();
    recording = instance->executable().get_queue().record(commands);
    recorded_executable = instance->share_executable();
  }

  std::shared_ptr<Session> session;
  std::shared_ptr<Instance> instance;
  std::vector<BorrowedRange> borrowed;
  std::vector<BufferRange> bound_inputs;
  std::vector<BufferRange> bound_outputs;
  std::vector<Command> input_copies;
  std::vector<Command> output_copies;
  bool has_upload = false;
  bool has_download = false;
  std::shared_ptr<Executable> recorded_executable;
  std::unique_ptr<Recording> recording;
  bool is_pending = false;
};

GpuRun::GpuRun(Runner& runner, const std::vector<GpuMemory>& inputs, const std::vector<GpuMemory>& outputs)
    : data_(make_fork_safe(new Data)) {
  require_drivers();
  check_ranges(inputs, runner.inputs(), "input", runner.device().backend);
  check_ranges(outputs, runner.outputs(), "output", runner.device().backend);
  if (const size_t i = find_overlapping_output(inputs, outputs); i < outputs.size()) {
    fail(ErrorKind::kInvalidArgument, "the memory for output '{}' overlaps another tensor's", runner.output(i).name());
  }
  Data& data = *data_;
  data.session = runner.data().session;
  data.instance = runner.data().instance;
  if (data.instance->has_host_loop()) {
    fail(ErrorKind::kUnsupported, "this model has a host-driven loop, so it cannot be enqueued; use Runner::run");
  }

  data.bound_inputs = data.bind_tensors(inputs, runner.inputs(), Slice::Space::kInput, data.input_copies);
  data.bound_outputs = data.bind_tensors(outputs, runner.outputs(), Slice::Space::kOutput, data.output_copies);
  data.has_upload = !std::ranges::all_of(inputs, is_specified);
  data.has_download = !std::ranges::all_of(outputs, is_specified);
  data.record();
}

GpuRun::GpuRun(GpuRun&&) noexcept = default;
GpuRun& GpuRun::operator=(GpuRun&&) noexcept = default;
GpuRun::~GpuRun() = default;

void GpuRun::enqueue() {
  data_->session->initialize_state(*data_->instance);
  // An application that synchronizes with its own API never calls `wait`.
  if (data_->instance->executable().has_failed()) wait();
  if (data_->recorded_executable != data_->instance->share_executable()) data_->record();
  data_->is_pending = true;
  data_->instance->executable().get_queue().submit(*data_->recording);
}

void GpuRun::wait() {
  require_drivers();
  const bool has_succeeded = data_->instance->executable().wait(false);
  data_->is_pending = false;
  if (has_succeeded) return;
  data_->session->handle_failure(*data_->instance, data_->bound_inputs);
  fail(ErrorKind::kOverflow,
       "a run overflowed in fp16, so its outputs and those of later runs are invalid, and none of them updated the "
       "model's variables; the overflowing ops now run in fp32, so enqueue those runs again");
}

int GpuRun::copies() const { return static_cast<int>(data_->input_copies.size() + data_->output_copies.size()); }
int GpuRun::alignment(const Runner& runner) { return runner.data().session->get_limits().binding_alignment; }

void run_on_gpu_memory(Runner& runner, const std::vector<GpuMemory>& inputs, const std::vector<GpuMemory>& outputs) {
  require_drivers();
  runner.prepare();
  Instance& instance = *runner.data().instance;
  std::vector<BorrowedRange> borrowed;
  const auto borrow_ranges = [&](const std::vector<GpuMemory>& ranges, const std::vector<Tensor>& tensors,
                                 const char* io_kind) {
    check_ranges(ranges, tensors, io_kind, runner.device().backend);
    std::vector<BufferRange> bindings(ranges.size());
    for (size_t i = 0; i < ranges.size(); ++i) {
      if (!is_specified(ranges[i]))
        fail(ErrorKind::kInvalidArgument, "{} '{}' has no memory", io_kind, tensors[i].name());
      if (tensors[i].bytes().empty()) continue;
      const auto& [buffer, offset] = borrowed.emplace_back(instance.executable().get_device().borrow(ranges[i]));
      bindings[i] = {buffer.get(), offset, std::ssize(tensors[i].bytes())};
    }
    return bindings;
  };
  std::vector<BufferRange> input_ranges = borrow_ranges(inputs, runner.inputs(), "input");
  std::vector<BufferRange> output_ranges = borrow_ranges(outputs, runner.outputs(), "output");
  Instance::AddressSet* const entry = find_hot_address_set(instance, inputs, outputs);
  // A recorded copy could become invalid with the memory that it was recorded for, so ranges that cannot be bound in
  // place are still copied on every call.
  const auto take_in_place = [&](std::vector<BufferRange>& ranges) {
    std::vector<BufferRange> in_place(entry != nullptr ? ranges.size() : 0);
    for (size_t i = 0; i < in_place.size(); ++i) {
      if (can_bind_in_place(instance.executable().get_device(), ranges[i], ranges[i].bytes))
        std::swap(ranges[i], in_place[i]);
    }
    return in_place;
  };
  const std::vector<BufferRange> bound_inputs = take_in_place(input_ranges);
  const std::vector<BufferRange> bound_outputs = take_in_place(output_ranges);
  const auto get_recording = [&] -> Recording& {
    Executable& executable = instance.executable();
    if (entry == nullptr) return executable.get_device_recording();
    if (!entry->recording) {
      entry->recording =
          executable.get_queue().record(executable.make_commands(false, false, bound_inputs, bound_outputs));
      // Empty if an overflow in this call has discarded the recording that this call created.
      if (!borrowed.empty()) entry->borrowed = std::exchange(borrowed, {});
    }
    return *entry->recording;
  };
  runner.data().session->run(instance, get_recording, input_ranges, output_ranges, bound_inputs);
}

}  // namespace tflare
