#include "cli/python.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

/// Prepends `python` to `arguments`, and returns a null-terminated array of pointers into them.
std::vector<char*> build_argv(const std::string& python, std::vector<std::string>& arguments) {
  arguments.insert(arguments.begin(), python);
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  return argv;
}

[[noreturn]] void reject_python(const std::string& python, int error) {
  reject("cannot run {}: {}; select another interpreter with --python", python, std::generic_category().message(error));
}

}  // namespace

std::string find_default_python() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path sibling = fs::read_symlink("/proc/self/exe", ignored).replace_filename("python3");
  return fs::exists(sibling, ignored) ? sibling.string() : "python3";
}

int run_python(const std::string& python, std::vector<std::string> arguments) {
  const std::vector<char*> argv = build_argv(python, arguments);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, python.c_str(), nullptr, nullptr, argv.data(), environ); error != 0)
    reject_python(python, error);
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void exec_python(const std::string& python, std::vector<std::string> arguments) {
  const std::vector<char*> argv = build_argv(python, arguments);
  execvp(python.c_str(), argv.data());
  reject_python(python, errno);
}

}  // namespace tflare::cli
