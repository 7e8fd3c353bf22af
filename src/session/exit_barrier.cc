#include "session/exit_barrier.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/error.h"

namespace tflare {
namespace {

std::atomic<int> active_call_count = 0;
/// The id of no thread until the process exits.
std::atomic<std::thread::id> exiting_thread;

void wait_for_active_calls() {
  exiting_thread = std::this_thread::get_id();
  while (active_call_count > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool register_with_python() {
  // The delegate does not link Python.
  const auto py_at_exit = reinterpret_cast<int (*)(void (*)())>(dlsym(RTLD_DEFAULT, "Py_AtExit"));
  if (py_at_exit == nullptr) return false;
  // A child has none of the threads whose calls were in progress.
  pthread_atfork(nullptr, nullptr, [] { active_call_count = 0; });
  // Exit handlers run in reverse order of registration, and drivers register theirs lazily. Registering at the end of
  // Python's finalization puts the barrier before all of them, and after Python's own `atexit` functions, which may
  // still join a thread that runs a model.
  return py_at_exit([] { std::atexit(wait_for_active_calls); }) == 0;
}

}  // namespace

void install_exit_barrier() { [[maybe_unused]] static const bool once = register_with_python(); }

void throw_if_exiting() {
  const std::thread::id exiting = exiting_thread;
  if (exiting != std::thread::id() && exiting != std::this_thread::get_id()) {
    fail(ErrorKind::kDevice, "the process is exiting");
  }
}

ActiveCall::ActiveCall() {
  // Incremented first, so that either the barrier sees this call or this call sees the barrier.
  ++active_call_count;
  try {
    throw_if_exiting();
  } catch (const Error&) {
    --active_call_count;
    throw;
  }
}

ActiveCall::~ActiveCall() { --active_call_count; }

}  // namespace tflare
