// Compiled code as the bytes of a file: a whole module in a library, or one program in an entry of the cache.

#pragma once

#include "runtime/function.h"

namespace treadle::runtime::stored {

/// Builds every variant. Throws ProgramError if the module has no code that the runtime could run.
std::string write_library(const Module& module);

/// `subject` names the bytes in messages. Throws ArgumentError unless they are a whole library that we can read, and
/// DeviceError if this machine cannot run its CPU code.
Module read_library(std::string_view file, std::string_view subject);
Module load_library(const std::string& path);

std::string write_entry(const std::string& key, const Program& program);
/// Throws likewise. Gives nothing if the entry has another key.
std::optional<Program> read_entry(std::string_view file, const std::string& key);

/// For a key.
std::string write_signature(const Signature& signature);

}  // namespace treadle::runtime::stored
