#include <algorithm>
#include <cstdio>

#include "base/text.h"
#include "cli/model_flags.h"
#include "cli/report/describe.h"
#include "cli/report/language_model_report.h"
#include "cli/shape_inference.h"
#include "generate/container.h"
#include "tflite/lowering/lower.h"

namespace tflare::cli {
namespace {

void print_tensor(std::string_view role, const tflite::Tensor& tensor, const std::string& shape) {
  print_line("{:<10} {}: {}", role, tensor.name, describe_type(tensor, shape));
}

/// `input_shapes` is empty unless the inputs are resized, in which case no dimension is dynamic. Output shapes are
/// inferred if every op is supported, since the declared ones may be stale.
void print_inputs_and_outputs(const tflite::Model& view, int subgraph_index, const std::vector<Shape>& input_shapes,
                              bool is_supported) {
  const tflite::Subgraph& subgraph = view.subgraphs[subgraph_index];
  const bool is_resized = !input_shapes.empty();
  for (size_t i = 0; i < subgraph.inputs.size(); ++i) {
    const tflite::Tensor& input = subgraph.tensors[subgraph.inputs[i]];
    print_tensor("input", input, to_string(is_resized ? input_shapes[i] : get_declared_shape(input)));
  }
  std::vector<Shape> output_shapes;
  if (is_supported) output_shapes = infer_shapes(view, subgraph_index, input_shapes, subgraph.outputs);
  for (size_t i = 0; i < subgraph.outputs.size(); ++i) {
    const tflite::Tensor& output = subgraph.tensors[subgraph.outputs[i]];
    const Shape& declared = get_declared_shape(output);
    if (!is_resized && (!is_supported || std::ranges::contains(declared, -1))) {
      print_tensor("output", output, to_string(declared));
    } else {
      print_tensor("output", output, is_supported ? to_string(output_shapes[i]) : "of unknown shape");
    }
  }
}

std::string join_port_names(const std::vector<tflite::Signature::NamedTensor>& ports) {
  std::vector<std::string> names;
  for (const tflite::Signature::NamedTensor& port : ports) names.push_back(port.name);
  return join(names);
}

class Inspect : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    flags.push_back({"--source", &print_source_, "Also print each kernel's source"});
  }

  void execute() override {
    if (generate::is_container_file(model_flags_.path)) {
      print_language_model(model_flags_.path);
      return;
    }
    const Model model = model_flags_.load();
    const tflite::Model& view = model.data()->view;
    const int index = model_flags_.get_subgraph();
    const tflite::Subgraph& subgraph = view.subgraphs[index];
    std::vector<Shape> shapes;
    if (!model_flags_.shapes.empty()) shapes = get_shapes(model_flags_.get_input_specs(model));
    const std::vector<tflite::UnsupportedOp> unsupported_ops = tflite::find_unsupported_ops(view, index, shapes);
    print_inputs_and_outputs(view, index, shapes, unsupported_ops.empty());
    for (const tflite::Signature& signature : view.signatures) {
      print_line("signature  {}: ({}) -> ({})", signature.key, join_port_names(signature.inputs),
                 join_port_names(signature.outputs));
    }
    for (const std::string& name : model.file_names()) print_line("file       {}", name);
    for (const CompiledPlan& plan : model.data()->compiled_plans) print_line("compiled   {}", plan.description);

    model_flags_.report_dynamic_dimensions();
    for (const tflite::UnsupportedOp& unsupported : unsupported_ops) {
      print_line("unsupported  op {} {}: {}", unsupported.op, unsupported.name, unsupported.reason);
    }
    if (!unsupported_ops.empty()) {
      fail(ErrorKind::kUnsupported, "cannot run {} of the model's {} ops", unsupported_ops.size(),
           subgraph.operators.size());
    }

    const OpenDevice device = model_flags_.open_selected_device();
    Plan plan;
    const Tuning tuning =
        rebuild_plan(model_flags_.create_plan_request(device, get_shapes(model_flags_.get_input_specs(model))),
                     [&](Plan compiled) { plan = std::move(compiled); });
    print_line("");
    print_line("{} ops in {} kernels, for {} on {}{}", subgraph.operators.size(), plan.launches.size(),
               device.entry.backend, device.entry.name, tuning == Tuning::kNone ? "" : ", as tuned");
    print_kernels(plan, *device.device);
  }

  void print_kernels(const Plan& plan, const Device& device) const {
    const std::vector<size_t> first_launches = find_first_launches(plan);
    for (size_t i = 0; i < plan.launches.size(); ++i) {
      const Launch& launch = plan.launches[i];
      const Kernel& kernel = plan.kernels[launch.kernel];
      print_line("{:>4}  {}: {}", i, launch.schedule, join(launch.ops));
      if (!kernel.images.empty()) print_line("      in {}", describe_storage(kernel));
      if (print_source_ && first_launches[i] < i) print_line("      the source of kernel {}", first_launches[i]);
      if (print_source_ && first_launches[i] == i) std::puts(device.get_source(kernel).c_str());
    }
  }

  ModelFlags model_flags_;
  bool print_source_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace tflare::cli
