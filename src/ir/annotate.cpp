#include "ir/annotate.h"

#include <limits>

namespace treadle {
namespace {

constexpr const char* kUnrollSteps = "pragma_auto_unroll_max_step";
constexpr const char* kStrideAlignments = "buffer_dim_align";
constexpr const char* kIsScheduled = "is_scheduled";

int as_count(const std::string& key, const Attribute& value) {
  const auto* count = std::get_if<int64_t>(&value.value);
  if (!count || *count < 0 || *count > std::numeric_limits<int>::max()) {
    throw ProgramError("`{}` takes integers from 0 to {}", key, std::numeric_limits<int>::max());
  }
  return static_cast<int>(*count);
}

std::vector<StrideAlignment> as_alignments(const std::string& key, const Attribute& value) {
  const auto malformed = [&] {
    return ProgramError("`{}` takes a list of [write buffer index, axis, factor, offset], with factor > 0", key);
  };
  const auto* rows = std::get_if<std::vector<Attribute>>(&value.value);
  if (!rows) throw malformed();
  std::vector<StrideAlignment> alignments;
  for (const Attribute& row : *rows) {
    const auto* cells = std::get_if<std::vector<Attribute>>(&row.value);
    if (!cells || cells->size() != 4) throw malformed();
    const auto cell = [&](int i) { return as_count(key, (*cells)[i]); };
    if (cell(2) == 0) throw malformed();
    alignments.push_back({.write_index = cell(0), .axis = cell(1), .factor = cell(2), .offset = cell(3)});
  }
  return alignments;
}

std::string without_prefix(const std::string& key) {
  for (const std::string_view prefix : {"tir.", "tirx.", "s_tir."}) {
    if (key.starts_with(prefix)) return key.substr(prefix.size());
  }
  return key;
}

}  // namespace

void annotate(For& loop, const std::string& key, const Attribute& value) {
  if (key == kUnrollSteps) {
    loop.unroll_steps = as_count(key, value);
  } else {
    loop.attributes[key] = value;
  }
}

void annotate(Block& block, const std::string& key, const Attribute& value) {
  if (key == kStrideAlignments) {
    block.alignments = as_alignments(key, value);
  } else {
    block.attributes[key] = value;
  }
}

void annotate(Function& function, const std::string& key, const Attribute& value) {
  const std::string name = without_prefix(key);
  if (name == kIsScheduled) {
    function.is_scheduled = as_count(key, value) != 0;
  } else if (name != "s_tir") {  // the body says which level it is at
    function.attributes[name] = value;
  }
}

Attributes annotations_of(const For& loop) {
  Attributes all = loop.attributes;
  if (loop.unroll_steps != 0) all[kUnrollSteps] = {int64_t{loop.unroll_steps}};
  return all;
}

Attributes annotations_of(const Block& block) {
  Attributes all = block.attributes;
  std::vector<Attribute> rows;
  for (const StrideAlignment& row : block.alignments) {
    std::vector<Attribute> cells;
    for (const int64_t cell : {row.write_index, row.axis, row.factor, row.offset}) cells.push_back({cell});
    rows.push_back({std::move(cells)});
  }
  if (!rows.empty()) all[kStrideAlignments] = {std::move(rows)};
  return all;
}

Attributes annotations_of(const Function& function) {
  Attributes all = function.attributes;
  if (function.is_scheduled) all[kIsScheduled] = {int64_t{1}};
  return all;
}

}  // namespace treadle
