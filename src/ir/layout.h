#pragma once

#include "base/types.h"

namespace tflare {

/// The number of consecutive vectors that lie in different banks of shared memory.
constexpr int64_t kBankVectors = 8;

/// Where a tensor's elements lie in linear memory.
struct Layout {
  DataType element = DataType::kF32;
  /// What may be read. The last extent can exceed the tensor's; those padded lanes hold `zero`.
  Shape extents = {};
  /// In elements, like `offset`.
  Shape strides = {};
  int64_t offset = 0;
  int32_t zero = 0;
  /// If not 0, the stride in elements between consecutive vectors of the last axis.
  int64_t plane = 0;

  static Layout dense(DataType element, const Shape& shape, int32_t zero = 0);
  /// With rows of whole vectors.
  static Layout padded(DataType element, Shape shape, int32_t zero = 0);
  /// For shared memory: rows of whole vectors lie an odd number of vectors apart, so that eight of them cause no bank
  /// conflict.
  static Layout bank_padded(DataType element, const Shape& shape, int32_t zero = 0);

  /// For shared memory that `wgmma` reads: a plane for each vector of the last axis, with neighbouring positions
  /// adjacent and padding for `tail_positions` more. Planes lie an odd multiple of `skew` vectors apart.
  static Layout planar(DataType element, const Shape& shape, int64_t tail_positions, int64_t skew);

  /// From the start of the memory to the end of the last row.
  int64_t bytes() const;
  bool is_dense() const;
  /// Whether every row is a whole number of aligned vectors.
  bool has_vector_rows() const;
};

}  // namespace tflare
