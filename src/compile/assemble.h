#pragma once

#include <vector>

#include "compile/horizontal_fusion.h"
#include "plan/plan.h"

namespace tflare {

/// Emits the kernels, defines how their constants are packed, and plans their memory.
Plan assemble(const ScheduleContext& context, const std::vector<HorizontalFusion>& fusions);

}  // namespace tflare
