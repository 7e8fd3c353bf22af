// GPU drivers do not survive a fork: in the child, their calls fail or hang.
#pragma once

#include <memory>

namespace tflare {

/// Call before opening a device.
void record_driver_use();

/// Whether this process was forked from one that had used a driver. If so, it must not even free inherited driver
/// objects.
bool is_forked_after_driver_use();

/// Throws kDevice if `is_forked_after_driver_use`.
void require_drivers();

/// Takes ownership of an object that holds driver resources. In a forked child the object is leaked.
template <typename T>
std::shared_ptr<T> make_fork_safe(T* object) {
  return {object, [](T* owned) {
            if (!is_forked_after_driver_use()) delete owned;
          }};
}

}  // namespace tflare
