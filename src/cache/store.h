// A directory of cache entries, each named by its key. Any number of processes may use it at once: an entry is written
// to a temporary file, renamed atomically, and never modified afterwards. Readers verify an entry's contents.
//
// The directory may contain unrelated files, and other users may be able to write to it. A file therefore counts as an
// entry only if this user owns it, nobody else can write it, and it has an entry's name and magic number.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"

namespace tflare {

/// An open entry, which stays readable if it is replaced or removed.
class StoredFile {
 public:
  /// Takes ownership of `descriptor`.
  explicit StoredFile(int descriptor) : descriptor_(descriptor) {}
  StoredFile(const StoredFile&) = delete;
  StoredFile& operator=(const StoredFile&) = delete;
  ~StoredFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const;
  /// May be called from any thread.
  bool read(int64_t offset, std::span<std::byte> destination) const;

 private:
  int descriptor_;
};

class Store {
 public:
  /// An entry that is being written. The file is deleted unless it is committed.
  class TemporaryFile;

  struct Entry {
    std::filesystem::path path;
    /// As returned by `get_group_name`.
    std::string group;
    int64_t bytes = 0;
    /// The time of last use, in nanoseconds since the Unix epoch.
    int64_t last_used_ns = 0;
    bool is_temporary = false;
  };

  /// An empty `directory` selects $TFLARE_CACHE_DIR, or else the user's cache directory. Accesses no file.
  /// Throws kInvalidArgument if $TFLARE_CACHE_MB is not a number.
  explicit Store(const std::string& directory, const std::string& token = "");

  /// Empty if the user has no home directory.
  const std::filesystem::path& get_directory() const { return directory_; }
  int64_t get_size_limit() const { return size_limit_; }
  bool is_enabled() const { return size_limit_ > 0 && !directory_.empty(); }

  /// Returns null on a miss. A hit updates the entry's time of last use.
  std::shared_ptr<const StoredFile> find(const Hash& key) const;
  /// Returns null if the directory is not writable, or has no space for an entry of about `bytes`.
  std::shared_ptr<TemporaryFile> begin_write(const Hash& key, int64_t bytes) const;

  /// Returns the entries of all groups, least recently used first.
  std::vector<Entry> list_entries() const;
  /// Returns false if the file still exists, as a temporary file that is being written does.
  static bool remove(const Entry& entry);
  /// Returns `token` escaped for use in file names.
  static std::string get_group_name(const std::string& token);

 private:
  std::string get_entry_path(const Hash& key) const;
  /// Removes abandoned temporary files, then least recently used entries until the rest are within the limits.
  void evict_entries() const;

  std::filesystem::path directory_;
  std::string group_;
  int64_t size_limit_;
};

class Store::TemporaryFile {
 public:
  TemporaryFile(Store store, std::string entry_path, std::string path, int descriptor, int64_t max_bytes);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  /// May be called from any thread. A failure is reported only by `commit`.
  void write(int64_t offset, std::span<const std::byte> bytes);
  /// Renames the file to the entry's name. Returns whether the entry is now in the store.
  bool commit();

 private:
  Store store_;
  std::string entry_path_;
  std::string path_;
  StoredFile file_;
  int64_t max_bytes_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace tflare
