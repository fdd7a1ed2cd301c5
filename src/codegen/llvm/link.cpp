// Links one object file into a flat image, so that running it takes neither LLVM nor the system's linker.
//
// The sections are laid end to end. Each outside function gets a slot for its address, and a stub that jumps there.

#include "codegen/llvm/link.h"

#include <elf.h>

#include <cstring>

#include "support/error.h"

namespace treadle::cpu {
namespace {

template <class T>
T read(std::string_view bytes, size_t offset) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T), offset);
  return value;
}

template <class T>
std::vector<T> read_all(std::string_view bytes) {
  std::vector<T> values;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(T)) values.push_back(read<T>(bytes, offset));
  return values;
}

/// Of an outside function: a stub at the start, and the slot at the end.
constexpr int64_t kImportBytes = 16;
constexpr int64_t kSlotAt = 8;
constexpr std::string_view kX86Stub{"\xff\x25\x02\x00\x00\x00", 6};          // jmp *2(%rip)
constexpr std::string_view kArmStub{"\x50\x00\x00\x58\x00\x02\x1f\xd6", 8};  // ldr x16, .+8; br x16

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object) {
    const auto header = read<Elf64_Ehdr>(object, 0);
    linked_.code.machine = header.e_machine;
    sections_ = read_all<Elf64_Shdr>(object.substr(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
  }

  LinkedObject link() && {
    for (Elf64_Shdr& section : sections_) {
      if ((section.sh_flags & SHF_ALLOC) == 0) continue;
      ensure((section.sh_flags & SHF_WRITE) == 0, "generated code has no variables");
      section.sh_addr = append(contents(section), section.sh_addralign);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_SYMTAB) place_symbols(section);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || (sections_[section.sh_info].sh_flags & SHF_ALLOC) == 0) continue;
      for (const auto& each : read_all<Elf64_Rela>(contents(section))) relocate(each, sections_[section.sh_info]);
    }
    return std::move(linked_);
  }

 private:
  struct Symbol {
    int64_t offset;
    bool is_import;
  };

  std::string_view contents(const Elf64_Shdr& section) const {
    return object_.substr(section.sh_offset, section.sh_size);
  }

  int64_t append(std::string_view bytes, size_t alignment) {
    std::string& image = linked_.code.image;
    if (alignment > 1) image.resize((image.size() + alignment - 1) / alignment * alignment);
    image += bytes;
    return std::ssize(image) - std::ssize(bytes);
  }

  void place_symbols(const Elf64_Shdr& table) {
    for (const auto& symbol : read_all<Elf64_Sym>(contents(table))) {
      const std::string name = &contents(sections_[table.sh_link])[symbol.st_name];
      if (symbol.st_shndx == SHN_UNDEF && !name.empty()) {
        std::string import(linked_.code.machine == EM_X86_64 ? kX86Stub : kArmStub);
        import.resize(kImportBytes);
        symbols_.push_back({append(import, kImportBytes), true});
        linked_.code.imports.push_back({name, symbols_.back().offset + kSlotAt});
      } else {
        const uint64_t start = symbol.st_shndx < sections_.size() ? sections_[symbol.st_shndx].sh_addr : 0;
        symbols_.push_back({static_cast<int64_t>(start + symbol.st_value), false});
        linked_.offsets[name] = symbols_.back().offset;
      }
    }
  }

  void relocate(const Elf64_Rela& relocation, const Elf64_Shdr& section) {
    const Symbol& symbol = symbols_.at(ELF64_R_SYM(relocation.r_info));
    const auto here = static_cast<int64_t>(section.sh_addr + relocation.r_offset);
    const int64_t there = symbol.offset + relocation.r_addend;
    const auto slot = [&] {
      ensure(symbol.is_import, "only outside functions are reached through a slot");
      return there + kSlotAt;
    };
    // Sets `count` bits of the 32 at `here`, from bit `first` up.
    const auto set = [&](int64_t value, int first = 0, int count = 32) {
      const auto mask = static_cast<uint32_t>(((uint64_t{1} << count) - 1) << first);
      const uint32_t word = (read<uint32_t>(linked_.code.image, here) & ~mask) | (value << first & mask);
      std::memcpy(&linked_.code.image[here], &word, sizeof(word));
    };
    const auto set_page = [&](int64_t place) {
      const int64_t pages = (place >> 12) - (here >> 12);
      set(pages, 29, 2);
      set(pages >> 2, 5, 19);
    };
    const auto set_within_page = [&](int64_t place, int scale) { set((place & 0xfff) >> scale, 10, 12); };

    switch (const auto type = ELF64_R_TYPE(relocation.r_info)) {  // the two machines' numbers do not meet
      case R_X86_64_PC32:
      case R_X86_64_PLT32:
      case R_AARCH64_PREL32: return set(there - here);
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX: return set(slot() - here);
      case R_AARCH64_CALL26:
      case R_AARCH64_JUMP26: return set((there - here) >> 2, 0, 26);
      case R_AARCH64_ADR_PREL_PG_HI21: return set_page(there);
      case R_AARCH64_ADR_GOT_PAGE: return set_page(slot());
      case R_AARCH64_LD64_GOT_LO12_NC: return set_within_page(slot(), 3);
      case R_AARCH64_ADD_ABS_LO12_NC:
      case R_AARCH64_LDST8_ABS_LO12_NC: return set_within_page(there, 0);
      case R_AARCH64_LDST16_ABS_LO12_NC: return set_within_page(there, 1);
      case R_AARCH64_LDST32_ABS_LO12_NC: return set_within_page(there, 2);
      case R_AARCH64_LDST64_ABS_LO12_NC: return set_within_page(there, 3);
      case R_AARCH64_LDST128_ABS_LO12_NC: return set_within_page(there, 4);
      default: broken(fmt::format("generated code has no relocation of type {}", type));
    }
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;  // each one's address is its offset in the image
  std::vector<Symbol> symbols_;
  LinkedObject linked_;
};

}  // namespace

LinkedObject link(std::string_view object) { return Linker(object).link(); }

}  // namespace treadle::cpu
