// Workaround for NVIDIA's graphics driver (580, Vulkan and OpenGL ES): the program hangs if a forked child runs the
// driver's exit handlers.
#pragma once

namespace tflare {

/// In each child forked after this call, `exit` skips the handlers and destructors of NVIDIA's libraries. All others
/// run in their usual order.
void skip_nvidia_exit_handlers_after_fork();

}  // namespace tflare
