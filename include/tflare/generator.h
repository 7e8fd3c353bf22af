#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tflare/language_model.h"
#include "tflare/runner.h"

#pragma GCC visibility push(default)
namespace tflare {

/// Continues a sequence of token ids with a language model. It owns prefill, decoding, sampling and the KV cache, which
/// stays on the device. One thread uses it at a time.
///
///     Generator generator(LanguageModel("model.litertlm"), {.precision = Precision::kFp16});
///     generator.set_tokens(prompt_ids);
///     const int32_t first = generator.generate_token();
class Generator {
 public:
  /// Opens the device. Each signature is compiled when it is first needed. Sampling starts with the file's defaults.
  explicit Generator(const LanguageModel& model, const Options& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  const LanguageModel& model() const;
  const DeviceInfo& device() const;
  /// The most tokens that the sequence can have.
  int context_length() const;
  /// The current sequence. Valid until the next call that changes it.
  std::span<const int32_t> tokens() const;

  /// Replaces the sequence. The cache of the prefix that it shares with the old one is kept, as for a chat's history.
  void set_tokens(std::span<const int32_t> ids);
  /// Also restarts the random numbers from the seed.
  void set_sampling(const Sampling& sampling);

  /// Runs the tokens that are not cached yet, and returns the next token's logits. Valid until the next call.
  std::span<const float> compute_logits();
  /// Samples the next token, appends it to the sequence, and returns it. The caller checks for stop tokens.
  int32_t generate_token();

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace tflare
#pragma GCC visibility pop
