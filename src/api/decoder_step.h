// One prefill or decode signature of a language model, and the conventions of its inputs.
#pragma once

#include <map>
#include <optional>

#include "tflare/language_model.h"
#include "tflare/runner.h"

namespace tflare {

/// Returns a tie for each KV cache of the signature. A cache is an input and an output of the same name.
std::vector<StateTie> find_cache_ties(const Model& model, const std::string& signature);

/// Computes an input of the decoder from token ids, with a model of its own.
class Embedder {
 public:
  Embedder(const Model& model, const Options& options);

  /// Fills `embeddings` with one row for each id.
  void embed(std::span<const int32_t> ids, const Tensor& embeddings);

 private:
  /// By the number of ids that each signature takes.
  std::map<int64_t, Runner> runners_;
};

/// By the name of the decoder's input that each computes.
using Embedders = std::map<std::string, Embedder>;
Embedders open_embedders(const LanguageModel& model, const Options& options);

class DecoderStep {
 public:
  /// `inputs` are those of the runner's signature, without the caches. Throws kUnsupported for an unknown one.
  DecoderStep(Runner runner, const std::string& signature, const std::vector<TensorSpec>& inputs,
              const Embedders& embedders);

  int get_token_count() const { return token_count_; }
  int get_cache_length() const { return cache_length_; }
  Runner& get_runner() { return runner_; }

  /// Writes the cache from position `start` on. Fewer `ids` than the step takes are padded, and the padding's entries
  /// of the cache are meaningless.
  void run(std::span<const int32_t> ids, int start, Embedders& embedders);

 private:
  enum class Role : uint8_t { kTokens, kEmbeddings, kPositions, kMask, kParameters };

  static std::optional<Role> find_role(const std::string& name);

  Runner runner_;
  /// For each input.
  std::vector<Role> roles_;
  int token_count_ = 0;
  int cache_length_ = 0;
};

}  // namespace tflare
