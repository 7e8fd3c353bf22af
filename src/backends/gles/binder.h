#pragma once

#include <array>
#include <map>

#include "backends/gles/context.h"

namespace tflare::gles {

/// Sets a context's bindings and skips redundant calls. With `restores_state`, for the application's context, the
/// destructor restores the previous bindings.
class Binder {
 public:
  Binder(const Gl& gl, bool restores_state) : gl_(gl), restores_state_(restores_state) {}
  Binder(const Binder&) = delete;
  Binder& operator=(const Binder&) = delete;
  ~Binder();

  const Gl* operator->() const { return &gl_; }

  void use_program(GLuint name);
  /// `target` is GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER or GL_SHADER_STORAGE_BUFFER.
  void bind_buffer(GLenum target, GLuint name);
  void bind_storage_block(GLuint index, GLuint name, int64_t offset, int64_t bytes);
  void bind_texture(GLuint unit, GLuint name, const Image& image);
  void bind_image(GLuint unit, GLuint name, const Image& image);

 private:
  using Undo = std::function<void()>;
  using Value = std::array<int64_t, 3>;

  /// Records `value` for a binding point, and returns whether that changes it. Before the point's first change, `save`
  /// may be called to get the function that restores it.
  template <typename Save>
  bool update_binding(GLenum point, GLuint index, const Value& value, const Save& save);
  bool update_buffer_binding(GLenum target, GLuint name);

  const Gl& gl_;
  bool restores_state_;
  std::map<std::pair<GLenum, GLuint>, Value> values_;
  std::vector<Undo> undo_;
};

}  // namespace tflare::gles
