#include "delegate/partition.h"

#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "base/types.h"
#include "delegate/host.h"

namespace tflare::delegate {
namespace {

/// Appends the data pointers of the host's tensors, which must have the sizes that the plan was compiled for.
template <typename Pointer>
void append_data_pointers(const abi::Context& context, const std::vector<int32_t>& indices,
                          const std::vector<int64_t>& sizes, std::vector<Pointer>& pointers) {
  for (const int32_t index : indices) {
    const abi::Tensor& tensor = context.tensors[index];
    if (static_cast<int64_t>(tensor.bytes) != sizes[pointers.size()] || (tensor.data == nullptr && tensor.bytes > 0)) {
      fail(ErrorKind::kInvalidArgument, "tensor {} is not allocated for its shape; call AllocateTensors", index);
    }
    pointers.push_back(tensor.data);
  }
}

}  // namespace

void log_message(const std::string& line) { std::fputs(format("tflare: {}\n", line).c_str(), stderr); }

Partition::Partition(abi::Context& context, PartitionSpec spec, const Options& options, OpenDevice device, bool verbose)
    : nodes_(std::move(spec.nodes)),
      inputs_(spec.model.subgraphs[0].inputs),
      outputs_(spec.model.subgraphs[0].outputs),
      verbose_(verbose) {
  auto model = std::make_shared<Model::Data>();
  model->view = std::move(spec.model);
  session_ = Session::create(std::move(model), options, std::move(device), Variables::kWithCaller);
  initial_shapes_ = get_input_shapes(context);
  if (!spec.needs_resize) update_instance(context);
}

std::vector<Shape> Partition::get_input_shapes(const abi::Context& context) const {
  std::vector<Shape> shapes;
  for (const int32_t input : inputs_) shapes.push_back(validate_shape(to_vector<int64_t>(context.tensors[input].dims)));
  return shapes;
}

void Partition::update_instance(const abi::Context& context) {
  const std::vector<Shape> shapes = get_input_shapes(context);
  const int previous_count = session_->get_compilation_count();
  instance_ = session_->get_instance(0, shapes);
  if (!verbose_ || session_->get_compilation_count() == previous_count) return;
  log_message(format("{} {} kernels for inputs {}", instance_->origin() == PlanOrigin::kCache ? "loaded" : "compiled",
                     instance_->executable().get_plan().launches.size(), join_shapes(shapes)));
}

void Partition::prepare(abi::Context& context) {
  // Many applications allocate once before they resize.
  if (!instance_ && get_input_shapes(context) == initial_shapes_) return;
  update_instance(context);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    abi::Tensor& tensor = context.tensors[outputs_[i]];
    // The host's own kernel may have made it a constant for the old shapes, which its consumers would keep using.
    if (tensor.allocation_type == abi::Allocation::kPersistentReadOnly)
      tensor.allocation_type = abi::Allocation::kDynamic;
    require_ok(context.resize_tensor(&context, &tensor, make_array(instance_->output_shapes()[i]).release()),
               "ResizeTensor");
  }
}

void Partition::invoke(abi::Context& context) {
  if (!instance_) update_instance(context);  // Throws the lowering error.
  const Plan& plan = instance_->executable().get_plan();
  input_pointers_.clear();
  output_pointers_.clear();
  append_data_pointers(context, inputs_, plan.inputs, input_pointers_);
  append_data_pointers(context, instance_->caller_variables(), plan.inputs, input_pointers_);
  append_data_pointers(context, outputs_, plan.outputs, output_pointers_);
  append_data_pointers(context, instance_->caller_variables(), plan.outputs, output_pointers_);
  const size_t known_overflow_count = session_->get_overflows(0).size();
  session_->run(*instance_, input_pointers_, output_pointers_);
  if (!verbose_) return;
  for (const Overflow& overflow : session_->get_overflows(0) | std::views::drop(known_overflow_count))
    log_message(to_string(overflow));
}

}  // namespace tflare::delegate
