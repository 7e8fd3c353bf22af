// MMA atoms: the matrix multiply-accumulate instructions of a subgroup, as data.
//
// An atom computes D = A Bᵀ + C, for A of m x K, B of n x K, and C and D of m x n. Each operand is a fragment: a few
// 32-bit registers in every lane. The kernels, the verifier, the emulator and the PTX printer all read the atom's row
// in mma_atom.cc, so a new atom is one more row there.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "tflare/types.h"

namespace tflare {

constexpr int kMaxFragmentRegisters = 32;

/// A position in a matrix. In A and B, `column` counts 32-bit words along K.
struct FragmentOffset {
  int row = 0;
  int column = 0;

  FragmentOffset operator+(const FragmentOffset& other) const { return {row + other.row, column + other.column}; }
  auto operator<=>(const FragmentOffset&) const = default;
};

/// Which lane and register hold each position of a matrix, as a linear layout: every set bit of the lane index and of
/// the register index adds one offset. Unused bits are left as {0, 0}.
///
/// With lane_bits {0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0} and register_bits {0, 1}, {8, 0}, register 2 of lane 5 holds
/// {0, 2} + {1, 0} + {8, 0}, which is row 9, column 2.
struct FragmentLayout {
  std::array<FragmentOffset, 6> lane_bits = {};
  std::array<FragmentOffset, 5> register_bits = {};

  int get_register_count() const;
  FragmentOffset get_lane_offset(int lane) const;
  FragmentOffset get_register_offset(int index) const;
  /// The layout of two such fragments, in consecutive registers, of which the second lies at `offset`.
  constexpr FragmentLayout repeat(FragmentOffset offset) const {
    FragmentLayout repeated = *this;
    *std::ranges::find(repeated.register_bits, FragmentOffset()) = offset;
    return repeated;
  }

  bool operator==(const FragmentLayout&) const = default;
};

constexpr FragmentLayout make_layout(std::initializer_list<FragmentOffset> lane_bits,
                                     std::initializer_list<FragmentOffset> register_bits) {
  FragmentLayout layout;
  std::ranges::copy(lane_bits, layout.lane_bits.begin());
  std::ranges::copy(register_bits, layout.register_bits.begin());
  return layout;
}

struct MmaAtom {
  /// Shape and types, in the syntax of PTX's `mma.sync.aligned`. The PTX printer emits it.
  std::string_view name;
  /// kF16, or kF32 for TF32, which both accumulate in kF32; or kI8, which accumulates in kI32.
  DataType operand = DataType::kF16;
  /// 8 or 16, like `n`.
  int m = 16;
  int n = 8;
  /// K in bytes: 16 or 32.
  int k_bytes = 32;
  /// A power of two from 8 to 64.
  int subgroup_size = 32;
  FragmentLayout a = {};
  FragmentLayout b = {};
  /// Of C and of D.
  FragmentLayout c = {};
  /// The oldest NVIDIA architecture that has it, as in 80 for sm_80; or 0 if it is not NVIDIA's.
  int min_nvidia_arch = 0;

  DataType get_accumulator_type() const { return operand == DataType::kI8 ? DataType::kI32 : DataType::kF32; }
};

/// Throws kInternal, naming the field, if a value is outside the limits above, or if a fragment does not hold each
/// position of its matrix exactly once.
void validate_mma_atom(const MmaAtom& atom);

/// All known atoms. Of those that a Target has for an operand type, kernels use the first.
std::span<const MmaAtom> get_mma_atoms();

/// NVIDIA's m16n8 atom with 32 bytes of K, for `operand`. It defines the quad layout: the four lanes 4 g to 4 g + 3
/// hold rows g and g + 8.
const MmaAtom& get_quad_atom(DataType operand);

}  // namespace tflare
