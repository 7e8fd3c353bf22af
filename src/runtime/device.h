// The driver interface of the runtime, independent of ops. Every method may be called from any thread, and throws
// kDevice on failure.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/thread_pool.h"
#include "ir/kernel.h"
#include "plan/io_layout.h"
#include "target/target.h"
#include "tflare/gpu_handles.h"

namespace tflare {

/// Base class of the objects that a Device creates. Each frees its resource when destroyed, and must not outlive the
/// Device.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

/// Device memory.
class Buffer : public Resource {};

/// Pinned (page-locked) host memory, which the device copies to and from at full bandwidth.
class HostBuffer : public Resource {
 public:
  virtual std::span<std::byte> bytes() = 0;
  /// The same memory, mapped for dispatches to bind. Null unless Device::maps_host_memory.
  virtual Buffer* get_mapped_buffer() { return nullptr; }
  /// False if the device cannot access the memory directly, so that the driver makes an extra copy.
  virtual bool is_pinned() const { return true; }
};

/// A compiled Kernel, with its launch dimensions.
class Program : public Resource {};

/// A recorded command sequence that can be replayed, such as a CUDA graph or a Vulkan command buffer.
class Recording : public Resource {};

struct BufferRange {
  Buffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct BorrowedRange {
  std::unique_ptr<Buffer> buffer;
  /// The offset of the application's range in `buffer`.
  int64_t offset = 0;
};

namespace command {
struct Dispatch {
  const Program* program = nullptr;
  std::vector<BufferRange> bindings;
};
struct Upload {
  HostBuffer* from = nullptr;
  BufferRange to;
};
struct Download {
  BufferRange from;
  HostBuffer* to = nullptr;
};
struct Copy {
  BufferRange from;
  BufferRange to;
};
}  // namespace command
using Command = std::variant<command::Dispatch, command::Upload, command::Download, command::Copy>;

/// An in-order command queue. One thread uses it at a time; different queues are independent.
class Queue : public Resource {
 public:
  /// Each command sees the writes of earlier ones. The objects that `commands` point to must outlive the Recording.
  virtual std::unique_ptr<Recording> record(std::span<const Command> commands) = 0;
  /// Enqueues `recording` after all previously submitted work. May be asynchronous.
  virtual void submit(Recording& recording) = 0;
  virtual void wait() = 0;
  /// Synchronous copies, ordered after all previously submitted work.
  virtual void write(const BufferRange& to, const std::byte* from) = 0;
  virtual void read(const BufferRange& from, std::byte* to) = 0;
  /// A `write` whose source is within a HostBuffer. If `has_async_writes`, it returns at once and reads the source
  /// later.
  virtual void submit_write(const BufferRange& to, const std::byte* from) { write(to, from); }
  virtual bool has_async_writes() const { return false; }
  /// Enqueues a one-off copy after all previously submitted work. May be asynchronous.
  virtual void submit_copy(const command::Copy& copy) {
    const Command commands[] = {copy};
    const std::unique_ptr<Recording> recording = record(commands);
    submit(*recording);
    wait();
  }
};

class Device : public Resource {
 public:
  /// May compile and run probe kernels, to detect which features work.
  virtual const Target& get_target() const = 0;
  /// The Target without probing, for every use except kernel selection: its MMA instructions may be unverified.
  virtual const Target& get_limits() const { return get_target(); }
  /// Returns the source code of `kernel` in this device's language.
  virtual std::string get_source(const Kernel& kernel) const = 0;
  /// Verifies, legalizes and compiles, in parallel where the driver allows. A kernel equal to one whose Program is
  /// still alive is not compiled again. Throws kUnsupported if a compiled kernel exceeds the device's limits.
  virtual std::vector<std::shared_ptr<const Program>> compile(std::span<const Kernel> kernels) = 0;
  /// Performs the slow, kernel-independent initialization of the first `compile`, so that it can overlap with
  /// scheduling.
  virtual void open_compiler() {}

  /// Identifies the back end, the device, its driver and its Target: all that saved programs depend on, besides
  /// tflare's build.
  virtual std::string get_identity() const { return get_target().name; }
  /// Serializes `programs` as machine code. Returns no bytes if the driver provides none.
  virtual Bytes save(std::span<const std::shared_ptr<const Program>> /*programs*/) { return {}; }
  /// Deserializes the result of `save`, in order, without loading tflare's compilers. Returns no programs if the bytes
  /// are damaged, have another identity or are rejected by the driver; the kernels must then be compiled.
  virtual std::vector<std::shared_ptr<const Program>> load(const Bytes& /*saved*/) { return {}; }

  virtual std::unique_ptr<Buffer> allocate(int64_t bytes) = 0;
  /// `image` must be within the Target's limits and not be a view. `contents` is empty, or holds all its texels. Only
  /// dispatches may use the result. The default allocates plain memory, which suits a device that interprets Kernels.
  virtual std::unique_ptr<Buffer> allocate_texture(const Image& image, std::span<const std::byte> contents);
  /// Wraps the application's memory, without owning it. Throws kInvalidArgument if this device cannot use it.
  virtual BorrowedRange borrow(const GpuMemory& memory);
  virtual std::unique_ptr<HostBuffer> allocate_host(int64_t bytes) = 0;
  virtual bool maps_host_memory() const { return false; }
  virtual std::unique_ptr<Queue> make_queue() = 0;

  /// Parallelizes large host copies for all runs on this device. Its threads start at the first such copy.
  ThreadPool& get_copy_thread_pool() { return copy_thread_pool_; }

 private:
  ThreadPool copy_thread_pool_;
};

}  // namespace tflare
