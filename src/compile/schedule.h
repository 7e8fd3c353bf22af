// Chooses the graph's fusion boundaries, and each kernel's family and tiles: one decision, made by cost.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/cost/cost_model.h"
#include "kernels/gemm/gemm.h"
#include "kernels/tile/emitter.h"

namespace tflare {

struct ChainTiling {
  Shape tile;
  int threads = 0;
  bool is_pipelined = false;
  int cluster = 1;

  bool operator==(const ChainTiling&) const = default;
};

/// A fusion group of consecutive nodes, and how one kernel computes them. Plain data: this is what the tuner saves.
struct Schedule {
  int first_node = 0;
  int node_count = 1;
  std::variant<ChainTiling, GemmTiling, AttentionTiling> tiles;

  bool operator==(const Schedule&) const = default;
  int end_node() const { return first_node + node_count; }
};

std::string to_string(const Schedule& schedule);

struct Candidate {
  Schedule schedule;
  Footprint footprint;
  CostFeatures features;
  double microseconds = 0;
};

/// The `count` cheapest ways to run these nodes as one kernel, best first; with `threads`, of that many threads only.
std::vector<Candidate> find_best_candidates(const ScheduleContext& context, int first_node, int node_count,
                                            size_t count, int threads = 0);

/// For each node, the `count` best candidates of every profitable fusion group that ends there. Aliases have none.
using CandidateTable = std::vector<std::vector<Candidate>>;
CandidateTable list_candidates(const ScheduleContext& context, bool fuse, size_t count);

/// The candidates that cover every node with the minimum sum of `get_cost`, in the nodes' order.
std::vector<Candidate> choose_fusion_boundaries(const CandidateTable& table,
                                                const std::function<double(const Candidate&)>& get_cost);

/// Emits the work of the group at `index` < the schedule's number of groups.
void emit(Emitter& emitter, const Schedule& schedule, const Expr& index);

}  // namespace tflare
