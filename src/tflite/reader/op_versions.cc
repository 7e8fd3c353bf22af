#include "tflite/reader/op_versions.h"

#include <algorithm>
#include <array>
#include <map>

#include "tflite/reader/op_options.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

/// The CPU's other kernels apply only the activations that are clamps, and silently skip TANH and SIGN_BIT.
bool applies_any_activation(Builtin code) {
  using enum Builtin;
  return std::ranges::contains(
      std::array{FULLY_CONNECTED, SVDF, RNN, UNIDIRECTIONAL_SEQUENCE_RNN, BIDIRECTIONAL_SEQUENCE_RNN, LSTM,
                 UNIDIRECTIONAL_SEQUENCE_LSTM, BIDIRECTIONAL_SEQUENCE_LSTM},
      code);
}

}  // namespace

int32_t get_max_version(const Operator& op) {
  using enum Builtin;
  // The versions that LiteRT 2.5 registers, where they exceed 1. Before raising one, check what the new version adds.
  // clang-format off
  static const std::map<Builtin, int32_t> max_versions = {
      {ABS, 5}, {ADD, 6}, {ARG_MAX, 3}, {ARG_MIN, 3}, {AVERAGE_POOL_2D, 3}, {BATCH_MATMUL, 6}, {BATCH_TO_SPACE_ND, 4},
      {BIDIRECTIONAL_SEQUENCE_LSTM, 3}, {BIDIRECTIONAL_SEQUENCE_RNN, 3}, {BROADCAST_TO, 5}, {CAST, 10},
      {CONCATENATION, 7}, {CONV_2D, 8}, {COS, 2}, {DEPTHWISE_CONV_2D, 7}, {DEPTH_TO_SPACE, 2}, {DEQUANTIZE, 10},
      {DIV, 2}, {DYNAMIC_UPDATE_SLICE, 6}, {EMBEDDING_LOOKUP, 6}, {EQUAL, 5}, {EXP, 2}, {FAKE_QUANT, 2}, {FILL, 5},
      {FLOOR_DIV, 3}, {FLOOR_MOD, 2}, {FULLY_CONNECTED, 18}, {GATHER, 8}, {GATHER_ND, 6}, {GELU, 3}, {GREATER, 3},
      {GREATER_EQUAL, 3}, {L2_NORMALIZATION, 2}, {LEAKY_RELU, 2}, {LESS, 3}, {LESS_EQUAL, 2}, {LOG, 2}, {LOGISTIC, 3},
      {LOG_SOFTMAX, 2}, {LSTM, 4}, {MAXIMUM, 4}, {MAX_POOL_2D, 3}, {MEAN, 3}, {MINIMUM, 4}, {MIRROR_PAD, 3}, {MUL, 8},
      {NOT_EQUAL, 4}, {PACK, 5}, {PAD, 6}, {PADV2, 6}, {QUANTIZE, 6}, {RANGE, 2}, {REDUCE_MAX, 3}, {REDUCE_MIN, 3},
      {REDUCE_PROD, 2}, {RELU, 3}, {RELU6, 3}, {RESIZE_BILINEAR, 4}, {RESIZE_NEAREST_NEIGHBOR, 4}, {REVERSE_V2, 4},
      {RNN, 3}, {RSQRT, 3}, {SELECT, 4}, {SELECT_V2, 2}, {SIGN, 2}, {SIN, 2}, {SLICE, 8}, {SOFTMAX, 4},
      {SPACE_TO_BATCH_ND, 4}, {SPACE_TO_DEPTH, 2}, {SPARSE_TO_DENSE, 3}, {SPLIT, 5}, {SPLIT_V, 3}, {SQRT, 2},
      {SQUARED_DIFFERENCE, 2}, {SQUEEZE, 2}, {STRIDED_SLICE, 8}, {SUB, 5}, {SUM, 3}, {SVDF, 4}, {TANH, 3}, {TILE, 3},
      {TOPK_V2, 3}, {TRANSPOSE, 9}, {TRANSPOSE_CONV, 5}, {UNIDIRECTIONAL_SEQUENCE_LSTM, 4},
      {UNIDIRECTIONAL_SEQUENCE_RNN, 3}, {UNPACK, 6}, {WHERE, 2},
  };
  // clang-format on
  constexpr auto kCustomOpsWithVersion2 =
      std::to_array<std::string_view>({"Landmarks2TransformMatrix", "TransformLandmarks", "TransformTensorBilinear"});
  if (op.code == CUSTOM) return std::ranges::contains(kCustomOpsWithVersion2, op.custom_name) ? 2 : 1;
  const auto found = max_versions.find(op.code);
  return found != max_versions.end() ? found->second : 1;
}

void require_known_format(const Operator& op) {
  const int32_t max_version = get_max_version(op);
  require_supported(op.version >= 1 && op.version <= max_version,
                    "version {} is unknown; tflare knows versions 1 to {}", op.version, max_version);
  require_supported(op.unsupported_reason.empty(), "{} (op version {})", op.unsupported_reason, op.version);
  const Activation activation = get_fused_activation(op);
  require_supported(activation <= Activation::kRelu6 || applies_any_activation(op.code),
                    "fused_activation_function {} is not supported for this op",
                    kEnumNames<Activation>.at(static_cast<size_t>(activation)));
}

}  // namespace tflare::tflite
