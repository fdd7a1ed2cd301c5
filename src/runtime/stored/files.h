// Whole files. A failure is an ArgumentError that gives the path and the system's reason.

#pragma once

#include <string>
#include <string_view>

namespace treadle::runtime::stored {

/// An open file's descriptor, or -1.
class OpenFile {
 public:
  /// Takes the flags of `open`. It never waits, even for a pipe.
  OpenFile(const std::string& path, int flags);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }
  std::string read() const;
  void write(std::string_view bytes) const;

 private:
  std::string path_;
  int descriptor_;
};

std::string read_file(const std::string& path);

/// A reader sees the old file or the new one, whatever becomes of this process. If that is killed, it may leave a file
/// whose name starts with the path's and ends in ".tmp".
void replace_file(const std::string& path, std::string_view bytes);

}  // namespace treadle::runtime::stored
