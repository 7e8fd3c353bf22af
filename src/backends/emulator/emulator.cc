#include "backends/emulator/emulator.h"

#include <algorithm>

#include "backends/commands.h"
#include "backends/emulator/machine.h"
#include "base/error.h"
#include "ir/dump.h"
#include "ir/legalize/legalize.h"
#include "ir/verify.h"

namespace tflare::emulator {
namespace {

struct InterpretedProgram final : Program {
  explicit InterpretedProgram(Kernel legalized) : kernel(std::move(legalized)), tape(make_tape(kernel)) {}
  Kernel kernel;
  Tape tape;
};

/// Such a target also gets CUDA's ways of moving inputs and outputs, and the others keep the plain ones.
bool imitates_cuda(const Target& target) { return target.dependent_launch; }

struct MappedMemory final : HostBuffer {
  explicit MappedMemory(int64_t size) : memory(get_padded_size(size)) { std::ranges::fill(memory.written, 1); }
  std::span<std::byte> bytes() override { return memory.bytes; }
  Buffer* get_mapped_buffer() override { return &memory; }
  Memory memory;
};

Memory& get_memory(const BufferRange& range) {
  auto& memory = static_cast<Memory&>(*range.buffer);
  TFLARE_CHECK(range.offset >= 0 && range.bytes >= 0 && range.offset + range.bytes <= memory.bytes.size());
  return memory;
}

class EmulatorQueue final : public Queue {
 public:
  explicit EmulatorQueue(const Target& target) : target_(target) {}

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    return std::make_unique<CommandList>(commands);
  }

  void submit(Recording& recording) override {
    int launches = 0;
    for (const Command& entry : static_cast<CommandList&>(recording).commands) {
      std::visit(Overloaded{[&](const command::Dispatch& c) { dispatch(c, launches++); },
                            [&](const command::Upload& c) { write(c.to, c.from->bytes().data()); },
                            [&](const command::Download& c) { read(c.from, c.to->bytes().data()); },
                            [&](const command::Copy& c) { copy(c.from, c.to); }},
                 entry);
    }
  }

  void wait() override {}
  bool has_async_writes() const override { return imitates_cuda(target_); }

  void write(const BufferRange& to, const std::byte* from) override {
    Memory& memory = get_memory(to);
    std::copy_n(from, to.bytes, memory.bytes.begin() + to.offset);
    // The padding at a buffer's end may be read with the last elements.
    const int64_t end = to.offset + to.bytes;
    const int64_t padded = round_up(end, kBufferPadding);
    std::fill(memory.written.begin() + to.offset,
              memory.written.begin() + (padded == memory.bytes.size() ? padded : end), 1);
  }

  void read(const BufferRange& from, std::byte* to) override {
    std::copy_n(get_memory(from).bytes.begin() + from.offset, from.bytes, to);
  }

 private:
  static void copy(const BufferRange& from, const BufferRange& to) {
    TFLARE_CHECK(from.bytes <= to.bytes);
    std::copy_n(get_memory(from).bytes.begin() + from.offset, from.bytes, get_memory(to).bytes.begin() + to.offset);
    std::copy_n(get_memory(from).written.begin() + from.offset, from.bytes, get_memory(to).written.begin() + to.offset);
  }

  void dispatch(const command::Dispatch& dispatch, int index) const {
    const auto& program = static_cast<const InterpretedProgram&>(*dispatch.program);
    try {
      TFLARE_CHECK(dispatch.bindings.size() == program.kernel.bindings.size());
      for (const BufferRange& range : dispatch.bindings) {
        get_memory(range);
        TFLARE_CHECK(range.offset % target_.binding_alignment == 0 && range.bytes <= target_.max_binding_bytes);
      }
      launch(program.kernel, program.tape, target_, dispatch.bindings);
    } catch (const Error& error) {
      fail(error.kind(), "emulator, launch {}: {}", index, error.what());
    }
  }

  const Target& target_;
};

class Emulator final : public Device {
 public:
  explicit Emulator(Target target) : target_(std::move(target)) {}

  const Target& get_target() const override { return target_; }
  std::string get_source(const Kernel& kernel) const override { return to_string(prepare(kernel)); }

  std::vector<std::shared_ptr<const Program>> compile(std::span<const Kernel> kernels) override {
    std::vector<std::shared_ptr<const Program>> programs;
    for (const Kernel& kernel : kernels) programs.push_back(std::make_shared<InterpretedProgram>(prepare(kernel)));
    return programs;
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override { return std::make_unique<Memory>(get_padded_size(bytes)); }
  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override { return std::make_unique<MappedMemory>(bytes); }
  bool maps_host_memory() const override { return imitates_cuda(target_); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<EmulatorQueue>(target_); }

 private:
  Kernel prepare(const Kernel& kernel) const {
    verify(kernel, target_);
    // A widened load also reads its neighbours' bytes, which would look like a race.
    Target exact = target_;
    exact.narrow_access = true;
    return legalize(kernel, exact);
  }

  Target target_;
};

}  // namespace
}  // namespace tflare::emulator

namespace tflare {

std::shared_ptr<Device> make_emulator(Target target) { return std::make_shared<emulator::Emulator>(std::move(target)); }

}  // namespace tflare
