// Starts from all ops and removes ops until each of the largest partitions lowers in isolation. An op that lowers in
// the whole graph may not lower in a partition: a shape that was constant-folded becomes an input there.
#include "delegate/claim.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "delegate/host.h"
#include "session/dynamic_dimensions.h"
#include "tflite/lowering/lower.h"
#include "tflite/reader/op_options.h"

namespace tflare::delegate {
namespace {

using tflite::Builtin;
using tflite::Operator;

bool is_any(Builtin code, std::initializer_list<Builtin> codes) { return std::ranges::contains(codes, code); }

bool uses_resources(const Operator& op) {
  using enum Builtin;
  return is_any(op.code, {VAR_HANDLE, READ_VARIABLE, ASSIGN_VARIABLE, CALL_ONCE});
}

/// Whether the op's output shapes can depend on its operands' values.
bool has_data_dependent_shape(const Operator& op) {
  using enum Builtin;
  return is_any(op.code, {WHERE,
                          UNIQUE,
                          RESHAPE,
                          SLICE,
                          STRIDED_SLICE,
                          RANGE,
                          FILL,
                          TILE,
                          BROADCAST_TO,
                          PAD,
                          PADV2,
                          SEGMENT_SUM,
                          SPLIT_V,
                          TOPK_V2,
                          RESIZE_BILINEAR,
                          RESIZE_NEAREST_NEIGHBOR,
                          SPARSE_TO_DENSE,
                          SCATTER_ND,
                          ONE_HOT,
                          NON_MAX_SUPPRESSION_V4,
                          NON_MAX_SUPPRESSION_V5});
}

/// An op is identified by its index in the execution plan.
class ClaimSelector {
 public:
  ClaimSelector(abi::Context& context, const Settings& settings)
      : context_(context), settings_(settings), plan_(get_execution_plan(context)), graph_(read_subgraph(context)) {
    consumers_.resize(graph_.tensors.size());
    for (int op = 0; op < std::ssize(plan_); ++op) {
      op_by_node_[plan_[op]] = op;
      const Operator& operation = graph_.operators[op];
      bool is_constant =
          !operation.inputs.empty() && get_called_subgraphs(operation).empty() && operation.code != Builtin::CUSTOM;
      for (const int32_t input : operation.inputs) {
        if (input < 0) continue;
        consumers_[input].push_back(op);
        is_constant = is_constant && (!graph_.tensors[input].data.empty() || folded_by_.contains(input));
      }
      for (const int32_t output : operation.outputs) {
        if (is_constant) folded_by_[output] = op;
      }
      is_constant_.push_back(is_constant);
      claimed_ops_.insert(op);
    }
  }

  Claim select() {
    for (int op = 0; op < std::ssize(plan_); ++op) check_policy(op);
    if (try_claim_at_typical_shape()) return std::move(claim_);
    // In the whole graph, with all constants folded, an op whose output shape depends on values is truly dynamic.
    for (const int op : reject_unsupported({std::vector(claimed_ops_.begin(), claimed_ops_.end())})) {
      if (has_data_dependent_shape(graph_.operators[op])) unclaim_dependents(op);
    }
    std::vector<Candidate> candidates;
    for (size_t previous_count = plan_.size() + 1; claimed_ops_.size() < previous_count;) {
      previous_count = claimed_ops_.size();
      candidates = find_largest_candidates();
      if (candidates.size() == 1 && candidates[0].ops.size() == plan_.size()) break;
      narrow_claim(candidates);
    }
    for (const Candidate& candidate : candidates) add_partition(candidate);
    return std::move(claim_);
  }

 private:
  struct Candidate {
    std::vector<int> ops;
    std::vector<int32_t> outputs = {};
  };

  PartitionSpec& add_partition(const Candidate& candidate) {
    PartitionSpec& spec = claim_.partitions.emplace_back(PartitionSpec{.model = create_model(candidate)});
    for (const int op : candidate.ops) {
      spec.model.subgraphs[0].operators.at(spec.nodes.size()).host_index = plan_[op];
      spec.nodes.push_back(plan_[op]);
    }
    return spec;
  }

