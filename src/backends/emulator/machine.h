// Runs a launch on the CPU, one work group after another, with all of a group's threads in lockstep.
#pragma once

#include <span>
#include <vector>

#include "backends/emulator/tape.h"
#include "runtime/device.h"

namespace tflare::emulator {

struct Memory final : Buffer {
  explicit Memory(int64_t size) : bytes(size, std::byte{0xff}), written(size) {}

  std::vector<std::byte> bytes;
  /// 1 for each byte that holds a value.
  std::vector<uint8_t> written;
  bool written_by_launch = false;
};

/// `bindings` lie within Memory buffers. Throws kInternal at the first thing that a GPU could get wrong.
void launch(const Kernel& kernel, const Tape& tape, const Target& target, std::span<const BufferRange> bindings);

}  // namespace tflare::emulator
