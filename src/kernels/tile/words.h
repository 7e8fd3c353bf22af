// Between elements and the 32-bit words that a Kernel moves.
#pragma once

#include <span>
#include <vector>

#include "expr/expr.h"

namespace tflare {

/// Element `index` of those that `words` hold.
Expr unpack(std::span<const Expr> words, DataType element, int64_t index);
/// The bits of the last word that follow the values are unspecified.
std::vector<Expr> pack(std::span<const Expr> values, DataType element);

}  // namespace tflare
