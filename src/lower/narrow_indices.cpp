// Computes int64 arithmetic in int32 where it fits: everything inside a GPU kernel, and vectors on a CPU.
//
//   tx = thread_id([int64(256)])                 tx = thread_id([256])
//   B[int64(n) * row + tx] = 0           =>      B[n * row + tx] = 0         requiring  n * rows + 255 < 2**31
//
// A narrowed node is written as a cast of its int32 form, so its parent sees that it may be narrowed in turn.

#include "lower/narrow_indices.h"

#include "arith/scoped_rewriter.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/interface.h"

namespace treadle {
namespace {

/// The int32 form of an int64 expression that has one, or nothing.
Expr narrow_form(const Expr& expr) {
  if (expr.type().element() != kInt64) return {};
  const DataType narrow = kInt32.with_lanes(expr.type().lanes);
  if (const auto value = as_int(unbroadcast(expr)))
    return wrap_to(kInt32, *value) == *value ? constant(narrow, *value) : Expr();
  const auto* conversion = expr.as<Cast>();
  if (!conversion || conversion->value.type().is_float() || !Bounds::of(conversion->value.type()).fits(kInt32))
    return {};
  return cast(narrow, conversion->value);
}

Expr narrowest(const Expr& expr) {
  const Expr narrow = narrow_form(expr);
  return narrow ? narrow : expr;
}

/// A field of a uint32 that has been widened, taken out in 32 bits. Nothing for any other operation.
Expr field_of_word(const Binary& operation) {
  const auto* word = operation.a.as<Cast>();
  const std::optional<int64_t> number = as_int(operation.b);
  if (!word || word->value.type() != kUInt32 || word->type != kInt64 || !number || *number < 1) return {};
  const bool fits = operation.op == BinaryOp::shift_right ? *number < kUInt32.bits
                                                          : operation.op == BinaryOp::bit_and && *number <= INT32_MAX;
  return fits ? cast(kInt64, cast(kInt32, binary(operation.op, word->value, constant(kUInt32, *number)))) : Expr();
}

class Narrower : public ScopedRewriter {
 public:
  Narrower(const Function& function, const Target& target, bool expects_small_sizes)
      : ScopedRewriter(function),
        is_gpu_(target.is_gpu()),
        expects_small_sizes_(expects_small_sizes),
        layout_(layout_variables(function)),
        inputs_(layout_),
        at_entry_(function, Arithmetic::values) {
    for (const Parameter& parameter : function.parameters) inputs_.insert(parameter.var);
  }

  Expr requirement() {
    Expr all;
    for (const Expr& magnitude : magnitudes_) all = both(all, le(magnitude, max_value(kInt32)));
    return all;
  }

 private:
  Stmt transform(const Stmt& stmt) override {
    return match(
        stmt,
        [&](For loop) -> Stmt {
          loop.extent = define(loop.var, loop.extent);
          loop.body = (*this)(loop.body);
          return loop;
        },
        [&](Let let) -> Stmt {
          const bool is_fixed = is_gpu_ && !is_in_launch_ && fix(let);
          const Var original = let.var;
          let.value = define(let.var, let.value);
          if (is_fixed) bound_.erase(original);
          let.body = (*this)(let.body);
          return let;
        },
        [&](const Store& store) -> Stmt {
          return Store{replacement(store.buffer),
                       {index(store.indices[0])},
                       (*this)(store.value),
                       (*this)(store.mask),
                       store.mode};
        },
        [&](const Launch& launch) { return narrow_launch(launch, stmt); },
        [&](const auto&) { return rewrite_children(stmt); });
  }

  /// Records a variable of the host's that follows from the sizes. Indices are then bounded in terms of it, which
  /// keeps a count of rounds tied to the count of blocks that it was divided by.
  bool fix(const Let& let) {
    if (let.var.type() != kInt64 || let.value.effect() != Effect::none) return false;
    const Expr value = substitute(let.value, fixed_);
    VarMap<runtime::Slot> sizes;
    for (const Var& size : layout_) sizes[size] = {};
    const std::optional<runtime::Formula> formula = to_formula(value, sizes);  // the requirement will repeat it
    if (!formula || formula->tokens.size() > kLongestFixed) return false;
    fixed_[let.var] = value;
    return true;
  }

  /// The host's int64 variables are narrowed once, on the host.
  Stmt narrow_launch(Launch launch, const Stmt& stmt) {
    std::vector<std::pair<Var, Var>> arguments;
    for (const Var& var : variables_in(stmt)) {
      const bool is_outside = inputs_.contains(var) || fixed_.contains(var) || bound_.contains(var);
      if (is_outside && var.type() == kInt64 && is_small(var)) arguments.emplace_back(var, Var(var.name(), kInt32));
    }
    for (const auto& [wide, narrow] : arguments) replace(wide, cast(kInt64, narrow));
    is_in_launch_ = true;
    for (ThreadIndex& index : launch.indices) index.extent = define(index.var, index.extent);
    launch.body = (*this)(launch.body);
    is_in_launch_ = false;
    Stmt result = launch;
    for (const auto& [wide, narrow] : arguments) {
      replace(wide, wide);
      result = Let{narrow, cast(kInt32, wide), result};
    }
    return result;
  }

