#include "schedule/schedule.h"

#include <algorithm>

#include "arith/accesses.h"
#include "arith/operands.h"
#include "ir/queries.h"
#include "ir/verify.h"
#include "schedule/concurrency.h"
#include "schedule/instances.h"

namespace treadle {
namespace {

constexpr size_t kMostNamesListed = 20;

std::vector<std::string> block_names(const Stmt& root) {
  std::vector<std::string> names;
  for_each_path(root, [&](const Path& path) {
    if (const auto* block = path.back().as<Block>()) names.push_back(block->name);
    return true;
  });
  return names;
}

std::string numbered_apart(const std::string& name, const std::multiset<std::string>& taken, size_t number = 1) {
  while (taken.contains(fmt::format("{}_{}", name, number))) ++number;
  return fmt::format("{}_{}", name, number);
}

/// Numbers the blocks that share a name.
class BlockNamer {
 public:
  explicit BlockNamer(const Stmt& root) {
    for (const std::string& name : block_names(root)) {
      if (taken_.contains(name)) repeats[name] = 0;
      taken_.insert(name);
    }
  }

  Stmt operator()(const Stmt& stmt) {
    if (repeats.empty()) return stmt;
    Stmt result = map_children(stmt, [&](const Stmt& child) { return (*this)(child); });
    if (!result.as<Block>() || !repeats.contains(result.as<Block>()->name)) return result;
    Block block = *result.as<Block>();
    block.name = *taken_.insert(numbered_apart(block.name, taken_, ++repeats[block.name]));
    const SiteScope here(stmt.site());
    return block;
  }

  std::map<std::string, size_t> repeats;

