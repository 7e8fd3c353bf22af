#pragma once

#include <functional>
#include <utility>

namespace tflare {

/// RAII owner of a driver object.
template <typename T>
class Handle {
 public:
  Handle() = default;
  /// `release` must not throw.
  Handle(T value, std::function<void(T)> release) : value_(value), release_(std::move(release)) {}
  Handle(Handle&& other) noexcept { *this = std::move(other); }
  Handle& operator=(Handle&& other) noexcept {
    std::swap(value_, other.value_);
    std::swap(release_, other.release_);
    return *this;
  }
  ~Handle() {
    if (release_) release_(value_);
  }

  const T& operator*() const { return value_; }

 private:
  T value_ = {};
  std::function<void(T)> release_;
};

}  // namespace tflare
