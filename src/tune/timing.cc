#include "tune/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "ir/traverse.h"

namespace tflare {
namespace {

/// Long enough to make the jitter of one wait negligible.
constexpr double kSampleMicroseconds = 500;
/// The duration of one sample of a whole Plan.
constexpr double kStreamSampleMicroseconds = 8 * kSampleMicroseconds;
constexpr int kSampleCount = 5;
constexpr size_t kMaxClockSamples = 24;
constexpr double kClockBudgetMicroseconds = 30000;
/// A launch is timed after at most this many preceding launches, which keeps the work linear in the launch count.
constexpr int64_t kMaxContextLaunches = 48;
/// With at least this many, the device is the bottleneck, not the host's submissions.
constexpr int64_t kMinContextLaunches = 8;

double time_recording(Queue& queue, Recording& recording, int repeat_count) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeat_count; ++i) queue.submit(recording);
  queue.wait();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / repeat_count;
}

int estimate_repeat_count(Queue& queue, Recording& recording, double microseconds) {
  time_recording(queue, recording, 1);
  return static_cast<int>(std::ceil(microseconds / time_recording(queue, recording, 1)));
}

double compute_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

int64_t get_timestamp_stride(const Target& target) { return target.binding_alignment; }

/// A launch's time is the difference between its timestamp and the next launch's. The first launch runs again to supply
/// the final timestamp.
std::vector<double> time_by_clock(Executable& executable) {
  Queue& queue = executable.get_queue();
  const int64_t count = std::ssize(executable.get_dispatches());
  const int64_t stride = get_timestamp_stride(executable.get_device().get_target());
  std::vector<Command> commands(executable.get_dispatches().begin(), executable.get_dispatches().end());
  command::Dispatch repeated_launch = executable.get_dispatches().front();
  BufferRange timestamps = repeated_launch.bindings.back();
  repeated_launch.bindings.back().offset += count * stride;
  commands.emplace_back(std::move(repeated_launch));
  const std::unique_ptr<Recording> recording = queue.record(commands);

  timestamps.bytes = (count + 1) * stride;
  std::vector<uint32_t> nanoseconds(timestamps.bytes / 4);
  queue.write(timestamps, reinterpret_cast<std::byte*>(nanoseconds.data()));
  std::vector<std::vector<double>> times(count);
  for (double elapsed_us = 0; times[0].size() < kMaxClockSamples && elapsed_us < kClockBudgetMicroseconds;) {
    elapsed_us += 2 * time_recording(queue, *recording, 2);
    queue.read(timestamps, reinterpret_cast<std::byte*>(nanoseconds.data()));
    for (int64_t i = 0; i < count; ++i)
      times[i].push_back(static_cast<int32_t>(nanoseconds[(i + 1) * stride / 4] - nanoseconds[i * stride / 4]) / 1e3);
  }
  // The clock's resolution is coarse, so take the interquartile mean.
  std::vector<double> launch_us;
  for (std::vector<double>& values : times) {
    std::ranges::sort(values);
    const auto middle = std::span(values).subspan(values.size() / 4, values.size() - values.size() / 4 * 2);
    launch_us.push_back(std::reduce(middle.begin(), middle.end()) / static_cast<double>(middle.size()));
  }
  return launch_us;
}

}  // namespace

Plan add_timestamps(Plan plan, const Target& target) {
  if (!target.clock) return plan;
  for (Kernel& kernel : plan.kernels) {
    const int memory = static_cast<int>(kernel.bindings.size());
    kernel.bindings.push_back(Access::kWrite);
    const Expr is_first_thread = equal(Expr::index(kGroupVariable, {0, kernel.groups - 1}), 0) &
                                 equal(Expr::index(kThreadVariable, {0, kernel.threads - 1}), 0);
    const auto add_timestamp = [&](Block& out) {
      const Expr now = Expr::variable(kernel.variables++, DataType::kU32);
      out.push_back({stmt::If{is_first_thread,
                              {{stmt::ReadClock{now}}, {stmt::Store{{memory, 0}, 4, {now}, Expr::boolean(true)}}}}});
    };
    rewrite_statements(kernel.body, [&](Statement statement, Block& out) {
      out.push_back(std::move(statement));
      if (std::holds_alternative<stmt::AwaitLaunches>(out.back().kind)) add_timestamp(out);
    });
    if (target.dependent_launch) continue;
    add_timestamp(kernel.body);
    std::rotate(kernel.body.begin(), kernel.body.end() - 1, kernel.body.end());
  }
  int64_t offset = 0;
  for (Launch& launch : plan.launches) {
    launch.bindings.push_back({Slice::Space::kArena, static_cast<int>(plan.arenas.size()), offset, kBufferPadding});
    offset += get_timestamp_stride(target);
  }
  plan.arenas.push_back(offset + get_timestamp_stride(target));
  return plan;
}

double time_stream(Executable& executable) {
  Recording& recording = executable.get_device_recording();
  const int repeat_count = estimate_repeat_count(executable.get_queue(), recording, kStreamSampleMicroseconds);
  std::vector<double> times(kSampleCount);
  for (double& time : times) time = time_recording(executable.get_queue(), recording, repeat_count);
  return compute_median(times);
}

std::vector<double> time_launches(Executable& executable) {
  if (executable.get_dispatches().empty()) return {};
  if (executable.get_device().get_target().clock) return time_by_clock(executable);
  // Without a device clock, time each prefix of the launches from the host.
  Queue& queue = executable.get_queue();
  const std::vector<command::Dispatch>& dispatches = executable.get_dispatches();
  const int64_t count = std::ssize(dispatches);
  const int64_t context_count = std::clamp<int64_t>(count, kMinContextLaunches, kMaxContextLaunches);
  std::vector<double> launch_us;
  for (int64_t first = 0; first < count; first += kMaxContextLaunches) {
    std::vector<Command> commands;
    for (int64_t i = first - context_count; i < first; ++i) commands.emplace_back(dispatches[floor_mod(i, count)]);
    std::vector<std::unique_ptr<Recording>> prefixes;
    prefixes.push_back(queue.record(commands));
    for (int64_t i = first; i < std::min(first + kMaxContextLaunches, count); ++i) {
      commands.emplace_back(dispatches[i]);
      prefixes.push_back(queue.record(commands));
    }
    const int repeat_count = estimate_repeat_count(queue, *prefixes[0], kSampleMicroseconds);
    std::vector<std::vector<double>> times(prefixes.size());
    for (int round = 0; round <= kSampleCount; ++round) {
      for (size_t i = 0; i < prefixes.size(); ++i) {
        const double time = time_recording(queue, *prefixes[i], round == 0 ? 1 : repeat_count);
        if (round > 0) times[i].push_back(time);
      }
    }
    for (size_t i = 1; i < times.size(); ++i)
      launch_us.push_back(std::max(compute_median(times[i]) - compute_median(times[i - 1]), 0.0));
  }
  return launch_us;
}

}  // namespace tflare
