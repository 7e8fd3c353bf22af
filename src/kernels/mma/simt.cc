#include "kernels/mma/simt.h"

namespace tflare {

MmaStepCost SimtMmaTile::estimate_step(const MmaTileConfig& config) {
  constexpr double kAccumulatorsPerBlock = 4;
  // Two rows or two columns, of two vectors each.
  constexpr double kLoadsPerBlockSide = 2 * kStepVectors;
  constexpr double kSharedCyclesPerLoad = 2;
  const double row_fraction = config.valid_rows <= kHalfBlockRows ? 0.5 : 1;
  const double loads = kLoadsPerBlockSide * (row_fraction * config.row_blocks + config.column_blocks);
  const auto vector_k = static_cast<double>(get_vector_width(config.mma.operand));
  const double unpacking = config.mma.operand == DataType::kF32 ? 0 : vector_k;
  const double multiply_adds =
      kAccumulatorsPerBlock * row_fraction * config.get_block_count() * kStepVectors * vector_k;
  return {.instructions = loads * (1 + unpacking) + multiply_adds,
          .shared_cycles = kSharedCyclesPerLoad * loads,
          .stalls = 1};
}

void SimtMmaTile::multiply_step(const RowOffset& a, const RowOffset& b, const Expr& valid_vectors) {
  const auto multiply = [&](const Expr& vector) { multiply_vector(a, b, vector, valid_vectors); };
  if (builder_.get_target().compact_code) return loop(kStepVectors, multiply);
  for (int vector = 0; vector < kStepVectors; ++vector) multiply(vector);
}

std::vector<Expr> SimtMmaTile::load_vector(const RowOffset& offset, const Expr& row, const Expr& vector,
                                           const Expr& valid_vectors) {
  Words words = builder_.load({kShared, get_vector_offset(offset, row, vector)}, kVectorBytes);
  for (Expr& bits : words) bits = mask_padding(bits, vector, valid_vectors);
  return unpack_vector(words, config_.mma.operand);
}

void SimtMmaTile::multiply_vector(const RowOffset& a, const RowOffset& b, const Expr& vector,
                                  const Expr& valid_vectors) {
  // Here i counts the lane's rows and j its columns: two of each in a block.
  std::vector<std::vector<Expr>> columns(size_t{2} * config_.column_blocks);
  const Expr lane_column = get_lane_offset(layouts_.c, &FragmentOffset::column);
  for (int j = 0; j < std::ssize(columns); ++j)
    columns[j] = load_vector(b, lane_column + (j / 2 * kBlockColumns + j % 2), vector, kStepVectors);

  const Expr lane_row = get_lane_offset(layouts_.c, &FragmentOffset::row);
  for (int i = 0; i < 2 * config_.row_blocks && i * kHalfBlockRows < config_.valid_rows; ++i) {
    const std::vector<Expr> row = load_vector(a, lane_row + i * kHalfBlockRows, vector, valid_vectors);
    for (int j = 0; j < std::ssize(columns); ++j) {
      Expr& sum = get_next_fragment(i / 2, j / 2)[i % 2 * 2 + j % 2];
      for (size_t k = 0; k < row.size(); ++k)
        sum = sum.type() == DataType::kF32 ? fma(row[k], columns[j][k], sum) : sum + row[k] * columns[j][k];
      sum = builder_.let(sum);
    }
  }
}

}  // namespace tflare
