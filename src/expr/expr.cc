#include "expr/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>

#include "base/error.h"
#include "expr/index.h"

namespace tflare {

using enum DataType;

Scalar float_to_scalar(float value) { return std::bit_cast<uint32_t>(value); }
float scalar_to_float(Scalar value) { return std::bit_cast<float>(static_cast<uint32_t>(value)); }

Range get_full_range(DataType type) {
  switch (type) {
    case kBool: return {0, 1};
    case kU8:
    case kU16:
    case kU32: return {0, (int64_t{1} << get_bit_width(type)) - 1};
    case kI4:
    case kI8:
    case kI16:
    case kI32: return {-(int64_t{1} << (get_bit_width(type) - 1)), (int64_t{1} << (get_bit_width(type) - 1)) - 1};
    default: return {INT64_MIN, INT64_MAX};
  }
}

Expr::Expr(Node node) {
  thread_local std::vector<int64_t> key;
  key.assign({static_cast<int64_t>(node.op) << 8 | static_cast<int64_t>(node.type), node.value, node.range.low,
              node.range.high, node.alignment});
  key.append_range(node.coefficients);
  node.has_reads = node.op == Op::kRead;
  node.max_variable_id = node.op == Op::kVariable ? static_cast<int>(node.value) : -1;
  for (const Expr& arg : node.args) {
    key.push_back(static_cast<int64_t>(arg.hash().low));
    key.push_back(static_cast<int64_t>(arg.hash().high));
    node.has_reads |= arg.has_reads();
    node.max_variable_id = std::max(node.max_variable_id, arg.max_variable_id());
  }
  node.hash = hash_bytes(key.data(), key.size() * sizeof(int64_t));
  node_ = std::make_shared<const Node>(std::move(node));
}

Expr::Expr(int value) : Expr(constant(kI32, value)) {}
Expr::Expr(float value) : Expr(constant(kF32, float_to_scalar(value))) {}
Expr::Expr(int64_t value) : Expr(constant(kI32, value)) {
  if (value != this->value()) fail(ErrorKind::kUnsupported, "index {} is outside the int32 range", value);
}

Expr Expr::constant(DataType type, Scalar value) {
  type = get_arithmetic_type(type);
  if (type == kI32) value = static_cast<int32_t>(value);
  if (type == kU32 || type == kF32) value = static_cast<uint32_t>(value);
  if (type == kBool) value = value != 0 ? 1 : 0;
  return Expr(Node{.type = type,
                   .value = value,
                   .range = type == kF32 ? get_full_range(type) : Range{value, value},
                   .alignment = type == kI32 ? index_algebra::get_alignment(value) : 1});
}

Expr Expr::variable(int id, DataType type) {
  return Expr(Node{.op = Op::kVariable, .type = get_arithmetic_type(type), .value = id, .range = get_full_range(type)});
}

Expr Expr::index(int id, Range range, int64_t alignment) {
  if (range.low >= range.high) return range.low;
  return Expr(Node{.op = Op::kVariable, .value = id, .range = range, .alignment = alignment});
}

Expr Expr::read(int tensor, DataType storage_type, std::vector<Expr> coordinates) {
  return Expr(Node{.op = Op::kRead,
                   .type = get_arithmetic_type(storage_type),
                   .value = tensor,
                   .args = std::move(coordinates),
                   .range = get_full_range(storage_type)});
}

Expr Expr::with_args(std::vector<Expr> args) const {
  if (std::equal(args.begin(), args.end(), this->args().begin(), this->args().end(), std::mem_fn(&Expr::same))) {
    return *this;
  }
  if (op() == Op::kRead) {
    return Expr(Node{.op = Op::kRead, .type = type(), .value = value(), .args = std::move(args), .range = range()});
  }
  if (op() != Op::kSum) return make(op(), std::move(args), type());
  return index_algebra::dot(args, coefficients(), value());
}

Expr within(const Expr& index, int64_t extent) {
  if (index.range().low >= 0) return index < extent;
  return (index > -1) & (index < extent);
}

Expr within(const Coordinates& coordinates, const Shape& shape) {
  TFLARE_CHECK(coordinates.size() == shape.size());
  Expr in_bounds = Expr::boolean(true);
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    if (coordinates[axis].range().low < 0 || coordinates[axis].range().high >= shape[axis])
      in_bounds = in_bounds & within(coordinates[axis], shape[axis]);
  }
  return in_bounds;
}

Expr dot(const Coordinates& coordinates, const Shape& strides, int64_t constant) {
  TFLARE_CHECK(coordinates.size() == strides.size());
  return index_algebra::dot(coordinates, strides, constant);
}

