#include "kernels/chain/simt_stage.h"

#include <algorithm>

#include "kernels/chain/simt_stage_config.h"

namespace tflare {
namespace {

/// Stands for the scratch buffer in a read.
constexpr int kScratchTensor = -1;
constexpr int kMaxUnrolledPartials = 8;

class SimtStageEmitter {
 public:
  SimtStageEmitter(const StageScope& scope, const SimtSplit& split)
      : scope_(scope),
        builder_(scope.emitter.builder),
        node_(scope.emitter.context.graph.nodes[scope.stage.node]),
        split_(split),
        config_(scope.emitter.context, scope.stage, split, builder_.threads()) {}

  void emit() {
    const int64_t work_count = config_.get_work_count();
    builder_.loop(config_.iteration_count, [&](const Expr& iteration) {
      const Expr first = iteration * config_.batch_size * builder_.threads() + builder_.thread();
      if (split_.k_split == 1 && config_.batch_size == 1) {
        builder_.when_within(first, work_count, [&](const Expr& work_index) { emit_batch(work_index); });
      } else {  // Excess threads repeat the last item's work, so that whole subgroups or groups stay together.
        const int subgroup_size = builder_.get_target().subgroup_size;
        const Expr is_active = first / subgroup_size < ceil_div(work_count, subgroup_size);
        builder_.when(config_.shared_partials > 1 ? Expr::boolean(true) : is_active, [&] { emit_batch(first); });
      }
    });
  }

  std::function<void()> start() {
    if (!config_.can_hoist_loads) return [scope = scope_, split = split_] { SimtStageEmitter(scope, split).emit(); };
    const std::vector<Element> elements = list_batch_elements(builder_.thread());
    const std::vector<Expr> values = evaluate_elements(scope_.emitter, node_, elements, scope_.view_of);
    return [scope = scope_, &node = node_, elements, values] {
      store_elements(scope.emitter, node, elements, values, scope.destination);
    };
  }

 private:
  std::vector<Element> list_batch_elements(const Expr& first_work_index) const {
    std::vector<Element> elements;
    for (int64_t i = 0; i < config_.batch_size; ++i)
      add_elements((first_work_index + i * builder_.threads()) / split_.k_split, elements);
    return elements;
  }

  void emit_batch(const Expr& first_work_index) {
    std::vector<Element> elements = list_batch_elements(first_work_index);
    const auto finish = [&] { emit_epilogue(scope_.emitter, node_, elements, scope_.view_of, scope_.destination); };
    if (!node_.reduction) return finish();

    const Expr split_index = first_work_index % split_.k_split;
    std::vector<Expr> sums = accumulate(*node_.reduction, elements, split_index);
    const ReduceOp how = node_.reduction->op;
    for (int lane_mask = 1; lane_mask < config_.shuffle_lanes; lane_mask *= 2) {
      for (Expr& sum : sums) sum = builder_.let(combine(how, sum, builder_.shuffle(sum, lane_mask)));
    }
    View scratch;
    const Expr item = first_work_index / split_.k_split;
    if (config_.shared_partials > 1) scratch = store_partial_sums(sums, item, split_index);
    builder_.when(equal(split_index, 0), [&] {
      if (config_.shared_partials > 1) sums = combine_partial_sums(how, scratch, item);
      for (size_t i = 0; i < elements.size(); ++i) elements[i].reduced = sums[i];
      finish();
    });
  }

  void add_elements(const Expr& item, std::vector<Element>& elements) const {
    const Shape extents = get_extents(scope_.stage.computed);
    const size_t rank = extents.size();
    Shape counts = extents;
    counts.back() /= split_.vector_width;
    if (rank > 1) counts[rank - 2] = ceil_div(counts[rank - 2], split_.rows_per_thread);
    const Coordinates first = unflatten(min(item, config_.item_count - 1), counts);
    for (int row = 0; row < split_.rows_per_thread; ++row) {
      Coordinates at = first;
      Expr active = item < config_.item_count;
      if (rank > 1) {
        at[rank - 2] = first[rank - 2] * split_.rows_per_thread + row;
        active = active & (at[rank - 2] < extents[rank - 2]);
      }
      at.back() = first.back() * split_.vector_width;
      for (size_t axis = 0; axis < rank; ++axis) at[axis] = at[axis] + scope_.origin[axis];
      for (int lane = 0; lane < split_.vector_width; ++lane) {
        elements.push_back({at, {}, active});
        elements.back().at.back() = at.back() + lane;
      }
    }
  }

