#include "backends/saved_programs.h"

#include <algorithm>

#include "base/archive.h"

namespace tflare {

void visit_fields(auto& archive, Is<Signature> auto& signature) {
  auto& [kernel, groups, threads, shared_bytes, bindings, images] = signature;
  archive(kernel, groups, threads, shared_bytes, bindings, images);
}

namespace {

Hash compute_checksum(std::span<const std::byte> contents, std::string_view identity) {
  return hash_values(hash_bytes(contents.data(), contents.size()), identity);
}

}  // namespace

Bytes serialize(const SavedPrograms& saved, std::string_view identity) {
  ArchiveWriter writer;
  writer(saved.modules, saved.signatures, saved.module_indices);
  writer(compute_checksum(writer.bytes(), identity));
  return Bytes::from_vector(std::move(writer.bytes()));
}

std::optional<SavedPrograms> deserialize(const Bytes& bytes, std::string_view identity) {
  if (bytes.size() < sizeof(Hash)) return std::nullopt;
  const Bytes contents = bytes.slice(0, bytes.size() - sizeof(Hash));
  if (load_unaligned<Hash>(bytes.data() + contents.size()) != compute_checksum(contents.span(), identity))
    return std::nullopt;

  SavedPrograms saved;
  ArchiveReader reader(contents);
  reader(saved.modules, saved.signatures, saved.module_indices);
  const bool is_valid =
      saved.module_indices.size() == saved.signatures.size() &&
      std::ranges::all_of(saved.module_indices, [&](size_t index) { return index < saved.modules.size(); }) &&
      std::ranges::all_of(saved.signatures, [](const Signature& signature) {
        return signature.groups > 0 && signature.threads > 0 &&
               (signature.images.empty() || signature.images.size() == signature.bindings.size());
      });
  return is_valid ? std::optional(std::move(saved)) : std::nullopt;
}

}  // namespace tflare
