// Reductions over whole axes, argmax, top-k and prefix sums.
#include <algorithm>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/ops/fixed_point.h"
#include "tflite/ops/sort.h"

namespace tflare::tflite {
namespace {

using enum DataType;

/// Splits the shape of `x` into the axes that input 1 lists, and the others.
struct ReducedAxes {
  ReducedAxes(OpContext& c, const Value& x) : reduced(x.rank()), keep_dims(c.options<ReducerOptions>().keep_dims) {
    for (const int64_t axis : x.rank() == 0 ? Shape() : c.integers(1)) reduced[resolve_axis(axis, x.rank())] = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (reduced[axis]) extents.push_back(x.shape[axis]);
      if (keep_dims || !reduced[axis]) shape.push_back(reduced[axis] ? 1 : x.shape[axis]);
    }
  }

  Coordinates get_input_coordinates(const Coordinates& at, const Coordinates& over) const {
    Coordinates result;
    auto next_kept = at.begin();
    auto next_reduced = over.begin();
    for (const bool is_reduced : reduced) {
      result.push_back(is_reduced ? *next_reduced++ : *next_kept);
      if (keep_dims || !is_reduced) ++next_kept;
    }
    return result;
  }

  std::vector<bool> reduced;
  bool keep_dims;
  Shape shape;
  Shape extents;
};

void lower_reduction(OpContext& c, ReduceOp reduce_op, bool is_logical = false) {
  const Value x = c.input(0);
  require(is_logical == (x.element == kBool), "input 0 has type {}; expected {}", x.type,
          is_logical ? "bool" : "a numeric type");
  const Encoding encoding = c.output_like(x);
  const ReducedAxes reduced_axes(c, x);
  const int64_t count = count_elements(reduced_axes.extents);
  const bool is_mean = c.op.code == Builtin::MEAN;
  const float inverse_count = is_mean && count > 0 ? 1 / static_cast<float>(count) : 1.0F;
  // Quantized sums are exact, in integers, as long as they cannot overflow.
  const bool sums_stored_integers =
      x.is_quantized() && reduce_op == ReduceOp::kSum && (count << get_bit_width(x.element)) <= INT32_MAX;
  const bool needs_int64_sum = is_mean && !x.is_real();

  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    const Coordinates source = reduced_axes.get_input_coordinates(at, over);
    return sums_stored_integers ? x.stored(source)
           : needs_int64_sum    ? cast(kI64, x.number(source))
           : x.is_float()       ? skip_nan_unless_last(reduce_op, x.number(source), over, reduced_axes.extents)
                                : x.number(source);
  };
  const auto epilogue = [&](const Coordinates&, const Expr& accumulator) {
    if (sums_stored_integers && is_mean && uses_fixed_point(c.lowering.rounding, {x, encoding})) {
      const bool is_global_pool =
          reduced_axes.keep_dims && reduced_axes.reduced == std::vector{false, true, true, false};
      return encoding.encode_steps(compute_fixed_point_mean(x, accumulator, count, is_global_pool, encoding));
    }
    if (sums_stored_integers)
      return encoding.encode_steps(cast(kF32, accumulator - count * x.zero_point) *
                                   (x.scale / encoding.scale * inverse_count));
    if (needs_int64_sum)
      return encoding.encode(select(accumulator < 0, accumulator + (count - 1), accumulator) / count);
    return encoding.encode(is_mean ? accumulator * inverse_count : accumulator);
  };
  c.set_output({c.graph,
                c.graph.reduce(encoding.tensor(reduced_axes.shape), reduce_op, reduced_axes.extents, term, epilogue),
                encoding});
}

Encoding get_index_encoding(OpContext& c, int i) {
  const Encoding encoding = c.output(i);
  require(!encoding.is_real() && get_bit_width(encoding.element) >= 16,
          "output {} has type {}; expected an unquantized integer type of at least 16 bits", i, encoding.type);
  return encoding;
}

/// The keys that order the stored elements of `x`.
Expr read_sort_key(const Value& x, Coordinates at) {
  require(x.type != ElementType::kComplex64, "input 0 has type complex64; expected an ordered type");
  return to_sort_key(x.stored(std::move(at)));
}

void lower_arg_min_max(OpContext& c) {
  const Value x = c.input(0);
  const int axis = resolve_axis(c.integer(1), x.rank());
  const int64_t count = x.shape[axis];
  require(count > 0, "axis {} of the shape {} is empty; expected an extent of at least 1", axis, x.shape);
  const Shape shape = erase_at(x.shape, axis);
  const Encoding encoding = get_index_encoding(c, 0);
  const auto key = [&](const Coordinates& at, const Coordinates& over) {
    const Coordinates source = insert_at(at, axis, over[0]);
    const Expr directed_key = c.op.code == Builtin::ARG_MAX ? read_sort_key(x, source) : -1 - read_sort_key(x, source);
    // As on the CPU, any number is preferred to NaN.
    return x.is_float() ? select(is_nan(x.stored(source)), INT32_MIN, directed_key) : directed_key;
  };
  // A 64-bit key leaves no bits for the index, so the maximum is found first.
  const bool has_64_bit_keys = x.element == kI64;
  const Value max_key = has_64_bit_keys ? compute(c.graph, shape, ReduceOp::kMax, {count}, key) : Value();
  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    return pack_key_and_index(has_64_bit_keys ? select(equal(key(at, over), max_key.stored(at)), 1, 0) : key(at, over),
                              over[0], count);
  };
  const auto epilogue = [&](const Coordinates&, const Expr& packed) {
    return encoding.encode(unpack_index(packed, count));
  };
  c.set_output({c.graph, c.graph.reduce(encoding.tensor(shape), ReduceOp::kMax, {count}, term, epilogue), encoding});
}

