#include "runtime/queue_backend.h"

namespace treadle::runtime {

void* QueueBackend::take_workspace(int id, int64_t bytes, Stream /*stream*/) const {
  const std::scoped_lock lock(mutex_);
  Pool& pool = pools_[id];
  void* memory = nullptr;
  if (const auto best = pool.idle.lower_bound(bytes); best != pool.idle.end() && best->first <= 2 * bytes) {
    std::tie(bytes, memory) = *best;
    pool.idle.erase(best);
    pool.idle_bytes -= bytes;
  } else {
    memory = allocate(id, bytes);
  }
  if (!memory) {
    trim(id, pool, 0);
    memory = allocate(id, bytes);
  }
  if (memory) pool.lent[memory] = bytes;
  return memory;
}

void QueueBackend::return_workspace(int id, void* memory, Stream /*stream*/) const noexcept {
  const std::scoped_lock lock(mutex_);
  Pool& pool = pools_[id];
  const int64_t bytes = pool.lent.extract(memory).mapped();
  if (bytes > kKeptWorkspaceBytes) return release(id, memory);
  trim(id, pool, kKeptWorkspaceBytes - bytes);
  pool.idle.emplace(bytes, memory);
  pool.idle_bytes += bytes;
}

void QueueBackend::trim(int id, Pool& pool, int64_t kept_bytes) const noexcept {
  while (pool.idle_bytes > kept_bytes) {
    const auto largest = pool.idle.extract(std::prev(pool.idle.end()));
    pool.idle_bytes -= largest.key();
    release(id, largest.mapped());
  }
}

}  // namespace treadle::runtime
