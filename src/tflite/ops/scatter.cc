// Ops that write at indices held in a tensor. They are lowered as gathers: each output element finds its own updates.
#include "tflite/ops/scatter.h"

#include <limits>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"
#include "tflite/ops/sort.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// Up to this many terms, each output element tests every update, in one node.
constexpr double kMaxDirectTerms = 1 << 26;
constexpr int64_t kScanRadix = 16;
/// The direct form is also used unless the counts of updates and of output rows both exceed this.
constexpr int64_t kMaxDirectExtent = 4 * kScanRadix;

/// Sorts the updates by target and reduces equal targets by a segmented scan. Each output row then finds its segment by
/// binary search.
Value scatter_sorted(ReduceOp reduce_op, const Value& targets, int64_t row_count, int64_t width,
                     const Graph::ElementFunction& update) {
  Graph& graph = *targets.graph;
  const int64_t count = targets.count();
  const Value permutation = argsort_descending(targets.reshape({1, count}), count).reshape({count});
  const Value sorted_targets =
      targets.view({count}, [&](const Coordinates& at) { return Coordinates{permutation.stored(at)}; });
  Value partial_results = compute(graph, {count, width},
                                  [&](const Coordinates& at) { return update({permutation.stored({at[0]}), at[1]}); });
  const Expr identity_value = get_reduction_identity(reduce_op, partial_results.element);
  for (int64_t scan_stride = 1; scan_stride < count; scan_stride *= kScanRadix) {
    partial_results = compute(
        graph, partial_results.shape, reduce_op, {kScanRadix}, [&](const Coordinates& at, const Coordinates& over) {
          const Expr earlier_index = at[0] - over[0] * scan_stride;
          return select(
              (earlier_index >= 0) & equal(sorted_targets.stored({earlier_index}), sorted_targets.stored({at[0]})),
              partial_results.stored({earlier_index, at[1]}), identity_value);
        });
  }
  const Value segment_ends = compute(graph, {row_count}, [&](const Coordinates& at) {
    const Expr last =
        find_partition_point(count, [&](const Expr& probe) { return sorted_targets.stored({probe}) >= at[0]; }) - 1;
    return select(equal(sorted_targets.stored({last}), at[0]), last, -1);
  });
  return compute(graph, {row_count, width}, [&](const Coordinates& at) {
    const Expr last = segment_ends.stored({at[0]});
    return select(last >= 0, partial_results.stored({last, at[1]}), identity_value);
  });
}

/// Converts `rows` of coordinates to flat indices within `shape`, or to -1 if they are out of bounds.
Value flatten_indices(const Value& rows, const Shape& shape) {
  return compute(*rows.graph, {rows.shape[0]}, [&](const Coordinates& at) {
    Coordinates coordinates;
    for (int axis = 0; axis < std::ssize(shape); ++axis) coordinates.push_back(rows.index({at[0], axis}));
    return select(within(coordinates, shape), flatten(coordinates, shape), -1);
  });
}

Shape read_shape_input(OpContext& c, int i) {
  Shape shape = c.integers(i);
  make_axis_variables(shape);  // Checks the rank, the signs and the size.
  return shape;
}

void lower_scatter_nd(OpContext& c) {
  const Value indices = c.input(0);
  const Value updates = c.input(1);
  const Shape shape = read_shape_input(c, 2);
  require(indices.rank() > 0 && indices.shape.back() <= std::ssize(shape),
          "indices has shape {}; expected a last extent of at most the rank of the output {}", indices.shape, shape);
  const Shape outer_shape = slice(indices.shape, 0, indices.rank() - 1);
  const Shape indexed_shape = slice(shape, 0, indices.shape.back());
  const Shape inner_shape = slice(shape, indexed_shape.size());
  require_shape(updates, concat(outer_shape, inner_shape), "updates");
  assert_coordinates(c, indices, indexed_shape);
  const Value rows = updates.reshape({count_elements(outer_shape), count_elements(inner_shape)});
  const Value targets = flatten_indices(indices.reshape({rows.shape[0], indices.shape.back()}), indexed_shape);
  const Value sums = scatter(ReduceOp::kSum, targets, count_elements(indexed_shape), rows.shape[1],
                             [&](const Coordinates& at) { return rows.number(at); });
  c.set_output(convert(sums, c.output_like(updates)).reshape(shape));
}

