// Global storage is declared once for each type in which it is accessed. Other storage has one type of cell, and
// accesses of other types are put together from those, or taken out of them.
//
//   a = A[ramp(4*t, 1, 4)]                    a = A_x4[(A_start + 4*t) >> 2]
//   S[ramp(4*t, 1, 4)] = bytes        =>      S[t] = bytes as uint32
//   b = S[i]                                  b = int8(S[i >> 2] >> ((i & 3) * 8))

#include "codegen/vulkan/pointers.h"

#include <algorithm>
#include <bit>

#include "ir/bits.h"
#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/lane_bits.h"
#include "ir/traverse.h"

namespace treadle::vulkan {
namespace {

constexpr int kWordBytes = 4;
constexpr int kVectorBytes = 16;

/// The type in which a value is kept in memory.
DataType stored_type(DataType type) {
  if (type.is_vector()) return register_type(type);
  return type.bits < 32 && !type.is_integer() ? uint_type(type.bits) : type;
}

Expr to_stored(const Expr& value) {
  const DataType type = value.type();
  if (type.is_vector()) return to_registers(value);
  return type.is_bool() ? cast(stored_type(type), value) : reinterpret(stored_type(type), value);
}

Expr from_stored(const Expr& stored, DataType type) {
  if (type.is_vector()) return from_registers(stored, type);
  return type.is_bool() ? cast(type, stored) : reinterpret(type, stored);
}

/// A position in units of `from` bytes, in units of `to`.
Expr rescaled(const Expr& position, int from, int to) {
  const int shift = std::countr_zero<unsigned>(from) - std::countr_zero<unsigned>(to);
  return shift < 0 ? position >> -shift : position << shift;
}

/// A sum as what varies, and a constant that is not negative.
std::pair<Expr, int64_t> split_sum(const Expr& sum) {
  const auto* node = sum.as<Binary>();
  if (!node || node->op != BinaryOp::add) return {sum, 0};
  if (const int64_t number = as_int(node->b).value_or(0); number > 0) return {node->a, number};
  return {sum, 0};
}

Expr as_index(const Expr& index) {
  const Expr first = extract_lane(index, 0);
  const auto* widening = first.as<Cast>();
  return widening && widening->value.type() == kInt32 ? widening->value : cast(kInt32, first);
}

struct Access {
  enum Kind : uint8_t { load, store, atomic };
  Kind kind;
  DataType type;
};

/// The copies as the loads and stores that they are.
Access copy_access(const Call& copy, Access::Kind kind) {
  return {kind, register_type(uint_type(8).with_lanes(copied_bytes(copy.intrinsic)))};
}

const AddressOf& address_operand(const Call& call, size_t position) {
  const auto* address = call.operands[position].as<AddressOf>();
  if (!address) throw ProgramError("GLSL has no pointers, so `{}` needs the address of an element", call.intrinsic);
  return *address;
}

VarMap<std::vector<Access>> accesses_by_storage(const Stmt& root) {
  VarMap<std::vector<Access>> accesses;
  walk(
      root,
      [&](const Expr& expr) {
        if (const auto* load = expr.as<Load>()) accesses[load->buffer->data].push_back({Access::load, expr.type()});
        if (const auto* place = atomic_target(expr))
          accesses[place->buffer->data].push_back({Access::atomic, expr.type()});
        const auto* copy = expr.as<Call>();
        if (!copy || copied_bytes(copy->intrinsic) == 0) return;
        accesses[address_operand(*copy, 0).buffer->data].push_back(copy_access(*copy, Access::store));
        accesses[address_operand(*copy, 1).buffer->data].push_back(copy_access(*copy, Access::load));
      },
      [&](const Store& store) { accesses[store.buffer->data].push_back({Access::store, store.value.type()}); });
  return accesses;
}

class PointerRemover : public Rewriter {
 public:
  PointerRemover(const Function& kernel, const Target& target)
      : target_(target), accesses_(accesses_by_storage(kernel.body)) {}

  Function remove(Function kernel) {
    for (const auto& [var, buffer] : kernel.parameters) {
      if (buffer) storage_[var] = {buffer, Var(buffer->name + "_start")};
    }
    Launch launch = *kernel.body.as<Launch>();
    launch.body = (*this)(launch.body);
    for (const Parameter& parameter : std::exchange(kernel.parameters, {})) {
      if (!parameter.buffer) {
        kernel.parameters.push_back(parameter);
        continue;
      }
      Storage& storage = storage_.at(parameter.var);
      if (storage.windows.empty()) window(storage, kUInt32);
      kernel.parameters.insert(kernel.parameters.end(), {storage.windows.front(), storage.start});
      for (size_t i = storage.windows.size(); i-- > 1;) launch.body = View{storage.windows[i], launch.body};
    }
    kernel.body = launch;
    return kernel;
  }

