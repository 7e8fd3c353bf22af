#include "kernels/analysis/schedule_context.h"

#include <algorithm>
#include <utility>

namespace tflare {
namespace {

using enum DataType;

/// fp16 constants of up to this many elements are widened on the host, to save kernels the conversion.
constexpr int64_t kMaxWidenedElements = 1 << 16;

AffineAccess get_affine_access(const Expr& index, const Coordinates& at) {
  AffineAccess access;
  for (int axis = 0; axis < std::ssize(at); ++axis)
    access.slopes.push_back(std::max<int64_t>(get_coefficient(index, axis), 0));
  access.offset = (index - dot(at, access.slopes)).range();
  return access;
}

/// The same access, as one range that holds for the whole output.
AffineAccess remove_slopes(AffineAccess access, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    access.offset.high += std::exchange(access.slopes[axis], 0) * (shape[axis] - 1);
  return access;
}

void add_reads(const Expr& root, const Shape& shape, int64_t repeat_count, std::vector<Dependence>& dependences) {
  const Coordinates at = make_axis_variables(shape);
  walk(root, [&](const Expr& read) {
    if (read.op() != Op::kRead) return;
    auto entry = std::ranges::find(dependences, read.id(), &Dependence::tensor);
    if (entry == dependences.end()) entry = dependences.insert(entry, {.tensor = read.id()});
    entry->read_count += repeat_count;
    for (size_t axis = 0; axis < read.args().size(); ++axis) {
      AffineAccess access = get_affine_access(read.arg(axis), at);
      if (axis == entry->axes.size()) entry->axes.push_back(access);
      AffineAccess& known = entry->axes[axis];
      if (known.slopes != access.slopes) {
        known = remove_slopes(known, shape);
        access = remove_slopes(access, shape);
      }
      known.offset = {std::min(known.offset.low, access.offset.low), std::max(known.offset.high, access.offset.high)};
    }
  });
}

/// The operands of an MmaTile, with whole vectors along their last axes.
std::vector<Dependence> list_mma_operands(const Graph& graph, const Node& node, const MmaForm& form) {
  const auto& contraction = std::get<Contraction>(node.form);
  const size_t rank = graph[node.output].shape.size();
  const auto follow_axis = [&](size_t axis, int64_t slope, Range offset) {
    AffineAccess access{Shape(rank), offset};
    access.slopes[axis] = slope;
    return access;
  };
  const AffineAccess channels = form.is_dense()
                                    ? follow_axis(0, 0, {0, form.tap_vectors * get_vector_width(form.mma.operand) - 1})
                                    : follow_axis(rank - 1, 1, {});

  std::vector<Dependence> operands = {{.tensor = contraction.input, .is_operand = true}};
  for (size_t axis = 0; axis + 1 < rank; ++axis) {
    const bool is_spatial = axis >= 1 && axis <= contraction.window_dimensions.size();
    const WindowDimension dimension = is_spatial ? contraction.window_dimensions[axis - 1] : WindowDimension{};
    const int64_t last_tap = is_spatial ? (form.window[axis - 1] - 1) * dimension.dilation : 0;
    operands[0].axes.push_back(follow_axis(axis, dimension.stride, {-dimension.pad, last_tap - dimension.pad}));
  }
  operands[0].axes.push_back(channels);
  if (form.has_packed_weights) return operands;

  const Shape& weights = graph[contraction.weights].shape;
  Dependence& second = operands.emplace_back(Dependence{.tensor = contraction.weights, .is_operand = true});
  for (size_t axis = 0; axis + 2 < weights.size(); ++axis)
    second.axes.push_back(follow_axis(axis, weights[axis] > 1 ? 1 : 0, {}));
  second.axes.push_back(follow_axis(rank - 1, 1, {}));
  second.axes.push_back(channels);
  return operands;
}

/// For a reduction that a SIMT stage computes from its expression.
void analyze_reduction(const Reduction& reduction, const Shape& shape, NodeAnalysis& analysis) {
  const int last_axis = static_cast<int>(shape.size()) - 1;
  const OpCounts across_outputs = count_ops(reduction.term, last_axis);
  const OpCounts along_k =
      count_ops(reduction.term, kFirstReductionAxis + static_cast<int>(reduction.extents.size()) - 1);
  analysis.reduces_rows = along_k.adjacent_reads > across_outputs.adjacent_reads;
  analysis.term = analysis.reduces_rows ? along_k : across_outputs;
  add_reads(reduction.term, shape, count_elements(reduction.extents), analysis.dependences);
  for (const Dependence& dependence : analysis.dependences) {
    for (const AffineAccess& access : dependence.axes) {
      const int64_t slope = last_axis > 0 ? access.slopes[last_axis - 1] : 0;
      analysis.has_sliding_window |= slope > 0 && access.offset.high - access.offset.low >= slope;
    }
  }
}

NodeAnalysis analyze_node(const Graph& graph, const Node& node, const Target& target, Precision precision) {
  const TensorInfo& output = graph[node.output];
  const Expr unquantized = target.pack_bytes ? match_byte_quantization(node.value) : Expr();
  NodeAnalysis analysis{
      .is_alias = std::holds_alternative<Reshape>(node.form) || std::holds_alternative<Concat>(node.form),
      .mma_form = find_mma_form(graph, node, target, precision),
      .value = count_ops(unquantized.defined() ? unquantized : node.value, static_cast<int>(output.shape.size()) - 1),
      .checks_overflow = output.checks_overflow && output.element == kF16};
  if (node.reduction && !analysis.mma_form) analyze_reduction(*node.reduction, output.shape, analysis);
  add_reads(node.value, output.shape, 1, analysis.dependences);
  if (analysis.mma_form) {
    const std::vector<Dependence> operands = list_mma_operands(graph, node, *analysis.mma_form);
    analysis.dependences.insert(analysis.dependences.begin(), operands.begin(), operands.end());
    const auto is_fp32_variable = [&](const Dependence& x) {
      return graph[x.tensor].element == kF32 && !graph[x.tensor].data;
    };
    analysis.checks_overflow |=
        analysis.mma_form->mma.operand == kF16 && std::ranges::any_of(operands, is_fp32_variable);
  }
  return analysis;
}

}  // namespace

Layout get_constant_layout(const TensorInfo& constant) {
  const bool is_widened = constant.element == kF16 && count_elements(constant.shape) <= kMaxWidenedElements;
  const DataType element = is_widened ? kF32 : constant.element;
  const bool is_padded = constant.shape.size() == 1 || constant.shape.back() >= get_vector_width(element);
  return is_padded ? Layout::padded(element, constant.shape, constant.zero)
                   : Layout::dense(element, constant.shape, constant.zero);
}

ScheduleContext::ScheduleContext(const Graph& graph, const Target& target, Precision precision,
                                 std::vector<Placement> placements)
    : graph(graph), target(target), uses(graph), placements(std::move(placements)) {
  for (const Node& node : graph.nodes) analyses.push_back(analyze_node(graph, node, target, precision));
}

Layout ScheduleContext::get_layout(TensorId tensor) const {
  return graph[tensor].data ? get_constant_layout(graph[tensor]) : placements[tensor].layout;
}

}  // namespace tflare
