#include "generate/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tflare {
namespace {

/// Ties go to the lower id, as in an argmax.
constexpr auto kIsMoreLikely = [](const auto& a, const auto& b) {
  return a.score != b.score ? a.score > b.score : a.id < b.id;
};

}  // namespace

Sampler::Sampler(const Sampling& sampling, std::vector<int32_t> suppressed_ids)
    : sampling_(sampling), suppressed_ids_(std::move(suppressed_ids)), random_(sampling.seed) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    fail(ErrorKind::kInvalidArgument, "temperature is {}; expected a finite number of at least 0",
         sampling.temperature);
  if (sampling.top_k < 0) fail(ErrorKind::kInvalidArgument, "top_k is {}; expected at least 0", sampling.top_k);
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1)
    fail(ErrorKind::kInvalidArgument, "top_p is {}; expected 0 to 1", sampling.top_p);
}

int32_t Sampler::sample(std::span<const float> logits) {
  candidates_.resize(logits.size());
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (std::isnan(logits[id]) || logits[id] == INFINITY)
      fail(ErrorKind::kInvalidModel, "the logit of token {} is {}", id, logits[id]);
    candidates_[id] = {logits[id], id};
  }
  for (const int32_t id : suppressed_ids_) {
    if (id >= 0 && id < std::ssize(logits)) candidates_[id].score = -INFINITY;
  }
  const auto best = std::ranges::min_element(candidates_, kIsMoreLikely);
  if (best == candidates_.end() || best->score == -INFINITY)
    fail(ErrorKind::kInvalidModel, "no token has a finite logit");
  const int32_t best_id = best->id;
  if (sampling_.temperature == 0) return best_id;

  keep_top_k();
  convert_to_probabilities();
  keep_top_p();
  double remaining = std::ldexp(static_cast<double>(random_() >> 11), -53) * sum_scores();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.score;
    if (remaining < 0) return candidate.id;
  }
  return best_id;
}

void Sampler::keep_top_k() {
  if (sampling_.top_k == 0 || sampling_.top_k >= std::ssize(candidates_)) return;
  std::ranges::partial_sort(candidates_, candidates_.begin() + sampling_.top_k, kIsMoreLikely);
  candidates_.resize(sampling_.top_k);
}

void Sampler::convert_to_probabilities() {
  const float max_logit = std::ranges::min_element(candidates_, kIsMoreLikely)->score;
  for (Candidate& candidate : candidates_)
    candidate.score = std::exp((candidate.score - max_logit) / sampling_.temperature);
}

void Sampler::keep_top_p() {
  if (sampling_.top_p == 1) return;
  const double total = sum_scores();
  // Candidates below this add up to less than what is dropped, so they need no sorting. The best one's score is 1.
  const double negligible = std::min((1 - sampling_.top_p) * total / static_cast<double>(candidates_.size()), 1.0);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.score < negligible; });
  std::ranges::sort(candidates_, kIsMoreLikely);
  size_t count = 0;
  for (double sum = 0; count < candidates_.size() && (count == 0 || sum < sampling_.top_p * total); ++count)
    sum += candidates_[count].score;
  candidates_.resize(count);
}

double Sampler::sum_scores() const {
  double sum = 0;
  for (const Candidate& candidate : candidates_) sum += candidate.score;
  return sum;
}

}  // namespace tflare
