#include "kernels/tile/emitter.h"

#include <algorithm>

#include "base/error.h"
#include "base/status_words.h"
#include "graph/value_range.h"

namespace tflare {
namespace {

/// If the target has kMinBindingsForSharing bindings, a constant this large gets its own, so that other launches can
/// share it.
constexpr int64_t kSharedConstantBytes = 32 << 10;
constexpr int kMinBindingsForSharing = 32;

}  // namespace

int Emitter::bind(BindingSource source) {
  bindings_.push_back(std::move(source));
  written_.push_back(false);
  return builder.bind(std::holds_alternative<Blob>(bindings_.back()) ? Access::kConstant : Access::kRead);
}

const View& Emitter::global(TensorId tensor) {
  const auto [entry, is_new] = views_.try_emplace(tensor);
  if (!is_new) return entry->second;
  if (context.graph[tensor].data) return entry->second = constant(make_plain_packing(context.graph, tensor));
  const Placement& placement = context.placements[tensor];
  const auto known = std::ranges::find(bindings_, BindingSource(placement.root));
  const int memory = known != bindings_.end() ? static_cast<int>(known - bindings_.begin()) : bind(placement.root);
  View& view = entry->second = {memory, placement.layout};
  if (placement.layout.element == DataType::kF32) {
    view.check_fp16_range = [this](std::span<const Expr> values, const Expr& mask) {
      set_status_word(kOverflowStatusWord, word(1), mask & has_large_value(values, kFp16OverflowThreshold));
    };
  }
  return view;
}

void Emitter::set_status_word(int index, const Expr& value, const Expr& mask) {
  if (!mask.is(0)) builder.store({output(context.graph.status).memory, 4 * index}, 4, {value}, mask);
}

const View& Emitter::output(TensorId tensor) {
  const View& view = global(tensor);
  written_[view.memory] = true;
  return view;
}

View Emitter::constant(const Packing& packing) {
  const auto [entry, is_new] = constants_.try_emplace(packing);
  View& view = entry->second;
  if (!is_new) return view;
  view.layout = get_packed_layout(context.graph, packing);
  const int64_t bytes = view.layout.bytes();
  if (bytes >= kSharedConstantBytes && context.target.max_bindings >= kMinBindingsForSharing) {
    view.memory = bind(Blob{packing});
    return view;
  }
  if (common_blob_ < 0) common_blob_ = bind(Blob{});
  view.memory = common_blob_;
  view.layout.offset = common_bytes_ * 8 / get_bit_width(packing.element);
  common_bytes_ += round_up(bytes, kVectorBytes);
  std::get<Blob>(bindings_[common_blob_]).push_back(packing);
  return view;
}

EmittedKernel Emitter::finish(int resident_groups) && {
  if (std::ssize(bindings_) > context.target.max_bindings) {
    fail(ErrorKind::kUnsupported, "an op needs {} buffers at once, and the device allows {}", bindings_.size(),
         context.target.max_bindings);
  }
  Kernel kernel = std::move(builder).finish();
  kernel.resident_groups = resident_groups;
  for (size_t i = 0; i < written_.size(); ++i) {
    if (written_[i]) kernel.bindings[i] = Access::kWrite;
    if (bindings_[i] == BindingSource(context.graph.status)) kernel.status_binding = static_cast<int>(i);
  }
  return {std::move(kernel), std::move(bindings_)};
}

}  // namespace tflare
