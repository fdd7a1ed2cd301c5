// Turns vector code into what a GPU thread has: scalar arithmetic, and wide loads and stores that are aligned.
//
//   B[ramp(4*t, 1, 4)] =                =>    a = A[ramp(4*t + 2, 1, 2)]
//       A[ramp(4*t + 2, 1, 4)] * 3            b = A[ramp(4*t + 4, 1, 2)]
//                                             B[ramp(4*t, 1, 4)] = shuffle(a[0] * 3, a[1] * 3, b[0] * 3, b[1] * 3)
//
// Each access is cut into the widest pieces whose lanes are adjacent, aligned and under one mask. Narrow lanes travel
// in 32-bit words (lane_bits.h). Afterwards nothing has a mask, and a vector is only loaded, named, chosen whole,
// reinterpreted, joined from scalars, taken apart or stored; but the target may compute on a pair of 16-bit floats.
// An asynchronous copy is cut where either of its ends needs it, and its pieces stay copies.
// Needs: flat buffers. Keeps: everything is read before any lane is written, and lanes are written in order.

#include <algorithm>
#include <bit>
#include <numeric>

#include "arith/analyzer.h"
#include "ir/hoist.h"
#include "ir/intrinsic.h"
#include "ir/lane_bits.h"
#include "ir/operators.h"
#include "ir/tensor_operand.h"
#include "lower/async_copy.h"
#include "lower/capabilities.h"
#include "lower/passes.h"
#include "support/stack.h"

namespace treadle {
namespace {

constexpr int kAllocationAlignment = 16;

/// Scalars that touch no memory, one for each lane of a value.
using Lanes = std::vector<Expr>;

/// One element of an access: `base + offset`, if `mask` holds.
struct Element {
  Expr base;
  int64_t offset = 0;
  Expr mask;
  int lane = 0;

  Expr index() const { return base + offset; }
  bool is_beside(const Element& other, int64_t distance) const {
    return other.offset == offset + distance && identical(base, other.base) && identical(mask, other.mask);
  }
};

/// Elements that one instruction moves.
using Piece = std::span<const Element>;

Expr index_of(Piece piece) {
  const Expr first = piece.front().index();
  return piece.size() == 1 ? first : Ramp{first, constant(first.type(), 1), static_cast<int>(piece.size())};
}

/// Takes the constant term off a sum in normal form, where it is the first or the last.
Element split_constant(const Expr& sum) {
  const auto small = [](const Expr& term) {
    const auto value = as_int(term);
    return value && term.type() == kInt64 && *value == static_cast<int32_t>(*value) ? value : std::nullopt;
  };
  if (const auto value = small(sum)) return {int64(0), *value};
  const auto* node = sum.as<Binary>();
  if (!node || (node->op != BinaryOp::add && node->op != BinaryOp::sub)) return {sum};
  if (const auto value = small(node->b)) return {node->a, node->op == BinaryOp::add ? *value : -*value};
  const Element left = with_stack_room([&] { return split_constant(node->a); });
  return left.offset == 0 ? Element{sum} : Element{binary(node->op, left.base, node->b), left.offset};
}

/// Brings together the elements that share a base, in the order of their addresses. Returns the number of bases.
size_t sort_by_address(std::vector<Element>& elements) {
  std::unordered_map<Expr, size_t, ByStructure, ByStructure> rank;
  for (const Element& element : elements) rank.try_emplace(element.base, rank.size());
  std::ranges::stable_sort(elements, {}, [&](const Element& each) { return std::pair(rank[each.base], each.offset); });
  return rank.size();
}

bool involves_lanes(const Expr& expr) {
  const auto* load = expr.as<Load>();
  bool found = expr.type().is_vector() || (load && load->mask);
  for_each_operand(expr, [&](const Expr& operand) { found |= operand.type().is_vector(); });
  return found;
}

class LanePacker : public Hoister {
 public:
  LanePacker(const Function& function, const Target& target)
      : analyzer_(function, Arithmetic::values),
        target_(target),
        has_async_copies_(has_intrinsic(target, Intrinsic::cp_async)) {
    for (const Parameter& parameter : function.parameters) {
      if (parameter.buffer) alignments_[parameter.var] = parameter.buffer->alignment;
    }
  }

 private:
  Expr rewrite(const Expr& expr) override {
    if (is_call_of(expr, Intrinsic::stack_make_array)) return expr;  // for the host; its vector only names a type
    if (involves_lanes(expr)) return lanes_of(expr).front();
    return once(expr, expr.effect() == Effect::none, [&] { return Lanes{rewrite_operands(expr)}; }).front();
  }

