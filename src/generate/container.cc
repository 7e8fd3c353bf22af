// A .litertlm file, little-endian:
//
//    0  "LITERTLM"
//    8  u32 major, minor and patch version; 4 unused bytes
//   24  u64 offset of the header's end
//   32  the header, a flatbuffer that gives each section's type, byte range and key-value pairs
//   ..  the sections
#include "generate/container.h"

#include <zlib.h>

#include <algorithm>
#include <locale>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/zip.h"
#include "generate/llm_metadata.h"
#include "tflite/reader/flat_table.h"
#include "tflite/reader/model.h"

namespace tflare::generate {
namespace {

using Section = LanguageModel::Section;
using tflite::FlatTable;

constexpr std::string_view kMagic = "LITERTLM";
constexpr std::string_view kTaskModelMember = "TF_LITE_PREFILL_DECODE";

std::string get_section_type_name(int type) {
  switch (type) {
    case 1: return "blob";
    case 3: return "tflite";
    case 4: return "sentencepiece";
    case 5: return "llm_metadata";
    case 6: return "tokenizer_json";
    case 7: return "weights";
    case 9: return "executor_metadata";
    default: return std::to_string(type);
  }
}

std::string to_lowercase(std::string text) {
  for (char& character : text) character = std::tolower(character, std::locale::classic());
  return text;
}

/// Converts "tf_lite_embedder" or "TF_LITE_EMBEDDER" to "embedder".
std::string to_role(const std::string& model_type) {
  constexpr std::string_view kPrefix = "tf_lite_";
  const std::string name = to_lowercase(model_type);
  return name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0);
}

/// Returns the role that a section's key-value pairs give, or an empty string.
std::string read_role(const std::vector<FlatTable>& pairs) {
  constexpr int kKeySlot = 0, kValueTypeSlot = 1, kValueSlot = 2;
  constexpr uint8_t kStringValueType = 9;
  for (const FlatTable& pair : pairs) {
    if (to_lowercase(pair.string(kKeySlot)) == "model_type" && pair.scalar<uint8_t>(kValueTypeSlot) == kStringValueType)
      return to_role(pair.table(kValueSlot).string(0));
  }
  return "";
}

FlatTable read_header(const Bytes& file) {
  constexpr size_t kVersionOffset = 8, kHeaderEndOffset = 24, kHeaderOffset = 32;
  constexpr uint32_t kMajorVersion = 1;
  if (file.size() < kHeaderOffset) {
    fail(ErrorKind::kInvalidModel, "the .litertlm file is truncated: it has {} bytes; expected at least {}",
         file.size(), kHeaderOffset);
  }
  const auto version = load_unaligned<std::array<uint32_t, 3>>(file.data() + kVersionOffset);
  if (version[0] != kMajorVersion) {
    fail(ErrorKind::kUnsupported, "the .litertlm file has format version {}.{}.{}; expected major version {}",
         version[0], version[1], version[2], kMajorVersion);
  }
  const auto header_end = load_unaligned<uint64_t>(file.data() + kHeaderEndOffset);
  if (header_end <= kHeaderOffset || header_end > file.size()) {
    fail(ErrorKind::kInvalidModel,
         "the .litertlm file is truncated or damaged: its header ends at offset {}; expected a value in ({}, {}]",
         header_end, kHeaderOffset, file.size());
  }
  return FlatTable::get_root(file.slice(kHeaderOffset, header_end - kHeaderOffset), "the .litertlm header");
}

/// `section` holds the uncompressed size as a u64, then a zlib stream.
std::string inflate_tokenizer_json(const Bytes& section) {
  // Gemma 3's tokenizer.json, with 262,144 tokens, has 33 MB.
  constexpr uint64_t kMaxJsonBytes = uint64_t{256} << 20;
  constexpr size_t kSizeBytes = sizeof(uint64_t);
  if (section.size() < kSizeBytes) {
    fail(ErrorKind::kInvalidModel, "the tokenizer_json section has {} bytes; expected at least {}", section.size(),
         kSizeBytes);
  }
  const auto declared_size = load_unaligned<uint64_t>(section.data());
  if (declared_size > kMaxJsonBytes) {
    fail(ErrorKind::kInvalidModel, "the tokenizer_json section declares {} uncompressed bytes; expected at most {}",
         declared_size, kMaxJsonBytes);
  }
  std::string json(declared_size, '\0');
  uLongf inflated_size = declared_size;
  const int status =
      uncompress(reinterpret_cast<Bytef*>(json.data()), &inflated_size,
                 reinterpret_cast<const Bytef*>(section.data()) + kSizeBytes, section.size() - kSizeBytes);
  if (status != Z_OK || inflated_size != declared_size) {
    fail(ErrorKind::kInvalidModel, "the tokenizer_json section does not inflate to its declared {} bytes: {}",
         declared_size,
         status == Z_OK ? format("it has {}", inflated_size) : format("zlib reports a {}", zError(status)));
  }
  return json;
}

}  // namespace

bool is_container(const Bytes& file) {
  return as_text(file).starts_with(kMagic) ||
         (!tflite::has_model_identifier(file) && std::ranges::contains(list_zip_members(file), kTaskModelMember));
}

