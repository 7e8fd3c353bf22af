#include "tflite/reader/flat_table.h"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace tflare::tflite {
namespace {

constexpr size_t kOffsetSize = sizeof(flatbuffers::uoffset_t);
/// What one table counts towards the read budget.
constexpr size_t kTableCostBytes = 8;
/// A buffer's read budget is the base plus the factor times its size.
constexpr size_t kBaseReadBudgetBytes = size_t{1} << 24;
constexpr size_t kReadBudgetFactor = 4;
/// Tables are verified one at a time, so they never nest.
constexpr flatbuffers::uoffset_t kMaxVerifierDepth = 2;

const uint8_t* as_uint8(const std::byte* address) { return reinterpret_cast<const uint8_t*>(address); }

}  // namespace

struct FlatTable::Buffer {
  Buffer(Bytes contents, std::string buffer_description)
      : bytes(std::move(contents)),
        description(std::move(buffer_description)),
        verifier(as_uint8(bytes.data()), std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                 kMaxVerifierDepth, std::numeric_limits<flatbuffers::uoffset_t>::max()),
        read_budget(kBaseReadBudgetBytes + kReadBudgetFactor * bytes.size()) {}

  void require_valid(bool is_valid, std::string_view item_name) const {
    if (is_valid) return;
    fail(ErrorKind::kInvalidModel, "{} ({} bytes) is truncated or damaged: invalid {}", description, bytes.size(),
         item_name);
  }

  Bytes bytes;
  std::string description;
  flatbuffers::Verifier verifier;
  size_t read_budget;
};

FlatTable::FlatTable(std::shared_ptr<Buffer> buffer, const std::byte* table)
    : buffer_(std::move(buffer)), table_(table) {
  if (!buffer_ || !table_) return;
  charge_read_budget(kTableCostBytes);
  buffer_->require_valid(buffer_->verifier.VerifyTableStart(as_uint8(table_)) && buffer_->verifier.EndTable(), "table");
}

bool FlatTable::has_identifier(const Bytes& buffer, std::string_view identifier) {
  return buffer.size() >= kOffsetSize + identifier.size() &&
         std::memcmp(buffer.data() + kOffsetSize, identifier.data(), identifier.size()) == 0;
}

FlatTable FlatTable::get_root(Bytes buffer, std::string description) {
  FlatTable handle(std::make_shared<Buffer>(std::move(buffer), std::move(description)), nullptr);
  return {handle.buffer_, handle.follow_offset(handle.buffer_->bytes.data())};
}

FlatTable FlatTable::from_trusted_pointer(const void* table) { return {nullptr, static_cast<const std::byte*>(table)}; }

const std::byte* FlatTable::find_field(int field, size_t size) const {
  if (!table_) return nullptr;
  const flatbuffers::voffset_t offset = reinterpret_cast<const flatbuffers::Table*>(table_)->GetOptionalFieldOffset(
      flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field)));
  if (offset == 0) return nullptr;
  if (buffer_) buffer_->require_valid(buffer_->verifier.VerifyFieldStruct(as_uint8(table_), offset, size, 1), "field");
  return table_ + offset;
}

std::optional<int> FlatTable::find_field_from(int first_field) const {
  if (!table_) return std::nullopt;
  const uint8_t* vtable = reinterpret_cast<const flatbuffers::Table*>(table_)->GetVTable();
  // A vtable holds its own size and the table's, then one offset for each field.
  const int field_count =
      flatbuffers::ReadScalar<flatbuffers::voffset_t>(vtable) / int{sizeof(flatbuffers::voffset_t)} - 2;
  for (int field = first_field; field < field_count; ++field) {
    charge_read_budget(sizeof(flatbuffers::voffset_t));
    if (has(field)) return field;
  }
  return std::nullopt;
}

const std::byte* FlatTable::follow_offset(const std::byte* address) const {
  if (buffer_) buffer_->require_valid(buffer_->verifier.VerifyOffset(address - buffer_->bytes.data()) != 0, "offset");
  return address + load_unaligned<flatbuffers::uoffset_t>(address);
}

std::span<const std::byte> FlatTable::get_vector_bytes(int field, size_t element_size) const {
  const std::byte* address = find_field(field, kOffsetSize);
  if (!address) return {};
  const std::byte* vector = follow_offset(address);
  if (buffer_) buffer_->require_valid(buffer_->verifier.VerifyVectorOrString(as_uint8(vector), element_size), "vector");
  return {vector + kOffsetSize, load_unaligned<flatbuffers::uoffset_t>(vector) * element_size};
}

void FlatTable::charge_read_budget(size_t bytes) const {
  if (!buffer_) return;
  buffer_->require_valid(bytes <= buffer_->read_budget, "number of references to shared data");
  buffer_->read_budget -= bytes;
}

Bytes FlatTable::bytes(int field) const {
  const std::span<const std::byte> view = get_vector_bytes(field, 1);
  if (!buffer_ || view.empty()) return {nullptr, view};
  return buffer_->bytes.slice(view.data() - buffer_->bytes.data(), view.size());
}

std::string FlatTable::string(int field) const {
  const std::vector<char> text = vector<char>(field);
  return {text.begin(), text.end()};
}

FlatTable FlatTable::table(int field) const {
  const std::byte* address = find_field(field, kOffsetSize);
  return address ? FlatTable(buffer_, follow_offset(address)) : FlatTable();
}

std::vector<FlatTable> FlatTable::tables(int field) const {
  const std::span<const std::byte> offsets = get_vector_bytes(field, kOffsetSize);
  std::vector<FlatTable> result;
  for (size_t address = 0; address < offsets.size(); address += kOffsetSize)
    result.push_back({buffer_, follow_offset(&offsets[address])});
  return result;
}

}  // namespace tflare::tflite
