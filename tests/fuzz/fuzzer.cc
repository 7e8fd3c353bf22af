// libFuzzer's entry point for each of tflare's parsers; TFLARE_FUZZ_TARGET selects one. An invalid file may cause any
// Error except kInternal, which is what the emulator throws for an out-of-bounds access.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <random>

#include "api/runner_data.h"
#include "base/archive.h"
#include "base/bulk.h"
#include "cache/keys.h"
#include "cli/formats/metadata.h"
#include "cli/formats/npy.h"
#include "cli/formats/settings_file.h"
#include "cli/formats/wav.h"
#include "generate/container.h"
#include "plan/serialization.h"
#include "tflite/lowering/lower.h"

// A file may request gigabytes, which the sanitizer would abort on. A real allocator throws.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* operator new(size_t size) {
  constexpr size_t kMaxAllocationBytes = size_t{1} << 25;
  if (size > kMaxAllocationBytes) throw std::bad_alloc();
  return std::malloc(size);
}
void* operator new[](size_t size) { return operator new(size); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

namespace tflare {
namespace {

using File = std::vector<std::byte>;

/// Unrolling time is proportional to the sequence length. That is not a bug, but it reduces fuzzing throughput.
bool has_long_sequence(const tflite::Model& model) {
  for (const tflite::Subgraph& subgraph : model.subgraphs) {
    for (const tflite::Operator& op : subgraph.operators) {
      const std::string op_name = get_name(op.code);
      if ((!op_name.ends_with("LSTM") && !op_name.ends_with("RNN")) || op.inputs.empty() || op.inputs[0] < 0) continue;
      if (std::ranges::any_of(subgraph.tensors[op.inputs[0]].shape, [](int64_t n) { return n > 32 && n <= 1 << 14; }))
        return true;
    }
  }
  return false;
}

/// Planning is a hundred times slower, so this covers more lowering paths than `fuzz_model`.
void fuzz_lowering(File file) {
  const Model model(file);
  const tflite::Model& view = model.data()->view;
  if (has_long_sequence(view)) return;
  for (int subgraph = 0; subgraph < std::ssize(view.subgraphs); ++subgraph) tflite::lower_subgraph(view, subgraph);
  if (!model.inputs().empty()) cli::read_input_metadata(model, "", 0);
  if (!model.outputs().empty()) cli::read_output_metadata(model, "", 0);
}

void fuzz_model(File file) {
  constexpr double kMaxFlops = 1e5;
  constexpr size_t kMaxNodes = 100;
  constexpr std::array kTargets = {"sm_90", "gles31", "adreno", "sm_75"};
  const Model model(file);
  if (has_long_sequence(model.data()->view) ||
      tflite::lower_subgraph(model.data()->view, 0).graph.nodes.size() > kMaxNodes)
    return;
  const Hash file_hash = hash_bytes(file.data(), file.size());
  Runner runner(model, {.backend = "emulator",
                        .precision = file_hash.low % 2 == 0 ? Precision::kFp32 : Precision::kFp16,
                        .target = kTargets.at(file_hash.high % kTargets.size()),
                        .cache = false});
  runner.prepare();
  double flops = 0;
  for (const Launch& launch : runner.data().instance->executable().get_plan().launches)
    flops += launch.flops + launch.bytes;
  if (flops > kMaxFlops || runner.data().instance->has_host_loop()) return;
  for (const Tensor& input : runner.inputs()) {
    const std::byte mask{input.type() == DataType::kBool ? uint8_t{1} : uint8_t{0xFF}};
    for (size_t i = 0; i < input.bytes().size(); ++i) input.bytes()[i] = file[i % file.size()] & mask;
  }
  runner.run();
}

template <typename T>
void overwrite(File& file, size_t offset, const T& value) {
  std::memcpy(&file[offset], &value, sizeof value);
}

/// Recomputes the checksums, so that the mutated bytes reach the parsers.
void fuzz_compiled_model(File file) {
  constexpr size_t kSizeOffset = 8, kChecksumOffset = 16, kChecksummedOffset = 32, kBuildIdOffset = 48,
                   kHeaderBytes = 64, kTrailerBytes = 24;
  if (file.size() >= kHeaderBytes) {
    overwrite(file, kSizeOffset, file.size());
    overwrite(file, kBuildIdOffset, get_build_id());
    overwrite(file, kChecksumOffset, hash_in_parallel(std::span(file).subspan(kChecksummedOffset)));
  }
  for (const CompiledPlan& plan : read_compiled_file(Bytes::from_vector(file)).plans) {
    File saved(plan.saved.span().begin(), plan.saved.span().end());
    if (saved.size() >= kTrailerBytes) {
      const size_t end = saved.size() - kTrailerBytes;
      const size_t size = std::min(load_unaligned<size_t>(&saved[end]), end);
      overwrite(saved, end + sizeof size, hash_values(hash_bytes(&saved[end - size], size), plan.key));
    }
    for (const Constant& constant : read_plan(make_source(Bytes::from_vector(saved)), plan.key).plan.constants) {
      constant.bytes();
    }
  }
}

/// Parses `file` as JSON settings, or as the equivalent flatbuffer.
void fuzz_settings(File file) {
  if (file.empty() || file[0] != std::byte{'{'}) {
    read_settings(tflite::FlatTable::get_root(Bytes::from_vector(file), "the settings")).options();
    return;
  }
  static const int descriptor = memfd_create("settings", 0);
  TFLARE_CHECK(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, file.data(), file.size(), 0) == std::ssize(file));
  cli::read_settings_file(format("/proc/self/fd/{}", descriptor)).options();
}

/// Covers WAV and .npy, the two input formats that tflare decodes itself.
void fuzz_input_file(File file) {
  const Bytes bytes = Bytes::from_vector(std::move(file));
  if (cli::is_wav_file(bytes)) cli::read_wav(bytes);
  const auto type = static_cast<DataType>(bytes.size() % (static_cast<int>(DataType::kF32) + 1));
  if (cli::is_npy_file(bytes) && type != DataType::kI4) cli::read_npy(bytes, {.type = type});
}

void fuzz_container(File file) {
  const Bytes bytes = Bytes::from_vector(std::move(file));
  generate::is_container(bytes);
  const generate::Container container(bytes);
  container.find_tokenizer();
  for (const LanguageModel::Section& section : container.sections()) {
    if (const std::optional<Bytes> model = container.find_model(section.role)) tflite::read_model(*model);
  }
}

}  // namespace
}  // namespace tflare

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(std::byte* data, size_t size, size_t max_size);

