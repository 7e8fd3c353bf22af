// Ops that read at indices held in a tensor.
#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"
#include "tflite/ops/sort.h"

namespace tflare::tflite {
namespace {

/// Copies elements of `table`, or decodes them if it is quantized and the output is a float.
void lower_lookup(OpContext& c, const Value& table, const Shape& shape,
                  const std::function<Coordinates(Coordinates)>& source) {
  if (table.has_scales() && c.output().is_float()) {
    return c.map_output(shape, [&](const Coordinates& at) {
      const Coordinates source_coordinates = source(at);
      return table.groups ? select(within(source_coordinates, table.shape), table.number(source_coordinates), 0)
                          : table.number(source_coordinates);
    });
  }
  require_supported(
      !table.groups,
      "output 0 has type {}; expected a float type, since the table is quantized per channel or blockwise",
      c.declared_output().type);
  c.set_output(table.view(shape, source));
}

void lower_gather(OpContext& c) {
  const Value table = c.weights(0);
  const Value indices = c.input(1);
  const auto& options = c.options<GatherOptions>();
  const int axis = resolve_axis(options.axis, table.rank());
  const int batch_dims = options.batch_dims + (options.batch_dims < 0 ? indices.rank() : 0);
  require(
      batch_dims >= 0 && batch_dims <= axis && batch_dims <= indices.rank() &&
          slice(table.shape, 0, batch_dims) == slice(indices.shape, 0, batch_dims),
      "batch_dims is {}; expected from 0 to axis={}, with as many equal leading extents in params {} and indices {}",
      batch_dims, axis, table.shape, indices.shape);
  assert_indices(c, indices, table.shape[axis]);
  const int indices_end_axis = axis + indices.rank() - batch_dims;
  const Shape shape =
      concat(concat(slice(table.shape, 0, axis), slice(indices.shape, batch_dims)), slice(table.shape, axis + 1));
  lower_lookup(c, table, shape, [&](const Coordinates& at) {
    const Expr index = indices.index(concat(slice(at, 0, batch_dims), slice(at, axis, indices_end_axis)));
    return concat(concat(slice(at, 0, axis), {index}), slice(at, indices_end_axis));
  });
}

void lower_gather_nd(OpContext& c) {
  const Value table = c.weights(0);
  const Value indices = c.input(1);
  require(indices.rank() > 0 && indices.shape.back() <= table.rank(),
          "indices has shape {}; expected a last extent of at most the rank of params {}", indices.shape, table.shape);
  const int outer_rank = indices.rank() - 1;
  const int index_depth = static_cast<int>(indices.shape.back());
  assert_coordinates(c, indices, slice(table.shape, 0, index_depth));
  lower_lookup(c, table, concat(slice(indices.shape, 0, outer_rank), slice(table.shape, index_depth)),
               [&](const Coordinates& at) {
                 Coordinates source_coordinates;
                 for (int axis = 0; axis < index_depth; ++axis)
                   source_coordinates.push_back(indices.index(concat(slice(at, 0, outer_rank), {axis})));
                 return concat(source_coordinates, slice(at, outer_rank));
               });
}

void lower_embedding_lookup(OpContext& c) {
  const Value ids = c.input(0, 1);
  const Value table = c.weights(1);
  require(table.rank() >= 2, "the table in input 1 has shape {}; expected rank 2 or more", table.shape);
  assert_indices(c, ids, table.shape[0], "ids");
  lower_lookup(c, table, replace_at(table.shape, 0, ids.count()),
               [&](const Coordinates& at) { return replace_at(at, 0, ids.index({at[0]})); });
}

void lower_hashtable_lookup(OpContext& c) {
  const Value queries = c.input(0, 1);
  const Value keys = c.input(1, 1);
  const Value table = c.input(2);
  require(table.rank() > 0 && table.shape[0] == keys.count(),
          "values has shape {}; expected a first extent of key_count={}", table.shape, keys.count());
  const Value rows = compute(c.graph, queries.shape, [&](const Coordinates& at) {
    const Expr key = queries.index(at);
    const Expr row = find_partition_point(keys.count(), [&](const Expr& probe) { return keys.index({probe}) < key; });
    return select((row < keys.count()) & equal(keys.index({row}), key), row, -1);
  });
  lower_lookup(c, table, replace_at(table.shape, 0, queries.count()),
               [&](const Coordinates& at) { return replace_at(at, 0, rows.stored({at[0]})); });
  c.map_output(queries.shape, [&](const Coordinates& at) { return rows.stored(at) >= 0; }, 1);
}

}  // namespace

OpRows get_gather_ops() {
  using enum Builtin;
  constexpr std::string_view kOutOfRangeNote = "An index out of range fails the run.";
  return {
      {GATHER, lower_gather, kOutOfRangeNote},
      {GATHER_ND, lower_gather_nd, kOutOfRangeNote},
      {EMBEDDING_LOOKUP, lower_embedding_lookup, kOutOfRangeNote},
      {HASHTABLE_LOOKUP, lower_hashtable_lookup, "Numeric values only."},
  };
}

}  // namespace tflare::tflite
