// A model's profile, and its output formats.
#pragma once

#include <string>
#include <vector>

#include "backends/registry.h"
#include "plan/plan.h"
#include "tflare/options.h"
#include "tflite/reader/model.h"

namespace tflare::cli {

struct ProfileReport {
  /// The model's file name.
  std::string model;
  const tflite::Subgraph& subgraph;
  const OpenDevice& device;
  Precision precision;
  Tuning tuning;
  const Plan& plan;
  /// The plan's kernels, without timing instrumentation.
  std::vector<Kernel> kernels;
  double stream_us = 0;
  /// The incremental time of each launch.
  std::vector<double> launch_us;

  /// "41 kernels add up to 52.0 us; one run takes 50.1 us on ..."
  std::string format_summary() const;
};

void print_profile_table(const ProfileReport& report);

/// Returns the launches back to back, in the Trace Event format.
std::string format_trace_json(const ProfileReport& report);

/// Returns one HTML page that loads nothing and runs no script.
std::string format_profile_page(const ProfileReport& report);

}  // namespace tflare::cli
