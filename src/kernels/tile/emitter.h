// A kernel under construction, with the tensors and constants that it binds.
#pragma once

#include <map>
#include <span>
#include <variant>
#include <vector>

#include "kernels/analysis/schedule_context.h"
#include "kernels/tile/packing.h"
#include "kernels/tile/view.h"

namespace tflare {

/// Constants that share a binding, one after another, each aligned to a vector.
using Blob = std::vector<Packing>;
/// The root of a Placement, or constants.
using BindingSource = std::variant<TensorId, Blob>;

struct EmittedKernel {
  Kernel kernel;
  std::vector<BindingSource> bindings;
};

class Emitter {
 public:
  Emitter(const ScheduleContext& context, int64_t groups, int threads)
      : context(context), builder(context.target, groups, threads) {}

  /// A tensor in global memory, constant or not.
  const View& global(TensorId tensor);
  const View& output(TensorId tensor);
  View constant(const Packing& packing);
  /// Where `mask` holds, stores the non-zero `value` to one word of the status buffer.
  void set_status_word(int index, const Expr& value, const Expr& mask);

  EmittedKernel finish(int resident_groups) &&;

  const ScheduleContext& context;
  KernelBuilder builder;

 private:
  int bind(BindingSource source);

  std::vector<BindingSource> bindings_;
  std::vector<bool> written_;
  std::map<TensorId, View> views_;
  std::map<Packing, View> constants_;
  int common_blob_ = -1;
  int64_t common_bytes_ = 0;
};

}  // namespace tflare
