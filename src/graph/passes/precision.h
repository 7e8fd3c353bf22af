// Mixed precision: which tensors and contractions use fp16 in fp16 mode, and which need a run-time overflow check.
//
//   before fusion   pin_fp32_ops           ops that the caller names, and ops that feed an index, stay in fp32
//   after fusion    demote_to_fp16         a static heuristic chooses the fp16 tensors
//   after overflow  add_range_assertions   an fp32 build of the same graph finds the tensors at fault
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tflare {

/// For each of Graph::origins, whether the op stays in fp32.
using Fp32Ops = std::vector<bool>;

/// Returns the ops that `selectors` select (see op_selector.h) and those on which a float-to-index conversion depends,
/// and sets Contraction::requires_fp32 on their contractions.
Fp32Ops pin_fp32_ops(Graph& graph, std::span<const std::string> selectors);

/// Whether the node implements one of `fp32_ops`.
bool is_fp32_op(const Fp32Ops& fp32_ops, const Node& node);

/// Makes float intermediates kF16, except those of `fp32_ops`, statistics, and those that are likely to overflow. A
/// node with more than `max_checked_inputs` variable inputs has no binding left for the status buffer, so it is not
/// demoted where that would need an overflow check.
void demote_to_fp16(Graph& graph, const Fp32Ops& fp32_ops = {}, int max_checked_inputs = INT32_MAX);

/// Leaves the graph in fp32, and adds an Assertion for each value that `demote_to_fp16` would have kernels check. It
/// fails, with the bits of the largest finite magnitude, if that is near the fp16 limit or past it.
void add_range_assertions(Graph& graph, const Fp32Ops& fp32_ops, int max_checked_inputs);

/// Whether a contraction can take this float or integer tensor as an fp16 operand.
bool is_fp16_operand(const Graph& graph, TensorId tensor);

}  // namespace tflare
