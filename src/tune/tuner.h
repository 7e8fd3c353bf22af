// The autotuner, which refines the cost model's choices by measurement. Each round builds a whole Plan from the
// cheapest candidates, with the estimates of unmeasured ones slightly discounted, verifies its outputs and times every
// launch in context.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "compile/compilation.h"
#include "runtime/device.h"

namespace tflare {

struct TuningRound {
  int index = 0;
  int rounds = 0;
  /// Microseconds per run: of the cost model's Plan, of this round's, and of the best so far.
  double untuned_us = 0;
  double stream_us = 0;
  double best_us = 0;
  /// If false, this round's outputs differed from the untuned Plan's, and the round was discarded.
  bool outputs_match = true;
  std::vector<HorizontalFusion> launches;
  std::vector<double> launch_us;
  /// Identifies the candidates of the best Plan so far, for `replay_tuning`.
  std::vector<Hash> best_choices;
};

/// Returns the fastest Plan found in `rounds` rounds. It is never slower than the cost model's Plan.
Plan tune(const Compilation& compilation, const std::shared_ptr<Device>& device, int rounds,
          const std::function<void(const TuningRound&)>& report);

/// Rebuilds, without measuring, the Plan that `tune` returned for an equal Compilation. `choices` is the last round's
/// `best_choices`.
Plan replay_tuning(const Compilation& compilation, const std::vector<Hash>& choices);

}  // namespace tflare