 private:
  struct Storage {
    Buffer original;
    Var start;  // of a parameter
    std::vector<Buffer> windows;
  };

  /// Where an access is: `skipped` cells past `position`, which counts units of `unit` bytes, in `cells`.
  struct Place {
    Buffer cells;
    Expr position;
    int unit;
    int64_t skipped = 0;

    DataType cell() const { return cells->type; }
    std::vector<Expr> index(int further = 0) const {
      return {rescaled(position, unit, cell().bytes()) + (skipped + further)};
    }
    /// How many bits into its cell a narrower access starts.
    Expr shift() const { return cast(cell(), (position & (cell().bytes() / unit - 1)) * (8 * unit)); }
  };

  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) return read(locate(load->buffer, load->indices, expr.type()), expr.type());
    const AddressOf* const address = atomic_target(expr);
    if (!address) return rewrite_children(expr);
    const Call& atomic = *expr.as<Call>();
    const Place place = locate(address->buffer, address->indices, atomic.type);
    if (place.cell().bytes() != atomic.type.bytes()) {
      throw ProgramError("GLSL has no atomics of two widths on one piece of storage, as `{}` needs", address->buffer);
    }
    std::vector<Expr> operands{AddressOf{place.cells, place.index()}};
    for (const Expr& value : std::span(atomic.operands).subspan(1))
      operands.push_back(as(place.cell(), (*this)(value)));
    return as(atomic.type, call(atomic.intrinsic, std::move(operands)));
  }

  Stmt rewrite(const Stmt& stmt) override {
    if (const auto* store = stmt.as<Store>()) {
      return write(locate(store->buffer, store->indices, store->value.type()), (*this)(store->value));
    }
    if (const auto* allocate = stmt.as<Allocate>()) {
      const Buffer& buffer = allocate->buffer;
      const Buffer cells = window(storage_[buffer->data] = {buffer}, cell_type(buffer));
      return Allocate{cells, (*this)(allocate->body)};
    }
    if (const auto* view = stmt.as<View>()) {
      const Buffer& buffer = view->buffer;
      if (buffer->peer) throw ProgramError("GLSL has no clusters");
      if (!buffer->offset) return (*this)(view->body);
      const Expr offset = as_index((*this)(buffer->offset));
      const Var name(buffer->name + "_offset");
      offsets_[buffer] = as_int(offset) ? offset : name;
      return Let{name, offset, (*this)(view->body)};
    }
    const auto* evaluate = stmt.as<Evaluate>();
    const auto* copy = evaluate ? evaluate->value.as<Call>() : nullptr;
    if (!copy || copied_bytes(copy->intrinsic) == 0) return rewrite_children(stmt);
    const DataType type = copy_access(*copy, Access::load).type;
    const AddressOf& to = address_operand(*copy, 0);
    const AddressOf& from = address_operand(*copy, 1);
    return write(locate(to.buffer, to.indices, type), read(locate(from.buffer, from.indices, type), type));
  }

  /// The widest cell that every store fills, as far as the device and the atomics allow.
  DataType cell_type(const Buffer& buffer) {
    const std::vector<Access>& accesses = accesses_[buffer->data];
    const auto all = [&](const auto& holds) { return std::ranges::all_of(accesses, holds); };
    const bool is_local = buffer->scope == Scope::local;
    if (is_local && all([&](const Access& access) { return access.type == buffer->type; })) return buffer->type;

    int bytes = 2 * kWordBytes;
    for (const auto& [kind, type] : accesses)
      bytes = std::min(bytes, kind == Access::store ? stored_type(type).element().bytes()
                                                    : std::max(type.element().bytes(), kWordBytes));
    const bool has_cells = bytes == 1 ? target_.has_int8 : target_.has_int16;
    if (is_local || !has_cells) bytes = std::max(bytes, kWordBytes);
    for (const auto& [kind, type] : accesses) bytes = std::max(bytes, kind == Access::atomic ? type.bytes() : 0);

    const DataType first = stored_type(accesses.empty() ? buffer->type : accesses.front().type).element();
    const bool is_uniform = all([&](const Access& access) { return stored_type(access.type).element() == first; });
    return is_uniform && first.bytes() == bytes ? first : uint_type(8 * bytes);
  }

