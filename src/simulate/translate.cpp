// From a kernel's IR to instructions. It follows the C-like emitters: the same values get names, a choice evaluates
// only one side, and a vector of narrow lanes is held as 32-bit words.

#include <algorithm>

#include "ir/intrinsic.h"
#include "ir/name_values.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "simulate/builder.h"
#include "support/stack.h"

namespace treadle::simulate {
namespace {

constexpr int64_t kAllocationAlignment = 16;

int64_t aligned_for(const Buffer& buffer, int64_t start) {
  const int64_t alignment = std::max<int64_t>(buffer->alignment, kAllocationAlignment);
  return (start + alignment - 1) / alignment * alignment;
}

uint64_t bits_of(const IntImm& number) {
  return static_cast<uint64_t>(wrap_to(uint_type(number.type.bits), number.value));
}

/// The intrinsic that C's `expf`, `__expf` or `exp` stands for.
std::optional<Intrinsic> math_function(std::string_view name, const Call& node) {
  if (name.starts_with("__")) name.remove_prefix(2);
  if (node.type == kFloat32 && name.ends_with('f') && name != "erf") name.remove_suffix(1);
  const std::optional<Intrinsic> found = find_intrinsic(name == "fabs" ? "abs" : name);
  const auto has_its_type = [&](const Expr& operand) { return operand.type() == node.type; };
  // C's `round` sends ties away from zero, and ours to even.
  const bool fits = found && found != Intrinsic::round && (node.type == kFloat32 || node.type == kFloat64) &&
                    (info(*found).typing == Typing::floats || found == Intrinsic::abs) &&
                    info(*found).operands + 1 == std::ssize(node.operands) &&
                    std::all_of(node.operands.begin() + 1, node.operands.end(), has_its_type);
  return fits ? found : std::nullopt;
}

class Translator final : Builder {
 public:
  Code translate(const Function& kernel) && {
    const auto* launch = kernel.body.as<Launch>();
    ensure(launch != nullptr, "a GPU kernel is one launch");
    const SiteScope here(kernel.site);
    code.kernel = kernel;
    std::ranges::copy(launch->cluster, code.cluster.begin());
    for (const ThreadIndex& index : launch->indices) code.thread_indices[preset(index.var)] = index.axis;
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
      if (!kernel.parameters[i].buffer) code.scalar_parameters[preset(kernel.parameters[i].var)] = i;
    }
    for (int64_t i = 0; i < std::ssize(kernel.parameters); ++i) {
      if (const Buffer& buffer = kernel.parameters[i].buffer) declare({.owner = buffer, .start = i});
    }
    run(name_values(launch->body));
    emit(op::Exit{});
    code.dynamic_shared_start = code.static_shared_bytes;
    for (Storage& storage : code.storages) {
      if (storage.owner->scope != Scope::shared_dynamic) continue;
      storage.start = code.dynamic_shared_start = aligned_for(storage.owner, code.dynamic_shared_start);
    }
    return std::move(code);
  }

 private:
  RegisterId preset(const Var& var) { return *(variables_[var] = {permanent()}).front(); }

  // Memory

  Word count(const Expr& number) { return number ? scalar(cast(kInt64, number)) : fixed(0); }

  void declare(const Storage& storage) {
    const Buffer& buffer = storage.owner;
    const auto number = static_cast<uint32_t>(code.storages.size());
    code.storages.push_back(storage);
    const Word bytes = count(cast(kInt64, buffer->shape[0]) * buffer->type.bytes());
    pointers_[buffer->data] = buffers_[buffer] = {buffer, number, fixed(0), count(buffer->shape[0]), fixed(0), bytes};
  }

  Pointer element(const Buffer& buffer, const std::vector<Expr>& indices) {
    Pointer pointer = buffers_.at(buffer);
    pointer.index = count(extract_lane(indices.front(), 0));
    return pointer;
  }

