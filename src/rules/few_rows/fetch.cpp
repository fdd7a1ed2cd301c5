#include "rules/few_rows/fetch.h"

#include <algorithm>
#include <span>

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
  load.indices.back() = adjacent(load.indices.back(), count);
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

Expr adjacent(const Expr& first, int64_t count) {
  return count == 1 ? first : Ramp{first, constant(first.type(), 1), static_cast<int>(count)};
}

// To save registers, ptxas moves a load down to its use, unless the end of a loop is in the way. So the loads end an
// iteration, and the loop is not unrolled.
Stmt loading_ahead(const Axis& loop, const Loads& loads, int64_t stages, Stmt body) {
  const Var round("round", kInt64);
  const Var first("stage", kInt64);
  const Var stage("stage", kInt64);
  std::vector<Buffer> rings;
  std::vector<Stmt> stores;
  for (const auto& [name, loaded] : loads) {
    const Buffer& ring = rings.emplace_back(BufferInfo{.name = name.name() + "_ring",
                                                       .type = name.type().element(),
                                                       .shape = {int64(stages), int64(name.type().lanes)},
                                                       .scope = Scope::local});
    const std::vector<Expr> slot{stage, adjacent(int64(0), name.type().lanes)};
    stores.emplace_back(Store{ring, slot, loaded});
    body = Let{name, Load{ring, slot}, body};
  }
  const auto at = [&](const Expr& iteration, const Stmt& stmt) -> Stmt {
    return If{lt(iteration, loop.extent), substitute(stmt, {{loop.var, iteration}})};
  };
  const Expr iteration = round * stages + stage;
  const Stmt start = at(first, substitute(sequence(stores), {{stage, first}}));
  const Stmt step = sequence({at(iteration, body), at(iteration + stages, sequence(stores))});
  const For rounds{.var = round,
                   .extent = tiles_of(loop.extent, stages),
                   .body = For{stage, int64(stages), step, LoopKind::unrolled},
                   .unroll_steps = 1};
  Stmt result = sequence({For{first, int64(stages), start, LoopKind::unrolled}, rounds});
  for (const Buffer& ring : rings) result = Allocate{ring, result};
  return result;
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
