#include "expr/evaluate.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"

namespace tflare {
namespace {

using enum DataType;
using Arguments = std::span<const Scalar* const>;

template <typename T>
T decode(Scalar value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <typename T>
Scalar encode(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else {
    return static_cast<Scalar>(value);
  }
}

/// Applies a unary or binary function of `T` to every lane.
template <typename T, typename Function>
void map_lanes(Arguments args, std::span<Scalar> out, Function function) {
  const Scalar* a = args.front();
  const Scalar* b = args.back();
  for (size_t i = 0; i < out.size(); ++i) {
    if constexpr (std::is_invocable_v<Function, T>) {
      out[i] = encode(function(decode<T>(a[i])));
    } else {
      out[i] = encode(function(decode<T>(a[i]), decode<T>(b[i])));
    }
  }
}

template <typename T>
void convert_lanes(DataType target_type, Arguments args, std::span<Scalar> out) {
  const auto to_int64 = [](T x) {
    if constexpr (std::is_same_v<T, float>) {
      return std::fabs(x) < 0x1p63F ? static_cast<int64_t>(x) : INT64_MIN;
    } else {
      return static_cast<int64_t>(x);
    }
  };
  switch (target_type) {
    case kBool: return map_lanes<T>(args, out, [](T x) { return x != 0; });
    case kI32: return map_lanes<T>(args, out, [&](T x) { return static_cast<int32_t>(to_int64(x)); });
    case kU32: return map_lanes<T>(args, out, [&](T x) { return static_cast<uint32_t>(to_int64(x)); });
    case kI64: return map_lanes<T>(args, out, to_int64);
    default: return map_lanes<T>(args, out, [](T x) { return static_cast<float>(x); });
  }
}

template <typename T>
void evaluate_integer(const Expr& expr, Arguments args, std::span<Scalar> out) {
  using U = std::make_unsigned_t<T>;
  constexpr T kShiftMask = 8 * sizeof(T) - 1;
  const auto apply = [&](auto function) { map_lanes<T>(args, out, function); };
  const auto is_minus_one = [](T x) { return std::is_signed_v<T> && x == static_cast<T>(-1); };
  switch (expr.op()) {
    case Op::kAdd: return map_lanes<U>(args, out, [](U a, U b) { return static_cast<T>(a + b); });
    case Op::kSub: return map_lanes<U>(args, out, [](U a, U b) { return static_cast<T>(a - b); });
    case Op::kMul: return map_lanes<U>(args, out, [](U a, U b) { return static_cast<T>(a * b); });
    case Op::kNeg: return map_lanes<U>(args, out, [](U a) { return static_cast<T>(0 - a); });
    case Op::kDiv:
      return apply([&](T a, T b) {
        return b == 0            ? T{0}
               : is_minus_one(b) ? static_cast<T>(0 - static_cast<U>(a))
                                 : static_cast<T>(floor_div(a, b));
      });
    case Op::kMod:
      return apply([&](T a, T b) {
        const T remainder = b == 0 || is_minus_one(b) ? 0 : a % b;
        return static_cast<T>(remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder);
      });
    case Op::kMin: return apply([](T a, T b) { return std::min(a, b); });
    case Op::kMax: return apply([](T a, T b) { return std::max(a, b); });
    case Op::kLess: return apply([](T a, T b) { return a < b; });
    case Op::kLessEqual: return apply([](T a, T b) { return a <= b; });
    case Op::kEqual: return apply([](T a, T b) { return a == b; });
    case Op::kNot: return apply([mask = static_cast<T>(expr.type() == kBool ? 1 : -1)](T a) { return a ^ mask; });
    case Op::kAnd: return apply([](T a, T b) { return a & b; });
    case Op::kOr: return apply([](T a, T b) { return a | b; });
    case Op::kXor: return apply([](T a, T b) { return a ^ b; });
    case Op::kShiftLeft: return apply([](T a, T b) { return a << (b & kShiftMask); });
    case Op::kShiftRight: return apply([](T a, T b) { return a >> (b & kShiftMask); });
    case Op::kCast: return convert_lanes<T>(expr.type(), args, out);
    case Op::kLowHalf: return apply([](T a) { return half_to_float(static_cast<uint16_t>(a)); });
    case Op::kHighHalf: return apply([](T a) { return half_to_float(static_cast<uint16_t>(a >> 16)); });
    default: fail(ErrorKind::kInternal, "internal error: op {} is not defined for integers", get_name(expr.op()));
  }
}

uint32_t saturate_to_byte(float x) {
  return static_cast<uint32_t>(std::nearbyint(std::fmin(std::fmax(x, 0.0F), 255.0F)));
}

void evaluate_float(const Expr& expr, Arguments args, std::span<Scalar> out) {
  const auto apply = [&](auto function) { map_lanes<float>(args, out, function); };
  switch (expr.op()) {
    case Op::kAdd: return apply([](float a, float b) { return a + b; });
    case Op::kSub: return apply([](float a, float b) { return a - b; });
    case Op::kMul: return apply([](float a, float b) { return a * b; });
    case Op::kDiv: return apply([](float a, float b) { return a / b; });
    case Op::kNeg: return apply([](float a) { return -a; });
    case Op::kMin: return apply([](float a, float b) { return std::isnan(b) ? b : std::min(a, b); });
    case Op::kMax: return apply([](float a, float b) { return std::isnan(b) ? b : std::max(a, b); });
    case Op::kLess: return apply([](float a, float b) { return a < b; });
    case Op::kLessEqual: return apply([](float a, float b) { return a <= b; });
    case Op::kEqual: return apply([](float a, float b) { return a == b; });
    case Op::kCast: return convert_lanes<float>(expr.type(), args, out);
    case Op::kPackFp16:
      return apply([](float a, float b) { return float_to_half(a) | static_cast<uint32_t>(float_to_half(b)) << 16; });
    case Op::kPackBytes: return apply([](float a, float b) { return saturate_to_byte(a) | saturate_to_byte(b) << 8; });
    case Op::kFma:
      for (size_t i = 0; i < out.size(); ++i) {
        out[i] = encode(decode<float>(args[0][i]) * decode<float>(args[1][i]) + decode<float>(args[2][i]));
      }
      return;
    case Op::kAbs: return apply([](float a) { return std::fabs(a); });
    case Op::kFloor: return apply([](float a) { return std::floor(a); });
    case Op::kRoundEven: return apply([](float a) { return std::nearbyint(a); });
    case Op::kSqrt: return apply([](float a) { return std::sqrt(a); });
    case Op::kReciprocal: return apply([](float a) { return 1 / a; });
    case Op::kRsqrt: return apply([](float a) { return 1 / std::sqrt(a); });
    case Op::kExp: return apply([](float a) { return std::exp(a); });
    case Op::kLog: return apply([](float a) { return std::log(a); });
    case Op::kSin: return apply([](float a) { return std::sin(a); });
    case Op::kCos: return apply([](float a) { return std::cos(a); });
    case Op::kTanh: return apply([](float a) { return std::tanh(a); });
    case Op::kErf: return apply([](float a) { return std::erf(a); });
    case Op::kPow: return apply([](float a, float b) { return std::pow(a, b); });
    case Op::kAtan2: return apply([](float a, float b) { return std::atan2(a, b); });
    default: fail(ErrorKind::kInternal, "internal error: op {} is not defined for floats", get_name(expr.op()));
  }
}

template <typename T>
Scalar load_scalar(const std::byte* array, int64_t index) {
  return load_unaligned<T>(array + index * sizeof(T));
}

}  // namespace

void evaluate_op(const Expr& expr, Arguments args, std::span<Scalar> out) {
  switch (expr.op()) {
    case Op::kConstant: std::fill(out.begin(), out.end(), expr.value()); return;
    case Op::kSum:
      std::fill(out.begin(), out.end(), expr.value());
      for (size_t term = 0; term < args.size(); ++term) {
        const auto coefficient = static_cast<uint32_t>(expr.coefficients()[term]);
        const Scalar* lanes = args[term];
        for (size_t i = 0; i < out.size(); ++i) {
          out[i] = static_cast<int32_t>(static_cast<uint32_t>(out[i]) + coefficient * static_cast<uint32_t>(lanes[i]));
        }
      }
      return;
    case Op::kSelect:
      for (size_t i = 0; i < out.size(); ++i) out[i] = args[0][i] != 0 ? args[1][i] : args[2][i];
      return;
    case Op::kBitcast: return convert_lanes<uint32_t>(expr.type() == kI32 ? kI32 : kU32, args, out);
    default: break;
  }
  switch (expr.arg(0).type()) {
    case kF32: return evaluate_float(expr, args, out);
    case kU32: return evaluate_integer<uint32_t>(expr, args, out);
    case kI64: return evaluate_integer<int64_t>(expr, args, out);
    default: return evaluate_integer<int32_t>(expr, args, out);
  }
}

Scalar load_element(DataType type, const std::byte* array, int64_t index) {
  switch (type) {
    case kBool: return load_scalar<uint8_t>(array, index) != 0 ? 1 : 0;
    case kI4: return ((load_scalar<uint8_t>(array, index / 2) >> (index % 2 * 4) & 15) ^ 8) - 8;
    case kI8: return load_scalar<int8_t>(array, index);
    case kU8: return load_scalar<uint8_t>(array, index);
    case kI16: return load_scalar<int16_t>(array, index);
    case kU16: return load_scalar<uint16_t>(array, index);
    case kI32: return load_scalar<int32_t>(array, index);
    case kI64: return load_scalar<int64_t>(array, index);
    case kF16: return float_to_scalar(half_to_float(load_scalar<uint16_t>(array, index)));
    default: return load_scalar<uint32_t>(array, index);
  }
}

void store_element(DataType type, std::byte* array, int64_t index, Scalar value) {
  if (type == kI4) {
    const int64_t shift = index % 2 * 4;
    array[index / 2] = (array[index / 2] & ~(std::byte{15} << shift)) | static_cast<std::byte>((value & 15) << shift);
    return;
  }
  static_assert(std::endian::native == std::endian::little);
  if (type == kF16) value = float_to_half(scalar_to_float(value));
  const int bytes = get_bit_width(type) / 8;
  std::memcpy(array + index * bytes, &value, bytes);
}

}  // namespace tflare
