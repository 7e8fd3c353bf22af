#include "delegate/host.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/types.h"
#include "delegate/builtin_data.h"

namespace tflare::delegate {
namespace {

using tflite::ElementType;

tflite::Quantization read_affine_quantization(const abi::AffineQuantization& affine) {
  tflite::Quantization result{to_vector<float>(affine.scales), to_vector<int64_t>(affine.zero_points), affine.axis};
  // A host may store identical zero points as a single value.
  if (result.zero_points.size() == 1) result.zero_points.resize(result.scales.size(), int64_t{result.zero_points[0]});
  return result;
}

tflite::Quantization read_quantization(const abi::Tensor& tensor) {
  using Blocks = tflite::Quantization::Blocks;
  using enum abi::QuantizationKind;
  const void* const parameters = tensor.quantization;
  switch (parameters != nullptr ? tensor.quantization_kind : kNone) {
    case kNone: return {};
    case kAffine: return read_affine_quantization(*static_cast<const abi::AffineQuantization*>(parameters));
    case kBlockwise: {
      const auto& host = *static_cast<const abi::BlockQuantization*>(parameters);
      return {.blocks = Blocks{host.scales, host.zero_points, host.block_size}};
    }
    case kMultiAxis: {
      const auto& host = *static_cast<const abi::MultiAxisQuantization*>(parameters);
      return {.blocks = Blocks{host.scales, host.zero_points, host.block_size, {}, to_vector<int64_t>(host.axes)}};
    }
    case kBlockwiseV2: {
      const auto& [base, block_shape] = *static_cast<const abi::BlockQuantizationV2*>(parameters);
      return {.blocks = Blocks{base.scales, base.zero_points, base.block_size, to_vector<int64_t>(block_shape)}};
    }
  }
  return {.unsupported_reason =
              format("the host's quantization kind {} is unknown", static_cast<int>(tensor.quantization_kind))};
}

tflite::Sparsity read_sparsity(const abi::Sparsity& sparsity) {
  tflite::Sparsity result{to_vector<int32_t>(sparsity.traversal_order), to_vector<int32_t>(sparsity.block_map)};
  for (const abi::SparseLevel& level : std::span(sparsity.levels, sparsity.level_count)) {
    if (level.is_compressed == 0) {
      result.levels.push_back({.dense_size = level.dense_size});
    } else {
      result.levels.push_back({false, 0, to_vector<int32_t>(level.segments), to_vector<int32_t>(level.indices)});
    }
  }
  return result;
}

tflite::Tensor read_tensor(const abi::Tensor& tensor) {
  tflite::Tensor result{.name = tensor.name != nullptr ? tensor.name : "",
                        .type = to_element_type(tensor.type),
                        .shape = to_vector<int64_t>(tensor.dims),
                        .shape_signature = to_vector<int64_t>(tensor.dims_signature),
                        .quantization = read_quantization(tensor),
                        .is_variable = tensor.is_variable};
  if (std::ranges::any_of(result.shape, [](int64_t extent) { return extent < 0; })) {
    fail(ErrorKind::kInvalidModel, "tensor '{}' has a negative extent in its shape {}", result.name,
         to_string(result.shape));
  }
  if (tensor.sparsity != nullptr) result.sparsity = read_sparsity(*tensor.sparsity);
  if (tensor.allocation_type == abi::Allocation::kReadOnly && tensor.data != nullptr) {
    result.data = Bytes(nullptr, {static_cast<const std::byte*>(tensor.data), tensor.bytes});
  }
  return result;
}

tflite::Operator read_operator(abi::Context& context, int index) {
  abi::Node* node = nullptr;
  abi::Registration* registration = nullptr;
  require_ok(context.get_node_and_registration(&context, index, &node, &registration), "GetNodeAndRegistration");
  tflite::Operator op{.code = tflite::Builtin{registration->builtin_code},
                      .version = registration->version,
                      .inputs = to_vector<int32_t>(node->inputs),
                      .outputs = to_vector<int32_t>(node->outputs),
                      .intermediates = to_vector<int32_t>(node->intermediates)};
  const bool has_input = !op.inputs.empty() && op.inputs[0] >= 0;
  read_builtin_data(node->builtin_data, has_input ? abi::get_elements(context.tensors[op.inputs[0]].dims).size() : 0,
                    op);
  if (op.code == tflite::Builtin::CUSTOM && registration->custom_name != nullptr) {
    op.custom_name = registration->custom_name;
    op.custom_options =
        Bytes(nullptr, {static_cast<const std::byte*>(node->custom_data), static_cast<size_t>(node->custom_data_size)});
  }
  if (std::ranges::any_of(op.outputs, [](int32_t output) { return output < 0; })) {
    fail(ErrorKind::kInvalidModel, "op {} omits an output", index);
  }
  return op;
}

void ignore_report(abi::Context* /*context*/, const char* /*format*/, ...) {}

}  // namespace

void require_ok(abi::Status status, const char* function) {
  if (status != abi::kOk) fail(ErrorKind::kInternal, "the host's {} failed", function);
}

std::vector<int> get_execution_plan(abi::Context& context) {
  abi::IntArray* plan = nullptr;
  require_ok(context.get_execution_plan(&context, &plan), "GetExecutionPlan");
  return to_vector<int>(plan);
}

tflite::Subgraph read_subgraph(abi::Context& context) {
  tflite::Subgraph subgraph;
  for (const abi::Tensor& tensor : std::span(context.tensors, context.tensor_count)) {
    subgraph.tensors.push_back(read_tensor(tensor));
  }
  for (const int index : get_execution_plan(context)) subgraph.operators.push_back(read_operator(context, index));
  return subgraph;
}

bool visit_subgraph(abi::Context& context, int index, const std::function<void(abi::Context&)>& visit) {
  // The only way to count subgraphs is to request one past the last, which the host would log as an error.
  const auto report = std::exchange(context.report_error, ignore_report);
  abi::Context* other = nullptr;
  const abi::Status status = context.acquire_subgraph(&context, index, &other);
  context.report_error = report;
  if (status != abi::kOk) return false;

  const auto release = [&](abi::Context*) { context.release_subgraph(&context, index); };
  const std::unique_ptr<abi::Context, decltype(release)> acquired(other, release);
  visit(*acquired);
  return true;
}

bool has_resources(const abi::Context& context) {
  return std::ranges::any_of(std::span(context.tensors, context.tensor_count), [](const abi::Tensor& tensor) {
    return to_element_type(tensor.type) == ElementType::kResource;
  });
}

Rounding detect_host_rounding(const abi::Context& context) {
  // A process may contain several hosts, so this queries the library that defines this context's functions.
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(context.add_tensors), &library) == 0) return Rounding::kFloat;
  const std::unique_ptr<void, int (*)(void*)> handle(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* const defaults = handle ? dlsym(handle.get(), "TfLiteXNNPackDelegateOptionsDefault") : nullptr;
  if (defaults == nullptr) return Rounding::kFloat;
  const abi::XnnpackOptions options = reinterpret_cast<abi::XnnpackOptions (*)()>(defaults)();
  const bool supports_int8 = ((options.flags[0] | options.flags[1]) & abi::XnnpackOptions::kFlagQs8) != 0;
  return supports_int8 ? Rounding::kFloat : Rounding::kFixed;
}

}  // namespace tflare::delegate
