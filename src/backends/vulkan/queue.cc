#include "backends/vulkan/queue.h"

#include <deque>
#include <map>

#include "backends/commands.h"
#include "backends/vulkan/images.h"

namespace tflare::vulkan {
namespace {

/// Pipeline stages, and their access masks.
struct BarrierScope {
  VkPipelineStageFlags stages = 0;
  VkAccessFlags reads = 0;
  VkAccessFlags writes = 0;
};
constexpr BarrierScope kShaders = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT,
                                   VK_ACCESS_SHADER_WRITE_BIT};
constexpr BarrierScope kCopies = {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
                                  VK_ACCESS_TRANSFER_WRITE_BIT};
constexpr BarrierScope kHost = {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, 0};

constexpr BarrierScope operator|(BarrierScope a, BarrierScope b) {
  return {a.stages | b.stages, a.reads | b.reads, a.writes | b.writes};
}

bool is_dispatch(const Command& entry) { return std::holds_alternative<command::Dispatch>(entry); }
VkBuffer get_buffer(const BufferRange& range) { return *static_cast<const Allocation*>(range.buffer)->storage.buffer; }
VkBuffer get_buffer(const HostBuffer* host) { return *static_cast<const MappedBuffer*>(host)->storage.buffer; }

class CommandBuffer final : public Recording {
 public:
  /// `record_prologue` may record commands before `commands`.
  CommandBuffer(Context& context, std::span<const Command> commands,
                const std::function<void(VkCommandBuffer)>& record_prologue = {})
      : context_(context), api_(context.api()) {
    create_pools(commands);
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                            .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    check(api_.vkBeginCommandBuffer(buffer_, &begin), "record commands");
    if (record_prologue) record_prologue(buffer_);
    const std::vector<bool> barriers = find_barriers(commands);
    // A barrier between dispatches excludes the transfer stage, which is more expensive to wait for, so copies get
    // separate barriers.
    for (size_t i = 0; i < commands.size(); ++i) {
      if (i > 0 && is_dispatch(commands[i - 1]) && is_dispatch(commands[i])) {
        if (barriers[i]) record_barrier(kShaders, kShaders);
      } else if (i > 0 && (barriers[i] || is_dispatch(commands[i - 1]) || is_dispatch(commands[i]))) {
        record_barrier(kShaders | kCopies, kShaders | kCopies);
      }
      std::visit([this](const auto& kind) { this->add(kind); }, commands[i]);
    }
    // Also orders the next submission.
    record_barrier(kShaders | kCopies, kShaders | kCopies | kHost);
    check(api_.vkEndCommandBuffer(buffer_), "record commands");
  }

  ~CommandBuffer() override { context_.wait_idle(); }

  VkCommandBuffer buffer() const { return buffer_; }

