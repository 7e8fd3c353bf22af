#pragma once

#include "backends/driver_device.h"
#include "backends/gles/context.h"

namespace tflare::gles {

struct Allocation final : Buffer {
  Handle<GLuint> name;
};

/// The program of one compute shader. Its binary is the driver's binary format (a GLenum) followed by the driver's
/// bytes.
struct ShaderProgram final : Module {
  explicit ShaderProgram(Context& context) : context(context) {}
  Bytes get_binary() const override;

  Context& context;
  Handle<GLuint> name;
  /// Kept for its info log. A restored program has none.
  Handle<GLuint> shader;
  /// Saved in place of the binary, with the format GL_NONE, if the driver provides no binary.
  std::string source;
};

/// All queues of a device are serialized on its single context.
std::unique_ptr<Queue> create_context_queue(Context& context);

}  // namespace tflare::gles
