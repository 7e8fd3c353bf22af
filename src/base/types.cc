#include "base/types.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"

namespace tflare {
namespace {

struct TypeInfo {
  std::string_view name;
  int bits;
  DataType arithmetic;
};

const TypeInfo& get_type_info(DataType type) {
  using enum DataType;
  static constexpr std::array<TypeInfo, 11> kTypeInfos{{{"bool", 8, kBool},
                                                        {"int4", 4, kI32},
                                                        {"int8", 8, kI32},
                                                        {"uint8", 8, kI32},
                                                        {"int16", 16, kI32},
                                                        {"uint16", 16, kI32},
                                                        {"int32", 32, kI32},
                                                        {"uint32", 32, kU32},
                                                        {"int64", 64, kI64},
                                                        {"float16", 16, kF32},
                                                        {"float32", 32, kF32}}};
  return kTypeInfos.at(static_cast<size_t>(type));
}

/// Keeps sizes in bits, and strides, from overflowing int64_t.
constexpr int64_t kMaxElementCount = int64_t{1} << 56;

}  // namespace

int get_bit_width(DataType type) { return get_type_info(type).bits; }
std::string_view get_name(DataType type) { return get_type_info(type).name; }
DataType get_arithmetic_type(DataType type) { return get_type_info(type).arithmetic; }

int64_t count_elements(const Shape& shape) {
  // An empty tensor still has strides, so the limit applies to its non-zero extents.
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t extent : shape) {
    is_empty = is_empty || extent == 0;
    if (extent != 0 && (__builtin_mul_overflow(count, extent, &count) || count > kMaxElementCount)) {
      fail(ErrorKind::kUnsupported,
           "a tensor of shape {} is too large: its non-zero extents multiply to more than 2^56", to_string(shape));
    }
  }
  return is_empty ? 0 : count;
}

int64_t get_byte_size(DataType type, const Shape& shape) {
  return ceil_div(count_elements(shape) * get_bit_width(type), 8);
}

Shape compute_dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t extent : shape) text += format("{}{}", text.size() > 1 ? ", " : "", extent);
  return text + "]";
}

uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t half = 0;
  if (magnitude >= 0x47800000) {  // 65536 and up, infinity, NaN
    half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x38800000) {  // Subnormal: the ULP of 0.5F is 2^-24, so the addition rounds.
    half = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    half = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(sign | half);
}

void convert_floats_to_fp16(const std::byte* source, std::byte* destination, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t half = float_to_half(load_unaligned<float>(source + i * 4));
    std::memcpy(destination + i * 2, &half, 2);
  }
}

float half_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  float value = 0;
  if (magnitude < 0x400) {
    value = static_cast<float>(magnitude) * 0x1p-24F;
  } else {
    value = std::bit_cast<float>((magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23));
  }
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | ((bits & 0x8000U) << 16));
}

}  // namespace tflare
