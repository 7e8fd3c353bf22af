#include "tflite/ops/assertions.h"

#include "base/error.h"

namespace tflare::tflite {

void assert_elements(OpContext& c, const Value& x, std::string requirement,
                     const std::function<Expr(const Expr& element, const Coordinates& at)>& is_valid) {
  const LoweringState& state = c.lowering.state;
  Expr is_skipped = Expr::boolean(false);
  if (state.is_path_taken) is_skipped = ~state.is_path_taken->stored({});
  if (state.is_loop_pending) is_skipped = is_skipped | state.is_loop_pending->stored({});
  c.graph.add_assertion(
      x.shape, [&](const Coordinates& at) { return is_skipped | is_valid(x.index(at), at); },
      [&](const Coordinates& at) { return x.index(at); }, std::move(requirement));
}

void assert_indices(OpContext& c, const Value& indices, int64_t extent, std::string_view name) {
  assert_elements(c, indices, format("{} must be in [0, {})", name, extent),
                  [&](const Expr& index, const Coordinates&) { return within(index, extent); });
}

void assert_coordinates(OpContext& c, const Value& indices, const Shape& shape, std::string_view name) {
  assert_elements(c, indices, format("{} must be within the shape {}", name, to_string(shape)),
                  [&](const Expr& index, const Coordinates& at) {
                    Expr extent = 0;
                    for (int axis = 0; axis < std::ssize(shape); ++axis)
                      extent = select(equal(at.back(), axis), shape[axis], extent);
                    return (index >= 0) & (index < extent);
                  });
}

}  // namespace tflare::tflite
