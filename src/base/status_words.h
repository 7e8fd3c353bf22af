// Layout of the status buffer, through which kernels report failures to the host.
//
// It is an array of 32-bit words, all zero while no failure has occurred. Kernels only ever store non-zero words, so
// they need no atomics, and a failure stays visible over later runs until the host clears the buffer.
#pragma once

#include <cstdint>

namespace tflare {

/// Set when a finite value is too large for the fp16 that it is converted to.
constexpr int kOverflowStatusWord = 0;
/// Set when any assertion fails.
constexpr int kAssertionStatusWord = 1;
/// From here on, one word for each assertion: its offending value XOR kAssertionValueMask.
constexpr int kFirstAssertionStatusWord = 2;
constexpr uint32_t kAssertionValueMask = 0x80000000;

}  // namespace tflare
