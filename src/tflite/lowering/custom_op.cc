// The public custom-op API, as a validating wrapper of Expr and Graph.
#include "tflare/custom_op.h"

#include <algorithm>
#include <array>

#include "expr/floats.h"
#include "tflite/lowering/op_table.h"
#include "tflite/reader/flex_map.h"

namespace tflare {
namespace custom {

struct Number::Formula {
  Expr expr;
};

namespace {

using enum DataType;

Number wrap(Expr expr) { return Number(std::make_shared<const Number::Formula>(Number::Formula{std::move(expr)})); }
const Expr& unwrap(const Number& number) { return number.formula().expr; }

/// The arithmetic types are declared from the narrowest to the widest.
DataType get_common_type(const Number& a, const Number& b) { return std::max(unwrap(a).type(), unwrap(b).type()); }

Number make_binary(Op op, const Number& a, const Number& b, DataType min_type = kI32) {
  const DataType type = std::max(get_common_type(a, b), min_type);
  return wrap(Expr::make(op, {tflare::cast(type, unwrap(a)), tflare::cast(type, unwrap(b))}));
}

Index wrap(const Coordinates& at) {
  Index index;
  for (const Expr& coordinate : at) index.push_back(wrap(coordinate));
  return index;
}

class OpBuilder final : public Builder {
 public:
  explicit OpBuilder(tflite::OpContext& context) : context_(context) {
    for (int i = 0; i < context.input_count(); ++i) inputs_.push_back(add_array(context.weights(i)));
  }

  const std::vector<Array>& inputs() const override { return inputs_; }
  std::span<const std::byte> options() const override { return context_.op.custom_options.span(); }
  double option(std::string_view key, double default_value) const override {
    return tflite::FlexMap(context_.op.custom_options).get_number(key, default_value);
  }

  Number read(const Array& array, const Index& at) const override {
    const tflite::Value& source = get_value(array);
    if (std::ssize(at) != source.rank()) {
      fail(ErrorKind::kInvalidArgument, "the definition reads the shape {} with {} indices; expected {}",
           to_string(source.shape), at.size(), source.rank());
    }
    Coordinates coordinates;
    for (const Number& index : at) {
      const Expr& expr = unwrap(index);
      if (expr.type() == kF32)
        fail(ErrorKind::kInvalidArgument, "the definition uses a float as an index of axis {}; expected an integer",
             coordinates.size());
      coordinates.push_back(tflare::cast(kI32, expr.type() == kI64 ? clamp(expr, -1, INT32_MAX) : expr));
    }
    return wrap(source.number(coordinates));
  }

  Array map(const Shape& shape, const std::function<Number(const Index&)>& element) override {
    const DefinitionScope scope(*this);
    return add_array(
        tflite::compute(context_.graph, shape, [&](const Coordinates& at) { return unwrap(element(wrap(at))); }));
  }

  Array reduce(const Shape& shape, Fold reduce_op, const Shape& extents,
               const std::function<Number(const Index&, const Index&)>& term) override {
    const DefinitionScope scope(*this);
    const auto get_term = [&](const Coordinates& at, const Coordinates& over) {
      const Expr expr = unwrap(term(wrap(at), wrap(over)));
      return reduce_op == Fold::kSum && expr.type() == kBool ? tflare::cast(kI32, expr) : expr;
    };
    return add_array(
        tflite::compute(context_.graph, shape, static_cast<tflare::ReduceOp>(reduce_op), extents, get_term));
  }

  const tflite::Value& get_value(const Array& array) const {
    if (array.id < 0 || array.id >= std::ssize(values_)) {
      fail(ErrorKind::kInvalidArgument, "the definition uses array id {} from another call; expected an id in [0, {})",
           array.id, values_.size());
    }
    return values_[array.id];
  }

