#include "driver/variants.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle {
namespace {

constexpr int kVectorBytes = 16;

/// The symbolic sizes that decide where the rows of a parameter start.
VarMap<int64_t> row_multiples(const Function& function) {
  VarMap<int64_t> multiples;
  for (const Parameter& parameter : function.parameters) {
    const Buffer& buffer = parameter.buffer;
    if (!buffer) continue;
    std::vector<Expr> pitches{buffer->offset};
    if (buffer.rank() > 1)
      pitches.push_back(buffer->strides.empty() ? buffer->shape.back() : buffer->strides[buffer.rank() - 2]);
    const int64_t lanes = kVectorBytes / buffer->type.element().bytes();
    for (const Expr& pitch : pitches) {
      if (const Var var = Var::from(pitch)) multiples[var] = std::max(multiples[var], lanes);
    }
  }
  for (const Parameter& parameter : function.parameters) multiples.erase(parameter.var);
  return multiples;
}

bool has_reduction(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Block& block) {
    found |= std::ranges::count(block.iterators, IterKind::reduce, &Iterator::kind) > 0;
  });
  return found;
}

/// Whether some call may be in place, and the tensors' addresses show which is.
bool can_tell_in_place(const Function& function, const Interface& interface) {
  const auto has_offset = [&](const std::pair<int, int>& pair) {
    return function.parameters[pair.first].buffer->offset || function.parameters[pair.second].buffer->offset;
  };
  return !interface.signature.in_place.empty() && std::ranges::none_of(interface.signature.in_place, has_offset);
}

class Specializer : public Rewriter {
 public:
  Specializer(const Function& function, const Assumptions& assumptions, Interface& interface)
      : assumptions_(assumptions) {
    for (const auto& [size, multiple] : assumptions.multiples) {
      const Var count(name_of_quotient(size, multiple), size.type());
      interface.derived[count] = floor_div(size, multiple);
      replace(size, count * multiple);
    }
    for (const Parameter& parameter : function.parameters) is_exclusive_[parameter.var] = true;
    if (assumptions.is_out_of_place) return;
    for (const auto& [first, second] : interface.signature.in_place) {
      is_exclusive_[function.parameters[first].var] = is_exclusive_[function.parameters[second].var] = false;
    }
  }

 private:
  Buffer redeclare(const Buffer& buffer) override {
    const auto parameter = is_exclusive_.find(buffer->data);
    BufferInfo info = *Rewriter::redeclare(buffer);
    if (parameter != is_exclusive_.end()) info.is_exclusive = parameter->second;
    // Lowering aligns every temporary, and the rules should know that too.
    if (parameter == is_exclusive_.end() || assumptions_.is_aligned)
      info.alignment = std::max(info.alignment, kVectorBytes);
    return Buffer(std::move(info));
  }

  const Assumptions& assumptions_;
  VarMap<bool> is_exclusive_;
};

}  // namespace

std::vector<Assumptions> assumptions_for(const Function& function, const Interface& interface, bool fuses_stages) {
  const bool is_symbolic = !layout_variables(function).empty();
  std::vector<Assumptions> all{{.is_aligned = true, .has_small_sizes = is_symbolic}, {}};
  const bool assumes_apart = fuses_stages && has_reduction(function) && can_tell_in_place(function, interface);
  if (assumes_apart) all.insert(all.begin(), {true, is_symbolic, {}, true});
  const VarMap<int64_t> multiples = row_multiples(function);
  if (!multiples.empty()) all.insert(all.begin(), {true, true, multiples, assumes_apart});
  for (int rank = 0; Assumptions & each : all) each.rank = rank++;
  return all;
}

std::string scope_of(const Assumptions& assumptions) {
  return assumptions.rank == 0 ? "" : fmt::format("variant{}.", assumptions.rank);
}

std::string name_of_quotient(const Var& size, int64_t multiple) {
  return fmt::format("{}_by_{}", size.name(), multiple);
}

std::optional<runtime::Formula> guard_of(const Assumptions& assumptions, const Function& function,
                                         const Interface& interface) {
  Expr addresses = int64(0);
  for (const Parameter& parameter : function.parameters) {
    if (parameter.buffer && assumptions.is_aligned) {
      addresses = binary(BinaryOp::bit_or, addresses, reinterpret(kInt64, parameter.var));
    }
  }
  Expr guard = eq(binary(BinaryOp::bit_and, addresses, kVectorBytes - 1), 0);
  for (const auto& [size, multiple] : assumptions.multiples) guard = both(guard, eq(floor_mod(size, multiple), 0));
  for (const auto& [first, second] : interface.signature.in_place) {
    const auto address = [&](int position) { return reinterpret(kInt64, function.parameters[position].var); };
    if (assumptions.is_out_of_place) guard = both(guard, ne(address(first), address(second)));
  }
  return is_true(guard) ? std::nullopt : to_formula(guard, interface.slots);
}

Function specialize(const Function& function, const Assumptions& assumptions, Interface& interface) {
  return Specializer(function, assumptions, interface)(function);
}

}  // namespace treadle