bool is_container_file(const std::string& path) {
  try {
    return is_container(map_file(path, ErrorKind::kInvalidModel));
  } catch (const Error&) {
    return false;
  }
}

Container::Container(Bytes file) : file_(std::move(file)) {
  if (as_text(file_).starts_with(kMagic)) {
    index_litertlm();
  } else if (tflite::has_model_identifier(file_)) {
    sections_.push_back({"tflite", std::string(kPrefillDecodeRole), 0, static_cast<int64_t>(file_.size())});
  } else {
    index_task();
  }
}

void Container::index_litertlm() {
  constexpr int kSectionMetadataSlot = 1, kSectionsSlot = 0;
  constexpr int kPairsSlot = 0, kBeginSlot = 1, kEndSlot = 2, kTypeSlot = 3;
  for (const FlatTable& table : read_header(file_).table(kSectionMetadataSlot).tables(kSectionsSlot)) {
    std::string type = get_section_type_name(table.scalar<uint8_t>(kTypeSlot));
    const auto begin = table.scalar<uint64_t>(kBeginSlot), end = table.scalar<uint64_t>(kEndSlot);
    if (begin > end || end > file_.size()) {
      fail(ErrorKind::kInvalidModel,
           "the .litertlm file is truncated or damaged: section {} ({}) spans offsets {} to {}, in a file of {} bytes",
           sections_.size(), type, begin, end, file_.size());
    }
    std::string role = read_role(table.tables(kPairsSlot));
    // Files with a single model may omit its role.
    if (role.empty() && (type == "tflite" || type == "weights")) role = kPrefillDecodeRole;
    sections_.push_back(
        {std::move(type), std::move(role), static_cast<int64_t>(begin), static_cast<int64_t>(end - begin)});
  }
  if (const Section* section = find_section("llm_metadata", "")) {
    metadata_ = parse_llm_metadata(as_text(read_section(*section)));
  }
}

void Container::index_task() {
  const std::vector<std::string> names = list_zip_members(file_);
  if (names.empty()) {
    fail(
        ErrorKind::kInvalidModel,
        "not a language model, or a truncated one: expected {} at offset 0 (.litertlm), TFL3 at offset 4 (.tflite), or "
        "a zip directory at the end (.task)",
        kMagic);
  }
  if (!std::ranges::contains(names, kTaskModelMember)) {
    fail(ErrorKind::kInvalidModel, "not a language model: the archive has no member '{}', only {}", kTaskModelMember,
         join(names));
  }
  for (const ZipMember& member : locate_zip_members(file_)) {
    Section section{.type = "blob", .offset = member.offset, .bytes = member.bytes};
    if (member.name == "METADATA") section.type = "llm_metadata";
    if (member.name == "TOKENIZER_MODEL") section.type = "sentencepiece";
    if (member.name.starts_with("TF_LITE_")) {
      section.type = "tflite";
      section.role = to_role(member.name);
    }
    if (member.is_compressed) compressed_members_[sections_.size()] = member.name;
    sections_.push_back(std::move(section));
  }
  if (const Section* section = find_section("llm_metadata", "")) {
    metadata_ = parse_task_metadata(as_text(read_section(*section)));
  }
}

const Section* Container::find_section(std::string_view type, std::string_view role) const {
  const auto found = std::ranges::find_if(
      sections_, [&](const Section& section) { return section.type == type && section.role == role; });
  return found == sections_.end() ? nullptr : &*found;
}

Bytes Container::read_section(const Section& section) const {
  const auto member = compressed_members_.find(&section - sections_.data());
  if (member != compressed_members_.end()) return read_zip_member(file_, member->second);
  return file_.slice(section.offset, section.bytes);
}

std::optional<Bytes> Container::find_model(std::string_view role) const {
  const Section* section = find_section("tflite", role);
  if (section == nullptr) return std::nullopt;
  if (find_section("weights", role) != nullptr) {
    fail(ErrorKind::kUnsupported, "its weights are in a separate section; expected them in the tflite section");
  }
  Bytes contents = read_section(*section);
  // FlatBuffers loads offsets through aligned pointers, and a zip writer need not align its members.
  if (reinterpret_cast<uintptr_t>(contents.data()) % alignof(uint32_t) == 0) return contents;
  return Bytes::from_vector(std::vector(contents.span().begin(), contents.span().end()));
}

std::optional<TokenizerFile> Container::find_tokenizer() const {
  // A tokenizer with another role belongs to another model.
  for (const std::string_view role : {kPrefillDecodeRole, std::string_view()}) {
    if (const Section* section = find_section("sentencepiece", role)) {
      return TokenizerFile{TokenizerFile::Format::kSentencePiece, std::string(as_text(read_section(*section)))};
    }
    if (const Section* section = find_section("tokenizer_json", role)) {
      return TokenizerFile{TokenizerFile::Format::kHuggingFace, inflate_tokenizer_json(read_section(*section))};
    }
  }
  return std::nullopt;
}

}  // namespace tflare::generate
