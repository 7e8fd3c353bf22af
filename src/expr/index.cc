#include "expr/index.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tflare::index_algebra {
namespace {

constexpr int64_t kMaxAlignment = 1 << 20;
using Int128 = __int128;

struct Term {
  Expr atom;
  int64_t coefficient;
};

bool fits_int32(Int128 low, Int128 high) { return low >= INT32_MIN && high <= INT32_MAX; }

/// Sums are exact only modulo 2^32. Rules that divide or compare need the exact sum, which a narrower range proves.
bool may_wrap(const Expr& x) { return x.range().low == INT32_MIN && x.range().high == INT32_MAX; }

bool has_positive_constant_divisor(const Expr& x, Op op) {
  return x.op() == op && x.arg(1).is_constant() && x.arg(1).value() > 0;
}

struct Sum {
  std::vector<Term> terms;
  int64_t constant = 0;

  Sum() = default;
  explicit Sum(const Expr& x) { add(x, 1); }

  void add(const Expr& x, int64_t scale) {
    if (x.op() != Op::kSum && !x.is_constant()) return add_term(x, scale);
    constant = static_cast<int32_t>(constant + x.value() * scale);
    for (size_t i = 0; i < x.args().size(); ++i) add_term(x.arg(i), x.coefficients()[i] * scale);
  }

  void add_term(const Expr& atom, int64_t coefficient) {
    auto term = find(atom);
    if (term == terms.end()) term = terms.insert(term, {atom, 0});
    term->coefficient = static_cast<int32_t>(term->coefficient + coefficient);
    if (term->coefficient == 0) terms.erase(term);
  }

  std::vector<Term>::iterator find(const Expr& atom) {
    return std::find_if(terms.begin(), terms.end(), [&](const Term& term) { return term.atom.same(atom); });
  }

  /// Applies x % m + m (x / m) = x or x % m + m (x / m % k) = x % (m k) once, which inverts `unflatten`. Returns
  /// whether the sum changed.
  bool merge_div_mod() {
    for (const Term& entry : terms) {
      if (!has_positive_constant_divisor(entry.atom, Op::kMod)) continue;
      const Term low = entry;
      const Expr x = low.atom.arg(0);
      const int64_t modulus = low.atom.arg(1).value();
      for (const Term& high : terms) {
        if (high.coefficient != low.coefficient * modulus) continue;
        const Expr quotient = divide(x, modulus);
        Expr merged;
        if (high.atom.same(quotient)) {
          merged = x;
        } else if (has_positive_constant_divisor(high.atom, Op::kMod) &&
                   modulus * high.atom.arg(1).value() <= INT32_MAX &&
                   high.atom.same(modulo(quotient, high.atom.arg(1).value()))) {
          merged = modulo(x, modulus * high.atom.arg(1).value());
          if (merged.op() == Op::kSum) continue;  // `modulo` has split it again.
        } else {
          continue;
        }
        terms.erase(find(high.atom));
        terms.erase(find(low.atom));
        add(merged, low.coefficient);
        return true;
      }
    }
    return false;
  }

  Expr build() && {
    while (terms.size() > 1 && merge_div_mod()) {
    }
    if (terms.empty()) return Expr::constant(DataType::kI32, constant);
    if (terms.size() == 1 && terms[0].coefficient == 1 && constant == 0) return terms[0].atom;
    // Terms of outer variables come first, so that a compiler can hoist their partial sum.
    std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
      return std::pair(a.atom.max_variable_id(), a.atom.hash()) < std::pair(b.atom.max_variable_id(), b.atom.hash());
    });
    Expr::Node node{.op = Op::kSum, .value = constant, .alignment = get_alignment(constant)};
    Int128 low = constant;
    Int128 high = constant;
    for (Term& term : terms) {
      const Int128 a = Int128{term.atom.range().low} * term.coefficient;
      const Int128 b = Int128{term.atom.range().high} * term.coefficient;
      low += std::min(a, b);
      high += std::max(a, b);
      node.alignment = std::min(node.alignment, get_alignment(term.coefficient) * term.atom.alignment());
      node.args.push_back(std::move(term.atom));
      node.coefficients.push_back(term.coefficient);
    }
    node.range = fits_int32(low, high) ? Range{static_cast<int64_t>(low), static_cast<int64_t>(high)}
                                       : get_full_range(DataType::kI32);
    return Expr(std::move(node));
  }
};