void lower_sparse_to_dense(OpContext& c) {
  const Value indices = c.input(0);
  const Shape shape = read_shape_input(c, 1);
  const Value values = c.input(2);
  const Value fill_value = reinterpret(c.input(3).reshape({}), values);
  const int64_t count = indices.rank() == 0 ? 1 : indices.shape[0];
  require(values.rank() == 0 || values.shape == Shape{count}, "values has shape {}; expected a scalar or [{}]",
          values.shape, count);
  const Value rows = indices.reshape({count, std::ssize(shape)});
  assert_coordinates(c, rows, shape);
  const Value last_updates = find_last_updates(flatten_indices(rows, shape), count_elements(shape));
  c.set_output(values.map(shape, [&](const Coordinates& at) {
    const Expr update_index = last_updates.stored({flatten(at, shape)});
    return select(update_index >= 0, values.stored(Coordinates(values.rank(), update_index)), fill_value.stored({}));
  }));
}

void lower_segment_reduction(OpContext& c, ReduceOp reduce_op, int64_t segment_count) {
  const Value x = c.input(0);
  const Value ids = c.input(1);
  require(ids.rank() <= x.rank() && slice(x.shape, 0, ids.rank()) == ids.shape,
          "segment_ids has shape {}; expected a prefix of {}", ids.shape, x.shape);
  require(segment_count >= 0, "num_segments is {}; expected at least 0", segment_count);
  require(x.element != kBool, "input 0 has type bool; expected a numeric type");
  assert_elements(c, ids, format("segment ids must be less than {}", segment_count),
                  [&](const Expr& id, const Coordinates&) { return id < segment_count; });
  const Shape inner_shape = slice(x.shape, ids.rank());
  const Value rows = x.reshape({ids.count(), count_elements(inner_shape)});
  const Value flat_ids = ids.reshape({ids.count()});
  const Value targets = compute(c.graph, flat_ids.shape, [&](const Coordinates& at) { return flat_ids.index(at); });
  const bool skips_nan = rows.is_float() && (reduce_op == ReduceOp::kMin || reduce_op == ReduceOp::kMax);
  const Value result = scatter(reduce_op, targets, segment_count, rows.shape[1], [&](const Coordinates& at) {
    return skips_nan ? replace_nan(rows.number(at), get_reduction_identity(reduce_op, kF32)) : rows.number(at);
  });
  c.set_output(encode(c.graph, c.output_like(x), result.shape, [&](const Coordinates& at) {
                 // An empty segment's minimum or maximum is finite.
                 constexpr float kMaxFloat = std::numeric_limits<float>::max();
                 const Expr number = result.number(at);
                 if (!result.is_float()) return number;
                 return reduce_op == ReduceOp::kMax   ? max(number, -kMaxFloat)
                        : reduce_op == ReduceOp::kMin ? min(number, kMaxFloat)
                                                      : number;
               }).reshape(insert_at(inner_shape, 0, segment_count)));
}

template <ReduceOp kReduceOp>
void lower_unsorted_segment_reduction(OpContext& c) {
  lower_segment_reduction(c, kReduceOp, c.integer(2));
}

void lower_segment_sum(OpContext& c) {
  const Shape ids = c.integers(1);
  lower_segment_reduction(c, ReduceOp::kSum, ids.empty() ? 0 : ids.back() + 1);
}

