#include "simulate/clock.h"

#include <algorithm>
#include <iterator>
#include <span>

namespace treadle::simulate {
namespace {

using Run = std::span<const Epoch>;

void append(std::vector<Epoch>& to, Run run) { to.insert(to.end(), run.begin(), run.end()); }

Run take_before(Run& run, uint64_t timeline) {
  const Run taken(run.begin(),
                  std::ranges::find_if(run, [&](const Epoch& each) { return each.timeline() >= timeline; }));
  run = run.subspan(taken.size());
  return taken;
}

void join_one_timeline(std::vector<Epoch>& kept, Run a, Run b) {
  if (a.empty() || std::ranges::equal(a, b)) return append(kept, b);
  std::vector<Epoch> all;
  all.reserve(a.size() + b.size());
  std::ranges::merge(a, b, std::back_inserter(all), std::greater(), &Epoch::time, &Epoch::time);
  std::array<Lanes, Epoch::kEveryWarp + 1> covered{};  // by later epochs
  for (Epoch epoch : all) {
    epoch.lanes &= ~(covered[epoch.warp] | covered[Epoch::kEveryWarp]);
    covered[epoch.warp] |= epoch.lanes;
    if (epoch.lanes == 0) continue;
    Epoch* const last = kept.empty() ? nullptr : &kept.back();
    if (last && last->timeline() == epoch.timeline() && last->warp == epoch.warp && last->time == epoch.time) {
      last->lanes |= epoch.lanes;
    } else {
      kept.push_back(epoch);
    }
  }
}

}  // namespace

Lanes Clock::behind(const Epoch& epoch) const {
  Lanes lanes = epoch.lanes;
  if (!epochs_) return lanes;
  const uint64_t timeline = epoch.timeline();
  for (auto known = std::ranges::lower_bound(*epochs_, timeline, {}, &Epoch::timeline);
       known != epochs_->end() && known->timeline() == timeline && known->time >= epoch.time; ++known) {
    if (known->warp == epoch.warp || known->warp == Epoch::kEveryWarp) lanes &= ~known->lanes;
  }
  return lanes;
}

bool Clock::has_heard_from(uint32_t block) const {
  return epochs_ && std::ranges::binary_search(*epochs_, block, {}, &Epoch::block);
}

Clock Clock::fenced(Proxy proxy) const {
  if (!epochs_) return {};
  auto seen = std::make_shared<Epochs>();
  for (const Epoch& epoch : *epochs_) {
    if (is_generic(epoch.channel) && epoch.proxy == Proxy::generic) seen->emplace_back(epoch).proxy = proxy;
  }
  Clock news;
  news.epochs_ = std::move(seen);
  return joined(news);
}

Clock Clock::joined(const Clock& other) const {
  if (!other || same_as(other)) return *this;
  if (!epochs_) return other;
  auto kept = std::make_shared<Epochs>();
  kept->reserve(epochs_->size() + other.epochs_->size());
  // A clock may know of thousands of blocks, of which the other knows few, or knows the same.
  Run a = *epochs_;
  Run b = *other.epochs_;
  while (!a.empty() && !b.empty()) {
    if (a.front().timeline() > b.front().timeline()) std::swap(a, b);
    const uint64_t timeline = b.front().timeline();
    append(*kept, take_before(a, timeline));
    join_one_timeline(*kept, take_before(a, timeline + 1), take_before(b, timeline + 1));
  }
  append(*kept, a);
  append(*kept, b);
  Clock result;
  result.epochs_ = std::move(kept);
  return result;
}

}  // namespace treadle::simulate
