#include "backends/emulator/machine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>

#include "backends/emulator/mma.h"
#include "backends/emulator/precision.h"
#include "backends/emulator/races.h"
#include "base/error.h"
#include "ir/dump.h"
#include "ir/traverse.h"

namespace tflare::emulator {
namespace {

/// The threads that run a statement, in ascending order.
using Lanes = std::vector<uint16_t>;
using Words = std::array<uint32_t, 4>;

/// A binding, or shared memory.
struct View {
  Memory* memory = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
  /// Null where this launch writes nothing.
  RaceDetector* races = nullptr;
  bool needs_await = false;
};

struct PendingCopy {
  int64_t commit_group = 0;
  int64_t to = 0;
};

struct Thread {
  std::deque<PendingCopy> copies;
  int64_t commit_group_count = 0;
  int64_t iterations = 0;
  bool awaited = false;
};

/// Calls `body` with `bytes` as a constant, so that each size gets its own loop.
template <typename Body>
void dispatch_on_size(int bytes, const Body& body) {
  switch (bytes) {
    case 1: return body(std::integral_constant<int, 1>());
    case 2: return body(std::integral_constant<int, 2>());
    case 4: return body(std::integral_constant<int, 4>());
    case 8: return body(std::integral_constant<int, 8>());
    default: return body(std::integral_constant<int, 16>());
  }
}

/// Runs one cluster at a time, with all its threads in lockstep.
class Machine {
 public:
  Machine(const Kernel& kernel, const Tape& tape, const Target& target, std::span<const BufferRange> bindings)
      : kernel_(kernel),
        tape_(tape),
        target_(target),
        lane_count_(kernel.cluster * kernel.threads),
        values_(static_cast<size_t>(tape.register_count) * lane_count_),
        threads_(lane_count_),
        pending_remote_bytes_(kernel.cluster),
        shared_(int64_t{kernel.cluster} * kernel.shared_bytes) {
    views_.assign(2, {&shared_, 0, std::ssize(shared_.bytes)});
    for (size_t i = 0; i < bindings.size(); ++i) {
      const bool constant = kernel.bindings[i] == Access::kConstant;
      views_.push_back({static_cast<Memory*>(bindings[i].buffer), bindings[i].offset, bindings[i].bytes, nullptr,
                        target.dependent_launch && !constant});
      if (kernel.bindings[i] == Access::kWrite) views_.back().memory->written_by_launch = true;
      if (constant && target.dependent_launch && views_.back().memory->written_by_launch) {
        fail(ErrorKind::kInternal, "binding {} is constant, but launches write its buffer", i);
      }
    }
    create_race_detectors();
  }

  void run() {
    Lanes all(lane_count_);
    std::iota(all.begin(), all.end(), 0);
    for (const int lane : all) get_register(kThreadVariable)[lane] = lane % kernel_.threads;
    run(tape_.setup, all);
    for (group_ = 0; group_ < kernel_.groups; group_ += kernel_.cluster) {
      start_group();
      run(tape_.body, all);
      if (target_.dependent_launch && !std::ranges::all_of(threads_, &Thread::awaited)) {
        fail(ErrorKind::kInternal, "a thread of group {} ends without awaiting earlier launches", group_);
      }
    }
  }

 private:
  Scalar* get_register(int index) { return values_.data() + static_cast<size_t>(index) * lane_count_; }
  View& get_view(int memory) { return views_[memory - kRemoteShared]; }

  /// Gives each written Memory one detector for all its views, as coarse as its narrowest access allows.
  void create_race_detectors() {
    struct Extent {
      int64_t begin = std::numeric_limits<int64_t>::max();
      int64_t end = 0;
      unsigned narrowest = 16;
    };
    std::map<Memory*, Extent> extents;
    for_each_memory_use(kernel_, [&](const MemoryUse& use) {
      const View& used = get_view(use.memory);
      Extent& extent = extents[used.memory];
      extent.narrowest = std::min<unsigned>(extent.narrowest, use.bytes);
      if (!use.writes || (use.memory >= 0 && use.memory == kernel_.status_binding)) return;
      extent.begin = std::min(extent.begin, used.offset);
      extent.end = std::max(extent.end, used.offset + used.bytes);
    });
    for (const auto& [memory, extent] : extents) {
      if (extent.begin >= extent.end) continue;
      detectors_.emplace_back(extent.begin, extent.end, std::countr_zero(extent.narrowest));
      for (View& candidate : views_) {
        if (candidate.memory == memory && candidate.offset < extent.end &&
            extent.begin < candidate.offset + candidate.bytes) {
          candidate.races = &detectors_.back();
        }
      }
    }
    if (kernel_.status_binding >= 0) get_view(kernel_.status_binding).races = nullptr;
  }

