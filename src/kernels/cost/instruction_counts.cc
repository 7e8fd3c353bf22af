#include "kernels/cost/instruction_counts.h"

#include "base/types.h"

namespace tflare {
namespace {

/// A load takes an address and a mask besides itself.
constexpr double kInstructionsPerLoad = 3;
/// The fp32 elements of one vector load.
constexpr int kElementsPerLoad = 4;
/// A transposed read takes up to this many rows in one load.
constexpr int kRowsPerTransposedLoad = 8;
/// Unpacking or packing one element.
constexpr double kConversionInstructions = 0.5;
/// For each row: computing its coordinates; and for each destination, its address and mask.
constexpr int kCoordinateInstructions = 4;
constexpr int kAddressInstructions = 6;
constexpr int kInstructionsPerStore = 2;

}  // namespace

double count_scattered_loads(const OpCounts& counts, int row_count, int vector_width) {
  const int64_t loads_per_column = int64_t{row_count} * (counts.scattered_reads - counts.transposed_reads) +
                                   ceil_div(row_count, kRowsPerTransposedLoad) * counts.transposed_reads;
  return static_cast<double>(loads_per_column * vector_width);
}

InstructionCounts count_instructions(const OpCounts& counts, int row_count, int vector_width) {
  const auto loads_per_vector = static_cast<double>(ceil_div(vector_width, kElementsPerLoad));
  const double loads = row_count * (counts.adjacent_reads * loads_per_vector + counts.uniform_reads) +
                       count_scattered_loads(counts, row_count, vector_width);
  const double per_element = counts.operations + kConversionInstructions * counts.adjacent_reads;
  return {loads * kInstructionsPerLoad + row_count * vector_width * per_element, loads};
}

InstructionCounts count_epilogue_instructions(const OpCounts& counts, DataType element, int destination_count,
                                              int row_count, int vector_width) {
  const InstructionCounts value = count_instructions(counts, row_count, vector_width);
  const double stores =
      row_count * static_cast<double>(ceil_div(int64_t{vector_width} * get_bit_width(element), 8 * kVectorBytes));
  return {value.total + row_count * (kCoordinateInstructions + kConversionInstructions * vector_width) +
              destination_count * (row_count * kAddressInstructions + stores * kInstructionsPerStore),
          value.loads + stores};
}

}  // namespace tflare
