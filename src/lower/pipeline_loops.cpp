// Overlaps the iterations of each loop that has pipeline annotations, or that fills a double buffer.
//
//   for k in range(n), stage=[0, 1]:          S = alloc(2, 8)
//     S = alloc(8)                            if 0 < n: load(S[0], 0)
//     load(S, k)                       =>     for k in range(n - 1):
//     compute(S, k)                             load(S[(k + 1) % 2], k + 1)
//                                               compute(S[k % 2], k)
//                                             if 0 < n: compute(S[(n - 1) % 2], n - 1)
//
// Which groups of asynchronous copies a step commits does not depend on `n`: a guard only leaves a group empty. So the
// waits are constants. No copy is in flight when the pipeline ends.
// Needs: marked statements, buffers in their places, and an intrinsic's operands still as matches.

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/code_size.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/substitute.h"
#include "lower/async_copy.h"
#include "lower/capabilities.h"
#include "lower/passes.h"
#include "lower/pipeline.h"

namespace treadle {
namespace {

constexpr const char* kUsesAsyncCopy = "use_async_copy";

/// Each copy of a buffer that is as large starts at a multiple of so many bytes, which suits vectors and tensor cores.
constexpr int kCopyAlignment = 32;
constexpr int kMostUnrolledSteps = 8;
constexpr int64_t kLargestPipeline = 64 * kLargeCodeSize;

bool belongs_to_warp(Scope scope) { return scope == Scope::warp || is_wmma(scope); }

/// `buffer` with a first axis for its copies.
Buffer with_copies(const Buffer& buffer, int copies) {
  const SiteScope here(buffer.site());
  BufferInfo info = *buffer;
  const int64_t bytes =
      std::clamp<int64_t>(as_int(span_of(buffer) * info.type.bytes()).value_or(kCopyAlignment), 1, kCopyAlignment);
  const int alignment = std::max(info.alignment, static_cast<int>(std::bit_floor<uint64_t>(bytes)));
  const int64_t unit = belongs_to_warp(info.scope) ? 1 : alignment / std::gcd(alignment, info.type.bytes());
  const Expr size = tiles_of(span_of(buffer), unit) * unit;
  if (!info.strides.empty() || !identical(size, span_of(buffer))) {
    info.strides = strides_of(buffer);
    info.strides.insert(info.strides.begin(), size);
  }
  info.shape.insert(info.shape.begin(), constant(kInt32, copies));
  return Buffer(std::move(info));
}

/// Has each iteration use its own copy of some buffers, in turn.
class Rotator : public Rewriter {
 public:
  explicit Rotator(Var counter) : counter_(std::move(counter)) {}

  void add(const Buffer& rotating) { buffers_[rotating->data] = rotating; }

 private:
  Expr turn_in(const Buffer& rotating) const { return floor_mod(counter_, *as_int(rotating->shape[0])); }

  bool rotates(const Buffer& buffer) const { return buffers_.contains(buffer->data) && !views_.contains(buffer); }

  template <class Node>
  Node rotated(Node node) const {
    node.buffer = buffers_.at(node.buffer->data);
    node.indices.insert(node.indices.begin(), turn_in(node.buffer));
    return node;
  }

  Buffer redeclare(const Buffer& buffer) override {
    const auto found = buffers_.find(buffer->data);
    if (found == buffers_.end()) return Rewriter::redeclare(buffer);
    const Buffer& rotating = found->second;
    const Expr size = floor_div(strides_of(rotating)[0] * rotating->type.bytes(), buffer->type.bytes());
    BufferInfo view = *Rewriter::redeclare(buffer);
    view.offset = turn_in(rotating) * size + (view.offset ? view.offset : int64(0));
    return *views_.emplace(std::move(view)).first;
  }

  Expr rewrite(const Expr& expr) override {
    if (const auto found = buffers_.find(Var::from(expr)); found != buffers_.end()) {
      AddressOf first{found->second, std::vector(found->second.rank() - 1, constant(kInt32, 0))};
      return rotated(std::move(first));
    }
    const Expr result = rewrite_children(expr);
    if (const auto* load = result.as<Load>(); load && rotates(load->buffer)) return rotated(*load);
    if (const auto* to = result.as<AddressOf>(); to && rotates(to->buffer)) return rotated(*to);
    return result;
  }

  Stmt rewrite(const Stmt& stmt) override {
    Stmt result = rewrite_children(stmt);
    if (const auto* store = result.as<Store>(); store && rotates(store->buffer)) return rotated(*store);
    if (!result.as<Block>()) return result;
    Block block = *result.as<Block>();
    for (auto& [source, operand] : block.matches) {
      if (!rotates(source.buffer)) continue;
      source.buffer = buffers_.at(source.buffer->data);
      source.ranges.insert(source.ranges.begin(), {turn_in(source.buffer), constant(counter_.type(), 1)});
    }
    return block;
  }

