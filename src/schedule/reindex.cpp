// Caches the one element of a buffer that each instance of a block uses, in a layout that follows its iterators.
//
//   for i, k in grid(m, 3):               for i, k in grid(m, 3): R[i, k] = A[2 * i + k]
//     C[i] += A[2 * i + k]         =>     for i, k in grid(m, 3): C[i] += R[i, k]

#include <algorithm>

#include "arith/dependence.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "schedule/copies.h"
#include "schedule/instances.h"

namespace treadle {
namespace {

/// The loops of `access` that no chain of guards and extents ties to its indices.
VarSet unrelated_loops(const Access& access) {
  std::vector<VarSet> ties;
  for (const Expr& part : conjuncts(access.guard)) ties.push_back(variables_in(part));
  for (const LoopRange& loop : access.loops) {
    if (loop.extent) ties.emplace_back(variables_in(loop.extent)).insert(loop.var);
  }
  VarSet related;
  for (const Expr& index : access.indices) related.merge(variables_in(index));
  const auto is_related = [&](const Var& var) { return related.contains(var); };
  for (size_t known = 0; std::exchange(known, related.size()) < related.size();) {
    for (const VarSet& tie : ties) {
      if (std::ranges::any_of(tie, is_related)) related.insert(tie.begin(), tie.end());
    }
  }
  VarSet loops = access.loop_variables();
  std::erase_if(loops, is_related);
  return loops;
}

class Reindexer {
 public:
  Reindexer(const Function& function, Path path, BufferRef ref)
      : path_(std::move(path)),
        block_(*path_.back().as<Block>()),
        is_write_(ref.is_write),
        flow_(function,
              fmt::format("reindex {} {} of block `{}`", is_write_ ? "output" : "input", ref.index, block_.name)),
        element_(sole_element(buffer_to_copy(path_, ref, flow_))) {
    for (const Iterator& iterator : block_.iterators) {
      if (uses(element_, iterator.var)) iterators_.push_back(iterator);
    }
  }

  const Buffer& buffer() const { return element_.buffer; }
  const std::string& step() const { return flow_.step(); }

  /// The iterators that the access uses.
  std::vector<Expr> plain_layout() const {
    std::vector<Expr> indices;
    indices.reserve(iterators_.size());
    for (const Iterator& iterator : iterators_) indices.push_back(iterator.var);
    return indices;
  }

  std::vector<Expr> layout_by(const IndexMap& map) const {
    if (map.inputs.size() != block_.iterators.size()) {
      throw flow_.refusal("the map takes {} indices, but the block has {} iterators", map.inputs.size(),
                          block_.iterators.size());
    }
    VarMap<Expr> values;
    for (size_t i = 0; i < map.inputs.size(); ++i)
      values[map.inputs[i]] = cast(map.inputs[i].type(), block_.iterators[i].var);
    return substitute(map.results, values);
  }

  /// The function's body with the cache, which each instance uses at `indices`.
  Stmt with_cache(const std::string& name, Scope scope, const std::vector<Expr>& indices) {
    const Interior interior(block_, flow_.analyzer());
    const Load cached{Buffer({.name = name, .type = buffer()->type, .shape = shape_for(indices), .scope = scope}),
                      indices};
    if (!is_one_to_one(cached)) {
      throw flow_.refusal("the map may send two instances to one element [{}]", join(indices));
    }
    const Stretch stretch =
        is_write_ ? unseen_stretch(path_, buffer(), {path_.back()}, flow_) : unwritten_stretch(path_, buffer(), flow_);
    const size_t top = stretch.body.size() - 1;
    for (size_t depth = 0; depth < top; ++depth) flow_.analyzer().bind(path_[depth]);
    const Buffer domain = domain_of(block_, iterators_);
    const Access instances = real_instances(top, domain);

    const Load& from = is_write_ ? cached : element_;
    const Load& to = is_write_ ? element_ : cached;
    Block copy{.name = name, .iterators = iterators_, .body = Store{to.buffer, to.indices, from}};
    for (Iterator& iterator : copy.iterators) iterator.kind = IterKind::spatial;
    const Ranges ranges = ranges_along(iterators_, box_around({&instances}, flow_.analyzer()));
    const auto nest = [&] { return nest_over(copy, ranges, true, flow_.analyzer()); };

    const Access copied = instances_in(path_to_block(nest(), name), 0, iterators_, domain, flow_.analyzer());
    const bool is_exact = is_unconditional(interior) && includes(instances, copied, flow_.analyzer());
    if (is_write_ && (!is_exact || !is_one_to_one(element_))) {
      throw flow_.refusal("it may not write a separate element of `{}` for each value of `{}`", buffer(),
                          join(plain_layout(), "`, `"));
    }
    if (!is_exact) copy.body = guarded(bounds_test(), copy.body);

    const Stmt site = replaced({path_.begin() + static_cast<ptrdiff_t>(top), path_.end()}, using_cache(cached));
    const size_t place = is_write_ ? stretch.end : place_of(path_, path_[top]);
    const Stmt body = replaced(stretch.body, inserted(site, place, with_numbered_iterators(nest())));
    return with_allocations(body, owner_of(path_, flow_), {cached.buffer});
  }

