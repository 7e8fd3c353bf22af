#include "base/files.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "base/bulk.h"
#include "base/error.h"

namespace tflare {
namespace {

struct OpenFile {
  std::unique_ptr<FILE, int (*)(FILE*)> stream;
  size_t size;
};

OpenFile open_file(const std::string& path, ErrorKind kind) {
  if (path.contains('\0')) fail(kind, "cannot read a file whose path contains a null character");
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) fail(kind, "cannot read {}: it is a pipe or a device, not a file", path);
  if (error) fail(kind, "cannot read {}: {}", path, error.message());
  std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail(kind, "cannot read {}: {}", path, std::generic_category().message(errno));
  return {std::move(file), size};
}

}  // namespace

Bytes read_file(const std::string& path, ErrorKind kind) {
  const auto [file, size] = open_file(path, kind);
  const auto contents = allocate_bytes(size);
  if (!read_in_parallel(fileno(file.get()), {contents.get(), size}))
    fail(kind, "cannot read all {} bytes of {}", size, path);
  return {contents, {contents.get(), size}};
}

Bytes map_file(const std::string& path, ErrorKind kind) {
  const auto [file, size] = open_file(path, kind);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED)
    fail(kind, "cannot map the {} bytes of {}: {}", size, path, std::generic_category().message(errno));
  const std::shared_ptr<void> mapping(address, [size](void* start) { munmap(start, size); });
  return {mapping, {static_cast<const std::byte*>(address), size}};
}

}  // namespace tflare