void lower_top_k(OpContext& c) {
  const Value x = c.input(0);
  const int64_t k = c.integer(1);
  require(x.rank() > 0 && k >= 0 && k <= x.shape.back(), "k is {}; expected from 0 to the last extent of {}", k,
          x.shape);
  const int last_axis = x.rank() - 1;
  const Value rows = x.reshape({count_elements(slice(x.shape, 0, last_axis)), x.shape.back()});
  const Value keys = compute(c.graph, rows.shape, [&](const Coordinates& at) { return read_sort_key(rows, at); });
  const Value indices = argsort_descending(keys, k).reshape(replace_at(x.shape, last_axis, k));
  c.set_output(
      0, x.view(indices.shape, [&](const Coordinates& at) { return replace_at(at, last_axis, indices.stored(at)); }));
  c.set_output(1, convert(indices, get_index_encoding(c, 1)));
}

/// The sum of `term` over the preceding positions along `axis`, including the current one unless `exclusive`. Each
/// block sums its own positions, and adds the exclusive scan of the block sums.
Value compute_prefix_sum(Graph& graph, const Shape& shape, int axis, bool exclusive,
                         const Graph::ElementFunction& term) {
  constexpr int64_t kMaxBlockSize = 64;
  const int64_t block_size = std::clamp<int64_t>(shape[axis], 1, kMaxBlockSize);
  const auto masked = [&](const Expr& is_included, const Coordinates& at) { return select(is_included, term(at), 0); };
  std::optional<Value> block_offsets;
  if (shape[axis] > block_size) {
    const Value block_sums = compute(graph, replace_at(shape, axis, ceil_div(shape[axis], block_size)), ReduceOp::kSum,
                                     {block_size}, [&](const Coordinates& at, const Coordinates& over) {
                                       const Expr position = at[axis] * block_size + over[0];
                                       return masked(position < shape[axis], replace_at(at, axis, position));
                                     });
    block_offsets = compute_prefix_sum(graph, block_sums.shape, axis, true,
                                       [&](const Coordinates& at) { return block_sums.stored(at); });
  }
  return compute(
      graph, shape, ReduceOp::kSum, {block_size},
      [&](const Coordinates& at, const Coordinates& over) {
        return masked(over[0] < at[axis] % block_size + (exclusive ? 0 : 1),
                      replace_at(at, axis, at[axis] / block_size * block_size + over[0]));
      },
      [&](const Coordinates& at, const Expr& sum) {
        return block_offsets ? sum + block_offsets->stored(replace_at(at, axis, at[axis] / block_size)) : sum;
      });
}

void lower_cumsum(OpContext& c) {
  const Value x = c.input(0);
  require(x.element != kBool, "input 0 has type bool; expected a numeric type");
  const int axis = resolve_axis(c.integer(1), x.rank());
  const auto& options = c.options<CumsumOptions>();
  const auto apply_direction = [&](const Coordinates& at) {
    return options.reverse ? replace_at(at, axis, x.shape[axis] - 1 - at[axis]) : at;
  };
  const Value sums = compute_prefix_sum(c.graph, x.shape, axis, options.exclusive,
                                        [&](const Coordinates& at) { return x.number(apply_direction(at)); });
  c.set_output(convert(options.reverse ? sums.view(x.shape, apply_direction) : sums, c.output_like(x)));
}

}  // namespace

OpRows get_reduction_ops() {
  using enum Builtin;
  using C = OpContext&;
  constexpr std::string_view kTieNote = "Ties go to the lowest index.";
  return {
      {SUM, [](C c) { lower_reduction(c, ReduceOp::kSum); }},
      {MEAN, [](C c) { lower_reduction(c, ReduceOp::kSum); }},
      {REDUCE_PROD, [](C c) { lower_reduction(c, ReduceOp::kProduct); }},
      {REDUCE_MIN, [](C c) { lower_reduction(c, ReduceOp::kMin); }},
      {REDUCE_MAX, [](C c) { lower_reduction(c, ReduceOp::kMax); }},
      {REDUCE_ALL, [](C c) { lower_reduction(c, ReduceOp::kMin, true); }},
      {REDUCE_ANY, [](C c) { lower_reduction(c, ReduceOp::kMax, true); }},
      {ARG_MAX, lower_arg_min_max, kTieNote},
      {ARG_MIN, lower_arg_min_max, kTieNote},
      {TOPK_V2, lower_top_k, kTieNote},
      {CUMSUM, lower_cumsum},
  };
}

}  // namespace tflare::tflite