/// Inserting or erasing bytes breaks a flatbuffer's offsets, so most mutations overwrite one 32-bit word.
extern "C" size_t LLVMFuzzerCustomMutator(std::byte* data, size_t size, size_t max_size, unsigned seed) {
  using namespace tflare;
  std::minstd_rand random(seed);
  if (!tflite::has_model_identifier({nullptr, {data, size}}) || random() % 3 == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  const auto choose_word = [&] { return data + random() % (size / 4) * 4; };
  std::byte* const word = choose_word();
  const auto old = load_unaligned<uint32_t>(word);
  const uint32_t small = random() % 9;
  const uint32_t power = 1U << random() % 32;
  const std::array numbers = {small, -small,    old + small - 4,
                              power, power - 1, load_unaligned<uint32_t>(choose_word())};
  std::memcpy(word, &numbers.at(random() % numbers.size()), sizeof old);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace tflare;
  static const std::map<std::string, void (*)(File)> targets = {
      {"lowering", fuzz_lowering}, {"model", fuzz_model},      {"compiled", fuzz_compiled_model},
      {"settings", fuzz_settings}, {"input", fuzz_input_file}, {"container", fuzz_container}};
  static const char* target_name = std::getenv("TFLARE_FUZZ_TARGET");
  try {
    targets.at(target_name != nullptr ? target_name : "model")({data, data + size});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): callers report it as out of memory.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
