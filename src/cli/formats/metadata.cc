#include "cli/formats/metadata.h"

#include "session/model_data.h"
#include "tflite/reader/flat_table.h"

namespace tflare::cli {
namespace {

using tflite::FlatTable;

// The field ids of a SubGraphMetadata table.
constexpr int kInputs = 2;
constexpr int kOutputs = 3;

FlatTable find_tensor_table(const Model& model, const std::string& signature, int list_field, size_t index) {
  constexpr int kSubgraphs = 3;
  const auto& entries = model.data()->view.metadata;
  const auto found = entries.find("TFLITE_METADATA");
  if (found == entries.end() || !FlatTable::has_identifier(found->second, "M001")) return {};
  const std::vector<FlatTable> subgraphs =
      FlatTable::get_root(found->second, "the model's metadata").tables(kSubgraphs);
  const size_t subgraph = model.data()->get_subgraph(signature);
  if (subgraph >= subgraphs.size()) return {};
  const std::vector<FlatTable> tensors = subgraphs[subgraph].tables(list_field);
  return index < tensors.size() ? tensors[index] : FlatTable();
}

TensorMetadata parse_tensor_metadata(const FlatTable& tensor) {
  enum { kContent = 3, kProcessUnits, kFiles = 6 };
  enum { kUnionType, kUnionValue };
  enum { kNormalization = 1, kAudio = 4 };
  enum { kMean, kDeviation };
  enum { kSampleRate, kChannelCount };
  enum { kFileName, kFileType = 2 };
  enum { kAxisLabels = 2, kValueLabels };

  TensorMetadata result;
  for (const FlatTable& unit : tensor.tables(kProcessUnits)) {
    if (unit.scalar<uint8_t>(kUnionType) != kNormalization) continue;
    const std::vector<float> mean = unit.table(kUnionValue).vector<float>(kMean);
    const std::vector<float> deviation = unit.table(kUnionValue).vector<float>(kDeviation);
    result.mean.assign(mean.begin(), mean.end());
    result.deviation.assign(deviation.begin(), deviation.end());
  }
  if (const FlatTable content = tensor.table(kContent); content.scalar<uint8_t>(kUnionType) == kAudio) {
    result.sample_rate = content.table(kUnionValue).scalar<uint32_t>(kSampleRate);
    result.audio_channel_count = content.table(kUnionValue).scalar<uint32_t>(kChannelCount);
  }
  // Of several languages, the first is the default.
  for (const FlatTable& file : tensor.tables(kFiles)) {
    const auto type = file.scalar<uint8_t>(kFileType);
    if (type == kAxisLabels && result.axis_labels.empty()) result.axis_labels = file.string(kFileName);
    if (type == kValueLabels && result.value_labels.empty()) result.value_labels = file.string(kFileName);
  }
  return result;
}

}  // namespace

TensorMetadata read_input_metadata(const Model& model, const std::string& signature, size_t index) {
  return parse_tensor_metadata(find_tensor_table(model, signature, kInputs, index));
}

TensorMetadata read_output_metadata(const Model& model, const std::string& signature, size_t index) {
  return parse_tensor_metadata(find_tensor_table(model, signature, kOutputs, index));
}

}  // namespace tflare::cli
