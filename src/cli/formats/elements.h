// A tensor's elements as doubles, for any element type.
#pragma once

#include <vector>

#include "tflare/tensor.h"

namespace tflare::cli {

/// Returns the real value of a stored element.
double dequantize(const TensorSpec& spec, double stored);

/// Returns the elements, dequantized if the tensor is quantized.
std::vector<double> read_real_values(const Tensor& tensor);

/// Quantizes real values if `spec` is quantized. Integers are rounded, and saturate.
Tensor make_tensor(const TensorSpec& spec, const std::vector<double>& values);

int64_t count_nans(const std::vector<double>& values);

/// Returns the minimum and the maximum of an integer or bool type.
std::pair<int64_t, int64_t> get_integer_range(DataType type);

/// Stores element `index` of a tensor of floats, or of a tensor of integers whose range holds `value`.
/// `store_float` throws if a finite value overflows.
void store_float(const Tensor& tensor, size_t index, double value);
void store_integer(const Tensor& tensor, size_t index, int64_t value);

}  // namespace tflare::cli
