#include "kernels/tile/words.h"

#include <algorithm>

#include "kernels/analysis/op_counts.h"

namespace tflare {
namespace {

using enum DataType;

/// For elements narrower than a word.
Expr pack_word(std::span<const Expr> values, DataType element) {
  // One select of the word, not one for each element.
  const auto shares_condition = [&](const Expr& value) {
    return value.op() == Op::kSelect && value.arg(0).same(values[0].arg(0)) && value.arg(2).is_constant();
  };
  if (values.size() > 1 && std::ranges::all_of(values, shares_condition)) {
    const auto pack_branch = [&](size_t arg) {
      std::vector<Expr> chosen;
      for (const Expr& value : values) chosen.push_back(value.arg(arg));
      return pack_word(chosen, element);
    };
    return select(values[0].arg(0), pack_branch(1), pack_branch(2));
  }
  if (element == kF16) return Expr::make(Op::kPackFp16, {values.front(), values.back()});

  Expr packed = word(0);
  if (element == kI8 && values.size() % 2 == 0 &&
      std::ranges::all_of(values, &Expr::defined, match_byte_quantization)) {
    for (int i = 0; i < std::ssize(values); i += 2)
      packed = packed |
               Expr::make(Op::kPackBytes, {match_byte_quantization(values[i]), match_byte_quantization(values[i + 1])})
                   << 8 * i;
    return packed ^ word(0x80808080);
  }
  const int bits = get_bit_width(element);
  for (int i = 0; i < std::ssize(values); ++i)
    packed = packed | (bitcast(kU32, cast(kI32, values[i])) & ((1 << bits) - 1)) << bits * i;
  return packed;
}

}  // namespace

Expr unpack(std::span<const Expr> words, DataType element, int64_t index) {
  const int bits = get_bit_width(element);
  const Expr& source_word = words[index * bits / 32];
  const int shift = static_cast<int>(index * bits % 32);
  switch (element) {
    case kF16: return call(shift == 0 ? Op::kLowHalf : Op::kHighHalf, source_word);
    case kBool: return ~equal(source_word & word(0xffU << shift), 0);
    case kU8:
    case kU16: return bitcast(kI32, source_word >> shift) & ((1 << bits) - 1);
    case kI4:
    case kI8:
    case kI16: return bitcast(kI32, source_word << (32 - bits - shift)) >> (32 - bits);
    case kI64: return cast(kI64, source_word) | cast(kI64, words[index * 2 + 1]) << 32;
    default: return bitcast(element, source_word);
  }
}

std::vector<Expr> pack(std::span<const Expr> values, DataType element) {
  const size_t per_word = std::max(32 / get_bit_width(element), 1);
  std::vector<Expr> words;
  for (size_t i = 0; i < values.size(); i += per_word) {
    if (per_word > 1) {
      words.push_back(pack_word(values.subspan(i, std::min(per_word, values.size() - i)), element));
    } else if (element == kI64) {
      words.insert(words.end(), {cast(kU32, values[i]), cast(kU32, values[i] >> 32)});
    } else {
      words.push_back(bitcast(kU32, values[i]));
    }
  }
  return words;
}

}  // namespace tflare
