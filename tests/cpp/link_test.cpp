// The linker's Arm half, under qemu. Every test of a CPU kernel runs the half for this machine.

#include "codegen/llvm/link.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "runtime/stored/files.h"
#include "support/format.h"

namespace treadle {
namespace {

using runtime::stored::read_file;
using runtime::stored::replace_file;

// Constants of each width on several pages, a jump table, and a call, a tail call and the address of an outside
// function.
constexpr std::string_view kCode = R"(
typedef int Four __attribute__((vector_size(16)));
#define KEPT(type, name, ...) __attribute__((visibility("hidden"), weak)) const type name = __VA_ARGS__
KEPT(char, padding[20000], {[19999] = 1});
KEPT(char, one, 2);
KEPT(short, two, -30);
KEPT(int, four, 400);
KEPT(long, eight, -5000);
KEPT(Four, sixteen, {1, 2, 3, 60000});
long twice(long);
long apply(long (*)(long), long);

long entry(long which) {
  const volatile Four whole = sixteen;
  switch (which) {
    case 0: return padding[which + 19999] + one + two + four + eight + whole[3];
    case 1: return twice(21) + 1;
    case 2: return twice(-4);
    case 3: return apply(twice, 50);
    case 4: return twice(twice(3)) - four;
    default: return 7;
  }
}
)";

constexpr std::string_view kDriver = R"(
__asm__(".section .image, \"awx\"; .balign 4096; image: .incbin \"image\"; .text");
extern char image[];
long twice(long x) { return 2 * x; }
long apply(long (*function)(long), long x) { return function(x); }

void _start(void) {
  IMPORTS
  static const long expected[] = {55373, 43, -8, 100, -388, 7};
  long wrong = 0;
  for (long i = 0; i < 6; ++i) wrong += ((long (*)(long))(image + ENTRY))(i) != expected[i];
  __asm__ volatile("mov x0, %0; mov x8, 93; svc 0" : : "r"(wrong) : "x0", "x8");
}
)";

TEST(Link, AnArmImageRunsAtAnyAddress) {
  const std::string folder = fmt::format("{}treadle-link-{}/", testing::TempDir(), getpid());
  const auto runs = [](const std::string& command) {
    return std::system(command.c_str()) == 0;  // NOLINT(concurrency-mt-unsafe,bugprone-command-processor)
  };
  if (!runs("which clang-19 ld.lld-19 qemu-aarch64 > /dev/null")) GTEST_SKIP() << "needs clang and qemu";
  std::filesystem::create_directories(folder);
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder);
  const std::string clang = "clang-19 --target=aarch64-linux-gnu -O2 -ffreestanding ";

  replace_file("code.c", kCode);
  EXPECT_TRUE(runs(clang + "-fPIC -mllvm -aarch64-min-jump-table-entries=2 -c code.c"));
  const auto [code, offsets] = cpu::link(read_file("code.o"));
  replace_file("image", code.image);
  std::string imports;
  for (const auto& [name, offset] : code.imports) imports += fmt::format("*(void**)(image + {}) = {};", offset, name);
  replace_file("driver.c",
               fmt::format("#define IMPORTS {}\n#define ENTRY {}{}", imports, offsets.at("entry"), kDriver));
  EXPECT_TRUE(runs(clang + "-nostdlib -static -fuse-ld=lld-19 driver.c && qemu-aarch64 a.out"));

  std::filesystem::current_path(before);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace treadle
