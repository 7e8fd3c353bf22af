#include <algorithm>
#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>

#include "api/runner_data.h"
#include "cli/formats/npy.h"
#include "cli/inputs.h"
#include "session/settings.h"
#include "tflare/generator.h"

namespace tflare::cli {
namespace {

template <typename Work>
double measure_us(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// Repeats `work` for about `budget_us`, at least once. The median excludes the warm-up runs.
double measure_median_us(double budget_us, const std::function<void()>& work) {
  std::vector<double> times;
  for (double elapsed_us = 0; times.empty() || elapsed_us < budget_us; elapsed_us += times.back())
    times.push_back(measure_us(work));
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

struct Timings {
  double stream_us = 0;
  double latency_us = 0;
  double host_us = 0;
  double pinned_us = 0;
};

/// Times runs on `inputs`, of which the Runner holds a copy. `outputs` receives the results of the last timed run.
Timings measure_runs(Runner& runner, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                     double seconds) {
  constexpr double kBatchCount = 7;
  constexpr double kMaxInFlight = 200;
  const double budget_us = seconds * 1e6 / 4;
  std::vector<const void*> input_pointers;
  std::vector<void*> output_pointers;
  for (const Tensor& input : inputs) input_pointers.push_back(input.bytes().data());
  for (const Tensor& output : outputs) output_pointers.push_back(output.bytes().data());

  Timings timings;
  timings.pinned_us = measure_median_us(budget_us, [&] { runner.run(); });
  timings.host_us = measure_median_us(budget_us, [&] { runner.run(input_pointers, output_pointers); });
  if (runner.data().instance->has_host_loop()) {  // The host drives the loop, so runs cannot be queued.
    timings.stream_us = timings.latency_us = timings.pinned_us;
    return timings;
  }

  Executable& executable = runner.data().instance->executable();
  Queue& queue = executable.get_queue();
  Recording& recording = executable.get_device_recording();
  const auto launch = [&](int count) {
    for (int i = 0; i < count; ++i) queue.submit(recording);
    queue.wait();
  };
  const auto get_output_range = [&](size_t i) {
    return executable.get_range({Slice::Space::kOutput, static_cast<int>(i), 0, std::ssize(outputs[i].bytes())});
  };
  timings.latency_us = measure_median_us(budget_us, [&] { launch(1); });

  // Poison the outputs, so that correct values can only come from the queued runs.
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::ranges::fill(outputs[i].bytes(), std::byte{0xff});
    if (!outputs[i].bytes().empty()) queue.write(get_output_range(i), outputs[i].bytes().data());
  }
  const int in_flight = static_cast<int>(std::clamp(budget_us / kBatchCount / timings.latency_us, 1.0, kMaxInFlight));
  timings.stream_us = measure_median_us(budget_us, [&] { launch(in_flight); }) / in_flight;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].bytes().empty()) queue.read(get_output_range(i), outputs[i].bytes().data());
  }
  return timings;
}

double round_to_hundredths(double value) { return std::round(value * 100) / 100; }

/// Times a prompt of `prefill_count` tokens up to its first sampled token, and then `decode_count` more. Either may be
/// 0.
nlohmann::ordered_json measure_generation(Generator& generator, int prefill_count, int decode_count, double seconds) {
  std::vector<int32_t> prompt(std::max(prefill_count, 1), 1);
  if (const int64_t length = std::ssize(prompt) + 1 + decode_count; length > generator.context_length())
    reject("--prefill and --decode need {} tokens, but the model's context length is {}", length,
           generator.context_length());
  const auto prefill = [&] {
    generator.set_tokens({});
    generator.set_tokens(prompt);
    generator.generate_token();
  };
  const auto decode = [&] {
    generator.set_tokens(generator.tokens().first(prompt.size() + 1));
    for (int i = 0; i < decode_count; ++i) generator.generate_token();
  };
  nlohmann::ordered_json report = {{"first_token_ms", round_to_hundredths(measure_us(prefill) / 1000)}};
  const double budget_us = seconds * 1e6 / 2;
  if (prefill_count > 0)
    report["prefill_tokens_per_s"] = round_to_hundredths(1e6 * prefill_count / measure_median_us(budget_us, prefill));
  if (decode_count > 0)
    report["decode_tokens_per_s"] = round_to_hundredths(1e6 * decode_count / measure_median_us(budget_us, decode));
  return report;
}

