#include "kernels/analysis/op_counts.h"

#include "graph/graph.h"

namespace tflare {
namespace {

using enum DataType;

constexpr int kLowestByte = -128;
/// Instructions for kLog and the ops after it, which expand to polynomials; and for the special function unit's ops.
constexpr int kPolynomialOperations = 16;
constexpr int kSpecialFunctionOperations = 3;

int get_operation_count(Op op) {
  if (op >= Op::kLog) return kPolynomialOperations;
  return op >= Op::kSqrt || op == Op::kDiv ? kSpecialFunctionOperations : 1;
}

void count_read(const Expr& read, int vector_axis, OpCounts& counts) {
  const Expr& last_index = read.args().back();
  if (get_coefficient(last_index, vector_axis) == 1) {
    ++counts.adjacent_reads;
  } else if (uses_variable(read, vector_axis)) {
    ++counts.scattered_reads;
    if (get_coefficient(last_index, vector_axis - 1) == 1) ++counts.transposed_reads;
  } else {
    ++counts.uniform_reads;
  }
}

}  // namespace

OpCounts count_ops(const Expr& root, int vector_axis) {
  OpCounts counts;
  walk(root, [&](const Expr& part) {
    if (part.op() == Op::kRead) {
      count_read(part, vector_axis, counts);
    } else if (!part.args().empty() && (part.has_reads() || part.max_variable_id() == kReducedVariable)) {
      counts.operations += get_operation_count(part.op());
    }
  });
  return counts;
}

int64_t get_coefficient(const Expr& index, int id) {
  const auto is_variable = [&](const Expr& x) { return x.op() == Op::kVariable && x.id() == id; };
  if (is_variable(index)) return 1;
  for (size_t i = 0; index.op() == Op::kSum && i < index.args().size(); ++i) {
    if (is_variable(index.arg(i))) return index.coefficients()[i];
  }
  return 0;
}

Expr match_byte_quantization(const Expr& value) {
  if (value.type() != kI32) return {};
  Expr inner = value - kLowestByte;
  if (inner.op() == Op::kMin && inner.arg(0).op() == Op::kMax) {
    const Expr& steps = inner.arg(0).arg(0);
    return inner.same(clamp(steps, 0, 255)) ? cast(kF32, steps) : Expr();
  }
  for (const Op op : {Op::kCast, Op::kRoundEven, Op::kMin, Op::kMax}) {
    if (inner.op() != op) return {};
    inner = Expr(inner.arg(0));
  }
  return value.same(cast(kI32, call(Op::kRoundEven, clamp(inner, 0.0F, 255.0F))) + kLowestByte) ? inner : Expr();
}

}  // namespace tflare
