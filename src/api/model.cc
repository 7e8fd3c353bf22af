#include <algorithm>
#include <filesystem>

#include "base/bulk.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/types.h"
#include "base/zip.h"
#include "generate/container.h"
#include "session/model_data.h"
#include "session/stored_options.h"

namespace tflare {
namespace {

constexpr std::string_view kContainerMessage =
    "this is a language model container; run it with `tflare generate`, or load it as a LanguageModel";

/// Returns the index at which the file name ends in "bundle.task:member.tflite". The file name may itself contain
/// colons.
size_t find_file_name_end(const std::string& path) {
  std::error_code ignored;
  for (size_t end = path.size(); end != std::string::npos && end > 0; end = path.rfind(':', end - 1)) {
    if (std::filesystem::exists(path.substr(0, end), ignored)) return end;
  }
  return path.size();
}

std::shared_ptr<const Model::Data> parse_model(const Bytes& contents) {
  if (generate::is_container(contents)) fail(ErrorKind::kInvalidModel, "{}", kContainerMessage);
  CompiledFile compiled = is_compiled_file(contents) ? read_compiled_file(contents) : CompiledFile{contents};
  const Bytes& file = compiled.model;
  if (!tflite::has_model_identifier(file)) {
    std::vector<std::string> members = list_zip_members(file);
    std::erase_if(members,
                  [](const std::string& name) { return !name.ends_with(".tflite") && !name.ends_with(".task"); });
    if (!members.empty()) {
      fail(ErrorKind::kInvalidModel, "this is a bundle; add a colon and one of its members: {}", join(members));
    }
  }
  auto data = std::make_shared<Model::Data>();
  data->file = file;
  data->precision = compiled.precision;
  validate_stored_options(compiled.options);
  data->stored_options = std::move(compiled.options);
  data->compiled_plans = std::move(compiled.plans);
  data->view = tflite::read_model(file);
  return data;
}

std::shared_ptr<const Model::Data> load_model(const std::string& path) {
  // Checked before the file is read, since a container may have gigabytes.
  if (generate::is_container_file(path)) fail(ErrorKind::kInvalidModel, "{}: {}", path, kContainerMessage);
  size_t end = find_file_name_end(path);
  Bytes file = read_file(path.substr(0, end), ErrorKind::kInvalidModel);
  try {
    while (end < path.size()) {
      const size_t next = std::min(path.find(':', end + 1), path.size());
      file = read_zip_member(file, path.substr(end + 1, next - end - 1));
      end = next;
    }
    return parse_model(file);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.substr(0, end), error.what());
  }
}

/// Returns the signature with this key. For an empty key, returns the first that runs the main graph, or null.
const tflite::Signature* find_signature(const tflite::Model& view, const std::string& key) {
  std::vector<std::string> keys;
  for (const tflite::Signature& signature : view.signatures) {
    if (key.empty() ? signature.subgraph == 0 : signature.key == key) return &signature;
    keys.push_back(signature.key);
  }
  if (key.empty()) return nullptr;
  fail(ErrorKind::kInvalidArgument, "the model has no signature '{}'{}", key,
       keys.empty() ? "" : "; expected one of " + join(keys));
}

std::vector<TensorSpec> get_tensor_specs(const Model::Data& data, const std::string& key, bool is_input) {
  const tflite::Signature* signature = find_signature(data.view, key);
  const tflite::Subgraph& subgraph = data.view.subgraphs[data.get_subgraph(key)];
  std::vector<TensorSpec> specs;
  for (const int32_t index : is_input ? subgraph.inputs : subgraph.outputs) {
    const tflite::Tensor& tensor = subgraph.tensors[index];
    const std::optional<DataType> type = tflite::to_data_type(tensor.type);
    if (!type) {
      fail(ErrorKind::kUnsupported, "{} '{}' has the unsupported type {}", is_input ? "input" : "output", tensor.name,
           tflite::get_name(tensor.type));
    }
    TensorSpec spec{.name = tensor.name, .type = *type, .shape = tensor.shape};
    if (const tflite::Quantization& quantization = tensor.quantization; quantization.scales.size() == 1) {
      spec.scale = quantization.scales[0];
      spec.zero_point = quantization.zero_points.empty() ? 0 : quantization.zero_points[0];
    }
    if (signature != nullptr) {
      for (const tflite::Signature::NamedTensor& entry : is_input ? signature->inputs : signature->outputs) {
        if (entry.tensor == index) spec.alias = entry.name;
      }
    }
    specs.push_back(std::move(spec));
  }
  return specs;
}

}  // namespace

int Model::Data::get_subgraph(const std::string& signature) const {
  return signature.empty() ? 0 : find_signature(view, signature)->subgraph;
}

const Hash& Model::Data::get_file_hash() const {
  std::call_once(hashed_, [&] { file_hash_ = hash_in_parallel(file.span()); });
  return file_hash_;
}

const Shape& validate_shape(const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    fail(ErrorKind::kInvalidArgument, "the shape {} has a negative extent", to_string(shape));
  }
  return shape;
}

std::vector<Shape> get_shapes(const std::vector<TensorSpec>& specs) {
  std::vector<Shape> shapes;
  for (const TensorSpec& spec : specs) shapes.push_back(spec.shape);
  return shapes;
}

std::vector<Shape> get_shapes(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

size_t find_tensor(const std::vector<TensorSpec>& specs, std::string_view name, std::string_view io_kind) {
  for (const auto field : {&TensorSpec::name, &TensorSpec::alias}) {
    const auto found = std::ranges::find(specs, name, field);
    if (found != specs.end() && !name.empty()) return found - specs.begin();
  }
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.alias.empty() ? spec.name : spec.alias);
  fail(ErrorKind::kInvalidArgument, "the model has no {} '{}'{}", io_kind, name,
       names.empty() ? "" : "; expected one of " + join(names));
}

Model::Model(const std::string& path) : data_(load_model(path)) {}

Model::Model(std::span<const std::byte> contents)
    : data_(parse_model(Bytes::from_vector(std::vector(contents.begin(), contents.end())))) {}

Precision Model::precision() const { return data_->precision; }
Options Model::options() const { return get_default_settings(*data_).options(); }

std::vector<std::string> Model::signatures() const {
  std::vector<std::string> keys;
  for (const tflite::Signature& signature : data_->view.signatures) keys.push_back(signature.key);
  return keys;
}

std::vector<TensorSpec> Model::inputs(const std::string& signature) const {
  return get_tensor_specs(*data_, signature, true);
}
std::vector<TensorSpec> Model::outputs(const std::string& signature) const {
  return get_tensor_specs(*data_, signature, false);
}

std::vector<std::string> Model::file_names() const { return list_zip_members(data_->file); }
std::string Model::file(const std::string& name) const {
  return std::string(as_text(read_zip_member(data_->file, name)));
}

}  // namespace tflare
