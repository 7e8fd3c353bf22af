// Locality-sensitive hashing. Each bit of a projection is the sign of a weighted sum of the hashes of the input's rows.
#include "tflite/lowering/op_table.h"

namespace tflare::tflite {
namespace {

using enum DataType;

Expr shift_right_logical(const Expr& x, int bits) {
  return (x >> bits) & Expr::constant(kI64, static_cast<Scalar>(UINT64_MAX >> bits));
}
Expr rotate_right(const Expr& x, int bits) { return shift_right_logical(x, bits) | x << (64 - bits); }

/// FarmHash's Fingerprint64, which defines the op, of two to eight kU32 `words`.
Expr compute_fingerprint64(const std::vector<Expr>& words) {
  const Expr k1 = Expr::constant(kI64, static_cast<Scalar>(0xb492b66fbe98f273));
  const Expr k2 = Expr::constant(kI64, static_cast<Scalar>(0x9ae16a3b2f90404f));
  const size_t word_count = words.size();
  const Expr factor = k2 + 8 * std::ssize(words);
  const auto read_word_pair = [&](size_t i) { return cast(kI64, words[i]) | cast(kI64, words[i + 1]) << 32; };
  const auto shift_mix = [&](const Expr& x) { return x * factor ^ shift_right_logical(x * factor, 47); };
  const auto hash_16_bytes = [&](const Expr& u, const Expr& v) { return shift_mix(v ^ shift_mix(u ^ v)) * factor; };
  const Expr last = read_word_pair(word_count - 2);
  if (word_count <= 4) {
    const Expr first = read_word_pair(0) + k2;
    return hash_16_bytes(rotate_right(last, 37) * factor + first, (rotate_right(first, 25) + last) * factor);
  }
  const Expr first = read_word_pair(0) * k1;
  return hash_16_bytes(rotate_right(first + read_word_pair(2), 43) + rotate_right(last * factor, 30) +
                           read_word_pair(word_count - 4) * k2,
                       first + rotate_right(read_word_pair(2) + k2, 18) + last * factor);
}

void lower_lsh_projection(OpContext& c) {
  using enum LshProjectionType;
  const LshProjectionType type = c.options<LSHProjectionOptions>().type;
  const Value seeds = c.float_input(0, 2);
  const Value x = c.input(1);
  const int64_t bits_per_hash = seeds.shape[1];
  require(x.rank() > 0 && x.shape[0] > 0, "input 1 has shape {}; expected at least one row", x.shape);
  require(bits_per_hash <= 32, "the hash seeds have shape {}; expected at most 32 bits for each hash", seeds.shape);
  require(type == kSparse || type == kDense, "option type is {}; expected SPARSE or DENSE", static_cast<int>(type));
  const Value rows = x.reshape({x.shape[0], x.count() / x.shape[0]});
  // With the seed, a row must fit the eight words of `compute_fingerprint64`.
  constexpr int64_t kMaxRowLength = 7;
  require_supported(
      get_bit_width(Encoding::from_type(x.type).element) == 32 && rows.shape[1] >= 1 && rows.shape[1] <= kMaxRowLength,
      "input 1 is {} {}; expected rows of 1 to {} 32-bit elements", x.type, x.shape, kMaxRowLength);
  const std::optional<Value> weights = c.has_input(2) ? std::optional(c.float_input(2, 1)) : std::nullopt;
  if (weights) require_shape(*weights, {x.shape[0]}, "weights");

  const auto term = [&](const Coordinates& at, const Coordinates& over) {
    std::vector<Expr> key = {bitcast(kU32, seeds.number(at))};
    for (int i = 0; i < rows.shape[1]; ++i) key.push_back(bitcast(kU32, rows.raw({over[0], i})));
    return cast(kF32, compute_fingerprint64(key)) * (weights ? weights->number(over) : 1.0F);
  };
  const Value signs = compute(c.graph, seeds.shape, ReduceOp::kSum, {x.shape[0]}, term,
                              [](const Coordinates&, const Expr& sum) { return cast(kI32, sum > 0); });
  if (type == kDense) return c.set_output(signs.reshape({seeds.count()}));
  c.set_output(compute(
      c.graph, {seeds.shape[0]}, ReduceOp::kSum, {bits_per_hash},
      [&](const Coordinates& at, const Coordinates& over) {
        return signs.stored(concat(at, over)) << (bits_per_hash - 1 - over[0]);
      },
      [&](const Coordinates& at, const Expr& sum) { return sum + (at[0] << bits_per_hash % 32); }));
}

}  // namespace

OpRows get_hashing_ops() {
  return {{Builtin::LSH_PROJECTION, lower_lsh_projection, "Rows of up to seven 32-bit numbers."}};
}

}  // namespace tflare::tflite
