#include <algorithm>

#include "backends/backend.h"
#include "backends/matrix_probe.h"
#include "backends/nvidia_fork.h"
#include "backends/vulkan/hardware.h"
#include "backends/vulkan/images.h"
#include "backends/vulkan/queue.h"
#include "backends/vulkan/spirv.h"
#include "base/error.h"

namespace tflare::vulkan {
namespace {

/// SPIR-V, and a pipeline cache for the driver's machine code. Its binary is the word count, the words, and then the
/// cache's data.
struct Shader final : Module {
  Shader(const Context& context, std::vector<uint32_t> words, std::span<const std::byte> cached)
      : context(context), spirv(std::move(words)) {
    // Copied because the driver requires aligned data.
    const std::vector<std::byte> data(cached.begin(), cached.end());
    cache = context.create("load a compiled kernel", context.api().vkCreatePipelineCache,
                           context.api().vkDestroyPipelineCache,
                           VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                     .initialDataSize = data.size(),
                                                     .pInitialData = data.data()});
  }

  Bytes get_binary() const override {
    size_t size = 0;
    check(context.api().vkGetPipelineCacheData(context.device(), *cache, &size, nullptr), "save a program");
    std::vector<uint32_t> words = {static_cast<uint32_t>(spirv.size())};
    words.append_range(spirv);
    const size_t start = words.size();
    words.resize(start + size / sizeof(uint32_t) + 1);
    check(context.api().vkGetPipelineCacheData(context.device(), *cache, &size, &words[start]), "save a program");
    return Bytes::from_vector(std::move(words)).slice(0, start * sizeof(uint32_t) + size);
  }

  const Context& context;
  std::vector<uint32_t> spirv;
  Handle<VkPipelineCache> cache;
};

/// An open device, which a VulkanDevice shares with the temporary devices that probe its MMA instructions.
struct Driver {
  explicit Driver(Hardware found) : hardware(std::move(found)) {}

  Hardware hardware;
  Features features{hardware};
  Context context{hardware.instance, hardware.physical, features.extensions(), features.chain()};
};

/// The features that kernels may use, and the GLSL flavor that they are printed in.
struct Capabilities {
  Target target;
  GlslFlavor flavor;
};

class VulkanDevice final : public DriverDevice {
 public:
  VulkanDevice(std::shared_ptr<Driver> driver, const DeviceRequest& request)
      : DriverDevice(ModuleGrouping::kModulePerKernel), driver_(std::move(driver)) {
    const VkPhysicalDeviceProperties& properties = driver_->hardware.properties;
    set_target_and_identity(
        features_.target, request,
        format("vulkan {:#x} {}, {}", properties.driverVersion,
               hash_bytes(properties.pipelineCacheUUID, VK_UUID_SIZE).to_hex(), properties.deviceName));
  }

