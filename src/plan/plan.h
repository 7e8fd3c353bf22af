#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/status_words.h"
#include "ir/kernel.h"

namespace tflare {

/// A byte range of one of a Plan's buffers. Every buffer is padded to 16 bytes, and slices may include the padding.
struct Slice {
  enum class Space : uint8_t { kInput, kOutput, kArena, kConstant, kTexture, kStatus };

  Space space = Space::kArena;
  /// The index of the buffer within `space`.
  int buffer = 0;
  /// A multiple of Target::binding_alignment.
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Launch {
  /// An index into Plan::kernels.
  int kernel = 0;
  /// One for each entry of Kernel::bindings, which gives its access mode.
  std::vector<Slice> bindings;

  // The remaining fields are for reports only.
  /// The kernel family and its tile configuration.
  std::string schedule;
  /// The model ops that the kernel implements.
  std::vector<std::string> ops;
  int64_t flops = 0;
  /// The minimum memory traffic: bytes read plus bytes written.
  int64_t bytes = 0;
  double estimated_us = 0;
};

/// Packed weights. They are generated, or read from a file, only during upload, so that a Plan does not hold a second
/// copy of its model.
struct Constant {
  struct Chunk {
    /// A few megabytes, if the weights can be split. A multiple of kVectorBytes, except in a constant's last chunk.
    int64_t size = 0;
    /// Writes all `size` bytes and returns their `hash_bytes`. May be called from any thread, and may throw.
    std::function<Hash(std::span<std::byte>)> fill = {};
  };
  /// Contiguous, in order.
  std::vector<Chunk> chunks = {};

  int64_t size() const;
  Bytes bytes() const;
};

/// An image with its own allocation.
struct Texture {
  Image image;
  /// All texels of a constant texture. Empty for a texture that intermediate tensors reuse.
  Constant contents = {};
};

/// What a word of the status buffer reports.
struct AssertionInfo {
  /// As in "12 GATHER".
  std::vector<std::string> ops;
  std::string requirement;
};

/// A graph compiled for one Target and one set of input shapes. Immutable, and holds no handles.
struct Plan {
  /// Not yet legalized. Empty in a deserialized Plan, which has only `code`.
  std::vector<Kernel> kernels;
  /// In execution order. Each launch sees the writes of all earlier ones.
  std::vector<Launch> launches;
  std::vector<Constant> constants;
  /// Sizes in bytes. Inputs and outputs are dense, in the graph's own element types. Inputs are never written.
  std::vector<int64_t> inputs;
  std::vector<int64_t> outputs;
  /// Intermediate tensors share these buffers, which need no initial value.
  std::vector<int64_t> arenas;
  std::vector<Texture> textures = {};
  /// Empty, or the result of Device::save for the kernels.
  Bytes code = {};
  /// Indices into `kernels`, or -1; see `add_copy_kernels`.
  int input_copy_kernel = -1;
  int output_copy_kernel = -1;
  /// Whether the Plan has a status buffer; see status_words.h.
  bool has_status = false;
  /// One for each word from kFirstAssertionStatusWord on.
  std::vector<AssertionInfo> assertions = {};
  /// With a status buffer, for each state on the device: the kernel that stores its next value unless the run failed.
  std::vector<int> commit_kernels = {};

  /// The slice is empty unless `has_status`.
  Slice get_status_slice() const;
  /// Whether kernels store the status directly to mapped host memory, so that reading it needs no transfer. Commit
  /// kernels read the status, so with those it stays on the device and is downloaded with the outputs.
  bool has_mapped_status(bool maps_host_memory) const {
    return has_status && maps_host_memory && commit_kernels.empty();
  }
};

}  // namespace tflare
