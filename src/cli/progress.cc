#include "cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

class ProgressDisplay {
 public:
  void set_step(const std::string& step) {
    {
      const std::lock_guard lock(mutex_);
      step_ = step;
    }
    if (step.empty()) {
      thread_ = {};
    } else if (!thread_.joinable()) {
      thread_ = std::jthread([this](const std::stop_token& stop) { display_until_stopped(stop); });
    }
  }

 private:
  void display_until_stopped(const std::stop_token& stop) {
    constexpr const char* kEraseLine = "\r\033[K";
    const bool on_terminal = isatty(STDERR_FILENO) != 0;
    std::string displayed_step;
    std::condition_variable_any timer;
    std::unique_lock lock(mutex_);
    for (int seconds = 1; !timer.wait_for(lock, stop, std::chrono::seconds(1), [&] { return step_.empty(); });
         ++seconds) {
      if (stop.stop_requested()) break;
      const std::string line = format("{} ({} s so far)", step_, seconds);
      if (on_terminal) {
        std::fputs(format("{}tflare: {}", kEraseLine, line).c_str(), stderr);
      } else if (step_ != displayed_step) {
        print_note("{}", line);
      }
      displayed_step = step_;
    }
    if (on_terminal && !displayed_step.empty()) std::fputs(kEraseLine, stderr);
  }

  std::mutex mutex_;
  std::string step_;
  std::jthread thread_;
};

}  // namespace

std::function<void(const std::string&)> make_progress_display() {
  return [display = std::make_shared<ProgressDisplay>()](const std::string& step) { display->set_step(step); };
}

}  // namespace tflare::cli
