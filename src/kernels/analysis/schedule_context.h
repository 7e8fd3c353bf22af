// What the kernel families know of the graph that they schedule.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/passes/rewrite.h"
#include "ir/layout.h"
#include "kernels/analysis/mma_form.h"
#include "kernels/analysis/op_counts.h"
#include "target/target.h"

namespace tflare {

/// Where a variable tensor lies: in the memory of `root`, which is itself or a tensor that it is a part or reshape of.
struct Placement {
  TensorId root = -1;
  Layout layout;
};

/// The coordinates along one axis of an input that an output element reads: Σ slopes[a] * at[a] + offset.
struct AffineAccess {
  /// One for each of the output's axes; none is negative.
  Shape slopes;
  Range offset;
};

struct Dependence {
  TensorId tensor = 0;
  std::vector<AffineAccess> axes;
  /// Read by an MmaTile: from shared memory, in the operand type, and with no masks.
  bool is_operand = false;
  /// How many elements are read for one of the output.
  int64_t read_count = 0;
};

struct NodeAnalysis {
  /// A reshape or concatenation whose inputs already lie in place, and which needs no kernel.
  bool is_alias = false;
  std::vector<Dependence> dependences = {};
  std::optional<MmaForm> mma_form = {};
  /// The cost of the node's value, and of its reduction's term unless it has an MmaForm.
  OpCounts value = {};
  OpCounts term = {};
  /// The reduction's last axis runs along its input's rows.
  bool reduces_rows = false;
  /// Neighbours along the second-last axis share most of their reads.
  bool has_sliding_window = false;
  /// It converts its output or an operand to fp16 with a check, and so binds the status buffer.
  bool checks_overflow = false;
};

struct ScheduleContext {
  ScheduleContext(const Graph& graph, const Target& target, Precision precision, std::vector<Placement> placements);

  /// Where a kernel finds a tensor, constant or not.
  Layout get_layout(TensorId tensor) const;

  const Graph& graph;
  const Target& target;
  Uses uses;
  /// Indexed by TensorId.
  std::vector<Placement> placements;
  /// Indexed like Graph::nodes.
  std::vector<NodeAnalysis> analyses;
};

/// The layout in which expressions read a constant.
Layout get_constant_layout(const TensorInfo& constant);

}  // namespace tflare
