// What a call would do on the GPU, as data, so that an application can launch the generated source itself.

#pragma once

#include "runtime/function.h"

namespace treadle::runtime {

/// How a kernel of the source takes its arguments: buffers by index, and the scalars as one structure.
struct KernelInterface {
  struct Parameter {
    std::string name;
    DataType type;
    bool is_buffer = false;
    bool is_written = false;
    int place = 0;  ///< a buffer's index, or a scalar's byte offset
  };

  std::string name;
  std::vector<Parameter> parameters;  ///< in the order of a launch's arguments
  int scalars_index = 0;
  int scalars_bytes = 0;
  int64_t static_shared_bytes = 0;
};

struct SourceInterface {
  std::vector<KernelInterface> kernels;
  GpuProperties target;
};

/// It borrows from the function.
struct LaunchDescription {
  struct Workspace {
    std::string name;
    int64_t bytes = 0;
  };
  struct Memory {
    bool is_workspace = false;
    int number = 0;      ///< in `workspaces`, or among the call's arguments
    int64_t offset = 0;  ///< in bytes, from a tensor's first element
  };
  struct Launch {
    const KernelInterface* kernel;
    LaunchConfig config;
    std::vector<std::variant<Memory, uint64_t>> arguments;  ///< a scalar is as a slot holds it
  };

  std::string_view source;
  std::vector<Workspace> workspaces;
  std::vector<Launch> launches;  ///< each must see all that those before it wrote
};

/// Checks the arguments as a call does, but the tensors may be on any device, and their elements are not touched.
LaunchDescription describe_launches(const Function& function, std::span<const Argument> arguments);

}  // namespace treadle::runtime
