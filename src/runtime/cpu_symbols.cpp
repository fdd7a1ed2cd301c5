#include "runtime/cpu_symbols.h"

#include <dlfcn.h>

#include <filesystem>

#include "runtime/kernel.h"
#include "runtime/print.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr const char* kSleef = "libsleef.so.3";

/// Few kernels need it, so it is opened at first need. A wheel has it in `lib`, beside the runtime library.
void* open_sleef() {
  Dl_info ours{};
  dladdr(reinterpret_cast<void*>(&open_sleef), &ours);
  const std::filesystem::path folder = std::filesystem::path(ours.dli_fname ? ours.dli_fname : "").parent_path();
  for (const std::filesystem::path& path : {folder / kSleef, folder / "lib" / kSleef, {kSleef}}) {
    if (path.is_relative() && path != kSleef) continue;  // the current folder may be anyone's
    if (void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  throw DeviceError("this code calls math functions of SLEEF, but {} was not found", kSleef)
      .help("install it (`libsleef3` on Debian and Ubuntu), or put it in {}", folder.string());
}

}  // namespace

void* find_function(const std::string& name) {
  if (name == "treadle_parallel_for") return reinterpret_cast<void*>(&treadle_parallel_for);
  if (name == "treadle_allocate") return reinterpret_cast<void*>(&treadle_allocate);
  if (name == "treadle_release") return reinterpret_cast<void*>(&treadle_release);
  if (name == "treadle_print") return reinterpret_cast<void*>(&treadle_print);
  if (name.find('\0') != std::string::npos) return nullptr;
  if (!name.starts_with("Sleef_")) return dlsym(RTLD_DEFAULT, name.c_str());
  static void* const sleef = open_sleef();  // a search by name alone could find PyTorch's
  return dlsym(sleef, name.c_str());
}

}  // namespace treadle::runtime
