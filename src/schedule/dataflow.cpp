#include "schedule/dataflow.h"

#include <algorithm>

#include "arith/coverage.h"

namespace treadle {
namespace {

bool share_a_while(const Access& a, const Access& b) {
  const auto end = std::ranges::mismatch(a.path, b.path).in1;
  return std::any_of(a.path.begin(), end, [](const Stmt* step) { return step->as<While>() != nullptr; });
}

}  // namespace

Dataflow::Dataflow(const Function& function, std::string step)
    : body_(function.body), step_(std::move(step)), analyzer_(function, Arithmetic::indices) {}

void Dataflow::collect() {
  if (!accesses_.empty()) return;
  accesses_ = accesses_in(body_, analyzer_);
  lists_ = by_storage(accesses_);
}

const AccessList& Dataflow::to(const Var& storage) {
  collect();
  return lists_[storage];
}

AccessList Dataflow::inside(const Stmt& stmt) {
  collect();
  AccessList found;
  for (const Access& access : accesses_) {
    const auto step = std::ranges::find_if(access.path, [&](const Stmt* s) { return s->same_as(stmt); });
    const auto depth = static_cast<size_t>(step - access.path.begin());
    if (step != access.path.end() && (!access.owner || *access.owner < depth)) found.push_back(&access);
  }
  return found;
}

AccessList Dataflow::readers_of(const Stmt& block) {
  AccessList readers;
  VarSet outputs;
  for (const Access* write : inside(block)) {
    if (!write->is_write || !outputs.insert(write->storage).second) continue;
    if (!is_temporary(*write)) {
      throw refusal("it writes `{}`, which is not a temporary of a block", write->storage)
          .help("schedule this block's own loops, or fuse its producer into it");
    }
    for (const Access* other : to(write->storage)) {
      const Site& site = other->path.back()->site();
      if (!other->buffer || other->buffer != write->buffer) {
        throw refusal("`{}` is also reached through a pointer or a view", write->storage).note(site, "here");
      }
      if (other->is_inside(block)) continue;
      if (other->is_write)
        throw refusal("it is not the only writer of `{}`", write->storage).note(site, "this is another");
      if (other < write) throw refusal("`{}` is read before it", write->storage).note(site, "here");
      readers.push_back(other);
    }
  }
  if (outputs.empty()) throw refusal("it writes nothing");
  std::ranges::sort(readers);
  return readers;
}

void Dataflow::require_stable_inputs(const Stmt& block, const AccessList& readers) {
  if (readers.empty()) return;
  const AccessList own = inside(block);
  VarSet inputs;
  for (const Access* access : own) {
    if (!access->is_write) inputs.insert(access->storage);
  }
  for (const Var& input : inputs) {
    for (const Access* write : to(input)) {
      if (!write->is_write || write->is_inside(block)) continue;
      // A write in a loop around both is harmless if each iteration reads only what that iteration produced.
      const auto is_unaffected = [&](const Access* reader) {
        const size_t depth = std::max(common_loop_count(*write, *reader), common_loop_count(*write, *own.front()));
        if (share_a_while(*write, *reader)) return false;
        return depth == 0 || feeding_depth(*reader, to(reader->storage), {}, analyzer_) >= depth;
      };
      const bool is_between = own.front() < write && write < readers.back();
      if (!is_between && std::ranges::all_of(readers, is_unaffected)) continue;
      throw refusal("its input `{}` may change before its output is read", input)
          .note(write->path.back()->site(), "it is written here");
    }
  }
}

bool is_temporary(const Access& access) { return access.owner && access.path[*access.owner]->as<Block>(); }

}  // namespace treadle
