#include "target/target.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>
#include <variant>

#include "support/error.h"

namespace treadle {
namespace {

constexpr std::string_view kKindNames[] = {"llvm", "cuda", "opencl", "vulkan", "metal"};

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
    {"nvidia/nvidia-h200", "cuda -arch=sm_90a"},        {"apple/m1-gpu", "metal -thread_warp_size=32"},
    {"apple/m2-gpu", "metal -thread_warp_size=32"},
};

/// An option that sets one of a GPU's abilities. Where TVM has a name for it, this is that name.
struct GpuOption {
  std::string_view name;
  std::variant<int GpuAbilities::*, int64_t GpuAbilities::*, bool GpuAbilities::*> field;
};

constexpr GpuOption kGpuOptions[] = {
    {"max_num_threads", &GpuAbilities::max_threads_per_block},
    {"max_threads_per_block", &GpuAbilities::max_threads_per_block},
    {"max_shared_memory_per_block", &GpuAbilities::max_shared_bytes},
    {"max_storage_buffer_range", &GpuAbilities::max_buffer_bytes},
    {"max_per_stage_descriptor_storage_buffer", &GpuAbilities::max_buffers},
    {"thread_warp_size", &GpuAbilities::warp_size},
    {"supports_float16", &GpuAbilities::has_float16},
    {"supports_float64", &GpuAbilities::has_float64},
    {"supports_int8", &GpuAbilities::has_int8},
    {"supports_int16", &GpuAbilities::has_int16},
    {"supports_int64", &GpuAbilities::has_int64},
    {"supports_8bit_buffer", &GpuAbilities::has_8bit_storage},
    {"supports_16bit_buffer", &GpuAbilities::has_16bit_storage},
    {"supports_int64_atomics", &GpuAbilities::has_int64_atomics},
    {"supports_float32_atomics", &GpuAbilities::has_float32_atomics},
    {"supports_float64_atomics", &GpuAbilities::has_float64_atomics},
};

constexpr std::string_view kBlockOptions[] = {"max_block_size_x", "max_block_size_y", "max_block_size_z"};
constexpr std::string_view kGridOptions[] = {"max_grid_size_x", "max_grid_size_y", "max_grid_size_z"};

/// Options of TVM's that say nothing about the code that we make.
constexpr std::string_view kIgnoredOptions =
    " keys tag model device libs host num-cores opt-level registers_per_block l2_cache_size_bytes max_function_args "
    " texture_spatial_limit texture_depth_limit image_base_address_alignment device_type device_name driver_name "
    " driver_version vulkan_api_version max_spirv_version max_push_constants_size max_uniform_buffer_range "
    " supported_subgroup_operations supports_float32 supports_int32 supports_storage_buffer_storage_class "
    " supports_push_descriptor supports_dedicated_allocation supports_integer_dot_product supports_cooperative_matrix ";

/// What is taken for granted when no device is present: limits that nearly every GPU of the kind meets.
GpuAbilities default_abilities(TargetKind kind) {
  if (kind == TargetKind::llvm || kind == TargetKind::cuda) return {};
  const bool is_metal = kind == TargetKind::metal;
  const bool is_vulkan = kind == TargetKind::vulkan;
  return {
      .processors = 16,
      .warp_size = 1,
      .max_threads_per_block = is_metal ? 1024 : 256,
      .max_block = {1024, 1024, is_metal ? 1024 : 64},
      .max_grid = {is_vulkan ? 65535 : INT32_MAX, 65535, 65535},
      .max_shared_bytes = is_vulkan ? 16384 : 32768,
      .max_buffers = is_metal ? 30 : INT32_MAX,
      .has_shuffles = false,
      .has_float16 = is_metal,
      .has_float64 = !is_metal,
      .has_int64_atomics = false,
      .has_float32_atomics = false,
      .has_float64_atomics = false,
  };
}

template <class Number>
void read_option(Number& number, const std::string& key, const std::string& text, Number least = 1) {
  const auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || stop != text.data() + text.size() || number < least) {
    throw ProgramError("target option `{}` takes {} integer, not `{}`", key, least > 0 ? "a positive" : "an unsigned",
                       text);
  }
}

void read_option(bool& flag, const std::string& key, const std::string& text) {
  flag = text == "1" || text == "true" || text == "True";
  if (!flag && text != "0" && text != "false" && text != "False") {
    throw ProgramError("target option `{}` takes 0 or 1, not `{}`", key, text);
  }
}

/// Calls `visit` with the name and the field of each option of a GPU.
void for_each_ability(auto& abilities, const auto& visit) {
  for (const GpuOption& option : kGpuOptions) {
    std::visit([&](auto field) { visit(option.name, abilities.*field); }, option.field);
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    visit(kBlockOptions[axis], abilities.max_block[axis]);
    visit(kGridOptions[axis], abilities.max_grid[axis]);
  }
}

/// Returns false if `key` names no ability.
bool set_ability(GpuAbilities& abilities, const std::string& key, const std::string& value) {
  bool is_known = false;
  for_each_ability(abilities, [&](std::string_view name, auto& field) {
    if (name == key) read_option(field, key, value);
    is_known |= name == key;
  });
  return is_known;
}

[[noreturn]] void refuse_option(const Target& target, const std::string& key) {
  std::vector<std::string> names{"mcpu", "mattr", "mtriple", "num-cores"};
  if (target.is_gpu()) {
    names = {"from_device"};
    if (target.kind == TargetKind::cuda) names.insert(names.begin(), "arch");
    for (const auto& ability : target.abilities()) names.push_back(ability.first);
  }
  throw ProgramError("target `{}` has no option `{}`", target.kind, key).help("its options are {}", join(names));
}

void set_option(Target& target, const std::string& key, const std::string& value) {
  const bool is_cpu = !target.is_gpu();
  if (is_cpu && key == "mcpu") {
    target.arch = value;
  } else if (is_cpu && key == "mtriple") {
    target.triple = value;
  } else if (is_cpu && key == "mattr") {
    target.features = value;
  } else if (is_cpu && key == "num-cores") {
    read_option(target.processors, key, value);
  } else if (target.kind == TargetKind::cuda && key == "arch") {
    target.arch = value;
    if (target.compute_capability() == 0) {
      throw ProgramError("`{}` is not a CUDA architecture", value).help("write it like sm_80 or sm_90a");
    }
  } else if (!is_cpu && key == "from_device") {
    read_option(target.device_id, key, value, 0);
  } else if (is_cpu || !set_ability(target, key, value)) {
    if (key.empty() || kIgnoredOptions.find(" " + key + " ") == std::string_view::npos) refuse_option(target, key);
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
  Target target{.kind = static_cast<TargetKind>(kind - kKindNames)};
  target.adopt(default_abilities(target.kind));
  return target;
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

void Target::adopt(const GpuAbilities& device) {
  static_cast<GpuAbilities&>(*this) = device;
  for (const auto& [key, value] : options) set_ability(*this, key, value);
}

std::map<std::string, std::string> Target::abilities() const {
  std::map<std::string, std::string> all;
  for_each_ability(*this, [&](std::string_view name, int64_t value) { all.emplace(name, std::to_string(value)); });
  return all;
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
