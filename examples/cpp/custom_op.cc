// Registers a custom op, and runs a model that uses it.
//
//     custom_op MODEL.tflite [BACKEND]
//
// The op, "CosineSimilarity", takes two arrays [rows, width] and an option "epsilon", and returns [rows]. It is defined
// once, as reductions and a map. It then fuses with adjacent ops and runs on every back end.
#include <tflare/tflare.h>

#include <cstdio>

namespace {

using namespace tflare::custom;

std::vector<Array> cosine_similarity(Builder& op) {
  if (op.inputs().size() != 2 || op.inputs()[0].shape.size() != 2 || op.inputs()[0].shape != op.inputs()[1].shape) {
    throw tflare::Error(tflare::ErrorKind::kInvalidModel, "expected two rank-2 inputs of the same shape");
  }
  const Array a = op.inputs()[0];
  const Array b = op.inputs()[1];
  const tflare::Shape rows = {a.shape[0]};

  const auto dot = [&](const Array& x, const Array& y) {
    return op.reduce(rows, Fold::kSum, {a.shape[1]}, [&](const Index& index, const Index& reduction_index) {
      return op.read(x, {index[0], reduction_index[0]}) * op.read(y, {index[0], reduction_index[0]});
    });
  };
  const Array ab = dot(a, b);
  const Array aa = dot(a, a);
  const Array bb = dot(b, b);
  const auto epsilon = static_cast<float>(op.option("epsilon", 1e-8));
  return {op.map(rows, [&](const Index& index) {
    return op.read(ab, index) / max(apply(Function::kSqrt, op.read(aa, index) * op.read(bb, index)), epsilon);
  })};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::fputs("usage: custom_op MODEL.tflite [BACKEND]\n", stderr);
    return 2;
  }
  tflare::Options options;
  if (argc > 2) options.backend = argv[2];
  options.custom_ops = {{"CosineSimilarity", cosine_similarity}};
  tflare::Runner runner(tflare::Model(argv[1]), options);

  float next = 0;
  for (const tflare::Tensor& input : runner.inputs()) {
    for (float& element : input.elements<float>()) element = next++;
  }
  runner.run();
  for (const float element : runner.output(0).elements<float>()) std::printf("%.7g\n", element);
} catch (const tflare::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
