#include "target/target.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/error.h"

namespace treadle {
namespace {

constexpr std::string_view kKindNames[] = {"llvm", "cuda"};

struct Tag {
  std::string_view name;
  std::string_view text;
};

constexpr Tag kTags[] = {
    {"nvidia/nvidia-t4", "cuda -arch=sm_75"},           {"nvidia/geforce-rtx-2080-ti", "cuda -arch=sm_75"},
    {"nvidia/nvidia-a100", "cuda -arch=sm_80"},         {"nvidia/nvidia-a30", "cuda -arch=sm_80"},
    {"nvidia/nvidia-a10", "cuda -arch=sm_86"},          {"nvidia/nvidia-a10g", "cuda -arch=sm_86"},
    {"nvidia/nvidia-a40", "cuda -arch=sm_86"},          {"nvidia/rtx-a6000", "cuda -arch=sm_86"},
    {"nvidia/geforce-rtx-3060", "cuda -arch=sm_86"},    {"nvidia/geforce-rtx-3070", "cuda -arch=sm_86"},
    {"nvidia/geforce-rtx-3080", "cuda -arch=sm_86"},    {"nvidia/geforce-rtx-3090", "cuda -arch=sm_86"},
    {"nvidia/geforce-rtx-3090-ti", "cuda -arch=sm_86"}, {"nvidia/geforce-rtx-4090", "cuda -arch=sm_89"},
    {"nvidia/nvidia-l4", "cuda -arch=sm_89"},           {"nvidia/nvidia-h100", "cuda -arch=sm_90a"},
    {"nvidia/nvidia-h200", "cuda -arch=sm_90a"},
};

/// Options of TVM's that say nothing about the code that we make.
constexpr std::string_view kIgnoredOptions[] = {"keys",
                                                "tag",
                                                "model",
                                                "device",
                                                "libs",
                                                "host",
                                                "num-cores",
                                                "opt-level",
                                                "registers_per_block",
                                                "l2_cache_size_bytes"};

int positive_number(const std::string& key, const std::string& text) {
  int number = 0;
  const auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || stop != text.data() + text.size() || number <= 0) {
    throw ProgramError("target option `{}` takes a positive integer, not `{}`", key, text);
  }
  return number;
}

void set_option(Target& target, const std::string& key, const std::string& value) {
  const bool is_cpu = target.kind == TargetKind::llvm;
  if (key == (is_cpu ? "mcpu" : "arch")) {
    target.arch = value;
    if (!is_cpu && target.compute_capability() == 0) {
      throw ProgramError("`{}` is not a CUDA architecture", value).help("write it like sm_80 or sm_90a");
    }
  } else if (is_cpu && key == "mtriple") {
    target.triple = value;
  } else if (is_cpu && key == "mattr") {
    target.features = value;
  } else if (!is_cpu && (key == "max_num_threads" || key == "max_threads_per_block")) {
    target.max_threads_per_block = positive_number(key, value);
  } else if (!is_cpu && key == "max_shared_memory_per_block") {
    target.max_shared_bytes = positive_number(key, value);
  } else if (!is_cpu && key == "thread_warp_size") {
    target.warp_size = positive_number(key, value);
  } else if (std::ranges::find(kIgnoredOptions, key) == std::end(kIgnoredOptions)) {
    throw ProgramError("target `{}` has no option `{}`", target.kind, key)
        .help("its options are {}", is_cpu ? "mcpu, mattr and mtriple"
                                           : "arch, max_num_threads, max_shared_memory_per_block and thread_warp_size");
  }
  target.options[key] = value;
}

Target from_name(std::string_view name) {
  if (const auto* const tag = std::ranges::find(kTags, name, &Tag::name); tag != std::end(kTags)) {
    return Target::parse(tag->text);
  }
  const auto* const kind = std::ranges::find(kKindNames, name);
  if (kind == std::end(kKindNames)) {
    throw ProgramError("unknown target `{}`", name)
        .help("the kinds are {}; options go after the kind, as in \"cuda -arch=sm_90a\"", join(kKindNames));
  }
  return {.kind = static_cast<TargetKind>(kind - kKindNames)};
}

Target from_json(std::string_view text) {
  const auto object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const char* const name_key = object.contains("kind") ? "kind" : "tag";
  if (!object.is_object() || !object.contains(name_key) || !object[name_key].is_string()) {
    throw ProgramError(R"(a target in JSON is an object with a "kind", like {{"kind": "cuda", "arch": "sm_80"}})");
  }
  const auto as_text = [](const nlohmann::json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  Target target = from_name(as_text(object[name_key]));
  for (const auto& [key, value] : object.items()) {
    if (key == name_key || key == "host") continue;
    std::vector<std::string> parts;
    for (const auto& part : value.is_array() ? value : nlohmann::json::array({value})) parts.push_back(as_text(part));
    set_option(target, key, join(parts, ","));
  }
  return target;
}

}  // namespace

Target Target::parse(std::string_view text) {
  std::istringstream words{std::string(text)};
  std::string word;
  words >> word;
  if (word.starts_with('{')) return from_json(text);
  Target target = from_name(word);
  while (words >> word) {
    const size_t start = word.find_first_not_of('-');
    const size_t equals = word.find('=');
    if (start == 0 || equals == std::string::npos) {
      throw ProgramError("cannot read `{}` in target `{}`", word, text).help("an option looks like -arch=sm_80");
    }
    set_option(target, word.substr(start, equals - start), word.substr(equals + 1));
  }
  return target;
}

int Target::compute_capability() const {
  constexpr std::string_view kPrefix = "sm_";
  int number = 0;
  if (!arch.starts_with(kPrefix)) return 0;
  const std::string_view suffix =
      std::from_chars(arch.c_str() + kPrefix.size(), arch.c_str() + arch.size(), number).ptr;
  return suffix.empty() || suffix == "a" || suffix == "f" ? number : 0;
}

std::string to_string(TargetKind kind) { return std::string(kKindNames[static_cast<int>(kind)]); }

std::string to_string(const Target& target) {
  std::string text = to_string(target.kind);
  for (const auto& [key, value] : target.options) text += fmt::format(" -{}={}", key, value);
  return text;
}

}  // namespace treadle
