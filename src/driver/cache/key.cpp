// A key has the function as it is after the user's rules, so those always run. It has every name, since names reach
// the generated source, and every place in the user's files, since those reach the messages of failed calls.
//
// Records are taken apart by structured bindings, so that one that gains a field stops this file from compiling.

#include "driver/cache/key.h"

#include <bit>
#include <unordered_map>

#include "driver/cache/build_identity.h"
#include "driver/gpus.h"
#include "ir/fields.h"
#include "ir/layout.h"
#include "runtime/stored/bytes.h"
#include "runtime/stored/format.h"
#include "support/stack.h"

namespace treadle {
namespace {

/// For a record with a base, which cannot be taken apart.
struct Anything {
  template <class T>
  operator T() const;
};
template <class Record, size_t... kMembers>
constexpr bool has_no_more_than(std::index_sequence<kMembers...>) {
  return !requires { Record{(static_cast<void>(kMembers), Anything())..., Anything()}; };
}

class KeyWriter : public runtime::stored::Writer<KeyWriter> {
 public:
  KeyWriter() = default;

  void write_record(const HasFields auto& node) { (*this)(std::remove_cvref_t<decltype(node)>::fields(node)); }
  void write_record(double number) { (*this)(std::bit_cast<int64_t>(number)); }
  void write_record(DataType type) { (*this)(type.kind, type.bits, type.lanes); }
  void write_record(const Attribute& attribute) { (*this)(attribute.value); }
  void write_record(const Parameter& parameter) { (*this)(parameter.var, parameter.buffer); }

  void write_record(const Site& site) {
    (*this)(site.line, site.column, site.end_column);
    // Not by address: whether two places share their file's record is chance.
    const auto [file, is_new] = files_.try_emplace(site ? site.file->path : "", files_.size());
    (*this)(file->second, is_new ? file->first : "");
  }

  void write_record(const Expr& expr) {
    if (is_first_sight(expr.address())) with_stack_room([&] { (*this)(expr.site(), expr.node()); });
  }

  void write_record(const Variable& variable) { (*this)(variable.name, variable.type); }

  void write_record(const Stmt& stmt) {
    if (is_first_sight(stmt.address())) with_stack_room([&] { (*this)(stmt.site(), stmt.node()); });
  }

  void write_record(const Buffer& buffer) {
    if (!is_first_sight(buffer ? &*buffer : nullptr)) return;
    const auto& [name, type, shape, scope, strides, offset, data, alignment, is_exclusive, producer, former_strides,
                 layout, peer] = *buffer;
    (*this)(buffer.site(), name, type, shape, scope, strides, offset, data, alignment, is_exclusive, former_strides,
            layout ? std::optional(*layout) : std::nullopt, peer);
  }

  void write_record(const Digit& digit) {
    const auto& [extent, stride, picks_thread] = digit;
    (*this)(extent, stride, picks_thread);
  }

  void write_record(const Layout& layout) {
    const auto& [digits, replicas, offset, first_thread, group, swizzle] = layout;
    const auto& [kept_bits, bits, distance] = swizzle;
    (*this)(digits, replicas, offset, first_thread, group, kept_bits, bits, distance);
  }

  void write_record(const Function& function) {
    const auto& [name, parameters, body, is_scheduled, attributes, site, is_hand_scheduled] = function;
    (*this)(name, parameters, body, is_scheduled, attributes, site, is_hand_scheduled);
  }

  void write_record(const Interface& interface) {
    const auto& [signature, slots, derived] = interface;
    (*this)(runtime::stored::write_signature(signature), slots, derived);
  }

  void write_record(const Assumptions& assumptions) {
    const auto& [is_aligned, has_small_sizes, multiples, is_out_of_place, rank] = assumptions;
    (*this)(is_aligned, has_small_sizes, multiples, is_out_of_place, rank);
  }

  void write_record(const GpuAbilities& gpu) {
    const auto& [processors, warp, threads, block, grid, shared, buffer_bytes, buffers, shuffles, f16, f64, i8, i16,
                 i64, storage8, storage16, atomic_i64, atomic_f32, atomic_f64] = gpu;
    (*this)(processors, warp, threads, block, grid, shared, buffer_bytes, buffers, shuffles, f16, f64, i8, i16, i64,
            storage8, storage16, atomic_i64, atomic_f32, atomic_f64);
  }

  void write_record(const Target& target) {
    static_assert(has_no_more_than<Target>(std::make_index_sequence<12>()));
    (*this)(static_cast<const GpuAbilities&>(target), target.kind, target.arch, target.vector_bytes, target.triple,
            target.features, target.vector_registers, target.first_cache_bytes, target.second_cache_bytes,
            target.last_cache_bytes, target.device_id, target.options);
  }

  void write_record(const CompileOptions& options) {
    const auto& [auto_schedule, rules, choices, verifies, observer, cuda_callbacks] = options;
    (*this)(auto_schedule, choices, verifies);
  }

 private:
  /// Writes the node's number, which counts from the first that was seen.
  bool is_first_sight(const void* node) {
    const auto [known, is_new] = nodes_.try_emplace(node, nodes_.size());
    (*this)(known->second);
    return is_new;
  }

  std::unordered_map<const void*, size_t> nodes_{{nullptr, 0}};
  std::unordered_map<std::string, size_t> files_;
};

}  // namespace

std::optional<std::string> cache_key(const Recipe& recipe, const Assumptions& assumptions) {
  // LLVM is linked into this same file.
  static const std::optional<std::string> ours = build_identity(reinterpret_cast<const void*>(&cache_key));
  const Target& target = recipe.target;
  const std::optional<std::string> others =
      target.is_gpu() ? gpu_back_end(target.kind).circumstances(target, recipe.options) : "";
  if (!ours || !others || recipe.options.observer) return std::nullopt;
  KeyWriter write;
  write(*ours, *others, target, recipe.options, recipe.needs_schedule, recipe.function, recipe.interface, assumptions);
  return write.take();
}

}  // namespace treadle
