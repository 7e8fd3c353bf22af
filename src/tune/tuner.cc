#include "tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "compile/assemble.h"
#include "expr/evaluate.h"
#include "graph/interpret.h"
#include "tune/timing.h"

namespace tflare {
namespace {

/// The number of candidates of each fusion group that may be measured.
constexpr size_t kMaxCandidatesPerGroup = 24;
/// While exploring, the cost of an unmeasured candidate is its estimate times a random factor in this range.
constexpr double kMinExplorationFactor = 0.6;
constexpr double kMaxExplorationFactor = 1.2;
/// The final rounds prefer measured candidates: they multiply the estimates of the others by kUnmeasuredPenalty.
constexpr int kExploitationRounds = 2;
constexpr double kUnmeasuredPenalty = 1.5;

/// The relative perturbation of the inputs that measures an output's sensitivity: a few rounding errors.
constexpr float kFp16InputJitter = 4e-3F;
constexpr float kFp32InputJitter = 1e-6F;
/// An output's tolerance is its sensitivity times this margin, clamped to [minimum, kMaxToleranceFactor * minimum].
constexpr double kSensitivityMargin = 3;
constexpr double kMaxToleranceFactor = 10;
constexpr double kMinFp32Tolerance = 1e-4;
/// For fp16 mode and for integer outputs.
constexpr double kMinLowPrecisionTolerance = 3e-2;

/// Equal for the same schedule of equal layers, so that one measurement serves them all.
Hash compute_measurement_key(const Candidate& candidate) {
  const Footprint& footprint = candidate.footprint;
  const std::array<double, 6> features{candidate.features.serial_instructions,
                                       candidate.features.issued_instructions,
                                       candidate.microseconds,
                                       static_cast<double>(footprint.group_count),
                                       static_cast<double>(footprint.shared_bytes),
                                       static_cast<double>(footprint.unique_bytes)};
  return hash_bytes(features.data(), sizeof features);
}

Hash compute_candidate_id(const Candidate& candidate) {
  return hash_text(std::to_string(candidate.schedule.first_node) + to_string(candidate.schedule));
}

/// Returns the same inputs on every call, with each float scaled by its own factor of up to 1 + `jitter`.
std::vector<Bytes> make_random_inputs(const Graph& graph, float jitter = 0) {
  std::mt19937 generator(1);
  std::vector<Bytes> inputs;
  for (const TensorId id : graph.inputs) {
    const TensorInfo& info = graph[id];
    std::vector<std::byte> bytes(get_byte_size(info.element, info.shape));
    for (int64_t i = 0; i < count_elements(info.shape); ++i) {
      const auto sample = static_cast<int>(generator() % 100);
      store_element(info.element, bytes.data(), i,
                    is_float(info.element)            ? float_to_scalar(static_cast<float>(sample + 1) / 100 *
                                                                        (1 + jitter * static_cast<float>(i % 7) / 6))
                    : info.element == DataType::kBool ? sample % 2
                                                      : sample);
    }
    inputs.push_back(Bytes::from_vector(std::move(bytes)));
  }
  return inputs;
}

/// The untuned Plan's outputs. Other schedules must match them, within a tolerance for the summation order.
class ReferenceOutputs {
 public:
  ReferenceOutputs(const Compilation& compilation, Executable& untuned)
      : graph_(compilation.context().graph), inputs_(make_random_inputs(graph_)), outputs_(untuned.run(inputs_)) {
    // On random inputs, an output such as a near-zero mask can change greatly when the inputs change by a few ULP.
    const bool is_fp16 = compilation.options().precision == Precision::kFp16;
    const std::vector<Bytes> perturbed =
        untuned.run(make_random_inputs(graph_, is_fp16 ? kFp16InputJitter : kFp32InputJitter));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorInfo& info = graph_[graph_.outputs[i]];
      const double min_tolerance = is_fp16 || !is_float(info.element) ? kMinLowPrecisionTolerance : kMinFp32Tolerance;
      tolerances_.push_back(std::clamp(kSensitivityMargin * compute_relative_error(info, perturbed[i], outputs_[i]),
                                       min_tolerance, kMaxToleranceFactor * min_tolerance));
    }
  }

