#include "codegen/byte_dots.h"

#include <algorithm>
#include <unordered_set>

namespace tflare {
namespace {

/// As kernels unpack it.
Expr extract_signed_byte(const Expr& bits, int index) {
  return bitcast(DataType::kI32, bits << (24 - 8 * index)) >> 24;
}

/// The word whose last byte `factor` is, or no expression.
Expr match_top_byte_word(const Expr& factor) {
  for (Expr inner = factor; !inner.args().empty();) {
    inner = Expr(inner.arg(0));
    if (inner.type() == DataType::kU32) return extract_signed_byte(inner, 3).same(factor) ? inner : Expr();
  }
  return {};
}

}  // namespace

ByteDots find_byte_dots(const Expr& sum) {
  std::unordered_set<Hash> terms;
  for (size_t i = 0; i < sum.args().size(); ++i) {
    if (sum.arg(i).op() == Op::kMul && sum.coefficients()[i] == 1) terms.insert(sum.arg(i).hash());
  }
  ByteDots dots = {.rest = sum};
  for (const Expr& term : sum.args()) {
    if (!terms.contains(term.hash())) continue;
    const Expr a = match_top_byte_word(term.arg(0));
    const Expr b = match_top_byte_word(term.arg(1));
    if (!a.defined() || !b.defined()) continue;
    std::vector<Expr> products(4);
    for (int i = 0; i < 4; ++i) products[i] = extract_signed_byte(a, i) * extract_signed_byte(b, i);
    if (!std::ranges::all_of(products, [&](const Expr& product) { return terms.contains(product.hash()); })) continue;
    for (const Expr& product : products) dots.rest = dots.rest - product;
    dots.words.emplace_back(a, b);
  }
  return dots;
}

}  // namespace tflare
