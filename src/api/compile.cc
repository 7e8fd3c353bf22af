#include "tflare/compile.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/types.h"
#include "cache/keys.h"
#include "session/session.h"
#include "session/settings.h"
#include "session/stored_options.h"

namespace tflare {
namespace {

std::vector<Variant> list_default_variants(const Model& model) {
  std::vector<Variant> variants(1);
  std::set<int> subgraphs = {0};
  for (const std::string& key : model.signatures()) {
    if (subgraphs.insert(model.data()->get_subgraph(key)).second) variants.push_back({key});
  }
  return variants;
}

std::vector<Shape> get_input_shapes(const Model& model, const Variant& variant) {
  for (const Shape& shape : variant.input_shapes) validate_shape(shape);
  return variant.input_shapes.empty() ? get_shapes(model.inputs(variant.signature)) : variant.input_shapes;
}

std::string describe_plan(const PlanRequest& request, const std::string& signature, const LoadedPlan& loaded) {
  return format("{}({}), {}, {} rounding, tuning {}, {} kernels, for {}", signature, join_shapes(request.input_shapes),
                get_name(request.options.precision), get_name(request.options.rounding), get_name(loaded.tuning),
                loaded.executable->get_plan().launches.size(), request.device->get_identity());
}

}  // namespace

std::vector<std::byte> compile_model(const Model& model, const Options& options, const std::vector<Variant>& variants) {
  const Model::Data& data = *model.data();
  if (data.untied_view)
    fail(ErrorKind::kInvalidArgument, "a .tflare file cannot store tied state; compile the original model");
  const Options resolved = inherit_stored_options(options, data);
  const OpenDevice opened = open_device(resolved, data);
  CompiledFile compiled{data.file, resolved.precision, get_stored_options(resolved), data.compiled_plans};
  for (const Variant& variant : variants.empty() ? list_default_variants(model) : variants) {
    const PlanRequest request{.model = data,
                              .options = resolved,
                              .device = opened.device,
                              .subgraph = data.get_subgraph(variant.signature),
                              .input_shapes = get_input_shapes(model, variant),
                              .keep_saved = true};
    const LoadedPlan loaded = load_plan(request);
    if (loaded.saved.empty()) {
      fail(ErrorKind::kUnsupported, "{} provides no machine code to save; choose another back end",
           opened.entry.backend);
    }
    std::erase_if(compiled.plans, [&](const CompiledPlan& plan) { return plan.key == loaded.key; });
    compiled.plans.push_back({loaded.key, opened.entry.backend, compute_device_key(*opened.device),
                              describe_plan(request, variant.signature, loaded), loaded.saved});
  }
  return write_compiled_file(compiled);
}

}  // namespace tflare
