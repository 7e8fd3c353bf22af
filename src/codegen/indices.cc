#include "codegen/indices.h"

#include <bit>

namespace tflare {
namespace {

/// 0 unless it is a positive constant.
int64_t get_constant_divisor(const Expr& division) {
  return division.arg(1).is_constant() ? std::max<int64_t>(division.arg(1).value(), 0) : 0;
}

}  // namespace

int64_t get_displacement(const Expr& offset) {
  // Subtracting a negative constant from an offset of unknown size could overflow.
  const int64_t constant = get_constant_term(offset);
  return offset.range().high - constant > INT32_MAX ? 0 : constant;
}

std::optional<int> get_divisor_shift(const Expr& division) {
  const auto divisor = static_cast<uint64_t>(get_constant_divisor(division));
  return std::has_single_bit(divisor) ? std::optional(std::countr_zero(divisor)) : std::nullopt;
}

std::optional<ShortDivision> find_short_division(const Expr& division) {
  const int64_t divisor = get_constant_divisor(division);
  if (division.type() != DataType::kI32 || divisor == 0) return std::nullopt;
  const Range range = division.arg(0).range();
  const int64_t bias = range.low < 0 ? ceil_div(-range.low, divisor) : 0;
  const int64_t max_dividend = range.high + bias * divisor;
  if (max_dividend > INT32_MAX || bias * divisor > INT32_MAX) return std::nullopt;
  for (int shift = 1; shift < 32; ++shift) {
    const int64_t scale = int64_t{1} << shift;
    const int64_t multiplier = ceil_div(scale, divisor);
    if (max_dividend * multiplier > UINT32_MAX) break;
    if (max_dividend * (multiplier * divisor - scale) < scale) return ShortDivision{bias, multiplier, shift};
  }
  return ShortDivision{bias};
}

}  // namespace tflare
