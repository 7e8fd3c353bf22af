#include "cache/keys.h"

#include "base/archive.h"
#include "base/bulk.h"
#include "ir/kernel_hash.h"

namespace tflare {

Hash get_build_id() {
  return hash_text(
#include "build_id.inc"
  );
}

Hash compute_device_key(const Device& device) {
  // One device can report different limits: as a GPU partition, with a container's cores, or with a preferred storage.
  const Target& target = device.get_limits();
  return hash_values(get_build_id(), device.get_identity(), target.max_threads, target.max_shared_bytes,
                     target.max_bindings, target.max_binding_bytes, target.binding_alignment, target.cost.compute_units,
                     target.tensor_storage, target.weight_storage);
}

Hash compute_graph_key(const Graph& graph) {
  const auto& [tensors, nodes, inputs, outputs, assertions, status, origins, folded_terms] = graph;
  ArchiveWriter key;
  key(tensors.size(), nodes.size(), inputs, outputs, origins);
  for (const TensorInfo& tensor : tensors) {
    key(tensor.element, tensor.shape, tensor.zero, tensor.data.has_value());
    if (tensor.data) key(hash_in_parallel(tensor.data->materialize().span()));
  }
  for (const Assertion& assertion : assertions) key(assertion.tensor, assertion.origins, assertion.requirement);
  // A form's fields are redundant with the expressions.
  for (const auto& [output, value, reduction, form, node_origins] : nodes) {
    key(output, value.hash(), reduction.has_value(), form.index(), node_origins);
    if (reduction) key(reduction->op, reduction->extents, reduction->term.hash());
  }
  return key.hash();
}

Hash compute_code_key(const Device& device, std::span<const Kernel> kernels) {
  std::vector<Hash> hashes;
  for (const Kernel& kernel : kernels) hashes.push_back(hash(kernel));
  return hash_values(compute_device_key(device), hashes);
}

}  // namespace tflare
