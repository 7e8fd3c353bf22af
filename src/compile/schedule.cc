#include "compile/schedule.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/thread_pool.h"
#include "kernels/chain/chain.h"

namespace tflare {
namespace {

constexpr int kMaxChainNodes = 12;
/// A fusion group stops growing once it costs this many times as much as with its first node in a separate launch.
constexpr double kMaxFusionSlowdown = 1.3;
/// Once a tile costs this many times the shortlist's threshold, its other thread counts are not tried.
constexpr double kTilePruningRatio = 1.5;

/// Keeps the `count` cheapest candidates.
class Shortlist {
 public:
  Shortlist(const Target& target, size_t count) : target_(target), count_(count) {}

  /// Returns the candidate's cost.
  double offer(const Footprint& footprint, const CostFeatures& features, const std::function<Schedule()>& schedule) {
    const double cost = CostModel(target_, footprint).predict_us(features);
    if (cost < get_cost_threshold()) {
      const auto position = std::ranges::upper_bound(best_, cost, {}, &Candidate::microseconds);
      best_.insert(position, {schedule(), footprint, features, cost});
      if (best_.size() > count_) best_.pop_back();
    }
    return cost;
  }

  double get_cost_threshold() const { return best_.size() < count_ ? INFINITY : best_.back().microseconds; }
  std::vector<Candidate> take() && { return std::move(best_); }

