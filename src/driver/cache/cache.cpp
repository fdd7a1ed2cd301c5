#include "driver/cache/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <ranges>

#include "runtime/stored/envelope.h"
#include "runtime/stored/files.h"
#include "runtime/stored/format.h"
#include "support/error.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;
namespace stored = runtime::stored;

constexpr int64_t kBlockBytes = 4096;
constexpr uint32_t kDefaultMebibytes = 1024;
constexpr size_t kHashDigits = 16;
constexpr std::string_view kSuffix = ".treadle";

int64_t blocks_in(size_t bytes) { return std::max<int64_t>((bytes + kBlockBytes - 1) / kBlockBytes, 1); }

std::string_view setting(const char* name) {
  const char* const value = secure_getenv(name);
  return value ? value : "";
}

fs::path chosen_folder() {
  if (const fs::path own = setting("TREADLE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path caches = setting("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "treadle";
  const fs::path home = setting("HOME");
  return home.is_absolute() ? home / ".cache/treadle" : "";
}

uint32_t chosen_mebibytes() {
  const std::string_view text = setting("TREADLE_CACHE_MB");
  uint32_t number = kDefaultMebibytes;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (text.empty() || (problem == std::errc() && end == text.data() + text.size())) return number;
  throw ArgumentError("TREADLE_CACHE_MB is `{}`", text).help("set it to a whole number of mebibytes, such as 500");
}

/// An entry, or the draft of one. The folder may hold other people's files too.
bool is_ours(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kHashDigits) return false;
  name.remove_prefix(kHashDigits);
  return name == kSuffix || (name.starts_with(kSuffix) && name.ends_with(".tmp"));
}

int64_t size_of(const stored::OpenFile& file) {
  struct stat facts{};
  return fstat(file.descriptor(), &facts) == 0 ? facts.st_size : 0;
}

}  // namespace

std::optional<Cache> Cache::from_environment() {
  const std::string_view is_on = setting("TREADLE_CACHE");
  if (is_on == "0") return std::nullopt;
  if (!is_on.empty() && is_on != "1") {
    throw ArgumentError("TREADLE_CACHE is `{}`", is_on).help("set it to 0 or 1; TREADLE_CACHE_DIR names the folder");
  }
  Cache cache(chosen_folder(), (int64_t{chosen_mebibytes()} << 20) / kBlockBytes);
  if (cache.folder_.empty() || cache.most_blocks_ == 0) return std::nullopt;
  return cache;
}

std::string Cache::path_of(const std::string& key) const {
  return folder_ / fmt::format("{:0{}x}{}", stored::checksum(key), kHashDigits, kSuffix);
}

std::optional<runtime::Program> Cache::find(const std::string& key) const {
  const stored::OpenFile entry(path_of(key), O_RDONLY);
  struct stat facts{};
  // It holds machine code, so another user's is not to be trusted.
  if (fstat(entry.descriptor(), &facts) != 0 || (facts.st_uid != geteuid() && facts.st_uid != 0)) return std::nullopt;
  futimens(entry.descriptor(), nullptr);
  try {
    return stored::read_entry(entry.read(), key);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Cache::keep(const std::string& key, const runtime::Program& program) const {
  const std::string entry = stored::write_entry(key, program);
  if (blocks_in(entry.size()) > most_blocks_) return;
  if (access(folder_.c_str(), F_OK) != 0) {
    std::error_code ignored;
    if (fs::create_directories(folder_, ignored)) fs::permissions(folder_, fs::perms::owner_all, ignored);
  }
  try {
    make_room(blocks_in(entry.size()));
    stored::replace_file(path_of(key), entry);
  } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): the next process compiles it again
  }
}

/// Listing the folder would take longer than a compile. So each writer first appends a byte for each of its blocks to
/// the tally, which is atomic, and the folder is listed only when the tally is too long, or is new.
void Cache::make_room(int64_t blocks) const {
  const stored::OpenFile tally(folder_ / "treadle.tally", O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  tally.write(std::string(blocks, '\0'));
  const int64_t counted = size_of(tally);
  if (counted > blocks && counted <= most_blocks_) return;
  const int64_t left = trim(most_blocks_ - std::max(most_blocks_ / 4, blocks));
  const int64_t added_meanwhile = std::max<int64_t>(size_of(tally) - counted, 0);
  std::ignore = ftruncate(tally.descriptor(), left + blocks + added_meanwhile);
}

int64_t Cache::trim(int64_t most_blocks) const {
  std::multimap<std::pair<int64_t, int64_t>, std::pair<std::string, int64_t>> by_last_use;
  int64_t total = 0;
  std::error_code failure;
  for (fs::directory_iterator file(folder_, failure); file != fs::directory_iterator(); file.increment(failure)) {
    struct stat facts{};
    if (!is_ours(file->path().filename().native()) || lstat(file->path().c_str(), &facts) != 0) continue;
    by_last_use.insert({{facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec}, {file->path(), blocks_in(facts.st_size)}});
    total += blocks_in(facts.st_size);
  }
  for (const auto& [path, blocks] : by_last_use | std::views::values) {
    if (total <= most_blocks) break;
    unlink(path.c_str());
    total -= blocks;
  }
  return total;
}

}  // namespace treadle
