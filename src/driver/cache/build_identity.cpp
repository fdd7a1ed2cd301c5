#include "driver/cache/build_identity.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <span>

#include "support/format.h"

namespace treadle {
namespace {

/// The linker's hash of the whole file, if it is among these notes.
std::optional<std::string> build_id_in(std::string_view notes) {
  const auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  for (Elf64_Nhdr note{}; notes.copy(reinterpret_cast<char*>(&note), sizeof(note)) == sizeof(note);) {
    const size_t value_at = sizeof(note) + padded(note.n_namesz);
    const size_t end = value_at + padded(note.n_descsz);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(note)).starts_with(ELF_NOTE_GNU)) {
      return std::string(notes.substr(value_at, note.n_descsz));
    }
    notes.remove_prefix(end);
  }
  return std::nullopt;
}

std::optional<std::string> identity_of(const dl_phdr_info& object) {
  for (const Elf64_Phdr& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    if (auto id = build_id_in({std::bit_cast<const char*>(object.dlpi_addr + segment.p_vaddr), segment.p_memsz})) {
      return id;
    }
  }
  struct stat file{};
  if (stat(object.dlpi_name, &file) != 0) return std::nullopt;
  return fmt::format("{} {}.{}", file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

}  // namespace

std::optional<std::string> build_identity(const void* address) {
  struct Search {
    uintptr_t address;
    std::optional<dl_phdr_info> found;
  } search{reinterpret_cast<uintptr_t>(address)};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*bytes*/, void* context) {
        auto& [wanted, found] = *static_cast<Search*>(context);
        for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type == PT_LOAD && wanted - object->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            found = *object;
          }
        }
        return found ? 1 : 0;
      },
      &search);
  return search.found ? identity_of(*search.found) : std::nullopt;
}

}  // namespace treadle