  bool matches(Executable& executable) const {
    const std::vector<Bytes> actual = executable.run(inputs_);
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!(compute_relative_error(graph_[graph_.outputs[i]], actual[i], outputs_[i]) <= tolerances_[i])) return false;
    }
    return true;
  }

 private:
  const Graph& graph_;
  std::vector<Bytes> inputs_;
  std::vector<Bytes> outputs_;
  std::vector<double> tolerances_;
};

}  // namespace

Plan tune(const Compilation& compilation, const std::shared_ptr<Device>& device, int rounds,
          const std::function<void(const TuningRound&)>& report) {
  const CandidateTable candidates = compilation.build_candidate_table(kMaxCandidatesPerGroup);
  std::optional<ReferenceOutputs> reference;
  std::map<Hash, std::pair<double, int>> measurements;
  std::vector<HorizontalFusion> best_launches;
  // The ratio of measured to estimated time. It is far from 1 on devices unlike the one the cost model was fitted to.
  double scale = 1;

  TuningRound round{.rounds = rounds};
  for (; round.index < rounds; ++round.index) {
    const bool is_exploring = round.index > 0 && round.index + kExploitationRounds < rounds;
    const std::vector<Candidate> selected = choose_fusion_boundaries(candidates, [&](const Candidate& candidate) {
      const Hash key = compute_measurement_key(candidate);
      if (const auto found = measurements.find(key); found != measurements.end())
        return found->second.first / found->second.second;
      const std::array<uint64_t, 2> seed{key.low, static_cast<uint64_t>(round.index)};
      const double random_fraction = static_cast<double>(hash_bytes(seed.data(), sizeof seed).low % 1024) / 1024;
      const double factor = is_exploring      ? std::lerp(kMinExplorationFactor, kMaxExplorationFactor, random_fraction)
                            : round.index > 0 ? kUnmeasuredPenalty
                                              : 1;
      return candidate.microseconds * scale * factor;
    });
    round.launches = compilation.group_into_launches(selected);
    Executable executable(device,
                          add_timestamps(assemble(compilation.context(), round.launches), device->get_target()));
    if (!reference) reference.emplace(compilation, executable);
    round.outputs_match = reference->matches(executable) || round.index == 0;
    round.stream_us = time_stream(executable);
    round.launch_us = time_launches(executable);

    double estimated = 0;
    for (size_t i = 0; i < round.launches.size(); ++i) {
      // A horizontally fused launch takes as long as its slowest member, which is listed first.
      const Candidate& member = round.launches[i][0];
      estimated += member.microseconds;
      if (!round.outputs_match) continue;
      auto& [sum, count] = measurements[compute_measurement_key(member)];
      sum += round.launch_us[i];
      ++count;
    }
    if (round.index == 0) std::tie(round.untuned_us, scale) = std::pair(round.stream_us, round.stream_us / estimated);
    if (round.index == 0 || (round.outputs_match && round.stream_us < round.best_us)) {
      round.best_us = round.stream_us;
      best_launches = round.launches;
      round.best_choices.resize(selected.size());
      std::ranges::transform(selected, round.best_choices.begin(), compute_candidate_id);
    }
    if (report) report(round);
  }
  return assemble(compilation.context(), best_launches);
}

Plan replay_tuning(const Compilation& compilation, const std::vector<Hash>& choices) {
  const std::set<Hash> requested(choices.begin(), choices.end());
  const std::vector<Candidate> selected = choose_fusion_boundaries(
      compilation.build_candidate_table(kMaxCandidatesPerGroup), [&](const Candidate& candidate) {
        return requested.contains(compute_candidate_id(candidate)) ? 0 : candidate.microseconds;
      });
  return assemble(compilation.context(), compilation.group_into_launches(selected));
}

}  // namespace tflare