  Pointer pointer(const Expr& expr) override {
    if (const auto* address = expr.as<AddressOf>()) return element(address->buffer, address->indices);
    const auto known = pointers_.find(Var::from(expr));
    if (known == pointers_.end()) throw refusal(fmt::format("`{}`, a pointer into no known buffer", expr));
    return known->second;
  }

  // Expressions

  Value value(const Expr& expr) override {
    const SiteScope here(expr.site());
    if (expr.type().is_handle()) throw refusal(fmt::format("arithmetic on the address `{}`", expr));
    const auto lane_by_lane = [&](const auto& lane_at) {
      Value words;
      for (int lane = 0; lane < expr.type().lanes; ++lane) words.push_back(scalar(lane_at(lane)));
      return words;
    };
    const auto each_lane = [&](int lane) { return extract_lane(expr, lane); };
    return with_stack_room([&] {
      return match(
          expr, [&](const IntImm& number) { return Value{fixed(bits_of(number))}; },
          [&](const FloatImm& number) { return Value{fixed(float_to_bits(number.type, number.value))}; },
          [&](const Variable&) { return variables_.at(Var::from(expr)); },
          [&](const Reinterpret& node) { return value(node.value); },
          [&](const Not& node) { return value(Binary{BinaryOp::eq, node.value, boolean(false)}); },
          [&](const Select& node) { return choose(node.condition, node.then, node.otherwise); },
          [&](const Load& node) { return load(element(node.buffer, node.indices), expr.type()); },
          [&](const Binary& node) { return operate(node); }, [&](const Call& node) { return invoke(node); },
          [&](const Cast& node) {
            const DataType from = node.value.type();
            const uint8_t moved = from.is_float() || node.type.is_float() ? 0 : 1;
            if (from.is_scalar()) return Value{compute(cast_function(node.type, from), value(node.value), moved)};
            if (from.bits == 8 && node.type.bits == 8) return value(node.value);  // bools and their bytes
            return lane_by_lane([&](int lane) { return cast(node.type.element(), extract_lane(node.value, lane)); });
          },
          [&](const Shuffle& node) {
            Value all;
            for (const Expr& part : node.vectors) std::ranges::copy(value(part), std::back_inserter(all));
            Value picked;
            for (const int lane : node.lanes) picked.push_back(all.at(lane));
            return picked;
          },
          [&](const auto&) { return lane_by_lane(each_lane); });
    });
  }

  Value choose(const Expr& condition, const Expr& then, const Expr& otherwise) {
    const Word test = scalar(condition);
    Value result = temporaries_for(then.type());
    if (then.effect() == Effect::none && otherwise.effect() == Effect::none) {
      const Value first = value(then);
      const Value second = value(otherwise);
      for (size_t i = 0; i < result.size(); ++i) emit(op::Choose{*result[i], *test, *first[i], *second[i]});
    } else {
      fork(test, [&] { assign(result, value(then)); }, [&] { assign(result, value(otherwise)); });
    }
    return result;
  }

  Value operate(const Binary& node) {
    if (node.op == BinaryOp::logical_and) return choose(node.a, node.b, boolean(false));
    if (node.op == BinaryOp::logical_or) return choose(node.a, boolean(true), node.b);
    const DataType type = node.a.type();
    ensure(type.is_scalar() || type.bytes() == 4, "arithmetic on vectors has been split into lanes or pairs");
    if (type.is_handle()) throw refusal("a comparison of addresses");
    const Value operands{scalar(node.a), scalar(node.b)};
    const uint8_t moved = node.op == BinaryOp::bit_and || node.op == BinaryOp::bit_or ? 2 : is_shift(node.op) ? 1 : 0;
    const Word result = compute(binary_function(node.op, type), operands, moved);
    if (is_division(node.op) && !type.is_float() && as_int(node.b).value_or(0) == 0) {
      emit(op::CheckDivisor{*result, *operands[1]});
    }
    return {result};
  }

