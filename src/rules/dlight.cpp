#include "rules/dlight.h"

#include <algorithm>

#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "rules/automatic.h"
#include "rules/fallback.h"
#include "schedule/schedule.h"

namespace treadle {
namespace {

/// Whether the schedule accepted the step.
bool attempt(FunctionRef<void()> step) {
  try {
    step();
    return true;
  } catch (const ScheduleError&) {
    return false;
  }
}

std::vector<BlockRef> top_blocks(const Schedule& schedule) {
  const auto* root = schedule.function().body.as<Block>();
  return root ? schedule.get_child_blocks(schedule.get_block(root->name)) : std::vector<BlockRef>();
}

bool is_under_plain_loops(const Schedule& schedule, const BlockRef& block) {
  return std::ranges::all_of(schedule.get_loops(block), [&](const LoopRef& loop) {
    return schedule.get(loop).as<For>()->kind == LoopKind::serial;
  });
}

/// The iterators that are whole indices, in order, but for those of extent 1.
std::vector<Var> index_order(const Block& block, const std::vector<Expr>& indices) {
  std::vector<Var> order;
  for (const Expr& index : indices) {
    const auto iterator = std::ranges::find(block.iterators, Var::from(index), &Iterator::var);
    if (iterator != block.iterators.end() && !is_constant(iterator->extent, 1)) order.push_back(iterator->var);
  }
  return order;
}

/// Which of the block's inputs it reads with the two axes of its output swapped.
std::optional<int> transposed_input(const Block& block) {
  const auto* store = block.body.as<Store>();
  std::vector<Var> swapped = store && !block.init ? index_order(block, store->indices) : std::vector<Var>();
  if (swapped.size() != 2) return std::nullopt;
  std::swap(swapped[0], swapped[1]);
  Buffer input;
  walk(store->value, [&](const Load& load) {
    if (!input && index_order(block, load.indices) == swapped) input = load.buffer;
  });
  const std::vector<Region> reads = reads_of(block);
  const auto region = std::ranges::find(reads, input, &Region::buffer);
  return region == reads.end() ? std::nullopt : std::optional(static_cast<int>(region - reads.begin()));
}

/// How many neighbouring instances of the block read one element of its largest input: the c of `A[i // c, j]`.
int64_t values_per_word(const Block& block) {
  int64_t largest = 0;
  int64_t packing = 1;
  walk(block.body, [&](const Load& load) {
    const int64_t size = as_int(element_count(load.buffer->shape)).value_or(0);
    if (size <= largest) return;
    largest = size;
    packing = 1;
    for (const Expr& index : load.indices) {
      const auto* quotient = index.as<Binary>();
      if (quotient && quotient->op == BinaryOp::floor_div && Var::from(quotient->a))
        packing = as_int(quotient->b).value_or(1);
    }
  });
  return packing;
}

struct TransposeTile {
  int64_t threads_x = 16;
  int64_t threads_y = 8;
  int64_t rows_per_thread = 1;
  int64_t most_lanes = 4;
  int64_t unroll_steps = 256;
  int banks = 32;
};

/// The loops along the rows and columns of the block's output, moved innermost. None unless that is all the loops do.
std::vector<LoopRef> output_loops(Schedule& schedule, const BlockRef& ref) {
  const Stmt stmt = schedule.get(ref);
  const Block& block = *stmt.as<Block>();
  std::vector<LoopRef> order = schedule.get_loops(ref);
  std::vector<LoopRef> axes;
  for (const Var& var : index_order(block, block.body.as<Store>()->indices)) {
    axes.push_back({ref.function, Var::from(std::ranges::find(block.iterators, var, &Iterator::var)->binding)});
    if (std::erase(order, axes.back()) != 1) return {};
  }
  const auto is_unit = [&](const LoopRef& loop) { return is_constant(schedule.get(loop).as<For>()->extent, 1); };
  if (!std::ranges::all_of(order, is_unit)) return {};
  order.insert(order.end(), axes.begin(), axes.end());
  schedule.reorder(order);
  return axes;
}

bool fits(const TransposeTile& tile, const Schedule& schedule, const std::vector<LoopRef>& axes, DataType type,
          const Target& target) {
  const auto rows = as_int(schedule.get(axes[0]).as<For>()->extent);
  const auto columns = as_int(schedule.get(axes[1]).as<For>()->extent);
  if (!rows || !columns || tile.rows_per_thread < 1 || tile.rows_per_thread > target.max_shared_bytes) return false;
  const int64_t height = tile.threads_y * tile.rows_per_thread;
  return *rows <= height * target.max_grid[1] && *columns <= tile.threads_x * target.max_grid[0] &&
         tile.threads_x * tile.threads_y <= target.max_threads_per_block &&
         tile.threads_x * (height + tile.most_lanes + tile.banks) * type.bytes() <= target.max_shared_bytes;
}

void tile_transpose(Schedule& schedule, const BlockRef& block, int input, const std::vector<LoopRef>& axes,
                    const TransposeTile& tile) {
  const auto words = schedule.split(axes[0], {{}, int64(tile.rows_per_thread)});
  const auto rows = schedule.split(words[0], {{}, int64(tile.threads_y)});
  const auto columns = schedule.split(axes[1], {{}, int64(tile.threads_x)});
  schedule.reorder({rows[0], columns[0], rows[1], columns[1], words[1]});
  const int64_t lanes = std::min(tile.rows_per_thread, tile.most_lanes);
  const auto vectors = schedule.split(words[1], {{}, int64(lanes)});
  if (lanes > 1) schedule.vectorize(vectors[1]);
  schedule.bind(rows[0], ThreadAxis::block_y);
  schedule.bind(columns[0], ThreadAxis::block_x);
  schedule.bind(rows[1], ThreadAxis::thread_y);
  schedule.bind(columns[1], ThreadAxis::thread_x);
  schedule.annotate(rows[0], "pragma_auto_unroll_max_step", {tile.unroll_steps});
  schedule.annotate(rows[0], "pragma_unroll_explicit", {int64_t{1}});

  const BlockRef copy = schedule.cache_read(block, input, Scope::shared, {block});
  schedule.compute_at(copy, columns[0], true);
  std::vector<LoopRef> loops = schedule.get_loops(copy);
  loops.erase(loops.begin(), std::ranges::find(loops, columns[0]) + 1);
  const auto parts = schedule.split(schedule.fuse(loops),
                                    {{}, int64(tile.threads_y), int64(tile.threads_x), int64(tile.rows_per_thread)});
  schedule.bind(parts[1], ThreadAxis::thread_y);
  schedule.bind(parts[2], ThreadAxis::thread_x);
  schedule.unroll(parts[3]);
  schedule.storage_align(copy, {.write_index = 0, .axis = -2, .factor = tile.banks, .offset = 1});
}

/// Throws ScheduleError, or gives false, if the function does not fit.
bool schedule_transpose(Schedule& schedule, const Target& target) {
  std::vector<BlockRef> blocks = top_blocks(schedule);
  const auto input_of = [&](const BlockRef& ref) { return transposed_input(*schedule.get(ref).as<Block>()); };
  const auto last = std::ranges::find_if(blocks.rbegin(), blocks.rend(),
                                         [&](const BlockRef& ref) { return input_of(ref).has_value(); });
  if (last == blocks.rend()) return false;
  const BlockRef& block = *last;
  const std::vector<BlockRef> producers(blocks.begin(), last.base() - 1);
  for (auto consumer = last.base(); consumer != blocks.end(); ++consumer) schedule.reverse_compute_inline(*consumer);

  const auto input = input_of(block);
  const std::vector<LoopRef> axes = input ? output_loops(schedule, block) : std::vector<LoopRef>();
  if (!input || axes.empty()) return false;
  TransposeTile tile;
  if (!producers.empty()) tile.rows_per_thread = values_per_word(*schedule.get(producers.front()).as<Block>());
  if (!fits(tile, schedule, axes, reads_of(*schedule.get(block).as<Block>())[*input].buffer->type, target))
    return false;

  tile_transpose(schedule, block, *input, axes, tile);
  for (const BlockRef& producer : producers) schedule.compute_inline(producer);
  return schedule.function().body.as<Block>()->body.as<For>() != nullptr;  // nothing is left outside the kernel
}

}  // namespace

std::optional<Function> gpu_fallback(const Function& function, const Target& target) {
  if (!target.is_gpu()) return std::nullopt;
  Schedule schedule(without_idle_hints(function, target));
  for (const auto merge : {&Schedule::compute_inline, &Schedule::reverse_compute_inline}) {
    for (const BlockRef& block : top_blocks(schedule)) {
      if (is_under_plain_loops(schedule, block)) attempt([&] { (schedule.*merge)(block); });
    }
  }
  Function result = schedule.function();
  Analyzer analyzer(result, Arithmetic::indices);
  result.body = spread_nest(result.body, target, Host(result), analyzer);
  return result;
}

std::optional<Function> gpu_transpose(const Function& function, const Target& target) {
  if (!target.is_gpu()) return std::nullopt;
  Schedule schedule(function);
  bool has_fitted = false;
  attempt([&] { has_fitted = schedule_transpose(schedule, target); });
  return has_fitted ? std::optional(schedule.function()) : std::nullopt;
}

}  // namespace treadle
