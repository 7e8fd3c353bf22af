// Defines a model's custom op as maps and reductions, which then fuse and run on every back end like any builtin.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tflare/types.h"

#pragma GCC visibility push(default)
namespace tflare {
namespace custom {

/// A symbolic scalar expression: a float32, an integer or a bool. Operands of different types are promoted as in C++.
class Number {
 public:
  // NOLINTBEGIN(google-explicit-constructor): literals convert to constants.
  Number(int value);
  Number(int64_t value);
  Number(float value);
  // NOLINTEND(google-explicit-constructor)

  struct Formula;
  explicit Number(std::shared_ptr<const Formula> formula) : formula_(std::move(formula)) {}
  const Formula& formula() const { return *formula_; }

 private:
  std::shared_ptr<const Formula> formula_;
};

Number operator+(const Number& a, const Number& b);
Number operator-(const Number& a, const Number& b);
Number operator*(const Number& a, const Number& b);
/// Integers use floor division, and x / 0 is 0.
Number operator/(const Number& a, const Number& b);
/// For integers; the result has the divisor's sign.
Number operator%(const Number& a, const Number& b);
Number operator<(const Number& a, const Number& b);
Number operator<=(const Number& a, const Number& b);
Number equal(const Number& a, const Number& b);
/// `min` and `max` return NaN if either operand is NaN.
Number min(const Number& a, const Number& b);
Number max(const Number& a, const Number& b);
Number pow(const Number& a, const Number& b);
Number select(const Number& condition, const Number& a, const Number& b);
/// `type` is kBool, kI32, kI64 or kF32. A float is truncated and saturated; NaN gives the largest integer.
Number cast(DataType type, const Number& x);

enum class Function : uint8_t { kAbs, kFloor, kSqrt, kExp, kLog, kSin, kCos, kTanh, kErf };
Number apply(Function function, const Number& x);

/// One integer for each axis.
using Index = std::vector<Number>;

/// An op's input, or an array defined from its inputs. Valid during one call of `CustomOp::define`.
struct Array {
  int id = 0;
  Shape shape = {};
};

enum class Fold : uint8_t { kSum, kProduct, kMin, kMax };
using ReduceOp = Fold;

/// The interface with which an op is defined. Invalid arguments throw Error.
class Builder {
 public:
  virtual ~Builder() = default;

  virtual const std::vector<Array>& inputs() const = 0;
  /// The op's options as the model stores them.
  virtual std::span<const std::byte> options() const = 0;
  /// Returns the number at `key`, or `default_value`, from options that are a FlexBuffer map, as the TensorFlow Lite
  /// converter writes them.
  virtual double option(std::string_view key, double default_value) const = 0;

  /// Returns an element; a quantized input is dequantized. An out-of-bounds read returns zero.
  virtual Number read(const Array& array, const Index& index) const = 0;
  virtual Array map(const Shape& shape, const std::function<Number(const Index& index)>& element) = 0;
  /// Each element combines `term` over all indices within `extents`.
  virtual Array reduce(const Shape& shape, ReduceOp op, const Shape& extents,
                       const std::function<Number(const Index& index, const Index& reduction_index)>& term) = 0;
};

}  // namespace custom

struct CustomOp {
  /// The op's custom code in the model. It takes precedence over tflare's own op of that name.
  std::string name;
  /// Returns the op's outputs, which are converted to the types and quantization that the model declares.
  /// Called again for each new set of input shapes.
  std::function<std::vector<custom::Array>(custom::Builder&)> define;
};

}  // namespace tflare
#pragma GCC visibility pop
