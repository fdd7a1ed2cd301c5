// What surrounds the contents of each file of ours, and is the same in every version.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace treadle::runtime::stored {

/// 64-bit FNV-1a. It finds accidents, and is no defence against forgery.
uint64_t checksum(std::string_view bytes);

struct FileKind {
  std::string_view magic;  ///< eight bytes
  std::string_view name;
};

struct Contents {
  uint32_t version;
  std::string_view bytes;
};

std::string seal(const FileKind& kind, const Contents& contents);

/// Throws ArgumentError about `subject` unless the file is whole, of this kind, and of no version after `newest`.
Contents unseal(const FileKind& kind, std::string_view file, uint32_t newest, std::string_view subject);

}  // namespace treadle::runtime::stored
