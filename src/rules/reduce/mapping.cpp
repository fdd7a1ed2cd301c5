#include "rules/reduce/mapping.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/code_size.h"
#include "ir/substitute.h"
#include "rules/flat_buffers.h"

namespace treadle::reduce {
namespace {

/// With this many threads on each processor, each waiting for so many bytes, memory is kept busy.
constexpr int64_t kBusyThreads = 1024;
constexpr int64_t kBytesInFlight = 64;
constexpr int64_t kLineBytes = 128;
/// A block that reads this many lines of an unaligned row wastes little of those at each end.
constexpr int64_t kUnalignedLines = 4;
constexpr int64_t kMostSteps = 16;
/// The words of a row that a thread keeps in registers. A cluster's keep more, as that lets more rows share a
/// processor.
constexpr int64_t kHeldWords = 32;
constexpr int64_t kHeldWordsInCluster = 64;
/// A thread's other registers, which are enough to work out so many points at once.
constexpr int64_t kWorkingRegisters = 16;
constexpr int64_t kStoredPoints = 8;
constexpr int64_t kRegistersOfProcessor = 1 << 16;
/// Of one thread: its rows, and the points of one round's straight-line code.
constexpr int64_t kMostRows = 64;
constexpr int64_t kMostPoints = 256;
/// Code is also repeated as a team combines each row's totals, and for each way to treat a row of symbolic length.
constexpr int64_t kJoinsOfRow = 32;
constexpr int64_t kKernelsForAnyLength = 3;
/// NVRTC takes as long over a branch as over so many nodes.
constexpr int64_t kSizeOfBranch = 96;
/// The rows of a cell that share a load: of the largest input, and of a smaller one.
constexpr int64_t kMostSharingRows = 8;
constexpr int64_t kRepeatedRows = 4;

/// Fewer threads on a row would waste much of each sector that they load.
constexpr int64_t kFewMembers = 8;
constexpr int64_t kSmallBlock = 128;
constexpr int64_t kUsualBlock = 256;
/// A processor has the registers for two of these, so one can load while the other waits at a barrier.
constexpr int64_t kLargeBlock = 512;
constexpr int64_t kLargestBlock = 1024;
constexpr int64_t kLargestCluster = 8;
constexpr int64_t kMostParts = 1024;
/// A row with fewer rounds is done sooner than a second kernel starts.
constexpr int64_t kFewRounds = 16;
/// What a symbolic extent is taken to be, where a choice must be made now.
constexpr int64_t kUnknownExtent = 1 << 12;

int64_t ceiling(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t power_below(int64_t value) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}
int64_t power_above(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(value, 1)));
}

/// About how many choices guard a load that cannot be made beforehand.
int64_t branch_count(const Expr& value, Analyzer& analyzer) {
  int64_t choices = 0;
  int64_t loads = 0;
  walk(value, [&](const Select& choice) { choices += choice.is_lazy ? 1 : 0; });
  if (choices > 0) walk(value, [&](const Load& load) { loads += is_within_bounds(load, analyzer) ? 0 : 1; });
  return std::min(choices, loads);
}

/// The code that takes a term into the totals of each pass, with their loads and stores.
int64_t join_size(const Chain& chain) {
  constexpr int64_t kSizeOfUpdate = 4;
  int64_t size = 1;
  for (const Pass& pass : chain.passes) {
    if (pass.totals.empty()) continue;
    std::vector<Expr> others;
    others.reserve(pass.totals.size());
    for (const Var& total : pass.totals) others.emplace_back(Var("other", total.type()));
    for (const Expr& joined : pass.join({pass.totals.begin(), pass.totals.end()}, others))
      size += code_size(joined) + kSizeOfUpdate;
  }
  return size;
}

