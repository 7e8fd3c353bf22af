#include "cli/formats/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/bytes.h"
#include "base/error.h"
#include "base/types.h"

namespace tflare::cli {
namespace {

size_t get_element_size(DataType type) {
  if (type == DataType::kI4)
    fail(ErrorKind::kUnsupported, "the command does not support inputs or outputs of type int4");
  return get_bit_width(type) / 8;
}

double load_element(DataType type, const std::byte* source) {
  switch (type) {
    case DataType::kI8: return load_unaligned<int8_t>(source);
    case DataType::kI16: return load_unaligned<int16_t>(source);
    case DataType::kU16: return load_unaligned<uint16_t>(source);
    case DataType::kI32: return load_unaligned<int32_t>(source);
    case DataType::kU32: return load_unaligned<uint32_t>(source);
    case DataType::kI64: return static_cast<double>(load_unaligned<int64_t>(source));
    case DataType::kF16: return half_to_float(load_unaligned<uint16_t>(source));
    case DataType::kF32: return load_unaligned<float>(source);
    default: return load_unaligned<uint8_t>(source);
  }
}

}  // namespace

std::pair<int64_t, int64_t> get_integer_range(DataType type) {
  if (type == DataType::kBool) return {0, 1};
  const bool is_unsigned = type == DataType::kU8 || type == DataType::kU16 || type == DataType::kU32;
  const auto max = static_cast<int64_t>(~uint64_t{0} >> (64 - get_bit_width(type) + (is_unsigned ? 0 : 1)));
  return {is_unsigned ? 0 : -max - 1, max};
}

void store_integer(const Tensor& tensor, size_t index, int64_t value) {
  const size_t size = get_element_size(tensor.type());
  std::memcpy(&tensor.bytes()[index * size], &value, size);  // Little-endian, as .tflite files are.
}

void store_float(const Tensor& tensor, size_t index, double value) {
  const auto single = static_cast<float>(value);
  const bool is_fp16 = tensor.type() == DataType::kF16;
  if (std::isfinite(value) && std::isinf(is_fp16 ? half_to_float(float_to_half(single)) : single)) {
    fail(ErrorKind::kInvalidArgument, "the value {} overflows the {} of input '{}'", value, get_name(tensor.type()),
         tensor.name());
  }
  if (is_fp16) return store_integer(tensor, index, float_to_half(single));
  tensor.elements<float>()[index] = single;
}

double dequantize(const TensorSpec& spec, double stored) {
  return spec.scale == 0 || is_float(spec.type) ? stored : (stored - static_cast<double>(spec.zero_point)) * spec.scale;
}

int64_t count_nans(const std::vector<double>& values) {
  return std::ranges::count_if(values, [](double value) { return std::isnan(value); });
}

std::vector<double> read_real_values(const Tensor& tensor) {
  const TensorSpec& spec = tensor.spec();
  const size_t size = get_element_size(spec.type);
  std::vector<double> values(tensor.bytes().size() / size);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = dequantize(spec, load_element(spec.type, &tensor.bytes()[i * size]));
  return values;
}

Tensor make_tensor(const TensorSpec& spec, const std::vector<double>& values) {
  Tensor tensor(spec);
  TFLARE_CHECK(std::ssize(values) == count_elements(spec.shape));
  for (size_t i = 0; i < values.size(); ++i) {
    if (is_float(spec.type)) {
      store_float(tensor, i, values[i]);
    } else {
      const auto [min, max] = get_integer_range(spec.type);
      const double stored = spec.scale == 0 ? values[i] : values[i] / spec.scale + static_cast<double>(spec.zero_point);
      store_integer(tensor, i, std::clamp<int64_t>(std::llround(stored), min, max));
    }
  }
  return tensor;
}

}  // namespace tflare::cli
