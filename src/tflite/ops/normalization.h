#pragma once

#include "tflite/lowering/value.h"

namespace tflare::tflite {

/// The statistics that normalize groups of numbers to a mean of 0 and a variance of 1.
struct Moments {
  /// Absent for RMS normalization.
  std::optional<Value> mean;
  Value inverse_stddev;

  Expr normalize(const Expr& x, const Coordinates& at) const;
};

/// Reduces over the axes along which `shape`, of the rank of `x`, is 1.
Moments compute_moments(const Value& x, const Shape& shape, float epsilon, bool subtracts_mean = true);

}  // namespace tflare::tflite
