// The few types and functions that generated CUDA C defines for itself. NVIDIA's headers would double the time to
// compile, and are not there without the toolkit.

#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace treadle::cuda {

/// The names that helpers may take, separated by spaces.
inline constexpr std::string_view kHelperNames =
    "half bfloat16 as_half as_bfloat16 to_half to_bfloat16 to_float minimum maximum sigmoid one_plus_tanh magnitude "
    "dynamic_shared "
    "e4m3 e5m2 as_e4m3 as_e5m2 atomicAdd atomicCAS shared_address in_peer grid_sync TensorMap clock64";

inline constexpr std::string_view kCopyPrefix = "tvm_builtin_copy_";
inline constexpr std::string_view kInstructionPrefix = "ptx_";
inline constexpr std::string_view kTensorMapPrefix = "tensor_map_";

/// "f16", "s32".
std::string ptx_type(DataType type);

/// Collects the definitions that a source needs. Each method defines a helper, and returns its name.
class Helpers {
 public:
  explicit Helpers(int compute_capability) : compute_capability_(compute_capability) {}

  /// The C type of a scalar. Only the narrow floats need a definition.
  std::string type(DataType scalar);

  std::string from_bits(DataType narrow);
  std::string to_float(DataType narrow);
  /// Needs sm_89.
  std::string e4m3_to_half();
  /// Rounds a float32, an int32 or a uint32.
  std::string to_narrow(DataType narrow, DataType from);
  /// The operator +, - or *.
  void narrow_operator(BinaryOp op, DataType narrow);
  /// The same on both halves of a word.
  std::string pair_operator(BinaryOp op, DataType narrow);
  /// `a & mask ^ flipped`
  std::string mask_and_flip();

  /// `min` or `max` of floats: NaN if either is.
  std::string extreme(BinaryOp op, DataType real);
  std::string sigmoid(DataType real);
  std::string one_plus_tanh();
  /// `abs` of an int32 or int64, defined for the smallest one too.
  std::string magnitude(DataType whole);
  std::string dynamic_shared(int alignment);

  /// These two add overloads for the types that CUDA has none for.
  std::string atomic_add(DataType scalar);
  std::string atomic_cas(DataType whole);
  /// Moves one `word` between any two pointers.
  std::string copy(int bytes, std::string_view word);

  std::string shared_address();
  std::string in_peer();
  std::string grid_sync();
  std::string tensor_map_type();

  /// These two do nothing the second time.
  void define(std::string definition);
  void define_function(std::string_view signature, std::string_view body);
  /// Defines a user's own CUDA C.
  void paste(const std::string& source);

  /// The definitions, each after those that it uses.
  std::string text() const;

 private:
  /// A function that is one PTX instruction on its parameters `a` and `b`.
  void define_instruction(std::string_view name, std::string_view opcode, DataType result,
                          const std::vector<DataType>& operands);

  int compute_capability_;
  std::vector<std::string> definitions_;
  int dynamic_shared_alignment_ = 0;
};

}  // namespace treadle::cuda
