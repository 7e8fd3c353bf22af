#include "compile/copy_kernels.h"

#include <algorithm>

#include "ir/builder.h"
#include "plan/io_layout.h"

namespace tflare {
namespace {

/// Up to this size a kernel finishes a transfer sooner than the copy engine, whose start costs about 5 µs on an H200.
constexpr int64_t kMaxKernelTransferBytes = 1 << 20;
constexpr int kCopyThreadCount = 256;

/// Copies binding 0 to binding 1, one vector for each thread. With `checks_status`, binding 2 is the status buffer, and
/// nothing is copied if that holds a failure.
Kernel build_copy_kernel(const Target& target, int64_t bytes, bool checks_status) {
  const int threads = std::min(target.max_threads, kCopyThreadCount);
  KernelBuilder builder(target, ceil_div(bytes, threads * kBufferPadding), threads);
  const int source = builder.bind(Access::kRead);
  const int destination = builder.bind(Access::kWrite);
  const Expr offset = (builder.group() * threads + builder.thread()) * kBufferPadding;
  builder.await_launches();
  Expr mask = offset < bytes;
  const KernelBuilder::Words words = builder.load({source, offset}, kBufferPadding, mask);
  if (checks_status) {
    const KernelBuilder::Words status = builder.load({builder.bind(Access::kRead), 0}, 4 * kFirstAssertionStatusWord);
    mask = mask & equal(status[kOverflowStatusWord] | status[kAssertionStatusWord], 0);
  }
  builder.store({destination, offset}, kBufferPadding, words, mask);
  return std::move(builder).finish();
}

}  // namespace

void add_copy_kernels(Plan& plan, const Interface& interface, const Target& target, bool maps_host_memory) {
  const auto add_kernel = [&](int64_t bytes, bool checks_status) {
    plan.kernels.push_back(build_copy_kernel(target, bytes, checks_status));
    return static_cast<int>(plan.kernels.size()) - 1;
  };
  const auto add_transfer = [&](std::span<const int64_t> sizes) {
    const int64_t bytes = compute_io_offsets(sizes, target).back();
    return maps_host_memory && bytes > 0 && bytes <= kMaxKernelTransferBytes ? add_kernel(bytes, false) : -1;
  };
  if (plan.has_status) {
    for (const int64_t bytes : std::span(plan.outputs).subspan(interface.get_host_output_count()))
      plan.commit_kernels.push_back(add_kernel(get_padded_size(bytes), true));
  }
  std::vector<int64_t> download_sizes(std::from_range,
                                      std::span(plan.outputs).first(interface.get_host_output_count()));
  if (plan.has_status && !plan.has_mapped_status(maps_host_memory))
    download_sizes.push_back(plan.get_status_slice().bytes);
  plan.input_copy_kernel =
      add_transfer(std::span(plan.inputs).first(plan.inputs.size() - interface.get_device_state_count()));
  plan.output_copy_kernel = add_transfer(download_sizes);
}

}  // namespace tflare
