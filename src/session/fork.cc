#include "session/fork.h"

#include <pthread.h>

#include "base/error.h"

namespace tflare {
namespace {

/// Written only in a new child, which has one thread.
bool is_forked = false;

}  // namespace

void record_driver_use() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

bool is_forked_after_driver_use() { return is_forked; }

void require_drivers() {
  if (!is_forked) return;
  fail(ErrorKind::kDevice,
       "this process was forked after its parent used the GPU, and drivers are not fork-safe; load models after the "
       "fork, or start workers with the spawn method");
}

}  // namespace tflare
