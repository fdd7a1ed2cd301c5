// The threads behind `treadle_parallel_for`.
//
// Each thread starts on a contiguous share of the loop, the same one in every call so that its cache stays warm, and
// then takes chunks from the shares of the others. The caller waits only for threads that have joined in, so one that
// is asleep or off its processor delays nothing.

#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "runtime/kernel.h"

namespace treadle::runtime {
namespace {

constexpr int kMaxThreads = 1024;
constexpr uint64_t kChunksPerShare = 16;
/// Long enough to bridge the gap between two calls from Python.
constexpr std::chrono::microseconds kSpinTime(100);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns whether `is_done` came true within the spin time.
bool spin_until(const auto& is_done) {
  if (is_done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int attempt = 0; attempt < 32; ++attempt) {
      relax();
      if (is_done()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Runs one loop at a time. It is never destroyed, so its threads need no stopping.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : shares_(threads) {
    try {
      for (size_t index = 1; index < shares_.size(); ++index) std::thread(&ThreadPool::serve, this, index).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the other threads take over those shares
    }
  }

  int32_t run(TreadleTask task, uint64_t count, const void* captures) {
    const uint64_t threads = shares_.size();
    if (threads == 1) return task(0, static_cast<int64_t>(count), captures);
    task_ = task;
    captures_ = captures;
    chunk_ = (count - 1) / (threads * kChunksPerShare) + 1;
    failure_.store(0, std::memory_order_relaxed);
    uint64_t begin = 0;
    for (uint64_t index = 0; index < threads; ++index) {
      shares_[index].next.store(begin, std::memory_order_relaxed);
      begin += count / threads + (index < count % threads ? 1 : 0);
      shares_[index].end = begin;
    }

    gate_ |= kOpen;
    ++loops_;
    loops_.notify_all();
    work(0);
    gate_ &= ~kOpen;
    while (!spin_until([this] { return gate_ == 0; })) std::this_thread::yield();
    return failure_.load(std::memory_order_relaxed);
  }

 private:
  struct alignas(64) Share {
    std::atomic<uint64_t> next;
    uint64_t end;
  };

  static constexpr uint32_t kOpen = uint32_t{1} << 31;

  [[noreturn]] void serve(size_t index) {
    pthread_setname_np(pthread_self(), "treadle");
    for (uint32_t seen = 0;;) {
      if (!spin_until([&] { return loops_ != seen; })) loops_.wait(seen);
      seen = loops_;
      if ((gate_++ & kOpen) != 0) work(index);
      --gate_;
    }
  }

  void work(size_t own) {
    for (size_t distance = 0; distance < shares_.size(); ++distance) {
      Share& share = shares_[(own + distance) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const uint64_t begin = share.next.fetch_add(chunk_, std::memory_order_relaxed);
        if (begin >= share.end) break;
        if (failure_.load(std::memory_order_relaxed) != 0) return;
        const uint64_t end = std::min(begin + chunk_, share.end);
        const int32_t status = task_(static_cast<int64_t>(begin), static_cast<int64_t>(end), captures_);
        if (status != 0) failure_.store(status, std::memory_order_relaxed);
      }
    }
  }

  // The current loop. These are set while the gate is shut, and read only by threads that found it open.
  std::vector<Share> shares_;
  TreadleTask task_ = nullptr;
  const void* captures_ = nullptr;
  uint64_t chunk_ = 1;
  std::atomic<int32_t> failure_ = 0;

  alignas(64) std::atomic<uint32_t> gate_ = 0;   ///< `kOpen`, plus the number of threads inside
  alignas(64) std::atomic<uint32_t> loops_ = 0;  ///< how many have started
};

std::atomic<bool> pool_is_taken = false;
ThreadPool* pool = nullptr;  // belongs to whoever set `pool_is_taken`

/// A forked child has none of its parent's threads, so it starts a pool of its own.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_is_taken = false;
});

}  // namespace

int configured_threads() {
  if (const char* const setting = std::getenv("OMP_NUM_THREADS")) {
    const int64_t threads = std::strtoll(setting, nullptr, 10);  // the first of a list like "4,2"
    if (threads > 0) return static_cast<int>(std::min<int64_t>(threads, kMaxThreads));
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

int32_t treadle_parallel_for(TreadleTask task, int64_t count, const void* captures) {
  if (count <= 0) return 0;
  if (count == 1 || pool_is_taken.load(std::memory_order_relaxed) || pool_is_taken.exchange(true)) {
    return task(0, count, captures);
  }
  if (!pool) pool = new ThreadPool(configured_threads());
  const int32_t status = pool->run(task, count, captures);
  pool_is_taken.store(false, std::memory_order_release);
  return status;
}

}  // namespace treadle::runtime