 private:
  Load sole_element(const Buffer& buffer) const {
    std::vector<Load> found;
    bool is_plain = true;
    walk(
        path_.back(),
        [&](const Load& load) {
          if (load.buffer == buffer) found.push_back(load);
        },
        [&](const Store& store) {
          if (store.buffer == buffer) found.push_back({buffer, store.indices, store.mask});
        },
        [&](const Block& block) {
          for (const Match& match : block.matches) is_plain &= match.source.buffer != buffer;
        });
    const auto is_same = [&](const Load& load) {
      return !load.mask && Expr(load).type() == buffer->type && identical(load.indices, found.front().indices);
    };
    if (!is_plain || found.empty() || !std::ranges::all_of(found, is_same)) {
      throw flow_.refusal("each instance must use just one element of `{}`", buffer)
          .help("use cache_read or cache_write, which copy a whole box");
    }
    // The copy is made at another time, so the indices must name the same element then.
    for (const Expr& index : found.front().indices) {
      const VarSet written = storage_use(path_.front()).written;
      if (std::ranges::none_of(storage_use(index).read, [&](const Var& var) { return written.contains(var); }))
        continue;
      throw flow_.refusal("its index `{}` is read from memory that this function writes", index);
    }
    return found.front();
  }

  VarSet variables() const {
    VarSet vars;
    for (const Iterator& iterator : iterators_) vars.insert(iterator.var);
    return vars;
  }

  std::vector<Expr> shape_for(const std::vector<Expr>& indices) {
    Analyzer& analyzer = flow_.analyzer();
    std::vector<Expr> shape;
    for (const Expr& index : indices) {
      if (!index.type().is_integer() || !index.type().is_scalar() || index.effect() != Effect::none) {
        throw flow_.refusal("the map gives `{}`, which is not an integer function of the iterators", index);
      }
      for (const Iterator& iterator : block_.iterators) {
        if (!uses(index, iterator.var) || uses(element_, iterator.var)) continue;
        throw flow_.refusal("the map uses iterator `{}`, but `{}` does not", iterator.var, Expr(element_));
      }
      const std::optional<Interval> interval = analyzer.interval_over(index, variables());
      if (!interval || !analyzer.can_prove(ge(index, 0))) throw flow_.refusal("index `{}` may be negative", index);
      shape.push_back(analyzer.simplify(interval->max + 1));
    }
    return shape;
  }

  bool is_one_to_one(const Load& element) {
    Access access{.storage = element.buffer->data, .buffer = element.buffer};
    for (const Expr& index : element.indices) access.indices.push_back(index.effect() == Effect::none ? index : Expr());
    return pinned_variables(access, access, variables(), flow_.analyzer()) == variables();
  }

