#include "cli/model_flags.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "base/types.h"
#include "cli/formats/settings_file.h"
#include "cli/progress.h"
#include "session/dynamic_dimensions.h"
#include "session/session.h"
#include "session/signature_order.h"
#include "session/stored_options.h"

namespace tflare::cli {
namespace {

Shape parse_shape(std::string_view text) {
  Shape shape;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of(",x", start), text.size());
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + end, shape.emplace_back());
    if (error != std::errc() || stop != text.data() + end)
      reject("--shape is '{}'; expected extents such as 1,224,224,3", text);
    start = end + 1;
  }
  return validate_shape(shape);
}

/// Returns the indices of the inputs that have no value yet, in the order that the `unnamed` values fill them: `args_N`
/// by N, and then the graph's order. That order is arbitrary in a model with a signature, so it may not decide between
/// inputs of the same rank, where a swap could go undetected.
std::vector<size_t> order_unassigned_inputs(const std::vector<TensorSpec>& specs,
                                            const std::vector<std::string>& values,
                                            std::span<const std::string> unnamed, const std::string& flag) {
  std::vector<std::string> aliases;
  for (size_t i = 0; i < specs.size(); ++i) aliases.push_back(values[i].empty() ? specs[i].alias : "");
  std::vector<size_t> order = sort_numbered_inputs(aliases);
  const size_t numbered_count = order.size();
  std::vector<std::string> unordered_names;
  std::set<size_t> ranks;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!values[i].empty() || std::ranges::contains(order, i)) continue;
    order.push_back(i);
    if (aliases[i].empty()) continue;
    unordered_names.push_back(aliases[i]);
    ranks.insert(specs[i].shape.size());
  }
  if (unnamed.size() <= numbered_count || unnamed.size() > order.size()) return order;
  const bool all_get_one_value =
      unnamed.size() == order.size() &&
      std::ranges::count(unnamed.subspan(numbered_count), unnamed.back()) == order.size() - numbered_count;
  if (ranks.size() < unordered_names.size() && !all_get_one_value) {
    reject("{} {} is ambiguous, because the model does not record the order of its inputs {}; write {} NAME={}", flag,
           unnamed[numbered_count], join(unordered_names), flag, unnamed[numbered_count]);
  }
  return order;
}

}  // namespace

void ModelFlags::declare(std::vector<Flag>& flags) {
  flags.insert(flags.end(),
               {{"model", &path, "A .tflite or .tflare file, or BUNDLE.task:MEMBER.tflite", Flag::kRead},
                {"--backend", &backend, "auto (the default), cuda, vulkan, opencl, gles or emulator"},
                {"--device", &device, "The device index within the back end (default 0)"},
                {"--precision", &precision, "fp32 (the default) or fp16"},
                {"--fp32-ops", &fp32_ops, "In fp16, keep these ops in fp32, as in 12,20-25,SOFTMAX"},
                {"--rounding", &rounding, "How quantized ops scale: float (the default, as XNNPACK) or fixed"},
                {"--target", &target, "Use only the features of this kind of device, such as sm_75"},
                {"--storage", &storage,
                 "Prefer buffer, image_buffer, texture_2d, texture_3d, texture_array or single_texture_2d"},
                {"--no-fusion", &no_fusion, "Keep each op in kernels of its own"},
                {"--settings", &settings, "A TFLiteSettings JSON file; flags override it", Flag::kRead},
                {"--signature", &signature, "The key of the signature to run"},
                {"--shape", &shapes, "Resize an input: [NAME=]1,224,224,3"},
                {"--tuning", &tuning, "none (the default), fast or exhaustive; the cache keeps the result"},
                {"--cache-dir", &cache_dir, "Keep compiled plans here, not in $TFLARE_CACHE_DIR or ~/.cache/tflare"},
                {"--no-cache", &no_cache, "Neither read nor write the cache"}});
}

Model ModelFlags::load() {
  Model model(path);
  model_ = model.data();
  resolve_options();
  return model;
}