  Stmt rewrite_statement(const Stmt& stmt) override {
    if (const auto* store = stmt.as<Store>(); store && store->mode == StoreMode::asynchronous && has_async_copies_) {
      if (Stmt copies = pack_copy(*store)) return copies;
    }
    if (const auto* store = stmt.as<Store>(); store && (store->mask || store->value.type().is_vector())) {
      return pack(*store);
    }
    if (const auto* let = stmt.as<Let>(); let && let->var.type().is_vector()) {
      variables_[let->var] = name_lanes(let->var.name(), lanes_of(let->value));
      return (*this)(let->body);
    }
    if (const auto* branch = stmt.as<If>()) {
      const Expr condition = (*this)(branch->condition);
      const Stmt otherwise = (*this)(branch->otherwise);
      const auto assumption = analyzer_.assume(condition);
      return If{condition, (*this)(branch->then), otherwise};
    }
    // A local buffer is left unaligned, so that its accesses are scalars, which stay in registers.
    if (const auto* allocate = stmt.as<Allocate>(); allocate && allocate->buffer->scope != Scope::local) {
      alignments_[allocate->buffer->data] = std::max(allocate->buffer->alignment, kAllocationAlignment);
    }
    analyzer_.bind(stmt);
    return Hoister::rewrite_statement(stmt);
  }

  /// Gives the lanes of a let variables of their own. Indices that differ by a constant share one, and so stay
  /// adjacent.
  Lanes name_lanes(const std::string& name, Lanes lanes) {
    std::unordered_map<Expr, Expr, ByStructure, ByStructure> names;
    for (Expr& lane : lanes) {
      const Element parts = lane.type() == kInt64 ? split_constant(analyzer_.simplify(lane)) : Element{lane};
      if (parts.base.as<IntImm>() || parts.base.as<Variable>()) continue;
      Expr& var = names[parts.base];
      if (!var) {
        var = hoist(name, parts.base);
        analyzer_.bind_value(Var::from(var), parts.base);
      }
      lane = parts.offset == 0 ? var : var + parts.offset;
    }
    return lanes;
  }

  Lanes lanes_of(const Expr& expr) {
    if (!involves_lanes(expr)) return {read_ahead(expr)};
    const SiteScope here(expr.site());
    return once(expr, expr.effect() == Effect::none, [&] { return split(expr); });
  }

  /// A scalar that several lanes use, evaluated once and before any of them is written.
  Expr read_ahead(const Expr& scalar) {
    if (scalar.effect() == Effect::none) return rewrite_apart(scalar);
    const auto* load = scalar.as<Load>();
    const auto name = [&] {
      const Expr value = rewrite_apart(scalar);
      const Var var = hoist(load ? load->buffer->name + "_value" : "value", value);
      analyzer_.bind_value(var, value);  // a row that is looked up may still be aligned
      return Lanes{var};
    };
    // The key stands for the scalar's name, where the scalar itself is the key of its rewritten form.
    return once(Shuffle{{scalar}, {0}}, false, name).front();
  }

  Lanes split(const Expr& expr) {
    const int count = expr.type().lanes;
    return match(
        expr, [&](const Variable&) { return variables_.at(Var::from(expr)); },
        [&](const Load& load) { return unpack(load); }, [&](const Select& choice) { return split(choice); },
        [&](const Broadcast& node) { return Lanes(count, read_ahead(node.value)); },
        [&](const Reinterpret& node) { return regroup_bits(lanes_of(node.value), node.type.element()); },
        [&](const Ramp& ramp) {
          const Expr pure = Ramp{read_ahead(ramp.base), read_ahead(ramp.stride), count};
          return each_lane(count, [&](int lane) { return extract_lane(pure, lane); });
        },
        [&](const Shuffle& shuffle) {
          Lanes all;
          for (const Expr& part : shuffle.vectors) std::ranges::copy(lanes_of(part), std::back_inserter(all));
          return each_lane(count, [&](int lane) { return all[shuffle.lanes[lane]]; });
        },
        [&](const auto&) { return split_lanewise(expr); });
  }

  static Lanes each_lane(int count, FunctionRef<Expr(int)> make) {
    Lanes lanes(count);
    for (int lane = 0; lane < count; ++lane) lanes[lane] = make(lane);
    return lanes;
  }

