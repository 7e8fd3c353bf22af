// Reads a .tflite file. The field slots come from schema.h.
#include <algorithm>

#include "base/error.h"
#include "tflite/reader/flat_table.h"
#include "tflite/reader/model.h"
#include "tflite/reader/read_options.h"

namespace tflare::tflite {
namespace {

template <typename... Args>
void require(bool condition, std::format_string<const Args&...> pattern, const Args&... args) {
  if (!condition) fail(ErrorKind::kInvalidModel, "the model is damaged: {}", format(pattern, args...));
}

template <typename To, typename From>
std::vector<To> widen(const std::vector<From>& values) {
  return {values.begin(), values.end()};
}

/// Reads bytes stored either in a vector, or at a file offset above 1, after the flatbuffer.
Bytes read_data(const Bytes& file, const FlatTable& table, int vector_field, int offset_field, int size_field) {
  const auto offset = table.scalar<uint64_t>(offset_field);
  const auto size = table.scalar<uint64_t>(size_field);
  if (offset <= 1) return table.bytes(vector_field);
  if (offset > file.size() || size > file.size() - offset) {
    fail(ErrorKind::kInvalidModel, "the model is truncated: {} bytes at offset {} exceed the file size of {}", size,
         offset, file.size());
  }
  return file.slice(offset, size);
}

const Bytes& get_buffer(const std::vector<Bytes>& buffers, uint32_t index) {
  static const Bytes empty_buffer;
  require(index == 0 || index < buffers.size(), "buffer index is {}; expected less than buffer_count={}", index,
          buffers.size());
  return index == 0 ? empty_buffer : buffers[index];
}

/// Marks the quantization as unsupported if `table` has a field after `last_known_slot`.
void reject_unknown_fields(const FlatTable& table, int last_known_slot, std::string_view table_name,
                           Quantization& quantization) {
  if (const std::optional<int> slot = table.find_field_from(last_known_slot + 1)) {
    quantization.unsupported_reason = format("field {} of {} is unknown", *slot, table_name);
  }
}

template <typename Slot>
Quantization::Blocks read_blocks(const FlatTable& details) {
  return {.scales = details.scalar<int32_t>(Slot::kScales),
          .zero_points = details.scalar<int32_t>(Slot::kZeroPoints),
          .size = details.scalar<int32_t>(Slot::kBlockSize)};
}

Quantization read_quantization(const FlatTable& table) {
  using Slot = QuantizationParametersSlot;
  Quantization result{table.vector<float>(Slot::kScale), table.vector<int64_t>(Slot::kZeroPoint),
                      table.scalar<int32_t>(Slot::kQuantizedDimension)};
  for (int64_t& zero_point : result.zero_points)
    zero_point = static_cast<int32_t>(zero_point);  // As TFLite reads them.
  reject_unknown_fields(table, Slot::kQuantizedDimension, "QuantizationParameters", result);

  const auto kind = table.scalar<QuantizationDetails>(Slot::kDetailsType);
  if (kind == QuantizationDetails::kNone) return result;
  const size_t kind_index = static_cast<uint8_t>(kind);
  const auto& names = kEnumNames<QuantizationDetails>;
  const std::string_view kind_name = kind_index < names.size() ? names[kind_index] : "unknown";
  const FlatTable details = table.table(Slot::kDetails);
  if (kind == QuantizationDetails::kBlockwiseQuantization) {
    result.blocks = read_blocks<BlockwiseQuantizationSlot>(details);
    result.blocks->shape = widen<int64_t>(details.vector<int32_t>(BlockwiseQuantizationSlot::kBlockShape));
    reject_unknown_fields(details, BlockwiseQuantizationSlot::kBlockShape, kind_name, result);
  } else if (kind == QuantizationDetails::kMultiAxisQuantization) {
    result.blocks = read_blocks<MultiAxisQuantizationSlot>(details);
    result.blocks->axes = widen<int64_t>(details.vector<int32_t>(MultiAxisQuantizationSlot::kQuantizedDimensions));
    reject_unknown_fields(details, MultiAxisQuantizationSlot::kQuantizedDimensions, kind_name, result);
  } else {
    result.unsupported_reason = format("quantization kind {} ({}) is not supported", kind_index, kind_name);
  }
  return result;
}

std::vector<int32_t> read_index_vector(const FlatTable& level, int type_slot, int table_slot) {
  const FlatTable vector_table = level.table(table_slot);
  switch (level.scalar<SparseIndexVector>(type_slot)) {
    case SparseIndexVector::kInt32Vector: return vector_table.vector<int32_t>(Int32VectorSlot::kValues);
    case SparseIndexVector::kUint16Vector:
      return widen<int32_t>(vector_table.vector<uint16_t>(Uint16VectorSlot::kValues));
    case SparseIndexVector::kUint8Vector: return widen<int32_t>(vector_table.vector<uint8_t>(Uint8VectorSlot::kValues));
    default: return {};
  }
}

Sparsity::Level read_sparse_level(const FlatTable& table) {
  using Slot = DimensionMetadataSlot;
  const auto type = table.scalar<DimensionType>(Slot::kFormat);
  require(type == DimensionType::kDense || type == DimensionType::kSparseCsr,
          "a sparse tensor has dimension format {}; expected 0 (DENSE) or 1 (SPARSE_CSR)", static_cast<int>(type));
  return {type == DimensionType::kDense, table.scalar<int32_t>(Slot::kDenseSize),
          read_index_vector(table, Slot::kArraySegmentsType, Slot::kArraySegments),
          read_index_vector(table, Slot::kArrayIndicesType, Slot::kArrayIndices)};
}

Sparsity read_sparsity(const FlatTable& table) {
  using Slot = SparsityParametersSlot;
  Sparsity result{table.vector<int32_t>(Slot::kTraversalOrder), table.vector<int32_t>(Slot::kBlockMap)};
  for (const FlatTable& level : table.tables(Slot::kDimMetadata)) result.levels.push_back(read_sparse_level(level));
  return result;
}

Tensor read_tensor(const FlatTable& table, const std::vector<Bytes>& buffers) {
  using Slot = TensorSlot;
  Tensor tensor{.name = table.string(Slot::kName),
                .type = table.scalar<ElementType>(Slot::kType),
                .shape = widen<int64_t>(table.vector<int32_t>(Slot::kShape)),
                .shape_signature = widen<int64_t>(table.vector<int32_t>(Slot::kShapeSignature)),
                .quantization = read_quantization(table.table(Slot::kQuantization)),
                .is_variable = table.flag(Slot::kIsVariable),
                .is_external = table.scalar<uint32_t>(Slot::kExternalBuffer) != 0,
                .data = get_buffer(buffers, table.scalar<uint32_t>(Slot::kBuffer))};
  if (table.has(Slot::kSparsity)) tensor.sparsity = read_sparsity(table.table(Slot::kSparsity));
  for (const int64_t extent : tensor.shape)
    require(extent >= 0, "a tensor's shape has extent {}; expected at least 0", extent);
  return tensor;
}

std::vector<int32_t> read_tensor_indices(const FlatTable& table, int field, int min_index, size_t tensor_count) {
  std::vector<int32_t> indices = table.vector<int32_t>(field);
  for (const int32_t index : indices) {
    require(index >= min_index && index < static_cast<int64_t>(tensor_count),
            "tensor index is {}; expected a value in [{}, {})", index, min_index, tensor_count);
  }
  return indices;
}

Operator read_operator(const Bytes& file, const FlatTable& table, const std::vector<FlatTable>& codes,
                       size_t tensor_count) {
  using Slot = OperatorSlot;
  const auto index = table.scalar<uint32_t>(Slot::kOpcodeIndex);
  require(index < codes.size(), "opcode_index is {}; expected less than operator_code_count={}", index, codes.size());
  const FlatTable& code = codes[index];
  Operator op{.code = Builtin{std::max<int32_t>(code.scalar<int8_t>(OperatorCodeSlot::kDeprecatedBuiltinCode),
                                                code.scalar<int32_t>(OperatorCodeSlot::kBuiltinCode))},
              .custom_name = code.string(OperatorCodeSlot::kCustomCode),
              .version = code.scalar<int32_t>(OperatorCodeSlot::kVersion, 1),
              .inputs = read_tensor_indices(table, Slot::kInputs, -1, tensor_count),
              .outputs = read_tensor_indices(table, Slot::kOutputs, 0, tensor_count),
              .intermediates = read_tensor_indices(table, Slot::kIntermediates, 0, tensor_count),
              .custom_options = read_data(file, table, Slot::kCustomOptions, Slot::kLargeCustomOptionsOffset,
                                          Slot::kLargeCustomOptionsSize)};
  read_options(table, op);
  return op;
}

Subgraph read_subgraph(const Bytes& file, const FlatTable& table, const std::vector<Bytes>& buffers,
                       const std::vector<FlatTable>& codes) {
  using Slot = SubGraphSlot;
  const std::vector<FlatTable> tensors = table.tables(Slot::kTensors);
  Subgraph subgraph{.name = table.string(Slot::kName),
                    .inputs = read_tensor_indices(table, Slot::kInputs, 0, tensors.size()),
                    .outputs = read_tensor_indices(table, Slot::kOutputs, 0, tensors.size())};
  for (const FlatTable& tensor : tensors) subgraph.tensors.push_back(read_tensor(tensor, buffers));
  for (const FlatTable& op : table.tables(Slot::kOperators)) {
    subgraph.operators.push_back(read_operator(file, op, codes, tensors.size()));
  }
  return subgraph;
}

std::vector<Signature::NamedTensor> read_named_tensors(const std::vector<FlatTable>& tables,
                                                       const std::vector<int32_t>& valid_indices) {
  std::vector<Signature::NamedTensor> named_tensors;
  for (const FlatTable& table : tables) {
    const auto tensor = table.scalar<int32_t>(TensorMapSlot::kTensorIndex);
    require(std::ranges::contains(valid_indices, tensor),
            "a signature has tensor_index={}; expected an input or output of its subgraph", tensor);
    named_tensors.push_back({table.string(TensorMapSlot::kName), tensor});
  }
  return named_tensors;
}

Signature read_signature(const FlatTable& table, const std::vector<Subgraph>& subgraphs) {
  using Slot = SignatureDefSlot;
  const auto index = table.scalar<uint32_t>(Slot::kSubgraphIndex);
  require(index < subgraphs.size(), "a signature has subgraph_index={}; expected less than subgraph_count={}", index,
          subgraphs.size());
  return {table.string(Slot::kSignatureKey), static_cast<int32_t>(index),
          read_named_tensors(table.tables(Slot::kInputs), subgraphs[index].inputs),
          read_named_tensors(table.tables(Slot::kOutputs), subgraphs[index].outputs)};
}

}  // namespace

bool has_model_identifier(const Bytes& file) { return FlatTable::has_identifier(file, "TFL3"); }

Model read_model(const Bytes& file) {
  using Slot = ModelSlot;
  constexpr uint32_t kSchemaVersion = 3;

  if (!has_model_identifier(file))
    fail(ErrorKind::kInvalidModel, "not a TensorFlow Lite model: expected the file identifier TFL3 at offset 4");
  const FlatTable root = FlatTable::get_root(file, "the model");
  const auto version = root.scalar<uint32_t>(Slot::kVersion);
  if (version != kSchemaVersion) {
    fail(ErrorKind::kInvalidModel, "the model has schema version {}; expected {}", version, kSchemaVersion);
  }

  std::vector<Bytes> buffers;
  for (const FlatTable& buffer : root.tables(Slot::kBuffers)) {
    buffers.push_back(read_data(file, buffer, BufferSlot::kData, BufferSlot::kOffset, BufferSlot::kSize));
  }
  const std::vector<FlatTable> codes = root.tables(Slot::kOperatorCodes);

  Model model{.description = root.string(Slot::kDescription)};
  for (const FlatTable& subgraph : root.tables(Slot::kSubgraphs)) {
    model.subgraphs.push_back(read_subgraph(file, subgraph, buffers, codes));
  }
  require(!model.subgraphs.empty(), "subgraphs is empty; expected at least 1");
  for (const FlatTable& signature : root.tables(Slot::kSignatureDefs)) {
    model.signatures.push_back(read_signature(signature, model.subgraphs));
  }
  for (const FlatTable& entry : root.tables(Slot::kMetadata)) {
    model.metadata[entry.string(MetadataSlot::kName)] =
        get_buffer(buffers, entry.scalar<uint32_t>(MetadataSlot::kBuffer));
  }
  return model;
}

}  // namespace tflare::tflite
