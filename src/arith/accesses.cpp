#include "arith/accesses.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "arith/operands.h"
#include "ir/calls.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Replaces names by their definitions.
class Definitions : public Rewriter {
 public:
  void define(const Var& var, const Expr& value) { replace(var, (*this)(value)); }

  /// `expr` without defined names, or nothing if it depends on memory.
  Expr pure(const Expr& expr) {
    if (expr.effect() != Effect::none) return {};
    const Expr value = (*this)(expr);
    return value.effect() == Effect::none ? value : Expr();
  }
};

/// What is known of whether control reaches a place.
struct Reach {
  Expr guard;
  bool is_certain = true;
};

bool may_skip_operands(const Expr& expr) {
  const auto* node = expr.as<Binary>();
  return expr.as<Select>() || (node && (node->op == BinaryOp::logical_and || node->op == BinaryOp::logical_or));
}

class Collector {
 public:
  explicit Collector(Analyzer& analyzer) : analyzer_(analyzer) {}

  void visit(const Stmt& stmt, const Reach& reach) {
    if (!stmt) return;
    path_.push_back(&stmt);
    with_stack_room([&] { match(stmt, [&](const auto& node) { visit_node(node, reach); }); });
    path_.pop_back();
  }

  std::vector<Access> found;

 private:
  void visit_node(const Seq& seq, const Reach& reach) {
    for (const Stmt& member : seq.body) visit(member, reach);
  }
  void visit_node(const Store& store, const Reach& reach) {
    read({store.value, store.mask}, reach);
    read(store.indices, reach);
    record(store.buffer, store.indices, true, store.mask ? Reach{reach.guard, false} : reach);
  }
  void visit_node(const Evaluate& evaluate, const Reach& reach) { read({evaluate.value}, reach); }
  void visit_node(const Assert& assertion, const Reach& reach) { read({assertion.condition}, reach); }
  void visit_node(const Jump& /*jump*/, const Reach& /*reach*/) {}
  void visit_node(const Let& let, const Reach& reach) {
    read({let.value}, reach);
    definitions_.define(let.var, let.value);
    visit(let.body, reach);
  }
  void visit_node(const If& branch, const Reach& reach) {
    read({branch.condition}, reach);
    visit(branch.then, narrowed(reach, branch.condition));
    if (branch.otherwise) visit(branch.otherwise, narrowed(reach, negation(branch.condition)));
  }
  void visit_node(const For& loop, const Reach& reach) {
    read({loop.extent}, reach);
    open_loop(loop.var, loop.extent, loop.is_launched() ? std::optional(loop.axis) : std::nullopt);
    visit(loop.body, {reach.guard, reach.is_certain && loops_.back().extent && !jumps_out(loop.body)});
    loops_.pop_back();
  }
  void visit_node(const While& loop, const Reach& reach) {
    read({loop.condition}, reach);
    visit(loop.body, {reach.guard, false});
  }
  void visit_node(const Launch& launch, const Reach& reach) {
    for (const ThreadIndex& index : launch.indices) open_loop(index.var, index.extent, index.axis);
    visit(launch.body, {reach.guard, reach.is_certain && !jumps_out(launch.body)});
    loops_.resize(loops_.size() - launch.indices.size());
  }
  void visit_node(const Allocate& allocate, const Reach& reach) {
    read(allocate.buffer->shape, reach);
    owners_[allocate.buffer->data] = path_.size() - 1;
    visit(allocate.body, reach);
  }
  void visit_node(const View& view, const Reach& reach) {
    read({view.buffer->offset, view.buffer->peer}, reach);
    record_storage(view.buffer->data, false, reach);
    visit(view.body, reach);
  }
  void visit_node(const Block& block, const Reach& outside) {
    read({block.predicate}, outside);
    const Reach reach = narrowed(outside, block.predicate);
    for (const Iterator& iterator : block.iterators) {
      read({iterator.binding}, reach);
      definitions_.define(iterator.var, iterator.binding);
    }
    for (const Buffer& buffer : block.allocations) {
      read(buffer->shape, reach);
      owners_[buffer->data] = path_.size() - 1;
    }
    for (const Match& alias : block.matches) {
      for (const Range& range : alias.source.ranges) read({range.min}, reach);
      matches_[alias.buffer->data] = &alias;
    }
    visit(block.init, {reach.guard, false});
    const auto first = std::ssize(found);
    visit(block.body, reach);
    if (const std::vector<OperandUse> uses = operand_uses(block); !uses.empty()) {
      const auto is_to_operand = [&](const Access& access) {
        return !access.owner || *access.owner + 1 < path_.size();
      };
      found.erase(std::remove_if(found.begin() + first, found.end(), is_to_operand), found.end());
      record_operands(block, uses, reach);
    }
  }

