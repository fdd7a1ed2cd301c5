// The annotations count a loop's statements as the user wrote them, and the first passes add others and move some. So
// `mark_pipelines` runs before those, and puts each statement in a loop of one step that bears its number.
//
//   for k in range(n), stage=[0, 1]:           for k in range(n), stage=[0, 1]:
//     load(k)                           =>       for _ in range(1), number=0: load(k)
//     compute(k)                                 for _ in range(1), number=1: compute(k)

#include "lower/pipeline.h"

#include <algorithm>

#include "arith/operands.h"
#include "arith/regions.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "lower/local_stage.h"
#include "lower/passes.h"
#include "support/stack.h"

namespace treadle {
namespace {

constexpr const char* kStages = "software_pipeline_stage";
constexpr const char* kOrders = "software_pipeline_order";
constexpr const char* kAsyncStages = "software_pipeline_async_stages";
constexpr const char* kDoubleBuffer = "double_buffer_scope";
constexpr const char* kNumber = "software_pipeline_number";

constexpr int64_t kLastStage = 63;
/// A prologue, a body and an epilogue.
constexpr int kPipelineParts = 3;

std::vector<int64_t> list_of(const For& loop, const char* key) {
  const auto found = loop.attributes.find(key);
  if (found == loop.attributes.end()) return {};
  const auto* items = std::get_if<std::vector<Attribute>>(&found->second.value);
  const auto is_integer = [](const Attribute& item) { return std::holds_alternative<int64_t>(item.value); };
  if (!items || !std::ranges::all_of(*items, is_integer)) throw ProgramError("`{}` takes a list of integers", key);
  std::vector<int64_t> values;
  for (const Attribute& item : *items) values.push_back(std::get<int64_t>(item.value));
  return values;
}

std::optional<int> number_of(const For& loop) {
  const auto found = loop.attributes.find(kNumber);
  if (found == loop.attributes.end()) return std::nullopt;
  return static_cast<int>(std::get<int64_t>(found->second.value));
}

bool is_pipelined(const Stmt& stmt) { return stmt.as<For>() && has_pipeline_annotations(*stmt.as<For>()); }
bool is_numbered(const Stmt& stmt) { return stmt.as<For>() && number_of(*stmt.as<For>()); }
bool is_sequential(const For& loop) { return loop.kind == LoopKind::serial || loop.kind == LoopKind::unrolled; }

/// If `stmt` only declares something for another statement or guards it, that statement. Otherwise nothing.
Stmt wrapped_by(const Stmt& stmt) {
  return match(
      stmt, [](const Let& let) { return let.body; }, [](const Allocate& allocate) { return allocate.body; },
      [](const View& view) { return view.body; },
      [](const If& branch) { return branch.otherwise ? Stmt() : branch.then; },
      [](const Block& block) { return block.init || !operand_uses(block).empty() ? Stmt() : block.body; },
      [](const auto&) { return Stmt(); });
}

Stmt rewrapped(const Stmt& wrapper, const Stmt& body) {
  const SiteScope here(wrapper.site());
  return match(wrapper, [&]<class Node>(Node node) -> Stmt {
    if constexpr (std::is_same_v<Node, If>) {
      node.then = body;
    } else if constexpr (requires { node.body = body; }) {
      node.body = body;
    }
    return node;
  });
}

/// Whether the annotations count what is inside `stmt`. They look through any wrapper around a loop's whole body, but
/// through a guard or a block that stands among other statements only if it is a plain block around a sequence.
bool is_looked_through(Stmt stmt, bool is_whole_body) {
  for (; stmt && !stmt.as<Seq>() && !is_pipelined(stmt); stmt = wrapped_by(stmt)) {
    const auto* block = stmt.as<Block>();
    if (!is_whole_body && (stmt.as<If>() || (block && (block->predicate || !block->body.as<Seq>())))) return false;
  }
  return static_cast<bool>(stmt);
}

/// Numbers the statements in `stmt`, and adds the site of each to `sites`.
Stmt numbered(const Stmt& stmt, bool is_whole_body, std::vector<Site>& sites) {
  const SiteScope here(stmt.site());
  const auto number = static_cast<int>(sites.size());
  if (const auto* seq = stmt.as<Seq>()) {
    std::vector<Stmt> members;
    for (const Stmt& member : seq->body) members.push_back(numbered(member, false, sites));
    return sequence(members);
  }
  if (is_pipelined(stmt)) {
    For inner = *stmt.as<For>();
    inner.attributes[kNumber] = {int64_t{number}};
    sites.insert(sites.end(), kPipelineParts, stmt.site());
    return inner;
  }
  if (is_looked_through(stmt, is_whole_body)) {
    return rewrapped(stmt, with_stack_room([&] { return numbered(wrapped_by(stmt), is_whole_body, sites); }));
  }
  sites.push_back(stmt.site());
  const std::optional<LocalStage> stage = local_stage_of(stmt);
  if (!stage) return numbered_statement(number, stmt);
  sites.push_back(stmt.site());
  return Block{
      .name = stage->registers->name,
      .allocations = {stage->registers},
      .body = sequence({numbered_statement(number, stage->load), numbered_statement(number + 1, stage->store)})};
}

void check_annotations(const For& loop, const std::vector<Site>& sites) {
  if (!is_sequential(loop)) {
    throw ProgramError("cannot pipeline loop `{}`, whose iterations run at once", loop.var)
        .help("annotate a serial loop");
  }
  if (jumps_out(loop.body)) {
    throw ProgramError("cannot pipeline loop `{}`, which may leave an iteration early", loop.var)
        .help("put the rest of the iteration under an `if` instead");
  }
  for (const char* key : {kStages, kOrders}) {
    if (!loop.attributes.contains(key)) {
      throw ProgramError("loop `{}` has pipeline annotations, but no `{}`", loop.var, key)
          .help("give both `{}` and `{}`", kStages, kOrders);
    }
    const size_t entries = list_of(loop, key).size();
    if (entries == sites.size()) continue;
    ProgramError error("`{}` has {} entries, but loop `{}` has {} statements", key, entries, loop.var, sites.size());
    for (size_t i = 0; i < sites.size(); ++i) error = ProgramError(std::move(error).note(sites[i], "statement {}", i));
    throw std::move(error).help("give one entry a statement, and three for a loop that is pipelined itself");
  }
  const std::vector<int64_t> stages = list_of(loop, kStages);
  if (std::ranges::any_of(stages, [](int64_t stage) { return stage < 0 || stage > kLastStage; })) {
    throw ProgramError("`{}` takes integers from 0 to {}", kStages, kLastStage);
  }
  std::set<int64_t> taken;
  for (const int64_t order : list_of(loop, kOrders)) {
    if (taken.insert(order).second) continue;
    throw ProgramError("`{}` gives two statements the position {}", kOrders, order).help("give each its own");
  }
  for (const int64_t stage : list_of(loop, kAsyncStages)) {
    if (std::ranges::count(stages, stage) > 0) continue;
    throw ProgramError("`{}` names stage {}, which no statement of loop `{}` is in", kAsyncStages, stage, loop.var);
  }
}

std::optional<Stmt> marked(const For& original) {
  if (original.attributes.contains(kNumber)) throw ProgramError("the annotation `{}` is the compiler's own", kNumber);
  if (!has_pipeline_annotations(original)) return std::nullopt;
  For loop = original;
  std::vector<Site> sites;
  loop.body = numbered(loop.body, true, sites);
  check_annotations(original, sites);
  return loop;
}

/// Names the output that is to be a double buffer, since passes change the list that its index is into.
std::optional<Stmt> marked(const Block& original) {
  if (!original.attributes.contains(kDoubleBuffer)) return std::nullopt;
  Block block = original;
  Attribute& output = block.attributes[kDoubleBuffer];
  const std::vector<Region> writes = writes_of(block);
  const auto* index = std::get_if<int64_t>(&output.value);
  if (!index || *index < 0 || *index >= std::ssize(writes)) {
    throw ProgramError("`{}` takes the index of an output, of which block `{}` has {}", kDoubleBuffer, block.name,
                       writes.size());
  }
  output = {writes[*index].buffer->name};
  return block;
}

/// Takes a loop's body apart, down to the statements that `is_unit` picks and those with no such one inside.
class Splitter {
 public:
  Splitter(const For& loop, FunctionRef<bool(const Stmt&)> is_unit) : pipeline{loop}, is_unit_(is_unit) {
    for (const char* key : {kStages, kOrders, kAsyncStages, kNumber}) pipeline.loop.attributes.erase(key);
    split(loop.body);
  }

