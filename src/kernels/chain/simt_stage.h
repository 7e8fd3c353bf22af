// A stage that evaluates its node's own expressions, and so can compute any node.
#pragma once

#include "kernels/chain/stage.h"

namespace tflare {

StageEstimate choose_simt_split(const ScheduleContext& context, const Chain& chain, const Stage& stage,
                                const CostModel& cost);

void emit_simt_stage(const StageScope& scope, const SimtSplit& split);
/// The same in two steps: emits the loads that can go first, and returns what emits the rest.
std::function<void()> start_simt_stage(const StageScope& scope, const SimtSplit& split);

}  // namespace tflare