  const Target& get_target() const override { return get_capabilities().target; }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_unique<Allocation>(context_.allocate(bytes, Context::MemoryLocation::kDevice));
  }
  std::unique_ptr<Buffer> allocate_texture(const Image& image, std::span<const std::byte> contents) override {
    return create_texture(context_, image, contents);
  }
  std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) override {
    return std::make_unique<MappedBuffer>(context_.allocate(bytes, Context::MemoryLocation::kHost));
  }
  std::unique_ptr<Queue> make_queue() override { return create_fenced_queue(context_); }

 private:
  /// Determined at first use, because probing can require the compiler.
  const Capabilities& get_capabilities() const {
    const std::lock_guard lock(capabilities_mutex_);
    if (!capabilities_) capabilities_ = probe_mma_atoms();
    return *capabilities_;
  }

  /// Vulkan does not say which lane holds which element of a cooperative matrix, so this tries the two known ways.
  Capabilities probe_mma_atoms() const {
    Capabilities found = {get_limits(), features_.flavor};
    const auto verify_atom = [&](DataType operand, bool by_rows) {
      const MmaAtom* atom = get_limits().find_mma_atom(operand);
      if (atom == nullptr) return false;
      found.flavor.matrices_by_rows = by_rows;
      VulkanDevice trial(driver_, {});
      trial.capabilities_ = Capabilities{trial.get_limits(), found.flavor};
      return verify_mma_fragment_layout(trial, *atom);
    };
    const bool has_fp16 = verify_atom(DataType::kF16, true) || verify_atom(DataType::kF16, false);
    const bool has_int8 = has_fp16 && verify_atom(DataType::kI8, found.flavor.matrices_by_rows);
    std::erase_if(found.target.mma_atoms,
                  [&](const MmaAtom* atom) { return !(atom->operand == DataType::kI8 ? has_int8 : has_fp16); });
    found.target.ldmatrix = has_fp16;
    return found;
  }

  /// glslang reads its built-in declarations at its first compilation.
  void open_compiler() override { compile_to_spirv("#version 450\nvoid main() {}", features_.flavor.shared_blocks); }

  std::string print(std::span<const NamedKernel> kernels) const override {
    return generate_glsl(kernels.front().kernel, get_capabilities().flavor);
  }

  std::shared_ptr<const Module> build(const std::string& source) override {
    std::vector<uint32_t> words = compile_to_spirv(source, features_.flavor.shared_blocks);
    if (features_.flavor.matrices) words = convert_to_khr_cooperative_matrix(words);
    return std::make_shared<Shader>(context_, std::move(words), std::span<const std::byte>());
  }

  std::shared_ptr<const Module> restore(const Bytes& binary) override {
    const size_t count = binary.size() < sizeof(uint32_t) ? 0 : load_unaligned<uint32_t>(binary.data());
    const size_t end = (count + 1) * sizeof(uint32_t);
    if (count == 0 || end > binary.size())
      fail(ErrorKind::kDevice, "a compiled kernel is truncated: it has {} bytes for {} SPIR-V words", binary.size(),
           count);
    std::vector<uint32_t> words(count);
    std::memcpy(words.data(), binary.data() + sizeof(uint32_t), count * sizeof(uint32_t));
    return std::make_shared<Shader>(context_, std::move(words), binary.span().subspan(end));
  }

  void create_layouts(Pipeline& program) const {
    std::vector<VkDescriptorSetLayoutBinding> bindings;
    for (uint32_t i = 0; i < program.signature.bindings.size(); ++i) {
      bindings.push_back({i, get_descriptor_type(program.signature.get_image(i), program.signature.bindings[i]), 1,
                          VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
    }
    program.set_layout = context_.create(
        "create a descriptor set layout", api_.vkCreateDescriptorSetLayout, api_.vkDestroyDescriptorSetLayout,
        VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                        .bindingCount = static_cast<uint32_t>(bindings.size()),
                                        .pBindings = bindings.data()});
    program.layout =
        context_.create("create a pipeline layout", api_.vkCreatePipelineLayout, api_.vkDestroyPipelineLayout,
                        VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                   .setLayoutCount = 1,
                                                   .pSetLayouts = &*program.set_layout});
  }

  std::shared_ptr<const DriverProgram> link(Signature signature, std::shared_ptr<const Module> module) override {
    const auto& shader = static_cast<const Shader&>(*module);
    auto program = std::make_shared<Pipeline>(std::move(signature), std::move(module));
    create_layouts(*program);
    const Handle<VkShaderModule> code =
        context_.create("load a kernel", api_.vkCreateShaderModule, api_.vkDestroyShaderModule,
                        VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                                 .codeSize = shader.spirv.size() * sizeof(uint32_t),
                                                 .pCode = shader.spirv.data()});
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = kWarpSize};
    // Shuffles and MMA instructions require every lane to be active.
    constexpr VkFlags kFullSubgroups = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    const bool has_full_subgroups =
        features_.full_subgroup_size > 0 && program->signature.threads % features_.full_subgroup_size == 0;
    const VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                              .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                        .pNext = features_.requests_subgroup_size ? &subgroup : nullptr,
                                                        .flags = has_full_subgroups ? kFullSubgroups : 0,
                                                        .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                        .module = *code,
                                                        .pName = "main"},
                                              .layout = *program->layout};
    VkPipeline pipeline = VK_NULL_HANDLE;
    const VkResult result =
        api_.vkCreateComputePipelines(context_.device(), *shader.cache, 1, &info, nullptr, &pipeline);
    // Vulkan defines no result for a shader that needs too many registers. Drivers return one of these.
    if (result == VK_ERROR_UNKNOWN || result == VK_ERROR_INITIALIZATION_FAILED) {
      fail(ErrorKind::kUnsupported, "Vulkan could not compile a kernel: error {}", static_cast<int>(result));
    }
    check(result, "compile a kernel");
    program->pipeline = context_.make_handle(pipeline, api_.vkDestroyPipeline);
    return program;
  }

  std::shared_ptr<Driver> driver_;
  const Features& features_ = driver_->features;
  Context& context_ = driver_->context;
  const Api& api_ = context_.api();
  mutable std::mutex capabilities_mutex_;
  mutable std::optional<Capabilities> capabilities_;
};

}  // namespace
}  // namespace tflare::vulkan

namespace tflare {

std::vector<FoundDevice> find_vulkan_devices() {
  const auto instance = std::make_shared<const vulkan::Instance>();
  std::vector<FoundDevice> devices;
  for (VkPhysicalDevice physical :
       vulkan::enumerate<VkPhysicalDevice>(instance->api.vkEnumeratePhysicalDevices, *instance->handle)) {
    const vulkan::Hardware hardware(instance, physical);
    if (std::string_view(hardware.properties.deviceName).starts_with("NVIDIA")) skip_nvidia_exit_handlers_after_fork();
    if (hardware.properties.apiVersion < VK_API_VERSION_1_1) continue;
    devices.push_back({hardware.properties.deviceName, hardware.get_kind(), [hardware](const DeviceRequest& request) {
                         return std::make_shared<vulkan::VulkanDevice>(std::make_shared<vulkan::Driver>(hardware),
                                                                       request);
                       }});
  }
  if (devices.empty()) fail(ErrorKind::kDevice, "no driver provides a Vulkan 1.1 device");
  return devices;
}

}  // namespace tflare
