// Expr::make: infers an op's type, folds constants and applies the algebraic identities that hold for every value.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "expr/evaluate.h"
#include "expr/expr.h"
#include "expr/index.h"

namespace tflare {
namespace {

using enum DataType;
namespace algebra = index_algebra;

bool is_constant_equal_to(const Expr& x, int value) {
  return x.is_constant() && (x.type() == kF32 ? scalar_to_float(x.value()) == static_cast<float>(value) : x.is(value));
}

/// Converts kI32 literals to the type of the other operands, and returns that type.
DataType unify_types(Op op, std::span<Expr> operands) {
  DataType type = op >= Op::kFma || op == Op::kPackFp16 || op == Op::kPackBytes ? kF32 : kI32;
  for (const Expr& operand : operands) {
    if (operand.type() != kI32) type = operand.type();
  }
  for (Expr& operand : operands) {
    if (operand.type() == kI32 && operand.is_constant()) operand = cast(type, operand);
    if (operand.type() != type) {
      fail(ErrorKind::kInternal, "internal error: op {} has operands of different types, {} and {}", get_name(op),
           get_name(operand.type()), get_name(type));
    }
  }
  return type;
}

DataType infer_result_type(Op op, std::vector<Expr>& args, DataType requested) {
  switch (op) {
    case Op::kCast:
    case Op::kBitcast: return get_arithmetic_type(requested);
    case Op::kLowHalf:
    case Op::kHighHalf: TFLARE_CHECK(args[0].type() == kU32); return kF32;
    case Op::kPackBytes:
    case Op::kPackFp16: TFLARE_CHECK(unify_types(op, args) == kF32); return kU32;
    case Op::kLess:
    case Op::kLessEqual:
    case Op::kEqual: unify_types(op, args); return kBool;
    case Op::kSelect: TFLARE_CHECK(args[0].type() == kBool); return unify_types(op, std::span(args).subspan(1));
    default: {
      const DataType type = unify_types(op, args);
      TFLARE_CHECK(op < Op::kFma || type == kF32);
      return type;
    }
  }
}

Expr fold_constants(Op op, DataType type, std::vector<Expr> args) {
  std::array<Scalar, 3> values{};
  std::array<const Scalar*, 3> lanes{};
  for (size_t i = 0; i < args.size(); ++i) {
    values.at(i) = args[i].value();
    lanes.at(i) = &values.at(i);
  }
  const size_t count = args.size();
  Scalar result = 0;
  evaluate_op(Expr(Expr::Node{.op = op, .type = type, .args = std::move(args)}), {lanes.data(), count}, {&result, 1});
  return Expr::constant(type, result);
}

/// This and the `simplify` functions below return an undefined Expr if no rule applies.
Expr simplify_index(Op op, const Expr& a, const Expr& b) {
  const bool is_positive_constant = b.is_constant() && b.value() > 0;
  switch (op) {
    case Op::kAdd: return algebra::add(a, b, 1);
    case Op::kSub: return algebra::add(a, b, -1);
    case Op::kNeg: return algebra::add(0, a, -1);
    case Op::kMul: return b.is_constant() ? algebra::add(0, a, b.value()) : Expr();
    case Op::kDiv: return is_positive_constant ? algebra::divide(a, b.value()) : Expr();
    case Op::kMod: return is_positive_constant ? algebra::modulo(a, b.value()) : Expr();
    case Op::kLess: return algebra::less(a, b);
    case Op::kEqual:
      if (a.range().high < b.range().low || b.range().high < a.range().low) return Expr::boolean(false);
      return a.same(b) ? Expr::boolean(true) : Expr();
    case Op::kMin:
    case Op::kMax:
      if (a.range().high <= b.range().low) return op == Op::kMin ? a : b;
      if (b.range().high <= a.range().low) return op == Op::kMin ? b : a;
      return {};
    default: return {};
  }
}

Expr simplify_logic(Op op, DataType type, const Expr& a, const Expr& b) {
  const bool is_all_ones = b.is_constant() && b.same(Expr::constant(type, type == kBool ? 1 : -1));
  if (op == Op::kAnd) return b.is(0) ? b : is_all_ones || a.same(b) ? a : Expr();
  if (op == Op::kOr) return is_all_ones ? b : b.is(0) || a.same(b) ? a : Expr();
  return b.is(0) ? a : Expr();
}

Expr simplify_select(const Expr& condition, const Expr& a, const Expr& b) {
  if (condition.is_constant()) return condition.is(1) ? a : b;
  if (a.same(b)) return a;
  if (condition.op() == Op::kNot) return select(condition.arg(0), b, a);
  if (a.op() == Op::kSelect && a.arg(2).same(b)) return select(condition & a.arg(0), a.arg(1), b);
  return {};
}

Expr simplify_pack(const Expr& low, const Expr& high) {
  if (low.op() == Op::kLowHalf && high.op() == Op::kHighHalf && low.arg(0).same(high.arg(0))) return low.arg(0);
  return {};
}

Expr simplify(Op op, DataType type, const std::vector<Expr>& args) {
  const Expr& a = args[0];
  const Expr& b = args.back();
  if (op == Op::kLessEqual && a.type() != kF32) {
    const bool has_successor = b.type() == kI32 && b.range().high < INT32_MAX;
    if (a.type() == kI32 && a.is_constant() && a.value() > INT32_MIN) return a - 1 < b;
    return has_successor ? a < b + 1 : ~(b < a);
  }
  if (a.type() == kI32) {
    if (Expr simplified = simplify_index(op, a, b); simplified.defined()) return simplified;
  }
  switch (op) {
    case Op::kAdd:
    case Op::kSub:
    case Op::kShiftLeft:
    case Op::kShiftRight: return is_constant_equal_to(b, 0) ? a : Expr();
    case Op::kMul:
    case Op::kDiv: return is_constant_equal_to(b, 1) ? a : Expr();
    case Op::kFma: return is_constant_equal_to(b, 0) ? a * args[1] : Expr();
    case Op::kMin:
    case Op::kMax: return a.same(b) ? a : Expr();
    case Op::kNeg:
    case Op::kNot: return a.op() == op ? a.arg(0) : Expr();
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor: return simplify_logic(op, type, a, b);
    case Op::kSelect: return simplify_select(a, args[1], b);
    case Op::kCast:
      if (a.type() == type) return a;
      return type == kI32 && a.op() == Op::kCast && a.type() == kI64 && a.arg(0).type() == kI32 ? a.arg(0) : Expr();
    case Op::kBitcast: return a.type() == type ? a : a.op() == op ? bitcast(type, a.arg(0)) : Expr();
    case Op::kPackFp16: return simplify_pack(a, b);
    default: return {};
  }
}

bool is_commutative(Op op) {
  constexpr std::array kOps{Op::kAdd, Op::kMul, Op::kMin, Op::kMax, Op::kEqual, Op::kAnd, Op::kOr, Op::kXor};
  return std::ranges::contains(kOps, op);
}

}  // namespace

Expr Expr::make(Op op, std::vector<Expr> args, DataType type) {
  TFLARE_CHECK(op >= Op::kAdd && !args.empty() && std::all_of(args.begin(), args.end(), std::mem_fn(&Expr::defined)));
  type = infer_result_type(op, args, type);
  const bool is_index_sum = type == kI32 && (op == Op::kAdd || op == Op::kSub);
  if (!is_index_sum && std::all_of(args.begin(), args.end(), std::mem_fn(&Expr::is_constant))) {
    return args[0].type() == type && op == Op::kCast ? args[0] : fold_constants(op, type, std::move(args));
  }
  if (is_commutative(op) && args[0].is_constant()) std::swap(args[0], args[1]);
  Expr simplified = simplify(op, type, args);
  return simplified.defined() ? simplified : algebra::make_unsimplified(op, type, std::move(args));
}

}  // namespace tflare
