#include "backends/matrix_probe.h"

#include <random>

#include "backends/emulator/emulator.h"
#include "base/error.h"
#include "ir/builder.h"

namespace tflare {
namespace {

/// Each lane has a vector of a, of b and of c, and d replaces c.
constexpr int kLaneWords = 12;

std::vector<uint32_t> run_kernel(Device& device, const Kernel& kernel, std::vector<uint32_t> words) {
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(words));
  const auto programs = device.compile({&kernel, 1});
  const std::unique_ptr<Buffer> buffer = device.allocate(std::ssize(bytes));
  const BufferRange range = {buffer.get(), 0, std::ssize(bytes)};
  const std::unique_ptr<Queue> queue = device.make_queue();
  const Command dispatch = command::Dispatch{programs[0].get(), {range}};
  const std::unique_ptr<Recording> recording = queue->record({&dispatch, 1});
  queue->write(range, bytes.data());
  queue->submit(*recording);
  queue->read(range, bytes.data());
  return words;
}

}  // namespace

Kernel build_mma_probe_kernel(const Target& target, const MmaAtom& atom) {
  KernelBuilder builder(target, 1, atom.subgroup_size);
  const int memory = builder.bind(Access::kWrite);
  const auto get_vector_address = [&](int index) {
    return Address{memory, builder.thread() * (4 * kLaneWords) + 16 * index};
  };
  const int accumulator_bytes = 4 * atom.c.get_register_count();
  builder.await_launches();
  const KernelBuilder::Words a = builder.load(get_vector_address(0), 4 * atom.a.get_register_count());
  const KernelBuilder::Words b = builder.load(get_vector_address(1), 4 * atom.b.get_register_count());
  std::vector<Expr> sums = builder.load(get_vector_address(2), accumulator_bytes);
  for (Expr& sum : sums) sum = cast(atom.get_accumulator_type(), sum >> 24);
  sums = builder.mma(atom, a, b, sums);
  for (Expr& sum : sums) sum = bitcast(DataType::kU32, sum);
  builder.store(get_vector_address(2), accumulator_bytes, sums);
  return std::move(builder).finish();
}

bool verify_mma_fragment_layout(Device& device, const MmaAtom& atom) {
  // The fp16 operands are small integers, so that no sum is rounded.
  // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp)
  std::minstd_rand random;
  const auto make_random_fp16 = [&]() -> uint32_t { return float_to_half(static_cast<float>(random() % 31) - 15); };
  std::vector<uint32_t> words(static_cast<size_t>(atom.subgroup_size) * kLaneWords);
  for (uint32_t& random_word : words) {
    random_word = make_random_fp16() << 16;
    random_word |= atom.operand == DataType::kI8 ? random() : make_random_fp16();
  }
  const Kernel kernel = build_mma_probe_kernel(device.get_target(), atom);
  try {
    return run_kernel(device, kernel, words) == run_kernel(*make_emulator(device.get_target()), kernel, words);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    return false;
  }
}

}  // namespace tflare
