// Parses the flags, and passes them to python/tflare/_generate_command.py, since tokenizers are Python libraries.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/types.h"
#include "cli/model_flags.h"
#include "cli/python.h"

namespace tflare::cli {
namespace {

/// The current directory is removed from the module search path, so that its files cannot shadow a library.
constexpr const char* kBootstrapScript = R"python(
import sys
sys.path = [entry for entry in sys.path if entry]
try:
    from tflare._generate_command import main
except ImportError as error:
    sys.exit(f"tflare: generate needs the tflare package in {sys.executable} ({error}); "
             "run `pip install '.[llm]'` in tflare's source directory, or select another interpreter with --python")
sys.exit(main(sys.argv[1:]))
)python";

/// The values of numeric flags that were not given.
constexpr int kUnsetInteger = std::numeric_limits<int>::min();
constexpr double kUnsetReal = std::numeric_limits<double>::quiet_NaN();

/// Returns KEY=VALUE, as in "top_k=5" for `--top-k 5` and "cache=false" for `--no-cache`, if the flag was given.
std::optional<std::string> format_argument(const Flag& flag) {
  std::string key = flag.name.substr(flag.name.starts_with("--no-") ? 5 : flag.name.find_first_not_of('-'));
  std::ranges::replace(key, '-', '_');
  const auto format_if = [&](bool is_given, const auto& value) {
    return is_given ? std::optional(format("{}={}", key, value)) : std::nullopt;
  };
  return std::visit(Overloaded{
                        [&](bool* value) { return format_if(*value, !flag.name.starts_with("--no-")); },
                        [&](int* value) { return format_if(*value != kUnsetInteger, *value); },
                        [&](double* value) { return format_if(!std::isnan(*value), *value); },
                        [&](std::string* value) { return format_if(!value->empty(), *value); },
                        [&](auto*) -> std::optional<std::string> {
                          fail(ErrorKind::kInternal, "the list flag {} cannot be passed to Python", flag.name);
                        },
                    },
                    flag.value);
}

class Generate : public Subcommand {
  void declare(std::vector<Flag>& flags) override {
    model_flags_.declare(forwarded_flags_);
    std::erase_if(forwarded_flags_, [](const Flag& flag) {
      return flag.name == "--settings" || flag.name == "--signature" || flag.name == "--shape";
    });
    forwarded_flags_.front().help = "A .litertlm file, or an LLM .task file";
    forwarded_flags_.insert(
        forwarded_flags_.end(),
        {{"--prompt", &prompt_, "The message to answer; without it, each line of standard input continues a chat"},
         {"--max-tokens", &max_tokens_, "The most tokens in an answer (default: until the context is full)"},
         {"--temperature", &temperature_, "Divides the logits; 0 is greedy (default: the model's)"},
         {"--top-k", &top_k_, "Sample from this many of the most likely tokens; 0 is all (default: the model's)"},
         {"--top-p", &top_p_, "Sample from the most likely tokens with this total probability (default: the model's)"},
         {"--seed", &seed_, "The seed for sampling (default: the model's)"},
         {"--no-template", &no_template_, "Continue the text as it is, without the chat template"}});
    flags = forwarded_flags_;
    flags.push_back({"--python", &python_, "A Python that has tflare[llm]"});
  }

  void execute() override {
    std::vector<std::string> arguments = {"-c", kBootstrapScript};
    for (const Flag& flag : forwarded_flags_) {
      if (std::optional<std::string> argument = format_argument(flag)) arguments.push_back(std::move(*argument));
    }
    exec_python(python_, std::move(arguments));
  }

  std::vector<Flag> forwarded_flags_;
  ModelFlags model_flags_;
  std::string prompt_;
  int max_tokens_ = kUnsetInteger;
  double temperature_ = kUnsetReal;
  int top_k_ = kUnsetInteger;
  double top_p_ = kUnsetReal;
  int seed_ = kUnsetInteger;
  bool no_template_ = false;
  std::string python_ = find_default_python();
};

}  // namespace

std::unique_ptr<Subcommand> make_generate() { return std::make_unique<Generate>(); }

}  // namespace tflare::cli
