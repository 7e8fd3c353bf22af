#include "api/decoder_step.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/types.h"

namespace tflare {
namespace {

/// What exporters expect at a masked position: -0.7 times the type's largest value.
constexpr float kMaskedFp32 = -0.7F * FLT_MAX;
constexpr float kMaskedFp16 = -45824;
/// The start, and then the end twice, of the positions that a step writes.
constexpr int64_t kParameterCount = 3;

template <typename T>
void fill_causal_mask(const Tensor& mask, int start, T visible, T masked) {
  const int64_t cache_length = mask.shape().back();
  const std::span<T> elements(reinterpret_cast<T*>(mask.bytes().data()), mask.bytes().size() / sizeof(T));
  for (int64_t row = 0; row * cache_length < std::ssize(elements); ++row) {
    const std::span<T> keys = elements.subspan(row * cache_length, cache_length);
    std::ranges::fill(keys.first(start + row + 1), visible);
    std::ranges::fill(keys.subspan(start + row + 1), masked);
  }
}

void write_mask(const Tensor& mask, int start) {
  switch (mask.type()) {
    case DataType::kBool: return fill_causal_mask(mask, start, true, false);
    case DataType::kF32: return fill_causal_mask(mask, start, 0.0F, kMaskedFp32);
    case DataType::kF16: return fill_causal_mask<uint16_t>(mask, start, 0, float_to_half(kMaskedFp16));
    default: fail(ErrorKind::kUnsupported, "the mask is {}; expected bool, float32 or float16", get_name(mask.type()));
  }
}

}  // namespace

std::vector<StateTie> find_cache_ties(const Model& model, const std::string& signature) {
  std::vector<StateTie> ties;
  for (const TensorSpec& input : model.inputs(signature)) {
    for (const char* prefix : {"kv_cache_k_", "kv_cache_v_", "k_cache_", "v_cache_"}) {
      if (input.alias.starts_with(prefix)) ties.push_back({input.alias, input.alias});
    }
  }
  if (ties.empty())
    fail(ErrorKind::kUnsupported, "signature '{}' has no KV cache; expected inputs such as kv_cache_k_0", signature);
  return ties;
}

Embedder::Embedder(const Model& model, const Options& options) {
  const Runner main_runner(model, options);
  std::vector<std::string> keys = model.signatures();
  if (keys.empty()) keys.emplace_back();
  for (const std::string& key : keys) {
    const std::vector<TensorSpec> inputs = model.inputs(key);
    if (inputs.size() == 1 && model.outputs(key).size() == 1 && count_elements(inputs[0].shape) > 0)
      runners_.emplace(count_elements(inputs[0].shape), main_runner.signature(key));
  }
  if (runners_.empty())
    fail(ErrorKind::kUnsupported, "an embedder has no signature with one input of token ids and one output");
}

void Embedder::embed(std::span<const int32_t> ids, const Tensor& embeddings) {
  auto& [batch_size, runner] =
      *(runners_.contains(std::ssize(ids)) ? runners_.find(std::ssize(ids)) : runners_.begin());
  const Tensor& output = runner.output(0);
  const size_t row_bytes = output.bytes().size() / batch_size;
  if (output.type() != embeddings.type() || row_bytes * ids.size() != embeddings.bytes().size()) {
    fail(ErrorKind::kInvalidModel, "an embedder's output is {} {}, which does not match input '{}' of {} {}",
         get_name(output.type()), to_string(output.shape()), embeddings.spec().alias, get_name(embeddings.type()),
         to_string(embeddings.shape()));
  }
  std::byte* next_row = embeddings.bytes().data();
  for (const auto batch : std::views::chunk(ids, batch_size)) {
    const std::span<int32_t> input = runner.input(0).elements<int32_t>();
    std::fill(std::ranges::copy(batch, input.begin()).out, input.end(), 0);
    runner.run();
    next_row = std::ranges::copy(output.bytes().first(batch.size() * row_bytes), next_row).out;
  }
}

Embedders open_embedders(const LanguageModel& model, const Options& options) {
  Embedders embedders;
  for (const auto& [input, role] :
       {std::pair("embeddings", "embedder"), {"per_layer_embeddings", "per_layer_embedder"}}) {
    if (const std::optional<Model> embedder = model.find_model(role)) embedders.try_emplace(input, *embedder, options);
  }
  return embedders;
}

std::optional<DecoderStep::Role> DecoderStep::find_role(const std::string& name) {
  if (name == "tokens" || name == "token_ids") return Role::kTokens;
  if (name == "embeddings" || name == "per_layer_embeddings") return Role::kEmbeddings;
  if (name == "input_pos" || name == "positions") return Role::kPositions;
  if (name == "mask" || name == "attn_mask") return Role::kMask;
  if (name == "param_tensor") return Role::kParameters;
  return std::nullopt;
}

DecoderStep::DecoderStep(Runner runner, const std::string& signature, const std::vector<TensorSpec>& inputs,
                         const Embedders& embedders)
    : runner_(std::move(runner)) {
  for (const TensorSpec& input : inputs) {
    const std::optional<Role> role = find_role(input.alias);
    if (!role)
      fail(ErrorKind::kUnsupported, "signature '{}' has the input '{}', which tflare cannot supply", signature,
           input.alias);
    if (role == Role::kEmbeddings && !embedders.contains(input.alias))
      fail(ErrorKind::kInvalidModel, "signature '{}' has the input '{}', but the file has no embedder section for it",
           signature, input.alias);
    roles_.push_back(*role);
    if (role == Role::kPositions) token_count_ = static_cast<int>(count_elements(input.shape));
    if (role == Role::kMask && !input.shape.empty()) cache_length_ = static_cast<int>(input.shape.back());
  }
  if (token_count_ < 1 || cache_length_ < 1)
    fail(ErrorKind::kUnsupported, "signature '{}' needs non-empty inputs input_pos and mask", signature);
  for (const auto& [input, role] : std::views::zip(inputs, roles_)) {
    const int64_t count = count_elements(input.shape);
    if ((role == Role::kTokens && count != token_count_) || (role == Role::kPositions && count != token_count_) ||
        (role == Role::kMask &&
         (count != int64_t{token_count_} * cache_length_ || input.shape.back() != cache_length_)) ||
        (role == Role::kParameters && count < kParameterCount)) {
      fail(ErrorKind::kUnsupported,
           "input '{}' of signature '{}' has the shape {}, which does not match {} tokens and a cache of {}",
           input.alias, signature, to_string(input.shape), token_count_, cache_length_);
    }
  }
}

void DecoderStep::run(std::span<const int32_t> ids, int start, Embedders& embedders) {
  TFLARE_CHECK(start >= 0 && start + token_count_ <= cache_length_ && std::ssize(ids) <= token_count_);
  std::vector<int32_t> padded_ids(std::from_range, ids);
  padded_ids.resize(token_count_);
  for (const auto& [input, role] : std::views::zip(runner_.inputs(), roles_)) {
    switch (role) {
      case Role::kTokens: std::ranges::copy(padded_ids, input.elements<int32_t>().begin()); break;
      case Role::kEmbeddings: embedders.at(input.spec().alias).embed(padded_ids, input); break;
      case Role::kPositions: std::ranges::iota(input.elements<int32_t>(), start); break;
      case Role::kMask: write_mask(input, start); break;
      case Role::kParameters:
        std::ranges::copy(std::array{start, start + token_count_, start + token_count_},
                          input.elements<int32_t>().begin());
    }
  }
  runner_.run();
}

}  // namespace tflare
