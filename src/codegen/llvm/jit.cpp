// From kernels to machine code: emit, optimise, make an object file, and link it.

#include "codegen/llvm/jit.h"

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/Error.h>

#include "codegen/llvm/emit.h"
#include "codegen/llvm/expand.h"
#include "codegen/llvm/link.h"
#include "support/stack.h"

namespace treadle {
namespace {

// Scheduling has been done, so LLVM need only tidy up: keep small buffers in registers, and hoist what is invariant.
constexpr std::string_view kFirstPasses = "sroa,early-cse,simplifycfg,loop-mssa(licm),loop(loop-unroll-full),sroa,";
// Only for a module that nobody has vectorised. Elsewhere the scalar loops are tails, and not worth the time.
constexpr std::string_view kVectorisingPasses =
    "instcombine<no-verify-fixpoint>,early-cse<memssa>,loop-mssa(licm),loop(indvars),loop-vectorize,";
constexpr std::string_view kLastPasses = "instcombine<no-verify-fixpoint>,early-cse<memssa>,simplifycfg";

/// LLVM's best code generator takes time that grows as the square of a block's length: seconds, at this one.
constexpr size_t kLongestPolishedBlock = 8192;
/// It also compares every two loads that no store or fence comes between.
constexpr int kMostLoadsInARow = 128;

void check(llvm::Error error) {
  if (error) throw DeviceError("LLVM has failed: {}", llvm::toString(std::move(error)));
}

/// A code generator for one processor. It is slow to set up and unsafe to share, so each thread keeps its own.
/// It goes through LLVM's C interface, which is the same in every version and spares us the heaviest headers.
class Machine {
 public:
  static Machine& of(const Target& target, LLVMCodeGenOptLevel effort = LLVMCodeGenLevelDefault) {
    thread_local std::map<std::tuple<std::string, std::string, std::string, LLVMCodeGenOptLevel>, Machine> machines;
    return machines.try_emplace({target.triple, target.arch, target.features, effort}, target, effort).first->second;
  }

  Machine(const Target& target, LLVMCodeGenOptLevel effort) : triple_(target.triple) {
    if (cpu::is_foreign(target)) return;
    LLVMTargetRef back_end = nullptr;
    ensure(LLVMGetTargetFromTriple(triple_.c_str(), &back_end, nullptr) == 0, "the target is resolved");
    machine_.reset(LLVMCreateTargetMachine(back_end, triple_.c_str(), target.arch.c_str(), target.features.c_str(),
                                           effort, LLVMRelocPIC, LLVMCodeModelSmall));
  }

  void prepare(llvm::Module& module) const {
    LLVMSetTarget(llvm::wrap(&module), triple_.c_str());
    if (!machine_) return;
    const Owned<LLVMTargetDataRef, LLVMDisposeTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()));
    LLVMSetModuleDataLayout(llvm::wrap(&module), layout.get());
  }

  void run_passes(llvm::Module& module, const std::string& passes) const {
    const Owned<LLVMPassBuilderOptionsRef, LLVMDisposePassBuilderOptions> options(LLVMCreatePassBuilderOptions());
    check(llvm::unwrap(LLVMRunPasses(llvm::wrap(&module), passes.c_str(), machine_.get(), options.get())));
  }

  std::string make_object(llvm::Module& module) const {
    char* problem = nullptr;
    LLVMMemoryBufferRef object = nullptr;
    const bool failed = LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), llvm::wrap(&module), LLVMObjectFile,
                                                            &problem, &object) != 0;
    const Owned<char*, LLVMDisposeMessage> message(problem);
    if (failed) throw DeviceError("LLVM has failed: {}", problem);
    const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> owner(object);
    return {LLVMGetBufferStart(object), LLVMGetBufferSize(object)};
  }

 private:
  template <class Handle, void (*kDispose)(Handle)>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::integral_constant<void (*)(Handle), kDispose>>;

  std::string triple_;
  Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> machine_;  // none for a foreign target
};

class ForeignKernel final : public runtime::Kernel {
 public:
  explicit ForeignKernel(std::string triple) : triple_(std::move(triple)) {}

  void launch(const runtime::LaunchConfig& /*config*/, std::span<const uint64_t> /*arguments*/) const override {
    throw DeviceError("this machine cannot run code for {}", triple_)
        .help("leave out -mtriple, or compile the executable's `source` with clang and run that elsewhere");
  }

 private:
  std::string triple_;
};

bool has_vectors(const llvm::Module& module) {
  return llvm::any_of(module, [](const llvm::Function& function) {
    return llvm::any_of(llvm::instructions(function), [](const auto& each) { return each.getType()->isVectorTy(); });
  });
}

LLVMCodeGenOptLevel effort_for(const llvm::Module& module) {
  const bool has_long_block = llvm::any_of(module, [](const llvm::Function& function) {
    return llvm::any_of(function, [](const llvm::BasicBlock& block) { return block.size() > kLongestPolishedBlock; });
  });
  return has_long_block ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault;
}

/// These fences bind only the compiler, and make no code.
void fence_long_runs_of_loads(llvm::Module& module) {
  for (llvm::Function& function : module) {
    int loads = 0;
    for (llvm::Instruction& each : llvm::instructions(function)) {
      if (each.isTerminator() || llvm::isa<llvm::StoreInst>(each)) loads = 0;
      if (!llvm::isa<llvm::LoadInst>(each) || ++loads % kMostLoadsInARow != 0) continue;
      llvm::IRBuilder<>(&each).CreateFence(llvm::AtomicOrdering::Acquire, llvm::SyncScope::SingleThread);
    }
  }
}

runtime::Program compile(const std::vector<Function>& kernels, const Target& target) {
  const cpu::Processor processor(target);
  const Machine& machine = Machine::of(target);
  llvm::LLVMContext context;
  llvm::Module module("treadle", context);
  machine.prepare(module);

  std::vector<cpu::EmittedKernel> emitted;
  for (const Function& kernel : kernels) {
    emitted.push_back(cpu::emit_kernel(cpu::expand_operations(kernel, processor), processor, module));
  }
  std::string problems;
  if (llvm::raw_string_ostream out(problems); llvm::verifyModule(module, &out)) broken(problems);

  const std::string_view vectorising = has_vectors(module) ? "" : kVectorisingPasses;
  machine.run_passes(module, fmt::format("function({}{}{})", kFirstPasses, vectorising, kLastPasses));

  runtime::Program result;
  llvm::raw_string_ostream(result.source) << module;
  if (cpu::is_foreign(target)) {
    result.kernels.resize(emitted.size(), std::make_shared<ForeignKernel>(target.triple));
    result.why_unstorable = fmt::format("for {} there is only source, which clang can compile", target.triple);
    return result;
  }
  fence_long_runs_of_loads(module);
  auto [code, offsets] = cpu::link(Machine::of(target, effort_for(module)).make_object(module));
  code.features = processor.features;
  for (auto& [entry, failures] : emitted) {
    code.entries.push_back({offsets.at(entry->getName().str()), std::move(failures)});
  }
  result.code = std::move(code);
  return result;
}

}  // namespace

runtime::Program compile_for_cpu(const std::vector<Function>& kernels, const Target& target) {
  runtime::Program result;
  // LLVM recurses over expressions, and never checks how much stack is left.
  run_on_new_stack([&] { result = compile(kernels, target); });
  return result;
}

}  // namespace treadle
