#pragma once

#include <string>

namespace tflare::cli {

/// Prints the sections, tokenizer and metadata of the container at `path`, and the signatures of its prefill_decode
/// model. Compiles nothing.
void print_language_model(const std::string& path);

}  // namespace tflare::cli