/// Cuts the axes into cells, by the way in which the chain goes through memory.
class Cutter {
 public:
  Cutter(const Chain& chain, const RuleContext& context, Analyzer& analyzer)
      : chain_(chain), context_(context), analyzer_(analyzer) {
    const VarSet columns = variables_of(chain.columns);
    const auto note = [&](const Load& load) {
      const Expr index = flat_index(load.buffer, load.indices);
      if (uses_any(index, columns)) accesses_.push_back({load.buffer, analyzer.simplify(index)});
    };
    int64_t size = 1;
    for (const Expr& value : chain.point_values()) {
      walk(value, note);
      size += code_size(value) + kSizeOfBranch * branch_count(value, analyzer);
    }
    has_one_input_ =
        std::ranges::all_of(accesses_, [&](const Access& each) { return each.buffer == accesses_[0].buffer; });
    for (const Store& store : chain.passes.back().stores) note({store.buffer, store.indices});
    const int64_t joins = join_size(chain);
    const int64_t copies = as_int(analyzer.simplify(point_count(chain.columns))) ? 1 : kKernelsForAnyLength;
    room_ = std::min(power_below(kLargeCodeSize / ((size + joins) * copies)), kMostPoints);
    most_rows_ = std::min(power_below(kLargeCodeSize / (kJoinsOfRow * joins * copies)), kMostRows);
    const auto largest = std::ranges::max_element(accesses_, {}, [&](const Access& each) { return footprint(each); });
    if (largest != accesses_.end()) main_ = *largest;
  }

  /// With its cuts, and the steps that keep memory busy.
  Mapping cut() {
    for (const Axis& axis : chain_.rows) mapping_.rows.push_back({axis});
    for (const Axis& axis : chain_.columns) mapping_.columns.push_back({axis});
    const bool is_along = move_contiguous_last(mapping_.columns);
    const bool has_contiguous_rows = move_contiguous_last(mapping_.rows);
    mapping_.is_across = has_contiguous_rows && (!is_along || extent_of(mapping_.columns.back()) < kMostSteps);
    if (mapping_.is_across || is_along) cut_vectors((mapping_.is_across ? mapping_.rows : mapping_.columns).back());
    for (Cut& column : mapping_.columns) {
      if (column.span == 1) column.span = take(fitting(column, pace(main_, column).group));
    }
    if (chain_.passes.size() == 1 && chain_.passes[0].stores.empty()) share_loads();
    if (!mapping_.is_across && is_along) align_by_head();
    mapping_.steps = std::clamp<int64_t>(kBytesInFlight / cell_bytes(), 1, std::min(kMostSteps, room_));
    return mapping_;
  }

  /// How many cells a thread may have in straight-line code.
  int64_t room() const { return room_; }

  /// Of those that move along the columns.
  bool has_one_input() const { return has_one_input_; }

  /// Of the largest input, in one cell of both the rows and the columns.
  int64_t cell_bytes() const {
    int64_t bytes = element_bytes();
    for (const auto* cuts : {&mapping_.rows, &mapping_.columns}) {
      for (const Cut& each : *cuts) bytes *= uses(main_.index, each.axis.var) ? words_in(each) : 1;
    }
    return bytes;
  }

  /// How many neighbouring threads cover a cache line.
  int64_t line_threads() const {
    const std::vector<Cut>& cuts = mapping_.is_across ? mapping_.rows : mapping_.columns;
    return power_below(kLineBytes / (element_bytes() * (cuts.empty() ? 1 : words_in(cuts.back()))));
  }

 private:
  struct Access {
    Buffer buffer;
    Expr index = int64(0);
  };

  static int64_t extent_of(const Cut& cut) { return as_int(cut.axis.extent).value_or(kUnknownExtent); }
  Pace pace(const Access& access, const Cut& cut) const { return pace_of(access.index, cut.axis, analyzer_); }
  int64_t element_bytes() const { return main_.buffer ? main_.buffer->type.bytes() : 4; }
  int64_t words_in(const Cut& cut) const { return ceiling(cut.span, pace(main_, cut).group); }

  double footprint(const Access& access) const {
    double bytes = access.buffer->type.bytes();
    for (const auto* axes : {&chain_.rows, &chain_.columns}) {
      for (const Axis& axis : *axes) {
        if (!uses(access.index, axis.var)) continue;
        bytes *= static_cast<double>(ceiling(extent_of({axis}), pace(access, {axis}).group));
      }
    }
    return bytes;
  }

