// Checked rewrites of loops and blocks. Each primitive checks, from real accesses, that the results cannot change, and
// then rewrites. A refusal is a ScheduleError at the current site, and leaves the schedule as it was.
//
// The only state is an immutable module, so copying a schedule is cheap. Queries are in schedule.cpp, and each family
// of primitives has a file of its own. docs/primitives.md shows what each one does.

#pragma once

#include <variant>

#include "schedule/tree.h"

namespace treadle {

/// Stands for a block for as long as the block exists. A schedule makes the names in each function distinct.
struct BlockRef {
  std::string function;
  std::string name;
  bool operator==(const BlockRef&) const = default;
};

/// Stands for a loop until it is split or fused.
struct LoopRef {
  std::string function;
  Var var;
  bool operator==(const LoopRef&) const = default;
};

using StmtRef = std::variant<BlockRef, LoopRef>;

inline std::string function_name_of(const StmtRef& ref) {
  return std::visit([](const auto& known) { return known.function; }, ref);
}

/// One of a block's inputs or outputs, by its place in arith/regions.h's lists.
struct BufferRef {
  bool is_write = false;
  int index = 0;
};

/// A function from indices to indices: `results`, over `inputs`.
struct IndexMap {
  std::vector<Var> inputs;
  std::vector<Expr> results;
};

/// A computation, and other code that does the same. Both take the same buffers.
struct TensorIntrin {
  Function description;
  Function implementation;
};

class Schedule {
 public:
  /// Throws ProgramError if a function is ill-formed.
  explicit Schedule(Module module);
  /// A module with `function` as "main".
  explicit Schedule(const Function& function);

  const Module& module() const { return module_; }
  /// The function that `work_on` chose; otherwise the only one, or "main".
  const Function& function() const { return module_.functions.at(function_name("")); }
  void work_on(const std::string& function);

  Stmt get(const StmtRef& ref) const { return locate(ref).back(); }
  BlockRef get_block(const std::string& name, const std::string& function = "") const;
  /// The loops between a block and the block around it, outermost first.
  std::vector<LoopRef> get_loops(const BlockRef& block) const;
  std::vector<BlockRef> get_child_blocks(const StmtRef& parent) const;
  /// The earlier blocks of the same parent that write what `block` reads.
  std::vector<BlockRef> get_producers(const BlockRef& block) const;
  /// The later blocks of the same parent that read what `block` writes.
  std::vector<BlockRef> get_consumers(const BlockRef& block) const;

  /// One factor may be absent, and is then inferred. Iterations beyond the loop's extent are guarded.
  std::vector<LoopRef> split(const LoopRef& ref, std::vector<Expr> factors, bool preserve_unit_iters = true);
  LoopRef fuse(const std::vector<LoopRef>& refs, bool preserve_unit_iters = true);
  /// The loops take each other's places, in the order given.
  void reorder(const std::vector<LoopRef>& refs);
  LoopRef add_unit_loop(const StmtRef& inner);
  /// Makes one loop of several that have the same extent, and runs their bodies in order.
  LoopRef merge(const std::vector<LoopRef>& refs);

  void bind(const LoopRef& loop, ThreadAxis axis) { set_kind(loop, LoopKind::thread, axis); }
  void parallel(const LoopRef& loop) { set_kind(loop, LoopKind::parallel); }
  void vectorize(const LoopRef& loop) { set_kind(loop, LoopKind::vectorized); }
  void unroll(const LoopRef& loop) { set_kind(loop, LoopKind::unrolled); }
  void annotate(const StmtRef& ref, const std::string& key, const Attribute& value);
  void unannotate(const StmtRef& ref, const std::string& key);

  /// Replaces each load of the block's output by its value.
  void compute_inline(const BlockRef& ref);
  /// Makes the block's one producer store the block's value instead of its own.
  void reverse_compute_inline(const BlockRef& ref);

