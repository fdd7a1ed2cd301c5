// Compiled programs on the disk, shared by any number of processes with no lock.
//
// An entry is one file, which appears whole by a rename and has a checksum. Its name is a hash of its key, and it holds
// the key in full. So whatever goes wrong is a miss.

#pragma once

#include <filesystem>

#include "runtime/function.h"

namespace treadle {

class Cache {
 public:
  /// Nothing if it is switched off, or has no place. Throws ArgumentError for a setting that makes no sense.
  static std::optional<Cache> from_environment();

  std::optional<runtime::Program> find(const std::string& key) const;
  /// Does nothing if the disk refuses.
  void keep(const std::string& key, const runtime::Program& program) const;

 private:
  Cache(std::filesystem::path folder, int64_t most_blocks) : folder_(std::move(folder)), most_blocks_(most_blocks) {}

  std::string path_of(const std::string& key) const;
  void make_room(int64_t blocks) const;
  /// Removes the entries that were used longest ago, until at most so many blocks are left. Returns how many are.
  int64_t trim(int64_t most_blocks) const;

  std::filesystem::path folder_;
  int64_t most_blocks_;
};

}  // namespace treadle
