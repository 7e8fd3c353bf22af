// The converter lists a graph's inputs and outputs in an arbitrary order. The exporter's order survives only in
// signature names such as `args_0` and `output_1`.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tflare {

/// Returns the indices of the `names` of the form `args_N`, ordered by N. The elements of a list argument are named
/// `args_N`, `args_N_1`, `args_N_2` and so on.
std::vector<size_t> sort_numbered_inputs(std::span<const std::string> names);
/// The same for `output_N`.
std::vector<size_t> sort_numbered_outputs(std::span<const std::string> names);

}  // namespace tflare
