// What the GLSL emitter and the Vulkan runtime agree on.

#pragma once

#include <algorithm>

#include "runtime/kernel.h"
#include "support/data_type.h"

namespace treadle::runtime::vulkan {

/// The specialisation constants, by their ids. A shader declares those that it needs.
enum class Constant : uint8_t { block_x, block_y, block_z, shared_bytes, first_message };

/// Its bindings are its buffers in order, then the block of arguments if that is not pushed, then the log if it has
/// messages.
struct Shader {
  /// Each has 4 or 8 bytes in the block of arguments. A buffer's say at which of its elements the tensor starts. The
  /// block's other bytes are zero.
  struct Parameter {
    std::string name;
    DataType type;
    bool is_buffer;
    int offset;
  };

  /// The format of a `printf`, or the text of an assertion.
  struct Message {
    std::string text;
    std::vector<DataType> values;
  };

  std::string name;
  std::vector<uint32_t> code;
  std::vector<Parameter> parameters;
  int argument_bytes = 0;
  int64_t static_shared_bytes = 0;
  std::vector<Message> messages;

  /// Every device takes 128 bytes of push constants.
  bool pushes_arguments() const { return argument_bytes <= 128; }
  int buffer_count() const { return static_cast<int>(std::ranges::count(parameters, true, &Parameter::is_buffer)); }
  int log_binding() const { return buffer_count() + (pushes_arguments() ? 0 : 1); }
  int binding_count() const { return log_binding() + (messages.empty() ? 0 : 1); }
};

/// It gets its pipelines at its first launches, so this needs no driver.
std::shared_ptr<const Kernel> make_kernel(Shader shader);

}  // namespace treadle::runtime::vulkan
