#include "runtime/stored/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>

#include "support/error.h"

namespace treadle::runtime::stored {
namespace {

[[noreturn]] void refuse(std::string_view action, const std::string& path) {
  throw ArgumentError("cannot {} `{}`: {}", action, path, std::generic_category().message(errno));
}

void require_plain(const struct stat& facts, std::string_view action, const std::string& path) {
  if (!S_ISREG(facts.st_mode)) throw ArgumentError("cannot {} `{}`: it is not a plain file", action, path);
}

/// Returns whether all were written.
bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

OpenFile::OpenFile(const std::string& path, int flags)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string OpenFile::read() const {
  struct stat facts{};
  if (descriptor_ < 0 || fstat(descriptor_, &facts) != 0) refuse("read", path_);
  require_plain(facts, "read", path_);
  constexpr int64_t kMostBytes = int64_t{4} << 30;
  if (facts.st_size > kMostBytes) throw ArgumentError("cannot read `{}`: no file of treadle's is so large", path_);
  std::string bytes(facts.st_size, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::read(descriptor_, &bytes[done], bytes.size() - done);
    if (count < 0 && errno != EINTR) refuse("read", path_);
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
  }
  return bytes;
}

void OpenFile::write(std::string_view bytes) const {
  if (descriptor_ < 0 || !write_all(descriptor_, bytes)) refuse("write", path_);
}

std::string read_file(const std::string& path) { return OpenFile(path, O_RDONLY).read(); }

void replace_file(const std::string& path, std::string_view bytes) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists) require_plain(old, "write", path);
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string draft = fmt::format("{}.{:x}-{:x}.tmp", path, gettid(), now);
  const OpenFile file(draft, O_WRONLY | O_CREAT | O_EXCL);
  if (file.descriptor() < 0) refuse("write", path);
  if (exists && old.st_uid == geteuid()) fchmod(file.descriptor(), old.st_mode & ACCESSPERMS);
  if (write_all(file.descriptor(), bytes) && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int reason = errno;
  unlink(draft.c_str());
  errno = reason;
  refuse("write", path);
}

}  // namespace treadle::runtime::stored
