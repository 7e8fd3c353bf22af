// Python does not join its daemon threads. One that is inside a driver while `exit` runs the driver's destructors
// crashes the process, so `exit` first waits for the calls in progress.
#pragma once

namespace tflare {

/// Installs the barrier if the process is a Python interpreter. Idempotent.
void install_exit_barrier();

/// Throws kDevice if another thread is exiting the process. Long calls poll it, so that they do not delay the exit.
void throw_if_exiting();

/// Marks a call that may use a driver: the barrier waits for its destructor. The constructor throws as
/// `throw_if_exiting` does.
class ActiveCall {
 public:
  ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall();
};

}  // namespace tflare
