// The C library cannot unregister an exit handler, and the driver's are interleaved with the application's. So an
// exiting child removes execute permission from the driver's code. Each call into the driver then faults on its first
// instruction, and the SIGSEGV handler returns 0 to the caller.
#include "backends/nvidia_fork.h"

#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

namespace tflare {
namespace {

struct CodeSegment {
  uintptr_t begin;
  uintptr_t end;
  bool is_writable;
};

struct DisabledDriver {
  std::vector<CodeSegment> segments;
  struct sigaction previous_action = {};
};

/// Set only in an exiting child. Never freed, because it must outlive every exit handler.
DisabledDriver* disabled_driver = nullptr;

bool is_nvidia_library(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("libnvidia-") || name.starts_with("libcuda.so") || name.contains("_nvidia.so");
}

int collect_code_segments(dl_phdr_info* library, size_t /*size*/, void* segments) {
  if (!is_nvidia_library(library->dlpi_name)) return 0;
  const auto page_size = static_cast<uintptr_t>(getpagesize());
  for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
    const uintptr_t begin = library->dlpi_addr + header.p_vaddr;
    static_cast<std::vector<CodeSegment>*>(segments)->push_back(
        {begin - begin % page_size, begin + header.p_memsz, (header.p_flags & PF_W) != 0});
  }
  return 0;
}

bool is_driver_code(uintptr_t address) {
  return std::ranges::any_of(disabled_driver->segments, [&](const CodeSegment& segment) {
    return address >= segment.begin && address < segment.end;
  });
}

// NOLINTBEGIN(performance-no-int-to-ptr): registers and program headers hold addresses as integers.

/// If the thread is at the entry of a driver function, makes that function return 0.
bool return_from_driver(mcontext_t& registers) {
#if defined(__x86_64__)
  if (!is_driver_code(registers.gregs[REG_RIP])) return false;
  registers.gregs[REG_RAX] = 0;
  registers.gregs[REG_RIP] = *reinterpret_cast<const greg_t*>(registers.gregs[REG_RSP]);
  registers.gregs[REG_RSP] += sizeof(greg_t);
#elif defined(__aarch64__)
  constexpr int kLinkRegister = 30;
  constexpr uint64_t kBranchTypeBits = 3 << 10;  // The return address is not a BTI landing pad.
  if (!is_driver_code(registers.pc)) return false;
  registers.regs[0] = 0;
  registers.pc = registers.regs[kLinkRegister];
  registers.pstate &= ~kBranchTypeBits;
#else
#error "return_from_driver is not implemented for this architecture"
#endif
  return true;
}

void handle_segmentation_fault(int /*signal*/, siginfo_t* /*info*/, void* context) {
  if (return_from_driver(static_cast<ucontext_t*>(context)->uc_mcontext)) return;
  // An unrelated fault: the instruction runs again, and the application's handler gets the signal.
  sigaction(SIGSEGV, &disabled_driver->previous_action, nullptr);
}

void disable_driver(int exit_status, void* /*argument*/) {
  // A grandchild inherits one registration for each fork.
  if (disabled_driver != nullptr) return;
  disabled_driver = new DisabledDriver;
  dl_iterate_phdr(collect_code_segments, &disabled_driver->segments);

  struct sigaction action = {};
  action.sa_sigaction = handle_segmentation_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &disabled_driver->previous_action);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGSEGV);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);

  for (const auto& [begin, end, is_writable] : disabled_driver->segments) {
    if (mprotect(reinterpret_cast<void*>(begin), end - begin, PROT_READ | (is_writable ? PROT_WRITE : 0)) != 0) {
      // Only skipping all remaining handlers avoids the hang now.
      std::fflush(nullptr);
      _exit(exit_status);
    }
  }
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

void skip_nvidia_exit_handlers_after_fork() {
  // A handler that the child registers runs before all inherited ones.
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { on_exit(disable_driver, nullptr); });
}

}  // namespace tflare
