// In-memory zip archives: MediaPipe model bundles, and the files appended to a model.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace tflare {

/// Returns the member names of the zip archive at the end of `archive`, or none if it does not end with one.
std::vector<std::string> list_zip_members(const Bytes& archive);
/// Throws kInvalidModel if the member is missing or damaged.
Bytes read_zip_member(const Bytes& archive, const std::string& name);

/// The range of a member's data in its archive, as stored.
struct ZipMember {
  std::string name;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool is_compressed = false;
};

/// Reads only headers, so checksums are not verified. Throws kInvalidModel if a header is damaged, or a member is
/// encrypted or exceeds the archive.
std::vector<ZipMember> locate_zip_members(const Bytes& archive);

}  // namespace tflare
