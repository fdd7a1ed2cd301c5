#include "driver/c_header.h"

#include <set>

#include "support/format.h"

namespace treadle {
namespace {

using runtime::ParameterSpec;

bool is_alphanumeric(char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Runs of letters and digits, with one underscore between each and the next.
std::string words_of(std::string_view text) {
  std::string words;
  for (const char c : text) {
    if (is_alphanumeric(c) || (!words.empty() && words.back() != '_')) words += is_alphanumeric(c) ? c : '_';
  }
  if (words.ends_with('_')) words.pop_back();
  return words;
}

std::string unused(const std::string& wanted, std::set<std::string>& taken) {
  std::string name = wanted;
  for (int count = 2; !taken.insert(name).second; ++count) name = fmt::format("{}_{}", wanted, count);
  return name;
}

std::string as_literal(std::string_view text) {
  std::string literal;
  for (const char c : text) {
    literal += is_alphanumeric(c) || c == '_' ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<uint8_t>(c));
  }
  return '"' + literal + '"';
}

/// Nothing that could end the comment's line, or join the next one to it.
std::string as_comment(std::string text) {
  for (char& c : text) {
    if (c < ' ' || c > '~' || c == '\\' || c == '?') c = '_';
  }
  return "// " + text + "\n";
}

std::string tuple_of(const std::vector<runtime::Formula>& formulas) {
  std::vector<std::string> texts;
  for (const runtime::Formula& formula : formulas) texts.push_back(formula.text);
  return fmt::format("({})", join(texts));
}

std::string description_of(const ParameterSpec& spec) {
  if (!spec.is_tensor) return to_string(spec.type);
  return fmt::format("{}, shape {}{}{}", spec.type, tuple_of(spec.shape),
                     spec.strides.empty() ? "" : ", strides " + tuple_of(spec.strides),
                     spec.is_written ? ", written" : "");
}

struct Passing {
  std::string type;
  std::string_view wrapper;
};

Passing passing_of(const ParameterSpec& spec) {
  const DataType type = spec.type;
  if (spec.is_tensor) return {"const DLTensor*", "treadle_tensor"};
  if (type.is_handle()) return {"const void*", "treadle_pointer"};
  if (type.is_float()) return {type.bits == 64 ? "double" : "float", "treadle_float"};
  if (type.is_bool()) return {"bool", "treadle_int"};
  return {fmt::format("{}_t", type.element()), type.is_signed() ? "treadle_int" : "treadle_uint"};
}

std::string definition_of(const runtime::Function& function, const std::string& c_name) {
  const runtime::Signature& signature = function.signature();
  std::string text =
      as_comment(fmt::format("`{}`, for tensors on a {} device", signature.name, function.device_kind()));
  std::vector<std::string> parameters{"const TreadleLibrary* library"};
  std::vector<std::string> arguments;
  std::set<std::string> taken;
  for (const ParameterSpec& spec : signature.parameters) {
    // No keyword, and no macro that programs may see, has a single underscore at its end.
    const std::string words = words_of(spec.name);
    const std::string name = unused(words.empty() || words[0] <= '9' ? "x" + words : words, taken) + "_";
    const auto [type, wrapper] = passing_of(spec);
    text += as_comment(fmt::format("  {}: {}", name, description_of(spec)));
    parameters.push_back(fmt::format("{} {}", type, name));
    arguments.push_back(fmt::format("{}({})", wrapper, name));
  }
  parameters.emplace_back("void* stream");  // on every device, so that one program can use any
  text += fmt::format("static inline TreadleStatus {}({}) {{\n", c_name, join(parameters));
  if (!arguments.empty()) text += fmt::format("  const TreadleArgument arguments[] = {{{}}};\n", join(arguments));
  return text + fmt::format("  return treadle_call(library, {}, {}, {}, stream);\n}}\n", as_literal(signature.name),
                            arguments.empty() ? "NULL" : "arguments", arguments.size());
}

}  // namespace

std::string c_header(const runtime::Module& module, std::string_view library) {
  std::string text = std::string(kHeaderMark) +
                     " Open the library with treadle_load, and pass it to these functions.\n"
                     "// Only CUDA uses `stream`, which is a cudaStream_t, or NULL.\n\n"
                     "#pragma once\n\n#include <treadle/runtime.h>\n";
  std::set<std::string> taken;
  const auto c_name = [&](const runtime::Function& function) {
    return words_of(fmt::format("td_{}_{}", library, function.signature().name));
  };
  // A name that needs no change is kept, whatever the others turn into.
  const auto is_plain = [](const runtime::Function& function) {
    return words_of(function.signature().name) == function.signature().name && !function.signature().name.empty();
  };
  for (const auto& function : module.functions) {
    if (is_plain(*function)) taken.insert(c_name(*function));
  }
  for (const auto& function : module.functions) {
    text += "\n" + definition_of(*function, is_plain(*function) ? c_name(*function) : unused(c_name(*function), taken));
  }
  return text;
}

}  // namespace treadle