  static Buffer window(Storage& storage, DataType cell) {
    const auto known = std::ranges::find(storage.windows, cell, [](const Buffer& each) { return each->type; });
    if (known != storage.windows.end()) return *known;
    BufferInfo info = *storage.original;
    if (!storage.windows.empty()) info.name += fmt::format("_{}", cell);
    const std::optional<int64_t> count = as_int(info.shape[0]);
    if (count) {
      // NVIDIA's driver loses the last element of a local array that ends within the stride of its indices.
      const int64_t bytes = *count * info.type.bytes();
      const bool is_padded = info.scope == Scope::local && bytes > kVectorBytes;
      info.shape = {tiles_of(int64(is_padded ? bytes + (-bytes & (kVectorBytes - 1)) : bytes), cell.bytes())};
    }
    info.type = cell;
    return storage.windows.emplace_back(std::move(info));
  }

  Place locate(const Buffer& buffer, const std::vector<Expr>& indices, DataType type) {
    Storage& storage = storage_.at(buffer->data);
    const int unit = buffer->type.bytes();
    auto [position, distance] = split_sum(as_index((*this)(extract_lane(indices.front(), 0))));
    if (const auto offset = offsets_.find(buffer); offset != offsets_.end()) position = offset->second + position;
    if (storage.start) position = rescaled(storage.start, storage.original->type.bytes(), unit) + position;

    const DataType cell = stored_type(type);
    const bool has_cells = cell.bits == 8 ? target_.has_8bit_storage : cell.bits > 16 || target_.has_16bit_storage;
    const Buffer cells = storage.start ? window(storage, has_cells ? cell : kUInt32) : storage.windows.front();
    // Accesses that are whole cells apart then share their arithmetic.
    const int units = cells->type.bytes() / unit;
    if (units <= 1) return {cells, position + distance, unit};
    return {cells, position + distance % units, unit, distance / units};
  }

  static Expr read(const Place& place, DataType type) {
    const Expr first = Load{place.cells, place.index()};
    if (place.cell() == type) return first;
    const DataType stored = stored_type(type);
    if (place.cell() == stored) return from_stored(first, type);
    if (stored.bytes() < place.cell().bytes()) {
      const Expr bits = cast(uint_type(stored.bits), binary(BinaryOp::shift_right, first, place.shift()));
      return from_stored(reinterpret(stored, bits), type);
    }
    std::vector<Expr> cells{first};
    while (std::ssize(cells) < stored.bytes() / place.cell().bytes()) {
      cells.emplace_back(Load{place.cells, place.index(static_cast<int>(cells.size()))});
    }
    return from_stored(concatenate(regroup_bits(cells, stored.element())), type);
  }

  static Stmt write(Place place, const Expr& value) {
    if (place.cell() == value.type()) return Store{place.cells, place.index(), value};
    const Expr stored = to_stored(value);
    if (place.cell() == stored.type()) return Store{place.cells, place.index(), stored};

    // Both may read what is about to be written.
    const Var named("stored", stored.type());
    const Var position("position");
    const Expr start = std::exchange(place.position, position);
    const bool is_part = named.type().bytes() < place.cell().bytes();
    return Let{named, stored, Let{position, start, is_part ? write_part(place, named) : write_cells(place, named)}};
  }

  static Stmt write_cells(const Place& place, const Expr& stored) {
    std::vector<Expr> lanes(stored.type().lanes);
    for (int lane = 0; lane < std::ssize(lanes); ++lane) lanes[lane] = extract_lane(stored, lane);
    std::vector<Stmt> stores;
    for (const Expr& cell : regroup_bits(lanes, place.cell())) {
      stores.emplace_back(Store{place.cells, place.index(static_cast<int>(stores.size())), cell});
    }
    return sequence(stores);
  }

  /// Other threads may be writing the rest of the cell, or the same value to this part, which no step may then undo.
  static Stmt write_part(const Place& place, const Expr& stored) {
    const DataType bits = uint_type(stored.type().bits);
    const auto placed = [&](const Expr& part) {
      return binary(BinaryOp::shift_left, cast(place.cell(), part), place.shift());
    };
    const Expr kept = call(Intrinsic::bitwise_not, {placed(max_value(bits))});
    const Expr added = placed(reinterpret(bits, stored));
    if (place.cells->scope == Scope::local) {
      return Store{place.cells, place.index(),
                   binary(BinaryOp::bit_and, Load{place.cells, place.index()}, kept) | added};
    }
    const auto update = [&](std::string function, const Expr& operand) -> Stmt {
      const Expr address = AddressOf{place.cells, place.index()};
      return Evaluate{Call{kVoid, Intrinsic::call_extern, {StringImm{std::move(function)}, address, operand}}};
    };
    return sequence({update("atomicAnd", kept | added), update("atomicOr", added)});
  }

  const Target& target_;
  VarMap<std::vector<Access>> accesses_;
  VarMap<Storage> storage_;
  BufferMap<Expr> offsets_;  // of the views that have one
};

}  // namespace

Function remove_pointers(const Function& kernel, const Target& target) {
  return PointerRemover(kernel, target).remove(kernel);
}

}  // namespace treadle::vulkan
