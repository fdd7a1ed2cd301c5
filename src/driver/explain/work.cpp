#include "driver/explain/work.h"

#include <algorithm>

#include "arith/analyzer.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

/// In one thread.
int64_t operations_of(const Call& call) {
  if (call.intrinsic == Intrinsic::mma) {
    const Mma mma = Mma::from(call);
    return int64_t{2} * mma.m * mma.n * mma.k / threads_in(ThreadGroup::warp);
  }
  if (call.intrinsic == Intrinsic::wgmma) {
    const Wgmma wgmma = Wgmma::from(call);
    return int64_t{2} * Wgmma::kRows * wgmma.n * wgmma.k() / threads_in(ThreadGroup::warpgroup);
  }
  const bool is_arithmetic = info(call.intrinsic).is_lanewise() || call.intrinsic == Intrinsic::atomic_add;
  return call.intrinsic == Intrinsic::fma ? 2 * call.type.lanes : is_arithmetic ? call.type.lanes : 0;
}

class Counter : public Visitor {
 public:
  Counter(const Stmt& root, const std::vector<Parameter>& parameters) : written_(storage_use(root).written) {
    for (const Parameter& parameter : parameters) {
      if (parameter.buffer) touched(parameter.buffer);
    }
    (*this)(root);
  }

  Work work() {
    Work work{.operations = total(operations_), .is_exact = is_exact_};
    for (const auto& [data, touched] : touched_) {
      if (inner_.contains(data) || uses_any(touched.size, inner_)) continue;
      const Expr reached = touched.is_pointed_at ? Expr() : total(touched.bytes);
      const bool is_part = reached && analyzer_.can_prove(le(reached, touched.size));
      work.bytes[data] = is_part ? reached : analyzer_.simplify(touched.size);
    }
    return work;
  }

 private:
  /// How much is done for each combination of values of some loops.
  using Tally = std::map<VarSet, int64_t>;

  struct Touched {
    Expr size;
    Tally bytes;
    bool is_pointed_at = false;
  };

  /// The loops that a value changes with, and whether it comes from memory.
  struct Origin {
    VarSet loops;
    bool is_data = false;
  };

  Expr total(const Tally& tally) {
    Expr sum = int64(0);
    for (const auto& [loops, count] : tally) {
      Expr term = int64(count);
      for (const Var& loop : loops) {
        if (!trips_.at(loop)) return {};
        term = term * trips_.at(loop);
      }
      sum = sum + term;
    }
    return analyzer_.simplify(sum);
  }

  void visit(const Stmt& stmt) override {
    const VarSet outer = open_;
    analyzer_.bind(stmt);
    match(
        stmt, [&](const For& loop) { open(loop.var, loop.extent); }, [&](const While&) { open(Var("turn"), Expr()); },
        [&](const Launch& launch) {
          for (const ThreadIndex& index : launch.indices) open(index.var, index.extent);
        },
        [&](const Let& let) { define(let.var, let.value); },
        [&](const Block& block) {
          for (const Iterator& iterator : block.iterators) define(iterator.var, iterator.binding);
          for (const Buffer& buffer : block.allocations) inner_.insert(buffer->data);
          for (const Match& each : block.matches) {
            touched(each.source.buffer).is_pointed_at = true;
            if (each.buffer->data != each.source.buffer->data) inner_.insert(each.buffer->data);
          }
          guards_ += block.predicate ? 1 : 0;
        },
        [&](const Allocate& allocate) { inner_.insert(allocate.buffer->data); }, [&](const If&) { ++guards_; },
        [&](const Jump&) { is_exact_ = false; }, [](const auto&) {});
    visit_children(stmt);
    if (const auto* store = stmt.as<Store>()) note(store->buffer, store->indices, store->value.type());
    if (stmt.as<If>() || (stmt.as<Block>() && stmt.as<Block>()->predicate)) --guards_;
    open_ = outer;
  }

  void visit(const Expr& expr) override {
    visit_children(expr);
    if (origins_.contains(expr.address())) return;
    Origin origin;
    for_each_operand(expr, [&](const Expr& operand) {
      const Origin& part = origins_[operand.address()];
      origin.loops.insert(part.loops.begin(), part.loops.end());
      origin.is_data |= part.is_data;
    });
    int64_t operations = 0;
    match(
        expr,
        [&](const Load& load) {
          note(load.buffer, load.indices, expr.type());
          if (written_.contains(load.buffer->data)) origin.loops = open_;
          origin.is_data = true;
        },
        [&](const AddressOf& address) {
          touched(address.buffer).is_pointed_at = true;
          origin = {open_, true};
        },
        [&](const Binary& node) { operations = origin.is_data || node.a.type().is_float() ? expr.type().lanes : 0; },
        [&](const Call& call) { operations = origin.is_data || call.type.is_float() ? operations_of(call) : 0; },
        [](const auto&) {});
    if (operations > 0) {
      operations_[origin.loops] += operations;
      is_exact_ &=
          guards_ == 0 && std::ranges::none_of(origin.loops, [&](const Var& v) { return uneven_.contains(v); });
    }
    origins_[expr.address()] = std::move(origin);
  }

  void open(const Var& var, const Expr& extent) {
    const auto range =
        extent && extent.effect() == Effect::none ? analyzer_.interval_over(extent, inner_) : std::nullopt;
    trips_[var] = range && !uses_any(range->max, inner_) ? cast(kInt64, range->max) : Expr();
    if (extent && uses_any(extent, inner_)) uneven_.insert(var);
    open_.insert(var);
    inner_.insert(var);
    origins_[var.address()] = {{var}};
  }

  void define(const Var& var, const Expr& value) {
    (*this)(value);
    inner_.insert(var);
    origins_[var.address()] = Origin(origins_[value.address()]);
  }

  Touched& touched(const Buffer& buffer) {
    if (buffer->scope != Scope::global) return elsewhere_;
    return touched_.try_emplace(buffer->data, Touched{element_count(buffer->shape) * buffer->type.bytes()})
        .first->second;
  }

  void note(const Buffer& buffer, const std::vector<Expr>& indices, DataType type) {
    VarSet loops;
    for (const Expr& index : indices) loops.merge(VarSet(origins_[index.address()].loops));
    touched(buffer).bytes[loops] += type.bytes();
  }

  Analyzer analyzer_{Arithmetic::indices};
  VarSet written_;
  VarSet inner_;   // all that is bound under the root
  VarSet open_;    // the loops around the current statement
  VarSet uneven_;  // the loops whose lengths vary
  VarMap<Expr> trips_;
  int guards_ = 0;
  std::unordered_map<const void*, Origin> origins_;
  Tally operations_;
  bool is_exact_ = true;
  VarMap<Touched> touched_;
  Touched elsewhere_;
};

}  // namespace

Work work_in(const Stmt& root, const std::vector<Parameter>& parameters) { return Counter(root, parameters).work(); }

}  // namespace treadle