 private:
  std::multiset<std::string> taken_;
};

StorageUse real_use(const Stmt& stmt) {
  Analyzer analyzer(Arithmetic::indices);
  StorageUse use;
  for (const Access& access : accesses_in(stmt, analyzer))
    (access.is_write ? use.written : use.read).insert(access.storage);
  return use;
}

}  // namespace

Schedule::Schedule(Module module) : module_(std::move(module)) {
  for (auto& [name, function] : module_.functions) {
    verify(function);
    BlockNamer namer(function.body);
    function.body = namer(function.body);
    for (const auto& [block, count] : namer.repeats) ambiguous_.emplace(name, block);
  }
}

Schedule::Schedule(const Function& function) : Schedule(Module{.functions = {{"main", function}}}) {}

const std::string& Schedule::function_name(const std::string& asked) const {
  const auto& functions = module_.functions;
  const std::string& chosen = asked.empty() ? working_on_ : asked;
  if (chosen.empty() && functions.size() == 1) return functions.begin()->first;
  if (const auto found = functions.find(chosen.empty() ? "main" : chosen); found != functions.end())
    return found->first;
  std::vector<std::string> names;
  names.reserve(functions.size());
  for (const auto& [name, function] : functions) names.push_back(name);
  throw ScheduleError("the module has no function `{}`", chosen.empty() ? "main" : chosen)
      .help("call work_on with one of: {}", join(names));
}

void Schedule::work_on(const std::string& function) { working_on_ = function_name(function); }

const Function& Schedule::function_of(const StmtRef& ref) const {
  return module_.functions.at(function_name(function_name_of(ref)));
}

Path Schedule::locate(const StmtRef& ref) const {
  const Stmt& body = function_of(ref).body;
  if (const auto* loop = std::get_if<LoopRef>(&ref)) {
    if (Path path = path_to_loop(body, loop->var); !path.empty()) return path;
    throw ScheduleError("loop `{}` no longer exists", loop->var)
        .help("use the loops that split or fuse returned, or call get_loops again");
  }
  const auto& block = std::get<BlockRef>(ref);
  const auto renamed = renamed_.find({block.function, block.name});
  if (Path path = path_to_block(body, renamed == renamed_.end() ? block.name : renamed->second); !path.empty())
    return path;
  throw ScheduleError("block `{}` no longer exists", block.name)
      .help("it was inlined; schedule the block that took it in");
}

Path Schedule::locate_beside(const LoopRef& loop, const StmtRef& other) const {
  if (&function_of(loop) != &function_of(other)) {
    throw ScheduleError("loop `{}` is in another function, `{}`", loop.var, loop.function);
  }
  return locate(loop);
}

BlockRef Schedule::get_block(const std::string& name, const std::string& function) const {
  const std::string& owner = function_name(function);
  const Stmt& body = module_.functions.at(owner).body;
  if (!path_to_block(body, name).empty()) return {owner, name};
  std::vector<std::string> names = block_names(body);
  if (names.size() > kMostNamesListed) {
    names.resize(kMostNamesListed);
    names.emplace_back("...");
  }
  throw ScheduleError("function `{}` {} named `{}`", owner,
                      ambiguous_.contains({owner, name}) ? "had several blocks" : "has no block", name)
      .help("its blocks are: {}", join(names));
}

std::string Schedule::unused_block_name(const std::string& function, const std::string& wanted) const {
  const std::vector<std::string> names = block_names(module_.functions.at(function).body);
  std::multiset<std::string> taken(names.begin(), names.end());
  for (const auto& [former, present] : renamed_) taken.insert(former.second);
  return taken.contains(wanted) ? numbered_apart(wanted, taken) : wanted;
}

std::vector<LoopRef> Schedule::get_loops(const BlockRef& block) const {
  const Path path = locate(block);
  std::vector<LoopRef> loops;
  for (size_t depth = scope_depth(path); depth < path.size(); ++depth) {
    if (const auto* loop = path[depth].as<For>()) loops.push_back({block.function, loop->var});
  }
  return loops;
}

std::vector<BlockRef> Schedule::get_child_blocks(const StmtRef& parent) const {
  const std::string function = function_name_of(parent);
  std::vector<BlockRef> blocks;
  for (const Stmt& child : child_blocks(get(parent))) blocks.push_back({function, child.as<Block>()->name});
  return blocks;
}

std::vector<BlockRef> Schedule::neighbours(const BlockRef& block, bool are_consumers) const {
  const Path path = locate(block);
  const StorageUse own = real_use(path.back());
  const VarSet& link = are_consumers ? own.written : own.read;
  std::vector<BlockRef> found;
  bool is_later = false;
  for (const Stmt& sibling : child_blocks(path[scope_depth(path)])) {
    if (sibling.same_as(path.back())) {
      is_later = true;
    } else if (is_later == are_consumers && path.size() > 1) {
      const StorageUse use = real_use(sibling);
      if (std::ranges::any_of(are_consumers ? use.read : use.written, [&](const Var& v) { return link.contains(v); })) {
        found.push_back({block.function, sibling.as<Block>()->name});
      }
    }
  }
  return found;
}

std::vector<BlockRef> Schedule::get_producers(const BlockRef& block) const { return neighbours(block, false); }
std::vector<BlockRef> Schedule::get_consumers(const BlockRef& block) const { return neighbours(block, true); }

void Schedule::commit(const std::string& function, const Stmt& body) {
  Function& edited = module_.functions.at(function);
  edited.body = body;
  edited.is_hand_scheduled = true;
}

void Schedule::commit_checked(const std::string& function, const Stmt& body, std::string_view step) {
  const Function& before = module_.functions.at(function);
  Function after = before;
  after.body = body;
  try {
    verify(after);
  } catch (const ProgramError& error) {
    throw ScheduleError("cannot {}: afterwards, {}", step, error.reason());
  }
  Dataflow flow(before, std::string(step));
  require_inits_kept(before.body, body, flow);
  for_each_path(body, [&](const Path& path) {
    // An intrinsic's implementation answers for its own loops.
    if (const auto* block = path.back().as<Block>()) return operand_uses(*block).empty();
    const auto* loop = path.back().as<For>();
    if (!loop || !is_concurrent(loop->kind)) return true;
    const std::vector<Race> races = find_races(after, path);
    if (races.empty()) return true;
    // What was unprovable in a loop that was written by hand is the user's own promise. Nothing new is.
    const Path former = path_to_loop(before.body, loop->var);
    const std::vector<Race> promised = former.empty() ? std::vector<Race>() : find_races(before, former);
    const auto race = std::ranges::find_if(races, [&](const Race& found) {
      return std::ranges::none_of(
          promised, [&](const Race& old) { return old.cause == found.cause && old.storage == found.storage; });
    });
    if (race == races.end()) return true;
    throw ScheduleError("cannot {}: the iterations of loop `{}` could then no longer run at once", step, loop->var)
        .note(race->site, "{}", race->reason)
        .help("{}", race->remedy);
  });
  commit(function, body);
}

}  // namespace treadle
