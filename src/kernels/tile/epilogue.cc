#include "kernels/tile/epilogue.h"

#include <algorithm>

#include "base/status_words.h"
#include "graph/value_range.h"

namespace tflare {
namespace {

/// Whether any element inside the tensor is too large for fp16. Elements with the same mask share one comparison.
Expr detect_overflow(std::span<const Element> elements, std::span<const Expr> values, const Shape& shape) {
  std::vector<std::pair<Expr, std::vector<Expr>>> by_mask;
  for (size_t i = 0; i < elements.size(); ++i) {
    const Expr mask = elements[i].active & within(elements[i].at, shape);
    auto entry = std::ranges::find_if(by_mask, [&](const auto& known) { return known.first.same(mask); });
    if (entry == by_mask.end()) entry = by_mask.insert(entry, {mask, {}});
    entry->second.push_back(values[i]);
  }
  Expr overflows = Expr::boolean(false);
  for (const auto& [mask, group] : by_mask)
    overflows = overflows | (mask & has_large_value(group, kFp16OverflowThreshold));
  return overflows;
}

/// An assertion stores only when it fails, so that an earlier failure stays visible.
void report_assertion(Emitter& emitter, int status_word, std::span<const Element> elements,
                      std::span<const Expr> values, const Shape& shape) {
  for (size_t i = 0; i < elements.size(); ++i) {
    const Expr fails = elements[i].active & within(elements[i].at, shape) & ~equal(values[i], kAssertionHolds);
    emitter.set_status_word(status_word, bitcast(DataType::kU32, values[i]) ^ word(kAssertionValueMask), fails);
    emitter.set_status_word(kAssertionStatusWord, word(1), fails);
  }
}

}  // namespace

void emit_epilogue(Emitter& emitter, const Node& node, std::span<const Element> elements,
                   const std::function<const View&(int tensor)>& get_view, const Destination& destination) {
  store_elements(emitter, node, elements, evaluate_elements(emitter, node, elements, get_view), destination);
}

std::vector<Expr> evaluate_elements(Emitter& emitter, const Node& node, std::span<const Element> elements,
                                    const std::function<const View&(int tensor)>& get_view) {
  std::vector<Expr> values;
  for (const Element& element : elements) {
    std::vector<Expr> variables = element.at;
    variables.resize(kReducedVariable);
    variables.push_back(element.reduced);
    values.push_back(substitute(node.value, variables));
  }
  return resolve_reads(emitter.builder, std::move(values), get_view);
}

void store_elements(Emitter& emitter, const Node& node, std::span<const Element> elements, std::span<const Expr> values,
                    const Destination& destination) {
  const TensorInfo& info = emitter.context.graph[node.output];
  if (const Placement& placement = emitter.context.placements[node.output];
      placement.root == emitter.context.graph.status)
    return report_assertion(emitter, static_cast<int>(placement.layout.offset), elements, values, info.shape);
  const Expr zero = cast(info.element, info.zero);
  std::vector<Write> to_tile;
  std::vector<Write> to_global;
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto& [at, reduced, active] = elements[i];
    if (const View* tile = destination.tile) {
      to_tile.push_back({tile->local(at), select(within(at, info.shape), values[i], zero), active});
    }
    if (const View* global = destination.global) {
      const bool padded = global->layout.extents.back() > info.shape.back();
      const Expr mask = active & within(at, global->layout.extents);
      to_global.push_back({at, padded ? select(at.back() < info.shape.back(), values[i], zero) : values[i],
                           destination.owns ? mask & destination.owns(at) : mask});
    }
  }
  if (destination.tile != nullptr) write_elements(emitter.builder, *destination.tile, to_tile);
  if (destination.global != nullptr) write_elements(emitter.builder, *destination.global, to_global);
  if (info.checks_overflow && info.element == DataType::kF16)
    emitter.set_status_word(kOverflowStatusWord, word(1), detect_overflow(elements, values, info.shape));
}

}  // namespace tflare