  /// Throws ProgramError unless each statement can work out for itself what it shares with others.
  void check_wrappers() const {
    const For& loop = pipeline.loop;
    const VarSet written = storage_use(loop.body).written;
    VarSet inner{loop.var};
    for (const Stmt& wrapper : opened_) {
      if (const auto* allocate = wrapper.as<Allocate>()) {
        const Expr span = span_of(allocate->buffer);
        if (span.effect() == Effect::none && !uses_any(span, inner)) continue;
        throw ProgramError("cannot pipeline loop `{}`: the size of `{}` may change between iterations", loop.var,
                           allocate->buffer)
            .help("allocate it at its largest size");
      }
      if (const auto* let = wrapper.as<Let>()) inner.insert(let->var);
      if (const auto* block = wrapper.as<Block>()) {
        for (const Iterator& iterator : block->iterators) inner.insert(iterator.var);
      }
      walk(rewrapped(wrapper, no_op()), [&](const Expr& value) {
        const auto* load = value.as<Load>();
        if (load ? !written.contains(load->buffer->data) : value.effect() != Effect::writes) return;
        throw ProgramError("cannot pipeline loop `{}`: several statements need `{}`, which the loop may change",
                           loop.var, value)
            .note(wrapper.site(), "it is worked out here")
            .help("store it in a local buffer, in a statement with a stage of its own");
      });
    }
  }

