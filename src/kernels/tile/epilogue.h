// The epilogue: evaluates a node's value from its reduced sums, and stores it to a tile, to global memory or to both.
#pragma once

#include <functional>
#include <span>

#include "kernels/tile/emitter.h"

namespace tflare {

/// One accumulator of a lane, and its position in the warp tile.
struct AccumulatorElement {
  Expr row;
  Expr column;
  Expr value;
};

/// One element of a node's output, ready for its epilogue.
struct Element {
  Coordinates at;
  /// Undefined for a map.
  Expr reduced;
  /// Where false, nothing is stored.
  Expr active;
};

/// Where a node's elements go.
struct Destination {
  /// Holds the tensor's zero at positions outside the tensor.
  const View* tile = nullptr;
  const View* global = nullptr;
  /// Which positions this work group writes to global memory; all, if empty.
  std::function<Expr(const Coordinates&)> owns = {};
};

/// A node's value for each element.
std::vector<Expr> evaluate_elements(Emitter& emitter, const Node& node, std::span<const Element> elements,
                                    const std::function<const View&(int tensor)>& get_view);
void store_elements(Emitter& emitter, const Node& node, std::span<const Element> elements, std::span<const Expr> values,
                    const Destination& destination);
/// Evaluates, and then stores.
void emit_epilogue(Emitter& emitter, const Node& node, std::span<const Element> elements,
                   const std::function<const View&(int tensor)>& get_view, const Destination& destination);

}  // namespace tflare
