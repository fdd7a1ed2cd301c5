// Gives each allocation in a kernel a size that is known in time, and packs dynamic shared memory into its one area.
//
//   P = alloc((n,), "float32", "shared.dyn")          area = alloc((pad(4*n) + 64,), "uint8", "shared.dyn")
//   Q = alloc((32,), "int16", "shared.dyn")     =>    P = view(area, 0);  Q = view(area, pad(4*n) // 2)
//
// Static shared memory joins the area if its size is symbolic, or is more than a kernel may declare statically.
// Only CUDA gains by the area, so elsewhere all shared memory of a constant size is static.
// Needs: flat buffers, and launches.

#include "arith/analyzer.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/passes.h"

namespace treadle {
namespace {

constexpr int64_t kMostStaticSharedBytes = 48 << 10;
constexpr int64_t kMostLocalBytes = 256 << 10;

class MemoryArranger : public Rewriter {
 public:
  MemoryArranger(const Launch& launch, const Target& target, Analyzer& analyzer)
      : analyzer_(analyzer), is_cuda_(target.kind == TargetKind::cuda) {
    for (const ThreadIndex& index : launch.indices) inner_.insert(index.var);
    Wide static_bytes = 0;
    walk(
        launch.body, [&](const For& loop) { inner_.insert(loop.var); }, [&](const Let& let) { inner_.insert(let.var); },
        [&](const Allocate& allocate) {
          const Buffer& buffer = allocate.buffer;
          if (buffer->scope != Scope::shared) return;
          static_bytes += analyzer.bounds(buffer->shape[0]).max * buffer->type.bytes() + buffer->alignment - 1;
        });
    moves_static_ = static_bytes > kMostStaticSharedBytes;
  }

  Stmt arrange(Launch launch) {
    launch.body = (*this)(launch.body);
    if (!starts_.empty()) {
      const Buffer area({.name = area_.name(),
                         .type = uint_type(8),
                         .shape = {analyzer_.simplify(bytes_)},
                         .scope = Scope::shared_dynamic,
                         .data = area_,
                         .alignment = alignment_});
      launch.body = Allocate{area, launch.body};
    }
    return launch;
  }

 private:
  Stmt rewrite(const Stmt& stmt) override {
    const auto* allocate = stmt.as<Allocate>();
    if (!allocate) return rewrite_children(stmt);
    const Buffer& buffer = allocate->buffer;
    if (joins_area(buffer)) {
      reserve(buffer);
      const Buffer view = declare(buffer);
      return View{view, (*this)(allocate->body)};
    }
    const Wide most = std::max<Wide>(analyzer_.bounds(buffer->shape[0]).max, 1);
    if (buffer->scope == Scope::local && most * buffer->type.bytes() > kMostLocalBytes) {
      throw ProgramError(
          "`{}` has {} elements in each thread, which may be more than the {} bytes that a thread can hold", buffer,
          buffer->shape[0], kMostLocalBytes)
          .help("give it a smaller, constant size, or allocate it outside the kernel");
    }
    BufferInfo info = *buffer;
    info.shape = {int64(static_cast<int64_t>(most))};
    if (is_shared(info.scope)) info.scope = Scope::shared;
    const Buffer sized(std::move(info));
    replace(buffer, sized);
    return Allocate{sized, (*this)(allocate->body)};
  }

  bool joins_area(const Buffer& buffer) {
    if (!is_shared(buffer->scope)) return false;
    if (is_cuda_) return buffer->scope == Scope::shared_dynamic || moves_static_;
    return !as_int(analyzer_.simplify(buffer->shape[0]));
  }

  void reserve(const Buffer& buffer) {
    const std::optional<Interval> sizes = analyzer_.interval_over(buffer->shape[0], inner_);
    if (!sizes) throw ProgramError("the size of `{}` is not known when the kernel is launched", buffer);
    alignment_ = std::max(alignment_, buffer->alignment);
    starts_[buffer->data] = analyzer_.simplify(tiles_of(bytes_, buffer->alignment) * buffer->alignment);
    bytes_ = starts_[buffer->data] + sizes->max * buffer->type.bytes();
  }

  Buffer redeclare(const Buffer& buffer) override {
    const auto start = starts_.find(buffer->data);
    const bool is_static = start == starts_.end();
    if (is_static && buffer->scope != Scope::shared_dynamic) return buffer;
    BufferInfo info = *buffer;
    info.scope = is_static ? Scope::shared : Scope::shared_dynamic;
    if (is_static) return Buffer(std::move(info));
    info.data = area_;
    info.offset =
        analyzer_.simplify(floor_div(start->second, info.type.bytes()) + (info.offset ? info.offset : int64(0)));
    return Buffer(std::move(info));
  }

  Analyzer& analyzer_;
  VarSet inner_;  // the variables that the kernel binds
  bool is_cuda_;
  bool moves_static_ = false;
  Var area_{"shared_memory", kHandle};
  Expr bytes_ = int64(0);
  int alignment_ = 0;
  VarMap<Expr> starts_;  // in bytes, for each piece of storage that is in the area
};

}  // namespace

Function arrange_kernel_memory(const Function& function, const Target& target) {
  Analyzer analyzer(function, Arithmetic::values);
  analyzer.bind_all(function.body);
  Function result = function;
  result.body = rewrite(function.body, [&](const Launch& launch) -> std::optional<Stmt> {
    return MemoryArranger(launch, target, analyzer).arrange(launch);
  });
  return result;
}

}  // namespace treadle
