// Assembles PTX to machine code with the JIT compiler in NVIDIA's driver. Thread-safe.
#pragma once

#include <string>

#include "backends/cuda/context.h"
#include "base/bytes.h"

namespace tflare::cuda {

/// Returns a cubin for the context's device. Throws kDevice.
Bytes assemble(const Context& context, const std::string& ptx);

/// Assembles for a back end that has no CUDA context. It holds one, and so some device memory, for its lifetime.
class Assembler {
 public:
  /// Throws kDevice unless CUDA has a device on `pci_bus`.
  explicit Assembler(int pci_bus);

  Bytes operator()(const std::string& ptx) const { return assemble(context_, ptx); }

 private:
  Api api_;
  Context context_;
};

}  // namespace tflare::cuda
