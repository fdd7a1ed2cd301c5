// The CPU as a device: its memory and its workspace cache.

#include <pthread.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

#include "runtime/backend.h"
#include "runtime/kernel.h"

namespace treadle::runtime {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kHugePageBytes = int64_t{2} << 20;

void* allocate_aligned(int64_t bytes) {
  const bool is_huge = bytes >= 2 * kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? kHugePageBytes : kCacheLineBytes, bytes) != 0) return nullptr;
  if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

/// Precedes each piece of workspace.
struct alignas(kCacheLineBytes) Block {
  int64_t bytes;
  Block* next;

  static Block* allocate(int64_t bytes) {
    void* const memory = allocate_aligned(static_cast<int64_t>(sizeof(Block)) + bytes);
    return memory ? new (memory) Block{.bytes = bytes} : nullptr;
  }
};

/// Keeps large blocks between calls. `free` would unmap them, and each call would fault their pages in again.
class BlockCache {
 public:
  /// `malloc` reuses smaller blocks itself, with no lock between threads.
  static constexpr int64_t kSmallestBytes = int64_t{64} << 10;

  static BlockCache& instance() {
    static BlockCache* const cache = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new BlockCache;  // never destroyed, as other threads may be running kernels at exit
    }();
    return *cache;
  }

  Block* take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    Block** best = nullptr;
    for (Block** link = &idle_; *link; link = &(*link)->next) {
      if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes)) best = link;
    }
    if (best) return unlink(*best);
    // The new block can serve whatever these did, so sizes that keep growing do not pile up.
    while (idle_) std::free(unlink(idle_));
    return Block::allocate(bytes);
  }

  void give_back(Block* block) {
    const std::scoped_lock lock(mutex_);
    if (idle_bytes_ + block->bytes > kKeptWorkspaceBytes) return std::free(block);
    idle_bytes_ += block->bytes;
    block->next = std::exchange(idle_, block);
  }

 private:
  Block* unlink(Block*& link) {
    idle_bytes_ -= link->bytes;
    return std::exchange(link, link->next);
  }

  std::mutex mutex_;
  Block* idle_ = nullptr;
  int64_t idle_bytes_ = 0;
};

class CpuBackend final : public Backend {
 public:
  bool has_device(int id) const override { return id == 0; }

  void* allocate(int /*id*/, int64_t bytes) const override { return allocate_aligned(bytes); }
  void release(int /*id*/, void* memory) const noexcept override { std::free(memory); }

  void* take_workspace(int /*id*/, int64_t bytes, Stream /*stream*/) const override { return treadle_allocate(bytes); }
  void return_workspace(int /*id*/, void* memory, Stream /*stream*/) const noexcept override {
    treadle_release(memory);
  }

  void copy(int /*id*/, void* to, const void* from, int64_t bytes) const override { std::memmove(to, from, bytes); }

  void synchronize(int /*id*/) const override {}
  void order_streams(int /*id*/, Stream /*working*/, Stream /*waiting*/) const override {}

  double time(int /*id*/, Stream /*stream*/, FunctionRef<void()> work) const override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const Backend* const backend = new CpuBackend;  // never destroyed, as tensors may outlive static objects
  return *backend;
}

void* treadle_allocate(int64_t bytes) {
  if (bytes > kMaxAllocationBytes) return nullptr;
  Block* const block = bytes < BlockCache::kSmallestBytes ? Block::allocate(std::max<int64_t>(bytes, 0))
                                                          : BlockCache::instance().take(bytes);
  return block ? block + 1 : nullptr;
}

void treadle_release(void* memory) {
  if (!memory) return;
  Block* const block = static_cast<Block*>(memory) - 1;
  if (block->bytes < BlockCache::kSmallestBytes) return std::free(block);
  BlockCache::instance().give_back(block);
}

}  // namespace treadle::runtime
