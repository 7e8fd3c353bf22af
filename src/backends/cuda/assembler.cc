#include "backends/cuda/assembler.h"

#include <array>
#include <bit>

#include "backends/driver_device.h"
#include "base/error.h"

namespace tflare::cuda {
namespace {

CUdevice find_device_on_bus(const Api& api, int pci_bus) {
  api.check(api.cuInit(0), "initialize");
  for (const CUdevice device : api.list_devices()) {
    if (api.get_attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) == pci_bus) return device;
  }
  fail(ErrorKind::kDevice, "CUDA has no device on PCI bus {}", pci_bus);
}

}  // namespace

Bytes assemble(const Context& context, const std::string& ptx) {
  const Context::Scope cuda(context);
  std::array<char, 1024> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  const auto check = [&](CUresult result) {
    if (result != CUDA_SUCCESS) cuda->check(result, format("compile kernels ({})", summarize_log(log.data())).c_str());
  };

  CUlinkState created = nullptr;
  check(cuda->cuLinkCreate(options.size(), options.data(), values.data(), &created));
  const Handle<CUlinkState> state(created, cuda->cuLinkDestroy);
  check(cuda->cuLinkAddData(*state, CU_JIT_INPUT_PTX, const_cast<char*>(ptx.c_str()), ptx.size() + 1, "kernels", 0,
                            nullptr, nullptr));
  void* cubin = nullptr;
  size_t size = 0;
  check(cuda->cuLinkComplete(*state, &cubin, &size));
  return Bytes::from_vector(std::vector(static_cast<char*>(cubin), static_cast<char*>(cubin) + size));
}

Assembler::Assembler(int pci_bus) : context_(api_, find_device_on_bus(api_, pci_bus)) {}

}  // namespace tflare::cuda
