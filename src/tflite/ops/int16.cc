#include "tflite/ops/int16.h"

#include <algorithm>
#include <cmath>

#include "tflite/ops/fixed_point.h"
#include "tflite/ops/sort.h"

namespace tflare::tflite {
namespace {

using enum DataType;

constexpr int kQ15One = 1 << 15;

/// Interpolates linearly between neighbouring entries. `position` and the result have `fraction_bits` fraction bits.
Expr interpolate(const Value& table, const Expr& position, int fraction_bits) {
  const Expr first = table.stored({position >> fraction_bits});
  return first * (1 << fraction_bits) +
         (table.stored({(position >> fraction_bits) + 1}) - first) * (position & ((1 << fraction_bits) - 1));
}

/// Samples `function` at 512 intervals from `low` to `high`. Each entry is corrected by half of its interval's error at
/// the midpoint.
Value make_lookup_table(Graph& graph, double low, double high, double (*function)(double)) {
  constexpr int kIntervals = 512;
  const auto sample = [&](double i) { return function(low + (high - low) * i / kIntervals) * kQ15One; };
  std::vector<int32_t> entries;
  for (int i = 0; i <= kIntervals; ++i) {
    const double error = std::round((std::round(sample(i)) + sample(i + 1)) / 2) - std::round(sample(i + 0.5));
    const double entry = std::round(sample(i)) - (i < kIntervals ? std::round(error / 2) : 0);
    entries.push_back(std::min(static_cast<int32_t>(entry), kQ15One - 1));
  }
  return constant(graph, {kIntervals + 1}, entries);
}

/// `position` runs from 0 to 65,535 across the table.
Expr look_up(const Value& table, const Expr& position) {
  constexpr int kFractionBits = 7;
  return (interpolate(table, clamp(position, 0, 2 * kQ15One - 1), kFractionBits) + (1 << (kFractionBits - 1))) >>
         kFractionBits;
}

}  // namespace

bool uses_int16_tables(const Encoding& input, const Encoding& output) {
  constexpr float kScaleTolerance = 1e-3F;
  return is_int16(input) && is_int16(output) && std::abs(output.scale * kQ15One - 1) < kScaleTolerance;
}

Value compute_int16_sigmoid(const Value& x, const Encoding& encoding, bool is_tanh) {
  // The table holds sigmoid(i / 24) in 16 bits, plus half of the interpolation error at the next midpoint. tanh(x) is 2
  // · sigmoid(2x) - 1.
  constexpr int kLastIndex = 255;
  constexpr double kEntriesPerUnit = 24;
  const auto exact_entry = [](double i) { return 2 * kQ15One / (1 + std::exp(-i / kEntriesPerUnit)); };
  std::vector<int32_t> entries;
  for (int i = 0; i < kLastIndex; ++i) {
    const double interpolation_error = exact_entry(i + 0.5) - (exact_entry(i) + exact_entry(i + 1)) / 2;
    entries.push_back(static_cast<int32_t>(std::lround(exact_entry(i) + interpolation_error / 2)));
  }
  entries.push_back(2 * kQ15One - 1);
  const Value table = constant(*x.graph, {kLastIndex + 1}, entries);
  const int fraction_bits = is_tanh ? 8 : 9;

  // The input is rescaled to units of 1 / (24 · 512), by a factor that is truncated to 15 bits. With a scale above 5
  // the CPU's product can overflow, far into the range where the function saturates. The clamp prevents that.
  double factor = std::min(kEntriesPerUnit * 512 * x.scale, 0x1p30);
  int shift = 0;
  for (; factor <= (kQ15One - 1) / 2.0 && shift < 30; ++shift) factor *= 2;
  const int max_input = (1 << 30) / std::max(static_cast<int>(factor), 1);
  const auto element = [&](const Coordinates& at) {
    const Expr position =
        (clamp(x.stored(at), -max_input, max_input) * static_cast<int>(factor) + (1 << shift) / 2) >> shift;
    const Expr magnitude = max(position, -position);
    const Expr upper = select(magnitude < kLastIndex << fraction_bits, interpolate(table, magnitude, fraction_bits),
                              (is_tanh ? 0xFFFF : 0xFFFE) << fraction_bits);
    const Expr mirrored = select(position < 0, (2 * kQ15One << fraction_bits) - 1 - upper, upper);
    return is_tanh ? (mirrored - (kQ15One << fraction_bits) + 128) >> fraction_bits
                   : (mirrored + 512) >> (fraction_bits + 1);
  };
  return {*x.graph, x.graph->map(encoding.tensor(x.shape), element), encoding};
}

Value compute_int16_softmax(const Value& x, const Encoding& encoding, float beta) {
  constexpr float kExpInputRange = 10;
  Graph& graph = *x.graph;
  const Value exponentials =
      make_lookup_table(graph, -kExpInputRange, 0, [](double argument) { return std::exp(argument); });
  const Value reciprocals = make_lookup_table(graph, 1, 2, [](double argument) { return 1 / argument; });
  const size_t last_axis = x.rank() - 1;
  const auto reduce_rows = [&](ReduceOp reduce_op, const Graph::ElementFunction& term) {
    return compute(
        graph, replace_at(x.shape, last_axis, 1), reduce_op, {x.shape.back()},
        [&](const Coordinates& at, const Coordinates& over) { return term(replace_at(at, last_axis, over[0])); });
  };
  const Value row_max = reduce_rows(ReduceOp::kMax, [&](const Coordinates& at) { return x.stored(at); });
  const auto get_exponential = [&](const Coordinates& at) {
    const Expr scaled_difference =
        cast(kF32, x.stored(at) - row_max.broadcast(at)) * (x.scale * beta * (2 * kQ15One - 1) / kExpInputRange);
    return look_up(exponentials,
                   cast(kI32, call(Op::kRoundEven, clamp(scaled_difference, -2 * kQ15One, 0))) + (2 * kQ15One - 1));
  };
  const Value row_sum = reduce_rows(ReduceOp::kSum, get_exponential);
  const auto element = [&](const Coordinates& at) {
    // The sum is a power of two times a number from 1 to 2.
    const Expr sum = row_sum.broadcast(at);
    const Expr sum_exponent = find_partition_point(30, [&](const Expr& bit) { return (sum >> (bit + 1)) > 0; });
    const Expr fraction = (((sum << (30 - sum_exponent)) >> 13) + 1) / 2 - 2 * kQ15One;
    return min((get_exponential(at) * look_up(reciprocals, fraction) + ((1 << sum_exponent) >> 1)) >> sum_exponent,
               kQ15One - 1);
  };
  return {graph, graph.map(encoding.tensor(x.shape), element), encoding};
}

}  // namespace tflare::tflite
