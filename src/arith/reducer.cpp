#include "arith/reducer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// Beyond these, trying each way to pair terms with outputs would take too long.
constexpr size_t kMostCandidates = 8;
constexpr size_t kMostOutputs = 4;
constexpr int kTrials = 16;

/// Of `op`, if it is associative and commutative. Otherwise nothing.
Expr identity_of(BinaryOp op, DataType type) {
  const double infinity = std::numeric_limits<double>::infinity();
  const bool has_infinity = type.is_float() && type.kind != TypeKind::finite_float;
  switch (op) {
    case BinaryOp::add: return type.is_float() ? float_constant(type, -0.0) : constant(type, 0);  // -0 + -0 is -0
    case BinaryOp::bit_or:
    case BinaryOp::bit_xor:
    case BinaryOp::logical_or: return constant(type, 0);
    case BinaryOp::mul:
    case BinaryOp::logical_and: return constant(type, 1);
    case BinaryOp::bit_and: return constant(type, -1);
    case BinaryOp::min:
      return has_infinity ? float_constant(type, infinity) : broadcast(max_value(type.element()), type.lanes);
    case BinaryOp::max:
      return has_infinity ? float_constant(type, -infinity) : broadcast(min_value(type.element()), type.lanes);
    default: return {};
  }
}

/// `value` is `total` under a chain of one operator, as in `(total + a) + b`. Gives the rest of the chain.
Expr term_of_chain(const Expr& value, BinaryOp op, const Var& total) {
  const auto* node = value.as<Binary>();
  if (!node || node->op != op) return {};
  const bool is_on_left = uses(node->a, total);
  const Expr& inner = is_on_left ? node->a : node->b;
  const Expr& term = is_on_left ? node->b : node->a;
  if (uses(term, total)) return {};
  if (inner.same_as(total)) return term;
  const Expr earlier = with_stack_room([&] { return term_of_chain(inner, op, total); });
  return earlier ? Binary{op, earlier, term} : Expr();
}

/// Finds a plain operator for each output.
bool match_operators(Accumulation& found, const std::vector<Expr>& values) {
  Accumulation result = found;
  const VarSet totals(found.combine.left.begin(), found.combine.left.end());
  for (size_t i = 0; i < values.size(); ++i) {
    const Var& total = found.combine.left[i];
    const auto* node = values[i].as<Binary>();
    const Expr identity = node ? identity_of(node->op, total.type()) : Expr();
    const Expr term = identity ? term_of_chain(values[i], node->op, total) : Expr();
    if (!term || uses_any(term, totals)) return false;
    result.terms.push_back(term);
    result.identities.push_back(identity);
    result.combine.results.emplace_back(Binary{node->op, total, found.combine.right[i]});
  }
  found = std::move(result);
  return true;
}

/// The largest parts of `values` that use no total.
std::vector<Expr> candidate_terms(const std::vector<Expr>& values, const VarSet& totals) {
  std::vector<Expr> candidates;
  std::unordered_set<const void*> uses_total;
  const auto add = [&](const Expr& part) {
    const auto is_same = [&](const Expr& known) { return identical(known, part); };
    if (!uses_total.contains(part.address()) && std::ranges::none_of(candidates, is_same)) candidates.push_back(part);
  };
  for (const Expr& value : values) {
    walk(value, [&](const Expr& part) {
      bool found = totals.contains(Var::from(part));
      for_each_operand(part, [&](const Expr& operand) { found |= uses_total.contains(operand.address()); });
      if (!found) return;
      uses_total.insert(part.address());
      for_each_operand(part, add);
    });
    add(value);
  }
  return candidates;
}

/// Evaluates an expression of constants. Nothing if that cannot be done here.
std::optional<double> evaluate(const Expr& expr) {
  const Expr result = rewrite(expr, [](const Expr& part) -> std::optional<Expr> {
    const auto* node = part.as<Call>();
    const auto* operand = node && node->operands.size() == 1 ? node->operands[0].as<FloatImm>() : nullptr;
    const std::string name = operand ? to_string(node->intrinsic) : "";
    using Function = double (*)(double);
    static const std::map<std::string, Function> kInexact = {
        {"exp", std::exp}, {"exp2", std::exp2}, {"log", std::log}, {"log2", std::log2}, {"log1p", std::log1p}};
    const auto function = kInexact.find(name);
    return function == kInexact.end() ? refold(part) : float_constant(node->type, function->second(operand->value));
  });
  if (const auto* number = result.as<FloatImm>()) return number->value;
  if (const auto* number = result.as<IntImm>()) return static_cast<double>(number->value);
  return std::nullopt;
}

