// A complex64 is stored as a kI64, with the bits of its real part below those of its imaginary part.
#pragma once

#include "expr/expr.h"

namespace tflare::tflite {

inline Expr make_complex(const Expr& real, const Expr& imaginary) {
  using enum DataType;
  return cast(kI64, bitcast(kU32, real)) | cast(kI64, bitcast(kU32, imaginary)) << 32;
}
inline Expr get_real_part(const Expr& z) { return bitcast(DataType::kF32, cast(DataType::kU32, z)); }
inline Expr get_imaginary_part(const Expr& z) { return get_real_part(z >> 32); }
inline Expr compute_squared_magnitude(const Expr& real, const Expr& imaginary) {
  return real * real + imaginary * imaginary;
}

}  // namespace tflare::tflite
