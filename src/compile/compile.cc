#include "compile/compile.h"

#include <algorithm>

#include "compile/assemble.h"
#include "compile/compilation.h"
#include "compile/placement.h"
#include "graph/passes/precision.h"
#include "graph/passes/rewrite.h"

namespace tflare {
namespace {

constexpr int kMaxInputsOfNode = 12;

Graph rewrite_graph(Graph graph, const Target& target, const CompileOptions& options) {
  // Beside its inputs, a kernel binds its output and its constants.
  const int max_inputs = std::min(target.max_bindings - 2, kMaxInputsOfNode);
  separate_outputs(graph);
  order_nodes(graph);
  promote_scalars_to_rank_1(graph);
  const Fp32Ops fp32_ops = options.precision == Precision::kFp16 ? pin_fp32_ops(graph, options.fp32_ops) : Fp32Ops();
  if (options.fuse) rejoin_slices(graph);
  split_concats(graph, max_inputs);
  if (options.fuse) {
    merge_projections(graph);
    fuse_maps(graph, max_inputs);
  }
  fold_strides(graph, options.precision);
  // An overflow check binds the status buffer too.
  const int max_checked_inputs = target.max_bindings - 3;
  if (options.uses_fp16()) demote_to_fp16(graph, fp32_ops, max_checked_inputs);
  if (options.diagnoses_overflow) add_range_assertions(graph, fp32_ops, max_checked_inputs);
  if (options.precision == Precision::kFp16 || !graph.assertions.empty()) add_status_tensor(graph);
  split_reductions(graph);
  limit_inputs(graph, target.max_bindings - 2);
  transpose_window_weights(graph);
  return graph;
}

}  // namespace

Compilation::Compilation(Graph graph, const Target& target, const CompileOptions& options)
    : options_(options),
      graph_(rewrite_graph(std::move(graph), target, options)),
      context_(graph_, target, options.uses_fp16() ? Precision::kFp16 : Precision::kFp32,
               place_tensors(graph_, target)) {}

std::vector<HorizontalFusion> Compilation::group_into_launches(const std::vector<Candidate>& candidates) const {
  if (options_.fuse) return fuse_horizontally(context_, candidates);
  std::vector<HorizontalFusion> unfused;
  unfused.reserve(candidates.size());
  for (const Candidate& candidate : candidates) unfused.push_back({candidate});
  return unfused;
}

Plan compile(Graph graph, const Target& target, const CompileOptions& options) {
  const Compilation compilation(std::move(graph), target, options);
  const std::vector<Candidate> chosen =
      choose_fusion_boundaries(compilation.build_candidate_table(1), &Candidate::microseconds);
  return assemble(compilation.context(), compilation.group_into_launches(chosen));
}

}  // namespace tflare