  Value invoke(const Call& node) {
    const std::span<const Expr> operands = node.operands;
    if (info(node.intrinsic).is_lanewise()) {
      return {compute(intrinsic_function(node.intrinsic, operands[0].type()), scalars(operands))};
    }
    if (info(node.intrinsic).typing == Typing::listed) return translate_instruction(*this, node);
    switch (node.intrinsic) {
      case Intrinsic::assume: require(operands[0], fmt::format("false assumption: `{}`", operands[0])); return {};
      case Intrinsic::print: print(operands); return {};
      case Intrinsic::cta_sync: emit(op::BlockBarrier{node.intrinsic}); return {};
      case Intrinsic::warp_sync: emit(op::Meeting{node.intrinsic, *fixed(kAllLanes)}); return {};
      case Intrinsic::thread_fence: emit(op::Fence{}); return {};
      case Intrinsic::active_lanes: {
        const Word result = temporary();
        emit(op::ActiveLanes{*result});
        return {result};
      }
      case Intrinsic::atomic_add:
      case Intrinsic::atomic_cas: return {atomic(node)};
      case Intrinsic::warp_shuffle:
      case Intrinsic::warp_shuffle_up:
      case Intrinsic::warp_shuffle_down:
      case Intrinsic::warp_shuffle_xor: return {shuffle(node)};
      case Intrinsic::copy_8b: copy(operands, uint_type(8)); return {};
      case Intrinsic::copy_16b: copy(operands, uint_type(16)); return {};
      case Intrinsic::copy_32b: copy(operands, kUInt32); return {};
      case Intrinsic::copy_64b: copy(operands, kUInt64); return {};
      case Intrinsic::copy_128b: copy(operands, kUInt64.with_lanes(2)); return {};
      case Intrinsic::call_extern:
      case Intrinsic::call_pure_extern: return {call_extern(node)};
      case Intrinsic::call_source: throw refusal(fmt::format("{}, a function of CUDA C", operands[0]));
      default: throw refusal(fmt::format("`{}`", node.intrinsic));
    }
  }

  Word call_extern(const Call& node) {
    const std::string& name = node.operands[0].as<StringImm>()->value;
    const std::optional<Intrinsic> function = math_function(name, node);
    if (!function) throw refusal(fmt::format("`{}`, a function of CUDA C", name));
    return compute(intrinsic_function(*function, node.type), scalars(std::span(node.operands).subspan(1)));
  }

  void require(const Expr& condition, std::string failure) {
    emit(op::Require{*scalar(condition), std::move(failure)});
  }

  void print(std::span<const Expr> operands) {
    op::Print instruction{operands[0].as<StringImm>()->value, {}};
    const Value words = scalars(operands.subspan(1));
    for (const Word& word : words) instruction.values.push_back(*word);
    emit(std::move(instruction));
  }

  void copy(std::span<const Expr> operands, DataType type) {
    const Pointer to = pointer(operands[0]);
    transfer(AccessKind::write, to, type, load(pointer(operands[1]), type));
  }

  Word atomic(const Call& node) {
    const Pointer at = pointer(node.operands[0]);
    const Value values = scalars(std::span(node.operands).subspan(1));
    const LaneFunction add =
        node.intrinsic == Intrinsic::atomic_add ? binary_function(BinaryOp::add, node.type) : nullptr;
    Word result = temporary();
    mark_written(at);
    emit(op::Atomic{at.place(), node.type.bytes(), add, *result, *values.back(), *values.front()});
    return result;
  }

  Word shuffle(const Call& node) {
    const Value words = scalars(node.operands);
    Word result = temporary();
    emit(op::Meeting{node.intrinsic, *words[0], *result, *words[1], *words[2], *words[3]});
    return result;
  }

  // Statements

  void run(const Stmt& stmt) {
    if (!stmt) return;
    const SiteScope here(stmt.site());
    with_stack_room([&] { match(stmt, [&](const auto& node) { run_node(node); }); });
  }

  void run_node(const Seq& seq) {
    for (const Stmt& stmt : seq.body) run(stmt);
  }

  void run_node(const Store& store) {
    const Value words = value(store.value);
    transfer(AccessKind::write, element(store.buffer, store.indices), store.value.type(), words);
  }

