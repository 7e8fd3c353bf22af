// Decodes the protobuf messages that describe a language model's prompting and sampling.
#pragma once

#include <string_view>

#include "tflare/language_model.h"

namespace tflare::generate {

/// Decodes LiteRT-LM's LlmMetadata message, and skips unknown fields. Throws kInvalidModel if the encoding or a value
/// is invalid, and kUnsupported for an unknown sampler type.
LlmMetadata parse_llm_metadata(std::string_view message);

/// Decodes the METADATA member of a .task file, which is either that message or MediaPipe's LlmParameters.
LlmMetadata parse_task_metadata(std::string_view message);

}  // namespace tflare::generate
