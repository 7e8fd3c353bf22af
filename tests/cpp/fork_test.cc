// The exit of a child that was forked after its parent loaded a driver.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "backends/nvidia_fork.h"
#include "base/shared_library.h"
#include "small_model.h"

namespace tflare {
namespace {

constexpr int kChildStatus = 7;
constexpr unsigned kHangTimeoutSeconds = 240;

bool reports_destructor = false;

__attribute__((destructor)) void report_destructor() {
  if (reports_destructor) std::fputs("destructor ", stderr);
}

void load_mock_driver() {
  const SharedLibrary driver(std::filesystem::read_symlink("/proc/self/exe").replace_filename("libnvidia-mock.so"));
}

/// Forks a child that calls `exit`, and returns its wait status.
int fork_and_exit() {
  const pid_t child = fork();
  alarm(kHangTimeoutSeconds);
  if (child == 0) {
    reports_destructor = true;
    std::atexit([] { std::fputs("child_handler ", stderr); });
    std::exit(kChildStatus);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

class ForkDeathTest : public testing::Test {
  /// Each test body then runs in a new process, which has loaded no driver.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(ForkDeathTest, ChildSkipsOnlyTheExitHandlersOfNvidiaLibraries) {
  const auto run_parent = [] {
    std::atexit([] { std::fputs("early_handler ", stderr); });
    load_mock_driver();
    skip_nvidia_exit_handlers_after_fork();
    std::atexit([] { std::fputs("late_handler ", stderr); });
    const int status = fork_and_exit();
    std::fputs("parent: ", stderr);
    std::exit(WEXITSTATUS(status));
  };
  EXPECT_EXIT(run_parent(), testing::ExitedWithCode(kChildStatus),
              "child_handler late_handler early_handler destructor "
              "parent: late_handler driver_handler early_handler driver_destructor ");
}

TEST_F(ForkDeathTest, FaultInAnApplicationHandlerIsNotHidden) {
  const auto run_parent = [] {
    std::signal(SIGSEGV, [](int) { _exit(SIGSEGV); });
    std::atexit([] {
      int* volatile null_pointer = nullptr;
      [](int* pointer) __attribute__((no_sanitize("undefined"))) { *pointer = 1; }(null_pointer);
    });
    load_mock_driver();
    skip_nvidia_exit_handlers_after_fork();
    _exit(WEXITSTATUS(fork_and_exit()));
  };
  EXPECT_EXIT(run_parent(), testing::ExitedWithCode(SIGSEGV), "child_handler ");
}

TEST_F(ForkDeathTest, ChildRunsApplicationHandlersAndParentKeepsItsDevice) {
  const auto run_parent = [](const std::string& backend) {
    std::atexit([] { std::fputs("early_handler ", stderr); });
    Runner runner(make_small_model(), {.backend = backend, .cache = false});
    const Arrays expected = run_on_host_memory(runner, make_small_inputs());
    std::atexit([] { std::fputs("late_handler ", stderr); });
    const int status = fork_and_exit();
    _exit(run_on_host_memory(runner, make_small_inputs()) == expected ? WEXITSTATUS(status) : 1);
  };
  const char* requested = std::getenv("TFLARE_TEST_BACKEND");
  EXPECT_EXIT(run_parent(requested != nullptr ? requested : "gles"), testing::ExitedWithCode(kChildStatus),
              "child_handler late_handler early_handler destructor ");
}

}  // namespace
}  // namespace tflare
