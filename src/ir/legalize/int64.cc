// 64-bit integers as pairs of kU32 words, in two's complement.
#include "base/error.h"
#include "expr/floats.h"
#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

constexpr float kWordSpan = 4294967296.0f;

struct WordPair {
  Expr low;
  Expr high;
};

Expr as_word(const Expr& x) { return cast(DataType::kU32, x); }
Expr as_signed(const Expr& x) { return bitcast(DataType::kI32, x); }
/// All ones if the word's top bit is set.
Expr get_sign_extension(const Expr& x) { return word(0) - (x >> 31); }
Expr is_negative(const WordPair& x) { return as_signed(x.high) < 0; }
Expr is_zero(const WordPair& x) { return equal(x.low | x.high, 0); }
WordPair make_constant(int64_t value) {
  return {word(static_cast<uint32_t>(value)), word(static_cast<uint32_t>(value >> 32))};
}

WordPair select_pair(const Expr& condition, const WordPair& a, const WordPair& b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}

Expr is_less_unsigned(const WordPair& a, const WordPair& b) {
  return select(equal(a.high, b.high), a.low < b.low, a.high < b.high);
}
Expr is_less(const WordPair& a, const WordPair& b) {
  return select(equal(a.high, b.high), a.low < b.low, as_signed(a.high) < as_signed(b.high));
}

WordPair add(const WordPair& a, const WordPair& b) {
  const Expr low = a.low + b.low;
  return {low, a.high + b.high + as_word(low < a.low)};
}
WordPair subtract(const WordPair& a, const WordPair& b) {
  return {a.low - b.low, a.high - b.high - as_word(a.low < b.low)};
}
WordPair negate(const WordPair& x) { return subtract(make_constant(0), x); }
WordPair get_magnitude(const WordPair& x) { return select_pair(is_negative(x), negate(x), x); }

