// A TFLite model as plain data. The file reader and the delegate both fill it, so each op has a single lowering.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "tflare/types.h"
#include "tflite/reader/schema.h"

namespace tflare::tflite {

/// Returns nullopt for the types that the engine cannot store unchanged.
std::optional<DataType> to_data_type(ElementType type);
std::string get_name(ElementType type);

/// Real value = scale * (stored - zero point). A tensor with no scales and no blocks is not quantized.
struct Quantization {
  std::vector<float> scales = {};
  std::vector<int64_t> zero_points = {};
  /// The axis of per-channel scales.
  int32_t axis = 0;

  /// Scales and zero points that vary over several axes. The first of `shape`, `axes` and `size` that is set applies.
  struct Blocks {
    /// Tensor indices, not yet validated. Zero points of -1 are all zero.
    int32_t scales = -1;
    int32_t zero_points = -1;
    /// The block's extent along the last axis. Without `axes`, its other extents are 1.
    int32_t size = 0;
    /// The block's extent along each axis.
    Shape shape = {};
    /// Multi-axis quantization: the block has extent 1 along these axes and spans the others, except that a `size`
    /// above 0 still sets its last extent.
    std::optional<Shape> axes = {};
  };
  std::optional<Blocks> blocks = {};
  /// Not empty if the quantization has a kind or a field that tflare does not know.
  std::string unsupported_reason = {};
};

/// The layout of a sparse constant's `data` within its dense shape.
struct Sparsity {
  struct Level {
    bool dense = true;
    int32_t dense_size = 0;
    std::vector<int32_t> segments = {};
    std::vector<int32_t> indices = {};
  };
  std::vector<int32_t> traversal_order = {};
  std::vector<int32_t> block_map = {};
  std::vector<Level> levels = {};
};

struct Tensor {
  std::string name = {};
  ElementType type = ElementType::kFloat32;
  /// May be stale, unless this is an input, a constant or a variable.
  Shape shape = {};
  /// -1 marks a dynamic dimension. Empty if the file has no signature.
  Shape shape_signature = {};
  Quantization quantization = {};
  std::optional<Sparsity> sparsity = {};
  bool is_variable = false;
  /// Whether `data` is stored in another file.
  bool is_external = false;
  /// Empty unless it is a constant.
  Bytes data = {};
};

struct Operator {
  Builtin code = Builtin::ADD;
  std::string custom_name = {};
  int32_t version = 1;
  /// Tensor indices; -1 is an omitted input.
  std::vector<int32_t> inputs = {};
  std::vector<int32_t> outputs = {};
  std::vector<int32_t> intermediates = {};
  /// See op_options.h.
  OpOptions options = {};
  Bytes custom_options = {};
  /// Not empty if the options have a field, value or table type that tflare does not know or does not honour.
  std::string unsupported_reason = {};
  /// In a delegate's partition, its node index in the host's graph. Otherwise -1.
  int32_t host_index = -1;
};

/// As in "12 CONV_2D", for the op at `index` of its subgraph. See Graph::origins.
std::string get_op_label(const Operator& op, int index);
/// "CONV_2D".
std::string get_name(Builtin code);
/// The same, or a custom op's own name.
std::string get_name(const Operator& op);

struct Subgraph {
  std::string name = {};
  std::vector<Tensor> tensors = {};
  std::vector<int32_t> inputs = {};
  std::vector<int32_t> outputs = {};
  /// In execution order.
  std::vector<Operator> operators = {};
};

struct Signature {
  struct NamedTensor {
    std::string name;
    /// One of the subgraph's inputs or outputs.
    int32_t tensor = 0;
  };
  std::string key = {};
  int32_t subgraph = 0;
  std::vector<NamedTensor> inputs = {};
  std::vector<NamedTensor> outputs = {};
};

/// Every tensor index in it, except those of `Quantization::Blocks`, is within its subgraph, and no extent of a `shape`
/// is negative.
struct Model {
  std::string description = {};
  /// At least one.
  std::vector<Subgraph> subgraphs = {};
  std::vector<Signature> signatures = {};
  /// By name, such as "TFLITE_METADATA".
  std::map<std::string, Bytes> metadata = {};
};

/// Whether `file` has the FlatBuffers file identifier of a .tflite file.
bool has_model_identifier(const Bytes& file);
/// Reads a .tflite file, or throws kInvalidModel. Constants refer to `file`, and keep it alive.
Model read_model(const Bytes& file);

}  // namespace tflare::tflite