class Bench : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    input_flags_.declare(flags);
    flags.push_back(
        {"--output", &output_path_, "Store the outputs of the timed runs in this .npz file", Flag::kWritten});
    flags.push_back({"--seconds", &seconds_, "About how long to spend timing (default 2)"});
    flags.push_back({"--prefill", &prefill_count_, "For a language model: time a prompt of this many tokens"});
    flags.push_back({"--decode", &decode_count_, "For a language model: time generating this many tokens"});
    flags.push_back({"--json", &json_, "Print one JSON object"});
  }

  void execute() override {
    if (!(seconds_ >= 0 && seconds_ <= 1e6)) reject("--seconds is {}; expected 0 to 1000000", seconds_);
    if (prefill_count_ != 0 || decode_count_ != 0) return time_language_model();
    std::optional<Model> model;
    std::optional<Runner> runner;
    OpenDevice device;
    double load_us = measure_us([&] { model = model_flags_.load(); });
    const std::vector<Tensor> inputs = input_flags_.load(*model, model_flags_, Missing::kRandom);
    const double context_us = measure_us([&] { device = model_flags_.open_selected_device(); });
    load_us += measure_us([&] { runner = model_flags_.create_runner(*model, inputs); });

    // Some drivers finish compiling only in the first run, and an fp16 overflow replaces the plan there.
    input_flags_.run_with_valid_indices(*runner, inputs);
    std::vector<Tensor> outputs;
    for (const Tensor& output : runner->outputs()) outputs.emplace_back(output.spec());
    const Timings timings = measure_runs(*runner, inputs, outputs, seconds_);
    if (!output_path_.empty()) write_npz(output_path_, outputs);

    const Executable& executable = runner->data().instance->executable();
    const nlohmann::ordered_json report = {{"device", device.entry.name},
                                           {"backend", device.entry.backend},
                                           {"precision", get_name(model_flags_.options.precision)},
                                           {"stream_us", round_to_hundredths(timings.stream_us)},
                                           {"latency_us", round_to_hundredths(timings.latency_us)},
                                           {"host_us", round_to_hundredths(timings.host_us)},
                                           {"pinned_us", round_to_hundredths(timings.pinned_us)},
                                           {"context_ms", round_to_hundredths(context_us / 1000)},
                                           {"load_ms", round_to_hundredths(load_us / 1000)},
                                           {"loaded_from", get_name(runner->data().instance->origin())},
                                           {"tuning", get_name(runner->data().instance->tuning())},
                                           {"kernels", executable.get_plan().launches.size()},
                                           {"intermediate_bytes", executable.get_intermediate_bytes()}};
    print_report(report);
  }

  void time_language_model() {
    constexpr int kMaxTokenCount = 1 << 24;
    if (std::min(prefill_count_, decode_count_) < 0 || std::max(prefill_count_, decode_count_) > kMaxTokenCount)
      reject("--prefill is {} and --decode is {}; expected 0 to {}", prefill_count_, decode_count_, kMaxTokenCount);
    if (!output_path_.empty()) reject("--output does not apply with --prefill or --decode");
    const LanguageModel model = model_flags_.load_language_model();
    const OpenDevice device = model_flags_.open_selected_device();
    Generator generator(model, model_flags_.options);
    generator.set_sampling({});
    nlohmann::ordered_json report = {{"device", device.entry.name},
                                     {"backend", device.entry.backend},
                                     {"precision", get_name(model_flags_.options.precision)}};
    report.update(measure_generation(generator, prefill_count_, decode_count_, seconds_));
    print_report(report);
  }

  void print_report(const nlohmann::ordered_json& report) const {
    if (json_) return print_line("{}", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    for (const auto& [key, value] : report.items()) {
      print_line("{:<18} {}", key, value.is_string() ? value.get<std::string>() : value.dump());
    }
  }

  ModelFlags model_flags_;
  InputFlags input_flags_;
  std::string output_path_;
  double seconds_ = 2;
  int prefill_count_ = 0;
  int decode_count_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> make_bench() { return std::make_unique<Bench>(); }

}  // namespace tflare::cli