  void start_group() {
    clock_.group_start = ++clock_.epoch;
    for (int lane = 0; lane < lane_count_; ++lane) get_register(kGroupVariable)[lane] = group_ + lane / kernel_.threads;
    // Tiles may read padding that was never written, and discard the results. It reads as NaN.
    std::ranges::fill(shared_.bytes, std::byte{0xff});
    if (RaceDetector* races = get_view(kShared).races) races->clear();
    for (Thread& thread : threads_) {
      thread.copies.clear();
      thread.iterations = 0;
      thread.awaited = false;
    }
  }

  [[noreturn]] void report(int thread, std::string_view message) const {
    fail(ErrorKind::kInternal, "thread {} of group {} {}, in `{}`", thread, group_, message, to_string(*current_));
  }

  [[noreturn]] void report(int thread, std::string_view message, const View& accessed, int64_t offset) const {
    const std::string memory_name = accessed.memory == &shared_ ? "shared memory" : "the binding";
    report(thread, format("{} (byte {} of {} in {})", message, offset, accessed.bytes, memory_name));
  }

  void run(const std::vector<Step>& steps, const Lanes& lanes) {
    for (const Step& step : steps) {
      if (step.statement == nullptr) {
        evaluate_on_target(target_, step.expr, get_inputs(step, 0),
                           {get_register(step.outputs[0]), static_cast<size_t>(lane_count_)});
      } else {
        current_ = step.statement;
        std::visit([&](const auto& kind) { this->run(kind, step, lanes); }, step.statement->kind);
      }
    }
  }

  std::span<const Scalar* const> get_inputs(const Step& step, int first_lane) {
    inputs_.clear();
    for (const int input : step.inputs) inputs_.push_back(get_register(input) + first_lane);
    return inputs_;
  }

  template <size_t kMaxCount = 4>
  std::array<Scalar*, kMaxCount> get_registers(std::span<const int> indices, int first_lane = 0) {
    std::array<Scalar*, kMaxCount> result = {};
    std::ranges::transform(indices, result.begin(), [&](int index) { return get_register(index) + first_lane; });
    return result;
  }

  // Values and control.

  void copy_register(int to, int from, const Lanes& lanes) {
    Scalar* out = get_register(to);
    const Scalar* in = get_register(from);
    if (lanes.size() == lane_count_) {
      std::memmove(out, in, lanes.size() * sizeof(Scalar));
    } else {
      for (const int lane : lanes) out[lane] = in[lane];
    }
  }

  void check_declared_range(const Expr& variable, int lane, Scalar value) const {
    const Range range = variable.range();
    if (value < range.low || value > range.high || (value & (variable.alignment() - 1)) != 0) {
      report(lane, format("assigns {} to a variable declared with range [{}, {}] and alignment {}", value, range.low,
                          range.high, variable.alignment()));
    }
  }

  void run(const stmt::Let& s, const Step& step, const Lanes& lanes) {
    if (step.outputs[0] != step.inputs[0]) copy_register(step.outputs[0], step.inputs[0], lanes);
    if (s.variable.type() != DataType::kI32) return;
    const Scalar* value = get_register(step.outputs[0]);
    for (const int lane : lanes) check_declared_range(s.variable, lane, value[lane]);
  }
  void run(const stmt::Declare&, const Step& step, const Lanes& lanes) {
    copy_register(step.outputs[0], step.inputs[0], lanes);
  }
  void run(const stmt::Assign&, const Step& step, const Lanes& lanes) {
    copy_register(step.inputs[0], step.inputs[1], lanes);
  }

  void run(const stmt::For& s, const Step& step, const Lanes& lanes) {
    const Scalar* count = get_register(step.inputs[0]);
    Lanes running = lanes;
    for (Scalar i = 0;; ++i) {
      std::erase_if(running, [&](int lane) { return count[lane] <= i; });
      if (running.empty()) return;
      current_ = step.statement;
      check_declared_range(s.variable, running.front(), i);
      if (target_.max_loop_iterations > 0) count_iteration(running);
      std::fill_n(get_register(step.outputs[0]), lane_count_, i);
      run(step.body, running);
    }
  }

