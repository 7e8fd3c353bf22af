// The interface of subcommands. Each is one file with a Subcommand, and one entry in main.cc.
#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"

namespace tflare::cli {

/// A name without dashes is a required positional argument. A bool is a switch, and a list may be repeated.
struct Flag {
  enum File : uint8_t { kNone, kRead, kWritten };

  std::string name;
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*, std::vector<double>*> value;
  std::string help;
  /// Before any work, each written file is checked to be writable, and distinct from the other files.
  File file = kNone;
};

class Subcommand {
 public:
  virtual ~Subcommand() = default;
  /// Appends flags that point into this object. Their current values are the defaults.
  virtual void declare(std::vector<Flag>& flags) = 0;
  /// Throws Error, which ends the program with a one-line message and exit status 1.
  virtual void execute() = 0;
};

std::unique_ptr<Subcommand> make_devices();
std::unique_ptr<Subcommand> make_run();
std::unique_ptr<Subcommand> make_generate();
std::unique_ptr<Subcommand> make_bench();
std::unique_ptr<Subcommand> make_profile();
std::unique_ptr<Subcommand> make_tune();
std::unique_ptr<Subcommand> make_compile();
std::unique_ptr<Subcommand> make_cache();
std::unique_ptr<Subcommand> make_inspect();
std::unique_ptr<Subcommand> make_check();

/// Replaces control characters, which a model's names may contain, with spaces.
void write_line(FILE* stream, std::string line);

/// Prints to standard output.
template <typename... Args>
void print_line(std::format_string<const Args&...> pattern, const Args&... args) {
  write_line(stdout, format(pattern, args...));
}

/// Prints to standard error, after "tflare: ".
template <typename... Args>
void print_note(std::format_string<const Args&...> pattern, const Args&... args) {
  std::fflush(stdout);
  write_line(stderr, "tflare: " + format(pattern, args...));
}

/// Fails with kInvalidArgument.
template <typename... Args>
[[noreturn]] void reject(std::format_string<const Args&...> pattern, const Args&... args) {
  fail(ErrorKind::kInvalidArgument, pattern, args...);
}

}  // namespace tflare::cli
