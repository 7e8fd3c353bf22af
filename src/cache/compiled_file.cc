#include "cache/compiled_file.h"

#include <array>
#include <bit>

#include "base/archive.h"
#include "base/bulk.h"
#include "cache/keys.h"

namespace tflare {

void visit_fields(auto& archive, Is<CompiledPlan> auto& plan) {
  auto& [key, backend, device, description, saved] = plan;
  archive(key, backend, device, description, saved);
}

void visit_fields(auto& archive, Is<StoredOption> auto& option) {
  auto& [key, value] = option;
  archive(key, value);
}

namespace {

constexpr std::array<char, 8> kMagic = {'\x89', 'T', 'F', 'L', 'A', 'R', 'E', '\n'};
constexpr uint32_t kVersion = 2;

/// Every version starts with this header and the model. From version 2 on, the options follow.
struct Header {
  std::array<char, 8> magic = kMagic;
  uint64_t file_bytes = 0;
  /// Covers all bytes after this field.
  Hash checksum = {};
  uint32_t version = kVersion;
  uint32_t float_bits = 0;
  uint64_t model_bytes = 0;
  Hash build_id = {};
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

Hash compute_checksum(std::span<const std::byte> file) {
  return hash_in_parallel(file.subspan(offsetof(Header, version)));
}

/// Version 1 has no options, but the description of each plan names its rounding. The last plan is the newest, and so
/// is the one whose precision the header holds.
std::vector<StoredOption> recover_version_1_options(ArchiveReader& reader) {
  uint64_t plan_count = 0;
  reader(plan_count);
  // The fields are listed here because CompiledPlan may change, and version 1 does not.
  Hash key, device;
  std::string backend, description;
  Bytes saved;
  for (uint64_t i = 0; i < plan_count; ++i) reader(key, backend, device, description, saved);
  if (!description.contains(", fixed rounding, tuning ")) return {};
  return {{"rounding", "fixed"}};
}

}  // namespace

bool is_compiled_file(const Bytes& file) {
  return file.size() >= kMagic.size() && load_unaligned<std::array<char, 8>>(file.data()) == kMagic;
}

CompiledFile read_compiled_file(const Bytes& file) {
  if (file.size() < sizeof(Header))
    fail(ErrorKind::kInvalidModel, "the compiled model is truncated: it has {} bytes, but its header needs {}",
         file.size(), sizeof(Header));
  Header header;
  ArchiveReader reader(file);
  reader(header);
  if (header.file_bytes != file.size()) {
    fail(ErrorKind::kInvalidModel, "the compiled model is truncated or damaged: it has {} bytes; expected {}",
         file.size(), header.file_bytes);
  }
  if (header.checksum != compute_checksum(file.span())) {
    fail(ErrorKind::kInvalidModel, "the compiled model is damaged: its checksum does not match");
  }
  CompiledFile compiled{reader.take(header.model_bytes), header.float_bits == 16 ? Precision::kFp16 : Precision::kFp32};
  if (header.version == 1) {
    compiled.options = recover_version_1_options(reader);
  } else {
    reader(compiled.options);
  }
  if (header.version == kVersion && header.build_id == get_build_id()) reader(compiled.plans);
  return compiled;
}

std::vector<std::byte> write_compiled_file(const CompiledFile& compiled) {
  Header header{.float_bits = compiled.precision == Precision::kFp16 ? 16U : 32U,
                .model_bytes = compiled.model.size(),
                .build_id = get_build_id()};
  ArchiveWriter writer;
  std::vector<std::byte>& file = writer.bytes();
  writer(header);
  writer.append(compiled.model.span());
  writer(compiled.options, compiled.plans);
  header.file_bytes = file.size();
  header.checksum = compute_checksum(file);
  std::memcpy(file.data(), &header, sizeof header);
  return std::move(file);
}

}  // namespace tflare
