#include "runtime/executable.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/types.h"

namespace tflare {
namespace {

/// Drops the references to the graph or file from which `constant` is generated.
void release_generators(Constant& constant) {
  for (Constant::Chunk& chunk : constant.chunks) chunk.fill = nullptr;
}

std::vector<std::shared_ptr<const Program>> load_or_compile_programs(Device& device, const Plan& plan) {
  std::vector<std::shared_ptr<const Program>> programs;
  if (!plan.code.empty()) programs = device.load(plan.code);
  if (programs.empty()) programs = device.compile(plan.kernels);
  if (std::ranges::any_of(plan.launches, [&](const Launch& launch) { return launch.kernel >= programs.size(); }) ||
      std::ranges::any_of(plan.commit_kernels, [&](int kernel) { return kernel >= programs.size(); }) ||
      std::max(plan.input_copy_kernel, plan.output_copy_kernel) >= std::ssize(programs)) {
    fail(ErrorKind::kDevice, "the driver rejected the saved machine code");
  }
  return programs;
}

uint32_t read_status_word(std::span<const std::byte> status, size_t index) {
  return load_unaligned<uint32_t>(status.data() + 4 * index);
}

}  // namespace

Executable::Executable(std::shared_ptr<Device> device, Plan plan, SharedResources shared)
    : device_(std::move(device)),
      queue_(shared.queue ? std::move(shared.queue) : device_->make_queue()),
      plan_(std::move(plan)),
      state_(std::move(shared.state)) {
  size_t host_input_count = plan_.inputs.size();
  size_t host_output_count = plan_.outputs.size();
  for (const StateBinding& state : state_) {
    host_input_count -= state.input >= 0 ? 1 : 0;
    host_output_count -= state.output >= 0 ? 1 : 0;
  }
  // Pinning memory and loading code each take about as long as uploading the weights.
  auto io = std::async(std::launch::async, [&] {
    if (shared.io) return shared.io;
    return std::make_shared<IoBuffers>(
        IoBuffer(*device_, std::span(plan_.inputs).first(host_input_count), host_input_count),
        IoBuffer(*device_, plan_.outputs, host_output_count, plan_.get_status_slice().bytes,
                 plan_.has_mapped_status(device_->maps_host_memory())));
  });
  auto programs = std::async(std::launch::async, [this] { return load_or_compile_programs(*device_, plan_); });

  ConstantPool private_pool;
  ConstantPool& pool = shared.constants ? *shared.constants : private_pool;
  constants_ = pool.upload(*device_, *queue_, plan_.constants);
  for (Texture& texture : plan_.textures) {
    const bool is_constant = !texture.contents.chunks.empty();
    textures_.push_back(is_constant ? pool.upload(*device_, texture) : device_->allocate_texture(texture.image, {}));
    if (!is_constant) texture_bytes_ += texture.image.bytes();
    release_generators(texture.contents);
  }
  for (Constant& constant : plan_.constants) release_generators(constant);
  for (const int64_t bytes : plan_.arenas) arenas_.push_back(device_->allocate(get_padded_size(bytes)));

  io_ = io.get();
  if (!shared.io) {
    io_->inputs.clear(*queue_);
    io_->outputs.clear(*queue_);
  }
  for (size_t i = 0; i < host_input_count; ++i) input_ranges_.push_back(io_->inputs.get_range(i));
  input_ranges_.resize(plan_.inputs.size());
  for (const StateBinding& state : state_) {
    if (state.input < 0) continue;
    TFLARE_CHECK(state.input >= host_input_count);
    input_ranges_[state.input] = {state.buffer.get(), 0, get_padded_size(plan_.inputs[state.input])};
  }

  programs_ = programs.get();
  plan_.code = {};
  for (const Launch& launch : plan_.launches) {
    command::Dispatch dispatch{.program = programs_[launch.kernel].get()};
    for (const Slice& slice : launch.bindings) dispatch.bindings.push_back(get_range(slice));
    dispatches_.push_back(std::move(dispatch));
  }
}

int64_t Executable::get_intermediate_bytes() const {
  int64_t bytes = texture_bytes_;
  for (const int64_t arena : plan_.arenas) bytes += get_padded_size(arena);
  for (const StateBinding& state : state_) {
    if (state.input >= 0) bytes += input_ranges_[state.input].bytes;
    if (state.output >= 0) bytes += io_->outputs.get_range(state.output).bytes;
  }
  return bytes;
}

BufferRange Executable::get_range(const Slice& slice) const {
  BufferRange base;
  switch (slice.space) {
    case Slice::Space::kInput: base = input_ranges_[slice.buffer]; break;
    case Slice::Space::kOutput: base = io_->outputs.get_range(slice.buffer); break;
    case Slice::Space::kStatus: base = io_->outputs.get_status_range(); break;
    case Slice::Space::kArena: base.buffer = arenas_[slice.buffer].get(); break;
    case Slice::Space::kTexture: base.buffer = textures_[slice.buffer].get(); break;
    case Slice::Space::kConstant: base = {constants_[slice.buffer].buffer.get(), constants_[slice.buffer].offset};
  }
  return {base.buffer, base.offset + slice.offset, slice.bytes};
}

Recording& Executable::get_recording(bool has_upload, bool has_download) {
  std::unique_ptr<Recording>& recording = recordings_[(has_upload ? 2 : 0) + (has_download ? 1 : 0)];
  if (!recording) recording = queue_->record(make_commands(has_upload, has_download));
  return *recording;
}

std::vector<Command> Executable::bind_launches(std::span<const BufferRange> inputs,
                                               std::span<const BufferRange> outputs) const {
  std::vector<Command> commands;
  for (size_t i = 0; i < dispatches_.size(); ++i) {
    command::Dispatch dispatch = dispatches_[i];
    for (size_t j = 0; j < dispatch.bindings.size(); ++j) {
      const Slice& slice = plan_.launches[i].bindings[j];
      if (slice.space != Slice::Space::kInput && slice.space != Slice::Space::kOutput) continue;
      const std::span<const BufferRange> overrides = slice.space == Slice::Space::kInput ? inputs : outputs;
      if (slice.buffer >= overrides.size() || overrides[slice.buffer].buffer == nullptr) continue;
      dispatch.bindings[j] = {overrides[slice.buffer].buffer, overrides[slice.buffer].offset + slice.offset,
                              slice.bytes};
    }
    commands.emplace_back(std::move(dispatch));
  }
  return commands;
}

std::vector<Command> Executable::make_commands(bool has_upload, bool has_download, std::span<const BufferRange> inputs,
                                               std::span<const BufferRange> outputs) const {
  std::vector<Command> commands;
  if (has_upload && io_->inputs.get_host_count() > 0)
    commands.push_back(io_->inputs.make_upload_command(get_program(plan_.input_copy_kernel)));
  commands.append_range(bind_launches(inputs, outputs));
  auto commit_kernel = plan_.commit_kernels.begin();
  for (const StateBinding& state : state_) {
    if (state.output < 0) continue;
    const BufferRange& from = io_->outputs.get_range(state.output);
    const BufferRange to = {state.buffer.get(), 0, from.bytes};
    if (commit_kernel == plan_.commit_kernels.end()) {
      commands.emplace_back(command::Copy{from, to});
    } else {
      commands.emplace_back(
          command::Dispatch{get_program(*commit_kernel++), {from, to, io_->outputs.get_status_range()}});
    }
  }
  if (has_download && (io_->outputs.get_host_count() > 0 ||
                       (plan_.has_status && !plan_.has_mapped_status(device_->maps_host_memory()))))
    commands.push_back(io_->outputs.make_download_command(get_program(plan_.output_copy_kernel)));
  return commands;
}

bool Executable::wait(bool has_download) {
  if (plan_.has_status && !has_download && !plan_.has_mapped_status(device_->maps_host_memory())) {
    queue_->read(io_->outputs.get_status_range(), io_->outputs.get_pinned_status().data());
  } else {
    queue_->wait();
  }
  return !has_failed();
}

bool Executable::has_failed() const {
  const std::span<const std::byte> status = io_->outputs.get_pinned_status();
  return plan_.has_status &&
         (read_status_word(status, kOverflowStatusWord) | read_status_word(status, kAssertionStatusWord)) != 0;
}

RunFailures Executable::take_failures() {
  if (!plan_.has_status) return {};
  const std::span<std::byte> status = io_->outputs.get_pinned_status();
  RunFailures failures{.has_overflow = read_status_word(status, kOverflowStatusWord) != 0};
  for (size_t i = 0; i < plan_.assertions.size(); ++i) {
    const uint32_t word = read_status_word(status, kFirstAssertionStatusWord + i);
    if (word != 0)
      failures.assertions.push_back({plan_.assertions[i], static_cast<int32_t>(word ^ kAssertionValueMask)});
  }
  std::ranges::fill(status, std::byte{0});
  if (!plan_.has_mapped_status(device_->maps_host_memory()))
    queue_->write(io_->outputs.get_status_range(), status.data());
  return failures;
}

bool Executable::run(std::span<const void* const> inputs, std::span<void* const> outputs) {
  queue_->submit(get_recording(io_->inputs.stage_inputs(*queue_, inputs), true));
  if (!wait(true)) return false;
  io_->outputs.copy_outputs(outputs);
  return true;
}

std::vector<Bytes> Executable::run(const std::vector<Bytes>& inputs) {
  TFLARE_CHECK(inputs.size() == io_->inputs.get_host_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    TFLARE_CHECK(inputs[i].size() == get_pinned_input(i).size());
    std::ranges::copy(inputs[i].span(), get_pinned_input(i).begin());
  }
  queue_->submit(get_host_recording());
  queue_->wait();
  std::vector<Bytes> outputs;
  for (size_t i = 0; i < io_->outputs.get_host_count(); ++i) {
    outputs.push_back(Bytes::from_vector(std::vector(get_pinned_output(i).begin(), get_pinned_output(i).end())));
  }
  return outputs;
}

}  // namespace tflare