LanguageModel ModelFlags::load_language_model() {
  LanguageModel model(path);
  model_ = std::make_shared<const Model::Data>();
  resolve_options();
  return model;
}

void ModelFlags::resolve_options() {
  Settings merged =
      settings.empty() ? get_default_settings(*model_) : apply_stored_options(read_settings_file(settings), *model_);
  if (!backend.empty()) merged.set("backend", backend);
  if (!device.empty()) merged.set("device", device);
  if (!precision.empty()) merged.set("precision", precision);
  if (!fp32_ops.empty()) merged.set("fp32_ops", fp32_ops);
  if (!rounding.empty()) merged.set("rounding", rounding);
  if (!target.empty()) merged.set("target", target);
  if (!storage.empty()) merged.set("storage", storage);
  if (no_fusion) merged.fusion = false;
  if (!tuning.empty()) merged.set("tuning", tuning);
  if (!cache_dir.empty()) merged.set("cache_dir", cache_dir);
  merged.cache = !no_cache;
  options = merged.options();
  options.progress = make_progress_display();
}

OpenDevice ModelFlags::open_selected_device() const {
  OpenDevice opened = open_device(options, *model_);
  if (options.backend == "auto" && !opened.entry.is_gpu) {
    print_note("{}running on the CPU through {} (see `tflare devices`)",
               model_->compiled_plans.empty() ? "no GPU found, so " : "", opened.entry.backend);
  }
  return opened;
}

std::vector<TensorSpec> ModelFlags::get_input_specs(const Model& model) const {
  std::vector<TensorSpec> specs = model.inputs(signature);
  const std::vector<std::string> texts = assign_to_inputs(shapes, specs, "--shape");
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!texts[i].empty()) specs[i].shape = parse_shape(texts[i]);
  }
  return specs;
}

void ModelFlags::report_dynamic_dimensions() const {
  const tflite::Subgraph& graph = model_->view.subgraphs[get_subgraph()];
  for (const int32_t index : graph.inputs) {
    const tflite::Tensor& input = graph.tensors[index];
    if (!shapes.empty() || !has_unresolved_dimension(input)) continue;
    print_note("input '{}' has the dynamic shape {}, which defaults to {}; set it with --shape", input.name,
               to_string(input.shape_signature), to_string(input.shape));
  }
}

Runner ModelFlags::create_runner(const Model& model, const std::vector<Tensor>& inputs) const {
  Runner runner = Runner(model, options).signature(signature);
  for (size_t i = 0; i < inputs.size(); ++i) runner.resize(i, inputs[i].shape());
  runner.prepare();
  for (size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i].bytes(), runner.input(i).bytes().begin());
  return runner;
}

PlanRequest ModelFlags::create_plan_request(const OpenDevice& opened, std::vector<Shape> input_shapes) const {
  return {*model_, options, opened.device, get_subgraph(), std::move(input_shapes)};
}

std::vector<std::string> assign_to_inputs(const std::vector<std::string>& arguments,
                                          const std::vector<TensorSpec>& specs, const std::string& flag) {
  std::vector<std::string> values(specs.size());
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
      unnamed.push_back(argument);
      continue;
    }
    const std::string name = argument.substr(0, equals);
    std::string& value = values[find_tensor(specs, name, "input")];
    if (!value.empty()) reject("{} is given twice for input '{}'", flag, name);
    value = argument.substr(equals + 1);
  }
  const std::vector<size_t> order = order_unassigned_inputs(specs, values, unnamed, flag);
  if (unnamed.size() > order.size()) {
    reject("{} has {} values, but the model has {} input(s)", flag, arguments.size(), specs.size());
  }
  for (size_t i = 0; i < unnamed.size(); ++i) values[order[i]] = unnamed[i];
  return values;
}

std::string describe(const TensorSpec& spec) { return format("{} {}", get_name(spec.type), to_string(spec.shape)); }

}  // namespace tflare::cli