 private:
  const Target& target_;
  size_t count_;
  std::vector<Candidate> best_;
};

/// Offers a chain for each tile, cluster size, pipelining and thread count; with `threads`, for that count only.
void offer_chains(const ScheduleContext& context, int first_node, int node_count, int threads, Shortlist& shortlist) {
  ChainPlanner planner(context, first_node, node_count);
  std::vector<int> thread_counts = {256, 128, 512};
  std::erase_if(thread_counts, [&](int thread_count) { return thread_count > context.target.max_threads; });
  if (threads > 0 || thread_counts.empty()) thread_counts = {threads > 0 ? threads : context.target.max_threads};
  const auto offer_threads = [&](const Shape& tile, bool is_pipelined, int cluster) {
    for (const int thread_count : thread_counts) {
      const Chain* chain = planner.choose_splits(thread_count);
      if (chain == nullptr) continue;
      const auto schedule = [&] {
        return Schedule{first_node, node_count, ChainTiling{tile, thread_count, is_pipelined, cluster}};
      };
      if (shortlist.offer(chain->footprint, chain->features, schedule) >
          kTilePruningRatio * shortlist.get_cost_threshold())
        break;
    }
  };
  for (const Shape& tile : planner.is_possible() ? planner.list_tile_sizes() : std::vector<Shape>()) {
    for (const int cluster : planner.list_cluster_sizes(tile)) {
      if (!planner.infer_regions(tile, cluster)) continue;
      for (const bool is_pipelined : {false, true}) {
        if (planner.plan_shared_memory(is_pipelined)) offer_threads(tile, is_pipelined, cluster);
      }
    }
  }
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  return std::visit(
      Overloaded{[&](const ChainTiling& chain) {
                   return format("chain of {}, tile {}, {} threads{}{}", schedule.node_count, to_string(chain.tile),
                                 chain.threads, chain.is_pipelined ? ", pipelined" : "",
                                 chain.cluster > 1 ? format(", clusters of {}", chain.cluster) : "");
                 },
                 [](const GemmTiling& gemm) {
                   return format("gemm, {}x{} subgroups of {}x{} blocks, {} pipeline stages of {} vectors{}",
                                 gemm.row_subgroups, gemm.column_subgroups, gemm.row_blocks, gemm.column_blocks,
                                 gemm.pipeline_stages, gemm.tile_k_vectors, gemm.uses_wgmma ? ", wgmma" : "");
                 },
                 [&](const AttentionTiling& tiles) {
                   return format("attention of {}, {}x{} subgroups of {}x{} blocks, {} pipeline stages",
                                 schedule.node_count, tiles.query_subgroups, tiles.key_splits, tiles.query_blocks,
                                 tiles.key_blocks, tiles.pipeline_stages);
                 }},
      schedule.tiles);
}

std::vector<Candidate> find_best_candidates(const ScheduleContext& context, int first_node, int node_count,
                                            size_t count, int threads) {
  Shortlist shortlist(context.target, count);
  offer_chains(context, first_node, node_count, threads, shortlist);
  const auto offer = [&](const auto& tiles, const Estimate& estimate) {
    if (threads == 0 || threads == estimate.footprint.thread_count)
      shortlist.offer(estimate.footprint, estimate.features, [&] { return Schedule{first_node, node_count, tiles}; });
  };
  for (const GemmTiling& tiles : node_count == 1 ? list_gemm_tilings(context, first_node) : std::vector<GemmTiling>())
    offer(tiles, estimate_gemm(context, first_node, tiles));
  if (const auto form = match_attention_form(context, first_node, node_count)) {
    for (const AttentionTiling& tiles : list_attention_tilings(context.target, *form))
      offer(tiles, estimate_attention(context, *form, tiles));
  }
  return std::move(shortlist).take();
}

CandidateTable list_candidates(const ScheduleContext& context, bool fuse, size_t count) {
  CandidateTable table(context.graph.nodes.size());
  std::vector<double> unfused_us(table.size());
  parallel_for(table.size(), [&](size_t node) {
    if (context.analyses[node].is_alias) return;
    table[node] = find_best_candidates(context, static_cast<int>(node), 1, count);
    if (table[node].empty()) {
      const std::vector<int>& origins = context.graph.nodes[node].origins;
      fail(ErrorKind::kUnsupported, "op {} is too large for this device: no kernel for it fits the device's limits",
           origins.empty() ? "" : context.graph.origins[origins[0]]);
    }
    unfused_us[node] = table[node][0].microseconds;
  });
  parallel_for(fuse ? table.size() : 0, [&](size_t last) {
    double best_split_us = unfused_us[last];
    bool is_growing = true;
    for (int length = 2; length <= std::min(kMaxChainNodes, static_cast<int>(last) + 1); ++length) {
      const int first = static_cast<int>(last) + 1 - length;
      // Attention fuses as a whole even where no part of it does.
      const bool is_attention = match_attention_form(context, first, length).has_value();
      if (!is_growing && !is_attention) continue;
      const std::vector<Candidate> fused = find_best_candidates(context, first, length, count);
      best_split_us += unfused_us[first];
      is_growing &= !fused.empty() && fused[0].microseconds <= kMaxFusionSlowdown * best_split_us;
      if (!is_growing && !is_attention) continue;
      if (is_growing) best_split_us = std::min(best_split_us, fused[0].microseconds);
      table[last].append_range(fused);
    }
  });
  return table;
}

std::vector<Candidate> choose_fusion_boundaries(const CandidateTable& table,
                                                const std::function<double(const Candidate&)>& get_cost) {
  std::vector<double> prefix_costs(table.size() + 1);
  std::vector<const Candidate*> choice(table.size());
  for (size_t last = 0; last < table.size(); ++last) {
    prefix_costs[last + 1] = prefix_costs[last];
    for (const Candidate& candidate : table[last]) {
      const double sum = prefix_costs[candidate.schedule.first_node] + get_cost(candidate);
      if (choice[last] == nullptr || sum < prefix_costs[last + 1])
        std::tie(choice[last], prefix_costs[last + 1]) = std::pair(&candidate, sum);
    }
  }
  std::vector<Candidate> chosen;
  for (size_t end = table.size(); end > 0;) {
    const Candidate* last = choice[end - 1];
    if (last != nullptr) chosen.push_back(*last);
    end = last != nullptr ? last->schedule.first_node : end - 1;
  }
  std::ranges::reverse(chosen);
  return chosen;
}

void emit(Emitter& emitter, const Schedule& schedule, const Expr& index) {
  std::visit(Overloaded{[&](const ChainTiling& tiles) {
                          ChainPlanner planner(emitter.context, schedule.first_node, schedule.node_count);
                          TFLARE_CHECK(planner.is_possible() && planner.infer_regions(tiles.tile, tiles.cluster) &&
                                       planner.plan_shared_memory(tiles.is_pipelined));
                          emit_chain(emitter, *planner.choose_splits(tiles.threads), index);
                        },
                        [&](const GemmTiling& tiles) { emit_gemm(emitter, schedule.first_node, tiles, index); },
                        [&](const AttentionTiling& tiles) {
                          const auto form =
                              match_attention_form(emitter.context, schedule.first_node, schedule.node_count);
                          emit_attention(emitter, form.value(), tiles, index);
                        }},
             schedule.tiles);
}

}  // namespace tflare