/// x = factor * quotient + remainder
struct DivMod {
  Expr quotient;
  Expr remainder;
};

DivMod split_by_factor(const Expr& x, int64_t factor) {
  const Sum sum(x);
  Sum quotient;
  Sum remainder;
  quotient.constant = floor_div(sum.constant, factor);
  remainder.constant = floor_mod(sum.constant, factor);
  for (const Term& term : sum.terms) {
    if (term.coefficient % factor == 0) {
      quotient.terms.push_back({term.atom, term.coefficient / factor});
    } else {
      remainder.terms.push_back(term);
    }
  }
  return {std::move(quotient).build(), std::move(remainder).build()};
}

/// As `split_by_factor`, if the remainder can be normalized to [0, factor).
std::optional<DivMod> split_exactly(const Expr& x, int64_t factor) {
  const auto [quotient, remainder] = split_by_factor(x, factor);
  const int64_t carry = floor_div(remainder.range().low, factor);
  if (may_wrap(quotient) || may_wrap(remainder) || carry != floor_div(remainder.range().high, factor))
    return std::nullopt;
  return DivMod{add(quotient, 1, carry), add(remainder, factor, -carry)};
}

/// Finds a proper factor of `divisor` at which `x` splits exactly.
std::optional<std::pair<int64_t, DivMod>> split_at_factor(const Expr& x, int64_t divisor) {
  std::vector<int64_t> magnitudes;
  for (const Term& term : Sum(x).terms) magnitudes.push_back(std::abs(term.coefficient));
  std::sort(magnitudes.rbegin(), magnitudes.rend());
  int64_t factor = divisor;
  for (const int64_t magnitude : magnitudes) {
    factor = std::gcd(factor, magnitude);
    if (factor == 1) break;
    if (factor == divisor) continue;
    if (auto div_mod = split_exactly(x, factor)) return std::pair(factor, *std::move(div_mod));
  }
  return std::nullopt;
}

std::optional<Range> infer_range(Op op, const std::vector<Expr>& args) {
  const Range a = args[args.size() == 3 ? 1 : 0].range();
  const Range b = args.back().range();
  switch (op) {
    case Op::kMul: {
      const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
      return Range{low, high};
    }
    case Op::kDiv:
      if (b.low <= 0) return std::nullopt;
      return Range{std::min(floor_div(a.low, b.low), floor_div(a.low, b.high)),
                   std::max(floor_div(a.high, b.low), floor_div(a.high, b.high))};
    case Op::kMod: return b.low > 0 ? std::optional(Range{0, b.high - 1}) : std::nullopt;
    case Op::kMin: return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMax: return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kSelect: return Range{std::min(a.low, b.low), std::max(a.high, b.high)};
    case Op::kAnd:
      if (a.low < 0 && b.low < 0) return std::nullopt;
      return Range{0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    case Op::kOr:
    case Op::kXor:
      if (a.low < 0 || b.low < 0) return std::nullopt;
      return Range{0, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(a.high, b.high)) + 1)) - 1};
    case Op::kShiftRight:
      if (b.low != b.high || b.low < 0 || b.low > 31) return std::nullopt;
      return Range{a.low >> b.low, a.high >> b.low};
    case Op::kCast: return args[0].type() == DataType::kBool ? std::optional(a) : std::nullopt;
    default: return std::nullopt;
  }
}

int64_t get_alignment(Op op, const std::vector<Expr>& args) {
  switch (op) {
    case Op::kMul: return std::min(kMaxAlignment, args[0].alignment() * args[1].alignment());
    case Op::kMod:
    case Op::kMin:
    case Op::kMax:
    case Op::kXor:
    case Op::kSelect: return std::min(args[args.size() - 2].alignment(), args.back().alignment());
    default: return 1;
  }
}

}  // namespace

int64_t get_alignment(int64_t value) { return value == 0 ? kMaxAlignment : std::min(kMaxAlignment, value & -value); }

