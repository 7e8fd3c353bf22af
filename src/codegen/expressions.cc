// The Printer's expressions. Signed integers wrap in an Expr and must not overflow in C, so whatever could overflow is
// computed as unsigned. Only unsigned values are divided: GLSL leaves the rest undefined.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "codegen/byte_dots.h"
#include "codegen/printer.h"

namespace tflare {
namespace {

using enum DataType;

std::string format_float_literal(Scalar bits) {
  const float value = scalar_to_float(bits);
  if (!std::isnormal(value) && bits != 0) return format("AS_F32({:#x}u)", static_cast<uint32_t>(bits));
  // Nine digits survive the compilers that read a literal as a double first.
  std::string digits = format("{:.9g}", value);
  digits += digits.find_first_of(".e") == std::string::npos ? ".0f" : "f";
  return value < 0 ? format("({})", digits) : digits;
}

std::string format_literal(DataType type, Scalar value) {
  if (type == kBool) return value != 0 ? "true" : "false";
  if (type == kF32) return format_float_literal(value);
  if (type == kU32) return value < 256 ? format("{}u", value) : format("{:#x}u", value);
  const std::string_view suffix = type == kI64 ? "L" : "";
  if (value == get_full_range(type).low) return format("({}{} - 1)", value + 1, suffix);
  return value < 0 ? format("({}{})", value, suffix) : format("{}{}", value, suffix);
}

std::string get_variable_name(int id) {
  return id == kGroupVariable ? "group" : id == kThreadVariable ? "thread" : format("v{}", id);
}

std::string_view get_conversion_name(DataType type) {
  return type == kF32 ? "F32" : type == kU32 ? "U32" : type == kI32 ? "I32" : "I64";
}

std::string_view get_function_name(Op op, bool is_float) {
  switch (op) {
    case Op::kMin: return is_float ? "FMIN" : "min";
    case Op::kMax: return is_float ? "FMAX" : "max";
    case Op::kPackFp16: return "PACK_HALVES";
    case Op::kLowHalf: return "LOW_HALF";
    case Op::kHighHalf: return "HIGH_HALF";
    case Op::kFma: return "FMA";
    case Op::kAbs: return "FABS";
    case Op::kFloor: return "floor";
    case Op::kRoundEven: return "RINT";
    case Op::kSqrt: return "sqrt";
    case Op::kReciprocal: return "RECIPROCAL";
    case Op::kRsqrt: return "RSQRT";
    case Op::kExp: return "EXP";
    case Op::kLog: return "log";
    case Op::kSin: return "sin";
    case Op::kCos: return "cos";
    case Op::kPow: return "pow";
    case Op::kAtan2: return "atan2";
    default: fail(ErrorKind::kInternal, "internal error: {} was not legalized", get_name(op));
  }
}

/// Empty for an op that is not written between its arguments.
std::string_view get_infix_operator(Op op, bool logical) {
  switch (op) {
    case Op::kAdd: return "+";
    case Op::kSub: return "-";
    case Op::kMul: return "*";
    case Op::kDiv: return "/";
    case Op::kLess: return "<";
    case Op::kLessEqual: return "<=";
    case Op::kEqual: return "==";
    case Op::kAnd: return logical ? "&&" : "&";
    case Op::kOr: return logical ? "||" : "|";
    case Op::kXor: return logical ? "!=" : "^";
    case Op::kShiftLeft: return "<<";
    case Op::kShiftRight: return ">>";
    default: return "";
  }
}

bool may_overflow(const Expr& expr) {
  const Op op = expr.op();
  if (expr.type() != kI32 && expr.type() != kI64) return false;
  if (op == Op::kShiftLeft) return true;
  const bool unbounded = expr.range().low == get_full_range(expr.type()).low;
  return unbounded && (op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kNeg);
}

std::string format_unsigned(DataType type, const std::string& text) {
  return format("{}({})", type == kI32 ? "U32" : "U64", text);
}

std::string format_cast(DataType to, DataType from, const std::string& text) {
  return to == kBool ? format("({} != {})", text, format_literal(from, 0))
                     : format("{}({})", get_conversion_name(to), text);
}

std::string format_bitcast(DataType to, DataType from, const std::string& text) {
  const std::string bits = from == kU32 ? text : format("{}({})", from == kF32 ? "AS_U32" : "U32", text);
  return to == kU32 ? bits : format("{}({})", to == kF32 ? "AS_F32" : "I32", bits);
}

}  // namespace

std::string format_division_functions(std::string_view qualifiers, bool int64) {
  constexpr std::string_view kPattern = R"({0}{1} floor_div_{1}({1} a, {1} b) {{
  if (b == 0) return 0;
  u{1} x = a < 0 ? 0u - U{2}(a) : U{2}(a);
  u{1} y = b < 0 ? 0u - U{2}(b) : U{2}(b);
  return I{2}((a < 0) != (b < 0) ? 0u - (x + y - 1u) / y : x / y);
}}
{0}{1} floor_mod_{1}({1} a, {1} b) {{ return b == 0 ? b : I{2}(U{2}(a) - U{2}(floor_div_{1}(a, b)) * U{2}(b)); }}
)";
  return format(kPattern, qualifiers, "int", 32) + (int64 ? format(kPattern, qualifiers, "long", 64) : "");
}

