// The expression IR shared by elementwise math, index maps, epilogues and kernels.
//
// An Expr is pure, immutable and scalar. It is identified by a structural hash, so equal expressions are
// interchangeable without a global intern table. Its type is kBool, kI32, kU32, kI64 or kF32. Every constructor
// simplifies. Integer overflow wraps. A kI32 expression is normalized to an affine sum of terms and carries its value
// range and alignment, which eliminate bounds checks and prove vector accesses aligned.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "base/types.h"

namespace tflare {

enum class Op : uint8_t {
  kConstant,
  kVariable,  ///< Identified by id().
  kRead,      ///< The element of graph tensor id() at coordinates args(). Never appears in a Kernel.
  kSum,       ///< kI32 only: value() + Σ coefficients()[i] * args()[i]. Replaces kAdd, kSub and kNeg.
  kAdd,
  kSub,
  kMul,
  kDiv,  ///< Floats: correctly rounded. Integers: floor division; x / 0 is 0.
  kMod,  ///< Integers: has the divisor's sign; x % 0 is 0.
  kNeg,
  kMin,  ///< NaN if either operand is NaN.
  kMax,
  kLess,
  kLessEqual,  ///< kF32 only.
  kEqual,
  kNot,  ///< Logical on kBool, bitwise on integers, like the next three.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,   ///< By an amount of the same type, in [0, bits).
  kShiftRight,  ///< Arithmetic on signed types.
  kSelect,      ///< Evaluates both operands.
  kCast,        ///< Float to integer truncates; out of range, use `cast_saturating`. To kBool: x != 0.
  kBitcast,     ///< Among kI32, kU32 and kF32.
  kPackFp16,    ///< Two kF32, rounded to nearest even, to a kU32; the first in the low bits.
  kLowHalf,     ///< The fp16 value in a kU32's low bits, as kF32.
  kHighHalf,
  kPackBytes,  ///< Two kF32, clamped to [0, 255] and rounded to nearest even, to a kU32; the first in the low bits.
  // kF32 only. The ops from kReciprocal on may have an error of a few ULP.
  kFma,  ///< a * b + c, rounded once or twice.
  kAbs,
  kFloor,
  kRoundEven,
  kSqrt,
  kReciprocal,
  kRsqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kTanh,
  kErf,
  kPow,  ///< As in C: a negative base with an integer exponent is defined. Extreme results are accurate to 1e-5.
  kAtan2,
};

/// One value of any Expr type: integers sign- or zero-extended, kBool as 0 or 1, kF32 as its 32 bits.
using Scalar = int64_t;
Scalar float_to_scalar(float value);
float scalar_to_float(Scalar value);

/// Inclusive bounds of an integer or kBool expression.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};
Range get_full_range(DataType type);

class Expr {
 public:
  /// An undefined expression; only `defined` may be called on it.
  Expr() = default;
  // NOLINTBEGIN(google-explicit-constructor): literals convert to constants.
  /// A kI32 constant. It is converted to the type of the other operand when that differs.
  Expr(int value);
  Expr(int64_t value);
  Expr(float value);
  // NOLINTEND(google-explicit-constructor)
  Expr(bool) = delete;
  Expr(double) = delete;

  static Expr constant(DataType type, Scalar value);
  static Expr boolean(bool value) { return constant(DataType::kBool, value ? 1 : 0); }
  static Expr variable(int id, DataType type);
  /// A kI32 variable within `range` that is a multiple of `alignment`. A range of one value yields a constant.
  static Expr index(int id, Range range, int64_t alignment = 1);
  /// A read of an element of `storage_type`, in its arithmetic type. Call Graph::read instead of this.
  static Expr read(int tensor, DataType storage_type, std::vector<Expr> coordinates);
  /// Builds any op from kAdd on. Only kCast and kBitcast use `type`.
  static Expr make(Op op, std::vector<Expr> args, DataType type = DataType::kF32);

  bool defined() const { return node_ != nullptr; }
  Op op() const { return node_->op; }
  DataType type() const { return node_->type; }
  const std::vector<Expr>& args() const { return node_->args; }
  const Expr& arg(size_t i) const { return node_->args[i]; }
  const std::vector<int64_t>& coefficients() const { return node_->coefficients; }
  /// A constant's value, or a sum's constant term.
  Scalar value() const { return node_->value; }
  int id() const { return static_cast<int>(node_->value); }
  Range range() const { return node_->range; }
  /// A power of two that divides a kI32 expression.
  int64_t alignment() const { return node_->alignment; }
  const Hash& hash() const { return node_->hash; }
  bool has_reads() const { return node_->has_reads; }
  /// The largest id of any variable in the expression, or -1.
  int max_variable_id() const { return node_->max_variable_id; }

