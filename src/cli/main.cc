#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "base/text.h"
#include "base/types.h"
#include "cli/formats/output_file.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsageError = 2;

struct SubcommandEntry {
  const char* name;
  const char* help;
  std::unique_ptr<Subcommand> subcommand;
  std::vector<Flag> flags = {};
};

void add_flag(CLI::App& parser, const Flag& flag) {
  CLI::Option* option = std::visit(
      Overloaded{
          [&](bool* value) { return parser.add_flag(flag.name, *value, flag.help); },
          [&](std::vector<double>* value) { return parser.add_option(flag.name, *value, flag.help)->delimiter(','); },
          [&](auto* value) { return parser.add_option(flag.name, *value, flag.help); },
      },
      flag.value);
  if (!flag.name.starts_with('-')) option->required();
}

void report_usage_error(const CLI::ParseError& error, const CLI::App& app, const std::string& first_argument) {
  if (app.get_subcommands().empty() && !first_argument.starts_with('-')) {
    std::vector<std::string> names;
    for (const CLI::App* subcommand : app.get_subcommands({})) names.push_back(subcommand->get_name());
    return print_note("'{}' is not a command; the commands are {}", first_argument, join(names));
  }
  // A list flag consumes all the arguments after it, so a model that follows one seems to be missing.
  const bool takes_inputs =
      !app.get_subcommands().empty() && app.get_subcommands()[0]->get_option_no_throw("--input") != nullptr;
  const std::string usage = takes_inputs ? format("the form is `tflare {} MODEL --input FILE`; ", first_argument) : "";
  print_note("{} ({}see --help)", error.what(), usage);
}

int run_command(int argc, char** argv) {
  SubcommandEntry entries[] = {
      {"devices", "List the devices, and what each unavailable back end needs", make_devices()},
      {"run", "Run a model on images, WAV audio or .npy files", make_run()},
      {"generate", "Answer a prompt, or chat, with a language model", make_generate()},
      {"bench", "Time a model", make_bench()},
      {"profile", "Time each of a model's kernels", make_profile()},
      {"tune", "Find a model's fastest kernels for this device by measuring", make_tune()},
      {"compile", "Write a .tflare file, which starts with no compiler", make_compile()},
      {"cache", "Show or clear the cache of compiled plans", make_cache()},
      {"inspect", "Show a model's inputs, outputs, unsupported ops and kernels", make_inspect()},
      {"check", "Compare a model's results with LiteRT's CPU interpreter", make_check()},
  };
  CLI::App app("Runs TensorFlow Lite models on GPUs.", "tflare");
  app.set_version_flag("--version", "tflare " TFLARE_VERSION);
  for (SubcommandEntry& entry : entries) {
    CLI::App* parser = app.add_subcommand(entry.name, entry.help);
    entry.subcommand->declare(entry.flags);
    for (const Flag& flag : entry.flags) add_flag(*parser, flag);
  }
  app.require_subcommand(0, 1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    report_usage_error(error, app, argc > 1 ? argv[1] : "");
    return kExitUsageError;
  }
  for (const SubcommandEntry& entry : entries) {
    if (!app.got_subcommand(entry.name)) continue;
    check_output_files(entry.flags);
    entry.subcommand->execute();
    if (std::fflush(stdout) != 0) reject("cannot write to standard output");
    return 0;
  }
  std::fputs(app.help().c_str(), stderr);
  return kExitUsageError;
}

}  // namespace

void write_line(FILE* stream, std::string line) {
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  line += '\n';
  std::fputs(line.c_str(), stream);
}

}  // namespace tflare::cli

int main(int argc, char** argv) {
  try {
    return tflare::cli::run_command(argc, argv);
  } catch (const std::bad_alloc&) {
    tflare::cli::print_note("out of memory");
  } catch (const std::exception& error) {
    tflare::cli::print_note("{}", error.what());
  }
  return tflare::cli::kExitFailure;
}