  /// Rewrites the extent or value that defines `var`, and narrows the variable with it.
  Expr define(Var& var, const Expr& original) {
    bound_.insert(var);
    const Expr value = (*this)(original);
    const Expr narrow = narrow_form(value);
    if (!narrow || !narrows(var.type())) return value;
    const SiteScope here(var.site());
    const Var narrow_var(var.name(), narrow.type());
    replace(var, cast(var.type(), narrow_var));
    var = narrow_var;
    return narrow;
  }

  Expr index(const Expr& original) {
    if (is_gpu_ || !original.as<Ramp>()) return is_gpu_ ? narrowest((*this)(original)) : (*this)(original);
    return rewrite_children(original);  // its base is an address, and those are 64 bits wide
  }

  bool narrows(DataType type) const { return is_gpu_ ? is_in_launch_ : type.is_vector(); }

  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) {
      return Load{replacement(load->buffer), {index(load->indices[0])}, (*this)(load->mask)};
    }
    if (const auto* address = expr.as<AddressOf>()) {
      return AddressOf{replacement(address->buffer), {index(address->indices[0])}};
    }
    const Expr wide = rewrite_children(expr);
    if (!narrows(expr.type())) return wide;
    if (const auto* conversion = wide.as<Cast>()) return cast(conversion->type, narrowest(conversion->value));
    if (Expr field = wide.as<Binary>() ? field_of_word(*wide.as<Binary>()) : Expr()) return field;
    const auto* operation = expr.as<Binary>();
    if (!operation && !expr.as<Select>() && !expr.as<Ramp>() && !expr.as<Broadcast>() && !expr.as<Shuffle>())
      return wide;
    const bool gives_number = expr.type().element() == kInt64;
    if (!gives_number && !(operation && operation->a.type().element() == kInt64)) return wide;

    std::vector<Expr> operands;
    for_each_operand(expr, [&](const Expr& operand) { operands.push_back(narrow_operand(operand)); });
    if (!std::ranges::all_of(operands, &Expr::operator bool) || (gives_number && !is_small(expr))) return wide;
    if (operation && is_shift(operation->op) && analyzer().bounds(operation->b).max >= kInt32.bits) return wide;
    if (operation && is_division(operation->op) && analyzer().bounds(operation->b).min < 0) return wide;  // MIN % -1
    size_t position = 0;
    return cast(expr.type(), map_operands(wide, [&](const Expr&) { return operands[position++]; }));
  }

  Expr narrow_operand(const Expr& original) {
    const Expr value = (*this)(original);
    if (value.type().is_bool()) return value;
    if (Expr narrow = narrow_form(value)) return narrow;
    return !is_gpu_ && value.type().is_scalar() && is_small(original) ? cast(kInt32, value) : Expr();
  }

  bool is_small(const Expr& expr) {
    const Bounds range = analyzer().bounds(expr);
    if (range.fits(kInt32)) return true;
    if (!expects_small_sizes_) return false;
    if (expr.as<Ramp>()) return is_small(extract_lane(expr, 0)) && is_small(extract_lane(expr, expr.type().lanes - 1));
    if (expr.as<Broadcast>()) return is_small(unbroadcast(expr));
    const std::optional<Interval> interval = analyzer().interval_over(expr, bound_);
    if (!interval) return false;
    std::vector<Expr> ends;
    if (range.max > Bounds::of(kInt32).max) ends.push_back(cast(kInt64, interval->max));
    if (range.min < Bounds::of(kInt32).min) ends.push_back(analyzer().simplify(-cast(kInt64, interval->min)));
    for (Expr& end : ends) end = substitute(end, fixed_);
    if (!std::ranges::all_of(ends, [&](const Expr& end) { return may_be_small(end); })) return false;
    for (const Expr& end : ends) require_small(end);
    return true;
  }

  /// Whether a small enough tensor makes `magnitude` fit. It does not if that is a hash, or depends on a seed.
  bool may_be_small(const Expr& magnitude) const {
    Analyzer with_small_sizes;
    for (const Var& var : variables_in(magnitude)) {
      if (layout_.contains(var)) with_small_sizes.bind_range(var, int64(kSmallSize));
    }
    return with_small_sizes.bounds(magnitude).fits(kInt32);
  }

  void require_small(const Expr& magnitude) {
    const auto covers = [&](const Expr& a, const Expr& b) { return at_entry_.bounds(a - b).min >= 0; };
    if (std::ranges::any_of(magnitudes_, [&](const Expr& known) { return covers(known, magnitude); })) return;
    std::erase_if(magnitudes_, [&](const Expr& known) { return covers(magnitude, known); });
    magnitudes_.push_back(magnitude);
  }

  static constexpr int64_t kSmallSize = 8;
  static constexpr size_t kLongestFixed = 100;

  bool is_gpu_;
  bool expects_small_sizes_;
  bool is_in_launch_ = false;
  VarSet layout_;                 // the symbolic sizes
  VarSet inputs_;                 // those and the scalar parameters
  VarMap<Expr> fixed_;            // in terms of the sizes
  VarSet bound_;                  // every other variable that the function binds, so far
  Analyzer at_entry_;             // knows nothing of any branch, since the requirement is tested before them all
  std::vector<Expr> magnitudes_;  // each must fit an int32
};

}  // namespace

Narrowed narrow_indices(const Function& function, const Target& target, bool expects_small_sizes) {
  Narrower narrower(function, target, expects_small_sizes);
  Function result = function;
  result.body = narrower(function.body);
  return {std::move(result), narrower.requirement()};
}

}  // namespace treadle
