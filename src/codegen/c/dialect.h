#pragma once

#include <optional>

#include "codegen/c/code.h"
#include "codegen/c/names.h"
#include "ir/function.h"
#include "support/function_ref.h"

namespace treadle::c {

/// A kernel's parameter, with the name that its body uses.
struct NamedParameter {
  Var var;
  Buffer buffer;  ///< nothing: a scalar
  std::string name;
  bool is_written = false;
};

/// A kernel's definition, up to its body.
struct Opening {
  std::string head;  ///< all that comes before the bracket: "kernel void add_kernel"
  std::vector<std::string> parameters;
  std::vector<std::string> statements;  ///< the body's first, without their semicolons
};

/// A declaration without its semicolon, and where the language wants it.
struct Declaration {
  enum Place : uint8_t { here, kernel_start, before_kernel };

  std::string text;
  Place place = here;
};

/// What sets one C-like language apart from the others. The defaults are C's. Operands come as text; a dialect may
/// `define` the helpers that its answers use. A statement whose text is empty is left out.
///
/// An integer of under 32 bits always has its right value, but C may have promoted it to `int`. A vector is of a type
/// that lower/pack_lanes.cpp leaves.
class Dialect {
 public:
  virtual ~Dialect() = default;

  /// For messages: "OpenCL C".
  virtual std::string_view language() const = 0;
  /// Reserves every name that the language predefines and a kernel may need.
  virtual void reserve_names(Names& names) const = 0;
  /// See `held_as` for vectors of narrow lanes.
  virtual std::string type_name(DataType type) = 0;

  // Values
  virtual Code literal(const IntImm& number);
  /// By default a narrow float, an infinity or a NaN is its bits, reinterpreted.
  virtual Code literal(const FloatImm& number);
  /// What follows the digits of a literal of 32 or 64 bits.
  virtual std::string_view suffix(DataType type) const;
  /// The language's own cast. To a narrow integer, it wraps.
  virtual Code cast(DataType to, const Code& value);
  /// These three are for scalars. `convert` and `operate` give nothing where C's own cast or operator is right.
  virtual std::optional<Code> convert(DataType to, DataType from, const Code& value);
  virtual Code reinterpret(DataType to, DataType from, const Code& value) = 0;
  virtual std::optional<Code> operate(BinaryOp op, DataType type, const Code& a, const Code& b);
  /// An instruction for what would be several operators, or nothing. `code` writes its operands.
  virtual std::optional<Code> in_one_step(const Binary& /*node*/, FunctionRef<Code(const Expr&)> /*code*/) {
    return {};
  }
  /// By default: math by C's names, copies through pointers, nothing for hints, and an error for the rest.
  virtual Code intrinsic(const Call& call, const std::vector<Code>& operands);
  /// Whether the emitter is to define this lanewise function of `type` itself, from those that are not lacking.
  virtual bool lacks(Intrinsic function, DataType type) const;
  virtual Code vector(DataType type, const std::vector<Code>& lanes);
  virtual Code lane(const Code& vector, int position);

  // Memory. `element` is the first one accessed, as `A[i]`.
  virtual Code load(const Load& load, const Code& element);
  virtual Code store(const Store& store, const Code& element, const Code& value);
  /// How an element is passed to an atomic, or to another function that takes its address.
  virtual Code address(const Code& element) { return prefix("&", element); }
  /// What qualifies a pointee in `scope`, with a space after it: "__global ".
  virtual std::string_view address_space(Scope scope) const;
  /// The type that a pointer is cast to, to reach memory that may have been declared with another.
  virtual std::string pointee_name(DataType type) { return type_name(type); }
  /// The same place in the shared memory of another block of the cluster.
  virtual Code in_peer(const Code& pointer, const Code& rank);

  // Statements and declarations
  /// Called before anything of the kernel's body. `names` gives out any further ones that it needs.
  virtual Opening begin_kernel(const std::string& name, const std::vector<NamedParameter>& parameters,
                               const Launch& launch, Names& names) = 0;
  virtual Declaration allocation(const Buffer& buffer, const std::string& name) = 0;
  /// `offset`, in the view's elements, may be absent.
  virtual Declaration view(const Buffer& buffer, bool is_written, const std::string& name, const Code& storage,
                           const std::optional<Code>& offset);
  /// An integer.
  virtual Code thread_index(ThreadAxis axis) = 0;
  /// The statements of an assertion that has failed. By default there are no assertions.
  virtual std::vector<Code> failure(const std::string& message);
  /// The line before a loop that is to be unrolled.
  virtual std::string_view unroll_hint() { return "#pragma unroll"; }
  virtual bool unrolls_unasked() const { return false; }
  /// The lines before and after statements that are to be optimised apart from those around them, if they can be.
  virtual std::optional<std::pair<std::string, std::string>> compiled_apart() { return std::nullopt; }
  /// What comes before the result type of a helper function, with a space after it.
  virtual std::string_view helper_qualifiers() const { return "static inline "; }

  /// These two do nothing the second time. `body` is statements, with two spaces after each line break.
  void define(std::string definition);
  void define_function(std::string_view signature, std::string_view body);
  /// Each after those that it uses.
  std::string definitions() const;

 protected:
  /// The type that stands for `type` in a language with no arithmetic on narrow floats and no vectors of narrow lanes:
  /// unsigned bits, or words of them. It is `type` itself otherwise.
  static DataType held_as(DataType type);

  /// A name for `type` through which clang allows access to memory of any other. It takes pointers to different scalar
  /// types, but for bytes, to lead to different places. The dialect must reserve the prefix `any_`.
  std::string aliasing_name(DataType type);
  std::string pointer_type(DataType pointee, Scope scope, bool is_written);
  /// `type name[count]`, for an allocation of constant size.
  std::string array(const Buffer& buffer, const std::string& name);

 private:
  std::vector<std::string> definitions_;
};

}  // namespace treadle::c
