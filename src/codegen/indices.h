// Strength reduction of index arithmetic, for all code generators. A driver's compiler knows less of their ranges than
// we do.
#pragma once

#include <optional>

#include "expr/expr.h"

namespace tflare {

/// The constant that can be added to the rest of `offset` after that is widened to an address.
int64_t get_displacement(const Expr& offset);

/// For a kDiv or kMod by a constant power of two, its logarithm.
std::optional<int> get_divisor_shift(const Expr& division);

/// The dividend plus `bias` times the divisor is not negative, and fits 31 bits. Its quotient is the 32-bit product
/// with `multiplier`, shifted down by `shift`; if `multiplier` is 0, it takes a division.
struct ShortDivision {
  int64_t bias = 0;
  int64_t multiplier = 0;
  int shift = 0;
};
/// For a kDiv or kMod of a kI32 by a positive constant, where the range allows.
std::optional<ShortDivision> find_short_division(const Expr& division);

}  // namespace tflare
