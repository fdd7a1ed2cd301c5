#include "runtime/cpu_features.h"

#include <algorithm>
#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace treadle::runtime {
namespace {

#if defined(__x86_64__)

enum Register : uint8_t { eax, ebx, ecx, edx };

// The bits of XCR0 for each set of registers.
constexpr uint32_t kYmm = 0x6;
constexpr uint32_t kZmm = 0xe6;
constexpr uint32_t kApx = 1 << 19;
constexpr uint32_t kExtended = 0x80000001;

struct Feature {
  std::string_view name;
  uint32_t leaf;
  uint32_t subleaf;
  Register place;
  int bit;
  uint32_t registers = 0;

  bool is_present() const {
    std::array<uint32_t, 4> words{};
    if (__get_cpuid_count(leaf, subleaf, &words[eax], &words[ebx], &words[ecx], &words[edx]) == 0) return false;
    return (words[place] >> bit & 1) != 0 && (registers == 0 || (saved_registers() & registers) == registers);
  }

  static uint32_t saved_registers() {
    if (!Feature{"osxsave", 1, 0, ecx, 27}.is_present()) return 0;
    uint32_t low = 0;  // NOLINT(misc-const-correctness)
    asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
  }
};

// clang-format off
constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, ecx, 0}, {"ssse3", 1, 0, ecx, 9}, {"sse4.1", 1, 0, ecx, 19}, {"sse4.2", 1, 0, ecx, 20},
    {"movbe", 1, 0, ecx, 22}, {"popcnt", 1, 0, ecx, 23},
    {"bmi", 7, 0, ebx, 3}, {"bmi2", 7, 0, ebx, 8}, {"gfni", 7, 0, ecx, 8},
    {"lzcnt", kExtended, 0, ecx, 5}, {"sse4a", kExtended, 0, ecx, 6}, {"tbm", kExtended, 0, ecx, 21},
    {"xop", kExtended, 0, ecx, 11, kYmm}, {"fma4", kExtended, 0, ecx, 16, kYmm},
    {"fma", 1, 0, ecx, 12, kYmm}, {"avx", 1, 0, ecx, 28, kYmm}, {"f16c", 1, 0, ecx, 29, kYmm},
    {"avx2", 7, 0, ebx, 5, kYmm}, {"avxvnni", 7, 1, eax, 4, kYmm}, {"avxifma", 7, 1, eax, 23, kYmm},
    {"avxvnniint8", 7, 1, edx, 4, kYmm}, {"avxneconvert", 7, 1, edx, 5, kYmm}, {"avxvnniint16", 7, 1, edx, 10, kYmm},
    {"avx512f", 7, 0, ebx, 16, kZmm}, {"avx512dq", 7, 0, ebx, 17, kZmm}, {"avx512ifma", 7, 0, ebx, 21, kZmm},
    {"avx512cd", 7, 0, ebx, 28, kZmm}, {"avx512bw", 7, 0, ebx, 30, kZmm}, {"avx512vl", 7, 0, ebx, 31, kZmm},
    {"avx512vbmi", 7, 0, ecx, 1, kZmm}, {"avx512vbmi2", 7, 0, ecx, 6, kZmm}, {"avx512vnni", 7, 0, ecx, 11, kZmm},
    {"avx512bitalg", 7, 0, ecx, 12, kZmm}, {"avx512vpopcntdq", 7, 0, ecx, 14, kZmm},
    {"avx512fp16", 7, 0, edx, 23, kZmm}, {"avx512bf16", 7, 1, eax, 5, kZmm},
    {"egpr", 7, 1, edx, 21, kApx}, {"ndd", 7, 1, edx, 21, kApx},
};
// clang-format on

#else

struct Feature {
  std::string_view name;
  uint64_t word;
  int bit;

  bool is_present() const { return (getauxval(word) >> bit & 1) != 0; }
};

constexpr Feature kFeatures[] = {
    {"lse", AT_HWCAP, 8},   {"fullfp16", AT_HWCAP, 10}, {"dotprod", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},
    {"sve2", AT_HWCAP2, 1}, {"i8mm", AT_HWCAP2, 13},    {"bf16", AT_HWCAP2, 14},
};

#endif

}  // namespace

std::vector<std::string> known_cpu_features() {
  std::vector<std::string> names;
  for (const Feature& feature : kFeatures) names.emplace_back(feature.name);
  return names;
}

bool has_cpu_feature(std::string_view name) {
  // A virtual machine takes many microseconds over each question.
  static const auto present = [] {
    std::array<bool, std::size(kFeatures)> answers{};
    std::ranges::transform(kFeatures, answers.begin(), &Feature::is_present);
    return answers;
  }();
  const Feature* const feature = std::ranges::find(kFeatures, name, &Feature::name);
  return feature != std::end(kFeatures) && present[feature - kFeatures];
}

}  // namespace treadle::runtime
