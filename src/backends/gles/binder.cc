#include "backends/gles/binder.h"

namespace tflare::gles {

Binder::~Binder() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
}

template <typename Save>
bool Binder::update_binding(GLenum point, GLuint index, const Value& value, const Save& save) {
  const auto [entry, is_first] = values_.try_emplace({point, index}, value);
  if (is_first && restores_state_) undo_.emplace_back(save());
  return std::exchange(entry->second, value) != value || is_first;
}

void Binder::use_program(GLuint name) {
  const auto save = [this] { return [this, old = gl_.get_integer(GL_CURRENT_PROGRAM)] { gl_.glUseProgram(old); }; };
  if (update_binding(GL_CURRENT_PROGRAM, 0, {name}, save)) gl_.glUseProgram(name);
}

bool Binder::update_buffer_binding(GLenum target, GLuint name) {
  // The two copy targets are also the names of their queries.
  const GLenum query = target == GL_SHADER_STORAGE_BUFFER ? GL_SHADER_STORAGE_BUFFER_BINDING : target;
  return update_binding(target, 0, {name}, [&] {
    return [this, target, old = gl_.get_integer(query)] { gl_.glBindBuffer(target, old); };
  });
}

void Binder::bind_buffer(GLenum target, GLuint name) {
  if (update_buffer_binding(target, name)) gl_.glBindBuffer(target, name);
}

void Binder::bind_storage_block(GLuint index, GLuint name, int64_t offset, int64_t bytes) {
  // Binding an indexed target also sets the generic binding point.
  update_buffer_binding(GL_SHADER_STORAGE_BUFFER, name);
  const auto save = [&] {
    GLint64 start = 0;
    GLint64 size = 0;
    gl_.glGetInteger64i_v(GL_SHADER_STORAGE_BUFFER_START, index, &start);
    gl_.glGetInteger64i_v(GL_SHADER_STORAGE_BUFFER_SIZE, index, &size);
    return [=, this, old = gl_.get_integer(GL_SHADER_STORAGE_BUFFER_BINDING, index)] {
      if (size <= 0) return gl_.glBindBufferBase(GL_SHADER_STORAGE_BUFFER, index, old);
      gl_.glBindBufferRange(GL_SHADER_STORAGE_BUFFER, index, old, start, size);
    };
  };
  if (update_binding(GL_SHADER_STORAGE_BUFFER_BINDING, index, {name, offset, bytes}, save)) {
    gl_.glBindBufferRange(GL_SHADER_STORAGE_BUFFER, index, name, offset, bytes);
  }
}

void Binder::bind_texture(GLuint unit, GLuint name, const Image& image) {
  const GLenum active = GL_TEXTURE0 + unit;
  const auto save_active = [this] {
    return [this, old = gl_.get_integer(GL_ACTIVE_TEXTURE)] { gl_.glActiveTexture(old); };
  };
  if (update_binding(GL_ACTIVE_TEXTURE, 0, {active}, save_active)) gl_.glActiveTexture(active);

  // A sampler object bound by the application could make the texture incomplete.
  const auto save_sampler = [&] {
    return [this, unit, old = gl_.get_integer(GL_SAMPLER_BINDING)] { gl_.glBindSampler(unit, old); };
  };
  if (restores_state_ && update_binding(GL_SAMPLER_BINDING, unit, {0}, save_sampler)) gl_.glBindSampler(unit, 0);

  const GLenum target = get_texture_target(image.storage);
  const GLenum query = target == GL_TEXTURE_2D   ? GL_TEXTURE_BINDING_2D
                       : target == GL_TEXTURE_3D ? GL_TEXTURE_BINDING_3D
                                                 : GL_TEXTURE_BINDING_2D_ARRAY;
  const auto save = [&] {
    return [=, this, old = gl_.get_integer(query)] {
      gl_.glActiveTexture(active);
      gl_.glBindTexture(target, old);
    };
  };
  if (update_binding(target, unit, {name}, save)) gl_.glBindTexture(target, name);
}

void Binder::bind_image(GLuint unit, GLuint name, const Image& image) {
  const auto save = [&] {
    GLboolean layered = GL_FALSE;
    gl_.glGetBooleani_v(GL_IMAGE_BINDING_LAYERED, unit, &layered);
    const auto get_old = [&](GLenum parameter) { return gl_.get_integer(parameter, unit); };
    // Some drivers report desktop OpenGL's default format for an unused image unit, which OpenGL ES rejects.
    return [this, unit, layered, texture = get_old(GL_IMAGE_BINDING_NAME), level = get_old(GL_IMAGE_BINDING_LEVEL),
            layer = get_old(GL_IMAGE_BINDING_LAYER), access = get_old(GL_IMAGE_BINDING_ACCESS),
            texel = get_old(GL_IMAGE_BINDING_FORMAT)] {
      gl_.glBindImageTexture(unit, texture, level, layered, layer, access, texel == GL_R8 ? GL_R32UI : texel);
    };
  };
  if (update_binding(GL_IMAGE_BINDING_NAME, unit, {name}, save)) {
    gl_.glBindImageTexture(unit, name, 0, image.get_axis_count() == 3 ? GL_TRUE : GL_FALSE, 0, GL_WRITE_ONLY,
                           get_texture_format(image.texel));
  }
}

}  // namespace tflare::gles
