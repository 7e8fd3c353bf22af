// The op table: each supported op, and its lowering. Each family of ops defines its rows beside its code, in ops/.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tflite/lowering/op_context.h"

namespace tflare::tflite {

struct OpRow {
  /// A builtin, or the name of a custom op.
  std::variant<Builtin, std::string_view> op;
  void (*lower)(OpContext&);
  /// What a user should know, for docs/ops.md.
  std::string_view note = {};
};
using OpRows = std::vector<OpRow>;

OpRows get_elementwise_ops();
OpRows get_conversion_ops();
OpRows get_contraction_ops();
OpRows get_pooling_ops();
OpRows get_resize_ops();
OpRows get_reduction_ops();
OpRows get_shape_ops();
OpRows get_data_movement_ops();
OpRows get_gather_ops();
OpRows get_normalization_ops();
OpRows get_slicing_ops();
OpRows get_scatter_ops();
OpRows get_stablehlo_ops();
OpRows get_recurrent_ops();
OpRows get_control_flow_ops();
OpRows get_detection_ops();
OpRows get_image_warp_ops();
OpRows get_audio_ops();
OpRows get_hashing_ops();
OpRows get_transformer_ops();

void lower_custom_op(OpContext& c, const CustomOp& definition);

/// Lowers the op by the user's definition or by its row. Throws kUnsupported if it has neither.
void lower_operator(OpContext& c);

/// The table, as the Markdown of docs/ops.md.
std::string describe_ops();

}  // namespace tflare::tflite
