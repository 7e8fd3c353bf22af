#include "generate/llm_metadata.h"

#include <cmath>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace tflare::generate {
namespace {

using Reader = protozero::pbf_reader;

// Each case matches a field number together with its wire type. As in protobuf, a field of another type is skipped.
constexpr uint32_t make_varint_tag(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::varint);
}
constexpr uint32_t make_float_tag(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::fixed32);
}
/// For a string, a message or a packed array.
constexpr uint32_t make_bytes_tag(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

template <typename Value>
Value require_non_negative(Value value, std::string_view name) {
  if (value < 0 || !std::isfinite(value)) {
    fail(ErrorKind::kInvalidModel, "the LLM metadata has {}={}; expected a finite value of at least 0", name, value);
  }
  return value;
}

std::vector<int32_t> parse_token_ids(Reader reader) {
  std::vector<int32_t> ids;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_varint_tag(1): ids.push_back(reader.get_int32()); break;
      case make_bytes_tag(1):
        for (const int32_t id : reader.get_packed_int32()) ids.push_back(id);
        break;
      default: reader.skip();
    }
  }
  return ids;
}

TokenSequence parse_token_sequence(Reader reader) {
  TokenSequence tokens;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_bytes_tag(1): tokens = {.ids = parse_token_ids(reader.get_message())}; break;
      case make_bytes_tag(2): tokens = {.text = reader.get_string()}; break;
      default: reader.skip();
    }
  }
  // Converters write the id -1 for a token that the model does not have.
  if (tokens.ids.size() == 1 && tokens.ids[0] == -1) tokens.ids.clear();
  for (const int32_t id : tokens.ids) require_non_negative(id, "token_id");
  return tokens;
}

/// The number of the prefix's field in each schema. The suffix's field follows it.
constexpr uint32_t kLiteRtLmPrefixField = 1, kMediaPipePrefixField = 2;

PromptAffixes parse_affixes(Reader reader, uint32_t prefix_field) {
  PromptAffixes affixes;
  while (reader.next()) {
    if (reader.tag_and_type() == make_bytes_tag(prefix_field)) {
      affixes.prefix = reader.get_string();
    } else if (reader.tag_and_type() == make_bytes_tag(prefix_field + 1)) {
      affixes.suffix = reader.get_string();
    } else {
      reader.skip();
    }
  }
  return affixes;
}

void parse_role_affixes(Reader reader, uint32_t prefix_field, LlmMetadata& metadata) {
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_bytes_tag(1): metadata.user_affixes = parse_affixes(reader.get_message(), prefix_field); break;
      case make_bytes_tag(2): metadata.model_affixes = parse_affixes(reader.get_message(), prefix_field); break;
      case make_bytes_tag(3): metadata.system_affixes = parse_affixes(reader.get_message(), prefix_field); break;
      default: reader.skip();
    }
  }
}

Sampling parse_sampling(Reader reader) {
  constexpr int32_t kUnspecified = 0, kTopK = 1, kTopP = 2, kGreedy = 3;
  int32_t type = kUnspecified;
  Sampling sampling;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_varint_tag(1): type = reader.get_enum(); break;
      case make_varint_tag(2): sampling.top_k = reader.get_int32(); break;
      case make_float_tag(3): sampling.top_p = reader.get_float(); break;
      case make_float_tag(4): sampling.temperature = reader.get_float(); break;
      case make_varint_tag(5): sampling.seed = static_cast<uint32_t>(reader.get_int32()); break;
      default: reader.skip();
    }
  }
  if (type == kUnspecified || type == kGreedy) return {.seed = sampling.seed};
  if (type != kTopK && type != kTopP) {
    fail(ErrorKind::kUnsupported, "the LLM metadata has sampler type {}; expected 1 (top-k), 2 (top-p) or 3 (greedy)",
         type);
  }
  // In proto3, 0 is the same as an absent field.
  if (type == kTopK || sampling.top_p == 0) sampling.top_p = 1;
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    fail(ErrorKind::kInvalidModel, "the LLM metadata has top_p={}; expected a value in [0, 1]", sampling.top_p);
  }
  require_non_negative(sampling.top_k, "top_k");
  require_non_negative(sampling.temperature, "temperature");
  return sampling;
}

LlmMetadata parse_litert_lm_message(Reader reader) {
  LlmMetadata metadata;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_bytes_tag(1): metadata.start_token = parse_token_sequence(reader.get_message()); break;
      case make_bytes_tag(2): metadata.stop_tokens.push_back(parse_token_sequence(reader.get_message())); break;
      case make_bytes_tag(3): parse_role_affixes(reader.get_message(), kLiteRtLmPrefixField, metadata); break;
      case make_bytes_tag(4): metadata.sampling = parse_sampling(reader.get_message()); break;
      case make_varint_tag(5): metadata.max_tokens = require_non_negative(reader.get_int32(), "max_tokens"); break;
      case make_bytes_tag(7): metadata.chat_template = reader.get_string(); break;
      case make_bytes_tag(9): metadata.suppressed_ids = parse_token_ids(reader.get_message()); break;
      default: reader.skip();
    }
  }
  for (const int32_t id : metadata.suppressed_ids) require_non_negative(id, "suppressed_id");
  return metadata;
}

/// MediaPipe's vocabulary size, start token id and stop tokens have other wire types than LiteRT-LM's fields of the
/// same numbers.
bool is_mediapipe_message(Reader reader) {
  for (; reader.next(); reader.skip()) {
    const uint32_t tag = reader.tag_and_type();
    if (tag == make_varint_tag(2) || tag == make_varint_tag(4) || tag == make_bytes_tag(5)) return true;
  }
  return false;
}

LlmMetadata parse_mediapipe_message(Reader reader) {
  LlmMetadata metadata;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case make_varint_tag(4):
        if (const int32_t id = reader.get_int32(); id >= 0) metadata.start_token = {.ids = {id}};
        break;
      case make_bytes_tag(5): metadata.stop_tokens.push_back({.text = reader.get_string()}); break;
      case make_bytes_tag(6): metadata.start_token = {.text = reader.get_string()}; break;
      // The deprecated single template, whose suffix also opens the model's turn.
      case make_bytes_tag(8): metadata.user_affixes = parse_affixes(reader.get_message(), kMediaPipePrefixField); break;
      case make_bytes_tag(17): parse_role_affixes(reader.get_message(), kMediaPipePrefixField, metadata); break;
      default: reader.skip();
    }
  }
  return metadata;
}

LlmMetadata parse_message(std::string_view message, bool accept_mediapipe) {
  try {
    const Reader reader(message.data(), message.size());
    LlmMetadata metadata = accept_mediapipe && is_mediapipe_message(reader) ? parse_mediapipe_message(reader)
                                                                            : parse_litert_lm_message(reader);
    // An empty stop sequence would match at every position.
    std::erase_if(metadata.stop_tokens,
                  [](const TokenSequence& stop) { return stop.ids.empty() && stop.text.empty(); });
    return metadata;
  } catch (const protozero::exception& error) {
    fail(ErrorKind::kInvalidModel, "the LLM metadata ({} bytes) is not a valid protobuf message: {}", message.size(),
         error.what());
  }
}

}  // namespace

LlmMetadata parse_llm_metadata(std::string_view message) { return parse_message(message, false); }
LlmMetadata parse_task_metadata(std::string_view message) { return parse_message(message, true); }

}  // namespace tflare::generate