  bool move_contiguous_last(std::vector<Cut>& cuts) const {
    const auto is_strided = [&](const Cut& cut) { return !pace(main_, cut).is_contiguous(); };
    return !std::ranges::stable_partition(cuts, is_strided).empty();
  }

  /// As much of `span` as there is room for.
  int64_t take(int64_t span) {
    while (span > room_) span = span % 2 == 0 ? span / 2 : 1;
    room_ /= span;
    return span;
  }

  bool has_long_single_column(int64_t span) const {
    return mapping_.columns.size() == 1 && extent_of(mapping_.columns[0]) >= kMostSteps * span;
  }

  /// `span`, or a factor of it if the cells must tile the axis.
  int64_t fitting(const Cut& cut, int64_t span) const {
    const bool may_leave_points = has_long_single_column(span) && cut.axis.var == mapping_.columns[0].axis.var;
    return may_leave_points ? span : std::gcd(span, analyzer_.known_factor(cut.axis.extent));
  }

  /// The most elements, up to `most`, that an access from `start` on along `cut` is aligned for.
  int64_t aligned_count(const Access& access, const Cut& cut, const Expr& start, int64_t most) const {
    const Buffer& buffer = access.buffer;
    const Expr first = substitute(access.index, {{cut.axis.var, start}});
    const int64_t factor = analyzer_.known_factor(analyzer_.simplify(buffer->offset ? first + buffer->offset : first));
    return buffer->alignment < context_.target.vector_bytes ? 1 : std::gcd(most, factor);
  }

  /// The words of the largest input that go with one vector of the widest access that is as large.
  int64_t vector_words(const Cut& cut) const {
    int64_t widest = element_bytes();
    for (const Access& access : accesses_) {
      const bool is_as_large = footprint(access) >= footprint(main_) && pace(access, cut).is_contiguous();
      if (is_as_large) widest = std::max<int64_t>(widest, access.buffer->type.bytes());
    }
    int64_t totals = 0;
    for (const Pass& pass : chain_.passes) totals += std::ssize(pass.totals);
    const int64_t lanes = std::max<int64_t>(context_.target.vector_bytes / widest, 1);
    // Across the rows, each lane has totals of its own.
    return context_.choose("lanes", mapping_.is_across ? std::min(lanes, power_below(kHeldWords / totals)) : lanes,
                           powers_of_two(std::max<int64_t>(lanes / 2, 1), lanes));
  }

  void cut_vectors(Cut& cut) {
    cut.span = take(fitting(cut, pace(main_, cut).group * aligned_count(main_, cut, int64(0), vector_words(cut))));
  }

  /// Rows of odd length start anywhere, but are aligned from some point on.
  void align_by_head() {
    Cut& column = mapping_.columns.back();
    const int64_t lanes = vector_words(column);
    if (column.span >= lanes || lanes > room_ || !has_long_single_column(lanes) || points_in_cell(mapping_.rows) > 1)
      return;
    Expr start = substitute(main_.index, {{column.axis.var, int64(0)}});
    if (main_.buffer->offset) start = start + main_.buffer->offset;
    const Expr head = analyzer_.simplify(floor_mod(-start, lanes));
    const auto is_aligned = [&](const Access& access) {
      const Pace along = pace(access, column);
      return along.is_contiguous() && along.group == 1 && aligned_count(access, column, head, lanes) == lanes;
    };
    if (head.effect() != Effect::none || !std::ranges::all_of(accesses_, is_aligned)) return;
    VarSet totals;
    for (const Pass& pass : chain_.passes) totals.insert(pass.totals.begin(), pass.totals.end());
    if (uses_any(head, totals)) return;
    mapping_.head = head;
    column.span = take(lanes);
  }