  bool is_constant() const { return op() == Op::kConstant; }
  /// Whether this is the integer or kBool constant `value`.
  bool is(int64_t value) const { return is_constant() && type() != DataType::kF32 && node_->value == value; }
  bool same(const Expr& other) const { return hash() == other.hash(); }
  /// Returns the same op applied to `args`, simplified.
  Expr with_args(std::vector<Expr> args) const;

  struct Node {
    Op op = Op::kConstant;
    DataType type = DataType::kI32;
    Scalar value = 0;
    std::vector<Expr> args = {};
    std::vector<int64_t> coefficients = {};
    Range range = {};
    int64_t alignment = 1;
    Hash hash = {};
    bool has_reads = false;
    int max_variable_id = -1;
  };
  /// Wraps `node` without simplifying it, and computes its fields from `hash` on. For use by the simplifier.
  explicit Expr(Node node);

 private:
  std::shared_ptr<const Node> node_;
};

using Coordinates = std::vector<Expr>;
/// A map keyed by `Expr::hash`.
template <typename T>
using ExprMap = std::unordered_map<Hash, T>;

inline Expr operator+(const Expr& a, const Expr& b) { return Expr::make(Op::kAdd, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return Expr::make(Op::kSub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return Expr::make(Op::kMul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return Expr::make(Op::kDiv, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return Expr::make(Op::kMod, {a, b}); }
inline Expr operator-(const Expr& a) { return Expr::make(Op::kNeg, {a}); }
inline Expr operator<(const Expr& a, const Expr& b) { return Expr::make(Op::kLess, {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return Expr::make(Op::kLessEqual, {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
inline Expr operator~(const Expr& a) { return Expr::make(Op::kNot, {a}); }
inline Expr operator&(const Expr& a, const Expr& b) { return Expr::make(Op::kAnd, {a, b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return Expr::make(Op::kOr, {a, b}); }
inline Expr operator^(const Expr& a, const Expr& b) { return Expr::make(Op::kXor, {a, b}); }
inline Expr operator<<(const Expr& a, const Expr& b) { return Expr::make(Op::kShiftLeft, {a, b}); }
inline Expr operator>>(const Expr& a, const Expr& b) { return Expr::make(Op::kShiftRight, {a, b}); }
inline Expr equal(const Expr& a, const Expr& b) { return Expr::make(Op::kEqual, {a, b}); }
inline Expr min(const Expr& a, const Expr& b) { return Expr::make(Op::kMin, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return Expr::make(Op::kMax, {a, b}); }
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return min(max(x, low), high); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return Expr::make(Op::kSelect, {condition, a, b});
}
inline Expr cast(DataType type, const Expr& x) { return Expr::make(Op::kCast, {x}, type); }
inline Expr bitcast(DataType type, const Expr& x) { return Expr::make(Op::kBitcast, {x}, type); }
inline Expr fma(const Expr& a, const Expr& b, const Expr& c) { return Expr::make(Op::kFma, {a, b, c}); }
/// Applies a unary op, such as kExp.
inline Expr call(Op op, const Expr& x) { return Expr::make(op, {x}); }
inline Expr word(uint32_t bits) { return Expr::constant(DataType::kU32, bits); }

/// 0 <= index < extent.
Expr within(const Expr& index, int64_t extent);
Expr within(const Coordinates& coordinates, const Shape& shape);
/// constant + Σ at[i] * strides[i]
Expr dot(const Coordinates& coordinates, const Shape& strides, int64_t constant = 0);
/// Converts between coordinates and a row-major linear index. `unflatten` does not wrap the outermost coordinate.
Expr flatten(const Coordinates& coordinates, const Shape& shape);
Coordinates unflatten(const Expr& linear_index, const Shape& shape);
/// Returns the constant term of a kI32 expression.
int64_t get_constant_term(const Expr& index);
/// Returns `value` as it would be loaded after a store as `type`: narrow integers wrap. fp16 rounding is not applied.
Expr wrap_to_type(DataType type, const Expr& value);

/// Calls `visit` once for each distinct subexpression, in post-order.
void walk(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit);
inline void walk(const Expr& root, const std::function<void(const Expr&)>& visit) { walk({&root, 1}, visit); }
/// Whether variable `id` occurs in `expr`.
bool uses_variable(const Expr& expr, int id);

/// Rewrites expressions bottom-up. `rule` receives each subexpression after its arguments were rewritten, and returns
/// it or a replacement. Results are memoized across calls.
class Rewriter {
 public:
  explicit Rewriter(std::function<Expr(const Expr&)> rule) : rule_(std::move(rule)) {}
  Expr operator()(const Expr& expr);

 private:
  std::function<Expr(const Expr&)> rule_;
  ExprMap<Expr> cache_;
};

/// Replaces each variable `id` by `values[id]`, where that exists and is defined.
Expr substitute(const Expr& expr, std::span<const Expr> values);

std::string_view get_name(Op op);
std::string to_string(const Expr& expr);

}  // namespace tflare