  /// Copies what is read of the block's `read_index`th input to a new buffer, which `consumers` then read. By default
  /// they are all the blocks that read it after its last write.
  BlockRef cache_read(const BlockRef& ref, int read_index, Scope scope, const std::vector<BlockRef>& consumers = {});
  /// Has the block write a new buffer, which is then copied to its `write_index`th output. `consumers` read the new
  /// one.
  BlockRef cache_write(const BlockRef& ref, int write_index, Scope scope, const std::vector<BlockRef>& consumers = {});
  /// A cache for the one element that each instance touches, laid out by `map` of the block's iterators.
  BlockRef reindex_cache(const BlockRef& ref, BufferRef buffer, Scope scope, const IndexMap& map);
  /// The same, in the buffer's own scope, with an axis for each iterator that the access uses.
  BlockRef reindex(const BlockRef& ref, BufferRef buffer);
  /// Moves a producer into its consumers' loop, where it computes a box around what one iteration reads. `index` is its
  /// place among the loop's statements: -1 is as late as possible, and -2 as early.
  void compute_at(const BlockRef& ref, const LoopRef& loop_ref, bool preserve_unit_loops = false, int index = -1);
  /// Moves a consumer into its producers' loop, where it uses what one iteration writes. `index` is as above.
  void reverse_compute_at(const BlockRef& ref, const LoopRef& loop_ref, bool preserve_unit_loops = false,
                          int index = -1);

  void set_scope(const BlockRef& ref, int write_index, Scope scope);
  void storage_align(const BlockRef& ref, StrideAlignment alignment);
  /// Makes the init a block of its own, before `loop`, and returns it.
  BlockRef decompose_reduction(const BlockRef& ref, const LoopRef& loop);
  /// Gives each iteration of a reduction's loop a partial result, on axis `factor_axis` of a new buffer. Returns the
  /// block that computes those; the old one then combines them.
  BlockRef rfactor(const LoopRef& ref, int factor_axis);

  /// Moves element `i` of the buffer to `map(i)`. `padding`, if there is one, gives the value at each new index that no
  /// element maps to.
  void transform_layout(const BlockRef& ref, BufferRef buffer, const IndexMap& map,
                        const std::optional<IndexMap>& padding = std::nullopt, bool assume_injective = false);
  /// Gives the block the iterators `map(iterators)`, and a new loop for each.
  void transform_block_layout(const BlockRef& ref, const IndexMap& map);
  /// Rounds each iterator's extent up to a multiple, by way of padded copies of the operands.
  void pad_einsum(const BlockRef& ref, const std::vector<int64_t>& multiples);

  /// Makes one block of a loop, or of adjacent blocks.
  BlockRef blockize(const LoopRef& ref, bool preserve_unit_iters = true);
  BlockRef blockize(const std::vector<BlockRef>& refs, bool preserve_unit_iters = true);
  /// Replaces a block or loop that computes what the intrinsic describes.
  void tensorize(const StmtRef& ref, const TensorIntrin& intrinsic, bool preserve_unit_iters = true);

 private:
  const std::string& function_name(const std::string& asked) const;
  const Function& function_of(const StmtRef& ref) const;
  /// The path from the function's body. Throws if the loop or block is gone.
  Path locate(const StmtRef& ref) const;
  /// As `locate`, for a loop that must be in the same function as `other`.
  Path locate_beside(const LoopRef& loop, const StmtRef& other) const;
  std::string unused_block_name(const std::string& function, const std::string& wanted) const;
  std::vector<BlockRef> neighbours(const BlockRef& block, bool are_consumers) const;
  void set_kind(const LoopRef& ref, LoopKind kind, ThreadAxis axis = ThreadAxis::block_x);

  /// The last step of every primitive, and the only one that changes anything.
  void commit(const std::string& function, const Stmt& body);
  /// As `commit`, for a primitive that changes accesses: it first checks that names stay in scope, no init is lost, and
  /// loops whose iterations run at once still may. `step` says what was tried, as in "inline block `B`".
  void commit_checked(const std::string& function, const Stmt& body, std::string_view step);

  Module module_;
  std::string working_on_;
  std::map<std::pair<std::string, std::string>, std::string> renamed_;  // by function and former name
  std::set<std::pair<std::string, std::string>> ambiguous_;             // names that several blocks were given
};

}  // namespace treadle
