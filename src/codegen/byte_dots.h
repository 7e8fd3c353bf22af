#pragma once

#include <vector>

#include "expr/expr.h"

namespace tflare {

/// A sum, split into dot products of two words' four signed bytes and the rest.
struct ByteDots {
  std::vector<std::pair<Expr, Expr>> words;
  Expr rest;
};
ByteDots find_byte_dots(const Expr& sum);

}  // namespace tflare
