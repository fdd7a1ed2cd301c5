#include "codegen/cuda/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "support/error.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibraryNames[] = {"libnvrtc.so.13", "libnvrtc.so.12"};

using Program = struct OpaqueProgram*;
using Status = int;
constexpr Status kSuccess = 0;

/// The part of nvrtc.h that we use, which is the same in versions 12 and 13.
struct Nvrtc {
  Status (*version)(int* major, int* minor);
  const char* (*describe)(Status);
  Status (*create)(Program*, const char* source, const char* name, int headers, const char* const* header_sources,
                   const char* const* header_names);
  Status (*destroy)(Program*);
  Status (*compile)(Program, int count, const char* const* options);
  Status (*log_size)(Program, size_t*);
  Status (*log)(Program, char*);
  Status (*cubin_size)(Program, size_t*);
  Status (*cubin)(Program, char*);
  Status (*ptx_size)(Program, size_t*);
  Status (*ptx)(Program, char*);
  int major = 0;
  int minor = 0;
};

template <class Entry>
bool find_entry(void* library, const char* name, Entry& entry) {
  entry = reinterpret_cast<Entry>(dlsym(library, name));
  return entry != nullptr;
}

/// An empty `folder` leaves the search to the dynamic loader.
std::optional<Nvrtc> open_nvrtc(const fs::path& folder, const char* name) {
  void* library = dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_LOCAL);
  Nvrtc api{};
  const bool is_whole =
      library && find_entry(library, "nvrtcVersion", api.version) &&
      find_entry(library, "nvrtcGetErrorString", api.describe) &&
      find_entry(library, "nvrtcCreateProgram", api.create) &&
      find_entry(library, "nvrtcDestroyProgram", api.destroy) &&
      find_entry(library, "nvrtcCompileProgram", api.compile) &&
      find_entry(library, "nvrtcGetProgramLogSize", api.log_size) &&
      find_entry(library, "nvrtcGetProgramLog", api.log) && find_entry(library, "nvrtcGetCUBINSize", api.cubin_size) &&
      find_entry(library, "nvrtcGetCUBIN", api.cubin) && find_entry(library, "nvrtcGetPTXSize", api.ptx_size) &&
      find_entry(library, "nvrtcGetPTX", api.ptx) && api.version(&api.major, &api.minor) == kSuccess;
  if (!is_whole) return std::nullopt;
  // NVRTC opens its built-ins by bare name, which finds a library outside the loader's path only if it is open already.
  dlopen((folder / fmt::format("libnvrtc-builtins.so.{}.{}", api.major, api.minor)).c_str(), RTLD_LAZY | RTLD_LOCAL);
  return api;
}

class Loader {
 public:
  void add_folder(std::string folder) {
    const std::scoped_lock lock(mutex_);
    added_.emplace_back(std::move(folder));
  }

  /// Null if there is no NVRTC.
  const Nvrtc* get() {
    const std::scoped_lock lock(mutex_);
    if (!loaded_) loaded_ = search();
    return loaded_ ? &*loaded_ : nullptr;
  }

 private:
  std::vector<fs::path> folders() const {
    if (const char* chosen = std::getenv("TREADLE_NVRTC_DIR"); chosen && *chosen != '\0') return {chosen};
    std::vector<fs::path> folders = added_;
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
      if (const char* home = std::getenv(variable); home && *home != '\0') folders.push_back(fs::path(home) / "lib64");
    }
    folders.insert(folders.end(), {fs::path(), "/usr/local/cuda/lib64"});
    return folders;
  }

  std::optional<Nvrtc> search() const {
    for (const fs::path& folder : folders()) {
      for (const char* name : kLibraryNames) {
        if (auto api = open_nvrtc(folder, name)) return api;
      }
    }
    return std::nullopt;
  }

  std::mutex mutex_;
  std::vector<fs::path> added_;
  std::optional<Nvrtc> loaded_;
};

Loader& loader() {
  static Loader instance;
  return instance;
}

std::string fetch(Program program, Status (*get_size)(Program, size_t*), Status (*get)(Program, char*)) {
  size_t size = 0;
  if (get_size(program, &size) != kSuccess) return {};
  std::string bytes(size, '\0');
  return get(program, bytes.data()) == kSuccess ? bytes : std::string();
}

/// Without the null at its end.
std::string fetch_text(Program program, Status (*get_size)(Program, size_t*), Status (*get)(Program, char*)) {
  const std::string text = fetch(program, get_size, get);
  return text.substr(0, text.find('\0'));
}

}  // namespace

std::string compile_with_nvrtc(const std::string& source, const std::string& arch, ImageKind kind,
                               const std::vector<std::string>& more_options) {
  const Nvrtc* nvrtc = loader().get();
  if (!nvrtc) {
    throw DeviceError("compiling for CUDA needs NVRTC 12 or 13, and neither was found")
        .help("run `pip install 'treadle[cuda]'`, or set TREADLE_NVRTC_DIR to the folder that holds libnvrtc");
  }
  const std::string arch_option = "--gpu-architecture=" + arch;
  std::vector<const char*> options = {arch_option.c_str(), "--std=c++17", "--disable-warnings"};
  if (std::pair(nvrtc->major, nvrtc->minor) >= std::pair(12, 4)) options.push_back("--minimal");
  for (const std::string& option : more_options) options.push_back(option.c_str());

  Program program = nullptr;
  Status status = nvrtc->create(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const std::unique_ptr<Program, Status (*)(Program*)> owner(&program, nvrtc->destroy);
  if (status == kSuccess) status = nvrtc->compile(program, static_cast<int>(options.size()), options.data());
  std::string image;
  if (status == kSuccess) {
    image = kind == ImageKind::cubin ? fetch(program, nvrtc->cubin_size, nvrtc->cubin)
                                     : fetch_text(program, nvrtc->ptx_size, nvrtc->ptx);
  }
  if (image.empty()) {
    throw DeviceError("NVRTC {}.{} could not compile for {} ({}):\n{}", nvrtc->major, nvrtc->minor, arch,
                      nvrtc->describe(status), fetch_text(program, nvrtc->log_size, nvrtc->log));
  }
  return image;
}

bool has_nvrtc() { return loader().get() != nullptr; }

std::string nvrtc_version() {
  const Nvrtc* nvrtc = loader().get();
  return nvrtc ? fmt::format("{}.{}", nvrtc->major, nvrtc->minor) : "";
}

const void* nvrtc_address() {
  const Nvrtc* nvrtc = loader().get();
  return nvrtc ? reinterpret_cast<const void*>(nvrtc->compile) : nullptr;
}

void add_nvrtc_folder(std::string folder) { loader().add_folder(std::move(folder)); }

}  // namespace treadle
