// The flags shared by all subcommands that take a model.
#pragma once

#include <string>
#include <vector>

#include "backends/registry.h"
#include "cli/subcommand.h"
#include "session/plan_loader.h"
#include "tflare/language_model.h"
#include "tflare/runner.h"

namespace tflare::cli {

struct ModelFlags {
  std::string path;
  std::string backend;
  std::string device;
  std::string precision;
  std::string fp32_ops;
  std::string rounding;
  std::string target;
  std::string storage;
  bool no_fusion = false;
  std::string settings;
  std::string signature;
  std::vector<std::string> shapes;
  std::string tuning;
  std::string cache_dir;
  bool no_cache = false;
  /// Set by `load`. Flags override the settings file. A compiled model's options are the defaults.
  Options options;

  void declare(std::vector<Flag>& flags);

  /// Reads the model. Must be called before the members below.
  Model load();
  /// Instead of `load`. Only `options` and `open_selected_device` then apply.
  LanguageModel load_language_model();
  /// Returns the index of the subgraph that the selected signature runs.
  int get_subgraph() const { return model_->get_subgraph(signature); }
  /// Opens the device, and prints a note if "auto" found no GPU. Runners created while the result is alive share its
  /// context.
  OpenDevice open_selected_device() const;
  /// Returns the inputs of the selected signature, with the shapes from --shape.
  std::vector<TensorSpec> get_input_specs(const Model& model) const;
  /// Prints a note for each input with an unresolved dynamic dimension. For subcommands that have no input file to
  /// infer it from.
  void report_dynamic_dimensions() const;
  /// Creates a Runner for the selected signature, compiled for the shapes of `inputs` and initialized with their data.
  Runner create_runner(const Model& model, const std::vector<Tensor>& inputs) const;
  /// Returns a request for the selected signature. It holds references to this object.
  PlanRequest create_plan_request(const OpenDevice& opened, std::vector<Shape> input_shapes) const;

 private:
  void resolve_options();

  std::shared_ptr<const Model::Data> model_;
};

/// Returns one value, possibly empty, for each of `specs`, from arguments of the form [NAME=]VALUE. Unnamed values are
/// assigned to the remaining inputs in the exporter's order, and are rejected if that is ambiguous.
std::vector<std::string> assign_to_inputs(const std::vector<std::string>& arguments,
                                          const std::vector<TensorSpec>& specs, const std::string& flag);

/// Returns a string such as "float32 [1, 224, 224, 3]".
std::string describe(const TensorSpec& spec);

}  // namespace tflare::cli
