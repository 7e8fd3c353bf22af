#pragma once

#include "runtime/device.h"

namespace tflare {

/// One subgroup runs `atom` once, on fragments of up to four registers in its only binding.
Kernel build_mma_probe_kernel(const Target& target, const MmaAtom& atom);

/// Whether `atom` gives the same result on `device` as on the emulator, for drivers that do not specify which lane
/// holds which element.
bool verify_mma_fragment_layout(Device& device, const MmaAtom& atom);

}  // namespace tflare