  Var counter_;
  VarMap<Buffer> buffers_;
  BufferSet views_;
};

/// Writes out the steps of a pipeline, in the order in which they run.
class StepWriter {
 public:
  /// The steady loop does `unrolled` steps at a time.
  StepWriter(const Pipeline& pipeline, std::vector<PipelineAction> step, Expr count, int unrolled)
      : loop_(pipeline.loop),
        step_(std::move(step)),
        count_(std::move(count)),
        depth_(pipeline.depth()),
        unrolled_(unrolled),
        // The turn in which a loop of unknown length ends is not a constant, so that loop runs the last steps too.
        has_epilogue_(unrolled == 1 || as_int(count_)) {}

  Stmt prologue() {
    std::vector<Stmt> steps;
    for (int step = 0; step < depth_; ++step) {
      steps.push_back(write(
          number(step), [&](int stage) { return stage > step ? boolean(false) : lt(number(step - stage), count_); }));
    }
    return sequence(steps);
  }

  Stmt body() {
    // A wait may be left out only if it is needless after the prologue and after any step of the loop alike.
    if (std::ranges::any_of(step_, [](const PipelineAction& action) { return !action.stmt; })) pending_ = INT32_MAX / 2;
    write(number(0), [](int) { return boolean(false); });

    const Expr steps = has_epilogue_ ? count_ - depth_ : count_ + (unrolled_ - 1);
    For loop = loop_;
    loop.var = Var(loop_.var.name(), count_.type());
    loop.extent = floor_div(steps, unrolled_);
    loop.body = steady_steps(loop.var * unrolled_, unrolled_);
    const std::optional<int64_t> known = as_int(steps);
    if (!known) return loop;
    const int64_t rest = std::max<int64_t>(*known, 0) % unrolled_;
    return sequence({*known < unrolled_ ? Stmt() : loop, steady_steps(steps - rest, static_cast<int>(rest))});
  }

  Stmt epilogue() {
    std::vector<Stmt> steps;
    for (int step = 0; has_epilogue_ && step < depth_; ++step) {
      ended_stages_ = step + 1;
      // A loop that is shorter than the prologue has some of its iterations behind it, or none at all.
      steps.push_back(write(maximum(count_, depth_) + step, [&](int stage) {
        return stage <= step ? boolean(false) : lt(number(depth_ + step - stage), count_);
      }));
    }
    steps.push_back(wait(0));
    return sequence(steps);
  }

 private:
  Expr number(int value) const { return constant(count_.type(), value); }

  Stmt steady_steps(const Expr& first, int count) {
    std::vector<Stmt> steps;
    for (int offset = 0; offset < count; ++offset) {
      const Expr step = first + (depth_ + offset);
      steps.push_back(write(step, [&](int stage) { return has_epilogue_ ? boolean(true) : lt(step - stage, count_); }));
    }
    return sequence(steps);
  }

  /// `is_due` gives the condition on which a stage has an iteration to work on.
  Stmt write(const Expr& step, FunctionRef<Expr(int stage)> is_due) {
    std::vector<Stmt> statements;
    for (const auto& [stage, stmt, pending] : step_) {
      if (pending) statements.push_back(wait(*pending));
      if (!stmt) {
        statements.push_back(commit(stage));
      } else if (const Expr due = is_due(stage); !is_false(due)) {
        statements.push_back(guarded(due, fresh_copy(stmt, {{loop_.var, cast(loop_.var.type(), step - stage)}})));
      }
    }
    return sequence(statements);
  }

  Stmt commit(int stage) {
    is_left_out_.push_back(stage < ended_stages_);
    if (is_left_out_.back()) return {};
    ++pending_;
    return Evaluate{call(Intrinsic::cp_async_commit)};
  }

  /// Waits for all but the groups of the last `commits` commits, some of which the epilogue may have left out.
  Stmt wait(int commits) {
    const auto recent = is_left_out_.end() - std::min<int64_t>(commits, std::ssize(is_left_out_));
    const int groups = commits - static_cast<int>(std::count(recent, is_left_out_.end(), true));
    if (groups >= pending_) return {};
    pending_ = groups;
    return Evaluate{call(Intrinsic::cp_async_wait, {constant(kInt32, groups)})};
  }

  const For& loop_;
  std::vector<PipelineAction> step_;
  Expr count_;
  int depth_;
  int unrolled_;
  bool has_epilogue_;
  int ended_stages_ = 0;           // how many have done their last iteration
  int pending_ = 0;                // the most groups that may be in flight
  std::vector<bool> is_left_out_;  // for each commit so far
};

class Pipeliner : public Rewriter {
 public:
  Pipeliner(const Function& function, const Target& target, VarSet doubled)
      : analyzer_(function, Arithmetic::indices), target_(target), setting_{.doubled = std::move(doubled)} {
    for (const Parameter& parameter : function.parameters) setting_.parameters.insert(parameter.var);
    const auto option = function.attributes.find(kUsesAsyncCopy);
    uses_async_copy_ = has_intrinsic(target, Intrinsic::cp_async) && option != function.attributes.end() &&
                       option->second != Attribute{int64_t{0}};
  }

