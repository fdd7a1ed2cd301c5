// Which processor the code is for, and whether this host can run it.

#include "codegen/llvm/processor.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <fstream>

#include "codegen/llvm/jit.h"
#include "runtime/cpu_features.h"
#include "runtime/thread_pool.h"

namespace treadle {
namespace {

using Subtarget = std::unique_ptr<llvm::MCSubtargetInfo>;

/// The families of features whose instructions LLVM picks unasked. A host need not have the system features of a
/// processor that the user names.
constexpr std::string_view kComputeFeatures[] = {"sse",    "ssse",      "avx",  "fma",     "f16c", "bmi",  "lzcnt",
                                                 "popcnt", "movbe",     "gfni", "xop",     "tbm",  "egpr", "ndd",
                                                 "ccmp",   "push2pop2", "ppx",  "evex512", "sve"};

Subtarget make_subtarget(const std::string& arch, const std::string& features) {
  static const llvm::Triple triple(llvm::sys::getProcessTriple());
#if LLVM_VERSION_MAJOR >= 22
  const llvm::Triple& name = triple;
#else
  const std::string& name = triple.str();
#endif
  static const llvm::Target* const back_end = [&] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string problem;
    const llvm::Target* found = llvm::TargetRegistry::lookupTarget(name, problem);
    if (!found) throw DeviceError("LLVM cannot generate code for this machine: {}", problem);
    return found;
  }();
  return Subtarget(back_end->createMCSubtargetInfo(name, arch, features));
}

/// The size of each level that holds data. On processors made of several dies, sysconf adds up caches that no one core
/// can reach.
std::map<int, int64_t> read_cache_bytes() {
  std::map<int, int64_t> sizes;
  for (int index = 0;; ++index) {
    const auto file = [&](std::string_view name) {
      return std::ifstream(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/{}", index, name));
    };
    int level = 0;
    int64_t kibibytes = 0;
    std::string type;
    if (!(file("level") >> level && file("size") >> kibibytes && file("type") >> type)) return sizes;
    if (type != "Instruction" && kibibytes > 0) sizes[level] = kibibytes << 10;
  }
}

struct Host {
  llvm::Triple triple{llvm::sys::getProcessTriple()};
  std::string arch = llvm::sys::getHostCPUName().str();
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::map<int, int64_t> cache_bytes = read_cache_bytes();
  Subtarget model = make_subtarget(arch, "");

  /// The compute features on which this host and `subtarget` disagree: those that only the host has, or only lacks.
  std::vector<std::string> differences(const llvm::MCSubtargetInfo& subtarget, bool host_has) const {
    std::vector<std::string> names;
    for (const llvm::SubtargetFeatureKV& feature : subtarget.getAllProcessorFeatures()) {
      const std::string_view name = feature.Key;
      const auto known = features.find(name);
      if (known == features.end() || known->second != host_has || subtarget.hasFeature(feature.Value) == host_has) {
        continue;
      }
      if (std::ranges::any_of(kComputeFeatures, [&](std::string_view family) { return name.starts_with(family); })) {
        names.emplace_back(name);
      }
    }
    return names;
  }
};

const Host& host() {
  static const Host instance;
  return instance;
}

/// The entries of an -mattr list, each with its sign. LLVM would only print a warning for an unknown one.
std::vector<std::string> parse_features(const std::string& text) {
  llvm::SmallVector<llvm::StringRef> entries;
  llvm::StringRef(text).split(entries, ',', -1, /*KeepEmpty=*/false);
  const auto known = host().model->getAllProcessorFeatures();
  std::vector<std::string> features;
  for (llvm::StringRef name : entries) {
    const char sign = name.consume_front("-") ? '-' : '+';
    name.consume_front("+");
    if (std::ranges::none_of(known, [&](const llvm::SubtargetFeatureKV& feature) { return name == feature.Key; })) {
      throw ProgramError("unknown processor feature `{}`", name.str()).help("`llc -mattr=help` lists them");
    }
    features.push_back(sign + name.str());
  }
  return features;
}

/// Every AArch64 processor has what we use, so its name and features are left to whoever compiles the source.
Target as_foreign_arm(Target target) {
  target.triple = llvm::Triple::normalize(target.triple);
  target.vector_bytes = 16;
  target.vector_registers = 32;
  if (!target.options.contains("num-cores")) target.processors = 8;  // a guess, which only sizes blocks of work
  return target;
}

}  // namespace

bool cpu::is_foreign(const Target& target) { return target.triple != host().triple.str(); }

Target resolve_cpu(Target target) {
  if (!host().triple.isAArch64() && llvm::Triple(target.triple).getArch() == llvm::Triple::aarch64)
    return as_foreign_arm(std::move(target));
  if (const llvm::Triple asked(llvm::Triple::normalize(target.triple));
      !target.triple.empty() &&
      (asked.getArch() != host().triple.getArch() ||
       (asked.getOS() != llvm::Triple::UnknownOS && asked.getOS() != host().triple.getOS()))) {
    throw DeviceError("this machine is {}, and cannot run code for {}", host().triple.str(), target.triple)
        .help("leave out -mtriple; the only other machine that treadle compiles for is aarch64");
  }
  target.triple = host().triple.str();

  std::vector<std::string> features;
  if (target.arch.empty() || target.arch == "native") {
    // A virtual machine may hide some of its model's features, and a model that LLVM does not know has more.
    target.arch = host().arch;
    for (const std::string& name : host().differences(*host().model, true)) features.push_back("+" + name);
    for (const std::string& name : host().differences(*host().model, false)) features.push_back("-" + name);
  } else if (!host().model->isCPUStringValid(target.arch)) {
    throw ProgramError("unknown processor `{}`", target.arch)
        .help("this machine's is `{}`, and `llc -mcpu=help` lists the others", host().arch);
  }
  std::ranges::move(parse_features(target.features), std::back_inserter(features));
  target.features = join(features, ",");

  const Subtarget subtarget = make_subtarget(target.arch, target.features);
  if (const auto missing = host().differences(*subtarget, false); !missing.empty()) {
    throw DeviceError("this machine's processor, {}, cannot run code that uses {}", host().arch, join(missing))
        .help("leave out -mcpu and -mattr to compile for this machine");
  }

  target.vector_bytes = 16;
  target.vector_registers = 32;
  if (host().triple.isX86()) {
    if (!subtarget->checkFeatures("+64bit,+sse2")) {
      throw ProgramError("code for `{}` needs the features 64bit and sse2", target.arch)
          .help("the oldest processor that has them is -mcpu=x86-64");
    }
    const bool has_avx512 = subtarget->checkFeatures("+avx512bw,+avx512vl");
    target.vector_bytes = has_avx512 ? 64 : subtarget->checkFeatures("+avx2") ? 32 : 16;
    target.vector_registers = has_avx512 ? 32 : 16;
  }
  for (const auto& [level, bytes] : host().cache_bytes) {
    if (level == 1) target.first_cache_bytes = bytes;
    if (level == 2) target.second_cache_bytes = bytes;
    target.last_cache_bytes = bytes;
  }
  if (!target.options.contains("num-cores")) target.processors = runtime::configured_threads();
  return target;
}

cpu::Processor::Processor(const Target& target)
    : vector_bytes(target.vector_bytes), is_x86(llvm::Triple(target.triple).isX86()) {
  const Subtarget subtarget = is_foreign(target) ? nullptr : make_subtarget(target.arch, target.features);
  const bool is_arm = llvm::Triple(target.triple).isAArch64();
  has_fma = is_arm || (is_x86 && subtarget->checkFeatures("+fma"));
  converts_float16 = is_arm || (is_x86 && subtarget->checkFeatures("+f16c"));
  if (!subtarget) return;
  const std::vector<std::string> known = runtime::known_cpu_features();
  for (const llvm::SubtargetFeatureKV& feature : subtarget->getAllProcessorFeatures()) {
    if (subtarget->hasFeature(feature.Value) && std::ranges::count(known, feature.Key) != 0) {
      features.emplace_back(feature.Key);
    }
  }
}

}  // namespace treadle
