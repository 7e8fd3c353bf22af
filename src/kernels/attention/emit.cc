#include <array>
#include <limits>

#include "kernels/attention/config.h"
#include "kernels/mma/main_loop.h"
#include "kernels/mma/subgroup.h"
#include "kernels/tile/words.h"

namespace tflare {
namespace {

using enum DataType;
using Operand = AttentionForm::Operand;

constexpr int kEpilogueUnroll = 4;

Expr reduce_pairwise(ReduceOp how, std::span<const Expr> values) {
  const size_t half = values.size() / 2;
  return half == 0 ? values[0]
                   : combine(how, reduce_pairwise(how, values.first(half)), reduce_pairwise(how, values.subspan(half)));
}

class AttentionEmitter {
 public:
  AttentionEmitter(Emitter& emitter, const AttentionForm& form, const AttentionTiling& tiles, const Expr& group_index)
      : emitter_(emitter),
        builder_(emitter.builder),
        form_(form),
        tiles_(tiles),
        config_(builder_.get_target(), form, tiles),
        query_tile_(allocate_tile(builder_, config_.query_tile)),
        key_stages_(allocate_tile(builder_, config_.key_stages)),
        value_stages_(allocate_tile(builder_, config_.value_stages)),
        output_(builder_, config_.pv_tile),
        batch_(config_.scheduler.locate_tile(builder_, group_index)) {
    first_query_ = batch_.back() * config_.tile_queries;
    batch_.pop_back();
    const Coordinates subgroup = unflatten(builder_.thread() / kWarpSize, {tiles.key_splits, tiles.query_subgroups});
    key_split_ = subgroup[0];
    warp_key_ = key_split_ * (tiles.key_blocks * kBlockColumns);
    warp_row_ = output_.get_first_row(subgroup[1]);
  }

  void emit() {
    const Pipeline pipeline(builder_, config_.pipeline);
    const auto load_keys_and_values = [&](const Expr& key_tile, const Expr& stage) {
      load_stage(form_.keys, key_stages_, key_tile * config_.tile_keys, stage);
      load_stage(form_.values, value_stages_, key_tile * config_.tile_keys, stage);
    };
    builder_.await_launches();
    load_stage(form_.queries, query_tile_, first_query_, 0);
    pipeline.emit_prologue(load_keys_and_values);

    for (int row = 0; row < 2 * tiles_.query_blocks; ++row) {
      // Finite, so that keys which are all masked out leave sums of zero.
      row_maxima_.push_back(builder_.declare(std::numeric_limits<float>::lowest()));
      row_sums_.push_back(builder_.declare(0.0F));
    }
    emit_main_loop(output_, pipeline, load_keys_and_values, [&](const Expr& key_tile, const Expr& stage, int64_t) {
      emit_pv_matmul(update_softmax(compute_logits(key_tile, stage)), stage);
    });
    emit_attention_epilogue();
  }

 private:
  /// One of the form's expressions, at these positions in the whole tensor.
  Expr instantiate(const Expr& expr, const Expr& query, const Expr& key, const Expr& channel,
                   const Expr& reduced = {}) const {
    Coordinates variables = batch_;
    variables.insert(variables.end(), {query, key, channel});
    variables.resize(kReducedVariable);
    variables.push_back(reduced);
    return substitute(expr, variables);
  }

  std::vector<Expr> resolve_global_reads(std::vector<Expr> expressions) {
    return resolve_reads(builder_, std::move(expressions),
                         [&](int tensor) -> const View& { return emitter_.global(tensor); });
  }

  /// Fills a stage with the operand's rows from `first_row` on, and with zeros past its edges.
  void load_stage(const Operand& operand, const View& stages, const Expr& first_row, const Expr& stage) {
    const int64_t width = get_vector_width(operand.type);
    const Shape vectors = {stages.layout.extents[1], stages.layout.extents[2] / width};
    std::vector<VectorMove> moves;
    for (int64_t first = 0; first < count_elements(vectors); first += builder_.threads()) {
      const Expr index = builder_.thread() + first;
      Coordinates local = unflatten(index, vectors);
      local[1] = local[1] * width;
      const Expr row = first_row + local[operand.transposed ? 1 : 0];
      const Expr& channel = local[operand.transposed ? 0 : 1];
      moves.push_back({.to = stages.byte_offset({stage, local[0], local[1]}),
                       .from = resolve_global_reads(instantiate(operand.read, row, row, channel).args()),
                       .in_bounds = (row < operand.rows) & (channel < operand.channels),
                       .active = index < count_elements(vectors)});
    }
    move_vectors(builder_, emitter_.global(operand.read.id()), operand.type, moves);
  }

