// Comparison, selection and sorting. Floats become integer keys, whose order is total and unaffected by fp16 storage.
#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// An integer with the same ordering as `x`. Both zeros have the same key, and NaNs sort beyond the infinities.
Expr to_sort_key(const Expr& x);
/// The inverse of `to_sort_key`, for floats.
Expr sort_key_to_float(const Expr& key);

/// Packs a `key` of up to 32 bits with its `index` in [0, count), so that one kMax finds the first maximum.
Expr pack_key_and_index(const Expr& key, const Expr& index, int64_t count);
Expr unpack_index(const Expr& packed, int64_t count);

/// For integer `keys` [rows, n], the indices [rows, k] of the largest keys, in descending order. The sort is stable.
Value argsort_descending(const Value& keys, int64_t k);

/// Binary search for the first index in [0, count] at which `predicate` is false. It must be true only on a prefix.
Expr find_partition_point(int64_t count, const std::function<Expr(const Expr& index)>& predicate);

/// Wraps a `term` of a reduction over `extents`. The CPU's minimum and maximum skip a NaN unless it is the last term.
Expr skip_nan_unless_last(ReduceOp reduce_op, const Expr& term, const Coordinates& over, const Shape& extents);

}  // namespace tflare::tflite
