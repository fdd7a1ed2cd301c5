#pragma once

#include <memory>
#include <string>

namespace treadle {

/// A user's source file. The text is kept because the file may change, or never have existed.
struct SourceFile {
  std::string path;
  std::string text;
};

/// A place in a user's program. Lines count from 1. Columns are UTF-8 byte offsets from 0, as in Python's `ast`;
/// `end_column` is 0 when the span is the rest of the line.
struct Site {
  std::shared_ptr<const SourceFile> file;
  int line = 0;
  int column = 0;
  int end_column = 0;

  explicit operator bool() const { return file != nullptr; }
};

/// "file:line:column", or "" for an unknown site.
std::string to_string(const Site& site);

/// The site's source line with a marker under it, or "" if the text is unknown.
std::string excerpt(const Site& site);

/// Where this thread is working. New IR nodes and errors are placed there unless they say otherwise.
const Site& current_site();

/// Makes `site` current until the scope ends. An unknown site leaves the current one in place.
class SiteScope {
 public:
  explicit SiteScope(const Site& site);
  explicit SiteScope(Site&&) = delete;  // the scope only borrows the site
  ~SiteScope();
  SiteScope(const SiteScope&) = delete;
  SiteScope& operator=(const SiteScope&) = delete;

 private:
  const Site* outer_;
};

}  // namespace treadle
