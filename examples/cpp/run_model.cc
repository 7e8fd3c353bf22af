// Runs a float model on inputs of all ones, and prints the largest value of each output.
#include <tflare/tflare.h>

#include <algorithm>
#include <cstdio>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: run_model MODEL [BACKEND]\n", stderr);
    return 2;
  }
  try {
    tflare::Runner runner(tflare::Model(argv[1]), {.backend = argc > 2 ? argv[2] : "auto"});
    for (const tflare::Tensor& input : runner.inputs()) std::ranges::fill(input.elements<float>(), 1.0F);
    runner.run();
    for (const tflare::Tensor& output : runner.outputs()) {
      const std::span<float> values = output.elements<float>();
      if (!values.empty()) std::printf("%s: %g\n", output.name().c_str(), std::ranges::max(values));
    }
  } catch (const tflare::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
