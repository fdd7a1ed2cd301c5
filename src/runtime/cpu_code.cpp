// Loading and calling machine code.

#include "runtime/cpu_code.h"

#include <elf.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "runtime/cpu_features.h"
#include "runtime/cpu_symbols.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

#if defined(__x86_64__)
constexpr int kThisMachine = EM_X86_64;
#else
constexpr int kThisMachine = EM_AARCH64;
#endif

class CpuKernel final : public Kernel {
 public:
  CpuKernel(std::shared_ptr<char> image, const CpuCode::Entry& entry)
      : entry_(reinterpret_cast<CpuEntry>(image.get() + entry.offset)),
        failures_(entry.failures),
        image_(std::move(image)) {}

  void launch(const LaunchConfig& /*config*/, std::span<const uint64_t> arguments) const override {
    if (const int32_t status = entry_(arguments.data())) throw ArgumentError("{}", failures_.at(status - 1));
  }

 private:
  CpuEntry entry_;
  std::vector<std::string> failures_;
  std::shared_ptr<char> image_;
};

void require_processor(const CpuCode& code) {
  if (code.machine != kThisMachine) {
    throw DeviceError("this code is for an {} processor", code.machine == EM_X86_64 ? "x86-64" : "Arm")
        .help("compile it on a machine of this kind");
  }
  std::vector<std::string> missing = code.features;
  std::erase_if(missing, has_cpu_feature);
  if (missing.empty()) return;
  throw DeviceError("this machine's processor lacks {}, which the code was compiled to use", join(missing))
      .help("compile it for the oldest processor that must run it, as with the target \"llvm -mcpu=x86-64-v2\"");
}

[[noreturn]] void refuse_memory() {
  throw DeviceError("the system gives no memory for machine code: {}", std::generic_category().message(errno));
}

std::shared_ptr<char> map_image(const CpuCode& code) {
  const size_t bytes = code.image.size();
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) refuse_memory();
  std::shared_ptr<char> image(static_cast<char*>(memory), [bytes](char* start) { munmap(start, bytes); });
  code.image.copy(image.get(), bytes);
  for (const auto& [name, offset] : code.imports) {
    const auto address = reinterpret_cast<uint64_t>(find_function(name));
    if (address == 0) {
      throw DeviceError("the code calls the C function `{}`, which is not loaded in this process", name)
          .help("first load its library with RTLD_GLOBAL; if the program itself defines it, link that with -rdynamic");
    }
    ensure(offset >= 0 && offset + sizeof(address) <= bytes, "an import lies in the image");
    std::memcpy(image.get() + offset, &address, sizeof(address));
  }
  if (mprotect(memory, bytes, PROT_READ | PROT_EXEC) != 0) refuse_memory();
  __builtin___clear_cache(image.get(), image.get() + bytes);
  return image;
}

}  // namespace

Kernels make_cpu_kernels(const CpuCode& code) {
  require_processor(code);
  const std::shared_ptr<char> image = map_image(code);
  Kernels kernels;
  for (const CpuCode::Entry& entry : code.entries) kernels.push_back(std::make_shared<CpuKernel>(image, entry));
  return kernels;
}

}  // namespace treadle::runtime
