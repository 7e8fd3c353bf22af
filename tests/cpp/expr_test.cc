// The simplifier against brute force: random formulas are built twice, once through every rule and once as bare nodes,
// and must agree at every point, within the range and the alignment that the simplified one reports.
#include "expr/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "expr/evaluate.h"

namespace tflare {
namespace {

using enum DataType;
using Lanes = std::vector<Scalar>;

constexpr int kVariableCount = 3;
constexpr int kPointsPerVariable = 6;
constexpr int kPointCount = kPointsPerVariable * kPointsPerVariable * kPointsPerVariable;

Lanes apply_to_lanes(const Expr& expr, const std::vector<Lanes>& args) {
  std::vector<const Scalar*> pointers;
  for (const Lanes& arg : args) pointers.push_back(arg.data());
  Lanes result(kPointCount);
  evaluate_op(expr, pointers, result);
  return result;
}

/// An expression and its expected value at each point.
struct Formula {
  Expr expr;
  Lanes expected;
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {
    for (int id = 0, period = 1; id < kVariableCount; ++id, period *= kPointsPerVariable) {
      const int64_t alignment = choose({1, 1, 1, 4});
      const int64_t low = choose({0, 0, 0, -2, 5, INT32_MIN / 4, INT32_MAX / 4 - 64}) * alignment;
      const int64_t count = choose({2, 3, 4, 6, 17, 64});
      Lanes points = {0, count - 1};
      while (points.size() < kPointsPerVariable) points.push_back(static_cast<int64_t>(random_() % count));
      Formula& variable =
          variables_.emplace_back(Formula{Expr::index(id, {low, low + (count - 1) * alignment}, alignment), {}});
      for (int point = 0; point < kPointCount; ++point) {
        variable.expected.push_back(low + points[point / period % kPointsPerVariable] * alignment);
      }
    }
  }

  Formula generate_integer(int depth) {
    if (depth == 0) return choose({0, 1, 1, 1}) != 0 ? variables_[random_() % kVariableCount] : generate_constant();
    const Formula a = generate_integer(depth - 1);
    switch (random_() % 9) {
      case 0:
      case 1:
        return make_formula(Op::kAdd, {make_formula(Op::kMul, {a, generate_constant()}), generate_integer(depth - 1)});
      case 2:
      case 3: return make_formula(choose({Op::kDiv, Op::kMod}), {a, generate_constant()});
      case 4: {  // The pattern that flatten(unflatten(a)) produces.
        const Formula period = generate_constant();
        const Formula quotient = make_formula(Op::kDiv, {a, period});
        const Formula high = choose({0, 1}) != 0 ? quotient : make_formula(Op::kMod, {quotient, generate_constant()});
        return make_formula(Op::kAdd, {make_formula(Op::kMul, {high, period}), make_formula(Op::kMod, {a, period})});
      }
      case 5: return make_formula(Op::kSelect, {generate_condition(depth - 1), a, generate_integer(depth - 1)});
      case 6: return make_formula(choose({Op::kShiftLeft, Op::kShiftRight}), {a, make_constant(choose({0, 1, 3, 31}))});
      default:
        return make_formula(
            choose({Op::kSub, Op::kMul, Op::kDiv, Op::kMod, Op::kMin, Op::kMax, Op::kAnd, Op::kOr, Op::kXor}),
            {a, generate_integer(depth - 1)});
    }
  }

  Formula generate_condition(int depth) {
    if (depth > 0 && random_() % 4 == 0) {
      return make_formula(choose({Op::kAnd, Op::kOr, Op::kXor}),
                          {generate_condition(depth - 1), make_formula(Op::kNot, {generate_condition(depth - 1)})});
    }
    return make_formula(choose({Op::kLess, Op::kLess, Op::kLessEqual, Op::kEqual}),
                        {generate_integer(depth), generate_integer(choose({0, depth}))});
  }

  Lanes evaluate(const Expr& root) const {
    ExprMap<Lanes> values;
    walk(root, [&](const Expr& subexpression) {
      std::vector<Lanes> args;
      for (const Expr& arg : subexpression.args()) args.push_back(values.at(arg.hash()));
      values[subexpression.hash()] = subexpression.op() == Op::kVariable ? variables_[subexpression.id()].expected
                                                                         : apply_to_lanes(subexpression, args);
    });
    return values.at(root.hash());
  }

 private:
  template <typename T>
  T choose(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  static Formula make_constant(int value) { return {value, Lanes(kPointCount, value)}; }
  Formula generate_constant() {
    return make_constant(random_() % 16 == 0 ? choose({INT32_MIN, INT32_MAX, 1 << 30, 1 << 16})
                                             : choose({-8, -3, -1, 0, 1, 2, 2, 3, 4, 4, 6, 7, 8, 12, 16, 64}));
  }

  static Formula make_formula(Op op, const std::vector<Formula>& operands) {
    std::vector<Expr> args;
    std::vector<Lanes> lanes;
    for (const Formula& operand : operands) {
      args.push_back(operand.expr);
      lanes.push_back(operand.expected);
    }
    const Expr simplified = Expr::make(op, args);
    return {simplified, apply_to_lanes(Expr(Expr::Node{.op = op, .type = simplified.type(), .args = args}), lanes)};
  }

  std::mt19937 random_;
  std::vector<Formula> variables_;
};

TEST(Expr, SimplificationPreservesValues) {
  const char* seed_multiplier = std::getenv("TFLARE_TEST_SEEDS");
  for (unsigned seed = 0; seed < (seed_multiplier != nullptr ? std::stoul(seed_multiplier) : 4) * 2000; ++seed) {
    Generator generator(seed);
    const Formula formula = seed % 3 == 0 ? generator.generate_condition(2) : generator.generate_integer(3);
    const Expr& expr = formula.expr;
    ASSERT_TRUE(generator.evaluate(expr) == formula.expected) << "seed " << seed << ": " << to_string(expr);
    const auto is_within_bounds = [&](Scalar value) {
      return value >= expr.range().low && value <= expr.range().high && value % expr.alignment() == 0;
    };
    ASSERT_TRUE(std::ranges::all_of(formula.expected, is_within_bounds)) << "seed " << seed << ": " << to_string(expr);
  }
}

TEST(Expr, FlatteningUndoesUnflattening) {
  const Shape shape = {3, 1, 7, 4, 5};
  const Expr position = Expr::index(0, {0, count_elements(shape) - 1});
  EXPECT_TRUE(flatten(unflatten(position, shape), shape).same(position));
  EXPECT_TRUE(within(unflatten(position, shape), shape).is(1));
}

TEST(Expr, RangesRemoveBoundsChecksAndProveAlignment) {
  const Expr tile = Expr::index(0, {0, 6});
  const Expr lane = Expr::index(1, {0, 3});
  EXPECT_TRUE(((tile * 8 + lane) / 8).same(tile));
  EXPECT_TRUE(((tile * 8 + lane) % 4).same(lane));
  EXPECT_TRUE(within(tile * 8 + lane, 52).is(1));
  EXPECT_FALSE(within(tile * 8 + lane, 51).is_constant());
  EXPECT_EQ((tile * 24 + 8).alignment(), 8);
}

}  // namespace
}  // namespace tflare