 private:
  void create_pools(std::span<const Command> commands) {
    uint32_t set_count = 1;
    std::map<VkDescriptorType, uint32_t> counts = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}};
    for (const Command& entry : commands) {
      if (!is_dispatch(entry)) continue;
      ++set_count;
      const Signature& signature = get_program(std::get<command::Dispatch>(entry)).signature;
      for (size_t i = 0; i < signature.bindings.size(); ++i)
        ++counts[get_descriptor_type(signature.get_image(i), signature.bindings[i])];
    }
    std::vector<VkDescriptorPoolSize> sizes;
    sizes.reserve(counts.size());
    for (const auto& [type, count] : counts) sizes.push_back({type, count});
    descriptors_ = context_.create("record commands", api_.vkCreateDescriptorPool, api_.vkDestroyDescriptorPool,
                                   VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                              .maxSets = set_count,
                                                              .poolSizeCount = static_cast<uint32_t>(sizes.size()),
                                                              .pPoolSizes = sizes.data()});
    pool_ = context_.create("record commands", api_.vkCreateCommandPool, api_.vkDestroyCommandPool,
                            VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                                    .queueFamilyIndex = context_.queue_family()});
    const VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = *pool_, .commandBufferCount = 1};
    check(api_.vkAllocateCommandBuffers(context_.device(), &info, &buffer_), "record commands");
  }

  void record_barrier(BarrierScope before, BarrierScope after) {
    const VkMemoryBarrier memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                    .srcAccessMask = before.writes,
                                    .dstAccessMask = after.reads | after.writes};
    api_.vkCmdPipelineBarrier(buffer_, before.stages, after.stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
  }

  VkDescriptorSet create_descriptor_set(const Pipeline& program, std::span<const BufferRange> bindings) {
    const VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                              .descriptorPool = *descriptors_,
                                              .descriptorSetCount = 1,
                                              .pSetLayouts = &*program.set_layout};
    VkDescriptorSet set = VK_NULL_HANDLE;
    check(api_.vkAllocateDescriptorSets(context_.device(), &info, &set), "bind buffers");
    for (uint32_t i = 0; i < bindings.size(); ++i) {
      const BufferRange bound = pad_to_vectors(bindings[i]);
      const Image image = program.signature.get_image(i);
      VkDescriptorBufferInfo range = {};
      VkDescriptorImageInfo texture = {.imageLayout = VK_IMAGE_LAYOUT_GENERAL};
      VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                    .dstSet = set,
                                    .dstBinding = i,
                                    .descriptorCount = 1,
                                    .descriptorType = get_descriptor_type(image, program.signature.bindings[i]),
                                    .pImageInfo = &texture,
                                    .pBufferInfo = &range};
      if (image.is_buffer()) {
        range = {get_buffer(bound), static_cast<VkDeviceSize>(bound.offset), static_cast<VkDeviceSize>(bound.bytes)};
      } else if (image.is_view()) {
        write.pTexelBufferView = &create_buffer_view(bound, image);
      } else {
        texture.imageView = static_cast<const TextureMemory*>(bound.buffer)->view();
      }
      api_.vkUpdateDescriptorSets(context_.device(), 1, &write, 0, nullptr);
    }
    return set;
  }

  const VkBufferView& create_buffer_view(const BufferRange& range, const Image& image) {
    return *views_.emplace_back(
        context_.create("bind an image", api_.vkCreateBufferView, api_.vkDestroyBufferView,
                        VkBufferViewCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO,
                                               .buffer = get_buffer(range),
                                               .format = get_image_format(image.texel),
                                               .offset = static_cast<VkDeviceSize>(range.offset),
                                               .range = static_cast<VkDeviceSize>(image.bytes())}));
  }

  void add(const command::Dispatch& dispatch) {
    const auto& program = static_cast<const Pipeline&>(get_program(dispatch));
    VkDescriptorSet set = create_descriptor_set(program, dispatch.bindings);
    api_.vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, *program.pipeline);
    api_.vkCmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, *program.layout, 0, 1, &set, 0, nullptr);
    const Grid grid = get_glsl_grid(program.signature.groups);
    api_.vkCmdDispatch(buffer_, grid.x, grid.y, 1);
  }
  void add(const command::Upload& transfer) {
    copy(get_buffer(transfer.from), 0, get_buffer(transfer.to), transfer.to.offset, transfer.to.bytes);
  }
  void add(const command::Download& transfer) {
    copy(get_buffer(transfer.from), transfer.from.offset, get_buffer(transfer.to), 0, transfer.from.bytes);
  }
  void add(const command::Copy& transfer) {
    copy(get_buffer(transfer.from), transfer.from.offset, get_buffer(transfer.to), transfer.to.offset,
         transfer.from.bytes);
  }

  void copy(VkBuffer from, VkDeviceSize from_offset, VkBuffer to, VkDeviceSize to_offset, VkDeviceSize bytes) {
    const VkBufferCopy region = {from_offset, to_offset, bytes};
    if (bytes > 0) api_.vkCmdCopyBuffer(buffer_, from, to, 1, &region);
  }

  Context& context_;
  const Api& api_;
  std::vector<Handle<VkBufferView>> views_;
  Handle<VkDescriptorPool> descriptors_;
  Handle<VkCommandPool> pool_;
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
};

