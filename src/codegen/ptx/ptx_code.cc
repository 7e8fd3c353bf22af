#include "codegen/ptx/ptx_code.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "codegen/indices.h"

namespace tflare {
namespace {

using enum DataType;
using Value = PtxCode::Value;

/// As in "s32", for an instruction that depends on the type.
std::string_view get_type_suffix(DataType type) {
  return type == kF32 ? "f32" : type == kU32 ? "u32" : type == kI64 ? "s64" : "s32";
}

/// As in "b32", for one that does not.
std::string_view get_bits_suffix(DataType type) { return type == kBool ? "pred" : type == kI64 ? "b64" : "b32"; }

Value make_float_literal(Scalar value) { return {format("0f{:08X}", static_cast<uint32_t>(value))}; }

/// Whether a kI64 is a kI32 with its sign extended, which `narrow_to_i32` gives.
bool is_widened(const Expr& x) {
  return x.is_constant() ? std::in_range<int32_t>(x.value()) : x.op() == Op::kCast && x.arg(0).type() == kI32;
}
Expr narrow_to_i32(const Expr& x) { return x.is_constant() ? Expr(x.value()) : x.arg(0); }

/// Empty for an op that is not one instruction on operands of this type.
std::string get_opcode(Op op, DataType type) {
  const auto typed = [&](std::string_view name) { return format("{}.{}", name, get_type_suffix(type)); };
  const auto untyped = [&](std::string_view name) { return format("{}.{}", name, get_bits_suffix(type)); };
  switch (op) {
    // With no rounding named, the assembler may fuse a product and a sum.
    case Op::kAdd: return typed("add");
    case Op::kSub: return typed("sub");
    case Op::kMul: return typed(type == kF32 ? "mul" : "mul.lo");
    case Op::kDiv: return type == kF32 ? "div.rn.f32" : "";
    case Op::kNeg: return type == kU32 ? "neg.s32" : typed("neg");
    case Op::kMin: return typed("min");
    case Op::kMax: return typed("max");
    case Op::kLess: return typed("setp.lt");
    case Op::kLessEqual: return typed("setp.le");
    case Op::kEqual: return typed("setp.eq");
    case Op::kNot: return untyped("not");
    case Op::kAnd: return untyped("and");
    case Op::kOr: return untyped("or");
    case Op::kXor: return untyped("xor");
    case Op::kShiftLeft: return untyped("shl");
    case Op::kShiftRight: return typed("shr");
    case Op::kFma: return "fma.rn.f32";
    case Op::kAbs: return "abs.f32";
    case Op::kFloor: return "cvt.rmi.f32.f32";
    case Op::kRoundEven: return "cvt.rni.f32.f32";
    case Op::kSqrt: return "sqrt.rn.f32";
    case Op::kReciprocal: return "rcp.approx.ftz.f32";
    case Op::kRsqrt: return "rsqrt.approx.ftz.f32";
    default: return "";
  }
}

}  // namespace

void PtxCode::Scope::write(std::string_view instruction) {
  text += instruction.ends_with(':') ? format("{}\n", instruction) : format("  {};\n", instruction);
}

std::string PtxCode::finish() && {
  return format("  .reg .pred %p<{}>;\n  .reg .b32 %r<{}>;\n  .reg .b64 %l<{}>;\n  .reg .b16 %low, %high;\n{}",
                predicates_ + 1, words_ + 1, longs_ + 1, scopes_.front().text);
}

void PtxCode::write_block(int hoisted, const std::function<void()>& body) {
  scopes_.push_back({hoisted});
  expressions_.nested(body);
  const Scope ended = std::move(scopes_.back());
  scopes_.pop_back();
  for (const std::string& pattern : ended.known) instructions_.erase(pattern);
  scopes_.back().text += ended.text;
}

Value PtxCode::make_register(DataType type) {
  return {type == kBool  ? format("%p{}", predicates_++)
          : type == kI64 ? format("%l{}", longs_++)
                         : format("%r{}", words_++),
          scopes_.size() - 1};
}

void PtxCode::move(DataType type, const Value& to, const Value& from) {
  if (to.text != from.text) line("mov.{} {}, {}", get_bits_suffix(type), to.text, from.text);
}

Value PtxCode::emit_hoisted(DataType type, const std::string& pattern, size_t depth) {
  if (const auto known = instructions_.find(pattern); known != instructions_.end()) return known->second;
  while (depth + 1 < scopes_.size() && scopes_[depth + 1].hoisted == 0) ++depth;
  if (depth + 1 < scopes_.size()) --scopes_[depth + 1].hoisted;
  const Value result = {make_register(type).text, depth};
  scopes_[depth].write(std::string(pattern).replace(pattern.find('@'), 1, result.text));
  scopes_[depth].known.push_back(pattern);
  return instructions_[pattern] = result;
}

Value PtxCode::emit_pure(DataType type, std::string_view opcode, Operands operands) {
  std::string pattern = format("{} @", opcode);
  size_t depth = 0;
  for (const Value& operand : operands) {
    pattern += ", " + operand.text;
    depth = std::max(depth, operand.depth);
  }
  return emit_hoisted(type, pattern, depth);
}

Value PtxCode::value(const Expr& expr) {
  if (expr.op() == Op::kVariable) return variables_.at(expr.id());
  if (expr.is_constant()) {
    if (expr.type() == kBool) return emit_pure(kBool, "setp.ne.s32", {make_literal(expr.value()), make_literal(0)});
    if (expr.type() == kF32) return make_float_literal(expr.value());
    return expr.type() == kI64 ? Value{format("{:#x}", static_cast<uint64_t>(expr.value()))}
                               : make_literal(expr.value());
  }
  if (const Value* known = expressions_.find(expr.hash())) return *known;
  return expressions_.add(expr.hash(), emit_operation(expr));
}

Value PtxCode::get_register(const Expr& expr) {
  if (!expr.is_constant() || expr.type() == kBool) return value(expr);
  return emit_pure(expr.type(), format("mov.{}", get_bits_suffix(expr.type())), {value(expr)});
}

Value PtxCode::emit_operation(const Expr& expr) {
  const Op op = expr.op();
  const DataType type = expr.type();
  const DataType operands = expr.args().back().type();
  if (op == Op::kSum) return emit_sum(expr);
  if (op == Op::kCast) return emit_conversion(expr);
  if (op == Op::kBitcast) return get_register(expr.arg(0));
  if (op >= Op::kPackFp16 && op <= Op::kPackBytes) return emit_packing(expr);
  if (operands == kBool && (op < Op::kNot || op > Op::kXor)) return emit_logic(expr);
  if (type != kF32 && (op == Op::kDiv || op == Op::kMod)) return emit_division(expr);
  if (type == kF32 && (op == Op::kMin || op == Op::kMax) && arch_ >= 80) return emit_min_max(expr);
  if (op == Op::kMul && type == kI64 && std::ranges::all_of(expr.args(), is_widened))
    return emit_pure(type, "mul.wide.s32",
                     {get_register(narrow_to_i32(expr.arg(0))), value(narrow_to_i32(expr.arg(1)))});

  const Value a = value(expr.arg(0));
  if (op == Op::kSelect)
    return emit_pure(type, format("selp.{}", get_bits_suffix(type)), {value(expr.arg(1)), value(expr.arg(2)), a});
  if (op == Op::kExp)
    return emit_pure(kF32, "ex2.approx.ftz.f32",
                     {emit_pure(kF32, "mul.f32", {a, value(std::numbers::log2e_v<float>)})});
  const std::string code = get_opcode(op, operands);
  if (code.empty()) fail(ErrorKind::kInternal, "internal error: {} was not legalized", get_name(op));
  if (expr.args().size() == 1) return emit_pure(type, code, {a});
  const bool shifts = op == Op::kShiftLeft || op == Op::kShiftRight;
  const Value b = value(shifts && type == kI64 ? cast(kU32, expr.arg(1)) : expr.arg(1));
  return expr.args().size() == 2 ? emit_pure(type, code, {a, b}) : emit_pure(type, code, {a, b, value(expr.arg(2))});
}

/// Float kMin or kMax, under Target::nan_min_max. From sm_86 on, a clamp to [-limit, limit] is one instruction.
Value PtxCode::emit_min_max(const Expr& expr) {
  const Expr& a = expr.arg(0);
  const Expr& b = expr.arg(1);
  const bool is_symmetric_clamp = expr.op() == Op::kMin && a.op() == Op::kMax && b.is_constant() &&
                                  scalar_to_float(b.value()) > 0 && a.arg(1).same(-b);
  if (is_symmetric_clamp && arch_ >= 86) return emit_pure(kF32, "min.NaN.xorsign.abs.f32", {value(a.arg(0)), value(b)});
  return emit_pure(kF32, format("{}.NaN.f32", get_name(expr.op())), {value(a), value(b)});
}

/// Predicates have only the logical instructions.
Value PtxCode::emit_logic(const Expr& expr) {
  if (expr.op() == Op::kSelect) return get_register((expr.arg(0) & expr.arg(1)) | (~expr.arg(0) & expr.arg(2)));
  std::vector<Expr> integers;
  for (const Expr& arg : expr.args()) integers.push_back(cast(kI32, arg));
  return get_register(cast(expr.type(), Expr::make(expr.op(), std::move(integers))));
}

Value PtxCode::emit_sum(const Expr& expr) {
  struct Term {
    Value factor;
    int max_variable_id;
    int64_t coefficient;
  };
  std::vector<Term> terms;
  for (size_t i = 0; i < expr.args().size(); ++i)
    terms.push_back({value(expr.arg(i)), expr.arg(i).max_variable_id(), expr.coefficients()[i]});
  // Outer terms come first, so that what a loop does not change is a partial sum.
  std::ranges::stable_sort(terms, {},
                           [](const Term& term) { return std::pair(term.factor.depth, term.max_variable_id); });

  std::optional<Value> total;
  for (const auto& [factor, max_variable_id, coefficient] : terms) {
    if (coefficient == 1) {
      total = total ? emit_pure(kI32, "add.s32", {*total, factor}) : factor;
    } else {
      total = total ? emit_pure(kI32, "mad.lo.s32", {factor, make_literal(coefficient), *total})
                    : emit_pure(kI32, "mul.lo.s32", {factor, make_literal(coefficient)});
    }
  }
  return expr.value() == 0 ? total.value() : emit_pure(kI32, "add.s32", {total.value(), make_literal(expr.value())});
}

Value PtxCode::emit_division(const Expr& expr) {
  const DataType type = expr.type();
  const bool is_quotient = expr.op() == Op::kDiv;
  const Expr& divisor = expr.arg(1);
  if (divisor.is(0)) return get_register(divisor);
  const Value a = value(expr.arg(0));
  if (const std::optional<int> shift = get_divisor_shift(expr)) {
    return is_quotient ? emit_pure(type, get_opcode(Op::kShiftRight, type), {a, make_literal(*shift)})
                       : emit_pure(type, get_opcode(Op::kAnd, type), {a, make_literal(divisor.value() - 1)});
  }
  const std::optional<ShortDivision> short_form = find_short_division(expr);
  if (!short_form) return emit_floor_division(expr);
  const Value biased =
      short_form->bias == 0 ? a : emit_pure(type, "add.s32", {a, make_literal(short_form->bias * divisor.value())});
  const Value quotient = short_form->multiplier == 0
                             ? emit_pure(type, "div.u32", {biased, value(divisor)})
                             : emit_pure(type, "shr.u32",
                                         {emit_pure(type, "mul.lo.s32", {biased, make_literal(short_form->multiplier)}),
                                          make_literal(short_form->shift)});
  if (!is_quotient) return emit_pure(type, "mad.lo.s32", {quotient, make_literal(-divisor.value()), biased});
  return short_form->bias == 0 ? quotient : emit_pure(type, "add.s32", {quotient, make_literal(-short_form->bias)});
}

Value PtxCode::emit_floor_division(const Expr& expr) {
  const DataType type = expr.type();
  const bool is_quotient = expr.op() == Op::kDiv;
  const auto apply = [&](Op op, const Value& x, const Value& y) {
    return emit_pure(op == Op::kLess || op == Op::kEqual ? kBool : type, get_opcode(op, type), {x, y});
  };
  const auto emit_select = [&](const Value& predicate, const Value& x, const Value& y) {
    return emit_pure(type, format("selp.{}", get_bits_suffix(type)), {x, y, predicate});
  };
  const Value a = value(expr.arg(0));
  const Value b = value(expr.arg(1));
  const Value zero = make_literal(0);
  const Value truncated = emit_pure(type, format("div.{}", get_type_suffix(type)), {a, b});
  const Value remainder = apply(Op::kSub, a, apply(Op::kMul, truncated, b));
  Value result = is_quotient ? truncated : remainder;
  if (expr.arg(0).range().low < 0 || expr.arg(1).range().low < 0) {
    const Value is_exact = apply(Op::kEqual, remainder, zero);
    const Value signs_differ = apply(Op::kLess, apply(Op::kXor, remainder, b), zero);
    const Value adjusted = apply(Op::kAdd, result, is_quotient ? make_literal(-1) : b);
    result = emit_select(is_exact, result, emit_select(signs_differ, adjusted, result));
  }
  return expr.arg(1).range().low > 0 ? result : emit_select(apply(Op::kEqual, b, zero), zero, result);
}

Value PtxCode::emit_conversion(const Expr& expr) {
  const DataType to = expr.type();
  const DataType from = expr.arg(0).type();
  const Value x = value(expr.arg(0));
  const auto constant = [&](DataType type, int number) { return value(cast(type, number)); };
  if (from == kBool)
    return emit_pure(to, format("selp.{}", get_bits_suffix(to)), {constant(to, 1), constant(to, 0), x});
  if (to == kBool)
    return emit_pure(to, from == kF32 ? "setp.neu.f32" : format("setp.ne.{}", get_type_suffix(from)),
                     {x, constant(from, 0)});
  if (to != kF32 && from != kF32 && get_bits_suffix(to) == get_bits_suffix(from)) return x;
  const std::string_view rounding = to == kF32 ? ".rn" : from == kF32 ? ".rzi" : "";
  return emit_pure(to, format("cvt{}.{}.{}", rounding, get_type_suffix(to), get_type_suffix(from)), {x});
}

Value PtxCode::emit_packing(const Expr& expr) {
  if (expr.op() == Op::kPackBytes) {
    // From sm_86 on, the assembler makes one instruction of these three.
    const auto rounded = [&](const Expr& x) {
      const bool is_integral = x.op() == Op::kCast && x.arg(0).type() == kI32;
      return is_integral ? value(x.arg(0)) : emit_pure(kI32, "cvt.rni.s32.f32", {get_register(x)});
    };
    const Value low = rounded(expr.arg(0));
    return emit_pure(kU32, "cvt.pack.sat.u8.s32.b32", {rounded(expr.arg(1)), low, make_literal(0)});
  }
  const Value a = get_register(expr.arg(0));
  const Value b = get_register(expr.args().back());
  if (expr.op() != Op::kPackFp16) {
    const std::string_view half = expr.op() == Op::kLowHalf ? "low" : "high";
    return emit_hoisted(kF32, format("mov.b32 {{%low, %high}}, {}; cvt.f32.f16 @, %{}", a.text, half), a.depth);
  }
  if (arch_ >= 80) return emit_pure(kU32, "cvt.rn.f16x2.f32", {b, a});
  return emit_hoisted(
      kU32, format("cvt.rn.f16.f32 %low, {}; cvt.rn.f16.f32 %high, {}; mov.b32 @, {{%low, %high}}", a.text, b.text),
      std::max(a.depth, b.depth));
}

}  // namespace tflare
