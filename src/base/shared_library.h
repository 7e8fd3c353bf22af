// Drivers and compilers are loaded with dlopen, so that one binary starts on any machine.
#pragma once

#include <string>

namespace tflare {

/// Stays loaded until the process exits, because drivers leave threads and exit handlers registered.
class SharedLibrary {
 public:
  /// `name` is a path, or a library name for the dynamic loader to resolve. Throws kDevice.
  explicit SharedLibrary(std::string name);

  /// Throws kDevice if the library does not export `name`.
  void* get_function(const char* name) const;

 private:
  std::string name_;
  void* handle_;
};

}  // namespace tflare

#define TFLARE_QUOTE(name) #name
/// Declares a member that points to the C function `name`. It must follow a member `library` whose `get_function`
/// resolves the symbol. If a header renames the function with a macro, as CUDA's does for each new version, the
/// expanded name is resolved.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TFLARE_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.get_function(TFLARE_QUOTE(name)))
