// The attention family: softmax(q kᵀ) v for any number of keys, in the manner of FlashAttention.
//
// A work group holds a tile of queries, and pipelines the keys and values through shared memory. Each subgroup has some
// of the queries, and one split of each iteration's keys. Its scores never leave registers: for each query, an online
// softmax keeps the largest logit so far (row_max) and the sum of the exponentials (row_sum), and rescales that sum and
// the output whenever the maximum grows. The splits are combined in the epilogue.
#pragma once

#include <vector>

#include "kernels/attention/attention_form.h"
#include "kernels/cost/cost_model.h"
#include "kernels/tile/emitter.h"

namespace tflare {

struct AttentionTiling {
  /// Subgroups along the queries and along the keys, and each one's scores of an iteration in blocks.
  int query_subgroups = 4;
  int key_splits = 1;
  int query_blocks = 1;
  int key_blocks = 8;
  int pipeline_stages = 2;

  bool operator==(const AttentionTiling&) const = default;
};

std::vector<AttentionTiling> list_attention_tilings(const Target& target, const AttentionForm& form);
Estimate estimate_attention(const ScheduleContext& context, const AttentionForm& form, const AttentionTiling& tiles);
/// Emits the work of the group at `group_index`.
void emit_attention(Emitter& emitter, const AttentionForm& form, const AttentionTiling& tiles, const Expr& group_index);

}  // namespace tflare
