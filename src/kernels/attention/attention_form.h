// Matches a fusion group against softmax(q kᵀ) v, whichever ops the model expresses it with.
//
// The group's maps (views, reshapes, scalings, masks) are substituted into its four reductions, and what remains is
// compared with the formula.
#pragma once

#include <optional>

#include "kernels/analysis/schedule_context.h"

namespace tflare {

/// Its expressions read only tensors from before the fusion group. Their variables are the axes of `shape`, and then a
/// channel.
struct AttentionForm {
  struct Operand {
    /// The operand type of the MMA.
    DataType type = DataType::kF16;
    Expr read;
    /// The query or the key.
    int row_variable = 0;
    int64_t rows = 0;
    int64_t channels = 0;
    /// Vectors in memory lie along its rows, not its channels.
    bool transposed = false;
  };

  /// [batch..., queries, keys]
  Shape shape;
  Operand queries;
  Operand keys;
  Operand values;
  /// The softmax's argument, as a function of kReducedVariable, which is a query's product with a key.
  Expr logit;
  /// The factor that normalizes a query's exponentials, as a function of kReducedVariable, which is their sum.
  Expr normalizer;
  /// `last`'s element at `output_coordinates`, as a function of kReducedVariable, which is the weighted sum of the
  /// values.
  Expr result;
  const Node* last = nullptr;
  Coordinates output_coordinates;
  /// The channels to store, with the padding of the last node's rows.
  int64_t stored_channels = 0;

  int channel_variable() const { return static_cast<int>(shape.size()); }
};

/// Also requires MMA instructions for both contractions, and that no other node reads the group's intermediate tensors.
std::optional<AttentionForm> match_attention_form(const ScheduleContext& context, int first_node, int node_count);

}  // namespace tflare
