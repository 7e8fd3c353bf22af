#include "base/zip.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <memory>

#include "base/bulk.h"
#include "base/error.h"
#include "base/text.h"

namespace tflare {
namespace {

/// An in-memory archive opened with minizip, which reads it through the callbacks below.
class ZipReader {
 public:
  explicit ZipReader(const Bytes& archive) : archive_(archive.span()) {
    zlib_filefunc64_def io{
        .zopen64_file = [](void* self, const void*, int) { return self; },
        .zread_file = [](void* self, void*, void* destination,
                         uLong size) { return static_cast<ZipReader*>(self)->read(destination, size); },
        .ztell64_file = [](void* self, void*) -> ZPOS64_T { return static_cast<ZipReader*>(self)->position_; },
        .zseek64_file = [](void* self, void*, ZPOS64_T offset,
                           int origin) { return static_cast<ZipReader*>(self)->seek(offset, origin); },
        .zclose_file = [](void*, void*) { return 0; },
        .zerror_file = [](void*, void*) { return 0; },
        .opaque = this};
    handle_.reset(unzOpen2_64("", &io));
  }

  /// Returns null if the input is not a zip archive.
  unzFile get_handle() const { return handle_.get(); }

 private:
  uLong read(void* destination, uLong size) {
    const size_t count = std::min<size_t>(size, archive_.size() - position_);
    std::copy_n(archive_.data() + position_, count, static_cast<std::byte*>(destination));
    position_ += count;
    return count;
  }

  long seek(ZPOS64_T offset, int origin) {
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += position_;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += archive_.size();
    if (offset > archive_.size()) return -1;
    position_ = offset;
    return 0;
  }

  std::span<const std::byte> archive_;
  size_t position_ = 0;
  std::unique_ptr<void, int (*)(unzFile)> handle_{nullptr, unzClose};
};

}  // namespace

std::vector<std::string> list_zip_members(const Bytes& archive) {
  const ZipReader zip(archive);
  std::vector<std::string> names;
  for (int status = unzGoToFirstFile(zip.get_handle()); status == UNZ_OK; status = unzGoToNextFile(zip.get_handle())) {
    unz_file_info64 info{};
    unzGetCurrentFileInfo64(zip.get_handle(), &info, nullptr, 0, nullptr, 0, nullptr, 0);
    std::string& name = names.emplace_back(info.size_filename, '\0');
    unzGetCurrentFileInfo64(zip.get_handle(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0);
  }
  return names;
}

std::vector<ZipMember> locate_zip_members(const Bytes& archive) {
  constexpr uLong kEncryptedFlag = 1;
  constexpr int kRaw = 1;

  const ZipReader zip(archive);
  std::vector<ZipMember> members;
  unzGoToFirstFile(zip.get_handle());
  for (const std::string& name : list_zip_members(archive)) {
    unz_file_info64 info{};
    if (unzGetCurrentFileInfo64(zip.get_handle(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzOpenCurrentFile2(zip.get_handle(), nullptr, nullptr, kRaw) != UNZ_OK) {
      fail(ErrorKind::kInvalidModel, "archive member '{}' has a damaged header or an unknown compression method", name);
    }
    if ((info.flag & kEncryptedFlag) != 0) fail(ErrorKind::kInvalidModel, "archive member '{}' is encrypted", name);
    const ZPOS64_T offset = unzGetCurrentFileZStreamPos64(zip.get_handle()), size = info.compressed_size;
    if (offset > archive.size() || size > archive.size() - offset) {
      fail(ErrorKind::kInvalidModel, "archive member '{}' has {} bytes at offset {}, in an archive of {} bytes", name,
           size, offset, archive.size());
    }
    members.push_back({name, static_cast<int64_t>(offset), static_cast<int64_t>(size), info.compression_method != 0});
    unzCloseCurrentFile(zip.get_handle());
    unzGoToNextFile(zip.get_handle());
  }
  return members;
}

Bytes read_zip_member(const Bytes& archive, const std::string& name) {
  constexpr int kCaseSensitive = 1;
  // Models and labels are uncompressed, or deflate by far less. A higher ratio means a corrupt header or a zip bomb.
  constexpr size_t kMaxCompressionRatio = 200;
  constexpr size_t kMaxMemberBytes = (size_t{1} << 31) - 1;

  const ZipReader zip(archive);
  if (unzLocateFile(zip.get_handle(), name.c_str(), kCaseSensitive) != UNZ_OK) {
    const std::vector<std::string> names = list_zip_members(archive);
    fail(ErrorKind::kInvalidModel, "the archive has no member '{}'{}", name,
         names.empty() ? "" : ", only " + join(names));
  }
  unz_file_info64 info{};
  unzGetCurrentFileInfo64(zip.get_handle(), &info, nullptr, 0, nullptr, 0, nullptr, 0);
  const size_t size = info.uncompressed_size;
  if (size > std::min(kMaxMemberBytes, archive.size() * kMaxCompressionRatio)) {
    fail(ErrorKind::kInvalidModel, "archive member '{}' is too large to extract: {} bytes", name, size);
  }
  const auto contents = allocate_bytes(size);
  if (unzOpenCurrentFile(zip.get_handle()) != UNZ_OK ||
      unzReadCurrentFile(zip.get_handle(), contents.get(), size) != static_cast<int>(size) ||
      unzCloseCurrentFile(zip.get_handle()) != UNZ_OK) {
    fail(ErrorKind::kInvalidModel, "archive member '{}' is damaged", name);
  }
  return {contents, {contents.get(), size}};
}

}  // namespace tflare