  void run_node(const Evaluate& evaluate) {
    if (evaluate.value.effect() == Effect::writes) value(evaluate.value);
  }

  void run_node(const Let& let) {
    if (let.var.type().is_handle()) {
      pointers_[let.var] = pointer(let.value);
    } else {
      variables_[let.var] = value(let.value);
    }
    run(let.body);
    variables_.erase(let.var);
    pointers_.erase(let.var);
  }

  void run_node(const If& branch) {
    fork(scalar(branch.condition), [&] { run(branch.then); }, [&] { run(branch.otherwise); });
  }

  void run_node(const For& loop) {
    const DataType type = loop.var.type();
    const Word extent = scalar(loop.extent);
    const Word counter = temporary();
    assign({counter}, {fixed(0)});
    variables_[loop.var] = {counter};
    const Position head = next();
    repeat(compute(binary_function(BinaryOp::lt, type), {counter, extent}), loop.body, [&] {
      compute(binary_function(BinaryOp::add, type), {counter, fixed(1)}, 0, counter);
      emit(op::Branch{0, head});
    });
    variables_.erase(loop.var);
  }

  void run_node(const While& loop) {
    const Position head = next();
    repeat(scalar(loop.condition), loop.body, [&] { emit(op::Repeat{head}); });
  }

  void repeat(const Word& condition, const Stmt& body, FunctionRef<void()> go_back) {
    Exits outer = std::exchange(exits_, {.breaks = {emit(op::Branch{*condition})}});
    run(body);
    for (const Position branch : exits_.continues) land(branch);
    go_back();
    for (const Position branch : exits_.breaks) land(branch);
    exits_ = std::move(outer);
  }

  void run_node(const Jump& jump) {
    if (jump.kind == JumpKind::finish) {
      emit(op::Exit{});
    } else {
      (jump.kind == JumpKind::break_loop ? exits_.breaks : exits_.continues).push_back(emit(op::Branch{}));
    }
  }

  void run_node(const Assert& assertion) { require(assertion.condition, "failed assertion: " + assertion.message); }

  void run_node(const Allocate& allocate) {
    const Buffer& buffer = allocate.buffer;
    Storage storage{.owner = buffer};
    const int64_t outer_local_bytes = local_bytes_;
    if (buffer->scope != Scope::shared_dynamic) {
      int64_t& used = buffer->scope == Scope::local ? local_bytes_ : code.static_shared_bytes;
      storage.start = aligned_for(buffer, used);
      storage.bytes = as_int(buffer->shape[0]).value_or(0) * buffer->type.bytes();
      used = storage.start + storage.bytes;
      code.local_bytes = std::max(code.local_bytes, local_bytes_);
    }
    if (buffer->scope == Scope::local) emit(op::Forget{static_cast<uint32_t>(code.storages.size())});
    declare(storage);
    run(allocate.body);
    local_bytes_ = outer_local_bytes;
  }

  void run_node(const View& view) {
    Pointer start = pointers_.at(view.buffer->data);
    start.buffer = view.buffer;
    start.extent = count(view.buffer->shape[0]);
    start.offset = count(view.buffer->offset);
    if (view.buffer->peer) start.peer = count(view.buffer->peer);
    buffers_[view.buffer] = std::move(start);
    run(view.body);
    buffers_.erase(view.buffer);
  }

  static void run_node(const Block& /*block*/) { broken("a kernel has no block"); }
  static void run_node(const Launch& /*launch*/) { broken("launches do not nest"); }

  /// The branches out of the innermost loop's body.
  struct Exits {
    std::vector<Position> breaks;
    std::vector<Position> continues;
  };

  VarMap<Value> variables_;
  VarMap<Pointer> pointers_;
  BufferMap<Pointer> buffers_;
  Exits exits_;
  int64_t local_bytes_ = 0;
};

}  // namespace

Code translate(const Function& kernel) { return Translator().translate(kernel); }

}  // namespace treadle::simulate