class FencedQueue final : public Queue {
 public:
  explicit FencedQueue(Context& context) : context_(context), api_(context.api()) {}
  ~FencedQueue() override { context_.wait_idle(); }

  std::unique_ptr<Recording> record(std::span<const Command> commands) override {
    return std::make_unique<CommandBuffer>(context_, commands);
  }

  void submit(Recording& recording) override {
    constexpr size_t kMaxInFlight = 64;
    if (pending_fences_.size() == kMaxInFlight) retire_oldest();
    if (free_fences_.empty()) {
      free_fences_.push_back(context_.create("create a fence", api_.vkCreateFence, api_.vkDestroyFence,
                                             VkFenceCreateInfo{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}));
    }
    context_.submit(static_cast<CommandBuffer&>(recording).buffer(), *free_fences_.back());
    pending_fences_.push_back(std::move(free_fences_.back()));
    free_fences_.pop_back();
  }

  void wait() override {
    while (!pending_fences_.empty()) retire_oldest();
  }

  void write(const BufferRange& to, const std::byte* from) override {
    for_each_chunk(to, [&](MappedBuffer& staging, const BufferRange& chunk) {
      std::copy_n(from + (chunk.offset - to.offset), chunk.bytes, staging.bytes().data());
      run_once(command::Upload{&staging, chunk});
    });
  }

  void read(const BufferRange& from, std::byte* to) override {
    for_each_chunk(from, [&](MappedBuffer& staging, const BufferRange& chunk) {
      run_once(command::Download{chunk, &staging});
      std::copy_n(staging.bytes().data(), chunk.bytes, to + (chunk.offset - from.offset));
    });
  }

 private:
  void retire_oldest() {
    const VkFence* fence = &*pending_fences_.front();
    check(api_.vkWaitForFences(context_.device(), 1, fence, VK_TRUE, UINT64_MAX), "wait for submitted commands");
    check(api_.vkResetFences(context_.device(), 1, fence), "reset a fence");
    free_fences_.push_back(std::move(pending_fences_.front()));
    pending_fences_.pop_front();
  }

  void run_once(const Command& command) {
    CommandBuffer recording(context_, {&command, 1});
    submit(recording);
    wait();
  }

  /// Splits a transfer into chunks, to bound the size of the staging buffer.
  void for_each_chunk(const BufferRange& range, const std::function<void(MappedBuffer&, const BufferRange&)>& copy) {
    constexpr int64_t kMaxStagingBytes = 16 << 20;
    const int64_t size = std::min(range.bytes, kMaxStagingBytes);
    MappedBuffer staging(context_.allocate(size, Context::MemoryLocation::kHost));
    for (int64_t offset = 0; offset < range.bytes; offset += size) {
      copy(staging, {range.buffer, range.offset + offset, std::min(size, range.bytes - offset)});
    }
  }

  Context& context_;
  const Api& api_;
  std::deque<Handle<VkFence>> pending_fences_;
  std::vector<Handle<VkFence>> free_fences_;
};

}  // namespace

std::unique_ptr<Buffer> create_texture(Context& context, const Image& image, std::span<const std::byte> contents) {
  auto texture = std::make_unique<TextureMemory>(context, image);
  const BackedBuffer staging =
      contents.empty() ? BackedBuffer() : context.allocate(std::ssize(contents), Context::MemoryLocation::kHost);
  std::ranges::copy(contents, staging.mapped.begin());
  CommandBuffer commands(context, {}, [&](VkCommandBuffer buffer) { texture->initialize(buffer, *staging.buffer); });
  FencedQueue queue(context);
  queue.submit(commands);
  queue.wait();
  return texture;
}

std::unique_ptr<Queue> create_fenced_queue(Context& context) { return std::make_unique<FencedQueue>(context); }

}  // namespace tflare::vulkan
