#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tflare::vulkan {

/// Compiles a GLSL compute shader with glslang: to SPIR-V 1.5 if `vulkan_1_2`, or else to 1.3 for Vulkan 1.1.
/// Thread-safe.
std::vector<uint32_t> compile_to_spirv(const std::string& source, bool vulkan_1_2);

/// Rewrites SPV_NV_cooperative_matrix to SPV_KHR_cooperative_matrix, which Debian 12's glslang predates. Each matrix
/// type gets the Use (A, B or accumulator) that it has in a Mma.
std::vector<uint32_t> convert_to_khr_cooperative_matrix(const std::vector<uint32_t>& words);

}  // namespace tflare::vulkan
