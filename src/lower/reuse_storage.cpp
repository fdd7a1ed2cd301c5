// Gives temporaries that are never in use at once the same storage.
//
//   P = alloc(64, "float32"); Q = alloc(32, "int16")          memory = alloc(256, "uint8")
//   fill(P); use(P); fill(Q); use(Q)                    =>    P = view(memory); Q = view(memory)
//                                                             fill(P); use(P); fill(Q); use(Q)
//
// It does so for a function's global temporaries, and for a kernel's dynamic shared memory. Static shared memory is
// included only if it would not fit otherwise, since each reuse costs a barrier.
// Needs: flat buffers in their final scopes, and no barriers inserted yet. Leaves alone: symbolic sizes.

#include <algorithm>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/async_copy.h"
#include "lower/passes.h"
#include "lower/threads.h"

namespace treadle {
namespace {

constexpr int64_t kMostStaticSharedBytes = 48 << 10;

/// From the first to the last statement, in the order of the text, during which a buffer may hold something.
struct Lifetime {
  Buffer buffer;
  int64_t bytes;
  size_t depth;  ///< how many loops are around its allocation
  int64_t first = INT64_MAX;
  int64_t last = -1;
};

class LifetimeFinder : public Visitor {
 public:
  explicit LifetimeFinder(FunctionRef<bool(const Buffer&, size_t depth)> is_wanted) : is_wanted_(is_wanted) {}

  std::vector<Lifetime> find(const Stmt& root) && {
    (*this)(root);
    std::vector<Lifetime> all;
    for (const auto& [storage, lifetime] : lifetimes_) all.push_back(lifetime);
    std::erase_if(all, [](const Lifetime& lifetime) { return lifetime.last < 0; });
    std::ranges::stable_sort(all, {}, &Lifetime::first);
    return all;
  }

 private:
  struct Loop {
    int64_t start;
    VarSet carried;  ///< used inside it, but allocated outside
  };

  void visit(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) use(load->buffer->data);
    if (const auto* address = expr.as<AddressOf>()) escaped(address->buffer->data);
    if (const Var pointer = Var::from(expr)) escaped(pointer);
    visit_children(expr);
  }

  void visit(const Stmt& stmt) override {
    ++now_;
    if (const auto* store = stmt.as<Store>()) use(store->buffer->data);
    if (stmt.as<Store>() && starts_async_copy(stmt)) in_flight_.insert(stmt.as<Store>()->buffer->data);
    if (is_call_to(stmt, Intrinsic::cp_async_wait)) {
      for (const Var& storage : in_flight_) use(storage);
      if (is_constant(stmt.as<Evaluate>()->value.as<Call>()->operands[0], 0)) in_flight_.clear();
    }
    if (const auto* view = stmt.as<View>()) escaped(view->buffer->data);
    if (const auto* allocate = stmt.as<Allocate>(); allocate && is_wanted_(allocate->buffer, loops_.size())) {
      const Buffer& buffer = allocate->buffer;
      const std::optional<int64_t> bytes = as_int(buffer->shape[0] * buffer->type.bytes());
      if (bytes > 0) lifetimes_[buffer->data] = {buffer, *bytes, loops_.size()};
    }
    if (!stmt.as<For>() && !stmt.as<While>() && !stmt.as<Launch>()) return visit_children(stmt);
    loops_.push_back({now_});
    visit_children(stmt);
    for (const Var& storage : loops_.back().carried) {
      if (const auto found = lifetimes_.find(storage); found != lifetimes_.end()) found->second.last = now_;
    }
    loops_.pop_back();
  }

  void use(const Var& storage) {
    const auto found = lifetimes_.find(storage);
    if (found == lifetimes_.end()) return;
    Lifetime& lifetime = found->second;
    const bool is_carried = lifetime.depth < loops_.size();
    lifetime.first = std::min(lifetime.first, is_carried ? loops_[lifetime.depth].start : now_);
    lifetime.last = now_;
    if (is_carried) loops_[lifetime.depth].carried.insert(storage);
  }

