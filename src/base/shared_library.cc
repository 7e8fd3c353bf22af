#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tflare {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  const bool is_missing = reason.starts_with(name_ + ": cannot open shared object file: No such file");
  fail(ErrorKind::kDevice, "{}", is_missing ? name_ + " was not found" : reason);
}

void* SharedLibrary::get_function(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::kDevice, "{} is too old: it does not export {}", name_, name);
  return address;
}

}  // namespace tflare
