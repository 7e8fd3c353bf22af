#include "backends/driver_device.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "backends/saved_programs.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "ir/kernel_hash.h"
#include "ir/legalize/legalize.h"
#include "ir/verify.h"
#include "target/presets.h"

namespace tflare {
namespace {

using Modules = std::vector<std::shared_ptr<const Module>>;

Signature make_signature(const Kernel& kernel) {
  return {hash(kernel), kernel.groups, kernel.threads, kernel.shared_bytes, kernel.bindings, kernel.images};
}

/// Greedy load balancing: assigns each item, largest first, to the least loaded of `bin_count` bins. Returns each
/// item's bin.
std::vector<size_t> balance_bins(std::span<const size_t> sizes, size_t bin_count) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return sizes[a] > sizes[b]; });
  std::vector<size_t> loads(bin_count);
  std::vector<size_t> bin_indices(sizes.size());
  for (const size_t item : order) {
    bin_indices[item] = std::min_element(loads.begin(), loads.end()) - loads.begin();
    loads[bin_indices[item]] += sizes[item];
  }
  return bin_indices;
}

}  // namespace

const DriverProgram& get_program(const command::Dispatch& dispatch) {
  const auto& program = static_cast<const DriverProgram&>(*dispatch.program);
  TFLARE_CHECK(dispatch.bindings.size() == program.signature.bindings.size());
  return program;
}

std::string summarize_log(std::string_view log) {
  constexpr size_t kMaxSummaryLength = 400;
  const size_t error = std::min(log.find("error"), log.find("ERROR"));
  // If the error is on the first line, npos + 1 is 0.
  std::string summary(log.substr(error == std::string_view::npos ? 0 : log.rfind('\n', error) + 1, kMaxSummaryLength));
  std::replace_if(summary.begin(), summary.end(), [](char c) { return c == '\n' || c == '\r' || c == '\0'; }, ' ');
  return summary.substr(0, summary.find_last_not_of(' ') + 1);
}

void DriverDevice::set_target_and_identity(const Target& target, const DeviceRequest& request,
                                           std::string_view driver) {
  target_ = request.apply_to(target);
  identity_ = format("{}, {}, {}, {}", driver, target_.name, get_name(target_.tensor_storage),
                     get_name(target_.weight_storage));
}

void DriverDevice::run_load_tasks(size_t count, const std::function<void(size_t)>& task) const {
  if (loads_in_parallel()) return parallel_for(count, task);
  for (size_t i = 0; i < count; ++i) task(i);
}

NamedKernel DriverDevice::prepare_kernel(const Kernel& kernel, const Signature& signature) const {
  verify(kernel, target_);
  return {signature.get_function_name(), legalize(kernel, target_)};
}

std::string DriverDevice::get_source(const Kernel& kernel) const {
  const NamedKernel prepared = prepare_kernel(kernel, make_signature(kernel));
  return print({&prepared, 1});
}

DriverDevice::Programs DriverDevice::get_or_create_programs(std::span<const Signature> signatures,
                                                            const ModuleFactory& make_modules) {
  // Requests are serialized: each uses every core, and a later one may need the same kernels.
  const std::lock_guard lock(mutex_);
  std::erase_if(programs_, [](const auto& entry) { return entry.second.expired(); });

  std::unordered_map<Hash, std::shared_ptr<const DriverProgram>> requested;
  std::vector<size_t> missing;
  for (size_t i = 0; i < signatures.size(); ++i) {
    const auto [entry, is_new] = requested.emplace(signatures[i].kernel, programs_[signatures[i].kernel].lock());
    if (is_new && entry->second == nullptr) missing.push_back(i);
  }

  const Modules modules = make_modules(missing);
  run_load_tasks(missing.size(), [&](size_t i) {
    const Signature& signature = signatures[missing[i]];
    programs_.at(signature.kernel) = requested.at(signature.kernel) = link(signature, modules[i]);
  });

  Programs programs;
  for (const Signature& signature : signatures) programs.push_back(requested.at(signature.kernel));
  return programs;
}

Modules DriverDevice::build_modules(std::vector<NamedKernel> kernels) {
  const size_t count = kernels.size();
  std::vector<size_t> module_indices(count);
  std::iota(module_indices.begin(), module_indices.end(), 0);
  // A container can report far more cores than it may use, and each compiler instance takes memory.
  constexpr unsigned kMaxCompilerThreads = 32;
  const size_t core_count = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxCompilerThreads);
  const size_t module_count = grouping_ == ModuleGrouping::kModulePerKernel ? count : std::min(count, core_count);
  if (module_count < count) {
    std::vector<size_t> sizes(count);
    parallel_for(count, [&](size_t i) { sizes[i] = print({&kernels[i], 1}).size(); });
    module_indices = balance_bins(sizes, module_count);
  }

  std::vector<std::vector<NamedKernel>> module_kernels(module_count);
  for (size_t i = 0; i < count; ++i) module_kernels[module_indices[i]].push_back(std::move(kernels[i]));
  Modules built(module_count);
  parallel_for(module_count, [&](size_t i) { built[i] = build(print(module_kernels[i])); });

  Modules modules;
  for (const size_t index : module_indices) modules.push_back(built[index]);
  return modules;
}

DriverDevice::Programs DriverDevice::compile(std::span<const Kernel> kernels) {
  std::vector<Signature> signatures;
  for (const Kernel& kernel : kernels) signatures.push_back(make_signature(kernel));
  return get_or_create_programs(signatures, [&](std::span<const size_t> missing) {
    std::vector<NamedKernel> prepared(missing.size());
    parallel_for(missing.size(),
                 [&](size_t i) { prepared[i] = prepare_kernel(kernels[missing[i]], signatures[missing[i]]); });
    return build_modules(std::move(prepared));
  });
}

Bytes DriverDevice::save(std::span<const std::shared_ptr<const Program>> programs) {
  SavedPrograms saved;
  std::unordered_map<const Module*, size_t> indices;
  for (const auto& base_program : programs) {
    const auto& program = static_cast<const DriverProgram&>(*base_program);
    const auto [entry, is_new] = indices.emplace(program.module.get(), saved.modules.size());
    if (is_new && saved.modules.emplace_back(program.module->get_binary()).empty()) return {};
    saved.signatures.push_back(program.signature);
    saved.module_indices.push_back(entry->second);
  }
  return serialize(saved, identity_);
}

DriverDevice::Programs DriverDevice::load(const Bytes& bytes) {
  const std::optional<SavedPrograms> saved = deserialize(bytes, identity_);
  if (!saved) return {};
  const auto restore_modules = [&](std::span<const size_t> missing) {
    std::vector<bool> is_needed(saved->modules.size());
    for (const size_t i : missing) is_needed[saved->module_indices[i]] = true;
    Modules restored(is_needed.size());
    run_load_tasks(is_needed.size(), [&](size_t i) {
      if (is_needed[i]) restored[i] = restore(saved->modules[i]);
    });
    Modules modules;
    for (const size_t i : missing) modules.push_back(restored[saved->module_indices[i]]);
    return modules;
  };
  try {
    return get_or_create_programs(saved->signatures, restore_modules);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDevice) throw;
    return {};
  }
}

}  // namespace tflare