/// The upper word of the product, from 16-bit digits.
Expr multiply_high(const Expr& a, const Expr& b) {
  const Expr a0 = a & 0xffff;
  const Expr b0 = b & 0xffff;
  const Expr first = (a >> 16) * b0 + ((a0 * b0) >> 16);
  const Expr second = a0 * (b >> 16) + (first & 0xffff);
  return (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
}

WordPair multiply(const WordPair& a, const WordPair& b) {
  return {a.low * b.low, multiply_high(a.low, b.low) + a.low * b.high + a.high * b.low};
}

// A shift by 32 is undefined, so what crosses between the words is shifted in two steps.
WordPair shift_left(const WordPair& x, const Expr& amount) {
  const Expr bits = amount & 31;
  const Expr low = x.low << bits;
  return select_pair(amount < 32, {low, (x.high << bits) | (x.low >> 1 >> (bits ^ 31))}, {word(0), low});
}

WordPair shift_right(const WordPair& x, const Expr& amount) {
  const Expr bits = amount & 31;
  const Expr high = bitcast(DataType::kU32, as_signed(x.high) >> as_signed(bits));
  return select_pair(amount < 32, {(x.low >> bits) | (x.high << 1 << (bits ^ 31)), high},
                     {high, get_sign_extension(x.high)});
}

/// Long division of magnitudes, a bit at a time, then rounded down.
WordPair divide(const WordPair& a, const WordPair& b) {
  const WordPair divisor = get_magnitude(b);
  // One register shifts the dividend's bits out at the top and the quotient's bits in at the bottom.
  WordPair quotient = get_magnitude(a);
  WordPair remainder = make_constant(0);
  for (int bit = 0; bit < 64; ++bit) {
    remainder = shift_left(remainder, word(1));
    remainder.low = remainder.low | (quotient.high >> 31);
    const Expr fits = ~is_less_unsigned(remainder, divisor);
    remainder = select_pair(fits, subtract(remainder, divisor), remainder);
    quotient = shift_left(quotient, word(1));
    quotient.low = quotient.low | as_word(fits);
  }
  const WordPair negative = negate(add(quotient, {as_word(~is_zero(remainder)), word(0)}));
  return select_pair(is_zero(b), make_constant(0), select_pair(is_negative(a) ^ is_negative(b), negative, quotient));
}

WordPair from_float(const Expr& x) {
  const Expr magnitude = call(Op::kAbs, x);
  const Expr high = call(Op::kFloor, magnitude * (1 / kWordSpan));
  const WordPair truncated = {as_word(magnitude - high * kWordSpan), as_word(high)};
  return select_pair(x < 0.0f, negate(truncated), truncated);
}

/// Rounds once: the magnitude is shifted into one word, whose lowest bit records whether any set bit was dropped.
Expr to_float(const WordPair& x) {
  const WordPair magnitude = get_magnitude(x);
  // The bit count of the upper word, or one more where its conversion rounds up to a power of two.
  const Expr shift = clamp(get_biased_exponent(cast(DataType::kF32, magnitude.high)) - (kFloatExponentBias - 1), 0, 32);
  const WordPair shifted = shift_right(magnitude, as_word(shift));
  const Expr dropped = shift_left(magnitude, as_word(32 - shift)).low;
  const Expr rounded = cast(DataType::kF32, shifted.low | as_word(~equal(dropped, 0)));
  const Expr result = rounded * bitcast(DataType::kF32, (shift + kFloatExponentBias) << kFloatFractionBits);
  return select(is_negative(x), -result, result);
}

class Int64Splitter {
 public:
  explicit Int64Splitter(Kernel& kernel) : kernel_(kernel) {}

  void rewrite(Statement statement, Block& out) {
    if (split_definition<stmt::Let>(statement, out) || split_definition<stmt::Declare>(statement, out) ||
        split_definition<stmt::Assign>(statement, out)) {
      return;
    }
    rewrite_operands(statement, [this](const Expr& expr) { return narrow(expr); });
    out.push_back(std::move(statement));
  }

 private:
  template <typename Kind>
  bool split_definition(const Statement& statement, Block& out) {
    const Kind* kind = std::get_if<Kind>(&statement.kind);
    if (kind == nullptr || kind->variable.type() != DataType::kI64) return false;
    const WordPair variable = split(kind->variable);
    const WordPair value = split(kind->value);
    out.push_back({Kind{variable.low, value.low}});
    out.push_back({Kind{variable.high, value.high}});
    return true;
  }

  /// For an expression of any other type, which may have kI64 ones within.
  Expr narrow(const Expr& expr) {
    if (expr.args().empty()) return expr;
    if (const auto found = narrowed_.find(expr.hash()); found != narrowed_.end()) return found->second;
    Expr result = expr.arg(0).type() == DataType::kI64 ? narrow_int64_op(expr) : narrow_arguments(expr);
    return narrowed_.emplace(expr.hash(), std::move(result)).first->second;
  }

  Expr narrow_arguments(const Expr& expr) {
    std::vector<Expr> args;
    bool changed = false;
    for (const Expr& arg : expr.args()) {
      args.push_back(narrow(arg));
      changed = changed || !args.back().same(arg);
    }
    return changed ? expr.with_args(std::move(args)) : expr;
  }

  Expr narrow_int64_op(const Expr& expr) {
    const WordPair a = split(expr.arg(0));
    if (expr.op() == Op::kCast) {
      if (expr.type() == DataType::kF32) return to_float(a);
      return expr.type() == DataType::kBool ? ~is_zero(a) : cast(expr.type(), a.low);
    }
    const WordPair b = split(expr.arg(1));
    if (expr.op() == Op::kLess) return is_less(a, b);
    TFLARE_CHECK(expr.op() == Op::kEqual);
    return equal(a.low, b.low) & equal(a.high, b.high);
  }

  WordPair split(const Expr& expr) {
    if (const auto found = pairs_.find(expr.hash()); found != pairs_.end()) return found->second;
    WordPair result = to_pair(expr);
    return pairs_.emplace(expr.hash(), std::move(result)).first->second;
  }

  WordPair extend(const Expr& x) {
    if (x.type() == DataType::kF32) return from_float(x);
    return {as_word(x), x.type() == DataType::kI32 ? get_sign_extension(as_word(x)) : word(0)};
  }

  WordPair to_pair(const Expr& expr) {
    switch (expr.op()) {
      case Op::kConstant: return make_constant(expr.value());
      case Op::kVariable: return {Expr::variable(expr.id(), DataType::kU32), make_word()};
      case Op::kCast: return extend(narrow(expr.arg(0)));
      case Op::kSelect: {
        const Expr condition = narrow(expr.arg(0));
        const WordPair a = split(expr.arg(1));
        return select_pair(condition, a, split(expr.arg(2)));
      }
      default: break;
    }
    const WordPair a = split(expr.arg(0));
    const WordPair b = split(expr.args().back());
    switch (expr.op()) {
      case Op::kAdd: return add(a, b);
      case Op::kSub: return subtract(a, b);
      case Op::kMul: return multiply(a, b);
      case Op::kDiv: return divide(a, b);
      case Op::kMod: return select_pair(is_zero(b), make_constant(0), subtract(a, multiply(divide(a, b), b)));
      case Op::kNeg: return negate(a);
      case Op::kMin: return select_pair(is_less(a, b), a, b);
      case Op::kMax: return select_pair(is_less(a, b), b, a);
      case Op::kNot: return {~a.low, ~a.high};
      case Op::kAnd: return {a.low & b.low, a.high & b.high};
      case Op::kOr: return {a.low | b.low, a.high | b.high};
      case Op::kXor: return {a.low ^ b.low, a.high ^ b.high};
      case Op::kShiftLeft: return shift_left(a, b.low);
      case Op::kShiftRight: return shift_right(a, b.low);
      default: fail(ErrorKind::kInternal, "internal error: {} has no 64-bit form", get_name(expr.op()));
    }
  }

  Expr make_word() { return Expr::variable(kernel_.variables++, DataType::kU32); }

  Kernel& kernel_;
  ExprMap<Expr> narrowed_;
  ExprMap<WordPair> pairs_;
};

}  // namespace

void split_int64(Kernel& kernel) {
  Int64Splitter splitter(kernel);
  rewrite_statements(kernel.body,
                     [&](Statement statement, Block& out) { splitter.rewrite(std::move(statement), out); });
}

}  // namespace tflare
