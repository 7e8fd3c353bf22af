#include "tflite/reader/op_options.h"

#include "base/types.h"

namespace tflare::tflite {
namespace {

/// Applies the one of `getters` that accepts the op's options, or returns `Result{}` if none does.
template <typename Result, typename... Getters>
Result get_shared_field(const Operator& op, Getters... getters) {
  const Overloaded getter{getters...};
  const auto apply = [&](const auto& options) -> Result {
    if constexpr (requires { getter(options); }) return getter(options);
    return {};
  };
  return std::visit(apply, op.options);
}

}  // namespace

Activation get_fused_activation(const Operator& op) {
  return get_shared_field<Activation>(
      op, [](const auto& o) -> decltype(o.fused_activation_function) { return o.fused_activation_function; });
}

ElementType get_quantized_bias_type(const Operator& op) {
  return get_shared_field<ElementType>(
      op, [](const auto& o) -> decltype(o.quantized_bias_type) { return o.quantized_bias_type; });
}

ElementType get_output_type(const Operator& op) {
  return get_shared_field<ElementType>(
      op, [](const auto& o) -> decltype(o.output_type) { return o.output_type; },
      [](const ShapeOptions& o) { return o.out_type; });
}

bool allows_power_of_two_scaling(const Operator& op) {
  return get_shared_field<bool>(op, [](const auto& o) -> decltype(o.pot_scale_int16) { return o.pot_scale_int16; });
}

std::vector<int32_t> get_called_subgraphs(const Operator& op) {
  using Indices = std::vector<int32_t>;
  return get_shared_field<Indices>(
      op, [](const IfOptions& o) { return Indices{o.then_subgraph_index, o.else_subgraph_index}; },
      [](const WhileOptions& o) { return Indices{o.cond_subgraph_index, o.body_subgraph_index}; },
      [](const CallOnceOptions& o) { return Indices{o.init_subgraph_index}; },
      [](const StableHLOCompositeOptions& o) { return Indices{o.decomposition_subgraph_index}; },
      [](const StablehloCaseOptions& o) { return o.branch_subgraph_indices; },
      [](const StablehloReduceWindowOptions& o) { return Indices{o.body_subgraph_index}; },
      [](const StablehloScatterOptions& o) { return Indices{o.update_computation_subgraph_index}; });
}

}  // namespace tflare::tflite