  // The main loop.

  /// q kᵀ with its scale and mask: this lane's share, row by row.
  std::vector<Expr> compute_logits(const Expr& key_tile, const Expr& stage) {
    SubgroupMmaTile scores(builder_, config_.qk_tile);
    for (int64_t step = 0; step < config_.qk_steps; ++step) {
      const auto get_channel = [&](int vector) {
        return (kStepVectors * step + vector) * get_vector_width(form_.keys.type);
      };
      scores.multiply_step(
          [&](const Expr& row, int vector) {
            return query_tile_.byte_offset({0, warp_row_ + row, get_channel(vector)});
          },
          [&](const Expr& key, int vector) {
            return key_stages_.byte_offset({stage, warp_key_ + key, get_channel(vector)});
          },
          kStepVectors);
    }
    std::vector<Expr> logits;
    for (const auto& [row, column, score] : scores.get_results()) {
      const Expr key = key_tile * config_.tile_keys + warp_key_ + column;
      logits.push_back(select(key < form_.keys.rows,
                              instantiate(form_.logit, first_query_ + warp_row_ + row, key, 0, score),
                              -std::numeric_limits<float>::infinity()));
    }
    return resolve_global_reads(std::move(logits));
  }

  /// Over the four lanes that share a row.
  Expr reduce_across_quad(ReduceOp how, Expr value) {
    for (int lane_mask = 1; lane_mask < kQuadLanes; lane_mask *= 2)
      value = builder_.let(combine(how, value, builder_.shuffle(value, lane_mask)));
    return value;
  }

  /// One step of the online softmax. Rescales the output, and returns the unnormalized probabilities.
  std::vector<Expr> update_softmax(std::vector<Expr> scores) {
    const size_t row_length = scores.size() / row_maxima_.size();
    std::vector<Expr> rescales;
    for (size_t i = 0; i < row_maxima_.size(); ++i) {
      const std::span<Expr> row = std::span(scores).subspan(i * row_length, row_length);
      for (Expr& score : row) score = builder_.let(score);
      const Expr previous_max = builder_.get(row_maxima_[i]);
      const Expr row_max = reduce_across_quad(ReduceOp::kMax, max(previous_max, reduce_pairwise(ReduceOp::kMax, row)));
      for (Expr& score : row) score = builder_.let(call(Op::kExp, score - row_max));
      rescales.push_back(builder_.let(call(Op::kExp, previous_max - row_max)));
      builder_.set(row_maxima_[i], row_max);
      builder_.set(row_sums_[i],
                   fma(builder_.get(row_sums_[i]), rescales.back(), reduce_pairwise(ReduceOp::kSum, row)));
    }
    output_.scale_rows(rescales);
    return scores;
  }

  void emit_pv_matmul(const std::vector<Expr>& probabilities, const Expr& stage) {
    output_.multiply_from_registers(probabilities, [&](const Expr& key, const Expr& channel) {
      return value_stages_.byte_offset(form_.values.transposed ? Coordinates{stage, channel, warp_key_ + key}
                                                               : Coordinates{stage, warp_key_ + key, channel});
    });
  }

  // The epilogue.

  void emit_attention_epilogue() {
    builder_.barrier();
    builder_.reuse_shared();
    builder_.allocate_shared(config_.min_shared_bytes);
    builder_.reuse_shared();
    const View outputs = allocate_tile(builder_, config_.partial_outputs);
    const View statistics = allocate_tile(builder_, config_.partial_statistics);
    store_partial_results(outputs, statistics);
    builder_.barrier();
    const Shape vectors = {config_.tile_queries, config_.tile_channels / kEpilogueChannels};
    const auto finish_vector = [&](const Expr& index) {
      const Coordinates at = unflatten(index, vectors);
      combine_splits(at[0], at[1] * kEpilogueChannels, outputs, statistics);
    };
    builder_.distribute(count_elements(vectors), builder_.thread(), builder_.threads(), finish_vector, kEpilogueUnroll);
  }