/// Factors that bring small numbers to the size of each constant in the combiner, where it may change its ways.
std::set<int64_t> trial_scales(const Combiner& combine) {
  std::set<int64_t> scales{1};
  const auto add = [&](double constant, double largest) {
    if (std::abs(constant) < largest) scales.insert(static_cast<int64_t>(std::abs(constant) / 8) + 1);
  };
  for (const Expr& result : combine.results) {
    walk(
        result, [&](const IntImm& number) { add(static_cast<double>(number.value), 1e15); },
        [&](const FloatImm& number) { add(number.value, std::min(1e15, largest_finite(number.type) / 8)); });
  }
  return scales;
}

/// The block declares that order does not matter, but says nothing of grouping, nor which term goes with which output.
/// So this tries a combiner on a few numbers, which are distinct since a tie may go either way.
bool is_associative_and_commutative(const Combiner& combine, int64_t scale) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a compile must be repeatable
  const auto agree = [](const Expr& a, const Expr& b) {
    const std::optional<double> x = evaluate(a);
    const std::optional<double> y = evaluate(b);
    const double tolerance = !a.type().is_float() ? 0 : a.type().bits == 16 ? 0.05 : 1e-4;
    return x && y && std::abs(*x - *y) <= tolerance * (std::abs(*x) + 1);
  };
  for (int trial = 0; trial < kTrials; ++trial) {
    std::array<std::vector<Expr>, 3> tuples;
    for (const Var& var : combine.left) {
      std::array<int64_t, 7> numbers = {-9, -2, 1, 3, 4, 7, 10};
      std::ranges::shuffle(numbers, random);
      for (size_t i = 0; i < 3; ++i)
        tuples[i].push_back(constant(var.type(), var.type().is_bool() ? numbers[i] & 1 : numbers[i] * scale));
    }
    const auto& [x, y, z] = tuples;
    if (!std::ranges::equal(combine(x, y), combine(y, x), agree)) return false;
    if (!std::ranges::equal(combine(combine(x, y), z), combine(x, combine(y, z)), agree)) return false;
  }
  return true;
}

/// Tries each way to give a term to the outputs that have none yet.
bool choose_terms(Accumulation& found, const std::vector<Expr>& values, const std::vector<Expr>& candidates) {
  Combiner& combine = found.combine;
  std::vector<Expr>& chosen = found.terms;
  if (chosen.size() < values.size()) {
    for (const Expr& candidate : candidates) {
      if (candidate.type() != values[chosen.size()].type()) continue;
      chosen.push_back(candidate);
      if (choose_terms(found, values, candidates)) return true;
      chosen.pop_back();
    }
    return false;
  }
  struct TermNamer : Rewriter {
    const Accumulation* found = nullptr;
    Expr rewrite(const Expr& expr) override {
      const auto term = std::ranges::find_if(found->terms, [&](const Expr& each) { return identical(each, expr); });
      return term == found->terms.end() ? rewrite_children(expr)
                                        : Expr(found->combine.right[term - found->terms.begin()]);
    }
  } namer;
  namer.found = &found;
  combine.results = namer(values);
  return std::ranges::all_of(trial_scales(combine),
                             [&](int64_t scale) { return is_associative_and_commutative(combine, scale); });
}

class Recogniser {
 public:
  explicit Recogniser(const Block& block) : block_(block) {}

  Recognition recognise() {
    if (!block_.matches.empty() || !block_.allocations.empty() || !collect(block_.body, true) || stores_.empty()) {
      return {.obstacle = "its body is more than one store to each output"};
    }
    VarSet steps;
    for (const Iterator& iterator : block_.iterators) {
      if (iterator.kind == IterKind::reduce) steps.insert(iterator.var);
    }
    for (const Store& store : stores_) {
      const auto moves = [&](const Expr& index) { return uses_any(index, steps) || touches_output(index); };
      if (std::ranges::any_of(store.indices, moves)) {
        return {.obstacle = fmt::format("the element of `{}` that it updates changes from step to step", store.buffer)};
      }
      found_.outputs.push_back({store.buffer, store.indices});
      found_.combine.left.emplace_back("x", store.value.type());
      found_.combine.right.emplace_back("y", store.value.type());
    }
    std::vector<Expr> values;
    for (const Store& store : stores_) values.push_back(with_totals_named(store.value));
    const auto is_impure = [&](const Expr& value) { return value.effect() == Effect::writes || touches_output(value); };
    if (std::ranges::any_of(values, is_impure) || is_impure(found_.condition)) {
      return {.obstacle = "it has effects, or reads its output other than as the total so far"};
    }
    if (match_operators(found_, values)) return {found_};
    const std::vector<Expr> candidates =
        candidate_terms(values, {found_.combine.left.begin(), found_.combine.left.end()});
    if (candidates.size() <= kMostCandidates && values.size() <= kMostOutputs &&
        choose_terms(found_, values, candidates)) {
      return {found_};
    }
    return {.obstacle = "its update is not an associative and commutative function of the total and one term"};
  }