  /// Records what an intrinsic does to its operands, as loops over each.
  void record_operands(const Block& block, const std::vector<OperandUse>& uses, const Reach& reach) {
    const auto first = std::ssize(found);
    for (size_t i = 0; i < uses.size(); ++i) {
      const Region& tile = block.matches[i].source;
      const size_t outer_loops = loops_.size();
      std::vector<Expr> indices;
      for (const auto& [min, extent] : tile.ranges) {
        if (!is_constant(extent, 1)) open_loop(Var("element", extent.type()), extent, std::nullopt);
        indices.push_back(is_constant(extent, 1) ? min : min + loops_.back().var);
      }
      const Reach perhaps{reach.guard, false};
      if (uses[i] != OperandUse::write) record(tile.buffer, indices, false, perhaps);
      if (uses[i] != OperandUse::read)
        record(tile.buffer, indices, true, uses[i] == OperandUse::write ? reach : perhaps);
      loops_.resize(outer_loops);
    }
    std::stable_partition(found.begin() + first, found.end(), [](const Access& access) { return !access.is_write; });
  }

  void open_loop(const Var& var, const Expr& extent, std::optional<ThreadAxis> axis) {
    loops_.push_back({var, definitions_.pure(extent), axis});
    if (loops_.back().extent) analyzer_.bind_range(var, loops_.back().extent);
  }

  Reach narrowed(Reach reach, const Expr& condition) {
    for (const Expr& part : conjuncts(condition)) {
      const Expr known = definitions_.pure(part);
      reach = {both(reach.guard, known), reach.is_certain && known};
    }
    return reach;
  }

  /// The state of the search for loads in one statement's operands.
  struct Reading {
    const Reach& outermost;
    std::unordered_map<const void*, Expr> guard_of;  // under which each node was last searched
  };

  void read(const std::vector<Expr>& operands, const Reach& reach) {
    Reading reading{reach};
    for (const Expr& operand : operands) read(operand, reach, true, reading);
  }

  void read(const Expr& expr, const Reach& reach, bool follows_selects, Reading& reading) {
    if (!expr) return;
    const auto [seen, is_new] = reading.guard_of.try_emplace(expr.address(), reach.guard);
    if (!is_new) {
      if (seen->second.same_as(reach.guard) || seen->second.same_as(reading.outermost.guard)) return;
      // A node under two guards is searched once more under neither, which keeps the search linear.
      seen->second = reading.outermost.guard;
      return read_node(expr, {reading.outermost.guard, false}, false, reading);
    }
    read_node(expr, reach, follows_selects, reading);
  }

  void read_node(const Expr& expr, const Reach& reach, bool follows_selects, Reading& reading) {
    with_stack_room([&] {
      if (const auto* select = expr.as<Select>(); select && follows_selects && select->is_lazy &&
                                                  select->condition.type().is_scalar() &&
                                                  expr.effect() != Effect::none) {
        read(select->condition, reach, true, reading);
        read(select->then, narrowed(reach, select->condition), true, reading);
        read(select->otherwise, narrowed(reach, negation(select->condition)), true, reading);
      } else if (const AddressOf* element = atomic_target(expr)) {
        for (const Expr& index : element->indices) read(index, reach, follows_selects, reading);
        for (const Expr& value : std::span(expr.as<Call>()->operands).subspan(1))
          read(value, reach, follows_selects, reading);
        for (const bool is_write : {false, true}) {
          record_storage(element->buffer->data, is_write, reach);
          found.back().is_atomic = true;
        }
      } else {
        const Reach inside{reach.guard, reach.is_certain && !may_skip_operands(expr)};
        for_each_operand(expr, [&](const Expr& operand) { read(operand, inside, follows_selects, reading); });
      }
    });
    if (const auto* load = expr.as<Load>()) {
      record(load->buffer, load->indices, false, {reach.guard, reach.is_certain && !load->mask});
    }
    const auto* address = expr.as<AddressOf>();
    if (const Var pointer = address ? address->buffer->data : Var::from(expr); pointer && pointer.type().is_handle()) {
      record_storage(pointer, false, reach);
      record_storage(pointer, true, reach);
    }
  }

