#include "backends/registry.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

class Devices : public Subcommand {
  void declare(std::vector<Flag>& /*flags*/) override {}

  void execute() override {
    for (const BackendReport& report : list_backends()) {
      for (const DeviceEntry& device : report.devices) {
        print_line("{:<9} {}  {} ({})", device.backend, device.index, device.name, device.is_gpu ? "GPU" : "CPU");
      }
      if (!report.unavailable_reason.empty()) print_line("{:<9} -  {}", report.backend, report.unavailable_reason);
    }
  }
};

}  // namespace

std::unique_ptr<Subcommand> make_devices() { return std::make_unique<Devices>(); }

}  // namespace tflare::cli
