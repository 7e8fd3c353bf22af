#include "tflare/language_model.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/files.h"
#include "generate/container.h"
#include "session/model_data.h"

namespace tflare {
namespace {

/// Calls `function`, and puts `context` before the message of any Error that it throws.
auto call_with_error_context(const std::string& context, const auto& function) {
  try {
    return function();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", context, error.what());
  }
}

generate::Container open_container(const std::string& path) {
  const Bytes file = map_file(path, ErrorKind::kInvalidModel);
  return call_with_error_context(path, [&] { return generate::Container(file); });
}

std::optional<Model> load_model(const generate::Container& container, const std::string& role) {
  std::optional<Bytes> file = container.find_model(role);
  if (!file) return std::nullopt;
  auto data = std::make_shared<Model::Data>();
  data->file = std::move(*file);
  data->view = tflite::read_model(data->file);
  return Model(std::move(data));
}

}  // namespace

struct LanguageModel::Data {
  explicit Data(const std::string& file_path) : path(file_path), container(open_container(file_path)) {}

  std::string path;
  generate::Container container;
  mutable std::mutex mutex;
  /// By role. Runners share weights only if they have the same Model.
  mutable std::map<std::string, Model> models;
};

LanguageModel::LanguageModel(const std::string& path) : data_(std::make_shared<const Data>(path)) {}

const std::vector<LanguageModel::Section>& LanguageModel::sections() const { return data_->container.sections(); }
const LlmMetadata& LanguageModel::metadata() const { return data_->container.metadata(); }

std::optional<Model> LanguageModel::find_model(const std::string& role) const {
  const std::scoped_lock lock(data_->mutex);
  if (const auto cached = data_->models.find(role); cached != data_->models.end()) return cached->second;
  std::optional<Model> model = call_with_error_context(format("{}: the {} model", data_->path, role),
                                                       [&] { return load_model(data_->container, role); });
  if (model) data_->models.emplace(role, *model);
  return model;
}

std::optional<TokenizerFile> LanguageModel::find_tokenizer() const {
  return call_with_error_context(data_->path, [&] { return data_->container.find_tokenizer(); });
}

}  // namespace tflare
