#include "cli/formats/npy.h"

#include <minizip/zip.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "base/types.h"
#include "cli/formats/elements.h"
#include "cli/formats/output_file.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  bool big_endian = false;
  /// 'b', 'i', 'u' or 'f'.
  char kind = 0;
  size_t element_size = 0;
  bool fortran_order = false;
  Shape shape = {};
  size_t data_offset = 0;

  std::string type_name() const {
    if (kind == 'b') return "bool";
    return format("{}{}", kind == 'f' ? "float" : kind == 'u' ? "uint" : "int", element_size * 8);
  }
};

/// Returns the text after `key` and its colon in the header, which is a Python dict.
std::string_view find_dict_value(std::string_view dict, std::string_view key) {
  const size_t start = dict.find_first_not_of("'\": ", std::min(dict.find(key), dict.size()) + key.size());
  if (start == std::string_view::npos) reject("its header lacks '{}'", key);
  return dict.substr(start);
}

Shape parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos)
    reject("its header has the invalid shape {:.40}", text);
  Shape shape;
  for (size_t offset = 1; (offset = text.find_first_not_of(", L", offset)) < close;) {
    const auto [end, error] = std::from_chars(text.data() + offset, text.data() + close, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) reject("its header has the invalid shape {:.40}", text);
    offset = end - text.data();
  }
  return shape;
}

Header parse_header(const Bytes& file) {
  constexpr size_t kLengthOffset = 8;
  if (file.size() < kLengthOffset + sizeof(uint32_t)) reject("it is truncated at {} bytes", file.size());
  const bool version_1 = file.data()[kMagic.size()] == std::byte{1};
  const size_t start = kLengthOffset + (version_1 ? 2 : 4);
  const size_t length = load_unaligned<uint32_t>(file.data() + kLengthOffset) & (version_1 ? 0xffff : 0xffffffff);
  if (length > file.size() - start)
    reject("it is truncated: the header needs {} bytes, but {} remain", length, file.size() - start);
  const std::string_view dict = as_text(file).substr(start, length);

  std::string_view type = find_dict_value(dict, "descr");
  type = type.substr(0, type.find_first_of("'\""));
  static const std::set<std::string_view> numeric = {"b1", "i1", "i2", "i4", "i8", "u1",
                                                     "u2", "u4", "u8", "f2", "f4", "f8"};
  if (type.empty() || !numeric.contains(type.substr(1))) reject("it holds '{}', not real numbers or bools", type);
  return {.big_endian = type[0] == '>',
          .kind = type[1],
          .element_size = static_cast<size_t>(type[2] - '0'),
          .fortran_order = find_dict_value(dict, "fortran_order").starts_with("True"),
          .shape = parse_shape(find_dict_value(dict, "shape")),
          .data_offset = start + length};
}

/// Converts a row-major index to a column-major one.
size_t to_fortran_index(size_t index, const Shape& shape) {
  size_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    result = result * shape[axis] + index % shape[axis];
  return result;
}

char get_dtype_kind(DataType type) { return get_name(type)[0]; }

void store_element(const Tensor& tensor, size_t index, const Header& header, const std::byte* source) {
  std::array<std::byte, 8> bytes{};
  std::copy_n(source, header.element_size, bytes.begin());
  if (header.big_endian) std::reverse(bytes.begin(), bytes.begin() + header.element_size);
  if (header.kind == 'f') {
    if (header.element_size == 2)
      return store_float(tensor, index, half_to_float(load_unaligned<uint16_t>(bytes.data())));
    if (header.element_size == 4) return store_float(tensor, index, load_unaligned<float>(bytes.data()));
    return store_float(tensor, index, load_unaligned<double>(bytes.data()));
  }
  auto value = load_unaligned<int64_t>(bytes.data());
  const size_t unused_bits = 64 - 8 * header.element_size;
  if (header.kind == 'i') value = value << unused_bits >> unused_bits;
  const auto [min, max] = get_integer_range(tensor.type());
  if (value < min || value > max || (header.kind == 'u' && value < 0)) {
    reject("it holds {} values, such as {}, that do not fit the {} of input '{}'", header.type_name(), value,
           get_name(tensor.type()), tensor.name());
  }
  store_integer(tensor, index, value);
}

std::string format_npy_header(const Tensor& tensor) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefixSize = 10;
  if (tensor.type() == DataType::kI4) reject("NumPy has no type for the int4 of '{}'", tensor.name());
  std::string extents;
  for (const int64_t extent : tensor.shape()) extents += format("{},", extent);
  std::string dict = format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}",
                            get_dtype_kind(tensor.type()), get_bit_width(tensor.type()) / 8, extents);
  dict.resize(round_up(std::ssize(dict) + kPrefixSize + 1, kAlignment) - kPrefixSize, ' ');
  dict.back() = '\n';
  return std::string(kMagic) + std::string{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)} +
         dict;
}

bool write_member(zipFile zip, const std::string& name, const Tensor& tensor) {
  constexpr int kStored = 0;
  constexpr uLong kUtf8Names = 1 << 11;
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  const std::string header = format_npy_header(tensor);
  return zipOpenNewFileInZip4_64(zip, (name + ".npy").c_str(), &info, nullptr, 0, nullptr, 0, nullptr, kStored, 0, 0, 0,
                                 0, 0, nullptr, 0, 0, kUtf8Names, 0) == ZIP_OK &&
         zipWriteInFileInZip(zip, header.data(), header.size()) == ZIP_OK &&
         zipWriteInFileInZip(zip, tensor.bytes().data(), tensor.bytes().size()) == ZIP_OK &&
         zipCloseFileInZip(zip) == ZIP_OK;
}

bool write_archive(const fs::path& path, const std::vector<Tensor>& tensors) {
  const auto close = [](zipFile zip) { return zipClose(zip, nullptr); };
  std::unique_ptr<void, decltype(close)> zip(zipOpen64(path.c_str(), APPEND_STATUS_CREATE), close);
  if (!zip) return false;
  std::set<std::string> names;
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::string name = tensors[i].name().empty() ? format("output_{}", i) : tensors[i].name();
    std::ranges::replace(name, '\0', '_');
    while (!names.insert(name).second) name += format("_{}", i);
    if (!write_member(zip.get(), name, tensors[i])) return false;
  }
  return close(zip.release()) == ZIP_OK;
}

}  // namespace

bool is_npy_file(const Bytes& file) { return as_text(file).starts_with(kMagic); }

Tensor read_npy(const Bytes& file, TensorSpec spec) {
  const Header header = parse_header(file);
  const auto get_family = [](char kind) { return kind == 'u' ? 'i' : kind; };
  if (get_family(header.kind) != get_family(get_dtype_kind(spec.type))) {
    reject("it holds {}, but input '{}' takes {}", header.type_name(), spec.name, get_name(spec.type));
  }
  const size_t count = count_elements(header.shape);
  if (count > (file.size() - header.data_offset) / header.element_size)
    reject("it is truncated: {} bytes of data are too few for {} {}", file.size() - header.data_offset,
           header.type_name(), to_string(header.shape));

  spec.shape = header.shape;
  Tensor tensor(std::move(spec));
  for (size_t i = 0; i < count; ++i) {
    const size_t source_index = header.fortran_order ? to_fortran_index(i, header.shape) : i;
    store_element(tensor, i, header, file.data() + header.data_offset + source_index * header.element_size);
  }
  return tensor;
}

void write_npz(const std::string& path, const std::vector<Tensor>& tensors) {
  replace_file(path, [&](const fs::path& temporary_path) { return write_archive(temporary_path, tensors); });
}

}  // namespace tflare::cli
