// Selects the host's ops to delegate, by trying to lower them.
#pragma once

#include <string>
#include <vector>

#include "delegate/abi.h"
#include "session/settings.h"
#include "tflite/reader/model.h"

namespace tflare::delegate {

/// Ops that the host will replace with one delegate node.
struct PartitionSpec {
  /// The host's node indices.
  std::vector<int> nodes;
  /// Its first subgraph computes the partition's outputs from its inputs, and uses the host's tensor indices.
  tflite::Model model;
  /// Whether it can run only after the application has resized its inputs.
  bool needs_resize = false;
};

struct Claim {
  /// Sorted by size, largest first.
  std::vector<PartitionSpec> partitions;
  /// For logging: the ops that tflare cannot run, each with the reason.
  std::vector<std::string> rejections;
  /// The subgraphs that this subgraph's ops call.
  std::vector<int> callees;
};

Claim select_claim(abi::Context& context, const Settings& settings);

}  // namespace tflare::delegate
