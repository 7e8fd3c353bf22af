#pragma once

#include "graph/graph.h"
#include "plan/plan.h"
#include "target/target.h"

namespace tflare {

struct CompileOptions {
  Precision precision = Precision::kFp32;
  /// If false, each node gets a kernel of its own.
  bool fuse = true;
  /// As in Options.
  std::vector<std::string> fp32_ops = {};
  /// With kFp16: compute in fp32, and report the tensors that are too large for fp16; see `add_range_assertions`.
  bool diagnoses_overflow = false;

  bool uses_fp16() const { return precision == Precision::kFp16 && !diagnoses_overflow; }
};

/// Rewrites the graph, groups its nodes into kernels, packs its weights and plans its memory.
Plan compile(Graph graph, const Target& target, const CompileOptions& options);

}  // namespace tflare