  Lanes split_lanewise(const Expr& expr) {
    if (const auto* node = expr.as<Call>(); node && !info(node->intrinsic).is_lanewise()) {
      throw ProgramError("on a GPU, `{}` cannot take or return a vector", node->intrinsic).help("pass its lanes");
    }
    std::vector<Lanes> operands;
    for_each_operand(expr, [&](const Expr& operand) { operands.push_back(lanes_of(operand)); });
    if (const auto* node = expr.as<Binary>();
        node && node->op <= BinaryOp::mul && computes_in_pairs(target_, expr.type())) {
      return in_pairs(node->op, operands[0], operands[1]);
    }
    return each_lane(expr.type().lanes, [&](int lane) {
      Lanes scalars;
      for (const Lanes& operand : operands) scalars.push_back(operand[lane]);
      if (const auto* node = expr.as<Binary>()) return binary(node->op, scalars[0], scalars[1]);
      if (const auto* node = expr.as<Call>()) return call(node->intrinsic, scalars);
      return expr.as<Not>() ? negation(scalars[0]) : cast(expr.type().element(), scalars[0]);
    });
  }

  static Lanes in_pairs(BinaryOp op, const Lanes& a, const Lanes& b) {
    const DataType pair = a.front().type().with_lanes(2);
    const Lanes left = regroup_bits(a, kUInt32);
    const Lanes right = regroup_bits(b, kUInt32);
    const Lanes words = each_lane(static_cast<int>(left.size()), [&](int word) {
      return to_registers(Binary{op, from_registers(left[word], pair), from_registers(right[word], pair)});
    });
    return regroup_bits(words, pair.element());
  }

  Lanes split(const Select& choice) {
    Lanes conditions = lanes_of(choice.condition);
    const bool guards_sides = choice.is_lazy && conditions.size() == 1;
    const auto on = [&](bool outcome, FunctionRef<Lanes()> work) {
      if (!guards_sides) return work();
      Lanes lanes;
      on_side(conditions.front(), outcome, [&] { lanes = work(); });
      return lanes;
    };
    // A load that is made only when it is chosen gives zero otherwise, so a choice between it and zero says nothing.
    for (const bool outcome : {true, false}) {
      const auto* load = (outcome ? choice.then : choice.otherwise).as<Load>();
      const Expr& other = outcome ? choice.otherwise : choice.then;
      if (!load || !identical(other, constant(other.type(), 0))) continue;
      if (guards_sides || identical(load->mask, outcome ? choice.condition : negation(choice.condition))) {
        return on(outcome, [&] { return unpack(*load); });
      }
    }
    if (guards_sides) rewrite_shared_reads(choice);
    const Lanes then = on(true, [&] { return lanes_of(choice.then); });
    const Lanes otherwise = on(false, [&] { return lanes_of(choice.otherwise); });
    return each_lane(choice.then.type().lanes, [&](int lane) {
      return refold(Select{conditions[lane % conditions.size()], then[lane], otherwise[lane], choice.is_lazy});
    });
  }

  bool implies(const Expr& premise, const Expr& conclusion) {
    const auto assumption = analyzer_.assume(premise);
    return analyzer_.can_prove(conclusion);
  }

  /// The lanes of an access that may be on. Neighbours whose masks mean the same get the same one.
  std::vector<Element> elements_of(const Expr& index, const Expr& mask) {
    const Lanes indices = lanes_of(index);
    const Lanes masks = mask ? lanes_of(mask) : Lanes(indices.size(), boolean(true));
    std::vector<Element> elements;
    for (int lane = 0; lane < std::ssize(indices); ++lane) {
      Element element = split_constant(analyzer_.simplify(cast(kInt64, indices[lane])));
      element.lane = lane;
      element.mask = analyzer_.simplify(masks[lane]);
      if (is_false(element.mask)) continue;
      if (!elements.empty() && elements.back().offset + 1 == element.offset) {
        const Expr& last = elements.back().mask;
        if (identical(last, element.mask) || (implies(last, element.mask) && implies(element.mask, last))) {
          element.mask = last;
        }
      }
      elements.push_back(element);
    }
    return elements;
  }

  /// The most elements, a power of two, that an access from `first` on is aligned for.
  int64_t aligned_count(const Buffer& buffer, const Element& first) {
    const int64_t most = std::max(std::min(alignments_[buffer->data], target_.vector_bytes) / buffer->type.bytes(), 1);
    if (most == 1) return 1;
    const Expr position = buffer->offset ? first.index() + buffer->offset : first.index();
    return std::gcd(most, analyzer_.known_factor(position));
  }

  /// How many of the first of `elements` one instruction can move.
  size_t piece_size(const Buffer& buffer, Piece elements) {
    size_t count = 1;
    while (count < elements.size() && elements[count - 1].is_beside(elements[count], 1)) ++count;
    return count == 1 ? 1 : std::min<size_t>(std::bit_floor(count), aligned_count(buffer, elements.front()));
  }