  /// A host applies a delegate only once, before the application can resize its inputs. So a graph that fails at the
  /// declared shape, as a U-Net does at one pixel, is claimed if all of it lowers at a typical shape.
  bool try_claim_at_typical_shape() {
    constexpr int64_t kTypicalExtent = 256;
    if (claimed_ops_.size() < plan_.size() || std::ranges::none_of(graph_.tensors, has_unresolved_dimension))
      return false;
    const std::vector<Candidate> candidates = find_largest_candidates();
    if (candidates.size() != 1 || candidates[0].ops.size() < plan_.size()) return false;
    const tflite::Model model = create_model(candidates[0]);
    std::vector<Shape> shapes;
    for (const int32_t input : model.subgraphs[0].inputs)
      shapes.push_back(resolve_dynamic_dimensions(graph_.tensors[input], kTypicalExtent, 1));
    if (tflite::find_unsupported_ops(model, 0).empty() || !tflite::find_unsupported_ops(model, 0, shapes).empty())
      return false;
    add_partition(candidates[0]).needs_resize = true;
    return true;
  }

  void reject(int op, const std::string& reason) {
    if (claimed_ops_.erase(op) == 0) return;
    claim_.rejections.push_back(format("op {} {}: {}", plan_[op], tflite::get_name(graph_.operators[op]), reason));
  }

  void check_policy(int index) {
    Operator& op = graph_.operators[index];
    const std::vector<int32_t> subgraphs = get_called_subgraphs(op);
    claim_.callees.append_range(subgraphs);
    if (op.code == Builtin::CALL_ONCE && !subgraphs.empty()) {
      initializers_.insert(subgraphs[0]);
      visit_subgraph(context_, subgraphs[0], [&](abi::Context& callee) { callees_.push_back(read_subgraph(callee)); });
      op.options = tflite::CallOnceOptions{.init_subgraph_index = static_cast<int32_t>(callees_.size())};
    } else if (!subgraphs.empty()) {
      reject(index, "the host does not expose the inputs and outputs of called subgraphs to a delegate");
    }
    const auto is_quantized = [&](int32_t tensor) {
      return tensor >= 0 && graph_.tensors[tensor].data.empty() && !folded_by_.contains(tensor) &&
             (!graph_.tensors[tensor].quantization.scales.empty() || graph_.tensors[tensor].quantization.blocks);
    };
    if ((settings_.experimental_flags & Settings::kEnableQuant) == 0 &&
        (std::ranges::any_of(op.inputs, is_quantized) || std::ranges::any_of(op.outputs, is_quantized))) {
      reject(index, "quantized inference is disabled");
    }
    if (uses_resources(op) && shares_resources()) reject(index, "other subgraphs use resource variables too");
  }

  bool shares_resources() {
    if (shares_resources_) return *shares_resources_;
    bool shared = false;
    for (int index = 0; visit_subgraph(context_, index, [&](abi::Context& other) {
           shared = shared || (&other != &context_ && has_resources(other) && !initializers_.contains(index));
         });) {
      ++index;
    }
    return shares_resources_.emplace(shared);
  }

  /// Unclaims the transitive consumers of `source`: each new shape of a dynamic tensor would recompile them.
  void unclaim_dependents(int source) {
    for (std::vector<int> pending = {source}; !pending.empty();) {
      const Operator& op = graph_.operators[pending.back()];
      pending.pop_back();
      for (const int32_t output : op.outputs) {
        for (const int consumer : consumers_[output]) {
          if (!dynamic_ops_.insert(consumer).second) continue;
          claimed_ops_.erase(consumer);
          pending.push_back(consumer);
        }
      }
    }
  }

  /// Returns the candidate's ops and the constant ops that they depend on, whether or not those are claimed.
  std::set<int> collect_ops_with_constants(const Candidate& candidate) const {
    std::set<int> ops(candidate.ops.begin(), candidate.ops.end());
    for (std::vector<int> pending = candidate.ops; !pending.empty();) {
      const Operator& op = graph_.operators[pending.back()];
      pending.pop_back();
      for (const int32_t input : op.inputs) {
        const auto source = folded_by_.find(input);
        if (source != folded_by_.end() && ops.insert(source->second).second) pending.push_back(source->second);
      }
    }
    return ops;
  }

  tflite::Model create_model(const Candidate& candidate) const {
    tflite::Subgraph main{.tensors = graph_.tensors, .outputs = candidate.outputs};
    std::set<int32_t> defined_tensors;
    for (const int index : collect_ops_with_constants(candidate)) {
      const Operator& op = main.operators.emplace_back(graph_.operators[index]);
      for (const int32_t input : op.inputs) {
        if (input < 0 || !main.tensors[input].data.empty() || main.tensors[input].is_variable) continue;
        if (defined_tensors.insert(input).second) main.inputs.push_back(input);
      }
      defined_tensors.insert(op.outputs.begin(), op.outputs.end());
    }
    tflite::Model model;
    model.subgraphs.push_back(std::move(main));
    model.subgraphs.append_range(callees_);
    return model;
  }

