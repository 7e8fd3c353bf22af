// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "tflare/tensor.h"

namespace tflare::cli {

bool is_npy_file(const Bytes& file);

/// Returns the array in its own shape, converted to the type of `spec`. Either order and either byte order is read.
/// Floats convert to floats, and integers to integers that hold their values; any other pair of types is rejected.
Tensor read_npy(const Bytes& file, TensorSpec spec);

/// Stores the tensors in order, under their names. The file is replaced atomically.
void write_npz(const std::string& path, const std::vector<Tensor>& tensors);

}  // namespace tflare::cli
