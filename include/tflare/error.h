#pragma once

#include <stdexcept>
#include <string>

namespace tflare {

/// The cause of a failure.
enum class ErrorKind {
  kInvalidModel,     ///< The model file is missing, damaged or not a model.
  kInvalidArgument,  ///< An argument is invalid for the model or the API.
  kUnsupported,      ///< The model is valid, but uses something that tflare cannot run.
  kDevice,           ///< A driver is missing or failed.
  kInternal,         ///< A bug in tflare.
  kOverflow,         ///< An asynchronous fp16 run overflowed. The ops at fault now use fp32, so enqueue it again.
};

/// The one exception type that tflare throws. `what()` is one line that names the cause.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tflare
