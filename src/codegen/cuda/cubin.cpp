// A cubin is an ELF file. Its section `.nv.info` is a list of records, each about one symbol.

#include "codegen/cuda/cubin.h"

#include <elf.h>

#include <algorithm>

namespace treadle {
namespace {

struct Record {
  static constexpr uint8_t kHasPayload = 0x04;
  static constexpr uint8_t kFrameSize = 0x11;
  static constexpr uint8_t kRegisterCount = 0x2f;

  uint8_t format;
  uint8_t attribute;
  uint16_t payload_bytes;
};

struct Payload {
  uint32_t symbol;
  uint32_t value;
};

std::string_view from(std::string_view bytes, size_t offset) { return bytes.substr(std::min(offset, bytes.size())); }

/// What lies past the end is zero.
template <class T>
T read(std::string_view bytes, size_t offset) {
  T value{};
  from(bytes, offset).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

std::string text_at(std::string_view table, size_t offset) {
  const std::string_view rest = from(table, offset);
  return std::string(rest.substr(0, rest.find('\0')));
}

std::map<std::string, std::string_view> sections_of(std::string_view file) {
  const auto header = read<Elf64_Ehdr>(file, 0);
  const auto section = [&](size_t index) {
    return read<Elf64_Shdr>(file, header.e_shoff + index * header.e_shentsize);
  };
  const auto contents = [&](const Elf64_Shdr& each) { return from(file, each.sh_offset).substr(0, each.sh_size); };
  std::map<std::string, std::string_view> sections;
  for (size_t index = 0; file.starts_with(ELFMAG) && index < header.e_shnum; ++index)
    sections[text_at(contents(section(header.e_shstrndx)), section(index).sh_name)] = contents(section(index));
  return sections;
}

}  // namespace

std::map<std::string, ThreadResources> thread_resources(std::string_view cubin) {
  auto sections = sections_of(cubin);
  std::map<std::string, ThreadResources> resources;
  for (std::string_view rest = sections[".nv.info"]; !rest.empty();) {
    const auto record = read<Record>(rest, 0);
    const auto payload = read<Payload>(rest, sizeof(Record));
    const auto of_symbol = [&]() -> ThreadResources& {
      const auto symbol = read<Elf64_Sym>(sections[".symtab"], payload.symbol * sizeof(Elf64_Sym));
      return resources[text_at(sections[".strtab"], symbol.st_name)];
    };
    if (record.attribute == Record::kRegisterCount) of_symbol().registers = payload.value;
    if (record.attribute == Record::kFrameSize) of_symbol().local_bytes = payload.value;
    rest = from(rest, sizeof(Record) + (record.format == Record::kHasPayload ? record.payload_bytes : 0));
  }
  return resources;
}

}  // namespace treadle
