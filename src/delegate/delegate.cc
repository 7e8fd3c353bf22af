#include "delegate/delegate.h"

#include <algorithm>
#include <atomic>
#include <list>

#include "base/error.h"
#include "delegate/host.h"
#include "delegate/partition.h"
#include "session/exit_barrier.h"
#include "session/fork.h"

namespace tflare::delegate {
namespace {

/// A delegate's state for one subgraph of one interpreter.
///
/// On a resize, a host frees its delegates' kernels and applies the delegates again. Compiled plans and resource
/// variables must survive that, but be freed with the interpreter. So they are attached to an extra tensor in the
/// subgraph, whose buffer handle the host frees when it destroys the subgraph.
struct Attachment : abi::Delegate {
  const abi::Delegate* owner = nullptr;
  /// The execution plan that the partitions were chosen for.
  std::vector<int> plan = {};
  std::list<Partition> partitions = {};
};

void free_attachment(abi::Context* /*context*/, abi::Delegate* attachment, int* handle) {
  delete static_cast<Attachment*>(attachment);
  *handle = -1;
}

Attachment* find_attachment(const abi::Context& context, const abi::Delegate* owner) {
  for (size_t i = context.tensor_count; i-- > 0;) {
    abi::Delegate* holder = context.tensors[i].delegate;
    if (holder == nullptr || holder->free_buffer_handle != free_attachment) continue;
    if (auto* attachment = static_cast<Attachment*>(holder); attachment->owner == owner) return attachment;
  }
  return nullptr;
}

Attachment& create_attachment(abi::Context& context, const abi::Delegate* owner) {
  int index = 0;
  require_ok(context.add_tensors(&context, 1, &index), "AddTensors");
  // Hosts treat a delegate without `prepare` as an opaque delegate, whose callbacks are stored elsewhere.
  auto* attachment = new Attachment{{.prepare = owner->prepare, .free_buffer_handle = free_attachment}, owner};
  context.tensors[index].delegate = attachment;
  context.tensors[index].buffer_handle = 0;
  return *attachment;
}

/// Converts exceptions to a status, so that none propagates into the host.
template <typename Function>
abi::Status call_guarded(abi::Context* context, const Function& function) noexcept {
  try {
    const ActiveCall active_call;
    function();
    return abi::kOk;
  } catch (const std::exception& error) {
    context->report_error(context, "tflare: %s", error.what());
    return abi::kError;
  }
}

abi::Registration create_registration() {
  return {.init = [](abi::Context* context, const char* buffer, size_t) -> void* {
            const auto& params = *reinterpret_cast<const abi::DelegateParams*>(buffer);
            const std::span<const int> nodes = abi::get_elements(params.nodes);
            for (Partition& partition : find_attachment(*context, params.delegate)->partitions) {
              if (std::ranges::is_permutation(partition.nodes(), nodes)) return &partition;
            }
            return nullptr;
          },
          .prepare =
              [](abi::Context* context, abi::Node* node) {
                return call_guarded(context, [&] {
                  TFLARE_CHECK(node->user_data != nullptr);
                  static_cast<Partition*>(node->user_data)->prepare(*context);
                });
              },
          .invoke =
              [](abi::Context* context, abi::Node* node) {
                return call_guarded(context, [&] { static_cast<Partition*>(node->user_data)->invoke(*context); });
              },
          .custom_name = "TfLiteGpuDelegateV2",
          .version = 1};
}

/// An explicitly named back end must open, unless a fork has invalidated the drivers. Otherwise only a hardware GPU is
/// accepted, because the host's CPU kernels are faster than a CPU driver.
std::optional<OpenDevice> choose_device(const Options& options) {
  if (options.backend != "auto" && !is_forked_after_driver_use()) return open_device(options);
  static std::atomic<bool> has_logged = false;
  std::string reason = "no GPU was found (`tflare devices` shows the reason)";
  try {
    if (OpenDevice device = open_device(options); device.entry.is_gpu) return device;
  } catch (const Error& error) {
    reason = error.what();
  }
  if (!has_logged.exchange(true)) log_message(format("models stay on the CPU: {}", reason));
  return std::nullopt;
}

void create_partitions(abi::Context& context, const Delegate& delegate, const Options& options,
                       const OpenDevice& device, Attachment& attachment) {
  const bool verbose = delegate.settings.verbose;
  Claim claim = select_claim(context, delegate.settings);
  // Delegating a loop body would cost a host round trip per iteration, and a compilation per shape.
  for (const int callee : claim.callees) {
    visit_subgraph(context, callee, [&](abi::Context& other) {
      if (find_attachment(other, &delegate) == nullptr) create_attachment(other, &delegate);
    });
  }
  size_t node_count = 0;
  for (PartitionSpec& spec : claim.partitions) {
    node_count += attachment.partitions.emplace_back(context, std::move(spec), options, device, verbose).nodes().size();
  }
  if (!verbose || attachment.plan.empty()) return;
  for (const std::string& rejection : claim.rejections) log_message(format("left on the CPU: {}", rejection));
  log_message(format("delegated {} of {} nodes in {} partition(s) to {} on {}", node_count, attachment.plan.size(),
                     claim.partitions.size(), device.entry.backend, device.entry.name));
}

void apply_delegate(abi::Context& context, Delegate& delegate) {
  Options options = delegate.settings.options();
  options.check_interrupt = throw_if_exiting;
  if (!delegate.settings.rounding) options.rounding = detect_host_rounding(context);
  const std::vector<int> plan = get_execution_plan(context);
  Attachment* attachment = find_attachment(context, &delegate);
  if (attachment == nullptr) {
    const std::optional<OpenDevice> device = choose_device(options);
    attachment = &create_attachment(context, &delegate);
    attachment->plan = plan;
    try {
      if (device) create_partitions(context, delegate, options, *device, *attachment);
    } catch (const Error& error) {
      attachment->partitions.clear();
      log_message(format("a model stays on the CPU: {}", error.what()));
    }
  }
  if (attachment->plan != plan || attachment->partitions.empty()) return;

  std::vector<int> nodes;
  for (const Partition& partition : attachment->partitions) {
    nodes.append_range(partition.nodes());
  }
  require_ok(context.replace_node_subsets(&context, create_registration(), make_array(nodes).get(), &delegate),
             "ReplaceNodeSubsetsWithDelegateKernels");
}

}  // namespace

// The host is not asked to propagate shapes: the lowering infers them, so the host need not support every op.
Delegate::Delegate(Settings initial_settings)
    : abi::Delegate{.prepare =
                        [](abi::Context* context, abi::Delegate* self) {
                          return call_guarded(context,
                                              [&] { apply_delegate(*context, *static_cast<Delegate*>(self)); });
                        },
                    .flags = abi::kAllowDynamicTensors},
      settings(std::move(initial_settings)) {
  install_exit_barrier();
}

}  // namespace tflare::delegate
