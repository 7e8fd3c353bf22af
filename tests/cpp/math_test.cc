// Compares the expansions that replace a driver's math library with the host's library, over the entire float range.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <ranges>

#include "backends/emulator/precision.h"
#include "ir/legalize/legalize.h"
#include "target/presets.h"

namespace tflare {
namespace {

using Limits = std::numeric_limits<float>;

class Expansion {
 public:
  Expansion(Op op, int arity) {
    std::vector<Expr> args;
    args.reserve(arity);
    for (int id = 0; id < arity; ++id) args.push_back(Expr::variable(id, DataType::kF32));
    Kernel kernel{.body = {{stmt::Let{Expr::variable(arity, DataType::kF32), Expr::make(op, args)}}}};
    expand_math(kernel, make_nvidia_target(75));
    formula_ = std::get<stmt::Let>(kernel.body[0].kind).value;
    walk(formula_, [&](const Expr& subexpression) { EXPECT_NE(subexpression.op(), op); });
  }

  Scalar evaluate_bits(float x, float y = 0) const { return substitute(formula_, std::vector<Expr>{x, y}).value(); }
  float operator()(float x, float y = 0) const { return scalar_to_float(evaluate_bits(x, y)); }

 private:
  Expr formula_;
};

std::vector<float> list_special_values() {
  std::vector<float> values = {Limits::quiet_NaN()};
  for (const float magnitude : {0.0F, 0.5F, 1.0F, 2.0F, 3.0F, 33.0F, Limits::infinity()})
    values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

std::vector<float> sample_all_magnitudes() {
  std::vector<float> values = list_special_values();
  values.insert(values.end(), {Limits::denorm_min(), Limits::max(), 1.0000001F, 0.99999994F, 3.14159274F, 0.78539819F});
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random())));
    values.push_back(std::uniform_real_distribution<float>(-20, 20)(random));
  }
  return values;
}

testing::AssertionResult is_near(float actual, double exact, double tolerance, double epsilon = 0) {
  const auto expected = static_cast<float>(exact);
  if (std::isnan(expected) ? std::isnan(actual)
                           : actual == expected || std::abs(actual - exact) / (std::abs(exact) + epsilon) <= tolerance)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual << " differs from the expected " << expected;
}

TEST(MathTest, Logarithm) {
  const Expansion log(Op::kLog, 1);
  for (const float x : sample_all_magnitudes()) EXPECT_TRUE(is_near(log(x), std::log(double{x}), 3e-7)) << x;
}

TEST(MathTest, SineAndCosine) {
  const Expansion sin(Op::kSin, 1);
  const Expansion cos(Op::kCos, 1);
  for (const float x : sample_all_magnitudes()) {
    EXPECT_TRUE(is_near(sin(x), std::sin(double{x}), 3e-7, 1e-5)) << x;
    EXPECT_TRUE(is_near(cos(x), std::cos(double{x}), 3e-7, 1e-5)) << x;
  }
}

TEST(MathTest, Power) {
  const Expansion pow(Op::kPow, 2);
  for (const float x : list_special_values()) {
    for (const float y : list_special_values())
      EXPECT_TRUE(is_near(pow(x, y), std::pow(double{x}, y), 1e-5)) << x << "^" << y;
  }
  EXPECT_EQ(pow(10, 3), 1000);
  EXPECT_EQ(pow(-3, 13), -1594323);
  EXPECT_EQ(pow(2, -24), 0x1p-24F);
}

TEST(MathTest, Atan2) {
  const Expansion atan2(Op::kAtan2, 2);
  for (const float y : list_special_values()) {
    for (const float x : list_special_values())
      EXPECT_TRUE(is_near(atan2(y, x), std::atan2(double{y}, x), 3e-7)) << y << "/" << x;
  }
}

/// Evaluates `op` on the least precise device that OpenGL ES allows, with or without `expand_math`.
std::vector<float> evaluate_on_gles(Op op, const std::vector<std::vector<float>>& operands, bool is_legalized) {
  const Target target = get_named_target("gles31");
  const int arity = static_cast<int>(operands.size());
  std::vector<Expr> args;
  for (int id = 0; id < arity; ++id) args.push_back(Expr::variable(id, DataType::kF32));
  Kernel kernel{.body = {{stmt::Let{Expr::variable(arity, DataType::kF32), Expr::make(op, args)}}}};
  if (is_legalized) expand_math(kernel, target);
  const Expr formula = std::get<stmt::Let>(kernel.body[0].kind).value;
  ExprMap<std::vector<Scalar>> values;
  walk(formula, [&](const Expr& expr) {
    std::vector<Scalar>& lanes = values[expr.hash()];
    lanes.resize(operands[0].size());
    if (expr.op() == Op::kVariable)
      return void(std::ranges::transform(operands[expr.id()], lanes.begin(), float_to_scalar));
    std::vector<const Scalar*> inputs;
    for (const Expr& arg : expr.args()) inputs.push_back(values.at(arg.hash()).data());
    emulator::evaluate_on_target(target, expr, inputs, lanes);
  });
  return values.at(formula.hash()) | std::views::transform(scalar_to_float) | std::ranges::to<std::vector>();
}

TEST(MathTest, IeeeOpsAreExactOnTheLeastPreciseDevice) {
  std::vector<float> magnitudes = sample_all_magnitudes();
  std::erase_if(magnitudes, [](float x) { return std::fpclassify(x) == FP_SUBNORMAL; });
  std::vector<float> left;
  std::vector<float> right;
  for (const float x : magnitudes) {
    for (const float y : magnitudes | std::views::take(50)) {
      left.push_back(x);
      right.push_back(y);
    }
  }
  for (const Op op : {Op::kDiv, Op::kSqrt, Op::kMin, Op::kMax}) {
    const auto operands = op == Op::kSqrt ? std::vector<std::vector<float>>{left} : std::vector{left, right};
    const auto count_errors = [&](bool is_legalized) {
      const std::vector<float> actual = evaluate_on_gles(op, operands, is_legalized);
      int error_count = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        const Expr folded = op == Op::kSqrt ? call(op, left[i]) : Expr::make(op, {left[i], right[i]});
        const float expected = scalar_to_float(folded.value());
        error_count += std::fpclassify(expected) == FP_SUBNORMAL || is_near(actual[i], expected, 0) ? 0 : 1;
      }
      return error_count;
    };
    EXPECT_GT(count_errors(false), 0) << get_name(op);
    EXPECT_EQ(count_errors(true), 0) << get_name(op);
  }
}

TEST(MathTest, LibraryFunctionsAreAccurateOnTheLeastPreciseDevice) {
  const std::vector<float> values = sample_all_magnitudes();
  const std::vector<float> sines = evaluate_on_gles(Op::kSin, {values}, true);
  const std::vector<float> logarithms = evaluate_on_gles(Op::kLog, {values}, true);
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_TRUE(is_near(sines[i], std::sin(double{values[i]}), 3e-7, 1e-5)) << values[i];
    EXPECT_TRUE(is_near(logarithms[i], std::log(double{values[i]}), 6e-7)) << values[i];
  }
}

TEST(MathTest, PackedBytes) {
  const Expansion pack(Op::kPackBytes, 2);
  EXPECT_EQ(pack.evaluate_bits(2.5F, 3.5F), 0x0402);
  EXPECT_EQ(pack.evaluate_bits(-1e30F, 255.5F), 0xff00);
  EXPECT_EQ(pack.evaluate_bits(Limits::infinity(), 0.5F), 0x00ff);
}

}  // namespace
}  // namespace tflare
