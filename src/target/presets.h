// Targets that are known by name: for the emulator, for compiling without a GPU, and for limiting a real device.
#pragma once

#include <string_view>

#include "target/target.h"

namespace tflare {

/// Kernels address a binding with non-negative 32-bit offsets.
constexpr int64_t kAddressableBytes = (int64_t{1} << 31) - 16;
/// Bindings start on a line of the cache, so that a subgroup's contiguous access touches the fewest lines.
constexpr int kCacheLineBytes = 128;

/// One of "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "gles31" (the minimum that OpenGL ES 3.1 guarantees),
/// "opencl" (a GPU with plain OpenCL 1.2), "adreno", "mali", "intel" and "amd"; or the name of an MMA atom. Throws
/// kInvalidArgument for any other name.
Target get_named_target(std::string_view name);

constexpr int kOldestNvidiaArch = 75;

/// The features of an NVIDIA device of compute capability `arch` (75 for 7.5, and no less), with the limits and costs
/// of a typical one.
Target make_nvidia_target(int arch);

/// Gives `target` the costs of a typical device of that compute capability, but with `compute_unit_count`
/// multiprocessors.
void set_nvidia_costs(Target& target, int arch, int compute_unit_count);

/// Slowest first.
enum class DeviceKind : uint8_t { kCpu, kIntegratedGpu, kDiscreteGpu };

/// The minimum capabilities, with the costs assumed for a device whose driver reports little about itself.
/// `compute_unit_count` is its count of multiprocessors or cores, or 0 if unknown.
Target make_typical_target(std::string name, DeviceKind kind, int compute_unit_count = 0);

/// What every OpenCL 1.2 device of the full profile has.
Target make_opencl_target(DeviceKind kind, int compute_unit_count = 0);

/// The texels that OpenGL ES 3.1 and Vulkan 1.1 guarantee to be readable and writable.
std::vector<Texel> get_glsl_texels();

/// Sets the storage that suits the family of GPUs that a driver's name for a device belongs to.
void prefer_storage_by_name(Target& target, std::string_view device_name);

/// Clears Target::dependent_launch, and restores the launch cost without it.
void drop_dependent_launch(Target& target);

/// A target for the emulator with `atom` as its only MMA instruction, to run kernels on an atom without its hardware.
Target make_atom_target(const MmaAtom& atom);

/// Returns `target` with only the capabilities and limits that `limit` also has. Its costs are kept.
Target restrict_target(Target target, const Target& limit);

}  // namespace tflare
