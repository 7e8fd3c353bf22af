#include "compile/assemble.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/thread_pool.h"
#include "compile/arena.h"
#include "compile/storage.h"
#include "ir/kernel_hash.h"

namespace tflare {
namespace {

int64_t get_blob_bytes(const Graph& graph, const Blob& blob) {
  int64_t bytes = 0;
  for (const Packing& packing : blob) bytes += round_up(get_packed_layout(graph, packing).bytes(), kVectorBytes);
  return bytes;
}

Constant make_lazy_constant(const std::shared_ptr<const Graph>& graph, const Blob& blob) {
  constexpr int64_t kChunkBytes = 2 << 20;
  Constant constant;
  for (const Packing& packing : blob) {
    const Layout layout = get_packed_layout(*graph, packing);
    const int64_t pitch = std::max<int64_t>(layout.extents.back(), 1);
    const int64_t rows = count_elements(layout.extents) / pitch;
    const int64_t max_chunk_rows = std::max<int64_t>(kChunkBytes / get_byte_size(layout.element, {pitch}), 1);
    const int64_t step = round_up(max_chunk_rows, layout.has_vector_rows() ? 1 : get_vector_width(layout.element));
    for (int64_t first = 0; first < rows; first += step) {
      const int64_t count = std::min(step, rows - first);
      const auto fill = [graph, packing, first, count](std::span<std::byte> bytes) {
        std::ranges::fill(bytes, std::byte{0});
        pack_constant(*graph, packing, first, count, bytes.data());
        return hash_bytes(bytes.data(), bytes.size());
      };
      constant.chunks.push_back({round_up(get_byte_size(layout.element, {count * pitch}), kVectorBytes), fill});
    }
  }
  return constant;
}

Slice add_status_buffer(const Graph& graph, Plan& plan) {
  plan.has_status = true;
  plan.assertions.resize(graph[graph.status].shape[0] - kFirstAssertionStatusWord);
  for (const Assertion& assertion : graph.assertions) {
    AssertionInfo& info =
        plan.assertions[assertion.status_word - kFirstAssertionStatusWord] = {{}, assertion.requirement};
    for (const int origin : assertion.origins) info.ops.push_back(graph.origins[origin]);
  }
  return plan.get_status_slice();
}

Launch describe_launch(const ScheduleContext& context, const HorizontalFusion& fusion) {
  const Graph& graph = context.graph;
  Launch launch;
  std::set<int> origins;
  for (const Candidate& member : fusion) {
    launch.schedule += (launch.schedule.empty() ? "" : " | ") + to_string(member.schedule);
    launch.bytes += member.footprint.unique_bytes;
    launch.estimated_us = std::max(launch.estimated_us, member.microseconds);
    for (int index = member.schedule.first_node; index < member.schedule.end_node(); ++index) {
      const Node& node = graph.nodes[index];
      origins.insert(node.origins.begin(), node.origins.end());
      const int64_t flops_per_term = std::holds_alternative<Contraction>(node.form) ? 2 : 1;
      const int64_t terms = node.reduction ? count_elements(node.reduction->extents) : 0;
      launch.flops += count_elements(graph[node.output].shape) *
                      (terms * flops_per_term + context.analyses[index].value.operations);
    }
  }
  for (const int origin : origins) launch.ops.push_back(graph.origins[origin]);
  return launch;
}

/// Returns the slices of the inputs, the outputs and the status tensor.
std::map<TensorId, Slice> add_io_buffers(const Graph& graph, Plan& plan) {
  std::map<TensorId, Slice> slices;
  const auto add_buffers = [&](const std::vector<TensorId>& tensors, Slice::Space space, std::vector<int64_t>& sizes) {
    for (const TensorId id : tensors) {
      const int64_t bytes = get_byte_size(graph[id].element, graph[id].shape);
      slices[id] = {space, static_cast<int>(sizes.size()), 0, round_up(bytes, kVectorBytes)};
      sizes.push_back(bytes);
    }
  };
  add_buffers(graph.inputs, Slice::Space::kInput, plan.inputs);
  add_buffers(graph.outputs, Slice::Space::kOutput, plan.outputs);
  if (graph.status >= 0) slices[graph.status] = add_status_buffer(graph, plan);
  return slices;
}

/// Places in the arena each bound tensor that `slices` lacks, and adds its slice.
void add_arena(const ScheduleContext& context, const std::vector<EmittedKernel>& emitted,
               std::map<TensorId, Slice>& slices, Plan& plan) {
  std::map<TensorId, size_t> lifetime_indices;
  std::vector<Lifetime> lifetimes;
  for (int launch = 0; launch < std::ssize(emitted); ++launch) {
    for (const BindingSource& source : emitted[launch].bindings) {
      const auto* root = std::get_if<TensorId>(&source);
      if (root == nullptr || slices.contains(*root)) continue;
      const auto [entry, is_new] = lifetime_indices.try_emplace(*root, lifetimes.size());
      if (is_new)
        lifetimes.push_back(
            {.bytes = round_up(context.placements[*root].layout.bytes(), kVectorBytes), .first = launch});
      lifetimes[entry->second].last = launch;
    }
  }
  if (!lifetimes.empty()) plan.arenas = {plan_arena(lifetimes, context.target.binding_alignment)};
  for (const auto& [root, index] : lifetime_indices)
    slices[root] = {Slice::Space::kArena, 0, lifetimes[index].offset, lifetimes[index].bytes};
}

void check_binding_size(const Target& target, const Launch& launch, const Slice& binding) {
  const int64_t limit = std::min(target.max_binding_bytes, int64_t{INT32_MAX});
  if (binding.bytes > limit) {
    fail(ErrorKind::kUnsupported, "op {} needs a buffer of {} bytes, and this device allows {}",
         launch.ops.empty() ? "" : launch.ops[0], binding.bytes, limit);
  }
}

}  // namespace

Plan assemble(const ScheduleContext& context, const std::vector<HorizontalFusion>& fusions) {
  const Graph& graph = context.graph;
  std::vector<EmittedKernel> emitted(fusions.size());
  std::vector<Hash> hashes(fusions.size());
  parallel_for(fusions.size(), [&](size_t i) {
    emitted[i] = emit(context, fusions[i]);
    hashes[i] = hash(emitted[i].kernel);
  });

  Plan plan;
  std::map<TensorId, Slice> slices = add_io_buffers(graph, plan);
  add_arena(context, emitted, slices, plan);

  std::map<Hash, int> kernel_indices;
  std::map<Blob, int> constant_indices;
  std::vector<const Blob*> blobs;
  for (size_t i = 0; i < emitted.size(); ++i) {
    Launch& launch = plan.launches.emplace_back(describe_launch(context, fusions[i]));
    const auto [kernel, is_new] = kernel_indices.try_emplace(hashes[i], plan.kernels.size());
    if (is_new) plan.kernels.push_back(std::move(emitted[i].kernel));
    launch.kernel = kernel->second;
    for (const BindingSource& source : emitted[i].bindings) {
      if (const auto* blob = std::get_if<Blob>(&source)) {
        const auto [constant, is_new_blob] = constant_indices.try_emplace(*blob, blobs.size());
        if (is_new_blob) blobs.push_back(blob);
        launch.bindings.push_back({Slice::Space::kConstant, constant->second, 0, get_blob_bytes(graph, *blob)});
      } else {
        launch.bindings.push_back(slices.at(std::get<TensorId>(source)));
      }
      check_binding_size(context.target, launch, launch.bindings.back());
    }
  }
  const auto shared_graph = std::make_shared<const Graph>(graph);
  for (const Blob* blob : blobs) plan.constants.push_back(make_lazy_constant(shared_graph, *blob));
  choose_storage(plan, context.target, [&](size_t launch, size_t binding) {
    return &context.placements[std::get<TensorId>(emitted[launch].bindings[binding])].layout;
  });
  return plan;
}

}  // namespace tflare
