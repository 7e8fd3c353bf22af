// The files that hold a language model: .litertlm, an LLM .task (a zip archive) and a bare .tflite model.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "tflare/language_model.h"

namespace tflare::generate {

/// The role of the model that has the prefill and decode signatures.
inline constexpr std::string_view kPrefillDecodeRole = "prefill_decode";

/// Whether `file` is a .litertlm file or an LLM .task file, valid or not.
bool is_container(const Bytes& file);
/// The same, reading only the ends of the file at `path`. False if it cannot be mapped.
bool is_container_file(const std::string& path);

/// An index of a file's sections. The format is detected from the contents. Invalid data throws kInvalidModel.
class Container {
 public:
  /// Validates the bounds of every section, and reads the metadata but no other section.
  explicit Container(Bytes file);

  const std::vector<LanguageModel::Section>& sections() const { return sections_; }
  const LlmMetadata& metadata() const { return metadata_; }
  /// Returns the .tflite file of that role: a view of the container, unless it is compressed or misaligned.
  std::optional<Bytes> find_model(std::string_view role) const;
  std::optional<TokenizerFile> find_tokenizer() const;

 private:
  void index_litertlm();
  void index_task();
  const LanguageModel::Section* find_section(std::string_view type, std::string_view role) const;
  Bytes read_section(const LanguageModel::Section& section) const;

  Bytes file_;
  std::vector<LanguageModel::Section> sections_;
  /// By section index, the names of the zip members that must be inflated.
  std::map<size_t, std::string> compressed_members_;
  LlmMetadata metadata_;
};

}  // namespace tflare::generate
