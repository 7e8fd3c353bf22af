#pragma once

#include "compile/compile.h"
#include "compile/horizontal_fusion.h"

namespace tflare {

/// `compile` in its steps, for tools that try other schedules of the same graph.
class Compilation {
 public:
  /// Rewrites the graph and places its tensors.
  Compilation(Graph graph, const Target& target, const CompileOptions& options);
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() = default;

  const ScheduleContext& context() const { return context_; }
  const CompileOptions& options() const { return options_; }
  /// With the `count` best candidates of each fusion group.
  CandidateTable build_candidate_table(size_t count) const { return list_candidates(context_, options_.fuse, count); }
  /// The launches for candidates that cover the graph.
  std::vector<HorizontalFusion> group_into_launches(const std::vector<Candidate>& candidates) const;

 private:
  CompileOptions options_;
  Graph graph_;
  ScheduleContext context_;
};

}  // namespace tflare
