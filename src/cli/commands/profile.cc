#include <algorithm>
#include <filesystem>

#include "cli/formats/output_file.h"
#include "cli/inputs.h"
#include "cli/report/profile_report.h"
#include "tune/timing.h"

namespace tflare::cli {
namespace {

class Profile : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    input_flags_.declare(flags);
    flags.push_back(
        {"--trace", &trace_path_, "Also write the timeline to this JSON file, for Perfetto", Flag::kWritten});
    flags.push_back({"--html", &html_path_, "Also write a page with the timeline and each kernel's ops and source",
                     Flag::kWritten});
  }

  void execute() override {
    const Model model = model_flags_.load();
    const std::vector<Tensor> inputs = input_flags_.load(model, model_flags_, Missing::kRandom);
    const OpenDevice device = model_flags_.open_selected_device();
    const Target& target = device.device->get_target();
    std::optional<Executable> executable;
    std::vector<Kernel> kernels;
    const Tuning tuning = rebuild_plan(model_flags_.create_plan_request(device, get_shapes(inputs)), [&](Plan plan) {
      kernels = plan.kernels;
      executable.emplace(device.device, add_timestamps(std::move(plan), target));
    });
    for (size_t i = 0; i < inputs.size(); ++i)
      std::ranges::copy(inputs[i].bytes(), executable->get_pinned_input(i).begin());
    executable->get_queue().submit(executable->get_host_recording());
    executable->get_queue().wait();
    const ProfileReport report{.model = std::filesystem::path(model_flags_.path).filename(),
                               .subgraph = model.data()->view.subgraphs[model_flags_.get_subgraph()],
                               .device = device,
                               .precision = model_flags_.options.precision,
                               .tuning = tuning,
                               .plan = executable->get_plan(),
                               .kernels = std::move(kernels),
                               .stream_us = time_stream(*executable),
                               .launch_us = time_launches(*executable)};
    print_profile_table(report);
    if (!trace_path_.empty()) write_file(trace_path_, format_trace_json(report));
    if (!html_path_.empty()) write_file(html_path_, format_profile_page(report));
  }

  ModelFlags model_flags_;
  InputFlags input_flags_;
  std::string trace_path_;
  std::string html_path_;
};

}  // namespace

std::unique_ptr<Subcommand> make_profile() { return std::make_unique<Profile>(); }

}  // namespace tflare::cli