 private:
  /// Gathers the stores, with each value as it is before any of them is made.
  bool collect(const Stmt& stmt, bool is_whole_body) {
    return with_stack_room([&] {
      return match(
          stmt,
          [&](const Seq& seq) {
            return std::ranges::all_of(seq.body, [&](const Stmt& each) { return collect(each, false); });
          },
          [&](const Let& let) {
            lets_[let.var] = value_of(let.value);
            return collect(let.body, is_whole_body);
          },
          [&](const Allocate& allocate) {  // a variable of a script
            variables_.insert(allocate.buffer);
            return is_constant(element_count(allocate.buffer->shape), 1) && collect(allocate.body, is_whole_body);
          },
          [&](const If& branch) {
            found_.condition = both(found_.condition, value_of(branch.condition));
            return is_whole_body && !branch.otherwise && collect(branch.then, true);
          },
          [&](const Store& store) {
            Store plain{store.buffer, {}, value_of(store.value)};
            for (const Expr& index : store.indices) plain.indices.push_back(value_of(index));
            const bool is_repeat = stored_.contains(store.buffer);
            stored_[store.buffer] = plain;
            if (variables_.contains(store.buffer)) return true;
            stores_.push_back(plain);
            return !is_repeat && !store.mask && is_readable_;
          },
          [](const auto&) { return false; });
    });
  }

  Expr value_of(const Expr& expr) {
    const Expr forwarded = rewrite(expr, [&](const Load& load) -> std::optional<Expr> {
      const auto earlier = stored_.find(load.buffer);
      if (earlier == stored_.end()) return std::nullopt;
      is_readable_ &= identical(earlier->second.indices, load.indices);
      return earlier->second.value;
    });
    return substitute(forwarded, lets_);
  }

  bool touches_output(const Expr& expr) const {
    const VarSet read = storage_use(expr).read;
    return std::ranges::any_of(stored_, [&](const auto& entry) { return read.contains(entry.first->data); });
  }

  Expr with_totals_named(const Expr& value) const {
    return rewrite(value, [&](const Load& load) -> std::optional<Expr> {
      for (size_t i = 0; i < stores_.size(); ++i) {
        if (load.buffer == stores_[i].buffer && identical(load.indices, stores_[i].indices))
          return found_.combine.left[i];
      }
      return std::nullopt;
    });
  }

  const Block& block_;
  Accumulation found_;
  std::vector<Store> stores_;
  BufferMap<Store> stored_;
  BufferSet variables_;
  VarMap<Expr> lets_;
  bool is_readable_ = true;
};

}  // namespace

std::vector<Expr> Combiner::operator()(const std::vector<Expr>& x, const std::vector<Expr>& y) const {
  VarMap<Expr> values;
  for (size_t i = 0; i < left.size(); ++i) {
    values[left[i]] = x[i];
    values[right[i]] = y[i];
  }
  return substitute(results, values);
}

bool Combiner::is_idempotent_at(const std::vector<Expr>& x) const {
  return std::ranges::equal((*this)(x, x), x, [](const Expr& twice, const Expr& once) {
    const std::optional<double> value = evaluate(twice);
    return value && value == evaluate(once);
  });
}

Recognition recognise_accumulation(const Block& block) { return Recogniser(block).recognise(); }

Stmt assign_together(const std::vector<Load>& elements, const std::vector<Expr>& values) {
  if (elements.size() == 1) return Store{elements[0].buffer, elements[0].indices, values[0]};
  std::vector<Var> names;
  std::vector<Stmt> stores;
  for (const Load& element : elements) {
    names.emplace_back("v_" + element.buffer->name, values[names.size()].type());
    stores.emplace_back(Store{element.buffer, element.indices, names.back()});
  }
  Stmt result = sequence(stores);
  for (size_t i = names.size(); i-- > 0;) result = Let{names[i], values[i], result};
  return result;
}

}  // namespace treadle
