#pragma once

#include <memory>

#include "runtime/device.h"

namespace tflare {

/// A Device that interprets Kernels on the CPU, for any Target. Whatever a GPU could get wrong is a kInternal error
/// from Queue::submit that says where: accesses out of bounds or misaligned, reads of global memory that nothing wrote,
/// races within and between work groups, divergent barriers and subgroup statements, copies or earlier launches that
/// were not awaited, and variables outside their ranges. Shared memory that nothing wrote reads as all ones, a NaN.
std::shared_ptr<Device> make_emulator(Target target);

}  // namespace tflare
