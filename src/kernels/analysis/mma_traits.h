// How a target multiplies one operand type: with which MMA atom, or with plain multiply-adds (SIMT).
//
// Kernels size their tiles in blocks of 16 rows by 8 columns, and advance along K in steps of 32 bytes, whatever the
// atom. Smaller atoms are repeated to cover a block; an atom of 16 columns covers two neighbouring blocks.
#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace tflare {

constexpr int kBlockRows = 16;
constexpr int kBlockColumns = 8;
/// In the quad layout, a lane holds one row of each half of a block.
constexpr int kHalfBlockRows = kBlockRows / 2;
/// The vectors of each operand row that one K step takes.
constexpr int kStepVectors = 2;
constexpr int kWarpgroupRows = kWarpgroupSubgroups * kBlockRows;
/// The lanes that share a row in the quad layout; see `get_quad_atom`.
constexpr int kQuadLanes = 4;

/// The layouts of an atom's fragments once it is repeated over 16 rows and one K step.
struct BlockLayouts {
  FragmentLayout a;
  FragmentLayout b;
  FragmentLayout c;

  bool operator==(const BlockLayouts&) const = default;
};
BlockLayouts get_block_layouts(const MmaAtom& atom);

struct MmaTraits {
  /// kF16, kF32 or kI8.
  DataType operand = DataType::kF16;
  /// Null for SIMT.
  const MmaAtom* atom = nullptr;
  /// Fragments have the layout of `get_quad_atom`. SIMT keeps its accumulators so too.
  bool has_quad_layout = true;
  /// Operands are loaded with `ldmatrix`, which gives the quad layout; otherwise word by word.
  bool uses_ldmatrix = false;
  /// kF32 weights that are exact in TF32, and so need no low term.
  bool weights_fit_tf32 = false;
  /// kF32 weights that are constant and below 2^11 in magnitude. Their low TF32 term then overflows with no finite
  /// input.
  bool has_bounded_weights = false;

  /// Depthwise convolutions and attention build fragments in registers, and load others with `ldmatrix`.
  bool can_build_fragments() const { return uses_ldmatrix; }
  /// The accumulators that a lane holds of one block.
  int get_block_accumulator_count() const { return kBlockRows * kBlockColumns / get_lane_count(); }
  /// The threads that share a warp tile. SIMT needs no real subgroup.
  int get_lane_count() const { return atom != nullptr ? atom->subgroup_size : kWarpSize; }
  /// What a warp tile's number of column blocks is a multiple of.
  int get_atom_column_blocks() const { return atom != nullptr ? atom->n / kBlockColumns : 1; }
};

MmaTraits select_mma(const Target& target, DataType operand);

/// Whether warpgroups can multiply operands of this type, given packed weights.
inline bool supports_wgmma(const Target& target, DataType operand) { return target.wgmma && operand == DataType::kF16; }

}  // namespace tflare
