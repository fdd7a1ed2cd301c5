#include "support/error.h"

namespace treadle {

Error::Error(Site site, std::string reason) : site_(std::move(site)), reason_(std::move(reason)) {
  rendered_ = site_ ? fmt::format("{}: error: {}", site_, reason_) : reason_;
  if (const std::string source = excerpt(site_); !source.empty()) rendered_ += "\n" + source;
}

void Error::append(const Site& site, std::string_view label, std::string_view text) {
  rendered_ += fmt::format("\n{}{}{}: {}", site, site ? ": " : "", label, text);
}

void broken(std::string_view invariant, std::source_location where) {
  throw InternalError("internal error at {}:{}: expected that {}", where.file_name(), where.line(), invariant)
      .help("this is a bug in treadle; please report it with the program that caused it");
}

}  // namespace treadle
