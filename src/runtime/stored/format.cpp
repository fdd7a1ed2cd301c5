#include "runtime/stored/format.h"

#include "runtime/stored/bytes.h"
#include "runtime/stored/envelope.h"
#include "runtime/stored/files.h"
#include "runtime/stored/records.h"
#include "support/error.h"

namespace treadle::runtime::stored {
namespace {

constexpr FileKind kLibrary{"TREADLEL", "treadle library"};
constexpr FileKind kEntry{"TREADLEC", "cache entry"};

struct RecordWriter : Writer<RecordWriter> {
  RecordWriter() = default;

  void write_record(const auto& record) { transfer(*this, record); }
  std::string sealed_as(const FileKind& kind) { return seal(kind, {version, take()}); }

  uint32_t version = kFormatVersion;
};

struct RecordReader : Reader<RecordReader> {
  RecordReader(const Contents& contents, std::string_view name)
      : Reader(contents.bytes), version(contents.version), subject(name) {}

  void read_record(auto& record) { transfer(*this, record); }
  [[noreturn]] void refuse() const { throw ArgumentError("{} is damaged: treadle did not write this", subject); }

  uint32_t version;
  std::string_view subject;
};

/// A variant's program, or the error of each call that needs one which could not be compiled.
using Outcome = std::variant<Program, std::string>;

Outcome outcome_of(const Function& function, size_t variant) {
  try {
    return function.program(variant);
  } catch (const ProgramError& error) {
    return error.what();
  }
}

void write_function(RecordWriter& write, const Function& function) {
  if (const std::string& obstacle = function.program().why_unstorable; !obstacle.empty()) {
    throw ProgramError("cannot export `{}`: {}", function.signature().name, obstacle);
  }
  write(function.signature(), function.device_kind(), function.variant_count());
  for (size_t variant = 0; variant < function.variant_count(); ++variant) {
    write(function.guard(variant), outcome_of(function, variant));
  }
}

std::function<Program()> builder_of(Outcome outcome) {
  auto* const program = std::get_if<Program>(&outcome);
  if (!program) return [error = std::get<std::string>(outcome)]() -> Program { throw ProgramError("{}", error); };
  program->kernels = make_kernels(program->code);
  program->for_simulator = std::make_shared<LazyProgram>([]() -> Program {
    throw DeviceError("the simulator cannot run a function from a library, which has only the GPU's machine code")
        .help("use a real GPU, or simulate the executable that was exported");
  });
  return [ready = std::move(*program)]() mutable { return std::move(ready); };
}

std::shared_ptr<const Function> read_function(RecordReader& read) {
  auto signature = read.next<Signature>();
  const auto device_kind = read.next<Device::Kind>();
  std::vector<Variant> variants;
  for (auto& [guard, outcome] : read.next<std::vector<std::pair<std::optional<Formula>, Outcome>>>()) {
    variants.push_back({std::move(guard), builder_of(std::move(outcome))});
  }
  if (variants.empty()) read.refuse();
  return std::make_shared<const Function>(std::move(signature), device_kind, std::move(variants));
}

}  // namespace

std::string write_library(const Module& module) {
  RecordWriter write;
  write(module.entry, module.functions.size());
  for (const auto& function : module.functions) write_function(write, *function);
  return write.sealed_as(kLibrary);
}

Module read_library(std::string_view file, std::string_view subject) {
  RecordReader read(unseal(kLibrary, file, kFormatVersion, subject), subject);
  Module module{.entry = read.next<std::string>()};
  for (auto count = read.next<size_t>(); count > 0; --count) module.functions.push_back(read_function(read));
  return module;
}

Module load_library(const std::string& path) { return read_library(read_file(path), fmt::format("`{}`", path)); }

std::string write_entry(const std::string& key, const Program& program) {
  RecordWriter write;
  write(key, program);
  return write.sealed_as(kEntry);
}

std::optional<Program> read_entry(std::string_view file, const std::string& key) {
  RecordReader read(unseal(kEntry, file, kFormatVersion, kEntry.name), kEntry.name);
  if (read.next<std::string>() != key) return std::nullopt;
  auto program = read.next<Program>();
  program.kernels = make_kernels(program.code);
  return program;
}

std::string write_signature(const Signature& signature) {
  RecordWriter write;
  write(signature);
  return write.take();
}

}  // namespace treadle::runtime::stored
