#include "cache/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <optional>

#include "base/bulk.h"
#include "base/environment.h"
#include "base/error.h"

namespace tflare {
namespace {

namespace fs = std::filesystem;

// An entry is named [GROUP.]KEY.tflare-cache. Its temporary file appends a dot and six characters to that name.
constexpr std::string_view kExtension = ".tflare-cache";
constexpr std::string_view kTemporarySuffix = ".XXXXXX";
constexpr size_t kKeyDigits = 2 * sizeof(Hash);
constexpr size_t kMaxGroupNameLength = 100;

constexpr std::string_view kMagic = "tflare cache 1\n";
constexpr auto kMagicBytes = static_cast<int64_t>(kMagic.size());

constexpr uint32_t kDefaultLimitMegabytes = 4000;
/// Each write scans the directory; this limit keeps the scan fast.
constexpr size_t kMaxEntries = 4096;

fs::path get_default_directory() {
  if (fs::path directory = get_environment_variable("TFLARE_CACHE_DIR"); !directory.empty()) return directory;
  if (const fs::path base = get_environment_variable("XDG_CACHE_HOME"); base.is_absolute()) return base / "tflare";
  if (const fs::path home = get_environment_variable("HOME"); home.is_absolute()) return home / ".cache/tflare";
  return {};
}

int64_t parse_size_limit() {
  const std::string text = get_environment_variable("TFLARE_CACHE_MB");
  uint32_t megabytes = kDefaultLimitMegabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    fail(ErrorKind::kInvalidArgument, "TFLARE_CACHE_MB is '{}'; expected a non-negative integer", text);
  }
  return int64_t{megabytes} * 1'000'000;
}

void create_private_directories(const fs::path& directory) {
  if (mkdir(directory.c_str(), S_IRWXU) == 0 || errno != ENOENT || !directory.has_relative_path()) return;
  create_private_directories(directory.parent_path());
  mkdir(directory.c_str(), S_IRWXU);
}

bool is_private(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Returns null unless the file is private and starts with kMagic. A prefix of kMagic, or an empty file, is accepted
/// too, because a crash can leave one.
std::shared_ptr<const StoredFile> open_entry(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return nullptr;
  auto file = std::make_shared<const StoredFile>(descriptor);
  struct stat status = {};
  if (fstat(descriptor, &status) != 0 || !is_private(status)) return nullptr;
  std::string prefix(std::min(kMagicBytes, status.st_size), '\0');
  return read_at(descriptor, 0, std::as_writable_bytes(std::span(prefix))) && kMagic.starts_with(prefix) ? file
                                                                                                         : nullptr;
}

/// Recognizes an entry by its file name and metadata, without opening it.
std::optional<Store::Entry> parse_entry(const fs::path& path) {
  const std::string name = path.filename();
  const size_t end = name.rfind(kExtension);
  if (end == std::string::npos || end < kKeyDigits) return std::nullopt;
  const size_t key = end - kKeyDigits;
  const std::string suffix = name.substr(end + kExtension.size());
  const bool is_temporary = suffix.size() == kTemporarySuffix.size() && suffix[0] == '.';
  struct stat status = {};
  if (name.find_first_not_of("0123456789abcdef", key) != end || (key > 0 && name[key - 1] != '.') ||
      !(suffix.empty() || is_temporary) || lstat(path.c_str(), &status) != 0 || !is_private(status)) {
    return std::nullopt;
  }
  return Store::Entry{path, name.substr(0, key > 0 ? key - 1 : 0), status.st_size,
                      int64_t{status.st_mtim.tv_sec} * 1'000'000'000 + status.st_mtim.tv_nsec, is_temporary};
}

std::vector<Store::Entry> scan_directory(const fs::path& directory) {
  std::vector<Store::Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(directory, error); file != fs::directory_iterator(); file.increment(error)) {
    if (std::optional<Store::Entry> entry = parse_entry(file->path())) entries.push_back(std::move(*entry));
  }
  std::ranges::sort(entries, {}, &Store::Entry::last_used_ns);
  return entries;
}

}  // namespace

StoredFile::~StoredFile() { close(descriptor_); }

int64_t StoredFile::size() const {
  struct stat status = {};
  fstat(descriptor_, &status);
  return std::max<int64_t>(status.st_size - kMagicBytes, 0);
}

bool StoredFile::read(int64_t offset, std::span<std::byte> destination) const {
  return read_at(descriptor_, kMagicBytes + offset, destination);
}

Store::Store(const std::string& directory, const std::string& token)
    : directory_(directory.empty() ? get_default_directory() : fs::path(directory)),
      group_(get_group_name(token)),
      size_limit_(parse_size_limit()) {}

std::string Store::get_group_name(const std::string& token) {
  std::string name;
  for (const unsigned char c : token) {
    const bool is_unescaped = (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_' ||
                              (!name.empty() && (c == '-' || c == '.'));
    name += is_unescaped ? std::string(1, static_cast<char>(c)) : format("%{:02X}", c);
  }
  return name.size() <= kMaxGroupNameLength
             ? name
             : name.substr(0, kMaxGroupNameLength - kKeyDigits) + hash_text(token).to_hex();
}

std::string Store::get_entry_path(const Hash& key) const {
  return directory_ / format("{}{}{}{}", group_, group_.empty() ? "" : ".", key.to_hex(), kExtension);
}

std::shared_ptr<const StoredFile> Store::find(const Hash& key) const {
  std::shared_ptr<const StoredFile> file = is_enabled() ? open_entry(get_entry_path(key)) : nullptr;
  if (file) futimens(file->descriptor(), nullptr);
  return file;
}

std::shared_ptr<Store::TemporaryFile> Store::begin_write(const Hash& key, int64_t bytes) const {
  if (!is_enabled()) return nullptr;
  create_private_directories(directory_);
  // The cache must not fill the disk, and a write past RLIMIT_FSIZE would terminate the process.
  std::error_code error;
  const uint64_t half_of_free_bytes = fs::space(directory_, error).available / 2;
  rlimit file_size_limit = {};
  getrlimit(RLIMIT_FSIZE, &file_size_limit);
  const auto max_bytes =
      static_cast<int64_t>(std::min<uint64_t>({uint64_t(size_limit_), half_of_free_bytes, file_size_limit.rlim_cur}));
  if (kMagicBytes + bytes > max_bytes) return nullptr;

  std::string path = get_entry_path(key).append(kTemporarySuffix);
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  // The lock is released when the process exits, which distinguishes an abandoned file from one being written.
  flock(descriptor, LOCK_EX | LOCK_NB);
  auto file = std::make_shared<TemporaryFile>(*this, get_entry_path(key), path, descriptor, max_bytes);
  file->write(-kMagicBytes, std::as_bytes(std::span(kMagic)));
  return file;
}

std::vector<Store::Entry> Store::list_entries() const {
  std::vector<Entry> entries = scan_directory(directory_);
  std::erase_if(entries, [](const Entry& entry) { return open_entry(entry.path) == nullptr; });
  return entries;
}

bool Store::remove(const Entry& entry) {
  const std::shared_ptr<const StoredFile> file = open_entry(entry.path);
  if (file == nullptr) return access(entry.path.c_str(), F_OK) != 0;
  if (entry.is_temporary && flock(file->descriptor(), LOCK_SH | LOCK_NB) != 0) return false;
  return unlink(entry.path.c_str()) == 0 || errno == ENOENT;
}

void Store::evict_entries() const {
  std::vector<Entry> entries = scan_directory(directory_);
  std::erase_if(entries, [](const Entry& entry) {
    if (entry.is_temporary) remove(entry);
    return entry.is_temporary;
  });
  int64_t bytes = 0;
  for (const Entry& entry : entries) bytes += entry.bytes;
  for (size_t i = 0; bytes > size_limit_ || entries.size() - i > kMaxEntries; ++i) {
    remove(entries[i]);
    bytes -= entries[i].bytes;
  }
}

Store::TemporaryFile::TemporaryFile(Store store, std::string entry_path, std::string path, int descriptor,
                                    int64_t max_bytes)
    : store_(std::move(store)),
      entry_path_(std::move(entry_path)),
      path_(std::move(path)),
      file_(descriptor),
      max_bytes_(max_bytes) {}

Store::TemporaryFile::~TemporaryFile() {
  if (!path_.empty()) unlink(path_.c_str());
}

void Store::TemporaryFile::write(int64_t offset, std::span<const std::byte> bytes) {
  offset += kMagicBytes;
  if (offset + std::ssize(bytes) > max_bytes_) has_failed_ = true;
  while (!bytes.empty() && !has_failed_) {
    const ssize_t count = pwrite(file_.descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      has_failed_ = true;
      return;
    }
    bytes = bytes.subspan(count);
    offset += count;
  }
}

bool Store::TemporaryFile::commit() {
  if (has_failed_ || rename(path_.c_str(), entry_path_.c_str()) != 0) return false;
  path_.clear();
  store_.evict_entries();
  return true;
}

}  // namespace tflare
