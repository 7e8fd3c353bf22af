// The format of Device::save: the modules, the programs, and a checksum of those and of the device's identity.
#pragma once

#include "backends/driver_device.h"

namespace tflare {

struct SavedPrograms {
  std::vector<Bytes> modules;
  std::vector<Signature> signatures;
  /// For each signature, an index into `modules`.
  std::vector<size_t> module_indices;
};

Bytes serialize(const SavedPrograms& saved, std::string_view identity);
/// Returns nullopt if the bytes are corrupt, or were saved under another identity.
std::optional<SavedPrograms> deserialize(const Bytes& bytes, std::string_view identity);

}  // namespace tflare
