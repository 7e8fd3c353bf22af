#include "tflare/generator.h"

#include <algorithm>

#include "api/decoder_step.h"
#include "base/error.h"
#include "base/types.h"
#include "generate/sampler.h"
#include "session/model_data.h"

namespace tflare {
namespace {

constexpr const char* kDecodeSignature = "decode";

Model get_decoder(const LanguageModel& model) {
  const std::optional<Model> decoder = model.find_model("prefill_decode");
  if (!decoder) fail(ErrorKind::kInvalidModel, "the file has no model section with the role prefill_decode");
  if (!std::ranges::contains(decoder->signatures(), kDecodeSignature))
    fail(ErrorKind::kInvalidModel, "the model has no signature 'decode', so it is not a language model");
  return *decoder;
}

/// Chunks are padded and sequences are rewound, which is valid only if each position has its own entry in every cache.
void validate_caches(const Model& decoder, const std::vector<StateTie>& ties, int cache_length) {
  const std::vector<TensorSpec> inputs = decoder.inputs(kDecodeSignature);
  for (const StateTie& tie : ties) {
    const Shape& shape = inputs[find_tensor(inputs, tie.input, "input")].shape;
    if (!std::ranges::contains(shape, cache_length)) {
      fail(ErrorKind::kUnsupported,
           "cache '{}' has the shape {}, with no axis of the mask's {} positions; ring caches are not supported",
           tie.input, to_string(shape), cache_length);
    }
  }
}

}  // namespace

struct Generator::Data {
  Data(const LanguageModel& model, const Options& options);

  DecoderStep& get_decode_step() { return steps.front(); }
  /// The smallest step that takes `token_count` tokens, or else the largest.
  DecoderStep& choose_step(int token_count);
  /// Caches the tokens before `end`.
  void prefill(int end);

  LanguageModel model;
  Embedders embedders;
  /// The decode step, and then the prefill steps by size.
  std::vector<DecoderStep> steps;
  Sampler sampler;
  int context_length = 0;
  std::vector<int32_t> tokens;
  /// How many of `tokens` have their keys and values in the cache.
  int cached_count = 0;
  /// The length of the prefix of `tokens` that the decode step's logits continue, or 0.
  int logits_length = 0;
};

Generator::Data::Data(const LanguageModel& model, const Options& options)
    : model(model),
      embedders(open_embedders(model, options)),
      sampler(model.metadata().sampling, model.metadata().suppressed_ids) {
  const Model decoder = get_decoder(model);
  const std::vector<StateTie> ties = find_cache_ties(decoder, kDecodeSignature);
  const Model stateful = decoder.tie_state(ties);
  const Runner main_runner(stateful, options);
  const auto open_step = [&](const std::string& key) {
    return DecoderStep(main_runner.signature(key), key, stateful.inputs(key), embedders);
  };

  steps.push_back(open_step(kDecodeSignature));
  const int cache_length = get_decode_step().get_cache_length();
  if (get_decode_step().get_token_count() != 1)
    fail(ErrorKind::kUnsupported, "signature 'decode' takes {} tokens; expected 1",
         get_decode_step().get_token_count());
  validate_caches(decoder, ties, cache_length);
  for (const std::string& key : stateful.signatures()) {
    if (!key.starts_with("prefill")) continue;
    DecoderStep step = open_step(key);
    if (step.get_cache_length() != cache_length || find_cache_ties(decoder, key).size() != ties.size())
      fail(ErrorKind::kUnsupported, "signatures '{}' and 'decode' have different caches", key);
    if (step.get_token_count() <= cache_length) steps.push_back(std::move(step));
  }
  std::ranges::stable_sort(steps, {}, &DecoderStep::get_token_count);
  const int max_tokens = model.metadata().max_tokens;
  context_length = max_tokens > 0 ? std::min(max_tokens, cache_length) : cache_length;
}

DecoderStep& Generator::Data::choose_step(int token_count) {
  const auto step = std::ranges::lower_bound(steps, token_count, {}, &DecoderStep::get_token_count);
  return step != steps.end() ? *step : steps.back();
}

void Generator::Data::prefill(int end) {
  while (cached_count < end) {
    DecoderStep& step = choose_step(end - cached_count);
    // A chunk's padding must not pass the end of the cache, so there it starts earlier, and repeats cached tokens.
    const int start = std::min(cached_count, step.get_cache_length() - step.get_token_count());
    const int count = std::min(step.get_token_count(), end - start);
    step.run(std::span(tokens).subspan(start, count), start, embedders);
    cached_count = start + count;
  }
}

Generator::Generator(const LanguageModel& model, const Options& options)
    : data_(std::make_unique<Data>(model, options)) {}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

const LanguageModel& Generator::model() const { return data_->model; }
const DeviceInfo& Generator::device() const { return data_->get_decode_step().get_runner().device(); }
int Generator::context_length() const { return data_->context_length; }
std::span<const int32_t> Generator::tokens() const { return data_->tokens; }

void Generator::set_tokens(std::span<const int32_t> ids) {
  Data& data = *data_;
  if (std::ssize(ids) > data.context_length)
    fail(ErrorKind::kInvalidArgument, "the prompt has {} tokens, but the model's context length is {}", ids.size(),
         data.context_length);
  const auto common_count = static_cast<int>(std::ranges::mismatch(ids, data.tokens).in1 - ids.begin());
  // `ids` may be a view of `tokens`.
  data.tokens = std::vector(std::from_range, ids);
  data.cached_count = std::min(data.cached_count, common_count);
  if (data.logits_length > common_count) data.logits_length = 0;
}

void Generator::set_sampling(const Sampling& sampling) {
  data_->sampler = Sampler(sampling, data_->model.metadata().suppressed_ids);
}

std::span<const float> Generator::compute_logits() {
  Data& data = *data_;
  const auto length = static_cast<int>(data.tokens.size());
  if (length == 0) fail(ErrorKind::kInvalidArgument, "the prompt is empty; expected at least one token");
  DecoderStep& decode = data.get_decode_step();
  if (data.logits_length != length) {
    data.logits_length = 0;
    data.cached_count = std::min(data.cached_count, length - 1);
    data.prefill(length - 1);
    decode.run(std::span(data.tokens).last(1), length - 1, data.embedders);
    data.cached_count = data.logits_length = length;
  }
  return decode.get_runner().output("logits").elements<const float>();
}

int32_t Generator::generate_token() {
  Data& data = *data_;
  if (std::ssize(data.tokens) == data.context_length)
    fail(ErrorKind::kInvalidArgument, "the sequence has reached the model's context length of {} tokens",
         data.context_length);
  const int32_t id = data.sampler.sample(compute_logits());
  return data.tokens.emplace_back(id);
}

}  // namespace tflare