  /// Gives a cell several points of each axis of the rows that some load does not move along.
  void share_loads() {
    const auto widen = [&](Cut& cut, int64_t most) {
      most = std::min({most, room_, most_rows_ / points_in_cell(mapping_.rows)});
      const int64_t extent = std::max<int64_t>(extent_of(cut), 1);
      cut.span = take(ceiling(extent, ceiling(extent, std::max<int64_t>(most, 1))));
    };
    const auto moves_main = [&](const Cut& cut) { return uses(main_.index, cut.axis.var); };
    if (accesses_.empty()) return;
    for (Cut& cut : mapping_.rows) {
      const int64_t most = as_int(cut.axis.extent) ? kMostSharingRows : kRepeatedRows;
      if (!moves_main(cut)) widen(cut, context_.choose("sharing_rows", most, around(most)));
    }
    if (mapping_.is_across) return;
    for (Cut& cut : mapping_.rows) {
      // Loading a value again costs little, unless it is larger than what it meets, as beside packed weights.
      const auto is_worth_sharing = [&](const Access& access) {
        return !uses(access.index, cut.axis.var) &&
               footprint(access) * static_cast<double>(extent_of(cut)) > footprint(main_);
      };
      if (!moves_main(cut) || std::ranges::none_of(accesses_, is_worth_sharing)) continue;
      const int64_t plenty = std::min(kRepeatedRows, extent_of(cut) / (kRepeatedRows * context_.target.processors));
      widen(cut, context_.choose("repeated_rows", power_below(plenty), powers_of_two(1, 2 * kRepeatedRows)));
      break;
    }
    std::ranges::stable_partition(mapping_.rows, moves_main);  // so that cells which share the input run together
  }

  const Chain& chain_;
  const RuleContext& context_;
  Analyzer& analyzer_;
  std::vector<Access> accesses_;  // that move along the columns
  Access main_;                   // the largest of them
  bool has_one_input_ = true;
  int64_t room_ = 1;
  int64_t most_rows_ = 1;
  Mapping mapping_;
};

/// Gives the cells to threads and blocks.
class Planner {
 public:
  Planner(const Chain& chain, const RuleContext& context, Analyzer& analyzer)
      : context_(context),
        target_(context.target),
        analyzer_(analyzer),
        cutter_(chain, context, analyzer),
        base_(cutter_.cut()),
        row_cells_(analyzer.simplify(point_count(cells_of(base_.rows)))),
        cells_(analyzer.simplify(point_count(cells_of(base_.columns)))),
        rereads_(chain.passes.size() > 1),
        cell_words_(points_in_cell(base_.rows) * points_in_cell(base_.columns) * chain.kept_words()),
        busy_threads_(target_.processors * kBusyThreads),
        total_bytes_(total_bytes_of(chain)),
        most_threads_(most_threads()) {
    base_.steps = context.choose("steps", base_.steps, powers_of_two(1, std::min(kMostSteps, cutter_.room())));
    // A cell that the end of the row cuts short is no cell.
    if (base_.columns.size() == 1)
      cells_ = analyzer.simplify(floor_div(chain.columns[0].extent, base_.columns[0].span));
  }

  std::vector<Mapping> plan() const {
    const std::optional<int64_t> cells = as_int(cells_);
    if (cells && *cells * cutter_.cell_bytes() <= kBytesInFlight && *cells <= cutter_.room()) {
      return {held(1, std::max<int64_t>(*cells, 1), 1)};
    }
    if (const std::optional<Mapping> mapping = cells && rereads_ ? keep_on_chip(*cells) : std::nullopt)
      return {*mapping};
    if (base_.is_across && !(cells && as_int(row_cells_))) {
      Mapping alone = with_threads(base_, 1);
      if (cells && *cells <= kFewRounds * base_.steps) return {alone};
      alone.condition = either(le(cells_, kFewRounds), ge(row_cells_ * 2, busy_threads_));
      return {alone, split(with_threads(base_, most_members(kUsualBlock)))};
    }
    Mapping whole = with_threads(base_, cells ? streaming_members(*cells) : most_members(kUsualBlock));
    if (cells) whole.steps = std::clamp<int64_t>(ceiling(*cells, as_int(whole.members).value_or(1)), 1, whole.steps);
    const Mapping parted = split(whole);
    const std::optional<int64_t> rounds = as_int(rounds_of(whole));
    if (const std::optional<int64_t> parts = as_int(parted.parts))
      return {in_one_block(whole, *parts).value_or(in_cluster(parted, *parts, rounds))};
    if (rounds && *rounds <= kFewRounds) return {whole};
    if (!cells && target_.kind == TargetKind::cuda) {
      if (rereads_ && held_steps(kHeldWords) > 0) return hold_any_length(parted);
      whole = with_members_for_length(whole, std::min(kUsualBlock, most_threads_));
    } else if (!cells) {
      whole = with_threads(base_, most_members(kSmallBlock / 2));
    }
    whole.condition = either(le(parted.parts, 1), le(rounds_of(parted), kFewRounds / 4));
    return {whole, parted};
  }

