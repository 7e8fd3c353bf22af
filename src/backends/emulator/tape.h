// A Kernel made ready to interpret. Each value has a register with one lane for each thread; each distinct
// subexpression is one step, placed in the outermost block in which its variables exist.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace tflare::emulator {

struct Step {
  /// What to run, or null to evaluate `expr`'s own op.
  const Statement* statement = nullptr;
  Expr expr;
  /// Register indices, in the order of the expression's arguments or of the statement's StatementInfo.
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<Step> body;
};

struct Tape {
  /// What is the same in every work group.
  std::vector<Step> setup;
  std::vector<Step> body;
  /// The first registers are those of kGroupVariable and kThreadVariable.
  int register_count = kFirstLocal;
};

/// The Tape points into `kernel`, which must be verified.
Tape make_tape(const Kernel& kernel);

}  // namespace tflare::emulator