  /// An init runs even if its reduction is empty, and an input is taken to exist even if an unrelated loop is.
  Access real_instances(size_t top, const Buffer& domain) {
    Access instances = instances_in(path_, top, iterators_, domain, flow_.analyzer());
    VarSet ignored = is_write_ ? block_.init ? reduction_loops(path_) : VarSet() : unrelated_loops(instances);
    for (const Expr& index : instances.indices) {
      for (const Var& var : variables_in(index)) ignored.erase(var);
    }
    std::erase_if(instances.loops, [&](const LoopRange& loop) { return ignored.contains(loop.var); });
    for (const Expr& part : conjuncts(std::exchange(instances.guard, {}))) {
      if (!uses_any(part, ignored)) instances.guard = both(instances.guard, part);
    }
    return instances;
  }

  bool is_unconditional(const Interior& interior) const {
    return std::ranges::any_of(interior.accesses(), [&](const Access* access) {
      return access->buffer == buffer() && access->is_write == is_write_ && access->is_certain && !access->guard &&
             access->loops.empty();
    });
  }

  /// What keeps a copy of more than the block reads inside the buffer.
  Expr bounds_test() {
    Expr test;
    for (size_t axis = 0; axis < element_.indices.size(); ++axis) {
      const Expr& index = element_.indices[axis];
      if (index.effect() != Effect::none) throw flow_.refusal("it reads its index `{}` only under a condition", index);
      for (const Expr& bound : conjuncts(is_in_bounds(buffer(), axis, index))) {
        if (!flow_.analyzer().can_prove(bound)) test = both(test, bound);
      }
    }
    return test;
  }

  Stmt using_cache(const Load& cached) const {
    Region region{.buffer = cached.buffer};
    for (const Expr& index : cached.indices) region.ranges.push_back({index, constant(index.type(), 1)});
    const auto is_stale = [&](const Region& old) { return old.buffer == buffer(); };
    return rewrite(
        path_.back(),
        [&](const Load& load) { return load.buffer == buffer() ? std::optional<Expr>(cached) : std::nullopt; },
        [&](const Store& store) -> std::optional<Stmt> {
          if (store.buffer != buffer()) return std::nullopt;
          return Store{cached.buffer, cached.indices, store.value};
        },
        [&](const Block& old) -> std::optional<Stmt> {
          Block block = old;
          for (auto* regions : {&block.reads, &block.writes}) {
            if (*regions) std::ranges::replace_if(**regions, is_stale, region);
          }
          return block;
        });
  }

  /// `nest`, whose block has borrowed iterators, with `v0`, `v1` and so on instead.
  static Stmt with_numbered_iterators(const Stmt& nest) {
    struct Renamer : Rewriter {
      VarSet iterators;
      size_t count = 0;
      Var rebind(const Var& var) override {
        return iterators.contains(var) ? Var(fmt::format("v{}", count++), var.type()) : var;
      }
    } renamer;
    walk(nest, [&](const Block& block) {
      for (const Iterator& iterator : block.iterators) renamer.iterators.insert(iterator.var);
    });
    return renamer(nest);
  }

  Path path_;
  const Block& block_;
  bool is_write_;
  Dataflow flow_;
  Load element_;
  std::vector<Iterator> iterators_;  // those that `element_` uses
};

}  // namespace

BlockRef Schedule::reindex(const BlockRef& ref, BufferRef buffer) {
  Reindexer reindexer(function_of(ref), locate(ref), buffer);
  const std::string name = unused_block_name(ref.function, reindexer.buffer()->name + "_reindex");
  commit_checked(ref.function, reindexer.with_cache(name, reindexer.buffer()->scope, reindexer.plain_layout()),
                 reindexer.step());
  return {ref.function, name};
}

BlockRef Schedule::reindex_cache(const BlockRef& ref, BufferRef buffer, Scope scope, const IndexMap& map) {
  Reindexer reindexer(function_of(ref), locate(ref), buffer);
  const std::string name = unused_block_name(ref.function, fmt::format("{}_{}", reindexer.buffer()->name, scope));
  commit_checked(ref.function, reindexer.with_cache(name, scope, reindexer.layout_by(map)), reindexer.step());
  return {ref.function, name};
}

}  // namespace treadle
