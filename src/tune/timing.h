// Times a Plan's launches in context, inside the replayed sequence. A kernel timed in isolation finds its code and
// weights cached and overlaps with no other launch; at a few microseconds, those effects are most of its cost.
#pragma once

#include <vector>

#include "runtime/executable.h"

namespace tflare {

/// Returns the microseconds per run, with many runs in flight.
double time_stream(Executable& executable);

/// If `target` has a device clock, instruments each launch to store the time at which the preceding launches ended.
Plan add_timestamps(Plan plan, const Target& target);

/// Returns the microseconds that each launch adds to the preceding ones, for a Plan from `add_timestamps`. Accurate to
/// about 0.02 us with a device clock, and to about 1 us without. Leaves the outputs undefined.
std::vector<double> time_launches(Executable& executable);

}  // namespace tflare
