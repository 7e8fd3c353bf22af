#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "target/cost_profile.h"
#include "target/image.h"
#include "target/mma_atom.h"

namespace tflare {

/// The size of NVIDIA's subgroup. `ldmatrix` and `wgmma` are defined for it alone.
constexpr int kWarpSize = 32;

/// What a device can do and what that costs, as plain data. The defaults are the least that OpenGL ES 3.1 guarantees.
/// A Graph, a Target and the options determine the Plan; kernels query capabilities, never vendors or APIs.
struct Target {
  std::string name;

  // Limits.
  int max_threads = 128;
  /// Shared memory that one work group may use.
  int max_shared_bytes = 16 << 10;
  int max_bindings = 4;
  int max_cluster = 1;
  /// The largest range that one binding can cover.
  int64_t max_binding_bytes = int64_t{128} << 20;
  /// What a binding's offset within its buffer must be a multiple of; at least 16.
  int binding_alignment = 256;
  /// The total number of loop iterations that one thread may run, or 0 for no limit.
  int max_loop_iterations = 0;

  /// The consecutive threads that take part in a shuffle or an MMA: a power of two from 8 to 64. For shuffles alone it
  /// may be a fraction of the hardware's subgroup.
  int subgroup_size = kWarpSize;

  // Statements that a Kernel may contain only with the capability.
  /// Rows of `get_mma_atoms()`, each for `subgroup_size` lanes, in order of preference.
  std::vector<const MmaAtom*> mma_atoms = {};
  bool shuffle = false;
  bool ldmatrix = false;
  bool wgmma = false;
  bool async_copy = false;
  /// Programmatic dependent launch: a kernel can start before the previous one has finished.
  bool dependent_launch = false;
  bool clock = false;

  // What `legalize` rewrites when it is missing.
  /// Loads and stores of one and two bytes.
  bool narrow_access = false;
  bool int64 = false;
  /// kLog, kSin, kCos, kAtan2 and kPow, accurate over their whole domains. GLSL's built-ins are not.
  bool full_math = false;
  /// Float kDiv and kSqrt are correctly rounded. GLSL allows an error of 2.5 ULP, and so does OpenCL by default.
  bool exact_division = false;
  /// Float kMin and kMax return NaN if either operand is NaN.
  bool nan_min_max = false;
  /// Floats are added as written, and rounded to nearest even. GLSL does not guarantee that.
  bool exact_sums = false;
  /// kPackBytes is about one instruction.
  bool pack_bytes = false;

  CostProfile cost = {};
  /// Compiling a kernel costs far more than running it, as on a CPU. Loops stay rolled, and register tiles small.
  bool compact_code = false;

  // Storage. A tensor that does not fit the preferred kind is a buffer.
  ImageLimits images = {};
  Storage tensor_storage = Storage::kBuffer;
  Storage weight_storage = Storage::kBuffer;

  /// The preferred atom for that operand type, or null.
  const MmaAtom* find_mma_atom(DataType operand) const {
    const auto found = std::ranges::find(mma_atoms, operand, &MmaAtom::operand);
    return found != mma_atoms.end() ? *found : nullptr;
  }
};

}  // namespace tflare
