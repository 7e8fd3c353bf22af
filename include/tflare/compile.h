#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tflare/model.h"
#include "tflare/options.h"

#pragma GCC visibility push(default)
namespace tflare {

/// One of a model's signatures, at one set of input shapes.
struct Variant {
  /// Empty for the model's main graph.
  std::string signature = {};
  /// One for each input, or empty for the shapes that the model declares.
  std::vector<Shape> input_shapes = {};
};

/// Returns the contents of a .tflare file, which `Model` accepts instead of a .tflite file. It holds the model, and a
/// plan with machine code for each variant: by default, for the main graph and every signature. On the same kind of
/// device and driver those plans load without a compiler; anything else is compiled from the model.
///
/// The file stores the options that change results, as its defaults. If `model` is itself a compiled model, its other
/// plans are kept.
std::vector<std::byte> compile_model(const Model& model, const Options& options = {},
                                     const std::vector<Variant>& variants = {});

}  // namespace tflare
#pragma GCC visibility pop
