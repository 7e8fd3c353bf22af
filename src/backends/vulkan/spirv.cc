#include "backends/vulkan/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include "backends/driver_device.h"
#include "base/error.h"

namespace tflare::vulkan {

std::vector<uint32_t> compile_to_spirv(const std::string& source, bool vulkan_1_2) {
  static const bool initialized = glslang::InitializeProcess();
  TFLARE_CHECK(initialized);
  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  constexpr int kVulkanDialectVersion = 100;
  constexpr int kDefaultGlslVersion = 450;

  glslang::TShader shader(EShLangCompute);
  const char* text = source.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, kVulkanDialectVersion);
  shader.setEnvClient(glslang::EShClientVulkan,
                      vulkan_1_2 ? glslang::EShTargetVulkan_1_2 : glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, vulkan_1_2 ? glslang::EShTargetSpv_1_5 : glslang::EShTargetSpv_1_3);
  const bool parsed = shader.parse(GetDefaultResources(), kDefaultGlslVersion, false, kRules);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!parsed || !program.link(kRules)) {
    fail(ErrorKind::kInternal, "glslang could not compile a kernel: {}",
         summarize_log(parsed ? program.getInfoLog() : shader.getInfoLog()));
  }
  std::vector<uint32_t> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  return words;
}

}  // namespace tflare::vulkan
