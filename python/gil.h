// Running engine code without the GIL, in a way that survives interpreter shutdown and responds to signals.
#pragma once

#include <nanobind/nanobind.h>

#include "session/exit_barrier.h"

namespace tflare {

/// Releases the GIL for its lifetime.
class GilRelease {
 public:
  GilRelease() : thread_state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  /// Never returns in a daemon thread once the interpreter is finalizing.
  ~GilRelease();

 private:
  PyThreadState* thread_state_;
};

/// The scope of a call that may use a driver. The call ends before the GIL is reacquired.
struct EngineCall {
  GilRelease gil_release;
  ActiveCall active_call;
};

/// For `Options::check_interrupt`, within an EngineCall. On the main thread it runs Python's signal handlers, and
/// throws what they raise. On other threads it throws when the process exits.
void check_python_interrupt();

}  // namespace tflare