  /// Combines the terms of one split of K, for each element.
  std::vector<Expr> accumulate(const Reduction& reduction, const std::vector<Element>& elements,
                               const Expr& split_index) {
    const Expr neutral = get_reduction_identity(reduction.op, reduction.term.type());
    Shape counts = reduction.extents;
    counts.back() /= split_.k_vector_width;
    const auto add_steps = [&](std::vector<Expr> sums, const Expr& first_step, int64_t count) {
      for (int64_t step = 0; step < count; ++step) {
        const Expr index = (first_step + step) * split_.k_split + split_index;
        const Coordinates k_position = unflatten(index, counts);
        for (size_t i = 0; i < elements.size(); ++i) {
          std::vector<Expr> variables = elements[i].at;
          variables.resize(kFirstReductionAxis);
          variables.append_range(k_position);
          Expr sum = sums[i];
          for (int lane = 0; lane < split_.k_vector_width; ++lane) {
            variables.back() = k_position.back() * split_.k_vector_width + lane;
            const Expr term = substitute(reduction.term, variables);
            sum = sum.same(neutral) ? term : combine(reduction.op, sum, term);
          }
          sums[i] = select(index < config_.k_vectors, sum, sums[i]);
        }
      }
      sums = resolve_reads(builder_, std::move(sums), scope_.view_of);
      for (Expr& sum : sums) sum = builder_.let(sum);
      return sums;
    };

    std::vector<Expr> sums(elements.size(), neutral);
    const int64_t iteration_count = config_.k_steps / config_.unroll;
    builder_.fold(iteration_count, sums,
                  [&](const Expr& iteration) { sums = add_steps(sums, iteration * config_.unroll, config_.unroll); });
    return add_steps(sums, iteration_count * config_.unroll, config_.k_steps % config_.unroll);
  }

  View store_partial_sums(const std::vector<Expr>& sums, const Expr& item, const Expr& split_index) {
    View scratch = allocate_tile(builder_, config_.get_scratch_layout());
    std::vector<Write> writes;
    writes.reserve(sums.size());
    for (int i = 0; i < std::ssize(sums); ++i) {
      writes.push_back({{item, split_index / config_.shuffle_lanes, i},
                        sums[i],
                        (item < config_.item_count) & equal(split_index % config_.shuffle_lanes, 0)});
    }
    write_elements(builder_, scratch, writes);
    builder_.barrier();
    return scratch;
  }

  std::vector<Expr> combine_partial_sums(ReduceOp how, const View& scratch, const Expr& item) {
    const DataType type = scratch.layout.element;
    std::vector<Expr> sums(scratch.layout.extents.back(), get_reduction_identity(how, type));
    const int unroll = std::min(config_.shared_partials, kMaxUnrolledPartials);
    builder_.fold(config_.shared_partials / unroll, sums, [&](const Expr& iteration) {
      for (int split_index = 0; split_index < unroll; ++split_index) {
        for (int i = 0; i < std::ssize(sums); ++i) {
          sums[i] =
              combine(how, sums[i], Expr::read(kScratchTensor, type, {item, iteration * unroll + split_index, i}));
        }
      }
      sums = resolve_reads(builder_, sums, [&](int) -> const View& { return scratch; });
    });
    return sums;
  }

  const StageScope& scope_;
  KernelBuilder& builder_;
  const Node& node_;
  SimtSplit split_;
  SimtStageConfig config_;
};

}  // namespace

void emit_simt_stage(const StageScope& scope, const SimtSplit& split) { SimtStageEmitter(scope, split).emit(); }

std::function<void()> start_simt_stage(const StageScope& scope, const SimtSplit& split) {
  return SimtStageEmitter(scope, split).start();
}

}  // namespace tflare