 private:
  /// Each block of one has room for the totals of all.
  bool has_clusters() const {
    const int64_t slots = kLargestCluster * (base_.is_across ? kUsualBlock : kLargestBlock / target_.warp_size);
    return target_.kind == TargetKind::cuda && target_.compute_capability() >= 90 &&
           (slots + most_threads_) * total_bytes_ <= target_.max_shared_bytes;
  }

  int64_t total_bytes_of(const Chain& chain) const {
    int64_t bytes = 0;
    for (const Pass& pass : chain.passes) {
      for (const Var& total : pass.totals) bytes += points_in_cell(base_.rows) * total.type().bytes();
    }
    return bytes;
  }

  /// Each may need room in shared memory for its totals, in two rounds.
  int64_t most_threads() const {
    const int64_t sharing = base_.is_across ? 1 : target_.shuffle_width();
    return power_below(std::min({target_.max_shared_bytes / (2 * total_bytes_) * sharing,
                                 int64_t{target_.max_threads_per_block}, target_.max_block[0], target_.max_block[1]}));
  }

  int64_t least_teams() const {
    if (!base_.is_across) return 1;
    const bool is_unaligned = !rereads_ && cutter_.cell_bytes() < target_.vector_bytes;
    const int64_t wanted = std::min({cutter_.line_threads() * (is_unaligned ? kUnalignedLines : 1), kSmallBlock,
                                     power_above(as_int(row_cells_).value_or(kUnknownExtent))});
    return std::min(power_below(context_.choose("teams", wanted, around(wanted, 2))), most_threads_);
  }

  int64_t most_members(int64_t block) const {
    return power_below(
        std::min(context_.choose("threads", block, powers_of_two(kSmallBlock / 2, most_threads_)), most_threads_) /
        least_teams());
  }

  /// The members that it takes to keep the GPU busy.
  int64_t busy_members() const {
    return power_below(busy_threads_ / std::max<int64_t>(as_int(row_cells_).value_or(busy_threads_), 1));
  }

  /// Enough members for one round: more where that fills cache lines, or the GPU.
  int64_t members_for(int64_t cells) const {
    const int64_t line = base_.is_across ? 1 : std::min<int64_t>(cutter_.line_threads(), kFewMembers);
    const int64_t least = std::max(line, std::min(busy_members(), most_members(kLargeBlock)));
    return std::max(ceiling(cells, base_.steps), std::min(least, cells));
  }

  int64_t streaming_members(int64_t cells) const {
    const int64_t most = most_members(kUsualBlock);
    return rounded(std::min(members_for(cells), base_.is_across ? std::min(most, 2 * busy_members()) : most));
  }

  int64_t rounded(int64_t members) const {
    const int64_t warp = target_.shuffle_width();
    return base_.is_across || warp == 1 || members <= warp ? power_above(members) : ceiling(members, warp) * warp;
  }

  Mapping with_threads(Mapping mapping, int64_t members) const {
    const int64_t block = std::min(base_.is_across ? kUsualBlock : kSmallBlock, most_threads_);
    const int64_t teams = std::max(power_below(block / members), least_teams());
    mapping.members = int64(members);
    mapping.fewest_members = members;
    mapping.teams = int64(teams);
    mapping.most_threads = members * teams;
    return mapping;
  }

  /// The host works out how many members the row needs.
  Mapping with_members_for_length(Mapping mapping, int64_t most) const {
    const int64_t warp = target_.warp_size;
    const Expr wanted = tiles_of(cells_, mapping.parts * mapping.steps);
    Expr members = tiles_of(wanted, warp) * warp;
    mapping.fewest_members = std::min(kFewMembers, most);
    for (int64_t few = warp / 2; few > kFewMembers / 2; few /= 2)
      members = select(le(wanted, few), int64(few), members);
    mapping.members = maximum(minimum(members, most), mapping.fewest_members);
    mapping.teams = maximum(floor_div(int64(std::min(kSmallBlock, most)), mapping.members), 1);
    mapping.most_threads = most;
    return mapping;
  }

