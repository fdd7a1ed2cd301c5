#include "rules/cpu/panels.h"

#include <numeric>

#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "ir/tile_calls.h"
#include "rules/cpu/vectors.h"
#include "rules/cpu/work.h"
#include "rules/flat_buffers.h"
#include "rules/matrix_operand.h"

namespace treadle {
namespace {

constexpr int kLineBytes = 64;

/// An odd number of whole cache lines, so that what lies this far apart spreads over all the cache's sets.
int64_t spread_pitch(int64_t elements, DataType type) {
  const int64_t line = kLineBytes / type.bytes();
  return ((elements + line - 1) / line | 1) * line;
}

}  // namespace

Stmt cover_side(const Dimension& side, const Range& points, int lanes, Analyzer& analyzer,
                FunctionRef<Stmt(const Expr& position)> make) {
  const auto& [inner, length] = side.axes.back();
  if (side.axes.size() == 1) return cover(inner, points, lanes, make(inner), analyzer);
  const Var run("run", kInt64);
  const Expr end = points.min + points.extent;
  const Expr first = maximum(points.min - run * length, 0);
  const Stmt body = substitute(make(run * length + inner), point_at({side.axes.begin(), side.axes.end() - 1}, run));
  return loop_over(run, {floor_div(points.min, length), tiles_of(end, length) - floor_div(points.min, length)},
                   cover(inner, {first, minimum(end - run * length, length) - first}, lanes, body, analyzer));
}

Expr DepthBlock::length() const { return outer_range.extent * inner_range.extent; }

Panels::Panels(Factor factor, DepthBlock depth, int64_t width, int64_t count, bool is_broadcast, const Target& target)
    : factor_(std::move(factor)),
      depth_(std::move(depth)),
      width_(width),
      count_(count),
      target_(target),
      has_rows_(is_broadcast && factor_.runs_along_depth),
      row_pitch_(spread_pitch(depth_.capacity, factor_.value.type())),
      panel_pitch_(has_rows_ ? width * row_pitch_ : spread_pitch(width * depth_.capacity, factor_.value.type())),
      buffer_(local_array(is_broadcast ? "left" : "right", factor_.value.type(), int64(count * panel_pitch_))) {}

Expr Panels::place(const Expr& panel, const Expr& point, const Expr& term) const {
  return panel * panel_pitch_ + (has_rows_ ? point * row_pitch_ + term : term * width_ + point);
}

Stmt Panels::fill(const Range& points, Analyzer& analyzer) const {
  if (factor_.runs_along_depth) return has_rows_ ? copy_along_depth(points, analyzer) : transpose(points, analyzer);
  return factor_.side.axes.size() == 1 ? copy_along_side(points, analyzer) : copy_runs(points, analyzer);
}

Stmt Panels::prefetch(const Expr& first_point, const Expr& share, int64_t shares, Analyzer& analyzer) const {
  if (!depth_.outer.axes.empty() || factor_.side.axes.size() != 1) return {};
  struct Span {
    Axis axis;
    Expr first;
    int64_t length;
  };
  Span fast{factor_.side.axes[0], first_point, count_ * width_};
  Span slow{depth_.inner, depth_.inner_range.min, depth_.capacity};
  if (factor_.runs_along_depth) std::swap(fast, slow);
  std::vector<Stmt> loops;
  walk(factor_.value, [&](const Load& load) {
    const Expr index = flat_index(load.buffer, load.indices);
    const Pace along = pace_of(index, fast.axis, analyzer);
    const Pace across = pace_of(index, slow.axis, analyzer);
    const int bytes = load.buffer->type.bytes();
    const double footprint = likely_tiles(element_count(load.buffer->shape), 1) * bytes;
    if (!is_speculatable(index) || !along.is_contiguous() || across.is_still() ||
        footprint <= static_cast<double>(target_.second_cache_bytes))
      return;
    const int64_t in_line = std::max(kLineBytes / bytes, 1) * along.group;
    int64_t lines = parts_of(fast.length, in_line);
    int64_t runs = parts_of(slow.length, across.group);
    const bool shares_lines = runs * parts_of(lines, shares) < lines * parts_of(runs, shares);
    int64_t& shared = shares_lines ? lines : runs;
    shared = parts_of(shared, shares);
    const Var line("line", kInt64);
    const Var run("run", kInt64);
    // An address beyond the tensor does no harm, and to test for one would cost more than the hint saves.
    const VarMap<Expr> point{{fast.axis.var, fast.first + (line + share * (shares_lines ? lines : 0)) * in_line},
                             {slow.axis.var, slow.first + (run + share * (shares_lines ? 0 : runs)) * across.group}};
    const Stmt hint = perform(Intrinsic::prefetch, {AddressOf{load.buffer, substitute(load.indices, point)}});
    loops.emplace_back(For{run, int64(runs), For{line, int64(lines), hint}});
  });
  return sequence(loops);
}

Expr Panels::value_at(const Expr& point) const { return substitute(factor_.value, factor_.side.at(point)); }

Expr Panels::term() const { return run_ * depth_.inner_range.extent + (depth_.inner.var - depth_.inner_range.min); }

Stmt Panels::for_each_run(const Stmt& body) const {
  return loop_over(run_, {int64(0), depth_.outer_range.extent},
                   substitute(body, depth_.outer.at(depth_.outer_range.min + run_)));
}

// Beyond the side's end, its last point is packed again.
Stmt Panels::copy_along_depth(const Range& points, Analyzer& analyzer) const {
  const Var row("row", kInt64);
  const Var point("point", kInt64);
  const Store copy{buffer_, {place(int64(0), row, term())}, value_at(point)};
  const int lanes = lanes_along(depth_.inner, {factor_.value}, buffer_->type, 2, target_, analyzer);
  const Stmt terms = for_each_run(cover(depth_.inner.var, depth_.inner_range, lanes, copy, analyzer));
  return For{row, tiles_of(points.extent, width_) * width_,
             Let{point, points.min + minimum(row, points.extent - 1), terms}};
}

Stmt Panels::transpose(const Range& points, Analyzer& analyzer) const {
  const int height = block_lanes(buffer_->type);
  const Var& inner = depth_.inner.var;
  const Var panel("panel", kInt64);
  const Var group("group", kInt64);
  const auto point_of = [&](const Expr& member) {
    return points.min + minimum(panel * width_ + group * height + member, points.extent - 1);
  };
  std::vector<Var> members;
  std::vector<Expr> values;
  for (int member = 0; member < height; ++member) values.push_back(value_at(members.emplace_back("point", kInt64)));

  const Var member("member", kInt64);
  const Stmt singly =
      loop_over(member, {int64(0), int64(height)},
                Store{buffer_, {place(panel, group * height + member, term())}, value_at(point_of(member))});
  const int lanes = lanes_along(depth_.inner, {factor_.value}, buffer_->type, 1, target_, analyzer);
  const Stmt vectors = interleave(inner, lanes, values, [&](const Expr& piece, int position) {
    std::vector<Stmt> stores;
    for (int first = 0; first < piece.type().lanes; first += height) {
      std::vector<int> picks(height);
      std::iota(picks.begin(), picks.end(), first);
      const Expr start = place(panel, group * height, term() + (position + first) / height);
      stores.emplace_back(Store{buffer_, {Ramp{start, int64(1), height}}, Shuffle{{piece}, picks}});
    }
    return sequence(stores);
  });
  const auto& [first, count] = depth_.inner_range;
  const Expr left = analyzer.simplify(floor_mod(count, lanes));
  Stmt body = for_each_run(
      sequence({in_steps(inner, lanes, first, floor_div(count, lanes), without_masks(vectors, vectors, analyzer)),
                is_constant(left, 0) ? Stmt() : loop_over(inner, {first + count - left, left}, singly)}));
  for (int each = 0; each < height; ++each) body = Let{members[each], point_of(int64(each)), body};
  return For{panel, tiles_of(points.extent, width_), For{group, int64(width_ / height), body}};
}

Stmt Panels::copy_along_side(const Range& points, Analyzer& analyzer) const {
  const Var panel("panel", kInt64);
  const Axis point{Var("point", kInt64), factor_.side.size};
  analyzer.bind_range(point.var, point.extent);
  const auto store = [&](const Expr& value) {
    return Store{buffer_, {place(panel, point.var - points.min - panel * width_, term())}, value};
  };
  const Expr value = value_at(point.var);
  const int lanes = lanes_along(point, {value}, buffer_->type, 1, target_, analyzer);
  const Expr first = points.min + panel * width_;
  const Expr whole = floor_div(points.extent, width_);
  const Expr left = analyzer.simplify(floor_mod(points.extent, width_));
  const Stmt last = sequence({cover(point.var, {first, int64(width_)}, target_.vector_bytes / buffer_->type.bytes(),
                                    store(constant(buffer_->type, 0)), analyzer),
                              cover(point.var, {first, left}, lanes, store(value), analyzer)});
  const Stmt one_term = sequence(
      {loop_over(panel, {int64(0), whole}, cover(point.var, {first, int64(width_)}, lanes, store(value), analyzer)),
       guarded(gt(left, 0), substitute(last, {{panel, whole}}))});
  return for_each_run(loop_over(depth_.inner.var, depth_.inner_range, one_term));
}

// One term's points are first put in a line, since the side's runs need not end with the panels.
Stmt Panels::copy_runs(const Range& points, Analyzer& analyzer) const {
  const DataType type = buffer_->type;
  const Buffer line = local_array("line", type, int64(count_ * width_));
  const Var panel("panel", kInt64);
  const Var point("point", kInt64);
  const Expr panels = tiles_of(points.extent, width_);
  const auto each_point = [&](const Stmt& body) {
    const int lanes = target_.vector_bytes / type.bytes();
    return loop_over(panel, {int64(0), panels}, cover(point, {int64(0), int64(width_)}, lanes, body, analyzer));
  };
  const int lanes = lanes_along(factor_.side.axes.back(), {factor_.value}, type, 1, target_, analyzer);
  const Stmt read = cover_side(factor_.side, points, lanes, analyzer, [&](const Expr& position) {
    return Store{line, {position - points.min}, factor_.value};
  });
  const Load in_line{line, {panel * width_ + point}};
  const Stmt one_term = sequence({read, each_point(Store{buffer_, {place(panel, point, term())}, in_line})});
  return Allocate{line, sequence({each_point(Store{line, in_line.indices, constant(type, 0)}),
                                  for_each_run(loop_over(depth_.inner.var, depth_.inner_range, one_term))})};
}

}  // namespace treadle
