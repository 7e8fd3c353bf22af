#include "graph/interpret.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "expr/evaluate.h"

namespace tflare {
namespace {

constexpr int64_t kMaxLanes = 512;
using Lanes = std::vector<Scalar>;

/// An expression linearized to instructions, each of which is evaluated for many elements (lanes) at once.
class BatchEvaluator {
 public:
  BatchEvaluator(const Expr& root, const std::vector<TensorInfo>& tensors) : tensors_(tensors) {
    ExprMap<size_t> index;
    walk(root, [&](const Expr& expr) {
      Instruction instruction{expr, {}, {}, {}};
      if (expr.op() == Op::kRead) instruction.source = tensors[expr.id()].data.value().materialize();
      for (const Expr& arg : expr.args()) instruction.args.push_back(index.at(arg.hash()));
      index[expr.hash()] = instructions_.size();
      instructions_.push_back(std::move(instruction));
    });
  }

  /// `variables[id]` holds at least `count` lanes.
  const Lanes& run(const std::vector<Lanes>& variables, size_t count) {
    std::vector<const Scalar*> args;
    for (Instruction& instruction : instructions_) {
      instruction.lanes.resize(count);
      args.clear();
      for (const size_t arg : instruction.args) args.push_back(instructions_[arg].lanes.data());
      if (instruction.expr.op() == Op::kVariable) {
        std::copy_n(variables[instruction.expr.id()].begin(), count, instruction.lanes.begin());
      } else if (instruction.expr.op() == Op::kRead) {
        gather(tensors_[instruction.expr.id()], instruction.source, args, instruction.lanes);
      } else {
        evaluate_op(instruction.expr, args, instruction.lanes);
      }
    }
    return instructions_.back().lanes;
  }

 private:
  struct Instruction {
    Expr expr;
    std::vector<size_t> args;
    Lanes lanes;
    /// The tensor data of a kRead.
    Bytes source;
  };

  static void gather(const TensorInfo& tensor, const Bytes& data, const std::vector<const Scalar*>& coordinates,
                     Lanes& out) {
    for (size_t lane = 0; lane < out.size(); ++lane) {
      int64_t index = 0;
      bool in_bounds = true;
      for (size_t axis = 0; in_bounds && axis < coordinates.size(); ++axis) {
        in_bounds = coordinates[axis][lane] >= 0 && coordinates[axis][lane] < tensor.shape[axis];
        index = index * tensor.shape[axis] + coordinates[axis][lane];
      }
      out[lane] = in_bounds ? load_element(tensor.element, data.data(), index) : tensor.zero;
    }
  }

  const std::vector<TensorInfo>& tensors_;
  std::vector<Instruction> instructions_;
};

void set_coordinates(int64_t index, const Shape& shape, Lanes* variables, int64_t first_lane, int64_t lanes) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    std::fill_n(variables[axis].begin() + first_lane, lanes, index % shape[axis]);
    index /= shape[axis];
  }
}

}  // namespace

Bytes interpret(const Node& node, const std::vector<TensorInfo>& tensors) {
  const TensorInfo& output = tensors[node.output];
  const int64_t count = count_elements(output.shape);
  if (count == 0) return {};  // Its inputs may have no data.
  std::vector<std::byte> data(get_byte_size(output.element, output.shape));
  std::vector<Lanes> variables(kReducedVariable + 1, Lanes(std::min(count, kMaxLanes)));
  BatchEvaluator value(node.value, tensors);
  std::optional<BatchEvaluator> accumulator;
  Scalar identity_value = 0;
  if (const auto& reduction = node.reduction) {
    const DataType type = reduction->term.type();
    accumulator.emplace(combine(reduction->op, Expr::variable(kReducedVariable, type), reduction->term), tensors);
    identity_value = get_reduction_identity(reduction->op, type).value();
  }
  for (int64_t first = 0; first < count; first += kMaxLanes) {
    const int64_t lanes = std::min(kMaxLanes, count - first);
    for (int64_t lane = 0; lane < lanes; ++lane) set_coordinates(first + lane, output.shape, variables.data(), lane, 1);
    if (node.reduction && accumulator) {
      variables[kReducedVariable].assign(lanes, identity_value);
      for (int64_t term = 0, term_count = count_elements(node.reduction->extents); term < term_count; ++term) {
        set_coordinates(term, node.reduction->extents, &variables[kFirstReductionAxis], 0, lanes);
        variables[kReducedVariable] = accumulator->run(variables, lanes);
      }
    }
    const Lanes& result = value.run(variables, lanes);
    for (int64_t lane = 0; lane < lanes; ++lane) store_element(output.element, data.data(), first + lane, result[lane]);
  }
  return Bytes::from_vector(std::move(data));
}

std::vector<Bytes> interpret(const Graph& graph, const std::vector<Bytes>& inputs) {
  TFLARE_CHECK(inputs.size() == graph.inputs.size());
  std::vector<TensorInfo> tensors = graph.tensors;
  for (size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs[i]].data = inputs[i];
  for (const Node& node : graph.nodes) tensors[node.output].data = interpret(node, tensors);
  std::vector<Bytes> outputs;
  outputs.reserve(graph.outputs.size());
  for (const TensorId output : graph.outputs) outputs.push_back(tensors[output].data.value().materialize());
  return outputs;
}

double compute_relative_error(const TensorType& type, const Bytes& actual, const Bytes& expected) {
  const auto load_value = [&](const Bytes& bytes, int64_t i) {
    const Scalar value = load_element(type.element, bytes.data(), i);
    return is_float(type.element) ? scalar_to_float(value) : static_cast<double>(value);
  };
  double squared_error = 0;
  double squared_norm = 0;
  for (int64_t i = 0; i < count_elements(type.shape); ++i) {
    const double a = load_value(actual, i);
    const double b = load_value(expected, i);
    if (std::isfinite(b)) squared_norm += b * b;
    if (a != b && !(std::isnan(a) && std::isnan(b))) squared_error += (a - b) * (a - b);
  }
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

}  // namespace tflare