  void store_partial_results(const View& outputs, const View& statistics) {
    const std::vector<AccumulatorElement> sums = output_.get_results();
    std::vector<Write> writes;
    writes.reserve(sums.size());
    for (const auto& [row, column, sum] : sums)
      writes.push_back({{key_split_, warp_row_ + row, column}, sum, Expr::boolean(true)});
    write_elements(builder_, outputs, writes);
    for (size_t i = 0; i < row_maxima_.size(); ++i) {
      const AccumulatorElement& first = sums[i * sums.size() / row_maxima_.size()];
      const Expr row_max = builder_.get(row_maxima_[i]);
      const Expr row_sum = reduce_across_quad(ReduceOp::kSum, builder_.get(row_sums_[i]));
      builder_.store({kShared, statistics.byte_offset({key_split_, warp_row_ + first.row, 0})}, 2 * sizeof(float),
                     pack(std::array{row_max, row_sum}, kF32), equal(first.column, 0));
    }
  }

  /// Rescales the splits of one vector of channels to their common maximum, normalizes their sum, and stores it.
  void combine_splits(const Expr& row, const Expr& first_channel, const View& outputs, const View& statistics) {
    std::vector<Expr> split_maxima;
    std::vector<Expr> split_sums;
    for (int split = 0; split < tiles_.key_splits; ++split) {
      const auto words = builder_.load({kShared, statistics.byte_offset({split, row, 0})}, 2 * sizeof(float));
      split_maxima.push_back(unpack(words, kF32, 0));
      split_sums.push_back(unpack(words, kF32, 1));
    }
    const Expr row_max = reduce_pairwise(ReduceOp::kMax, split_maxima);
    Expr row_sum = 0.0F;
    std::vector<Expr> values(kEpilogueChannels, 0.0F);
    for (int split = 0; split < tiles_.key_splits; ++split) {
      const Expr rescale = tiles_.key_splits == 1 ? Expr(1.0F) : call(Op::kExp, split_maxima[split] - row_max);
      row_sum = row_sum + split_sums[split] * rescale;
      const auto words = builder_.load({kShared, outputs.byte_offset({split, row, first_channel})}, kVectorBytes);
      for (int i = 0; i < kEpilogueChannels; ++i) values[i] = values[i] + unpack(words, kF32, i) * rescale;
    }

    const Expr query = first_query_ + row;
    const Expr normalizer = instantiate(form_.normalizer, query, 0, 0, row_sum);
    std::vector<Element> elements;
    for (int i = 0; i < kEpilogueChannels; ++i) {
      const Expr channel = first_channel + i;
      values[i] = instantiate(form_.result, query, 0, channel, values[i] * normalizer);
      Element& element =
          elements.emplace_back(Element{.active = (query < form_.queries.rows) & (channel < form_.stored_channels)});
      for (const Expr& coordinate : form_.output_coordinates)
        element.at.push_back(instantiate(coordinate, query, 0, channel));
    }
    store_elements(emitter_, *form_.last, elements, resolve_global_reads(values),
                   {.global = &emitter_.output(form_.last->output)});
  }

  Emitter& emitter_;
  KernelBuilder& builder_;
  const AttentionForm& form_;
  const AttentionTiling tiles_;
  const AttentionConfig config_;
  const View query_tile_;
  const View key_stages_;
  const View value_stages_;
  SubgroupMmaTile output_;
  /// The position of the work group's tile.
  Coordinates batch_;
  Expr first_query_;
  /// This subgroup's split, its first key in a stage, and its first row in the tile of queries.
  Expr key_split_;
  Expr warp_key_;
  Expr warp_row_;
  /// For each of the lane's rows. A sum covers only the lane's own keys.
  std::vector<Variable> row_maxima_;
  std::vector<Variable> row_sums_;
};

}  // namespace

void emit_attention(Emitter& emitter, const AttentionForm& form, const AttentionTiling& tiles,
                    const Expr& group_index) {
  AttentionEmitter(emitter, form, tiles, group_index).emit();
}

}  // namespace tflare
