#include "cli/report/language_model_report.h"

#include <algorithm>

#include "base/text.h"
#include "cli/subcommand.h"
#include "generate/container.h"
#include "session/model_data.h"

namespace tflare::cli {
namespace {

std::string describe_ids(const std::vector<int32_t>& ids) { return to_string(Shape(ids.begin(), ids.end())); }

std::string describe_tokens(const TokenSequence& tokens) {
  return tokens.ids.empty() ? format("{:?}", tokens.text) : describe_ids(tokens.ids);
}

void print_affixes(std::string_view role, const PromptAffixes& affixes) {
  if (affixes.prefix.empty() && affixes.suffix.empty()) return;
  print_line("affixes    {}: {:?}, {:?}", role, affixes.prefix, affixes.suffix);
}

void print_metadata(const LlmMetadata& metadata) {
  if (!metadata.start_token.ids.empty() || !metadata.start_token.text.empty()) {
    print_line("start      {}", describe_tokens(metadata.start_token));
  }
  std::vector<std::string> stops;
  for (const TokenSequence& stop : metadata.stop_tokens) stops.push_back(describe_tokens(stop));
  if (!stops.empty()) print_line("stop       {}", join(stops));
  if (!metadata.suppressed_ids.empty()) print_line("suppressed {}", describe_ids(metadata.suppressed_ids));
  if (const Sampling& sampling = metadata.sampling; sampling.temperature == 0) {
    print_line("sampling   greedy");
  } else {
    print_line("sampling   temperature {}, top-k {}, top-p {}, seed {}", sampling.temperature, sampling.top_k,
               sampling.top_p, sampling.seed);
  }
  if (metadata.max_tokens != 0) print_line("context    {} tokens", metadata.max_tokens);
  if (!metadata.chat_template.empty()) print_line("template   Jinja, {} bytes", metadata.chat_template.size());
  print_affixes("user", metadata.user_affixes);
  print_affixes("model", metadata.model_affixes);
  print_affixes("system", metadata.system_affixes);
}

/// Tensors of one shape whose names differ only in a final number, such as each layer's cache, are listed once, as in
/// "30 x kv_cache_k_* [1, 3, 1280, 64]".
std::string describe_ports(const tflite::Subgraph& subgraph, const std::vector<tflite::Signature::NamedTensor>& ports) {
  struct Group {
    std::string first_name;
    std::string stem;
    Shape shape;
    int count = 1;
  };
  std::vector<Group> groups;
  for (const tflite::Signature::NamedTensor& port : ports) {
    const std::string stem = port.name.substr(0, port.name.find_last_not_of("0123456789") + 1);
    const Shape& shape = subgraph.tensors[port.tensor].shape;
    const auto found =
        std::ranges::find_if(groups, [&](const Group& group) { return group.stem == stem && group.shape == shape; });
    if (found == groups.end()) {
      groups.push_back({port.name, stem, shape});
    } else {
      ++found->count;
    }
  }
  std::vector<std::string> items;
  for (const Group& group : groups) {
    const std::string name = group.count == 1 ? group.first_name : format("{} x {}*", group.count, group.stem);
    items.push_back(format("{} {}", name, to_string(group.shape)));
  }
  return join(items);
}

}  // namespace

void print_language_model(const std::string& path) {
  const LanguageModel language_model(path);
  for (const LanguageModel::Section& section : language_model.sections()) {
    print_line("section    {}{}{}: {} bytes at offset {}", section.type, section.role.empty() ? "" : " ", section.role,
               section.bytes, section.offset);
  }
  if (const std::optional<TokenizerFile> tokenizer = language_model.find_tokenizer()) {
    print_line("tokenizer  {}, {} bytes",
               tokenizer->format == TokenizerFile::Format::kSentencePiece ? "SentencePiece" : "Hugging Face",
               tokenizer->contents.size());
  } else {
    print_line("tokenizer  none");
  }
  print_metadata(language_model.metadata());

  const std::optional<Model> model = language_model.find_model(std::string(generate::kPrefillDecodeRole));
  if (!model) {
    fail(ErrorKind::kInvalidModel, "{}: no tflite section has the role {}", path, generate::kPrefillDecodeRole);
  }
  const tflite::Model& view = model->data()->view;
  for (const tflite::Signature& signature : view.signatures) {
    const tflite::Subgraph& subgraph = view.subgraphs[signature.subgraph];
    print_line("signature  {}: ({}) -> ({})", signature.key, describe_ports(subgraph, signature.inputs),
               describe_ports(subgraph, signature.outputs));
  }
}

}  // namespace tflare::cli
