#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "runtime/backend.h"

namespace treadle::runtime {

/// For devices that have one queue, which runs its work in order. So there are no streams, and workspace that has been
/// given back can be lent again at once. `release` must cope with memory that queued work still uses.
class QueueBackend : public Backend {
 public:
  void* take_workspace(int id, int64_t bytes, Stream stream) const final;
  void return_workspace(int id, void* memory, Stream stream) const noexcept final;
  void order_streams(int /*id*/, Stream /*working*/, Stream /*waiting*/) const final {}

 private:
  struct Pool {
    std::multimap<int64_t, void*> idle;  // by size
    int64_t idle_bytes = 0;
    std::unordered_map<void*, int64_t> lent;
  };

  void trim(int id, Pool& pool, int64_t kept_bytes) const noexcept;

  mutable std::mutex mutex_;
  mutable std::map<int, Pool> pools_;
};

}  // namespace treadle::runtime
