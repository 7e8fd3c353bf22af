// Properties of element types and shapes, and integer helpers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tflare/types.h"

namespace tflare {

int get_bit_width(DataType type);
/// Returns NumPy's name for `type`.
std::string_view get_name(DataType type);
inline bool is_float(DataType type) { return type == DataType::kF16 || type == DataType::kF32; }
/// Returns the type in which elements of `type` are computed: kBool, kI32, kU32, kI64 or kF32.
DataType get_arithmetic_type(DataType type);

int64_t count_elements(const Shape& shape);
int64_t get_byte_size(DataType type, const Shape& shape);
/// Returns the stride, in elements, of each axis of a dense row-major tensor.
Shape compute_dense_strides(const Shape& shape);
std::string to_string(const Shape& shape);

/// Converts to IEEE fp16, rounding to nearest even.
uint16_t float_to_half(float value);
float half_to_float(uint16_t bits);
/// Converts `count` fp32 values. Both arrays may be unaligned.
void convert_floats_to_fp16(const std::byte* source, std::byte* destination, int64_t count);

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Builds a visitor for std::visit from lambdas.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

/// The size of a kernel's widest memory access, and therefore the alignment that rows are padded to.
constexpr int kVectorBytes = 16;

/// Returns the number of elements in one access of kVectorBytes.
inline int64_t get_vector_width(DataType element) { return kVectorBytes * 8 / get_bit_width(element); }

}  // namespace tflare
