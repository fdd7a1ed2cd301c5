#include "simulate/history.h"

#include <cstring>

namespace treadle::simulate {
namespace {

constexpr int kPageBytes = 4096;

Access rival(const auto& entry, Lanes lanes) {
  return {{entry.block, entry.warp, lanes, entry.time, entry.channel}, entry.kind, entry.position};
}

}  // namespace

std::optional<Access> History::record(const Access& access, const Viewpoint& view, int64_t start, int bytes,
                                      const std::byte* before, const std::byte* after) {
  Page& page = page_for(start, bytes);
  Link* cell = &page.cells[static_cast<size_t>(start) % kPageBytes >> std::countr_zero<unsigned>(page.cell_bytes)];
  for (int done = 0; done < bytes; done += page.cell_bytes, ++cell) {
    std::optional<Access> race;
    if (*cell != 0 && access.kind == AccessKind::write) {
      race = record_write(*cell, view, std::memcmp(before + done, after + done, page.cell_bytes) == 0);
    } else if (*cell != 0) {
      race = record_use(*cell, access, view);
    }
    if (race) return race;
    insert(*cell, access, view);
  }
  return std::nullopt;
}

std::optional<Access> History::record_use(Link& cell, const Access& access, const Viewpoint& view) {
  std::optional<Access> write;
  bool follows_a_write = false;
  for (Link link = cell; link != 0; link = entries_[link].next) {
    const Entry& entry = entries_[link];
    if (entry.is_overwritten || entry.kind == access.kind) continue;
    const Lanes lanes = view.unordered(entry.when(), entry.kind);
    if (entry.kind == AccessKind::write && access.kind == AccessKind::read) {
      follows_a_write |= lanes != entry.lanes;
      if (lanes != 0) write = rival(entry, lanes);
    } else if (lanes != 0) {
      return rival(entry, lanes);
    }
  }
  return follows_a_write ? std::nullopt : write;
}

std::optional<Access> History::record_write(Link& cell, const Viewpoint& view, bool keeps_value) {
  bool joins_a_write = false;
  bool was_written = false;
  bool was_read = false;
  bool was_updated = false;
  for (Link link = cell; link != 0; link = entries_[link].next) {
    const Entry& entry = entries_[link];
    if (entry.is_overwritten) continue;
    was_written |= entry.kind == AccessKind::write;
    was_read |= entry.kind == AccessKind::read;
    was_updated |= entry.kind == AccessKind::atomic;
    joins_a_write |= keeps_value && entry.kind == AccessKind::write && view.unordered(entry.when(), entry.kind) != 0;
  }
  for (Link link = cell; link != 0; link = entries_[link].next) {
    const Entry& entry = entries_[link];
    if (joins_a_write ? !entry.is_overwritten && entry.kind != AccessKind::atomic : entry.is_overwritten) continue;
    if (const Lanes lanes = view.unordered(entry.when(), entry.kind)) return rival(entry, lanes);
  }
  if (joins_a_write) return std::nullopt;

  // Writes that join this one must follow the last value's uses, or else its writes. If it only repeats the
  // last write, that value is still the one before.
  const bool repeats = keeps_value && was_written && !was_updated;
  const bool was_used = was_read || was_updated;
  for (Link* link = &cell; *link != 0;) {
    Entry& entry = entries_[*link];
    if (repeats ? !entry.is_overwritten : entry.is_overwritten || (was_used && entry.kind == AccessKind::write)) {
      remove(*link);
    } else {
      entry.is_overwritten = true;
      link = &entry.next;
    }
  }
  return std::nullopt;
}

// The list stays short. A read or an atomic stands for those that are ordered before it. And whatever races with one
// sealed block's access races with any other's, so only the first is kept. Of a thread's equal writes, a read needs
// only the first, and another value only the last.
void History::insert(Link& cell, const Access& access, const Viewpoint& view) {
  const auto& [block, warp, lane, time, channel, proxy] = access.when;
  bool is_merged = false;
  bool has_sealed = false;
  Entry* first_write = nullptr;
  for (Link* link = &cell; *link != 0;) {
    Entry& entry = entries_[*link];
    if (entry.kind == access.kind && !entry.is_overwritten) {
      const bool is_same_warp = entry.block == block && entry.warp == warp && entry.channel == channel;
      if (is_same_warp && entry.time == time && entry.position == access.position) {
        entry.lanes |= lane;
        is_merged = true;
      } else if (entry.block < is_sealed_.size() && is_sealed_[entry.block]) {
        if (std::exchange(has_sealed, true)) entry.lanes = 0;
      } else if (access.kind != AccessKind::write) {
        entry.lanes = view.unordered(entry.when(), entry.kind);
      } else if (is_same_warp && (entry.lanes & lane) != 0) {
        Entry* const later =
            !first_write || entry.time < first_write->time ? std::exchange(first_write, &entry) : &entry;
        if (later) later->lanes &= ~lane;
      }
    }
    if (entry.lanes == 0) {
      remove(*link);
    } else {
      link = &entry.next;
    }
  }
  if (!is_merged) cell = add(Entry{block, lane, time, access.position, warp, access.kind, false, channel, cell});
}

History::Page& History::page_for(int64_t start, int bytes) {
  const size_t number = static_cast<size_t>(start) / kPageBytes;
  if (number >= pages_.size()) pages_.resize(number + 1);
  Page& page = pages_[number];
  if (page.cell_bytes == 0) {
    page.cell_bytes = bytes;
    page.cells.assign(kPageBytes / bytes, 0);
  } else if (bytes < page.cell_bytes) {
    const size_t parts = page.cell_bytes / bytes;
    std::vector<Link> cells(kPageBytes / bytes);
    for (size_t i = 0; i < cells.size(); ++i) {
      cells[i] = i % parts == 0 ? page.cells[i / parts] : copy_list(cells[i - 1]);
    }
    page = {bytes, std::move(cells)};
  }
  return page;
}

History::Link History::copy_list(Link first) {
  Link copy = 0;
  for (Link link = first; link != 0; link = entries_[link].next) {
    Entry entry = entries_[link];
    entry.next = copy;
    copy = add(entry);
  }
  return copy;
}

History::Link History::add(const Entry& entry) {
  if (free_ == 0) {
    entries_.push_back(entry);
    return entries_.size() - 1;
  }
  const Link link = std::exchange(free_, entries_[free_].next);
  entries_[link] = entry;
  return link;
}

void History::remove(Link& link) {
  const Link removed = std::exchange(link, entries_[link].next);
  entries_[removed].next = std::exchange(free_, removed);
}

void History::clear() {
  for (Page& page : pages_) std::ranges::fill(page.cells, 0);
  entries_.resize(1);
  free_ = 0;
  released_.clear();
}

}  // namespace treadle::simulate
