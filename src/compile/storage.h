// Moves a Plan's weights and intermediate tensors into the images that its Target prefers. Kernels keep their
// addresses: `legalize` and the printer convert those to texels.
#pragma once

#include <functional>

#include "ir/layout.h"
#include "plan/plan.h"
#include "target/target.h"

namespace tflare {

/// For a launch's binding in the arena: its tensor's Layout, the same object for all that tensor's bindings.
using LayoutOfBinding = std::function<const Layout*(size_t launch, size_t binding)>;

/// Leaves in a buffer what is too large, is written in pieces smaller than any texel, is read and written by one
/// launch, or would take a launch past its count of images.
void choose_storage(Plan& plan, const Target& target, const LayoutOfBinding& get_layout);

}  // namespace tflare