  std::vector<int> reject_unsupported(const Candidate& candidate) {
    const std::set<int> op_set = collect_ops_with_constants(candidate);
    const std::vector<int> ops(op_set.begin(), op_set.end());
    std::vector<int> rejected;
    for (const tflite::UnsupportedOp& unsupported : tflite::find_unsupported_ops(create_model(candidate), 0)) {
      rejected.push_back(ops[unsupported.op]);
      reject(rejected.back(), unsupported.reason);
      for (const int32_t output : graph_.operators[rejected.back()].outputs) folded_by_.erase(output);
    }
    return rejected;
  }

  /// Returns the largest of the partitions that the host would form from the claimed ops. Constant ops do not count
  /// towards a partition's size.
  std::vector<Candidate> find_largest_candidates() const {
    std::vector<int> nodes;
    for (const int op : claimed_ops_) nodes.push_back(plan_[op]);
    abi::DelegateParams* partitions = nullptr;
    int count = 0;
    require_ok(context_.preview_partitioning(&context_, make_array(nodes).get(), &partitions, &count),
               "PreviewDelegatePartitioning");

    std::vector<Candidate> candidates;
    for (const abi::DelegateParams& partition : std::span(partitions, count)) {
      Candidate& candidate = candidates.emplace_back(Candidate{.outputs = to_vector<int32_t>(partition.outputs)});
      for (const int node : abi::get_elements(partition.nodes)) candidate.ops.push_back(op_by_node_.at(node));
      std::ranges::sort(candidate.ops);
    }
    const auto count_ops = [&](const Candidate& candidate) {
      return std::ranges::count_if(candidate.ops, [&](int op) { return !is_constant_[op]; });
    };
    std::erase_if(candidates, [&](const Candidate& candidate) { return count_ops(candidate) == 0; });
    std::ranges::stable_sort(candidates, std::greater(), count_ops);
    candidates.resize(std::min<size_t>(candidates.size(), std::max(settings_.max_delegated_partitions, 1)));
    return candidates;
  }

  /// Unclaims the ops that these candidates cannot run or, if there are none, all ops outside them.
  void narrow_claim(const std::vector<Candidate>& candidates) {
    const size_t previous_count = claimed_ops_.size();
    for (const int op : std::vector(claimed_ops_.begin(), claimed_ops_.end())) {
      if (uses_resources(graph_.operators[op]))
        reject(op, "resource variables stay with the host unless all ops are claimed");
    }
    if (claimed_ops_.size() < previous_count) return;
    for (const Candidate& candidate : candidates) reject_unsupported(candidate);
    if (claimed_ops_.size() < previous_count) return;

    // A constant with other consumers stays on the host, which computes it once. As a partition output it would be
    // copied on every run.
    claimed_ops_.clear();
    for (const Candidate& candidate : candidates) {
      std::set<int> kept;
      const auto is_internal = [&](int32_t tensor) {
        return std::ranges::all_of(consumers_[tensor], [&](int consumer) { return kept.contains(consumer); });
      };
      for (const int op : std::views::reverse(candidate.ops)) {
        if (!is_constant_[op] || std::ranges::all_of(graph_.operators[op].outputs, is_internal)) kept.insert(op);
      }
      claimed_ops_.merge(kept);
    }
  }

  abi::Context& context_;
  const Settings& settings_;
  std::vector<int> plan_;
  tflite::Subgraph graph_;
  /// The subgraphs of CALL_ONCE ops, and their indices in the host.
  std::vector<tflite::Subgraph> callees_;
  std::set<int> initializers_;
  std::optional<bool> shares_resources_;

  /// Maps a host node index to its op index.
  std::map<int, int> op_by_node_;
  /// The consumer ops of each tensor.
  std::vector<std::vector<int>> consumers_;
  /// Maps each tensor that depends only on constants, such as dequantized weights, to the op that computes it.
  std::map<int32_t, int> folded_by_;
  std::vector<bool> is_constant_;
  std::set<int> dynamic_ops_;

  std::set<int> claimed_ops_;
  Claim claim_;
};

}  // namespace

Claim select_claim(abi::Context& context, const Settings& settings) {
  return ClaimSelector(context, settings).select();
}

}  // namespace tflare::delegate