  void count_iteration(const Lanes& lanes) {
    for (const int lane : lanes) {
      if (++threads_[lane].iterations > target_.max_loop_iterations)
        report(lane, format("exceeds max_loop_iterations={}", target_.max_loop_iterations));
    }
  }

  void run(const stmt::If&, const Step& step, const Lanes& lanes) {
    const Scalar* condition = get_register(step.inputs[0]);
    Lanes taken = lanes;
    std::erase_if(taken, [&](int lane) { return condition[lane] == 0; });
    if (!taken.empty()) run(step.body, taken);
  }

  void run(const stmt::Barrier&, const Step&, const Lanes& lanes) {
    if (lanes.size() != lane_count_) report(lanes.front(), "reaches a barrier that other threads skip");
    ++clock_.epoch;
  }

  void run(const stmt::ExpectRemoteStores&, const Step& step, const Lanes& lanes) {
    for (const int lane : lanes) pending_remote_bytes_[lane / kernel_.threads] += get_register(step.inputs[0])[lane];
  }
  void run(const stmt::ClusterBarrier&, const Step&, const Lanes& lanes) {
    if (lanes.size() != lane_count_) report(lanes.front(), "reaches a barrier that other threads skip");
  }
  void run(const stmt::AwaitRemoteStores&, const Step& step, const Lanes& lanes) {
    for (const int lane : lanes) {
      if (const int64_t pending = pending_remote_bytes_[lane / kernel_.threads]; pending != 0)
        report(lane, format("awaits remote stores, but the expected and stored byte counts differ by {}", pending));
    }
    run(stmt::Barrier{}, step, lanes);
  }

  void run(const stmt::ReleaseNextLaunch&, const Step&, const Lanes&) {}
  void run(const stmt::AwaitLaunches&, const Step&, const Lanes& lanes) {
    for (const int lane : lanes) threads_[lane].awaited = true;
  }

  void run(const stmt::ReadClock&, const Step& step, const Lanes&) {
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    std::fill_n(get_register(step.outputs[0]), lane_count_, static_cast<uint32_t>(now.count()));
  }

  // Memory.

  /// Returns the offset within the view's Memory.
  int64_t locate(const View& accessed, int64_t offset, int bytes, int lane) const {
    if (accessed.memory == &shared_) {
      const bool remote = &accessed == &views_.front();
      const int64_t own = remote ? offset % kRemoteSharedStride : offset;
      if (own < 0 || own + bytes > kernel_.shared_bytes) report(lane, "is out of bounds", accessed, offset);
      offset = own + (remote ? offset / kRemoteSharedStride : lane / kernel_.threads) * kernel_.shared_bytes;
    }
    if (offset < 0 || offset + bytes > accessed.bytes) report(lane, "is out of bounds", accessed, offset);
    if ((offset & (bytes - 1)) != 0) report(lane, "is misaligned", accessed, offset);
    if (accessed.needs_await && !threads_[lane].awaited)
      report(lane, "has not awaited earlier launches", accessed, offset);
    return accessed.offset + offset;
  }

  template <int kBytes>
  Words read(const View& from, int64_t offset, int lane) {
    static constexpr std::array<uint8_t, 16> kAllWritten = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const int64_t at = locate(from, offset, kBytes, lane);
    if (from.races != nullptr) {
      if (const char* message = from.races->read(at, kBytes, lane, clock_)) report(lane, message, from, offset);
    }
    if (from.memory != &shared_ && std::memcmp(&from.memory->written[at], kAllWritten.data(), kBytes) != 0) {
      report(lane, "reads what was never written", from, offset);
    }
    Words words = {};
    std::memcpy(words.data(), &from.memory->bytes[at], kBytes);
    return words;
  }

  template <int kBytes>
  void write(const View& to, int64_t offset, const Words& words, int lane) {
    const int64_t at = locate(to, offset, kBytes, lane);
    std::byte* bytes = &to.memory->bytes[at];
    const bool unchanged = std::memcmp(bytes, words.data(), kBytes) == 0;
    const char* message = to.races != nullptr ? to.races->write(at, kBytes, lane, clock_, unchanged) : nullptr;
    if (message != nullptr) report(lane, message, to, offset);
    std::memcpy(bytes, words.data(), kBytes);
    std::memset(&to.memory->written[at], 1, kBytes);
  }