  void for_each_piece(const Buffer& buffer, Piece rest, FunctionRef<void(Piece)> action) {
    while (!rest.empty()) {
      const size_t count = piece_size(buffer, rest);
      action(rest.first(count));
      rest = rest.subspan(count);
    }
  }

  Lanes unpack(const Load& load) {
    const Buffer& buffer = replacement(load.buffer);
    std::vector<Element> wanted = elements_of(load.indices.front(), load.mask);
    sort_by_address(wanted);
    std::vector<Element> distinct = wanted;
    const auto same = [](const Element& a, const Element& b) { return a.is_beside(b, 0); };
    distinct.erase(std::ranges::unique(distinct, same).begin(), distinct.end());

    Lanes result(load.indices.front().type().lanes, constant(buffer->type, 0));
    auto next = wanted.begin();
    for_each_piece(buffer, distinct, [&](Piece piece) {
      const Expr loaded = to_registers(Load{buffer, {index_of(piece)}});
      const Expr masked = if_then_else(piece.front().mask, loaded, constant(loaded.type(), 0));
      const Var words = hoist(buffer->name + (piece.size() == 1 ? "_value" : "_lanes"), masked);
      const Lanes parts = each_lane(words.type().lanes, [&](int word) { return extract_lane(words, word); });
      const Lanes values = regroup_bits(parts, buffer->type);
      for (size_t position = 0; position < piece.size(); ++position) {
        for (; next != wanted.end() && same(*next, piece[position]); ++next) result[next->lane] = values[position];
      }
    });
    return result;
  }

  Stmt pack(const Store& store) {
    const Buffer& buffer = replacement(store.buffer);
    const Lanes values = lanes_of(store.value);
    std::vector<Element> elements = elements_of(store.indices.front(), store.mask);
    // Elements with different bases may be the same, and then their order counts.
    if (std::vector<Element> sorted = elements; sort_by_address(sorted) == 1) elements = std::move(sorted);

    std::vector<Stmt> stores;
    for_each_piece(buffer, elements, [&](Piece piece) {
      const int count = static_cast<int>(piece.size());
      const DataType type = buffer->type.with_lanes(count);
      const Lanes lanes = each_lane(count, [&](int position) { return values[piece[position].lane]; });
      const Expr value = from_registers(concatenate(regroup_bits(lanes, register_type(type).element())), type);
      stores.push_back(guarded(piece.front().mask, Store{buffer, {index_of(piece)}, value, {}, store.mode}));
    });
    return sequence(stores);
  }

  /// The element that `load` reads for each of `written`. Its mask is false where the lane is zero instead.
  std::vector<Element> sources_of(const std::vector<Element>& written, const Load& load) {
    std::vector<Element> lanes = elements_of(load.indices.front(), {});
    for (Element& lane : lanes) lane.mask = boolean(false);
    for (const Element& read : elements_of(load.indices.front(), load.mask)) lanes[read.lane].mask = read.mask;
    std::vector<Element> sources;
    for (const Element& element : written) sources.push_back(lanes[element.lane]);
    return sources;
  }

  /// Nothing unless `store` is a copy, all of whose pieces are large enough to be asynchronous.
  Stmt pack_copy(const Store& store) {
    const std::optional<CopySource> source = copy_source(store);
    if (!source) return {};
    const Buffer& to = replacement(store.buffer);
    const Buffer& from = replacement(source->load.buffer);
    const std::vector<Element> written = elements_of(store.indices.front(), store.mask);
    std::vector<Element> read;
    Expr guard = read_ahead(source->guard);
    on_side(guard, true, [&] { read = sources_of(written, source->load); });

    std::vector<Stmt> copies;
    for (size_t done = 0; done < written.size();) {
      const Piece destination = Piece(written).subspan(done);
      const Piece origin = Piece(read).subspan(done);
      const size_t count = std::min(piece_size(to, destination), piece_size(from, origin));
      const Expr loaded = Load{from, {index_of(origin.first(count))}};
      if (loaded.type().bytes() < kLeastAsyncBytes) return {};
      const Expr value = if_then_else(both(guard, origin.front().mask), loaded, constant(loaded.type(), 0));
      copies.push_back(
          guarded(destination.front().mask, Store{to, {index_of(destination.first(count))}, value, {}, store.mode}));
      done += count;
    }
    return sequence(copies);
  }

  Analyzer analyzer_;
  const Target& target_;
  bool has_async_copies_;
  VarMap<int> alignments_;  ///< of each storage, in bytes
  VarMap<Lanes> variables_;
};

}  // namespace

Function pack_lanes(const Function& function, const Target& target) { return LanePacker(function, target)(function); }

}  // namespace treadle
