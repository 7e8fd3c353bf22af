#pragma once

#include <cstdint>
#include <vector>

namespace tflare {

/// How a tensor's elements are stored. A bool takes one byte; kI4 packs two to a byte, low bits first.
enum class DataType : uint8_t { kBool, kI4, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kF16, kF32 };

/// Extents, outermost axis first. A scalar has none.
using Shape = std::vector<int64_t>;

enum class Precision : uint8_t {
  kFp32,  ///< As accurate as the CPU.
  kFp16,  ///< Stores weights and activations in fp16; sums and statistics stay in fp32.
};

/// How quantized ops rescale their integers. The modes can differ by one quantization step in one op, and by several
/// over a model.
enum class Rounding : uint8_t {
  kFloat,  ///< In float32, as XNNPACK does.
  kFixed,  ///< In fixed point, as TFLite's own kernels do.
};

}  // namespace tflare
