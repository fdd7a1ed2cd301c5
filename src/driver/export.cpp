#include "driver/export.h"

#include <filesystem>

#include "driver/c_header.h"
#include "runtime/stored/files.h"
#include "runtime/stored/format.h"
#include "support/error.h"

namespace treadle {
namespace {

/// A symbolic link stays one.
std::string through_links(const std::string& path) {
  std::error_code unknown;
  const std::string real = std::filesystem::is_symlink(path, unknown) ? std::filesystem::canonical(path, unknown) : "";
  return real.empty() ? path : real;
}

/// The user named only the library, so a file in its header's place may be one of their own.
void require_replaceable(const std::string& header) {
  if (std::error_code unknown; !std::filesystem::exists(header, unknown)) return;
  const std::string old = runtime::stored::read_file(header);
  if (old.empty() || old.starts_with(kHeaderMark)) return;
  throw ArgumentError("the library's header would replace `{}`, which treadle did not write", header)
      .help("move that file, or give the library another name");
}

}  // namespace

void export_library(const runtime::Module& module, const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) throw ArgumentError("a library needs the name of a file");
  require_replaceable(path + ".h");
  const std::string header = c_header(module, std::filesystem::path(path).stem().string());
  runtime::stored::replace_file(through_links(path), runtime::stored::write_library(module));
  runtime::stored::replace_file(through_links(path + ".h"), header);
}

}  // namespace treadle
