// The steps that every hardware Device shares between Kernels and its driver: verify, legalize, print, compile each
// distinct kernel once and in parallel, and save and load the binaries.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "backends/backend.h"
#include "base/hash.h"
#include "codegen/codegen.h"
#include "runtime/device.h"

namespace tflare {

/// The output of one invocation of the driver's compiler.
class Module : public Resource {
 public:
  /// Empty if the driver provides no binary.
  virtual Bytes get_binary() const = 0;
};

/// A kernel's launch configuration.
struct Signature {
  Hash kernel;
  int groups = 1;
  int threads = 1;
  int shared_bytes = 0;
  std::vector<Access> bindings;
  std::vector<Image> images;

  /// Returns the binding's Image, which describes a plain buffer unless the binding is an image.
  Image get_image(size_t binding) const { return images.empty() ? Image() : images[binding]; }
  /// Returns the name of the kernel's function within its Module.
  std::string get_function_name() const { return "k" + kernel.to_hex().substr(0, 16); }
};

struct DriverProgram : Program {
  DriverProgram(Signature signature, std::shared_ptr<const Module> module)
      : signature(std::move(signature)), module(std::move(module)) {}

  Signature signature;
  std::shared_ptr<const Module> module;
};

/// Returns the program of `dispatch`, and checks that their binding counts match.
const DriverProgram& get_program(const command::Dispatch& dispatch);

/// Returns a compiler log as one line, starting at its first error.
std::string summarize_log(std::string_view log);

class DriverDevice : public Device {
 public:
  const Target& get_target() const override { return target_; }
  const Target& get_limits() const final { return target_; }
  std::string get_identity() const final { return identity_; }
  std::string get_source(const Kernel& kernel) const final;
  std::vector<std::shared_ptr<const Program>> compile(std::span<const Kernel> kernels) final;
  Bytes save(std::span<const std::shared_ptr<const Program>> programs) final;
  std::vector<std::shared_ptr<const Program>> load(const Bytes& saved) final;

 protected:
  enum class ModuleGrouping : uint8_t { kModulePerCore, kModulePerKernel };

  explicit DriverDevice(ModuleGrouping grouping) : grouping_(grouping) {}
  /// Sets the Target and the identity; the constructor must call it. `driver` names the back end, the device and the
  /// driver version.
  void set_target_and_identity(const Target& target, const DeviceRequest& request, std::string_view driver);

  /// Whether `restore` and `link` benefit from multiple threads. They do not if they are fast and serialize on one
  /// lock.
  virtual bool loads_in_parallel() const { return true; }

  // These are called concurrently from several threads.
  virtual std::string print(std::span<const NamedKernel> kernels) const = 0;
  virtual std::shared_ptr<const Module> build(const std::string& source) = 0;
  virtual std::shared_ptr<const Module> restore(const Bytes& binary) = 0;
  /// Called once all the modules of a request are built or restored.
  virtual std::shared_ptr<const DriverProgram> link(Signature signature, std::shared_ptr<const Module> module) = 0;

 private:
  using Programs = std::vector<std::shared_ptr<const Program>>;
  using ModuleFactory = std::function<std::vector<std::shared_ptr<const Module>>(std::span<const size_t>)>;

  void run_load_tasks(size_t count, const std::function<void(size_t)>& task) const;
  NamedKernel prepare_kernel(const Kernel& kernel, const Signature& signature) const;
  std::vector<std::shared_ptr<const Module>> build_modules(std::vector<NamedKernel> kernels);
  /// Returns a program for each signature, reusing live ones. `make_modules` receives the indices of the signatures
  /// that have no program yet, and returns a module for each.
  Programs get_or_create_programs(std::span<const Signature> signatures, const ModuleFactory& make_modules);

  ModuleGrouping grouping_;
  Target target_;
  std::string identity_;
  std::mutex mutex_;
  std::unordered_map<Hash, std::weak_ptr<const DriverProgram>> programs_;
};

}  // namespace tflare