  /// A pointer may be used at any later time.
  void escaped(const Var& storage) { lifetimes_.erase(storage); }

  FunctionRef<bool(const Buffer&, size_t)> is_wanted_;
  VarMap<Lifetime> lifetimes_;
  std::vector<Loop> loops_;
  VarSet in_flight_;  // the storage that an asynchronous store may still be writing
  int64_t now_ = 0;
};

struct Slot {
  std::vector<Buffer> buffers;
  int64_t bytes = 0;
  int64_t free_after = -1;
};

/// Each buffer takes the free slot that is nearest to its size.
std::vector<Slot> assign_slots(const std::vector<Lifetime>& lifetimes) {
  std::vector<Slot> slots;
  for (const Lifetime& lifetime : lifetimes) {
    const auto misfit = [&](const Slot& slot) {
      return slot.free_after < lifetime.first ? std::abs(slot.bytes - lifetime.bytes) : INT64_MAX;
    };
    const auto best = std::ranges::min_element(slots, {}, misfit);
    Slot& slot = best == slots.end() || misfit(*best) == INT64_MAX ? slots.emplace_back() : *best;
    slot.buffers.push_back(lifetime.buffer);
    slot.bytes = std::max(slot.bytes, lifetime.bytes);
    slot.free_after = lifetime.last;
  }
  std::erase_if(slots, [](const Slot& slot) { return slot.buffers.size() == 1; });
  return slots;
}

class SlotSharer : public Rewriter {
 public:
  Stmt share(const Stmt& root, const std::vector<Slot>& slots) {
    std::vector<Buffer> memories;
    for (const Slot& slot : slots) {
      BufferInfo info{
          .name = slot.buffers.front()->name + "_memory", .type = uint_type(8), .shape = {int64(slot.bytes)}};
      for (const Buffer& buffer : slot.buffers) {
        info.scope = std::max(info.scope, buffer->scope);
        info.alignment = std::max(info.alignment, buffer->alignment);
      }
      memories.emplace_back(std::move(info));
      for (const Buffer& buffer : slot.buffers) memories_[buffer] = memories.back();
    }
    Stmt result = slots.empty() ? root : (*this)(root);
    for (const Buffer& memory : memories) result = Allocate{memory, result};
    return result;
  }

 private:
  Stmt rewrite(const Stmt& stmt) override {
    const auto* allocate = stmt.as<Allocate>();
    const auto memory = allocate ? memories_.find(allocate->buffer) : memories_.end();
    if (memory == memories_.end()) return rewrite_children(stmt);
    BufferInfo info = *allocate->buffer;
    info.data = memory->second->data;
    info.scope = memory->second->scope;
    const Buffer view(std::move(info));
    replace(allocate->buffer, view);
    return View{view, (*this)(allocate->body)};
  }

  BufferMap<Buffer> memories_;
};

Stmt share(const Stmt& root, FunctionRef<bool(const Buffer&, size_t depth)> is_wanted) {
  return SlotSharer().share(root, assign_slots(LifetimeFinder(is_wanted).find(root)));
}

Stmt share_in_kernel(const Stmt& nest) {
  int64_t static_bytes = 0;
  walk(nest, [&](const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    if (buffer->scope == Scope::shared) static_bytes += as_int(buffer->shape[0] * buffer->type.bytes()).value_or(0);
  });
  For kernel = *nest.as<For>();
  kernel.body = share(kernel.body, [&](const Buffer& buffer, size_t) {
    return buffer->scope == Scope::shared_dynamic ||
           (buffer->scope == Scope::shared && static_bytes > kMostStaticSharedBytes);
  });
  const SiteScope here(nest.site());
  return kernel;
}

}  // namespace

Function reuse_storage(const Function& function, const Target& /*target*/) {
  Function result = rewrite_thread_nests(function, [](const Stmt& nest) { return share_in_kernel(nest); });
  result.body = share(result.body,
                      [](const Buffer& buffer, size_t depth) { return buffer->scope == Scope::global && depth == 0; });
  return result;
}

}  // namespace treadle
