// Runs the model, and passes the results to check.py, which runs LiteRT and compares.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ranges>

#include "api/runner_data.h"
#include "base/text.h"
#include "cli/formats/npy.h"
#include "cli/formats/output_file.h"
#include "cli/inputs.h"
#include "cli/python.h"
#include "session/model_data.h"

namespace tflare::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kScript =
#include "check_script.inc"
    ;

// The script's exit statuses.
constexpr int kDiffers = 10;
constexpr int kCannotCompare = 11;
constexpr int kNoLiteRt = 12;
constexpr int kCpuIsBroken = 13;

/// The default limits on the relative L2 error.
constexpr double kFp32Tolerance = 1e-4;
constexpr double kFp16Tolerance = 3e-2;

class TemporaryDirectory {
 public:
  TemporaryDirectory() : path_(fs::temp_directory_path() / "tflare-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) reject("cannot create a directory in {}", fs::temp_directory_path().string());
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Returns a copy of the model whose outputs are its ops' results, in execution order. Constant-folded ops are omitted.
Model expose_op_results(const Model& model, int index) {
  auto data = std::make_shared<Model::Data>();
  data->view = model.data()->view;
  tflite::Subgraph& subgraph = data->view.subgraphs[index];
  std::vector<bool> is_constant;
  for (const tflite::Tensor& tensor : subgraph.tensors) is_constant.push_back(!tensor.data.empty());
  subgraph.outputs.clear();
  for (const tflite::Operator& op : subgraph.operators) {
    const bool is_folded =
        std::ranges::all_of(op.inputs, [&](int32_t input) { return input < 0 || is_constant[input]; });
    for (const int32_t output : op.outputs) {
      is_constant[output] = is_folded && !op.inputs.empty();
      if (!is_folded && tflite::to_data_type(subgraph.tensors[output].type)) subgraph.outputs.push_back(output);
    }
  }
  return Model(std::move(data));
}

class Check : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    input_flags_.declare(flags);
    flags.push_back({"--tolerance", &tolerance_, "The relative L2 error allowed (default 1e-4, or 3e-2 in fp16)"});
    flags.push_back({"--python", &python_, "A Python that has ai-edge-litert"});
  }

  void execute() override {
    const Model model = model_flags_.load();
    inputs_ = input_flags_.load(model, model_flags_, Missing::kRandom);
    const OpenDevice device = model_flags_.open_selected_device();
    Options& options = model_flags_.options;
    if (tolerance_ < 0) tolerance_ = options.precision == Precision::kFp16 ? kFp16Tolerance : kFp32Tolerance;

    Runner runner = model_flags_.create_runner(model, inputs_);
    input_flags_.run_with_valid_indices(runner, inputs_);
    for (const Overflow& overflow : runner.data().session->get_overflows(model_flags_.get_subgraph()))
      print_line("{}", to_string(overflow));
    std::fflush(stdout);  // The script also writes to stdout.

    directory_.emplace();
    write_file(directory_->path() + "/model.tflite", as_text(model.data()->file));
    write_file(directory_->path() + "/check.py", kScript);
    write_npz(directory_->path() + "/inputs.npz", inputs_);
    const int status = compare("outputs", model, runner);
    if (status == 0) return;
    if (status == kCpuIsBroken || options.precision == Precision::kFp32 || !report_precision_loss(model)) {
      options.precision = Precision::kFp32;
      run_and_compare("ops", expose_op_results(model, model_flags_.get_subgraph()));
    }
    fail(ErrorKind::kInternal, "{}",
         status == kCpuIsBroken ? "the CPU's own result is broken, so it cannot confirm tflare's"
                                : "the results differ from the CPU's");
  }

  /// Bisects for a short range of ops that must stay in fp32 for the outputs to match, and prints it. Returns false if
  /// the outputs differ even with all ops in fp32.
  bool report_precision_loss(const Model& model) {
    const std::vector<tflite::Operator>& ops = model.data()->view.subgraphs[model_flags_.get_subgraph()].operators;
    const int op_count = static_cast<int>(ops.size());
    std::vector<std::string>& fp32_ops = model_flags_.options.fp32_ops;
    fp32_ops.emplace_back();
    const auto matches = [&](int first, int last) {
      fp32_ops.back() = format("{}-{}", first, last);
      return run_and_compare("quiet", model) == 0;
    };
    const bool is_caused_by_fp16 = op_count > 0 && matches(0, op_count - 1);
    if (is_caused_by_fp16) {
      // Each search excludes the endpoint that is known to match.
      const auto last_candidates = std::views::iota(0, op_count - 1);
      const int last = *std::ranges::partition_point(last_candidates, [&](int index) { return !matches(0, index); });
      const auto first_candidates = std::views::iota(1, last + 1);
      const int first =
          *std::ranges::partition_point(first_candidates, [&](int index) { return matches(index, last); }) - 1;
      const auto get_label = [&](int index) { return tflite::get_op_label(ops[index], index); };
      fp32_ops.back() = first == last ? std::to_string(first) : format("{}-{}", first, last);
      print_line("{} precision in fp16; --fp32-ops {} keeps {} in fp32",
                 first == last ? format("op {} loses", get_label(first))
                               : format("ops {} to {} lose", get_label(first), get_label(last)),
                 fp32_ops | std::views::join_with(',') | std::ranges::to<std::string>(), first == last ? "it" : "them");
    }
    fp32_ops.pop_back();
    return is_caused_by_fp16;
  }

  int run_and_compare(const std::string& mode, const Model& model) {
    Runner runner = model_flags_.create_runner(model, inputs_);
    runner.run();
    return compare(mode, model, runner);
  }

  /// Returns the script's exit status: 0, kDiffers or kCpuIsBroken. Each result is saved under its tensor index.
  int compare(const std::string& mode, const Model& model, Runner& runner) {
    const std::string& directory = directory_.value().path();
    const int subgraph = model_flags_.get_subgraph();
    std::vector<Tensor> results;
    for (const int32_t index : model.data()->view.subgraphs[subgraph].outputs) {
      const Tensor& output = runner.output(results.size());
      TensorSpec spec = output.spec();
      spec.name = std::to_string(index);
      results.emplace_back(spec, std::shared_ptr<std::byte>(std::shared_ptr<void>(), output.bytes().data()));
    }
    write_npz(directory + "/results.npz", results);

    const int status = run_python(python_, {directory + "/check.py", mode, directory, model_flags_.signature,
                                            std::to_string(subgraph), format("{}", tolerance_)});
    if (status == kNoLiteRt) reject("check needs LiteRT: {} -m pip install ai-edge-litert", python_);
    if (status == kCannotCompare) {
      std::string reason;
      std::getline(std::ifstream(directory + "/problem.txt"), reason);
      reject("{}", reason);
    }
    if (status != 0 && status != kDiffers && status != kCpuIsBroken)
      reject("LiteRT's interpreter failed under {}", python_);
    return status;
  }

  std::vector<Tensor> inputs_;
  std::optional<TemporaryDirectory> directory_;
  ModelFlags model_flags_;
  InputFlags input_flags_;
  double tolerance_ = -1;
  std::string python_ = find_default_python();
};

}  // namespace

std::unique_ptr<Subcommand> make_check() { return std::make_unique<Check>(); }

}  // namespace tflare::cli