Expr flatten(const Coordinates& coordinates, const Shape& shape) {
  return dot(coordinates, compute_dense_strides(shape));
}

Coordinates unflatten(const Expr& linear_index, const Shape& shape) {
  Coordinates coordinates(shape.size());
  Expr quotient = linear_index;
  for (size_t axis = shape.size(); axis-- > 1;) {
    coordinates[axis] = quotient % shape[axis];
    quotient = quotient / shape[axis];
  }
  if (!coordinates.empty()) coordinates[0] = quotient;
  return coordinates;
}

int64_t get_constant_term(const Expr& index) {
  return index.is_constant() || index.op() == Op::kSum ? index.value() : 0;
}

Expr wrap_to_type(DataType type, const Expr& value) {
  const Range range = get_full_range(type);
  if (value.type() != kI32 || (value.range().low >= range.low && value.range().high <= range.high)) return value;
  return ((value - range.low) & (range.high - range.low)) + range.low;
}

void walk(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  std::unordered_set<Hash> visited;
  const auto visit_post_order = [&](this const auto& self, const Expr& expr) -> void {
    if (!visited.insert(expr.hash()).second) return;
    for (const Expr& arg : expr.args()) self(arg);
    visit(expr);
  };
  for (const Expr& root : roots) visit_post_order(root);
}

Expr Rewriter::operator()(const Expr& expr) {
  if (expr.args().empty()) return rule_(expr);
  if (const auto found = cache_.find(expr.hash()); found != cache_.end()) return found->second;
  std::vector<Expr> args;
  args.reserve(expr.args().size());
  for (const Expr& arg : expr.args()) args.push_back((*this)(arg));
  Expr rebuilt = expr.with_args(std::move(args));
  // If the op simplified to one of its arguments, the rule has already been applied to the result.
  const bool is_argument = rebuilt.op() != expr.op();
  return cache_[expr.hash()] = is_argument && (rebuilt.op() == Op::kVariable || rebuilt.op() == Op::kRead)
                                   ? std::move(rebuilt)
                                   : rule_(rebuilt);
}

bool uses_variable(const Expr& expr, int id) {
  bool found = false;
  walk(expr,
       [&](const Expr& subexpression) { found |= subexpression.op() == Op::kVariable && subexpression.id() == id; });
  return found;
}

Expr substitute(const Expr& expr, std::span<const Expr> values) {
  return Rewriter([&](const Expr& subexpression) {
    const bool is_replaced = subexpression.op() == Op::kVariable && subexpression.id() < std::ssize(values) &&
                             values[subexpression.id()].defined();
    return is_replaced ? values[subexpression.id()] : subexpression;
  })(expr);
}

std::string_view get_name(Op op) {
  static constexpr std::array<std::string_view, static_cast<size_t>(Op::kAtan2) + 1> kNames{
      "constant",    "variable",   "read",      "sum",        "add",         "sub",        "mul",   "div",
      "mod",         "neg",        "min",       "max",        "less",        "less_equal", "equal", "not",
      "and",         "or",         "xor",       "shift_left", "shift_right", "select",     "cast",  "bitcast",
      "pack_halves", "low_half",   "high_half", "pack_bytes", "fma",         "abs",        "floor", "round_even",
      "sqrt",        "reciprocal", "rsqrt",     "exp",        "log",         "sin",        "cos",   "tanh",
      "erf",         "pow",        "atan2"};
  return kNames.at(static_cast<size_t>(op));
}

std::string to_string(const Expr& expr) {
  if (expr.is_constant()) {
    return expr.type() == kF32 ? format("{}f", scalar_to_float(expr.value())) : format("{}", expr.value());
  }
  if (expr.op() == Op::kVariable) return format("v{}", expr.id());
  const bool is_sum = expr.op() == Op::kSum;
  std::string args;
  for (size_t i = 0; i < expr.args().size(); ++i) {
    if (i > 0) args += is_sum ? " + " : ", ";
    if (is_sum && expr.coefficients()[i] != 1) args += format("{} ", expr.coefficients()[i]);
    args += to_string(expr.arg(i));
  }
  if (is_sum) return expr.value() == 0 ? args : format("{} + {}", args, expr.value());
  if (expr.op() == Op::kRead) return format("t{}[{}]", expr.id(), args);
  const bool is_conversion = expr.op() == Op::kCast || expr.op() == Op::kBitcast;
  return format("{}{}({})", get_name(expr.op()), is_conversion ? format("<{}>", get_name(expr.type())) : "", args);
}

}  // namespace tflare