std::string Printer::format_sum(const Expr& expr) {
  if (const ByteDots dots = has_byte_dot() ? find_byte_dots(expr) : ByteDots(); !dots.words.empty()) {
    std::string terms = format_expr(dots.rest);
    for (const auto& [a, b] : dots.words)
      terms += format(" + DOT_BYTES({})", join_with_commas(format_exprs(std::vector{a, b})));
    return format("({})", terms);
  }

  // Terms of outer variables come first, so that what a loop does not change is a subexpression.
  std::vector<size_t> order(expr.args().size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return expr.arg(a).max_variable_id() < expr.arg(b).max_variable_id(); });

  double max_magnitude = std::abs(static_cast<double>(expr.value()));
  for (const size_t i : order) {
    const Range range = expr.arg(i).range();
    max_magnitude +=
        std::abs(static_cast<double>(expr.coefficients()[i]) * static_cast<double>(std::max(-range.low, range.high)));
  }
  const bool wraps = max_magnitude > INT32_MAX;

  std::string terms;
  const auto add = [&](int64_t coefficient, const std::string& factor) {
    const std::string size = format("{}{}", std::abs(coefficient), wraps ? "u" : "");
    terms += coefficient < 0 ? (terms.empty() ? (wraps ? "0u - " : "-") : " - ") : (terms.empty() ? "" : " + ");
    terms += factor.empty() ? size : std::abs(coefficient) == 1 ? factor : format("{} * {}", factor, size);
  };
  for (const size_t i : order) {
    const std::string factor = format_expr(expr.arg(i));
    add(expr.coefficients()[i], wraps ? format_unsigned(kI32, factor) : factor);
  }
  if (expr.value() != 0) add(expr.value(), "");
  return format("{}({})", wraps ? "I32" : "", terms);
}

std::string Printer::format_division(const Expr& expr) {
  const DataType type = expr.type();
  const bool is_quotient = expr.op() == Op::kDiv;
  const char sign = is_quotient ? '/' : '%';
  const Range range = expr.arg(0).range();
  const Expr& divisor = expr.arg(1);
  const std::string a = format_atom(expr.arg(0));
  const std::string b = format_atom(divisor);

  if (const std::optional<int> shift = get_divisor_shift(expr))
    return is_quotient ? format("({} >> {})", a, *shift)
                       : format("({} & {})", a, format_literal(type, divisor.value() - 1));
  if (type == kU32) return format("({1} == 0u ? 0u : {0} {2} max({1}, 1u))", a, b, sign);
  if (const std::optional<ShortDivision> short_form = find_short_division(expr)) {
    const auto [bias, multiplier, shift] = *short_form;
    const std::string biased = bias == 0 ? format("U32({})", a) : format("U32({} + {})", a, bias * divisor.value());
    const std::string quotient =
        multiplier == 0 ? format("({} / {}u)", biased, b) : format("({} * {}u >> {})", biased, multiplier, shift);
    if (!is_quotient) return format("I32({} - {} * {}u)", biased, quotient, b);
    return bias == 0 ? format("I32{}", quotient) : format("(I32{} - {})", quotient, bias);
  }
  if (type == kI32 && range.low >= 0 && divisor.range().low > 0) return format("I32(U32({}) {} U32({}))", a, sign, b);
  return format("floor_{}_{}({}, {})", is_quotient ? "div" : "mod", get_type_name(type), a, b);
}

std::string Printer::format_operation(const Expr& expr) {
  const Op op = expr.op();
  const DataType type = expr.type();
  if (op == Op::kConstant) return format_literal(type, expr.value());
  if (op == Op::kVariable) return get_variable_name(expr.id());
  if (op == Op::kSum) return format_sum(expr);
  if (type != kF32 && (op == Op::kDiv || op == Op::kMod)) return format_division(expr);
  if (op == Op::kSelect) {
    // With both sides computed first, compilers make no branch.
    const std::string condition = format_expr(expr.arg(0));
    const std::string a = format_atom(expr.arg(1));
    return format("({} ? {} : {})", condition, a, format_atom(expr.arg(2)));
  }

  // Compilers fold x == x to true where they may assume that no value is NaN.
  if (op == Op::kEqual && expr.arg(0).type() == kF32 && expr.arg(0).same(expr.arg(1)))
    return format("(!IS_NAN({}))", format_atom(expr.arg(0)));

  std::vector<std::string> args = format_exprs(expr.args());
  const bool wraps = may_overflow(expr);
  if (wraps) {
    for (std::string& arg : args) arg = format_unsigned(type, arg);
  }
  const std::string_view result = wraps ? get_conversion_name(type) : "";
  switch (op) {
    case Op::kCast: return format_cast(type, expr.arg(0).type(), args[0]);
    case Op::kBitcast: return format_bitcast(type, expr.arg(0).type(), args[0]);
    case Op::kNeg: return format("{}({}{})", result, type == kF32 ? "-" : "0u - ", args[0]);
    case Op::kNot: return format("({}{})", type == kBool ? '!' : '~', args[0]);
    default: break;
  }
  const std::string_view sign = get_infix_operator(op, is_glsl_ && type == kBool);
  if (sign.empty()) return format("{}({})", get_function_name(op, type == kF32), join_with_commas(args));
  return format("{}({} {} {})", result, args[0], sign, args[1]);
}

}  // namespace tflare
