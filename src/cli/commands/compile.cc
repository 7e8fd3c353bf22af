#include "tflare/compile.h"

#include <filesystem>

#include "base/files.h"
#include "base/zip.h"
#include "cli/formats/output_file.h"
#include "cli/model_flags.h"
#include "session/model_data.h"

namespace tflare::cli {
namespace {

bool is_source_model(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const Bytes file = read_file(path, ErrorKind::kInvalidArgument);
  return !is_compiled_file(file) && (tflite::has_model_identifier(file) || !list_zip_members(file).empty());
}

class Compile : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(flags);
    flags.push_back({"-o,--output", &output_, "The .tflare file to write"});
  }

  void execute() override {
    if (output_.empty()) reject("--output is required, as in -o model.tflare");
    // Unlike other outputs, it may be the input file, if that is a compiled model.
    check_output_files({{"--output", &output_, "", Flag::kWritten}});
    const Model model = model_flags_.load();
    model_flags_.report_dynamic_dimensions();
    if (is_source_model(output_))
      reject("--output {} is a source model or a bundle and would be overwritten; choose another file", output_);
    std::vector<Variant> variants;
    if (!model_flags_.signature.empty() || !model_flags_.shapes.empty()) {
      variants.push_back({model_flags_.signature, get_shapes(model_flags_.get_input_specs(model))});
    }
    const OpenDevice opened = model_flags_.open_selected_device();
    const std::vector<std::byte> file = compile_model(model, model_flags_.options, variants);
    write_file(output_, {reinterpret_cast<const char*>(file.data()), file.size()});
    print_line("wrote {}, {:.1f} MB, for {} on {}", output_, static_cast<double>(file.size()) / 1e6,
               opened.entry.backend, opened.entry.name);
  }

  ModelFlags model_flags_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Subcommand> make_compile() { return std::make_unique<Compile>(); }

}  // namespace tflare::cli