  int64_t held_steps(int64_t words) const {
    return std::min(
        context_.choose("held_words", words, powers_of_two(kHeldWords / 4, 2 * kHeldWordsInCluster)) / cell_words_,
        cutter_.room());
  }

  Mapping held(int64_t members, int64_t steps, int64_t parts) const {
    Mapping mapping = with_threads(base_, members);
    if (members > target_.warp_size) {  // so that a team's barriers hold up no other
      mapping.teams = int64(least_teams());
      mapping.most_threads = members * least_teams();
    }
    mapping.steps = steps;
    mapping.is_held = true;
    mapping.stored_steps = steps;
    mapping.parts = int64(parts);
    mapping.is_cluster = parts > 1;
    return mapping;
  }

  /// For a thread that has no registers to spare.
  Mapping frugal(Mapping mapping) const {
    mapping.stored_steps = ceiling(kStoredPoints, points_in_cell(base_.rows) * points_in_cell(base_.columns));
    return mapping;
  }

  /// Whether a block for each team leaves few processors idle.
  bool fills_processors(const Expr& teams) const {
    return as_int(tiles_of(row_cells_, teams)).value_or(0) * 10 >= target_.processors * int64_t{9};
  }

  /// For a chain of several passes. Nothing if the row is too long for anything but a kernel for each.
  std::optional<Mapping> keep_on_chip(int64_t cells) const {
    const int64_t most_steps = held_steps(kHeldWords);
    if (most_steps == 0) return std::nullopt;
    const int64_t fewest = ceiling(cells, most_steps);
    // Work that fits in the cache is short, and a cluster's waiting would be much of it. Longer work does better in
    // smaller blocks, of which more load at any time, unless other inputs need the registers.
    const double bytes =
        static_cast<double>(as_int(row_cells_).value_or(0)) * static_cast<double>(cells * cutter_.cell_bytes());
    const bool overflows_cache = 2 * bytes > static_cast<double>(target_.last_cache_bytes);
    const bool fits_smaller = cutter_.has_one_input() || fewest <= kUsualBlock;
    const int64_t block =
        overflows_cache && fits_smaller && has_clusters() && !base_.is_across ? kUsualBlock : kLargeBlock;
    if (fewest <= most_members(block) || !has_clusters()) return hold(cells, fewest, block);
    if (!fills_processors(int64(least_teams())) || overflows_cache) return hold_tightly(cells, fewest);
    return hold(cells, fewest, block).value_or(with_fewer_steps(with_threads(base_, most_members(kLargeBlock))));
  }

  static Mapping with_fewer_steps(Mapping mapping) {
    mapping.steps = ceiling(mapping.steps, 2);
    return mapping;
  }

  /// Nothing if the row does not fit in a block's registers.
  std::optional<Mapping> hold(int64_t cells, int64_t fewest, int64_t block) const {
    const int64_t steps = ceiling(cells, rounded(std::max(std::min(members_for(cells), most_members(block)), fewest)));
    const int64_t members = rounded(ceiling(cells, steps));
    return members * least_teams() > most_threads_ ? std::nullopt : std::optional(held(members, steps, 1));
  }

  /// With more of the row in each thread: in one block of the usual size, or else in a cluster of small ones. A
  /// processor then has several, and some load while others wait.
  std::optional<Mapping> hold_tightly(int64_t cells, int64_t usual_members) const {
    const int64_t members =
        std::max(ceiling(cells, held_steps(kHeldWordsInCluster)), std::min(busy_members(), usual_members));
    const int64_t unit = most_members(members <= most_members(kUsualBlock) ? kUsualBlock : kSmallBlock);
    const int64_t parts = std::min(power_above(ceiling(members, unit)), kLargestCluster);
    const int64_t in_block = rounded(ceiling(members, parts * unit) * unit);
    Mapping mapping = frugal(held(in_block, ceiling(cells, in_block * parts), parts));
    const int64_t registers = ceiling(mapping.steps * cell_words_ + kWorkingRegisters, 8) * 8;
    if (mapping.steps > held_steps(kHeldWordsInCluster) ||
        mapping.most_threads > std::min(most_threads_, kRegistersOfProcessor / registers))
      return std::nullopt;
    // Other inputs may then spill, but more blocks on a processor make up for it.
    if (target_.arch == "sm_90a" && context_.choose("register_limit", 2, {1, 2}) > 1)
      mapping.registers = std::max(registers, 2 * kHeldWords);
    return mapping;
  }

