#include "cli/formats/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>

namespace tflare::cli {
namespace {

namespace fs = std::filesystem;

/// Removes the file on destruction, unless it has been renamed.
struct TemporaryFile {
  fs::path path;
  ~TemporaryFile() { unlink(path.c_str()); }
};

/// Resolves symbolic links, so that their target is replaced and they stay.
fs::path resolve_writable_path(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) reject("cannot write {}: {}", path, error.message());
  const fs::file_status existing = fs::status(target, error);
  if (fs::exists(existing) && !fs::is_regular_file(existing)) reject("cannot write {}: it is not a regular file", path);
  if (access(target.parent_path().c_str(), W_OK) != 0 || (fs::exists(existing) && access(target.c_str(), W_OK) != 0)) {
    reject("cannot write {}: {}", path, std::generic_category().message(errno));
  }
  return target;
}

/// Whether a value, which may be "NAME=FILE" or "BUNDLE:MEMBER", names that file.
bool refers_to_file(const std::string& value, const fs::path& target) {
  std::error_code ignored;
  for (const std::string& path : {value, value.substr(value.find('=') + 1), value.substr(0, value.find(':'))}) {
    if (fs::weakly_canonical(fs::absolute(path, ignored), ignored) == target) return true;
  }
  return false;
}

std::vector<std::string> get_flag_paths(const Flag& flag) {
  if (flag.file == Flag::kNone) return {};
  if (const auto* list = std::get_if<std::vector<std::string>*>(&flag.value)) return **list;
  const std::string& value = *std::get<std::string*>(flag.value);
  return value.empty() ? std::vector<std::string>() : std::vector{value};
}

}  // namespace

void check_output_files(const std::vector<Flag>& flags) {
  for (const Flag& output : flags) {
    if (output.file != Flag::kWritten || get_flag_paths(output).empty()) continue;
    const std::string path = get_flag_paths(output)[0];
    const fs::path target = resolve_writable_path(path);
    for (const Flag& other : flags) {
      for (const std::string& value : get_flag_paths(other)) {
        if (&other == &output || !refers_to_file(value, target)) continue;
        reject("{} would overwrite {}, which is also the {} file; name another", output.name, path, other.name);
      }
    }
  }
}

void replace_file(const std::string& path, const std::function<bool(const fs::path&)>& write) {
  const fs::path target = resolve_writable_path(path);
  std::error_code error;
  const fs::file_status existing = fs::status(target, error);
  const TemporaryFile temporary_file{format("{}.{}.part", target.string(), getpid())};
  if (!write(temporary_file.path)) reject("cannot write {}: {}", path, std::generic_category().message(errno));
  if (fs::exists(existing)) fs::permissions(temporary_file.path, existing.permissions(), error);
  fs::rename(temporary_file.path, target, error);
  if (error) reject("cannot write {}: {}", path, error.message());
}

void write_file(const std::string& path, std::string_view contents) {
  replace_file(path, [&](const fs::path& temporary_path) {
    std::ofstream file(temporary_path, std::ios::binary);
    file << contents;
    file.close();
    return file.good();
  });
}

}  // namespace tflare::cli
