// The fixed-point requantization of TFLite's CPU kernels. int16 ops always use it, since the CPU's short mantissas put
// its results several quantization steps from the exact value. 8-bit ops use it under Rounding::kFixed.
#pragma once

#include <initializer_list>

#include "tflite/lowering/value.h"

namespace tflare::tflite {

inline bool is_int16(const Encoding& x) { return x.element == DataType::kI16 && x.is_quantized() && x.zero_point == 0; }

/// Whether `rounding` requests fixed point, and all of `tensors` are quantized to at most 16 bits.
bool uses_fixed_point(Rounding rounding, std::initializer_list<Encoding> tensors);

/// A quantized multiplier, mantissa · 2^(exponent - 31). Both are kI32.
struct FixedPoint {
  Expr mantissa;
  Expr exponent;

  static FixedPoint from_scale(double scale);
  /// Multiplies a kI32, rounding twice. A product beyond 2^30 may be too small, but stays beyond 2^30. If
  /// `is_rectified`, a negative result may be one too high, but not above 0.
  Expr multiply(const Expr& x, bool is_rectified = false) const;
  /// Multiplies a kI64 of at most 48 bits, rounding once.
  Expr multiply_int64(const Expr& x) const;
  /// Rounds the mantissa to 15 bits.
  FixedPoint round_to_15_bits() const;
};

// These return kI32 offsets from the zero point of `output`, for `Encoding::encode_steps`.

/// ADD, SUB, MUL or PRELU.
Expr compute_fixed_point_binary(const Operator& operation, const Value& a, const Value& b, const Encoding& output,
                                const Coordinates& at);
/// Requantizes `x`, multiplied by `slope` where it is negative.
Expr compute_fixed_point_leaky_relu(const Value& x, float slope, const Encoding& output, const Coordinates& at);
/// The mean of `count` stored elements that add up to `sum`. The CPU has a separate kernel for a MEAN over height and
/// width, which `is_global_pool` selects.
Expr compute_fixed_point_mean(const Encoding& x, const Expr& sum, int64_t count, bool is_global_pool,
                              const Encoding& output);
/// `x` is a float or is quantized.
Expr quantize_fixed_point(const Value& x, const Encoding& output, const Coordinates& at);
/// x / scale for floats, with ties rounded away from zero. NaN gives the minimum, as on the CPU.
Expr divide_and_round(const Expr& x, const Expr& scale);

/// The stored int32 for a quantized number of up to 16 bits. A float has too few significant bits to compute it.
Expr requantize_to_int32(const Value& x, const Encoding& output, const Coordinates& at);

}  // namespace tflare::tflite