  void record_storage(Var storage, bool is_write, const Reach& reach) {
    while (matches_.contains(storage)) storage = matches_[storage]->source.buffer->data;
    add({.storage = storage, .is_write = is_write, .loops = loops_}, {reach.guard, false});
  }

  void record(Buffer buffer, std::vector<Expr> indices, bool is_write, const Reach& reach) {
    std::vector<LoopRange> loops = loops_;
    if (const auto* ramp = indices.empty() ? nullptr : indices.back().as<Ramp>()) {
      const Var lane("lane", ramp->base.type());
      loops.push_back({lane, constant(lane.type(), ramp->lanes)});
      analyzer_.bind_range(lane, loops.back().extent);
      indices.back() = ramp->base + lane * ramp->stride;
    }
    while (matches_.contains(buffer->data)) {
      const Match& alias = *matches_[buffer->data];
      if (alias.buffer != buffer) return record_storage(buffer->data, is_write, reach);
      indices = source_indices(alias, indices);
      buffer = alias.source.buffer;
    }
    for (Expr& index : indices) index = index.type().is_scalar() ? definitions_.pure(index) : Expr();
    add({.storage = buffer->data, .buffer = buffer, .indices = indices, .is_write = is_write, .loops = loops}, reach);
  }

  void add(Access access, const Reach& reach) {
    access.guard = reach.guard;
    access.is_certain = reach.is_certain;
    access.path = path_;
    if (const auto owner = owners_.find(access.storage); owner != owners_.end()) access.owner = owner->second;
    found.push_back(std::move(access));
  }

  Analyzer& analyzer_;
  Definitions definitions_;
  std::vector<const Stmt*> path_;
  std::vector<LoopRange> loops_;
  VarMap<size_t> owners_;
  VarMap<const Match*> matches_;
};

}  // namespace

bool Access::is_inside(const Stmt& stmt) const {
  return std::ranges::any_of(path, [&](const Stmt* step) { return step->same_as(stmt); });
}

VarSet Access::loop_variables(size_t first) const {
  VarSet vars;
  for (size_t i = first; i < loops.size(); ++i) vars.insert(loops[i].var);
  return vars;
}

std::vector<Access> accesses_in(const Stmt& root, Analyzer& analyzer) {
  Collector collector(analyzer);
  collector.visit(root, {});
  return std::move(collector.found);
}

size_t common_loop_count(const Access& a, const Access& b) {
  const auto same = [](const LoopRange& x, const LoopRange& y) { return x.var == y.var; };
  return std::ranges::mismatch(a.loops, b.loops, same).in1 - a.loops.begin();
}

AccessList all_of(const std::vector<Access>& accesses) {
  AccessList list;
  for (const Access& access : accesses) list.push_back(&access);
  return list;
}

VarMap<AccessList> by_storage(const std::vector<Access>& accesses) {
  VarMap<AccessList> lists;
  for (const Access& access : accesses) lists[access.storage].push_back(&access);
  return lists;
}

std::vector<Expr> source_indices(const Match& match, const std::vector<Expr>& indices) {
  const std::vector<Range>& ranges = match.source.ranges;
  if (ranges.size() < indices.size()) {
    throw ProgramError(match.buffer.site(), "`{}` has more axes than the region of `{}` that it matches", match.buffer,
                       match.source.buffer);
  }
  const size_t dropped = ranges.size() - indices.size();
  std::vector<Expr> result;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const Expr& start = ranges[axis].min;
    const Expr& index = axis < dropped ? start : indices[axis - dropped];
    if (const auto* ramp = index.as<Ramp>()) {
      const Expr base = start + ramp->base;
      result.emplace_back(Ramp{base, cast(base.type(), ramp->stride), ramp->lanes});
    } else {
      result.push_back(axis < dropped ? start : start + index);
    }
  }
  return result;
}

}  // namespace treadle
