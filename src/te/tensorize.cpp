// The engine matches and replaces a nest with no init. What becomes of a reduction's init depends on the loops outside:
//
//   none of them reduces     `body` starts the outputs itself
//   otherwise                `reset` goes before the outermost that does, and `update` takes the nest's place
//   the same, but no reset   `body` takes the first step of those loops, and `update` the others

#include "te/tensorize.h"

#include <algorithm>

#include "arith/inits.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "te/draft.h"

namespace treadle::te {
namespace {

Stmt without_inits(const Stmt& root) {
  return rewrite(root, [](const Block& block) -> std::optional<Stmt> {
    if (!block.init) return std::nullopt;
    Block update = block;
    update.init = {};
    return update;
  });
}

/// `code`, which takes the last of the intrinsic's buffers, as what computes `operation` from `operands`.
TensorIntrin paired(const std::shared_ptr<const Operation>& operation, const TensorIntrinsic& intrinsic,
                    const Stmt& code) {
  std::vector<Parameter> operands;
  for (const Tensor& input : inputs_of(*operation)) operands.emplace_back(input.buffer());
  operands.insert(operands.end(), operation->outputs.begin(), operation->outputs.end());
  const Stage stage(operation);
  Function description = draft({&stage}, operands).function;
  description.name = intrinsic.name;
  description.body = without_inits(description.body);

  const std::vector<Parameter> buffers(intrinsic.buffers.end() - std::ssize(operands), intrinsic.buffers.end());
  VarMap<Buffer> homes;
  for (size_t i = 0; i < operands.size(); ++i) {
    BufferInfo info = *operands[i].buffer;
    info.scope = buffers[i].buffer->scope;
    homes.emplace(operands[i].var, std::move(info));
  }
  return {rehomed(description, homes),
          {.name = intrinsic.name, .parameters = buffers, .body = Block{.name = "root", .body = code}}};
}

/// The operation that gives a reduction's outputs their initial values.
std::shared_ptr<const Operation> start_of(const Operation& operation, const Reduction& reduction) {
  Operation start = operation;
  start.values = reduction.inits;
  start.reduction.reset();
  return std::make_shared<const Operation>(std::move(start));
}

void require_same_start(const Block& block, const Reduction& reduction, const std::string& intrinsic) {
  std::vector<Expr> values;
  walk(block.init, [&](const Store& store) { values.push_back(store.value); });
  if (identical(values, reduction.inits)) return;
  throw ScheduleError("cannot tensorize `{}`: it starts from {}, but `{}` starts from {}", block.name, join(values),
                      intrinsic, join(reduction.inits));
}

void replace(Schedule& engine, const Path& path, const Stmt& stmt) {
  Function function = engine.function();
  function.body = replaced(path, stmt);
  engine = Schedule(function);
}

/// How many of the loops in `nest` choose an element of the output.
size_t spatial_loop_count(const Stmt& nest, const Block& block) {
  VarSet spatial;
  for (const Iterator& iterator : block.iterators) {
    if (iterator.kind != IterKind::reduce) spatial.merge(variables_in(iterator.binding));
  }
  size_t count = 0;
  walk(nest, [&](const For& loop) { count += spatial.count(loop.var); });
  return count;
}

}  // namespace

void tensorize(Schedule& engine, const BlockRef& block, const LoopRef& loop, const TensorIntrinsic& intrinsic) {
  const Stmt stmt = engine.get(block);
  const Block& node = *stmt.as<Block>();
  const Path path = path_to_loop(engine.function().body, loop.var);
  const auto& reduction = intrinsic.operation->reduction;
  if (reduction.has_value() != static_cast<bool>(node.init)) {
    throw ScheduleError("cannot tensorize `{}`: only one of it and `{}` is a reduction", node.name, intrinsic.name);
  }
  const auto with_code = [&](const Stmt& code) { return paired(intrinsic.operation, intrinsic, code); };
  if (!reduction) {
    engine.tensorize(loop, with_code(intrinsic.body));
    return;
  }
  require_same_start(node, *reduction, intrinsic.name);

  const VarSet reducing = reduction_variables(node);
  std::vector<Var> steps;
  Expr is_first;
  for (const Stmt& outer : std::span(path).first(path.size() - 1)) {
    const auto* around = outer.as<For>();
    if (!around || !reducing.contains(around->var) || is_constant(around->extent, 1)) continue;
    steps.push_back(around->var);
    is_first = both(is_first, eq(around->var, 0));
  }
  if (!steps.empty() && !intrinsic.update) {
    throw ScheduleError("cannot tensorize `{}`: it also reduces over `{}`, further out, but `{}` has no update",
                        node.name, steps.front(), intrinsic.name)
        .help("have the intrinsic's function return (body, reset, update)");
  }

  if (!steps.empty() && intrinsic.reset) {
    const BlockRef init = engine.decompose_reduction(block, {loop.function, steps.front()});
    const std::vector<LoopRef> loops = engine.get_loops(init);
    const size_t count = spatial_loop_count(path.back(), node);
    engine.tensorize(count == 0 ? StmtRef(init) : loops[loops.size() - count],
                     paired(start_of(*intrinsic.operation, *reduction), intrinsic, intrinsic.reset));
    engine.tensorize(loop, with_code(intrinsic.update));
    return;
  }
  replace(engine, path, without_inits(path.back()));
  const BlockRef tile = engine.blockize(loop);
  Schedule later = engine;
  engine.tensorize(tile, with_code(intrinsic.body));
  if (steps.empty()) return;
  later.tensorize(tile, with_code(intrinsic.update));
  const Path first = path_to_block(engine.function().body, tile.name);
  replace(engine, first, If{is_first, first.back(), fresh_copy(later.get(tile))});
}

}  // namespace treadle::te