 private:
  Expr rewrite(const Expr& expr) override { return expr; }

  Stmt rewrite(const Stmt& stmt) override {
    analyzer_.bind(stmt);
    note_variables(stmt);
    const auto* loop = stmt.as<For>();
    const bool is_annotated = loop && has_pipeline_annotations(*loop);
    const Place outer = place_;
    place_.is_in_kernel |= stmt.as<Launch>() || (loop && loop->is_launched());
    place_.is_in_pipeline |= is_annotated;
    Stmt result = rewrite_children(stmt);
    place_ = outer;
    if (!loop) return result;
    if (is_annotated) return write(annotated_pipeline(*result.as<For>()));
    try {
      const std::optional<Pipeline> pipeline = double_buffering(*result.as<For>(), setting_.doubled);
      return pipeline ? write(*pipeline) : result;
    } catch (const ProgramError&) {
      return result;  // a double buffer is only a hint
    }
  }

  /// Finds the variables of `stmt` that may differ among the threads of a block.
  void note_variables(const Stmt& stmt) {
    VarSet& found = setting_.of_threads;
    const auto note = [&](const Var& var, const Expr& value) {
      if (value.effect() != Effect::none || uses_any(value, found)) found.insert(var);
    };
    match(
        stmt, [&](const Let& let) { note(let.var, let.value); },
        [&](const For& loop) {
          if (loop.is_launched() && is_thread_axis(loop.axis)) found.insert(loop.var);
          note(loop.var, loop.extent);
        },
        [&](const Block& block) {
          for (const Iterator& iterator : block.iterators) note(iterator.var, iterator.binding);
        },
        [&](const Launch& launch) {
          for (const ThreadIndex& index : launch.indices) found.insert(index.var);
        },
        [](const auto&) {});
  }

  Stmt write(const Pipeline& pipeline) {
    const For& loop = pipeline.loop;
    // A thread has one queue of copies, which is the outermost pipeline's.
    setting_.may_copy_async = uses_async_copy_ && place_.is_in_kernel && !place_.is_in_pipeline;
    setting_.of_threads.erase(loop.var);
    PipelinePlan plan = plan_pipeline(pipeline, setting_, analyzer_);

    Rotator rotator(loop.var);
    std::vector<Buffer> buffers;
    int64_t period = 1;  // of the buffers in registers, which only constants can index
    for (const Buffer& buffer : pipeline.buffers) {
      const int copies = plan.copies[buffer->data];
      buffers.push_back(copies == 1 ? buffer : with_copies(buffer, copies));
      if (copies > 1) rotator.add(buffers.back());
      if (target_.is_gpu() && (buffer->scope == Scope::local || belongs_to_warp(buffer->scope))) {
        period = std::min<int64_t>(std::lcm(period, copies), kMostUnrolledSteps + 1);
      }
      setting_.doubled.erase(buffer->data);
    }
    for (PipelineAction& action : plan.step) action.stmt = rotator(action.stmt);

    const int unrolled = period > kMostUnrolledSteps ? 1 : static_cast<int>(period);
    if (code_size(loop.body) * (pipeline.depth() + unrolled) > kLargestPipeline) {
      throw ProgramError("pipelining loop `{}` would make too much code", loop.var).help("use fewer stages");
    }
    const Expr extent = loop.var.type() == kInt32 ? loop.extent : cast(kInt64, loop.extent);
    const bool is_named = extent.effect() != Effect::none;
    const Expr count = is_named ? Var("count", extent.type()) : extent;
    StepWriter writer(pipeline, std::move(plan.step), count, unrolled);
    std::vector<Stmt> parts{writer.prologue(), writer.body(), writer.epilogue()};
    for (int number = pipeline.number.value_or(0); Stmt & part : parts) {
      if (loop.unroll_steps != 0) {
        part = For{.var = Var("once"), .extent = constant(kInt32, 1), .body = part, .unroll_steps = loop.unroll_steps};
      }
      if (pipeline.number) part = numbered_statement(number++, part);
    }
    Stmt result = sequence(parts);
    for (auto buffer = buffers.rbegin(); buffer != buffers.rend(); ++buffer) result = Allocate{*buffer, result};
    return is_named ? Let{Var::from(count), extent, result} : result;
  }

  struct Place {
    bool is_in_kernel = false;
    bool is_in_pipeline = false;
  };

  Analyzer analyzer_;
  const Target& target_;
  PipelineSetting setting_;
  bool uses_async_copy_ = false;
  Place place_;
};

}  // namespace

Function pipeline_loops(const Function& function, const Target& target) {
  VarSet doubled = double_buffered_storage(function.body);
  bool has_work = !doubled.empty();
  walk(function.body, [&](const For& loop) { has_work |= has_pipeline_annotations(loop); });
  return has_work ? Pipeliner(function, target, std::move(doubled))(function) : function;
}

}  // namespace treadle
