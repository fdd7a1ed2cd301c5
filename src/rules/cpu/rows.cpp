// The innermost loops of a map on a CPU: whole vectors, then what is left over.

#include "rules/cpu/rows.h"

#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/cpu/vectors.h"

namespace treadle {
namespace {

/// Streaming part of a cache line is slower than an ordinary store, so a run must be mostly whole lines.
constexpr int64_t kShortestStreamedBytes = 512;
/// A line that gets both kinds of store costs a trip to memory and back, so few may.
constexpr int64_t kShortestMixedBytes = 8192;

int64_t elements_a_point(const Row& row) { return row.bundle ? as_int(row.bundle->extent).value_or(1) : 1; }

Expr first_index(const Row& row, const Store& store) {
  return row.bundle ? substitute(store.indices[0], {{row.bundle->var, int64(0)}}) : store.indices[0];
}

Stmt one_point(const Row& row) {
  const Stmt stores = sequence({row.stores.begin(), row.stores.end()});
  return row.bundle ? loop_over(row.bundle->var, {int64(0), row.bundle->extent}, stores) : stores;
}

Stmt interleaved_store(const Row& row, const Store& store, int lanes, bool streams) {
  std::vector<Expr> values;
  for (int64_t member = 0; member < elements_a_point(row); ++member) {
    values.push_back(substitute(store.value, {{row.bundle->var, int64(member)}}));
  }
  return interleave(row.axis.var, lanes, values, [&](const Expr& piece, int position) -> Stmt {
    const Ramp places{first_index(row, store) + position, int64(1), piece.type().lanes};
    return Store{.buffer = store.buffer,
                 .indices = {places},
                 .value = piece,
                 .mode = streams ? StoreMode::streaming : StoreMode::plain};
  });
}

/// Whether `one_vector` may do some of its points singly.
bool has_scalar_edges(const Row& row) {
  const bool is_masked = is_constant(row.axis.extent, row.lanes) || (row.has_cheap_masks && !row.bundle);
  return !is_masked && has_guarded_loads(one_point(row), row.axis.var);
}

Stmt one_vector(const Row& row, int lanes, bool streams, Analyzer& analyzer) {
  std::vector<Stmt> stores;
  for (Store store : row.stores) {
    store.mode = streams ? StoreMode::streaming : StoreMode::plain;
    stores.push_back(row.bundle ? interleaved_store(row, store, lanes, streams) : store);
  }
  Stmt vector = row.bundle ? sequence(stores) : in_lanes(row.axis.var, lanes, sequence(stores));
  if (is_constant(row.axis.extent, row.lanes)) return branch_on_uniform_guards(vector);  // the masks left are constants
  const Stmt singly = loop_over(row.axis.var, {row.axis.var, int64(lanes)}, one_point(row));
  return without_masks(vector, has_scalar_edges(row) ? singly : vector, analyzer);
}

}  // namespace

void plan_streaming(Row& row, const Expr& is_wanted, const Axis* next, Analyzer& analyzer) {
  const Store& store = row.stores[0];
  const Buffer& output = store.buffer;
  const int64_t unit = elements_a_point(row);
  const int block = block_lanes(output->type);
  const std::optional<Linear> place = analyzer.linear_in(first_index(row, store), row.axis.var);
  if (is_false(is_wanted) || output->alignment < kBlockBytes || output->offset) return;
  if (!place || !is_constant(place->stride, unit) || row.lanes * unit % block != 0) return;
  // What is being updated is in the cache already.
  if (storage_use(one_point(row)).read.contains(output->data)) return;

  const Expr row_elements = row.axis.extent * unit;
  const auto has_bytes = [&](int64_t bytes) { return ge(row_elements, bytes / output->type.bytes()); };
  const int64_t factor = analyzer.known_factor(place->base);
  const bool is_aligned = factor % block == 0;
  const int64_t last_vector = as_int(row.axis.extent) ? block : row.lanes * unit;
  if (is_aligned && analyzer.known_factor(row_elements) % last_vector == 0 && !has_scalar_edges(row)) {
    const Expr pitch = next ? pace_of(place->base, *next, analyzer).stride : Expr();
    const bool rows_touch = pitch && analyzer.can_prove_equal(pitch, row_elements);
    row.streams = rows_touch ? is_wanted : both(is_wanted, has_bytes(kShortestStreamedBytes));
  } else if (is_aligned || (factor % unit == 0 && row.packing == 1)) {  // moving on would split the packed words
    row.streams = both(is_wanted, has_bytes(kShortestMixedBytes));
  }
  if (is_aligned || is_false(row.streams)) return;
  row.period = static_cast<int>(block / std::gcd<int64_t>(block, unit));
  row.start = analyzer.simplify(floor_div(place->base, unit));
}

Stmt write_row(const Row& row, const Expr& first, int64_t length, Analyzer& analyzer) {
  const Var& axis = row.axis.var;
  // In this form the start cancels out of the store's index, which leaves a plain multiple of the period.
  const Var periods("periods", kInt64);
  const Expr to_aligned = row.start ? periods * row.period - row.start : int64(0);
  const Expr lead = row.start ? select(row.streams, to_aligned, int64(0)) : int64(0);
  const Var begin("begin", kInt64);
  const Var count("count", kInt64);
  const auto vectors = [&](bool streams) {
    const Expr from = streams ? first + to_aligned : first;
    return in_steps(axis, row.lanes, from, floor_div(count, row.lanes), one_vector(row, row.lanes, streams, analyzer));
  };
  const Stmt whole =
      as_int(row.streams) ? vectors(is_true(row.streams)) : If{row.streams, vectors(true), vectors(false)};

  Stmt rest = no_op();
  if (const std::optional<int64_t> extent = as_int(row.axis.extent); extent && !row.start) {
    if (const int left = static_cast<int>(*extent % row.lanes); left > 0) {
      const Stmt last =
          fresh_copy(one_vector(row, left, is_true(row.streams), analyzer), {{axis, int64(*extent - left)}});
      rest = guarded(ge(first + length, *extent), last);
    }
  } else {
    // One loop does the points at both ends, so that there is one scalar copy of the stores to compile.
    const Var spare("spare", kInt64);
    const Expr before = row.start ? select(eq(first, 0), minimum(lead, row.axis.extent), int64(0)) : int64(0);
    const Expr after = floor_mod(count, row.lanes);
    const Expr from_end = begin + count - after + (spare - before);
    const Expr point = row.start ? select(lt(spare, before), spare, from_end) : from_end;
    const Var named(axis.name(), kInt64);
    rest = For{spare, before + after, Let{named, point, fresh_copy(one_point(row), {{axis, named}})}};
  }
  const Expr present = maximum(minimum(row.axis.extent - begin, length), 0);
  const Stmt part = Let{begin, first + lead, Let{count, present, sequence({whole, rest})}};
  return row.start ? Let{periods, tiles_of(row.start, row.period), part} : part;
}

}  // namespace treadle