  Pipeline pipeline;
  std::vector<std::optional<int>> numbers;  ///< of each statement

 private:
  bool holds_units(Stmt stmt) const {
    while (stmt && !stmt.as<Seq>() && !is_unit_(stmt)) stmt = wrapped_by(stmt);
    if (!stmt || !stmt.as<Seq>()) return static_cast<bool>(stmt);
    return with_stack_room([&] {
      return std::ranges::any_of(stmt.as<Seq>()->body, [&](const Stmt& member) { return holds_units(member); });
    });
  }

  void split(const Stmt& stmt) {
    if (const auto* seq = stmt.as<Seq>()) {
      for (const Stmt& member : seq->body) split(member);
    } else if (wrapped_by(stmt) && holds_units(stmt)) {
      opened_.push_back(stmt);
      if (const auto* allocate = stmt.as<Allocate>()) pipeline.buffers.push_back(allocate->buffer);
      around_.push_back(stmt);
      with_stack_room([&] { split(wrapped_by(stmt)); });
      around_.pop_back();
    } else {
      add(stmt);
    }
  }

  void add(const Stmt& stmt) {
    numbers.push_back(is_numbered(stmt) ? number_of(*stmt.as<For>()) : std::nullopt);
    Stmt whole = numbers.back() ? stmt.as<For>()->body : stmt;
    for (auto wrapper = around_.rbegin(); wrapper != around_.rend(); ++wrapper) {
      const auto* view = wrapper->as<View>();
      if (view ? names(whole, view->buffer->data) : !wrapper->as<Allocate>()) whole = rewrapped(*wrapper, whole);
    }
    pipeline.statements.push_back({whole, stmt.site()});
  }

  static bool names(const Stmt& stmt, const Var& storage) {
    const StorageUse use = storage_use(stmt);
    return use.read.contains(storage) || use.written.contains(storage);
  }