  void run(const stmt::Load& s, const Step& step, const Lanes& lanes) {
    const View& from = get_view(s.from.memory);
    const Scalar* offset = get_register(step.inputs[0]);
    const Scalar* mask = get_register(step.inputs[1]);
    const auto out = get_registers(step.outputs);
    dispatch_on_size(s.bytes, [&](auto size) {
      constexpr int kBytes = decltype(size)::value;
      for (const int lane : lanes) {
        const Words words = mask[lane] != 0 ? this->read<kBytes>(from, offset[lane], lane) : Words{};
        for (int i = 0; i * 4 < kBytes; ++i) out[i][lane] = words[i];
      }
    });
  }

  void run(const stmt::Store& s, const Step& step, const Lanes& lanes) {
    const View& to = get_view(s.to.memory);
    const Scalar* offset = get_register(step.inputs[0]);
    const Scalar* mask = get_register(step.inputs[1]);
    const auto in = get_registers(std::span(step.inputs).subspan(2));
    dispatch_on_size(s.bytes, [&](auto size) {
      constexpr int kBytes = decltype(size)::value;
      for (const int lane : lanes) {
        if (mask[lane] == 0) continue;
        Words words = {};
        for (int i = 0; i * 4 < kBytes; ++i) words[i] = static_cast<uint32_t>(in[i][lane]);
        this->write<kBytes>(to, offset[lane], words, lane);
        if (s.to.memory == kRemoteShared) pending_remote_bytes_[offset[lane] / kRemoteSharedStride] -= kBytes;
      }
    });
  }

  void run(const stmt::CopyAsync& s, const Step& step, const Lanes& lanes) {
    const auto [to, from, mask, unused] = get_registers(step.inputs);
    const View& shared = get_view(kShared);
    for (const int lane : lanes) {
      const Words words = mask[lane] != 0 ? read<sizeof(Words)>(get_view(s.from.memory), from[lane], lane) : Words{};
      write<sizeof(Words)>(shared, to[lane], words, lane);
      const int64_t at = locate(shared, to[lane], sizeof(Words), lane);
      shared.races->start_copy(at, sizeof(Words));
      threads_[lane].copies.push_back({threads_[lane].commit_group_count, at});
    }
  }

  void run(const stmt::CommitCopies&, const Step&, const Lanes& lanes) {
    for (const int lane : lanes) ++threads_[lane].commit_group_count;
  }

  void run(const stmt::AwaitCopies& s, const Step&, const Lanes& lanes) {
    for (const int lane : lanes) {
      std::deque<PendingCopy>& copies = threads_[lane].copies;
      const int64_t finished = threads_[lane].commit_group_count - s.pending;
      for (; !copies.empty() && copies.front().commit_group < finished; copies.pop_front()) {
        get_view(kShared).races->finish_copy(copies.front().to, sizeof(Words), clock_);
      }
    }
  }

  // Subgroups.

  template <typename Body>
  void for_each_subgroup(const Lanes& lanes, const Body& body) const {
    const int size = target_.subgroup_size;
    for (size_t i = 0; i < lanes.size(); i += size) {
      const int first = lanes[i];
      const size_t last = i + size - 1;
      if (first % size != 0 || last >= lanes.size() || lanes[last] != first + size - 1) {
        report(first, "runs without the rest of its subgroup");
      }
      body(first);
    }
  }

  void run(const stmt::Shuffle& s, const Step& step, const Lanes& lanes) {
    Scalar* out = get_register(step.outputs[0]);
    const Scalar* in = get_register(step.inputs[0]);
    for_each_subgroup(lanes, [&](int first) {
      for (int lane = first; lane < first + target_.subgroup_size; ++lane) out[lane] = in[lane ^ s.lane_mask];
    });
  }

