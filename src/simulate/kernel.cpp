#include "simulate/kernel.h"

#include <mutex>

#include "runtime/formula.h"
#include "runtime/launch_limits.h"
#include "simulate/journal.h"
#include "simulate/machine.h"

namespace treadle::simulate {
namespace {

constexpr int64_t kMostBlocks = int64_t{1} << 32;

/// The device memory that one launch uses. Parameters that alias share a history.
class GlobalMemory {
 public:
  explicit GlobalMemory(Grid& grid) {
    grid.parameters.resize(grid.arguments.size());
    for (const bool is_written : {true, false}) {
      for (const Storage& storage : grid.code.storages) {
        if (storage.owner->scope != Scope::global || storage.is_written != is_written) continue;
        const auto* address = std::bit_cast<const std::byte*>(grid.arguments[storage.start]);
        const std::shared_ptr<Allocation> allocation = find_allocation(address);
        if (!allocation) continue;  // an empty tensor, so every access is out of bounds
        std::optional<History>& history = histories_[allocation];
        if (is_written && !history) history.emplace(grid.is_sealed);
        grid.parameters[storage.start] = {allocation->start,
                                          allocation->is_filled ? nullptr : allocation->contents,
                                          allocation->is_workspace ? &allocation->flaws : nullptr,
                                          history ? &*history : nullptr,
                                          address - allocation->start,
                                          allocation->bytes};
      }
    }
  }

 private:
  std::map<std::shared_ptr<Allocation>, std::optional<History>> histories_;
};

Findings findings_of(const Grid& grid) {
  Findings findings{.launches = 1};
  for (Position position = 0; position < grid.traffic.size(); ++position) {
    if (grid.traffic[position].requests == 0) continue;
    const auto [place, kind] = access_at(grid.code, position);
    const Site& site = grid.code.sites[position];
    const SourceAccess access{site ? site.file->path : "", site.line, place.buffer->name,
                              is_shared(place.buffer->scope) ? "shared" : "global",
                              kind == AccessKind::read    ? "load"
                              : kind == AccessKind::write ? "store"
                                                          : "atomic"};
    findings.traffic[access] += grid.traffic[position];
  }
  return findings;
}

class SimulatedKernel final : public runtime::Kernel {
 public:
  SimulatedKernel(Function kernel, std::string obstacle, runtime::GpuProperties gpu)
      : kernel_(std::move(kernel)), obstacle_(std::move(obstacle)), gpu_(std::move(gpu)) {}

  void launch(const runtime::LaunchConfig& config, std::span<const uint64_t> arguments) const override {
    Grid grid{.code = code(), .config = config, .arguments = arguments};
    check_limits(grid);
    if (Journal::is_any_open()) grid.traffic.resize(grid.code.instructions.size());
    const GlobalMemory memory(grid);
    try {
      run(grid);
    } catch (const KernelFault& fault) {
      Journal::tell_all({.launches = 1, .faults = {fault.what()}});
      throw;
    } catch (const std::bad_alloc&) {
      throw DeviceError("the simulator ran out of memory in kernel `{}`", kernel_.name)
          .help("check it at smaller sizes");
    }
    Journal::tell_all(findings_of(grid));
  }

 private:
  const Code& code() const {
    if (!obstacle_.empty()) {
      throw DeviceError("the simulator cannot run kernel `{}`: {}", kernel_.name, obstacle_)
          .help("it runs treadle's own kernels, not CUDA C; use a real GPU, or remove the callback");
    }
    const std::scoped_lock lock(translating_);
    if (!code_) code_ = translate(kernel_);
    return *code_;
  }

  void check_limits(const Grid& grid) const {
    runtime::check_launch_limits(kernel_.name, grid.config, gpu_, gpu_.max_threads_per_block,
                                 grid.code.dynamic_shared_start);
    const auto& [x, y, z] = grid.config.grid;
    if (runtime::saturating_mul(x * y, z) >= kMostBlocks) {
      throw DeviceError("kernel `{}` has {} x {} x {} blocks, but the simulator runs fewer than 2^32", kernel_.name, x,
                        y, z)
          .help("check it at smaller sizes");
    }
  }

  Function kernel_;
  std::string obstacle_;
  runtime::GpuProperties gpu_;
  mutable std::mutex translating_;
  mutable std::optional<Code> code_;
};

}  // namespace

runtime::Kernels make_kernels(const std::vector<Function>& kernels, const std::string& obstacle,
                              const runtime::GpuProperties& gpu) {
  runtime::Kernels result;
  for (const Function& kernel : kernels) result.push_back(std::make_shared<SimulatedKernel>(kernel, obstacle, gpu));
  return result;
}

}  // namespace treadle::simulate
