#pragma once

#include <random>
#include <span>
#include <vector>

#include "tflare/language_model.h"

namespace tflare {

/// Chooses tokens from logits, on the host. A seed gives the same draws with every standard library.
class Sampler {
 public:
  /// Throws kInvalidArgument for a field outside its range. `suppressed_ids` are never chosen.
  Sampler(const Sampling& sampling, std::vector<int32_t> suppressed_ids);

  /// Throws kInvalidModel if a logit is NaN or +infinity, or if no token is possible.
  int32_t sample(std::span<const float> logits);

 private:
  struct Candidate {
    /// A logit, and later an unnormalized probability.
    float score;
    int32_t id;
  };

  void keep_top_k();
  void convert_to_probabilities();
  void keep_top_p();
  double sum_scores() const;

  Sampling sampling_;
  std::vector<int32_t> suppressed_ids_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace tflare