  void run(const stmt::LoadMatrices& s, const Step& step, const Lanes& lanes) {
    const Scalar* offset = get_register(step.inputs[0]);
    const View& shared = get_view(kShared);
    for_each_subgroup(lanes, [&](int first) {
      for (int i = 0; i < step.outputs.size(); ++i) {
        std::array<Words, 8> rows;
        for (int row = 0; row < 8; ++row) {
          // Other lanes receive the row, so it counts as read by two of them.
          const int lane = first + 8 * i + row;
          rows[row] = read<sizeof(Words)>(shared, offset[lane], lane);
          read<sizeof(Words)>(shared, offset[lane], lane ^ 1);
        }
        const auto get_element = [&](int row, int column) {
          return (rows[row][column / 2] >> (column % 2 * 16)) & 0xffff;
        };
        Scalar* out = get_register(step.outputs[i]) + first;
        for (int lane = 0; lane < kWarpSize; ++lane) {
          const int g = lane / 4;
          const int t = lane % 4;
          out[lane] = s.transposed ? get_element(2 * t, g) | get_element(2 * t + 1, g) << 16 : rows[g][t];
        }
      }
    });
  }

  void run(const stmt::Mma& s, const Step& step, const Lanes& lanes) {
    for_each_subgroup(lanes, [&](int first) {
      const auto d = get_registers<kMaxFragmentRegisters>(step.outputs, first);
      execute_mma(*s.atom, get_inputs(step, first), std::span(d).first(step.outputs.size()));
    });
  }

  /// Multiplies at once, so a kernel that uses the sums or overwrites an operand too early is not caught here.
  void run(const stmt::Wgmma& s, const Step& step, const Lanes& lanes) {
    for_each_subgroup(lanes, [&](int first) {
      const int leader = first / kWarpgroupSize * kWarpgroupSize;
      if (!std::ranges::binary_search(lanes, leader) || !std::ranges::binary_search(lanes, leader + kWarpgroupSize - 1))
        report(first, "runs without the rest of its warpgroup");
      // The fragments of a Mma: four words of a, two of b, and the sums.
      std::array<std::array<Scalar, kWarpSize>, 6> words = {};
      std::array<const Scalar*, 10> fragments = {};
      const auto fetch = [&](size_t word, int operand, int64_t block, int64_t vector) {
        const stmt::SharedMatrix& matrix = operand == 0 ? s.a : s.b;
        const Scalar* offset = get_register(step.inputs[operand]);
        for (int lane = 0; lane < kWarpSize; ++lane) {
          if (offset[first + lane] != offset[leader])
            report(first + lane, "passes other offsets than the first thread of its warpgroup");
          const int64_t at =
              offset[leader] + block * matrix.block_bytes + vector * matrix.vector_bytes + int64_t{16} * (lane / 4);
          words[word][lane] = read<sizeof(Words)>(get_view(kShared), at, first + lane)[lane % 4];
        }
        fragments[word] = words[word].data();
      };
      for (int word = 0; word < 4; ++word) fetch(word, 0, (first - leader) / kWarpSize * 2 + word % 2, word / 2);
      for (int64_t block = 0; block * 4 < std::ssize(s.d); ++block) {
        for (int vector = 0; vector < 2; ++vector) fetch(4 + vector, 1, block, vector);
        std::ranges::copy(get_registers(std::span(step.inputs).subspan(2 + block * 4, 4), first),
                          fragments.begin() + 6);
        execute_mma(get_quad_atom(DataType::kF16), fragments,
                    get_registers(std::span(step.outputs).subspan(block * 4, 4), first));
      }
    });
  }

  void run(const stmt::AwaitWgmma&, const Step& step, const Lanes& lanes) {
    for (size_t i = 0; i < step.outputs.size(); ++i) copy_register(step.outputs[i], step.inputs[i], lanes);
  }

  const Kernel& kernel_;
  const Tape& tape_;
  const Target& target_;
  /// The threads of a cluster.
  int lane_count_;
  std::vector<Scalar> values_;
  std::vector<const Scalar*> inputs_;
  std::vector<Thread> threads_;
  /// By group: the bytes that its cluster has yet to store to it.
  std::vector<int64_t> pending_remote_bytes_;
  Memory shared_;
  /// kRemoteShared, kShared, then the bindings.
  std::vector<View> views_;
  std::deque<RaceDetector> detectors_;
  Clock clock_;
  int group_ = 0;
  const Statement* current_ = nullptr;
};

}  // namespace

void launch(const Kernel& kernel, const Tape& tape, const Target& target, std::span<const BufferRange> bindings) {
  Machine(kernel, tape, target, bindings).run();
}

}  // namespace tflare::emulator
