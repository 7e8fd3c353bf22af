#include "graph/value_range.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/thread_pool.h"

namespace tflare {
namespace {

using enum DataType;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint32_t kInfinityBits = std::bit_cast<uint32_t>(kInfinity);

/// Interval bounds of a float expression, ignoring NaNs.
struct ValueRange {
  float low = -kInfinity;
  float high = kInfinity;
  /// Each value is infinite or within the fp16 range. This can hold with no finite bounds, as for an fp16 tensor.
  bool fits_fp16 = false;
};

/// The bounds of a function whose extremes are among `extremes`.
ValueRange enclose_extremes(std::initializer_list<float> extremes) {
  if (std::ranges::any_of(extremes, [](float x) { return std::isnan(x); })) return {};
  return {std::min(extremes), std::max(extremes)};
}

/// `ranges` holds the ranges of the arguments.
ValueRange derive_range(const Graph& graph, const Expr& expr, const ExprMap<ValueRange>& ranges) {
  const auto arg = [&](size_t i) { return ranges.at(expr.arg(i).hash()); };
  const auto merge_ranges = [](const ValueRange& a, const ValueRange& b, float low, float high) {
    return ValueRange{low, high, a.fits_fp16 && b.fits_fp16};
  };
  switch (expr.op()) {
    case Op::kConstant: {
      const float value = scalar_to_float(expr.value());
      return std::isnan(value) ? ValueRange{.fits_fp16 = true} : ValueRange{value, value, std::isinf(value)};
    }
    case Op::kRead: return {.fits_fp16 = graph[expr.id()].element == kF16};
    case Op::kCast: return {static_cast<float>(expr.arg(0).range().low), static_cast<float>(expr.arg(0).range().high)};
    case Op::kSelect:
      return merge_ranges(arg(1), arg(2), std::min(arg(1).low, arg(2).low), std::max(arg(1).high, arg(2).high));
    case Op::kMin:
      return merge_ranges(arg(0), arg(1), std::min(arg(0).low, arg(1).low), std::min(arg(0).high, arg(1).high));
    case Op::kMax:
      return merge_ranges(arg(0), arg(1), std::max(arg(0).low, arg(1).low), std::max(arg(0).high, arg(1).high));
    case Op::kAdd: return enclose_extremes({arg(0).low + arg(1).low, arg(0).high + arg(1).high});
    case Op::kSub: return enclose_extremes({arg(0).low - arg(1).high, arg(0).high - arg(1).low});
    case Op::kMul:
      return enclose_extremes(
          {arg(0).low * arg(1).low, arg(0).low * arg(1).high, arg(0).high * arg(1).low, arg(0).high * arg(1).high});
    case Op::kReciprocal: return arg(0).low > 0 ? enclose_extremes({1 / arg(0).low, 1 / arg(0).high}) : ValueRange();
    case Op::kExp: return {0, std::exp(arg(0).high)};
    case Op::kTanh:
    case Op::kErf:
    case Op::kSin:
    case Op::kCos: return {-1, 1};
    default: return {};
  }
}

ValueRange find_range(const Graph& graph, const Expr& root, const ValueRange& reduced) {
  ExprMap<ValueRange> ranges;
  walk(root, [&](const Expr& expr) {
    if (expr.type() != kF32) return;
    ValueRange range = expr.op() == Op::kVariable ? reduced : derive_range(graph, expr, ranges);
    range.fits_fp16 |= std::max(-range.low, range.high) < kFp16OverflowThreshold;
    ranges[expr.hash()] = range;
  });
  return ranges.at(root.hash());
}

/// With the sign bit cleared, floats are ordered like their bit patterns, with NaN above infinity.
template <typename Bits>
Bits find_max_magnitude_bits(const std::byte* data, int64_t count) {
  // At -O2, GCC vectorizes only loops of a known trip count.
  constexpr int64_t kBlockElements = 256;
  Bits max_bits = 0;
  const auto scan = [&](int64_t begin, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      max_bits = std::max<Bits>(
          max_bits, load_unaligned<Bits>(data + sizeof(Bits) * (begin + i)) & std::numeric_limits<Bits>::max());
  };
  int64_t begin = 0;
  for (; begin + kBlockElements <= count; begin += kBlockElements) scan(begin, kBlockElements);
  scan(begin, count - begin);
  return max_bits;
}

}  // namespace

bool fits_fp16(const Graph& graph, const Node& node) {
  ValueRange reduced;
  if (const auto& reduction = node.reduction; reduction && reduction->term.type() == kF32 &&
                                              (reduction->op == ReduceOp::kMin || reduction->op == ReduceOp::kMax)) {
    reduced = find_range(graph, reduction->term, {});
  }
  return find_range(graph, node.value, reduced).fits_fp16;
}

float find_max_magnitude(const TensorInfo& constant) {
  constexpr int64_t kChunkBytes = 2 << 20;
  const Contents& contents = constant.data.value();
  std::vector<float> maxima(std::max<int64_t>(ceil_div(contents.size(), kChunkBytes), 1));
  parallel_for(maxima.size(), [&](size_t chunk) {
    const int64_t offset = static_cast<int64_t>(chunk) * kChunkBytes;
    const int64_t size = std::min(kChunkBytes, contents.size() - offset);
    std::vector<std::byte> scratch;
    const std::byte* data = contents.get_range(offset, size, scratch);
    const float max = constant.element == kF16 ? half_to_float(find_max_magnitude_bits<int16_t>(data, size / 2))
                                               : std::bit_cast<float>(find_max_magnitude_bits<int32_t>(data, size / 4));
    maxima[chunk] = std::isnan(max) ? kInfinity : max;
  });
  return std::ranges::max(maxima);
}

Expr has_large_value(std::span<const Expr> values, float threshold) {
  // Doubling the bits drops the sign. Subtracting the threshold's then wraps smaller magnitudes around to the top, so
  // that [threshold, infinity) is the lowest range, and one unsigned minimum tests all the values.
  const uint32_t first = 2 * std::bit_cast<uint32_t>(threshold);
  Expr min_offset;
  for (const Expr& value : values) {
    const Expr offset = bitcast(kU32, value) * 2 + word(0 - first);
    min_offset = min_offset.defined() ? min(min_offset, offset) : offset;
  }
  return min_offset < word(2 * kInfinityBits - first);
}

}  // namespace tflare
