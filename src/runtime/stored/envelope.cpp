#include "runtime/stored/envelope.h"

#include <bit>

#include "support/error.h"

namespace treadle::runtime::stored {
namespace {

static_assert(std::endian::native == std::endian::little);

// The magic, the version, the contents' length, the contents, and the checksum of all those.
constexpr size_t kVersionAt = 8;
constexpr size_t kLengthAt = 12;
constexpr size_t kContentsAt = 20;
constexpr size_t kEnvelopeBytes = kContentsAt + sizeof(uint64_t);

template <class T>
void append(std::string& file, T number) {
  file.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

template <class T>
T number_at(std::string_view file, size_t offset) {
  T number{};
  file.copy(reinterpret_cast<char*>(&number), sizeof(number), offset);
  return number;
}

}  // namespace

uint64_t checksum(std::string_view bytes) {
  uint64_t sum = 0xcbf29ce484222325;
  for (const char byte : bytes) sum = (sum ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return sum;
}

std::string seal(const FileKind& kind, const Contents& contents) {
  std::string file(kind.magic);
  append(file, contents.version);
  append<uint64_t>(file, contents.bytes.size());
  file += contents.bytes;
  append(file, checksum(file));
  return file;
}

Contents unseal(const FileKind& kind, std::string_view file, uint32_t newest, std::string_view subject) {
  const auto damaged = [&](std::string_view how) {
    return ArgumentError("{} is damaged: {}", subject, how).help("copy or export it again");
  };
  if (!file.starts_with(kind.magic.substr(0, file.size()))) {
    throw ArgumentError("{} is not a {}", subject, kind.name).help("make one with `export_library`");
  }
  if (file.size() < kEnvelopeBytes || number_at<uint64_t>(file, kLengthAt) > file.size() - kEnvelopeBytes) {
    throw damaged(fmt::format("it is cut short, at {} bytes", file.size()));
  }
  const auto length = number_at<uint64_t>(file, kLengthAt);
  if (number_at<uint64_t>(file, kContentsAt + length) != checksum(file.substr(0, kContentsAt + length))) {
    throw damaged("its checksum is wrong");
  }
  if (length != file.size() - kEnvelopeBytes) throw damaged("other bytes follow its end");
  const auto version = number_at<uint32_t>(file, kVersionAt);
  if (version > newest) {
    throw ArgumentError("{} has format version {}, but this treadle reads only up to {}", subject, version, newest)
        .help("upgrade treadle, or its runtime library");
  }
  return {version, file.substr(kContentsAt, length)};
}

}  // namespace treadle::runtime::stored
