#pragma once

#include <span>

#include "expr/expr.h"
#include "target/mma_atom.h"

namespace tflare::emulator {

/// Executes one atom for one subgroup. Each pointer leads to the lanes of one register: `inputs` has A, B and C.
void execute_mma(const MmaAtom& atom, std::span<const Scalar* const> inputs, std::span<Scalar* const> d);

}  // namespace tflare::emulator
