// Detects data races by recording the last writer and reader of each memory cell.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace tflare::emulator {

/// Time within a launch. A new epoch begins with each work group, and at each barrier.
struct Clock {
  uint32_t epoch = 0;
  uint32_t group_start = 0;
};

/// Each access returns a description of its race, or null.
class RaceDetector {
 public:
  /// Watches the bytes [begin, end), in pieces of 2^`shift` bytes that no access divides.
  RaceDetector(int64_t begin, int64_t end, int shift)
      : first_(begin >> shift), shift_(shift), cells_(((end - 1) >> shift) + 1 - first_) {}

  void clear() { cells_.assign(cells_.size(), {}); }

  const char* read(int64_t offset, int bytes, uint16_t thread, Clock now) {
    return check_cells(offset, bytes, [&](Cell& cell) -> const char* {
      if (cell.written == now.epoch && cell.writer != thread) return "reads what another thread wrote, with no barrier";
      if (cell.written == kInFlight) return "reads a copy that was not awaited";
      if (is_from_earlier_group(cell.written, now)) return "reads what another work group wrote";
      if (is_from_earlier_group(cell.read, now)) return nullptr;
      cell.reader = cell.read == now.epoch && cell.reader != thread ? kMultipleThreads : thread;
      cell.read = now.epoch;
      return nullptr;
    });
  }

  /// Threads of one group may write the same value at once; `unchanged` means that this write changes no bit.
  const char* write(int64_t offset, int bytes, uint16_t thread, Clock now, bool unchanged) {
    return check_cells(offset, bytes, [&](Cell& cell) -> const char* {
      const bool shared_write = cell.written == now.epoch && cell.writer != thread;
      if (shared_write && !unchanged) return "overwrites what another thread wrote, with no barrier";
      if (cell.read == now.epoch && cell.reader != thread)
        return "overwrites what another thread read, with no barrier";
      if (cell.written == kInFlight) return "overwrites a copy that was not awaited";
      if (is_from_earlier_group(cell.written, now)) return "overwrites what another work group wrote";
      if (is_from_earlier_group(cell.read, now)) return "overwrites what another work group read";
      cell.writer = shared_write ? kMultipleThreads : thread;
      cell.written = now.epoch;
      return nullptr;
    });
  }

  /// Between these two calls nothing may touch the bytes. The first must follow a `write`.
  void start_copy(int64_t offset, int bytes) { set_written(offset, bytes, kInFlight); }
  void finish_copy(int64_t offset, int bytes, Clock now) { set_written(offset, bytes, now.epoch); }

 private:
  static constexpr uint32_t kInFlight = std::numeric_limits<uint32_t>::max();
  static constexpr uint16_t kMultipleThreads = std::numeric_limits<uint16_t>::max();

  /// Epochs of the last accesses, or 0 for never.
  struct Cell {
    uint32_t written = 0;
    uint32_t read = 0;
    uint16_t writer = 0;
    uint16_t reader = 0;
  };

  static bool is_from_earlier_group(uint32_t epoch, Clock now) { return epoch != 0 && epoch < now.group_start; }

  void set_written(int64_t offset, int bytes, uint32_t epoch) {
    check_cells(offset, bytes, [&](Cell& cell) -> const char* {
      cell.written = epoch;
      return nullptr;
    });
  }

  template <typename Check>
  const char* check_cells(int64_t offset, int bytes, const Check& check) {
    const int64_t end = ((offset + bytes) >> shift_) - first_;
    for (int64_t i = (offset >> shift_) - first_; i < end; ++i) {
      if (static_cast<size_t>(i) >= cells_.size()) continue;
      if (const char* message = check(cells_[i])) return message;
    }
    return nullptr;
  }

  int64_t first_;
  int shift_;
  std::vector<Cell> cells_;
};

}  // namespace tflare::emulator