 private:
  /// One array's indices are undefined within another's element function, so definitions may not nest.
  class DefinitionScope {
   public:
    explicit DefinitionScope(OpBuilder& builder) : is_defining_(builder.is_defining_) {
      if (is_defining_)
        fail(ErrorKind::kInvalidArgument,
             "the definition creates an array inside the formula of another; map and reduce must not nest");
      is_defining_ = true;
    }
    DefinitionScope(const DefinitionScope&) = delete;
    DefinitionScope& operator=(const DefinitionScope&) = delete;
    ~DefinitionScope() { is_defining_ = false; }

   private:
    bool& is_defining_;
  };

  Array add_array(const tflite::Value& value) {
    values_.push_back(value);
    return {static_cast<int>(values_.size()) - 1, value.shape};
  }

  tflite::OpContext& context_;
  std::vector<tflite::Value> values_;
  std::vector<Array> inputs_;
  bool is_defining_ = false;
};

static_assert(static_cast<int>(Fold::kProduct) == static_cast<int>(tflare::ReduceOp::kProduct) &&
              static_cast<int>(Fold::kMin) == static_cast<int>(tflare::ReduceOp::kMin) &&
              static_cast<int>(Fold::kMax) == static_cast<int>(tflare::ReduceOp::kMax));

}  // namespace

Number::Number(int value) : Number(wrap(Expr(value))) {}
Number::Number(int64_t value)
    : Number(wrap(Expr::constant(value == static_cast<int32_t>(value) ? kI32 : kI64, value))) {}
Number::Number(float value) : Number(wrap(Expr(value))) {}

Number operator+(const Number& a, const Number& b) { return make_binary(Op::kAdd, a, b); }
Number operator-(const Number& a, const Number& b) { return make_binary(Op::kSub, a, b); }
Number operator*(const Number& a, const Number& b) { return make_binary(Op::kMul, a, b); }
Number operator/(const Number& a, const Number& b) { return make_binary(Op::kDiv, a, b); }
Number operator%(const Number& a, const Number& b) {
  if (get_common_type(a, b) == kF32)
    fail(ErrorKind::kInvalidArgument, "the definition applies % to a float; expected integer operands");
  return make_binary(Op::kMod, a, b);
}
Number operator<(const Number& a, const Number& b) { return make_binary(Op::kLess, a, b); }
Number operator<=(const Number& a, const Number& b) { return make_binary(Op::kLessEqual, a, b); }
Number equal(const Number& a, const Number& b) { return make_binary(Op::kEqual, a, b); }
Number min(const Number& a, const Number& b) { return make_binary(Op::kMin, a, b); }
Number max(const Number& a, const Number& b) { return make_binary(Op::kMax, a, b); }
Number pow(const Number& a, const Number& b) { return make_binary(Op::kPow, a, b, kF32); }
Number cast(DataType type, const Number& x) {
  const Expr value = unwrap(x);
  const bool saturates = value.type() == kF32 && !is_float(type) && type != kBool;
  return wrap(saturates ? cast_saturating(type, value, get_full_range(type)) : tflare::cast(type, value));
}

Number select(const Number& condition, const Number& a, const Number& b) {
  const DataType type = get_common_type(a, b);
  return wrap(tflare::select(unwrap(cast(kBool, condition)), unwrap(cast(type, a)), unwrap(cast(type, b))));
}

Number apply(Function function, const Number& x) {
  static constexpr std::array kOps = {Op::kAbs, Op::kFloor, Op::kSqrt, Op::kExp, Op::kLog,
                                      Op::kSin, Op::kCos,   Op::kTanh, Op::kErf};
  return wrap(call(kOps.at(static_cast<size_t>(function)), unwrap(cast(kF32, x))));
}

}  // namespace custom

void tflite::lower_custom_op(OpContext& c, const CustomOp& definition) {
  if (!definition.define) fail(ErrorKind::kInvalidArgument, "CustomOp::define is empty; expected a function");
  custom::OpBuilder builder(c);
  const std::vector<custom::Array> outputs = definition.define(builder);
  if (std::ssize(outputs) != c.output_count()) {
    fail(ErrorKind::kInvalidArgument, "the definition returns {} outputs; expected output_count={}", outputs.size(),
         c.output_count());
  }
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, convert(builder.get_value(outputs[i]), c.output(i)));
}

}  // namespace tflare
