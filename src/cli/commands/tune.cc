#include <nlohmann/json.hpp>

#include "cli/formats/output_file.h"
#include "cli/model_flags.h"
#include "tune/tuner.h"

namespace tflare::cli {
namespace {

/// Returns one line of JSON for each launch, with its cost features and its measured time.
std::string format_samples(const TuningRound& round, const Target& target) {
  std::string lines;
  for (size_t i = 0; i < round.launches.size(); ++i) {
    const Candidate& member = round.launches[i][0];
    const CostTerms terms = CostModel(target, member.footprint).compute_terms_us(member.features);
    nlohmann::ordered_json sample = {{"round", round.index},
                                     {"node", member.schedule.first_node},
                                     {"schedule", to_string(member.schedule)},
                                     {"members", round.launches[i].size()},
                                     {"groups", member.footprint.group_count},
                                     {"shared_bytes", member.footprint.shared_bytes},
                                     {"predicted_us", member.microseconds},
                                     {"us", round.launch_us[i]}};
    for (const auto& [term_name, field] : get_cost_term_fields())
      sample["terms"][std::string(term_name)] = terms.*field;
    lines += sample.dump() + '\n';
  }
  return lines;
}

class Tune : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    flags.push_back({"--rounds", &round_count_, "How many whole plans to try (default 24)"});
    flags.push_back({"--samples", &samples_path_, "Write each timed kernel to this file, for bench/fit_cost_model.py",
                     Flag::kWritten});
  }

  void execute() override {
    if (round_count_ < 1 || round_count_ > 10000) reject("--rounds is {}; expected 1 to 10000", round_count_);
    const Model model = model_flags_.load();
    model_flags_.report_dynamic_dimensions();
    model_flags_.options.progress = nullptr;
    const OpenDevice opened = model_flags_.open_selected_device();
    const Target& target = opened.device->get_target();
    std::string samples;
    TuningRound last_round;
    PlanRequest request = model_flags_.create_plan_request(opened, get_shapes(model_flags_.get_input_specs(model)));
    request.tuning_rounds = round_count_;
    request.report = [&](const TuningRound& round) {
      print_note("round {} of {}: {:.1f} us in {} kernels{}", round.index + 1, round.rounds, round.stream_us,
                 round.launches.size(), round.outputs_match ? "" : ", discarded as its outputs differ");
      if (!samples_path_.empty() && round.outputs_match) samples += format_samples(round, target);
      last_round = round;
    };
    const LoadedPlan tuned = load_plan(request);
    print_line("{:.1f} us a run, from {:.1f} us untuned", last_round.best_us, last_round.untuned_us);
    if (!tuned.is_stored)
      print_note("the result is not saved, as the cache is off, full or read-only (see `tflare cache`)");
    if (!samples_path_.empty()) write_file(samples_path_, samples);
  }

  ModelFlags model_flags_;
  int round_count_ = 24;
  std::string samples_path_;
};

}  // namespace

std::unique_ptr<Subcommand> make_tune() { return std::make_unique<Tune>(); }

}  // namespace tflare::cli
