#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tflare/model.h"

#pragma GCC visibility push(default)
namespace tflare {

/// How a Generator chooses each token from the logits. The defaults are greedy.
struct Sampling {
  /// Divides the logits; 0 always chooses the most likely token.
  float temperature = 0;
  /// If not 0, only this many of the most likely tokens are candidates.
  int top_k = 0;
  /// Of those, only the most likely ones whose probabilities add up to this.
  float top_p = 1;
  uint64_t seed = 0;
};

/// One or more tokens, which a file gives either as ids or as text.
struct TokenSequence {
  std::vector<int32_t> ids = {};
  std::string text = {};
};

/// The text around one role's message, for a model without a chat template.
struct PromptAffixes {
  std::string prefix = {};
  std::string suffix = {};
};

/// What a file says about prompting and decoding. Whatever it omits is empty.
struct LlmMetadata {
  TokenSequence start_token = {};
  std::vector<TokenSequence> stop_tokens = {};
  std::vector<int32_t> suppressed_ids = {};
  Sampling sampling = {};
  /// The most tokens of a prompt and its answers together, or 0.
  int max_tokens = 0;
  /// In Jinja.
  std::string chat_template = {};
  PromptAffixes user_affixes = {};
  PromptAffixes model_affixes = {};
  PromptAffixes system_affixes = {};
};

struct TokenizerFile {
  enum class Format : uint8_t { kSentencePiece, kHuggingFace };
  Format format = Format::kSentencePiece;
  /// A SentencePiece model, or a tokenizer.json.
  std::string contents;
};

/// A .litertlm file, an LLM .task file, or a bare .tflite model with prefill and decode signatures. The file is mapped
/// into memory. Immutable and cheap to copy.
class LanguageModel {
 public:
  struct Section {
    /// "tflite", "sentencepiece", "tokenizer_json", "llm_metadata", "weights", "executor_metadata", "blob", or the
    /// number of an unknown type.
    std::string type;
    /// For a model and its weights: "prefill_decode", "embedder", "per_layer_embedder" and so on.
    std::string role;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  explicit LanguageModel(const std::string& path);

  const std::vector<Section>& sections() const;
  const LlmMetadata& metadata() const;
  /// The model of that role, if the file has one. A bare .tflite file is the "prefill_decode" model.
  std::optional<Model> find_model(const std::string& role) const;
  std::optional<TokenizerFile> find_tokenizer() const;

  /// Internal to tflare.
  struct Data;

 private:
  std::shared_ptr<const Data> data_;
};

}  // namespace tflare
#pragma GCC visibility pop
