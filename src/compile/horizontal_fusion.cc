#include "compile/horizontal_fusion.h"

#include <algorithm>
#include <set>

namespace tflare {
namespace {

constexpr size_t kMaxMembers = 8;
constexpr int kMaxBindings = 48;

/// An upper bound on the binding count of `schedule`.
int64_t count_bindings(const ScheduleContext& context, const Schedule& schedule) {
  std::set<TensorId> tensors;
  for (int node = schedule.first_node; node < schedule.end_node(); ++node) {
    tensors.insert(context.graph.nodes[node].output);
    if (context.analyses[node].checks_overflow) tensors.insert(context.graph.status);
    for (const Dependence& dependence : context.analyses[node].dependences) {
      if (!context.graph[dependence.tensor].data) tensors.insert(dependence.tensor);
    }
  }
  return std::ssize(tensors) + 1;
}

/// Adds `candidate`, retiled if its thread count differs, provided that this saves time.
bool try_add_member(const ScheduleContext& context, HorizontalFusion& fusion, const Candidate& candidate) {
  int64_t bindings = count_bindings(context, candidate.schedule);
  for (const Candidate& member : fusion) bindings += count_bindings(context, member.schedule);
  if (fusion.size() >= kMaxMembers || bindings > std::min(context.target.max_bindings, kMaxBindings)) return false;

  HorizontalFusion joined = fusion;
  const int threads = fusion[0].footprint.thread_count;
  if (candidate.footprint.thread_count == threads) {
    joined.push_back(candidate);
  } else {
    const auto alternatives =
        find_best_candidates(context, candidate.schedule.first_node, candidate.schedule.node_count, 1, threads);
    if (alternatives.empty() ||
        alternatives[0].microseconds > candidate.microseconds + context.target.cost.launch_us / 2)
      return false;
    joined.push_back(alternatives[0]);
  }
  const Footprint footprint = combine_footprints(joined);
  if (footprint.cluster_size > 1) return false;
  const int resident = CostModel(context.target, footprint).get_resident_groups();
  if (footprint.group_count > int64_t{context.target.cost.compute_units} * std::max(resident, 2)) return false;
  fusion = std::move(joined);
  return true;
}

}  // namespace

std::vector<HorizontalFusion> fuse_horizontally(const ScheduleContext& context,
                                                const std::vector<Candidate>& candidates) {
  // Each candidate goes to the first level after all that it reads.
  std::vector<size_t> ready_levels(context.graph.tensors.size());
  std::vector<std::vector<const Candidate*>> levels;
  auto next = candidates.begin();
  for (int first = 0; first < std::ssize(context.graph.nodes);) {
    const bool is_alias = context.analyses[first].is_alias;
    const int end = is_alias ? first + 1 : next->schedule.end_node();
    size_t level = 0;
    for (int node = first; node < end; ++node) {
      for (const TensorId input : context.graph.nodes[node].inputs()) level = std::max(level, ready_levels[input]);
    }
    if (!is_alias) {
      levels.resize(std::max(levels.size(), level + 1));
      levels[level++].push_back(&*next++);
    }
    for (; first < end; ++first) ready_levels[context.graph.nodes[first].output] = level;
  }

  std::vector<HorizontalFusion> fusions;
  for (std::vector<const Candidate*>& level : levels) {
    std::ranges::stable_sort(level, std::greater(), &Candidate::microseconds);
    for (const Candidate* candidate : level) {
      if (candidate == level[0] || !try_add_member(context, fusions.back(), *candidate))
        fusions.push_back({*candidate});
    }
  }
  return fusions;
}

Footprint combine_footprints(const HorizontalFusion& fusion) {
  Footprint combined{.group_count = 0, .thread_count = fusion[0].footprint.thread_count, .register_count = 0};
  for (const Candidate& member : fusion) {
    combined.group_count += member.footprint.group_count;
    combined.shared_bytes = std::max(combined.shared_bytes, member.footprint.shared_bytes);
    combined.register_count = std::max(combined.register_count, member.footprint.register_count);
    combined.cluster_size = std::max(combined.cluster_size, member.footprint.cluster_size);
    combined.unique_bytes += member.footprint.unique_bytes;
  }
  return combined;
}

EmittedKernel emit(const ScheduleContext& context, const HorizontalFusion& fusion) {
  const Footprint footprint = combine_footprints(fusion);
  Emitter emitter(context, footprint.group_count, footprint.thread_count);
  KernelBuilder& builder = emitter.builder;
  builder.set_cluster(footprint.cluster_size);
  int64_t first = 0;
  for (const Candidate& member : fusion) {
    builder.reuse_shared();
    builder.when_within(builder.group() - first, member.footprint.group_count,
                        [&](const Expr& index) { emit(emitter, member.schedule, index); });
    first += member.footprint.group_count;
  }
  return std::move(emitter).finish(CostModel(context.target, footprint).get_resident_groups());
}

}  // namespace tflare
