#include "driver/explain/explanation.h"

#include <algorithm>
#include <span>

#include "support/format.h"

namespace treadle {
namespace {

using Amount = Explanation::Amount;

/// "640 bytes", "67.1 M bytes", or "n * 4 bytes".
std::string rounded(const Amount& amount, std::string_view unit) {
  constexpr int64_t kMostExact = 999'999;
  constexpr double kRoundsUp = 999.5;
  if (const auto* formula = std::get_if<std::string>(&amount)) return fmt::format("{} {}", *formula, unit);
  const int64_t count = std::get<int64_t>(amount);
  if (count <= kMostExact) return fmt::format("{} {}", count, unit);
  double scaled = static_cast<double>(count) / 1e6;
  const char* prefix = "MGTPE";
  while (scaled >= kRoundsUp) {
    scaled /= 1e3;
    ++prefix;
  }
  return fmt::format("{:.3g} {} {}", scaled, *prefix, unit);
}

/// "8 x 4 threads", without the last axes if they are 1.
std::string counted(const std::vector<Amount>& all, std::string_view unit) {
  std::span<const Amount> extents = all;
  while (extents.size() > 1 && extents.back() == Amount(1)) extents = extents.first(extents.size() - 1);
  std::vector<std::string> texts;
  for (const Amount& extent : extents) {
    const auto* formula = std::get_if<std::string>(&extent);
    const bool needs_brackets = formula && extents.size() > 1 && formula->find(' ') != std::string::npos;
    texts.push_back(needs_brackets ? "(" + *formula + ")"
                                   : std::visit([](const auto& value) { return fmt::to_string(value); }, extent));
  }
  return fmt::format("{} {}{}", join(texts, " x "), unit, extents.back() == Amount(1) ? "" : "s");
}

std::string arithmetic_of(const Explanation::Group& group) {
  if (!group.operations) return "depends on the data";
  std::string text = (group.is_exact ? "" : "at most ") + rounded(*group.operations, "operations");
  const auto number = [](const Amount& amount) {
    return std::holds_alternative<int64_t>(amount) ? static_cast<double>(std::get<int64_t>(amount)) : -1;
  };
  const double read = number(group.bytes_read);
  const double written = number(group.bytes_written);
  if (number(*group.operations) > 0 && read >= 0 && written > 0) {
    const double intensity = number(*group.operations) / (read + written);
    text += fmt::format(", or {:.{}f} a byte", intensity, intensity < 10 ? 2 : 0);
  }
  return text;
}

void add_rows(const Explanation::Kernel& kernel, Explanation::Notes& rows) {
  if (kernel.grid.empty()) {
    rows.emplace_back("kernel", kernel.name);
  } else {
    std::string launch =
        fmt::format("{}: {} of {}", kernel.name, counted(kernel.grid, "block"), counted(kernel.block, "thread"));
    if (std::ranges::any_of(kernel.cluster, [](int64_t extent) { return extent > 1; }))
      launch += ", in clusters of " + counted({kernel.cluster.begin(), kernel.cluster.end()}, "block");
    rows.emplace_back("kernel", launch);
    std::vector<std::string> resources;
    if (kernel.registers) resources.push_back(fmt::format("{} registers", *kernel.registers));
    if (kernel.local_bytes > 0) resources.push_back(fmt::format("{} bytes of local memory", *kernel.local_bytes));
    resources.push_back(kernel.shared_bytes == Amount(0) ? "no shared memory"
                                                         : rounded(kernel.shared_bytes, "bytes of shared memory"));
    rows.emplace_back("", join(resources));
  }
  if (!kernel.conditions.empty()) rows.emplace_back("", "launched " + join(kernel.conditions));
}

Explanation::Notes rows_of(const Explanation::Group& group) {
  Explanation::Notes rows{{"rule", group.rule}};
  rows.insert(rows.end(), group.facts.begin(), group.facts.end());
  rows.emplace_back("memory", fmt::format("reads {}, writes {}", rounded(group.bytes_read, "bytes"),
                                          rounded(group.bytes_written, "bytes")));
  rows.emplace_back("arithmetic", arithmetic_of(group));
  for (const Explanation::Kernel& kernel : group.kernels) add_rows(kernel, rows);
  // Neighbours that have one reason share a row.
  for (auto next = group.declined.begin(); next != group.declined.end();) {
    const auto first = next;
    std::vector<std::string> names;
    for (; next != group.declined.end() && next->second == first->second; ++next) names.push_back(next->first);
    rows.emplace_back(first == group.declined.begin() ? "declined by" : "", join(names) + ": " + first->second);
  }
  return rows;
}

}  // namespace

std::string to_string(const Explanation& explanation) {
  std::string text = fmt::format("{}, for {}", explanation.function, explanation.target);
  if (!explanation.assumptions.empty()) text += "\nin calls where " + join(explanation.assumptions, "; ");
  for (const auto& [name, bytes] : explanation.workspaces)
    text += fmt::format("\nworkspace {}: {}", name, rounded(bytes, "bytes"));

  size_t width = 0;
  for (const Explanation::Group& group : explanation.groups) {
    for (const auto& row : rows_of(group)) width = std::max(width, row.first.size());
  }
  for (const Explanation::Group& group : explanation.groups) {
    text += "\n\n" + (group.stages.empty() ? "no result" : join(group.stages));
    if (!group.site.empty()) text += fmt::format(" ({})", group.site);
    for (const auto& [label, value] : rows_of(group)) text += fmt::format("\n  {:{}}  {}", label, width, value);
  }
  return text;
}

}  // namespace treadle
