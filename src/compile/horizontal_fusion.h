// Horizontal fusion of parallel branches. Kernels that do not depend on one another become one launch, whose groups
// pick their work by their index. That costs one dependent step for all of them on every back end, with no second
// queue.
#pragma once

#include <vector>

#include "compile/schedule.h"

namespace tflare {

/// Independent candidates with the same number of threads.
using HorizontalFusion = std::vector<Candidate>;

/// The launches, in an order that respects every dependence.
std::vector<HorizontalFusion> fuse_horizontally(const ScheduleContext& context,
                                                const std::vector<Candidate>& candidates);

Footprint combine_footprints(const HorizontalFusion& fusion);

EmittedKernel emit(const ScheduleContext& context, const HorizontalFusion& fusion);

}  // namespace tflare
