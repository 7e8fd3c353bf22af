// Small networks of the blocks that real models are made of, with seeded random sizes, strides and paddings.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace tflare {

enum class Architecture : uint8_t {
  kSeparable,
  kInvertedBottleneck,
  kResidual,
  kSqueezeExcite,
  kAttention,
  kHeads,
  kQuantized,
  kReductions,
  kWide,
  kGrouped,
  kLongAttention
};
constexpr int kArchitectures = 11;

struct Network {
  Graph graph;
  std::vector<Bytes> inputs;
};

Network make_random_network(Architecture architecture, unsigned seed);

}  // namespace tflare
