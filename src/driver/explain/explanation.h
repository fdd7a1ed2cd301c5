// How a function was compiled, as data and as text.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace treadle {

struct Explanation {
  /// A number, or a formula in sizes that were not given.
  using Amount = std::variant<int64_t, std::string>;
  using Notes = std::vector<std::pair<std::string, std::string>>;

  /// On a CPU it has only a name.
  struct Kernel {
    std::string name;
    std::vector<std::string> conditions;  ///< the host's branches and loops around its launch
    std::vector<Amount> grid;
    std::vector<Amount> block;
    std::vector<int64_t> cluster;
    Amount shared_bytes = 0;
    std::optional<int64_t> registers;
    std::optional<int64_t> local_bytes;
  };

  /// Neighbouring stages that one rule took together, or one kernel that was written by hand.
  struct Group {
    std::vector<std::string> stages;  ///< the buffers that they write
    std::string site;
    std::string rule;
    Notes facts;
    Notes declined;  ///< each rule that was tried before, and its reason
    Amount bytes_read = 0;
    Amount bytes_written = 0;
    std::optional<Amount> operations;  ///< nothing: that depends on the data
    bool is_exact = true;              ///< if not, there are at most so many operations
    std::vector<Kernel> kernels;
  };

  std::string function;
  std::string target;
  std::vector<std::string> assumptions;
  std::vector<std::pair<std::string, Amount>> workspaces;  ///< in bytes
  std::vector<Group> groups;
};

std::string to_string(const Explanation& explanation);

}  // namespace treadle
