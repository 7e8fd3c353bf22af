#include "kernels/analysis/mma_traits.h"

#include "base/types.h"

namespace tflare {

BlockLayouts get_block_layouts(const MmaAtom& atom) {
  BlockLayouts layouts{atom.a, atom.b, atom.c};
  if (atom.m < kBlockRows) {
    layouts.a = layouts.a.repeat({atom.m, 0});
    layouts.c = layouts.c.repeat({atom.m, 0});
  }
  if (atom.k_bytes < kStepVectors * kVectorBytes) {
    layouts.a = layouts.a.repeat({0, atom.k_bytes / 4});
    layouts.b = layouts.b.repeat({0, atom.k_bytes / 4});
  }
  return layouts;
}

MmaTraits select_mma(const Target& target, DataType operand) {
  const MmaAtom* atom = target.find_mma_atom(operand);
  const bool has_quad_layout = atom == nullptr || get_block_layouts(*atom) == get_block_layouts(get_quad_atom(operand));
  return {.operand = operand,
          .atom = atom,
          .has_quad_layout = has_quad_layout,
          .uses_ldmatrix = atom != nullptr && has_quad_layout && target.ldmatrix};
}

}  // namespace tflare
