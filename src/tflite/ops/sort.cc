#include "tflite/ops/sort.h"

#include <algorithm>
#include <bit>

#include "expr/floats.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// A rank sort costs a comparison for each pair of keys, but only two nodes. Beyond this many comparisons, short runs
/// are rank-sorted and then merged.
constexpr int64_t kMaxPairwiseComparisons = int64_t{1} << 25;
constexpr int64_t kInitialRunLength = 128;

int64_t get_index_capacity(int64_t count) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))); }

/// Whether the key at index `a` sorts before that at `b`. Out-of-range indices sort last.
Expr sorts_before(const Value& keys, const Expr& row, const Expr& a, const Expr& b) {
  const auto key = [&](const Expr& at) {
    return select(at < keys.shape[1], keys.stored({row, at}),
                  get_reduction_identity(ReduceOp::kMax, get_arithmetic_type(keys.element)));
  };
  return (key(a) > key(b)) | (equal(key(a), key(b)) & (a < b));
}

/// Rank-sorts each run of `run_length` keys, and returns the indices of its first `k`: [rows, runs, k].
Value sort_runs(const Value& keys, int64_t run_length, int64_t k) {
  Graph& graph = *keys.graph;
  const Shape shape = {keys.shape[0], ceil_div(keys.shape[1], run_length), run_length};
  const Value ranks =
      compute(graph, shape, ReduceOp::kSum, {run_length}, [&](const Coordinates& at, const Coordinates& over) {
        return cast(kI32, sorts_before(keys, at[0], at[1] * run_length + over[0], at[1] * run_length + at[2]));
      });
  return compute(graph, replace_at(shape, 2, k), ReduceOp::kMax, {run_length},
                 [&](const Coordinates& at, const Coordinates& over) {
                   return select(equal(ranks.stored(replace_at(at, 2, over[0])), at[2]), at[1] * run_length + over[0],
                                 0);
                 });
}

/// Merges neighbouring runs by merge path: each output searches for the number of its predecessors in the left run.
Value merge_runs(const Value& keys, const Value& runs, int64_t k) {
  const int64_t run_length = runs.shape[2];
  const Shape shape = {runs.shape[0], ceil_div(runs.shape[1], 2), std::min(2 * run_length, k)};
  return compute(*keys.graph, shape, [&](const Coordinates& at) {
    const auto read_entry = [&](int side, const Expr& index) {
      const Coordinates entry_coordinates = {at[0], at[1] * 2 + side, index};
      return select(within(entry_coordinates, runs.shape), runs.stored(entry_coordinates), INT32_MAX);
    };
    const Expr left_count = find_partition_point(run_length, [&](const Expr& index) {
      const Expr right_index = at[2] - index - 1;
      return (right_index >= 0) & sorts_before(keys, at[0], read_entry(0, index), read_entry(1, right_index));
    });
    const Expr a = read_entry(0, left_count);
    const Expr b = read_entry(1, at[2] - left_count);
    return select(sorts_before(keys, at[0], a, b), a, b);
  });
}

}  // namespace

Expr to_sort_key(const Expr& x) {
  if (x.type() == kBool) return cast(kI32, x);
  if (x.type() == kU32) return bitcast(kI32, x) ^ INT32_MIN;
  if (x.type() != kF32) return x;
  const Expr bits = bitcast(kI32, x);
  return select(bits < 0, -(bits & INT32_MAX), bits);
}

Expr skip_nan_unless_last(ReduceOp reduce_op, const Expr& term, const Coordinates& over, const Shape& extents) {
  if (term.type() != kF32 || (reduce_op != ReduceOp::kMin && reduce_op != ReduceOp::kMax)) return term;
  return select(is_nan(term) & (flatten(over, extents) < count_elements(extents) - 1),
                get_reduction_identity(reduce_op, kF32), term);
}

Expr sort_key_to_float(const Expr& key) { return bitcast(kF32, select(key < 0, -key | INT32_MIN, key)); }

Expr pack_key_and_index(const Expr& key, const Expr& index, int64_t count) {
  const int64_t index_capacity = get_index_capacity(count);
  const Expr reversed_index = (index_capacity - 1) - index;
  if (key.range().low * index_capacity > INT32_MIN && (key.range().high + 1) * index_capacity <= INT32_MAX)
    return key * index_capacity + reversed_index;
  return cast(kI64, key) << 32 | cast(kI64, reversed_index);
}

Expr unpack_index(const Expr& packed, int64_t count) {
  const int64_t last = get_index_capacity(count) - 1;
  return last - (cast(kI32, packed) & last);
}

Expr find_partition_point(int64_t count, const std::function<Expr(const Expr& index)>& predicate) {
  Expr point = 0;
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count))); step > 0; step /= 2) {
    const Expr probe = point + (step - 1);
    point = select((probe < count) & predicate(probe), point + step, point);
  }
  return point;
}

Value argsort_descending(const Value& keys, int64_t k) {
  const int64_t count = keys.shape[1];
  const int64_t run_length = std::max<int64_t>(
      keys.count() * count <= kMaxPairwiseComparisons ? count : std::min(count, kInitialRunLength), 1);
  Value runs = sort_runs(keys, run_length, std::min(run_length, k));
  while (runs.shape[1] > 1) runs = merge_runs(keys, runs, k);
  return runs.reshape({keys.shape[0], k});
}

}  // namespace tflare::tflite
