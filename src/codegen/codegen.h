// Kernels as source text. The kernels must be verified and legalized. A text depends on nothing but the arguments,
// and holds nothing that came from a model but numbers.
#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"

namespace tflare {

struct NamedKernel {
  /// An identifier.
  std::string name;
  Kernel kernel;
};

struct PtxFlavor {
  /// The device's compute capability: 90 for 9.0.
  int arch = 0;
  /// A kernel takes a buffer and an offset for each binding, and owns its shared memory. Otherwise it takes each
  /// binding's address, and its shared memory is dynamic.
  bool opencl = false;
};
/// For NVIDIA's driver. No binding is an image.
std::string generate_ptx(std::span<const NamedKernel> kernels, const PtxFlavor& flavor);

/// OpenCL C 1.2. A kernel takes a buffer and a `ulong` offset for each binding, or else its image; an image buffer
/// comes with its first texel, an `int`. `for_pocl` works around that driver's bugs.
std::string generate_opencl(std::span<const NamedKernel> kernels, bool for_pocl);

struct GlslFlavor {
  /// GLSL 4.50 for Vulkan, not GLSL ES 3.10.
  bool vulkan = false;
  /// The driver's packHalf2x16 rounds to nearest even, which GLSL does not promise.
  bool rounds_fp16_to_nearest = false;
  /// Converts fp16 with integer arithmetic. llvmpipe's own functions do too, with far more code.
  bool emulates_fp16_conversion = false;
  /// `barrier` orders shared memory by itself, which GLSL ES 3.10 did not at first promise.
  bool barrier_orders_shared = false;
  /// Keeps the compiler from knowing how often a loop runs, and so from unrolling it.
  bool hides_loop_counts = false;
  /// Keeps the compiler from seeing how a texel's coordinates are computed. NVIDIA's driver 580 turns `6 - x` into an
  /// offset of 6 from `-x`, and negates that integer as a float.
  bool hides_coordinates = false;

  // Vulkan's optional features.
  /// Buffers hold 8-bit and 16-bit values.
  bool narrow_stores = false;
  /// Blocks in shared memory lie over one another, and hold such values too. The text then needs SPIR-V 1.4.
  bool shared_blocks = false;
  bool byte_dot = false;
  /// Float controls: the compiler may not assume that an fp32 value is finite, or ignore the sign of a zero.
  bool preserves_special_values = false;
  /// Cooperative matrices, in the syntax of NVIDIA's extension.
  bool matrices = false;
  /// A lane holds both words of a's row g before those of row g + 8, unlike a Mma.
  bool matrices_by_rows = false;
};

/// A compute shader with binding i as storage block i, to be launched on `get_glsl_grid`.
std::string generate_glsl(Kernel kernel, GlslFlavor flavor);
/// In OpenGL ES, the texture unit that a binding which is an image is read from, or the image unit it is written to.
int get_gles_unit(std::span<const Access> bindings, std::span<const Image> images, int binding);

/// OpenGL ES and Vulkan promise only 65,535 work groups along an axis.
struct Grid {
  int x = 1;
  int y = 1;
};
Grid get_glsl_grid(int groups);

}  // namespace tflare