  FunctionRef<bool(const Stmt&)> is_unit_;
  std::vector<Stmt> around_;  // the wrappers of the current statement, outermost first
  std::vector<Stmt> opened_;  // all that there have been
};

bool overlap(const VarSet& a, const VarSet& b) {
  return std::ranges::any_of(a, [&](const Var& var) { return b.contains(var); });
}

}  // namespace

int Pipeline::depth() const {
  return statements.empty() ? 0 : std::ranges::max(statements, {}, &PipelineStatement::stage).stage;
}

bool has_pipeline_annotations(const For& loop) {
  return loop.attributes.contains(kStages) || loop.attributes.contains(kOrders) ||
         loop.attributes.contains(kAsyncStages);
}

Stmt numbered_statement(int number, const Stmt& stmt) {
  return For{
      .var = Var("once"), .extent = constant(kInt32, 1), .body = stmt, .attributes = {{kNumber, {int64_t{number}}}}};
}

Function mark_pipelines(const Function& function, const Target& /*target*/) {
  Function result = function;
  result.body = rewrite(
      function.body, [](const For& loop) { return marked(loop); }, [](const Block& block) { return marked(block); });
  return result;
}

Pipeline annotated_pipeline(const For& loop) {
  const auto is_unit = [](const Stmt& stmt) { return is_numbered(stmt); };
  const Splitter parts(loop, is_unit);
  parts.check_wrappers();
  const std::vector<int64_t> stages = list_of(loop, kStages);
  const std::vector<int64_t> orders = list_of(loop, kOrders);
  const std::vector<int64_t> async_stages = list_of(loop, kAsyncStages);

  Pipeline pipeline = parts.pipeline;
  pipeline.number = number_of(loop);
  pipeline.statements.clear();
  // What a pass has put beside an inner pipeline, as the init of its reduction, goes with the next statement.
  std::vector<Stmt> added;
  for (size_t i = 0; i < parts.numbers.size(); ++i) {
    const PipelineStatement& part = parts.pipeline.statements[i];
    added.push_back(part.stmt);
    const std::optional<int> number = parts.numbers[i];
    if (!number) continue;
    pipeline.statements.push_back({.stmt = sequence(std::exchange(added, {})),
                                   .site = part.site,
                                   .number = *number,
                                   .stage = static_cast<int>(stages[*number] - std::ranges::min(stages)),
                                   .order = orders[*number],
                                   .is_async = std::ranges::count(async_stages, stages[*number]) > 0});
  }
  if (!added.empty()) pipeline.statements.back().stmt = sequence({pipeline.statements.back().stmt, sequence(added)});
  return pipeline;
}

VarSet double_buffered_storage(const Stmt& root) {
  VarSet doubled;
  walk(root, [&](const Block& block) {
    const auto found = block.attributes.find(kDoubleBuffer);
    if (found == block.attributes.end()) return;
    for (const Region& output : writes_of(block)) {
      if (found->second == Attribute{output.buffer->name}) doubled.insert(output.buffer->data);
    }
  });
  return doubled;
}

std::optional<Pipeline> double_buffering(const For& loop, const VarSet& doubled) {
  if (doubled.empty() || !is_sequential(loop) || is_constant(loop.extent, 1) || jumps_out(loop.body)) return {};
  const auto is_unit = [&](const Stmt& stmt) { return !wrapped_by(stmt) && overlap(storage_use(stmt).read, doubled); };
  const Splitter parts(loop, is_unit);
  Pipeline pipeline = parts.pipeline;
  VarSet early;  // what must be ready an iteration ahead
  for (const Buffer& buffer : pipeline.buffers) {
    if (doubled.contains(buffer->data)) early.insert(buffer->data);
  }
  if (early.empty()) return {};
  parts.check_wrappers();
  for (auto number = static_cast<int>(pipeline.statements.size()); number-- > 0;) {
    PipelineStatement& statement = pipeline.statements[number];
    StorageUse use = storage_use(statement.stmt);
    statement.order = statement.number = number;
    statement.is_async = overlap(use.written, early);
    statement.stage = statement.is_async ? 0 : 1;
    if (statement.is_async) early.merge(use.read);
  }
  return pipeline;
}

}  // namespace treadle
