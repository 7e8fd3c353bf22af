#include "gil.h"

#include <unistd.h>

#include <chrono>

namespace tflare {
namespace {

/// Acquiring the GIL takes Python's switch interval (5 ms) if another thread is busy, so it is done rarely.
constexpr std::chrono::milliseconds kSignalCheckInterval(100);

/// Python runs signal handlers on its main thread. That is the process's first thread, also after a fork.
bool is_main_thread() { return gettid() == getpid(); }

}  // namespace

GilRelease::~GilRelease() {
  try {
    PyEval_RestoreThread(thread_state_);
  } catch (...) {
    // Before 3.14, a finalizing interpreter ends other threads with pthread_exit. Its unwinding would abort at this
    // destructor, or release Python objects without the GIL. Block the thread instead, as later versions do.
    while (true) pause();
  }
}

void check_python_interrupt() {
  throw_if_exiting();
  thread_local std::chrono::steady_clock::time_point next_check_time;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_check_time) return;
  next_check_time = now + kSignalCheckInterval;
  if (!is_main_thread()) return;
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace tflare
