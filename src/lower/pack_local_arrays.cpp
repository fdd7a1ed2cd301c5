// Keeps a local array of narrow elements as 32-bit words, if it is only ever moved in whole words. It would otherwise
// be taken apart and put together again, which not every driver sees through.
//
//   held: int8[16]                              held: uint32[4]
//   held[ramp(0, 1, 16)] = A[...]       =>      held[ramp(0, 1, 4)] = reinterpret(A[...])
//   S[...] = held[ramp(0, 1, 16)]               S[...] = reinterpret(held[ramp(0, 1, 4)])
//
// Needs: flat buffers, and vector statements.

#include "arith/analyzer.h"
#include "ir/lane_bits.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/passes.h"

namespace treadle {
namespace {

int elements_in_word(const Buffer& buffer) { return kUInt32.bytes() / buffer->type.bytes(); }

/// The array of words for each storage that can have one.
VarMap<Buffer> word_arrays(const Function& function) {
  VarMap<Buffer> arrays;
  walk(function.body, [&](const Allocate& allocate) {
    BufferInfo info = *allocate.buffer;
    if (info.scope != Scope::local || info.type.is_vector() || info.type.is_bool() || info.type.bits >= 32) return;
    info.shape = {tiles_of(info.shape[0], elements_in_word(allocate.buffer))};
    info.type = kUInt32;
    info.former_strides.clear();
    arrays[info.data] = Buffer(info);
  });
  if (arrays.empty()) return arrays;

  Analyzer analyzer(function, Arithmetic::values);
  analyzer.bind_all(function.body);
  const auto check = [&](const auto& access) {
    if (!arrays.contains(access.buffer->data)) return;
    const auto* run = access.indices[0].template as<Ramp>();
    const bool is_whole = run && !access.mask && is_constant(run->stride, 1) &&
                          run->lanes % elements_in_word(access.buffer) == 0 &&
                          analyzer.known_factor(run->base) % elements_in_word(access.buffer) == 0;
    if (!is_whole) arrays.erase(access.buffer->data);
  };
  walk(
      function.body, [&](const View& view) { arrays.erase(view.buffer->data); },
      [&](const AddressOf& address) { arrays.erase(address.buffer->data); });
  walk(function.body, [&](const Load& load) { check(load); }, [&](const Store& store) { check(store); });
  return arrays;
}

std::vector<Expr> word_indices(const Buffer& buffer, const std::vector<Expr>& indices) {
  const Ramp& run = *indices[0].as<Ramp>();
  const Expr first = floor_div(run.base, elements_in_word(buffer));
  const int count = run.lanes / elements_in_word(buffer);
  return {count == 1 ? first : Ramp{first, run.stride, count}};
}

}  // namespace

Function pack_local_arrays(const Function& function, const Target& /*target*/) {
  const VarMap<Buffer> arrays = word_arrays(function);
  if (arrays.empty()) return function;
  Function result = function;
  result.body = rewrite(
      function.body,
      [&](const Load& load) -> std::optional<Expr> {
        const auto words = arrays.find(load.buffer->data);
        if (words == arrays.end()) return std::nullopt;
        return from_registers(Load{words->second, word_indices(load.buffer, load.indices)},
                              load.buffer->type.with_lanes(load.indices[0].type().lanes));
      },
      [&](const Store& store) -> std::optional<Stmt> {
        const auto words = arrays.find(store.buffer->data);
        if (words == arrays.end()) return std::nullopt;
        return Store{words->second, word_indices(store.buffer, store.indices), to_registers(store.value)};
      },
      [&](const Allocate& allocate) -> std::optional<Stmt> {
        const auto words = arrays.find(allocate.buffer->data);
        if (words == arrays.end()) return std::nullopt;
        return Allocate{words->second, allocate.body};
      });
  return result;
}

}  // namespace treadle
