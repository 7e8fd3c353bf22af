// Shared by the examples. Each runs a float model on inputs of all ones, and prints each output's maximum.
#pragma once

#include <tflare/tflare.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

inline void check(bool succeeded, const std::string& action) {
  if (!succeeded) throw std::runtime_error("could not " + action);
}

/// Kernels use a buffer of at least this size in place.
inline int64_t get_padded_bytes(const tflare::Tensor& tensor) { return (std::ssize(tensor.bytes()) / 16 + 1) * 16; }

inline void print_maximum(const tflare::Tensor& output, const float* values) {
  const size_t count = output.elements<float>().size();
  if (count > 0) std::printf("%s: %g\n", output.name().c_str(), *std::max_element(values, values + count));
}

inline int run_example(int argc, char** argv, void (*example)(const tflare::Model&)) {
  try {
    if (argc != 2) throw std::runtime_error("expected one argument: the model path");
    example(tflare::Model(argv[1]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