Expr make_unsimplified(Op op, DataType type, std::vector<Expr> args) {
  Expr::Node node{.op = op, .type = type, .range = get_full_range(type)};
  if (type == DataType::kI32) {
    if (const auto range = infer_range(op, args); range && fits_int32(range->low, range->high)) node.range = *range;
    if (node.range.low == node.range.high) return Expr::constant(type, node.range.low);
    node.alignment = get_alignment(op, args);
  }
  node.args = std::move(args);
  return Expr(std::move(node));
}

Expr add(const Expr& a, const Expr& b, int64_t scale) {
  if (b.is(0) || scale == 0) return a;
  Sum sum(a);
  sum.add(b, scale);
  return std::move(sum).build();
}

Expr dot(std::span<const Expr> terms, std::span<const int64_t> scales, int64_t constant) {
  Sum sum;
  sum.constant = static_cast<int32_t>(constant);
  for (size_t i = 0; i < terms.size(); ++i) sum.add(terms[i], scales[i]);
  return std::move(sum).build();
}

Expr divide(const Expr& x, int64_t divisor) {
  if (divisor == 1) return x;
  if (!may_wrap(x)) {
    if (const auto div_mod = split_exactly(x, divisor)) return div_mod->quotient;
    const auto [quotient, remainder] = split_by_factor(x, divisor);
    if (!quotient.is(0) && !may_wrap(quotient) && !may_wrap(remainder))
      return add(quotient, divide(remainder, divisor), 1);
    if (const auto found = split_at_factor(x, divisor)) return divide(found->second.quotient, divisor / found->first);
  }
  if (has_positive_constant_divisor(x, Op::kDiv) && x.arg(1).value() * divisor <= INT32_MAX) {
    return divide(x.arg(0), x.arg(1).value() * divisor);
  }
  if (has_positive_constant_divisor(x, Op::kMod) && x.arg(1).value() % divisor == 0) {
    return modulo(divide(x.arg(0), divisor), x.arg(1).value() / divisor);
  }
  return make_unsimplified(Op::kDiv, DataType::kI32, {x, divisor});
}

Expr modulo(const Expr& x, int64_t divisor) {
  if (x.alignment() % divisor == 0) return 0;
  if (!may_wrap(x)) {
    if (const auto div_mod = split_exactly(x, divisor)) return div_mod->remainder;
    const auto [quotient, remainder] = split_by_factor(x, divisor);
    if (!quotient.is(0) && !may_wrap(remainder)) return modulo(remainder, divisor);
    if (const auto found = split_at_factor(x, divisor)) {
      return add(found->second.remainder, modulo(found->second.quotient, divisor / found->first), found->first);
    }
  }
  if (has_positive_constant_divisor(x, Op::kMod) && x.arg(1).value() % divisor == 0) return modulo(x.arg(0), divisor);
  return make_unsimplified(Op::kMod, DataType::kI32, {x, divisor});
}

Expr less(const Expr& a, const Expr& b) {
  if (a.range().high < b.range().low) return Expr::boolean(true);
  if (a.range().low >= b.range().high) return Expr::boolean(false);
  if (fits_int32(Int128{a.range().low} - b.range().high, Int128{a.range().high} - b.range().low)) {
    const Expr difference = add(a, b, -1);
    if (difference.range().high < 0) return Expr::boolean(true);
    if (difference.range().low >= 0) return Expr::boolean(false);
    // Canonicalize the comparison, so that equivalent masks have equal hashes.
    Sum sum(difference);
    int64_t factor = 0;
    for (const Term& term : sum.terms) factor = std::gcd(factor, term.coefficient);
    const int64_t bound = ceil_div(-sum.constant, factor);
    const bool is_negated = sum.terms[0].coefficient < 0;
    for (Term& term : sum.terms) term.coefficient /= is_negated ? -factor : factor;
    sum.constant = 0;
    const Expr left = std::move(sum).build();
    if (!may_wrap(difference) && !may_wrap(left) && fits_int32(-std::abs(bound), std::abs(bound))) {
      return make_unsimplified(Op::kLess, DataType::kBool,
                               is_negated ? std::vector<Expr>{-bound, left} : std::vector<Expr>{left, bound});
    }
  }
  return make_unsimplified(Op::kLess, DataType::kBool, {a, b});
}

}  // namespace tflare::index_algebra