  std::vector<Mapping> hold_any_length(const Mapping& otherwise) const {
    const int64_t steps = std::min(held_steps(kHeldWords), base_.steps);
    std::vector<Mapping> mappings;
    for (const int64_t parts : {int64_t{1}, kLargestCluster}) {
      if (parts > 1 && !has_clusters()) break;
      mappings.push_back(with_members_for_length(frugal(held(1, steps, parts)), most_threads_));
      mappings.back().condition = le(cells_, parts * most_threads_ * steps);
      if (parts > 1) mappings.back().teams = int64(1);
    }
    mappings.push_back(with_fewer_steps(otherwise));  // it is seldom run, and has a kernel to compile for each pass
    return mappings;
  }

  Expr rounds_of(const Mapping& mapping) const { return tiles_of(cells_, mapping.members * mapping.steps); }

  /// With as many parts as keep the GPU busy, if the row is long enough for them.
  Mapping split(Mapping mapping) const {
    const Expr threads = maximum(tiles_of(row_cells_, mapping.teams), 1) * mapping.most_threads;
    const Expr parts = minimum(floor_div(int64(busy_threads_), threads), rounds_of(mapping));
    mapping.parts = analyzer_.simplify(maximum(minimum(parts, kMostParts), 1));
    const int64_t usual = as_int(mapping.parts).value_or(0);
    if (const int64_t chosen = context_.choose("parts", usual, around(usual, 2))) mapping.parts = int64(chosen);
    return mapping;
  }

  /// With blocks that are `parts` times as large, if there are enough of those for the processors.
  std::optional<Mapping> in_one_block(const Mapping& whole, int64_t parts) const {
    const int64_t members = as_int(whole.members).value_or(1) * power_below(parts);
    if (parts == 1 || members > most_members(kLargestBlock) || !fills_processors(whole.teams)) return std::nullopt;
    return with_threads(whole, members);
  }

  /// Does without a second kernel, if that leaves enough blocks or the work is short anyway.
  Mapping in_cluster(Mapping mapping, int64_t parts, std::optional<int64_t> rounds) const {
    const int64_t largest = has_clusters() ? kLargestCluster : 1;
    const bool is_short = rounds && *rounds <= largest * kFewRounds / 4;
    if (context_.choose("kernels", parts < 2 * largest || is_short ? 1 : 2, {1, 2}) > 1) return mapping;
    mapping.parts = int64(power_below(std::min(parts, largest)));
    mapping.is_cluster = !is_constant(mapping.parts, 1);
    return mapping;
  }

  const RuleContext& context_;
  const Target& target_;
  Analyzer& analyzer_;
  Cutter cutter_;
  Mapping base_;
  Expr row_cells_;
  Expr cells_;  // of a row
  bool rereads_;
  int64_t cell_words_;  // that a held cell takes
  int64_t busy_threads_;
  int64_t total_bytes_;  // of one cell of the rows
  int64_t most_threads_;
};

}  // namespace

std::vector<Axis> cells_of(const std::vector<Cut>& cuts) {
  std::vector<Axis> axes;
  axes.reserve(cuts.size());
  for (const auto& [axis, span] : cuts) axes.push_back({axis.var, tiles_of(axis.extent, span)});
  return axes;
}

int64_t points_in_cell(const std::vector<Cut>& cuts) {
  int64_t points = 1;
  for (const Cut& cut : cuts) points *= cut.span;
  return points;
}

std::vector<Mapping> choose_mappings(const Chain& chain, const RuleContext& context, Analyzer& analyzer) {
  return Planner(chain, context, analyzer).plan();
}

}  // namespace treadle::reduce
