#include "target/presets.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "base/error.h"

namespace tflare {
namespace {

struct NvidiaDevice {
  int arch;
  int compute_unit_count;
  int threads_per_unit;
  int shared_kib_per_unit;
  int shared_kib_per_group;
  double clock_ghz;
  double bandwidth;
};

/// A T4, an A100, an RTX 3090, a Jetson AGX Orin, an RTX 4090 and an H200.
constexpr std::array<NvidiaDevice, 6> kNvidiaDevices = {{
    {75, 40, 1024, 64, 64, 1.59, 300},
    {80, 108, 2048, 164, 163, 1.41, 1500},
    {86, 82, 1536, 100, 99, 1.70, 900},
    {87, 16, 1536, 164, 163, 1.30, 200},
    {89, 128, 1536, 100, 99, 2.52, 1000},
    {90, 132, 2048, 228, 227, 1.98, 4300},
}};

constexpr double kGraphNodeUs = 1.3;
constexpr double kDependentLaunchUs = 0.85;

ImageLimits get_min_gles_image_limits() {
  return {
      .texels = get_glsl_texels(), .max_2d = 2048, .max_3d = 256, .max_layers = 256, .max_read = 16, .max_written = 4};
}

/// Typical limits of each family, with estimated costs. None was measured.
std::vector<Target> make_portable_targets() {
  const Target gles = {.name = "gles31", .images = get_min_gles_image_limits()};

  // An Adreno 640 under OpenCL 2.0. Its subgroups have 64 or 128 threads, as each kernel's registers allow.
  Target adreno = make_opencl_target(DeviceKind::kIntegratedGpu, 2);
  adreno.name = "adreno";
  adreno.max_binding_bytes = int64_t{512} << 20;
  adreno.images.max_buffer = 1 << 27;
  adreno.images.max_2d = 16384;
  adreno.images.pitch_alignment = 64;
  prefer_storage_by_name(adreno, "Adreno");

  // A Mali-G610 under OpenGL ES 3.2, with subgroups of 16.
  Target mali = make_typical_target("mali", DeviceKind::kIntegratedGpu, 4);
  mali.max_threads = 256;
  mali.max_shared_bytes = 32 << 10;
  mali.max_bindings = 8;
  mali.images = get_min_gles_image_limits();
  mali.images.max_2d = 8192;
  prefer_storage_by_name(mali, "Mali");

  // An Iris Xe under Vulkan, asked for subgroups of 32.
  Target intel = make_typical_target("intel", DeviceKind::kIntegratedGpu, 6);
  intel.max_threads = 256;
  intel.max_shared_bytes = intel.cost.shared_bytes_per_unit = 64 << 10;
  intel.max_bindings = 32;
  intel.max_binding_bytes = int64_t{1} << 30;
  intel.images = {.texels = get_glsl_texels(),
                  .max_buffer = 1 << 27,
                  .max_2d = 16384,
                  .max_3d = 2048,
                  .max_layers = 2048,
                  .max_read = 32,
                  .max_written = 32};
  intel.shuffle = true;

  // A Radeon RX Vega 64 under Vulkan. Each half of a subgroup of 64 shuffles as one of 32 does.
  Target amd = make_typical_target("amd", DeviceKind::kDiscreteGpu, 64);
  amd.max_threads = 1024;
  amd.max_shared_bytes = amd.cost.shared_bytes_per_unit = 64 << 10;
  amd.max_bindings = intel.max_bindings;
  amd.max_binding_bytes = kAddressableBytes;
  amd.images = intel.images;
  amd.shuffle = true;
  return {gles, make_opencl_target(DeviceKind::kDiscreteGpu), adreno, mali, intel, amd};
}

ImageLimits intersect_image_limits(ImageLimits images, const ImageLimits& limit) {
  std::erase_if(images.texels, [&](const Texel& texel) { return !std::ranges::contains(limit.texels, texel); });
  for (int ImageLimits::* size : {&ImageLimits::max_buffer, &ImageLimits::max_2d, &ImageLimits::max_3d,
                                  &ImageLimits::max_layers, &ImageLimits::max_read, &ImageLimits::max_written}) {
    images.*size = std::min(images.*size, limit.*size);
  }
  images.pitch_alignment = std::lcm(images.pitch_alignment, limit.pitch_alignment);
  return images;
}

}  // namespace

std::vector<Texel> get_glsl_texels() { return {{4, 4}, {4, 2}, {1, 4}}; }

void prefer_storage_by_name(Target& target, std::string_view device_name) {
  const auto is_family = [&](std::string_view family) { return device_name.contains(family); };
  // These families are known to read textures faster than buffers; on Mali, that holds for activations alone.
  if (is_family("Adreno") || is_family("PowerVR")) target.tensor_storage = target.weight_storage = Storage::kTexture2d;
  if (is_family("Mali")) target.tensor_storage = Storage::kTexture2d;
}

Target make_typical_target(std::string name, DeviceKind kind, int compute_unit_count) {
  Target target{.name = std::move(name)};
  if (kind == DeviceKind::kCpu) {
    target.cost.compute_units = compute_unit_count > 0
                                    ? compute_unit_count
                                    : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
    target.cost.threads_per_unit = 256;
    target.cost.clock_ghz = 2.5;
    target.cost.bandwidth = 20;
    target.cost.launch_us = 20;
    target.compact_code = true;
  } else if (kind == DeviceKind::kDiscreteGpu) {
    target.cost.compute_units = compute_unit_count > 0 ? compute_unit_count : 64;
    target.cost.threads_per_unit = 1536;
    target.cost.shared_bytes_per_unit = 96 << 10;
    target.cost.clock_ghz = 1.7;
    target.cost.bandwidth = 12.0 * target.cost.compute_units;
  } else if (compute_unit_count > 0) {
    target.cost.compute_units = compute_unit_count;
  }
  return target;
}

Target make_opencl_target(DeviceKind kind, int compute_unit_count) {
  Target target = make_typical_target("opencl", kind, compute_unit_count);
  target.max_threads = 256;
  target.max_shared_bytes = 32 << 10;
  target.max_bindings = 32;
  target.max_binding_bytes = kAddressableBytes;
  target.binding_alignment = kCacheLineBytes;
  target.narrow_access = target.int64 = target.full_math = target.exact_sums = true;
  target.images = {.texels = {{4, 4}, {4, 2}, {4, 1}},
                   .max_buffer = 65536,
                   .max_2d = 8192,
                   .max_layers = 2048,
                   .max_read = 128,
                   .max_written = 8};
  return target;
}

Target make_nvidia_target(int arch) {
  TFLARE_CHECK(arch >= kOldestNvidiaArch);
  const NvidiaDevice& device = *std::find_if(kNvidiaDevices.rbegin(), kNvidiaDevices.rend(),
                                             [&](const NvidiaDevice& c) { return c.arch <= arch; });
  std::vector<const MmaAtom*> atoms;
  for (const MmaAtom& atom : get_mma_atoms()) {
    if (atom.min_nvidia_arch > 0 && atom.min_nvidia_arch <= arch) atoms.push_back(&atom);
  }
  return {.name = format("sm_{}", arch),
          .max_threads = 1024,
          .max_shared_bytes = device.shared_kib_per_group << 10,
          .max_bindings = 128,
          .max_cluster = arch == 90 ? 8 : 1,
          .max_binding_bytes = kAddressableBytes,
          .binding_alignment = kCacheLineBytes,
          .mma_atoms = std::move(atoms),
          .shuffle = true,
          .ldmatrix = true,
          .wgmma = arch == 90,
          .async_copy = arch >= 80,
          .dependent_launch = arch >= 90,
          .clock = arch >= 90,  // Older devices count whole microseconds.

          .narrow_access = true,
          .int64 = true,
          .exact_division = true,
          .nan_min_max = arch >= 80,
          .exact_sums = true,
          .pack_bytes = arch >= 86,
          .cost = {.compute_units = device.compute_unit_count,
                   .threads_per_unit = device.threads_per_unit,
                   .shared_bytes_per_unit = device.shared_kib_per_unit << 10,
                   .clock_ghz = device.clock_ghz,
                   .mma_fp16_flops_per_cycle = arch >= 80 ? 2048.0 : 1024.0,
                   .bandwidth = device.bandwidth,
                   .launch_us = arch >= 90 ? kDependentLaunchUs : kGraphNodeUs}};
}

void set_nvidia_costs(Target& target, int arch, int compute_unit_count) {
  CostProfile cost = make_nvidia_target(arch).cost;
  cost.bandwidth = cost.bandwidth * compute_unit_count / cost.compute_units;
  cost.compute_units = compute_unit_count;
  cost.launch_us = target.cost.launch_us;
  target.cost = cost;
}

Target get_named_target(std::string_view name) {
  std::string names;
  for (const Target& target : make_portable_targets()) {
    if (target.name == name) return target;
    names += (names.empty() ? "" : ", ") + target.name;
  }
  for (const NvidiaDevice& device : kNvidiaDevices) {
    Target target = make_nvidia_target(device.arch);
    if (target.name == name) return target;
    names += ", " + target.name;
  }
  for (const MmaAtom& atom : get_mma_atoms()) {
    if (atom.name == name) return make_atom_target(atom);
  }
  fail(ErrorKind::kInvalidArgument, "unknown target '{}'; the targets are {}", name, names);
}

Target make_atom_target(const MmaAtom& atom) {
  validate_mma_atom(atom);
  Target target = get_named_target("amd");
  target.name = atom.name;
  target.subgroup_size = atom.subgroup_size;
  target.mma_atoms = {&atom};
  target.ldmatrix = atom.min_nvidia_arch > 0;
  return target;
}

void drop_dependent_launch(Target& target) {
  if (target.dependent_launch) target.cost.launch_us = kGraphNodeUs;
  target.dependent_launch = false;
}

Target restrict_target(Target target, const Target& limit) {
  target.name += " as " + limit.name;
  if (!limit.dependent_launch) drop_dependent_launch(target);
  for (int Target::* size :
       {&Target::max_threads, &Target::max_shared_bytes, &Target::max_bindings, &Target::max_cluster}) {
    target.*size = std::min(target.*size, limit.*size);
  }
  target.cost.shared_bytes_per_unit = std::min(target.cost.shared_bytes_per_unit, limit.cost.shared_bytes_per_unit);
  target.subgroup_size = std::min(target.subgroup_size, limit.subgroup_size);
  std::erase_if(target.mma_atoms, [&](const MmaAtom* atom) { return !std::ranges::contains(limit.mma_atoms, atom); });
  target.max_binding_bytes = std::min(target.max_binding_bytes, limit.max_binding_bytes);
  target.binding_alignment = std::max(target.binding_alignment, limit.binding_alignment);
  target.images = intersect_image_limits(std::move(target.images), limit.images);
  target.tensor_storage = limit.tensor_storage;
  target.weight_storage = limit.weight_storage;
  if (target.max_loop_iterations == 0) target.max_loop_iterations = limit.max_loop_iterations;
  for (bool Target::* feature : {&Target::shuffle, &Target::ldmatrix, &Target::wgmma, &Target::async_copy,
                                 &Target::narrow_access, &Target::int64, &Target::full_math, &Target::exact_division,
                                 &Target::nan_min_max, &Target::exact_sums, &Target::pack_bytes}) {
    target.*feature = target.*feature && limit.*feature;
  }
  return target;
}

}  // namespace tflare