void lower_embedding_lookup_sparse(OpContext& c) {
  const CombinerType combiner = c.options<EmbeddingLookupSparseOptions>().combiner;
  const Value ids = c.input(0, 1);
  const Value indices = c.input(1, 2);
  const Shape dense_shape = read_shape_input(c, 2);
  const Value weights = c.float_input(3, 1);
  const Value table = c.input(4);
  require(!dense_shape.empty(), "dense_shape is empty; expected at least one extent");
  require(table.rank() >= 2 && table.is_real(),
          "the table is {} {}; expected a float or quantized tensor of rank 2 or more", table.type, table.shape);
  require_shape(indices, {ids.count(), std::ssize(dense_shape)}, "indices");
  require_shape(weights, ids.shape, "weights");
  assert_indices(c, ids, table.shape[0], "ids");
  const Shape outer_shape = slice(dense_shape, 0, dense_shape.size() - 1);
  const Value rows = table.reshape({table.shape[0], count_elements(slice(table.shape, 1))});
  assert_coordinates(c, indices.view({ids.count(), std::ssize(outer_shape)}, std::identity()), outer_shape);
  const Value targets = flatten_indices(indices, outer_shape);
  const int64_t row_count = count_elements(outer_shape);
  const Value sums = scatter(ReduceOp::kSum, targets, row_count, rows.shape[1], [&](const Coordinates& at) {
    return rows.number({ids.index({at[0]}), at[1]}) * weights.number({at[0]});
  });
  const Value weight_sums = scatter(ReduceOp::kSum, targets, row_count, 1, [&](const Coordinates& at) {
    const Expr weight = weights.number({at[0]});
    return combiner == CombinerType::kSqrtn ? weight * weight : weight;
  });
  c.set_output(compute(c.graph, sums.shape, [&](const Coordinates& at) {
                 if (combiner == CombinerType::kSum) return sums.number(at);
                 const Expr weight_sum = weight_sums.broadcast(at);
                 return select(
                     equal(weight_sum, 0), 0,
                     sums.number(at) / (combiner == CombinerType::kMean ? weight_sum : call(Op::kSqrt, weight_sum)));
               }).reshape(concat(outer_shape, slice(table.shape, 1))));
}

}  // namespace

Value scatter(ReduceOp reduce_op, const Value& targets, int64_t row_count, int64_t width,
              const Graph::ElementFunction& update) {
  const double term_count =
      static_cast<double>(targets.count()) * static_cast<double>(count_elements({row_count, width}));
  if (term_count > kMaxDirectTerms && std::min(targets.count(), row_count) > kMaxDirectExtent) {
    return scatter_sorted(reduce_op, targets, row_count, width, update);
  }
  return compute(*targets.graph, {row_count, width}, reduce_op, targets.shape,
                 [&](const Coordinates& at, const Coordinates& over) {
                   const Expr term = update({over[0], at[1]});
                   return select(equal(targets.stored(over), at[0]), term,
                                 get_reduction_identity(reduce_op, term.type()));
                 });
}

Value find_last_updates(const Value& targets, int64_t row_count) {
  return scatter(ReduceOp::kMax, targets, row_count, 1, [](const Coordinates& at) { return at[0]; })
      .reshape({row_count});
}

OpRows get_scatter_ops() {
  using enum Builtin;
  constexpr std::string_view kOutOfRangeNote = "An index out of range fails the run.";
  constexpr std::string_view kSegmentNote = "A negative id is dropped, and one that is too large fails the run.";
  return {
      {SCATTER_ND, lower_scatter_nd, kOutOfRangeNote},
      {SPARSE_TO_DENSE, lower_sparse_to_dense, kOutOfRangeNote},
      {UNSORTED_SEGMENT_SUM, lower_unsorted_segment_reduction<ReduceOp::kSum>, kSegmentNote},
      {UNSORTED_SEGMENT_PROD, lower_unsorted_segment_reduction<ReduceOp::kProduct>, kSegmentNote},
      {UNSORTED_SEGMENT_MIN, lower_unsorted_segment_reduction<ReduceOp::kMin>, kSegmentNote},
      {UNSORTED_SEGMENT_MAX, lower_unsorted_segment_reduction<ReduceOp::kMax>, kSegmentNote},
      {EMBEDDING_LOOKUP_SPARSE, lower_embedding_lookup_sparse, kOutOfRangeNote},
      {SEGMENT_SUM, lower_segment_sum, "The ids determine the output's shape, so they must be constant."},
  };
}

}  // namespace tflare::tflite
