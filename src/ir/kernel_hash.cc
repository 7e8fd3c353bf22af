#include "ir/kernel_hash.h"

#include "ir/traverse.h"

namespace tflare {

Hash hash(const Kernel& kernel) {
  std::vector<uint64_t> words;
  const auto add = [&](auto... values) { (words.push_back(static_cast<uint64_t>(values)), ...); };
  add(kernel.groups, kernel.threads, kernel.shared_bytes, kernel.resident_groups, kernel.cluster, kernel.status_binding,
      kernel.bindings.size());
  for (const Access access : kernel.bindings) add(access);
  for (const Image& image : kernel.images) add(hash_bytes(&image, sizeof image).low);
  for_each_statement(kernel.body, [&](const StatementInfo& info) {
    add(hash_text(info.name).low, info.definitions.size(), info.operands.size());
    for (const Expr* expr : info.definitions) add(expr->hash().low, expr->hash().high);
    for (const Expr* expr : info.operands) add(expr->hash().low, expr->hash().high);
    for (const MemoryUse& use : info.memory) add(use.memory, use.bytes);
    for (const int attribute : info.attributes) add(attribute);
    if (info.body != nullptr) add(info.body->size());
  });
  return hash_bytes(words.data(), words.size() * sizeof(uint64_t));
}

}  // namespace tflare
