#include "rules/fetch.h"

#include <algorithm>
#include <ranges>

#include "ir/bits.h"
#include "ir/queries.h"
#include "ir/substitute.h"

namespace treadle {
namespace {

constexpr int kWordBytes = 4;
constexpr int kLongestRun = 64;

using Replacements = std::unordered_map<Expr, Expr, ByStructure, ByStructure>;

class IndexFolder : public Rewriter {
 public:
  explicit IndexFolder(Analyzer& analyzer) : analyzer_(analyzer) {}

 private:
  Expr rewrite(const Expr& expr) override {
    const bool is_index = !expr.type().is_float() && expr.effect() == Effect::none;
    return is_index ? analyzer_.simplify(expr) : refold(rewrite_children(expr));
  }

  Analyzer& analyzer_;
};

/// Loads whose last indices differ by constants, by their distance from `first`.
struct Row {
  Load first;
  std::map<int64_t, Expr> loads;
};

class RowFinder : public Visitor {
 public:
  RowFinder(const VarSet& own, Analyzer& analyzer) : own_(own), analyzer_(analyzer) {}

  std::vector<Row> rows;

 private:
  void visit(const Expr& expr) override {
    if (const auto* choice = expr.as<Select>(); choice && choice->is_lazy) return (*this)(choice->condition);
    const auto* load = expr.as<Load>();
    if (!load || load->mask || load->indices.empty() || is_lookup(*load)) return visit_children(expr);
    if (seen_.insert(expr).second) place(expr, *load);
  }

  bool is_lookup(const Load& load) const {
    bool found = false;
    for (const Expr& index : load.indices) {
      walk(index, [&](const Expr& part) { found |= part.as<Load>() && uses_any(part, own_); });
    }
    return found;
  }

  void place(const Expr& expr, const Load& load) {
    const auto outer = [](const Load& each) { return std::span(each.indices).first(each.indices.size() - 1); };
    for (Row& row : rows) {
      if (row.first.buffer != load.buffer || !std::ranges::equal(outer(row.first), outer(load), ByStructure()))
        continue;
      const std::optional<int64_t> gap = as_int(analyzer_.simplify(load.indices.back() - row.first.indices.back()));
      if (gap && row.loads.emplace(*gap, expr).second) return;
    }
    rows.push_back({load, {{0, expr}}});
  }

  const VarSet& own_;
  Analyzer& analyzer_;
  std::unordered_set<Expr, ByStructure, ByStructure> seen_;
};

class Replacer : public Rewriter {
 public:
  Replacements replacements;

 private:
  Expr rewrite(const Expr& expr) override {
    const auto found = expr.as<Load>() ? replacements.find(expr) : replacements.end();
    return found == replacements.end() ? rewrite_children(expr) : found->second;
  }
};

/// Loads adjacent elements as one vector. Narrow ones stay in words, if they fill them.
std::pair<Var, Expr> load_run(std::span<const Expr> run, Replacements& replacements) {
  const int count = static_cast<int>(run.size());
  Load load = *run.front().as<Load>();
  const DataType type = load.buffer->type;
  if (count > 1) load.indices.back() = Ramp{load.indices.back(), constant(load.indices.back().type(), 1), count};
  const bool is_packed = type.bytes() < kWordBytes && !type.is_bool() && count * type.bytes() % kWordBytes == 0;
  const int per_word = is_packed ? kWordBytes / type.bytes() : 1;
  const Expr loaded = is_packed ? reinterpret(kUInt32.with_lanes(count / per_word), load) : load;
  const Var name(load.buffer->name + (is_packed ? "_words" : "_values"), loaded.type());
  for (int i = 0; i < count; ++i) {
    const Expr lane = extract_lane(name, i / per_word);
    replacements[run[i]] =
        is_packed ? reinterpret(type, cast(uint_type(type.bits), lane >> (int64_t{i % per_word} * type.bits))) : lane;
  }
  return {name, loaded};
}

}  // namespace

Expr value_at(const Expr& value, const VarMap<Expr>& point, Analyzer& analyzer) {
  return IndexFolder(analyzer)(substitute(value, point));
}

int64_t Fetched::registers() const {
  int64_t count = 0;
  for (const auto& [name, loaded] : loads) count += (name.type().bytes() + kWordBytes - 1) / kWordBytes;
  return count;
}

Stmt Fetched::before(Stmt body) const {
  for (const auto& [name, loaded] : std::views::reverse(loads)) body = Let{name, loaded, body};
  return body;
}

Fetched fetch(const std::vector<Expr>& values, const VarSet& own, Analyzer& analyzer) {
  RowFinder finder(own, analyzer);
  for (const Expr& value : values) finder(value);
  Fetched fetched;
  Replacer replacer;
  for (const Row& row : finder.rows) {
    std::vector<Expr> run;
    for (const auto& [distance, load] : row.loads) {
      run.push_back(load);
      if (row.loads.contains(distance + 1) && run.size() < kLongestRun) continue;
      fetched.loads.push_back(load_run(run, replacer.replacements));
      run.clear();
    }
  }
  fetched.values = replacer(values);
  return fetched;
}

}  // namespace treadle
