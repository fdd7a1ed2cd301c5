// The innermost loops of a map on a CPU: whole vectors, then what is left over.

#include "rules/cpu_rows.h"

#include <numeric>

#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "rules/cpu_vectors.h"

namespace treadle {
namespace {

/// Streaming part of a cache line is slower than an ordinary store, so a run must be mostly whole lines.
constexpr int64_t kShortestStreamedBytes = 512;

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
    return Store{.buffer = store.buffer, .indices = {places}, .value = piece, .is_streaming = streams};
  });
}

Stmt one_vector(const Row& row, int lanes, bool streams, Analyzer& analyzer) {
  std::vector<Stmt> stores;
  for (Store store : row.stores) {
    store.is_streaming = streams;
    stores.push_back(row.bundle ? interleaved_store(row, store, lanes, streams) : store);
  }
  Stmt vector = row.bundle ? sequence(stores) : in_lanes(row.axis.var, lanes, sequence(stores));
  if (is_constant(row.axis.extent, lanes)) return vector;  // its masks are mostly constants
  const Stmt singly = loop_over(row.axis.var, {row.axis.var, int64(lanes)}, one_point(row));
  return without_masks(vector, row.has_cheap_masks && !row.bundle ? vector : singly, analyzer);
}

}  // namespace

void plan_streaming(Row& row, const Expr& is_wanted, const Axis* next, Analyzer& analyzer) {
  row.streams = boolean(false);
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
  Expr is_long = ge(row_elements, kShortestStreamedBytes / output->type.bytes());
  if (const int64_t factor = analyzer.known_factor(place->base); factor % block == 0) {
    const Expr pitch = next ? pace_of(place->base, *next, analyzer).stride : Expr();
    if (pitch && analyzer.can_prove_equal(pitch, row_elements)) is_long = boolean(true);
  } else if (factor % unit == 0 && !is_false(is_long)) {
    row.period = static_cast<int>(block / std::gcd<int64_t>(block, unit));
    // In this form the start cancels out of the store's index, which leaves a plain multiple of the block.
    const Expr start = analyzer.simplify(floor_div(place->base, unit));
    row.lead = tiles_of(start, row.period) * row.period - start;
  } else {
    return;
  }
  row.streams = both(is_wanted, is_long);
}

Stmt write_row(const Row& row, const Expr& first, int64_t length, Analyzer& analyzer) {
  const Var& axis = row.axis.var;
  const Expr lead = row.lead ? select(row.streams, row.lead, int64(0)) : int64(0);
  const Var begin("begin", kInt64);
  const Var count("count", kInt64);
  const auto vectors = [&](bool streams) {
    const Expr from = streams && row.lead ? first + row.lead : first;
    return in_steps(axis, row.lanes, from, floor_div(count, row.lanes), one_vector(row, row.lanes, streams, analyzer));
  };
  const Stmt whole =
      as_int(row.streams) ? vectors(is_true(row.streams)) : If{row.streams, vectors(true), vectors(false)};

  Stmt rest = no_op();
  if (const std::optional<int64_t> extent = as_int(row.axis.extent); extent && !row.lead) {
    if (const int left = static_cast<int>(*extent % row.lanes); left > 0) {
      const Stmt last =
          fresh_copy(one_vector(row, left, is_true(row.streams), analyzer), {{axis, int64(*extent - left)}});
      rest = guarded(ge(first + length, *extent), last);
    }
  } else {
    // One loop does the points at both ends, so that there is one scalar copy of the stores to compile.
    const Var spare("spare", kInt64);
    const Expr before = row.lead ? select(eq(first, 0), minimum(lead, row.axis.extent), int64(0)) : int64(0);
    const Expr after = floor_mod(count, row.lanes);
    const Expr from_end = begin + count - after + (spare - before);
    const Expr point = row.lead ? select(lt(spare, before), spare, from_end) : from_end;
    const Var named(axis.name(), kInt64);
    rest = For{spare, before + after, Let{named, point, fresh_copy(one_point(row), {{axis, named}})}};
  }
  return Let{begin, first + lead,
             Let{count, maximum(minimum(row.axis.extent - begin, length), 0), sequence({whole, rest})}};
}

}  // namespace treadle
