#pragma once

#include "kernels/mma/mma_tile.h"

namespace tflare {

/// Multiplies with the target's MMA atom. Fragments are loaded with `ldmatrix` where the traits allow, and otherwise
/// word by word, as the atom's layouts say. fp32 operands are split into two TF32 terms (3xTF32).
class SubgroupMmaTile final : public MmaTile {
 public:
  /// The byte offset in shared memory of one element of b.
  using ElementOffset = std::function<Expr(const Expr& k, const Expr& column)>;

  static MmaStepCost estimate_step(const MmaTileConfig& config);
  static MmaStepCost estimate_depthwise_step(const MmaTileConfig& config);

  SubgroupMmaTile(KernelBuilder& builder, const MmaTileConfig& config);

  void multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) override;

  // These need MmaTraits::can_build_fragments.

  /// A depthwise step for one column block, whose 8 channels lie in one vector from element `first_element` on. The
  /// step's two vectors are two taps, and `weights` starts with both taps' weights for the channel of the lane's quad.
  void multiply_depthwise_step(int column_block, const RowOffset& a, const Expr& first_element, const Expr& weights);
  /// Adds a b, for floats `a` that the lane holds in the order of another tile's `get_results`. The vectors of b may
  /// run along either axis.
  void multiply_from_registers(std::span<const Expr> a, const ElementOffset& b);
  /// Multiplies the accumulators by one factor for each of the lane's rows.
  void scale_rows(std::span<const Expr> factors);

 private:
  /// One fragment for each row block, and one for each atom column.
  std::vector<Words> load_a_fragments(const RowOffset& offset);
  std::vector<Words> load_b_fragments(const RowOffset& offset, bool transposed = false);
  std::vector<Words> load_by_words(const FragmentLayout& layout, const RowOffset& offset, int fragment_count,
                                   int fragment_rows);
  std::vector<Words> load_b_for_accumulator_order(const ElementOffset& b, int first_k);
  /// The vector of its row that one of the lane's registers lies in.
  Expr get_vector_index(const FragmentLayout& layout, int register_index) const;

  void multiply_fragments(int row_block, int atom_column, const Words& a, const Words& b);
  /// Returns a bᵀ + c for one fragment, repeating the atom along K and along the rows.
  std::vector<Expr> emit_atoms(std::span<const Expr> a, std::span<const Expr> b, std::vector<Expr> c);

  /// What the last depthwise step loaded, and a hash of its addresses.
  std::vector<Words> depthwise_fragments_;
  Hash depthwise_addresses_;
};

}  // namespace tflare
