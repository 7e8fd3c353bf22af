// How many instructions a thread takes to evaluate an expression, and to run a node's epilogue.
#pragma once

#include "kernels/analysis/op_counts.h"

namespace tflare {

struct InstructionCounts {
  double total = 0;
  /// Those of the total that access memory.
  double loads = 0;
};

/// The loads that are not vectorized, for `row_count` vectors of `vector_width` elements.
double count_scattered_loads(const OpCounts& counts, int row_count, int vector_width);

/// For evaluating an expression on `row_count` vectors of `vector_width` elements.
InstructionCounts count_instructions(const OpCounts& counts, int row_count, int vector_width);

/// The same for an epilogue, with its coordinates and its stores of `element` to `destination_count` memories.
InstructionCounts count_epilogue_instructions(const OpCounts& counts, DataType element, int destination_count,
                                              int row_count, int vector_width);

/// What an epilogue on `vector_count` vectors of each row costs, relative to one vector: a part of the address
/// arithmetic is done once for each row.
inline double get_epilogue_scale(int vector_count) { return 0.3 + 0.7 * vector_count; }

}  // namespace tflare
