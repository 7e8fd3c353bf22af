#include "cli/report/profile_report.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "base/text.h"
#include "cli/subcommand.h"
#include "session/settings.h"

namespace tflare::cli {
namespace {

constexpr size_t kMaxListedOps = 6;

double estimate_peak_gflops(const Target& target, Precision precision) {
  const bool uses_mma = precision == Precision::kFp16 && target.find_mma_atom(DataType::kF16) != nullptr;
  const double per_cycle = uses_mma ? target.cost.mma_fp16_flops_per_cycle : target.cost.simt_flops_per_cycle;
  return per_cycle * target.cost.compute_units * target.cost.clock_ghz;
}

}  // namespace

std::string ProfileReport::format_summary() const {
  return format("{} kernels add up to {:.1f} us; one run takes {:.1f} us on {}, through {} in {}{}", launch_us.size(),
                std::reduce(launch_us.begin(), launch_us.end()), stream_us, device.entry.name, device.entry.backend,
                get_name(precision), tuning == Tuning::kNone ? "" : ", as tuned");
}

void print_profile_table(const ProfileReport& report) {
  const Target& target = report.device.device->get_target();
  const double peak_gflops = estimate_peak_gflops(target, report.precision);
  print_line("{:>4} {:>8} {:>9} {:>9} {:>7} {:>9} {:>8}  {}", "", "us", "predicted", "KB", "memory", "MFLOP", "compute",
             "schedule: ops");
  for (size_t i = 0; i < report.launch_us.size(); ++i) {
    const Launch& launch = report.plan.launches[i];
    const auto format_utilization = [&](int64_t amount, double per_ns) {
      const double max_amount = per_ns * report.launch_us[i] * 1e3;
      return max_amount > 0 ? format("{:.0f}%", 100 * static_cast<double>(amount) / max_amount) : "-";
    };
    std::vector<std::string> ops = launch.ops;
    if (ops.size() > kMaxListedOps) {
      ops.resize(kMaxListedOps);
      ops.back() = format("{} more", launch.ops.size() - kMaxListedOps + 1);
    }
    print_line("{:>4} {:>8.2f} {:>9.2f} {:>9.1f} {:>7} {:>9.2f} {:>8}  {}: {}", i, report.launch_us[i],
               launch.estimated_us, static_cast<double>(launch.bytes) / 1e3,
               format_utilization(launch.bytes, target.cost.bandwidth), static_cast<double>(launch.flops) / 1e6,
               format_utilization(launch.flops, peak_gflops), launch.schedule, join(ops));
  }
  print_line("{}", report.format_summary());
  print_line("The percentages are of {:.0f} GB/s and of about {:.0f} GFLOP/s.", target.cost.bandwidth, peak_gflops);
}

std::string format_trace_json(const ProfileReport& report) {
  using nlohmann::json;
  json events = json::array();
  events.push_back({{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"args", {{"name", report.device.entry.name}}}});
  double start_us = 0;
  for (size_t i = 0; i < report.launch_us.size(); ++i) {
    const Launch& launch = report.plan.launches[i];
    const json arguments = {{"schedule", launch.schedule}, {"bytes", launch.bytes}, {"flops", launch.flops}};
    events.push_back({{"name", join(launch.ops)},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start_us},
                      {"dur", report.launch_us[i]},
                      {"args", arguments}});
    start_us += report.launch_us[i];
  }
  return json{{"traceEvents", events}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tflare::cli
