#pragma once

#include "delegate/abi.h"
#include "session/settings.h"

namespace tflare::delegate {

/// The object that a host holds as a TfLiteDelegate. It loads no driver until it is applied to a graph, and may be
/// applied to any number of interpreters.
struct Delegate : abi::Delegate {
  explicit Delegate(Settings initial_settings);

  Settings settings;
};

}  // namespace tflare::delegate
