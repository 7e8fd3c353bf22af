// Access to an op's options, whose structs schema.h generates.
#pragma once

#include "tflite/reader/model.h"

namespace tflare::tflite {

/// The op's options, or the schema's defaults if it has none of that type.
template <typename Options>
const Options& get_options(const Operator& op) {
  static const Options defaults;
  const Options* options = std::get_if<Options>(&op.options);
  return options != nullptr ? *options : defaults;
}

// Fields that several option structs share. Each function returns the default for an op without the field.

Activation get_fused_activation(const Operator& op);
/// kFloat32 means unset.
ElementType get_quantized_bias_type(const Operator& op);
/// The index type of ARG_MAX, ARG_MIN or SHAPE. kFloat32 means unset.
ElementType get_output_type(const Operator& op);
/// `pot_scale_int16` of ADD or SUB.
bool allows_power_of_two_scaling(const Operator& op);
/// IF: then, else. WHILE: condition, body. STABLEHLO_CASE: the branches. Other ops: their callee, if any.
std::vector<int32_t> get_called_subgraphs(const Operator& op);

}  // namespace tflare::tflite
