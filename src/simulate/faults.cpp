#include "simulate/faults.h"

#include <algorithm>

#include "ir/intrinsic.h"

namespace treadle::simulate {
namespace {

/// "5", or "(5, 2)" where there are two axes.
std::string coordinates_text(int64_t number, const std::array<int64_t, 3>& extents) {
  const std::array<int64_t, 3> all = coordinates(number, extents);
  const size_t axes = extents[2] > 1 ? 3 : extents[1] > 1 ? 2 : 1;
  return axes == 1 ? std::to_string(number) : fmt::format("({})", join(std::span(all).first(axes)));
}

ThreadName name_of(const Grid& grid, const Epoch& who) {
  return {grid.config.grid, grid.config.block, who.block, (int64_t{who.warp} * kWarpSize) + first_lane(who.lanes)};
}

std::string thread_text(const ThreadName& name) {
  return fmt::format("thread {} of block {}", coordinates_text(name.number, name.block),
                     coordinates_text(name.block_number, name.grid));
}

std::string thread_text(const Grid& grid, const Epoch& who) { return thread_text(name_of(grid, who)); }
std::string thread_text(const Culprit& culprit) {
  return thread_text(culprit.warp.grid, culprit.warp.epoch(only(culprit.lane)));
}

const Site& site_of(const Culprit& culprit) { return culprit.warp.grid.code.sites[culprit.position]; }

std::string_view verb(AccessKind kind) {
  return kind == AccessKind::read ? "reads" : kind == AccessKind::write ? "writes" : "atomically updates";
}

/// "thread 3 of block 0", or "a `cp.async` of thread 3 of block 0"
std::string agent_text(const Grid& grid, const Epoch& who) {
  switch (who.channel) {
    case Channel::threads: return thread_text(grid, who);
    case Channel::cp_async: return "a `cp.async` of " + thread_text(grid, who);
    case Channel::bulk_reads:
    case Channel::bulk_writes: return "a bulk copy of " + thread_text(grid, who);
    case Channel::wgmma:
      return fmt::format("a `wgmma` of warpgroup {} of block {}", who.warp / kWarpsPerGroup,
                         coordinates_text(who.block, grid.config.grid));
    default: return fmt::format("a bulk copy to block {}", coordinates_text(who.block, grid.config.grid));
  }
}

/// How a thread comes to be ordered after an asynchronous access.
std::string_view way_to_await(Channel channel) {
  switch (channel) {
    case Channel::cp_async:
      return "commit the copy and wait for its group; any other thread also needs a barrier after that wait";
    case Channel::bulk_reads:
      return "commit the copy and wait for its bulk group; any other thread also needs a barrier after that wait";
    case Channel::bulk_writes:
      return "commit the copy and wait for its bulk group with `read=False`; any other thread also needs a barrier "
             "after that wait";
    case Channel::wgmma:
      return "commit the `wgmma` and wait for its group, before the barrier or the arrival that frees its operands";
    default: return "wait for the copy's mbarrier first, with the parity of the phase in which the copy counts";
  }
}

/// "thread 3 of block 0 reads `A[4, 5]`"
std::string access_text(const Culprit& culprit, AccessKind kind, const Element& element) {
  return fmt::format("{} {} {}", thread_text(culprit), verb(kind), element_text(element));
}

std::string flaw_text(const Origin& origin) {
  const std::string thread = thread_text(origin.thread);
  if (origin.kind == Origin::Kind::unwritten) {
    return fmt::format("uninitialised: {} reads {}, which nothing has written", thread,
                       element_text({origin.buffer, origin.index}));
  }
  if (origin.kind == Origin::Kind::zero_divisor)
    return fmt::format("division by zero: {} divides an integer by 0", thread);
  return fmt::format("uninitialised: {} shuffles a value from a lane that takes no part", thread);
}

}  // namespace

std::string element_text(const Element& element) {
  auto [buffer, index] = element;
  const std::vector<int64_t>& strides = buffer->former_strides;
  const bool has_axes =
      index >= 0 && !strides.empty() && strides.back() == 1 && std::ranges::is_sorted(strides, std::greater());
  if (!has_axes) return fmt::format("`{}[{}]`", buffer, index);
  std::vector<int64_t> indices;
  for (const int64_t stride : strides) {
    indices.push_back(index / stride);
    index %= stride;
  }
  return fmt::format("`{}[{}]`", buffer, join(indices));
}

std::string thread_text(const Warp& warp, Lanes lanes) { return thread_text(warp.grid, warp.epoch(lanes)); }

KernelFault fault(const Culprit& culprit, std::string_view kind, std::string_view deed) {
  return KernelFault(site_of(culprit), "{}: {} {}", kind, thread_text(culprit), deed);
}

KernelFault race(const Culprit& culprit, const Element& element, const Access& access, const Viewpoint& view,
                 const Access& other) {
  Grid& grid = culprit.warp.grid;
  grid.suspicion.reset();
  const std::string deed =
      fmt::format("{} {} {}", agent_text(grid, access.when), verb(access.kind), element_text(element));
  const std::string rival = agent_text(grid, other.when);
  const Site& rival_site = grid.code.sites[other.position];
  if (Viewpoint{view.clock, view.issuer}.unordered(other.when, other.kind) == 0) {
    return KernelFault(site_of(culprit), "missing fence: {}, which {} has written, with no proxy fence between the two",
                       deed, rival)
        .note(rival_site, "it is written here")
        .help(
            "call `T.ptx.fence.proxy_async(\"{}\")` in each thread that writes, after its writes and before the "
            "barrier",
            view.proxy == Proxy::async_shared ? "shared" : "global");
  }
  if (other.when.channel != Channel::threads) {
    return KernelFault(site_of(culprit), "race: {}, which {} may still be {}", deed, rival,
                       other.kind == AccessKind::read ? "reading" : "writing")
        .note(rival_site, "that starts here")
        .help("{}", way_to_await(other.when.channel));
  }
  const auto* transfer = std::get_if<op::Transfer>(&grid.code.instructions[other.position]);
  const bool are_writes = access.kind == AccessKind::write && other.kind == AccessKind::write;
  const bool is_near =
      std::ranges::count(culprit.warp.block.cluster.blocks, other.when.block, &ThreadBlock::number) != 0;
  return KernelFault(site_of(culprit), "race: {}, and {} {} {}, with nothing to order the two", deed, rival,
                     verb(other.kind), are_writes ? "another value there" : "it")
      .note(rival_site, "{} {} `{}` here", rival, verb(other.kind), transfer ? transfer->place.buffer : element.buffer)
      .help("{}",
            is_near ? "put a barrier between them, or give each thread elements of its own"
                    : "no barrier spans blocks: give each block elements of its own, use atomics, or use two kernels");
}

KernelFault out_of_bounds(const Culprit& culprit, const Place& place, AccessKind kind, int64_t bytes) {
  const Element element = element_at(culprit, place);
  const int64_t extent = culprit.wide(place.extent);
  const int64_t count = std::max<int64_t>(bytes / place.buffer->type.bytes(), 1);
  const std::string deed =
      access_text(culprit, kind, element) + (count > 1 ? fmt::format(" and the {} after it", count - 1) : "");
  if (element.index < 0 || element.index > extent - count) {
    return KernelFault(site_of(culprit), "out of bounds: {}, but `{}` has {} elements", deed, place.buffer, extent);
  }
  return KernelFault(site_of(culprit), "out of bounds: {}, which is outside the memory of `{}`", deed,
                     culprit.warp.grid.code.storages[place.storage].owner);
}

KernelFault misaligned(const Culprit& culprit, const Place& place, AccessKind kind, int64_t alignment, int64_t excess) {
  const std::string deed = access_text(culprit, kind, element_at(culprit, place));
  if (place.alignment != 0) {
    return KernelFault(site_of(culprit), "misaligned: {} by a copy, but its address is {} past a multiple of {}", deed,
                       excess, alignment)
        .help("align `{}` and each part that is copied to {} bytes", place.buffer, alignment);
  }
  return KernelFault(site_of(culprit),
                     "misaligned: {} as {} bytes at once, but its address is {} past a multiple of {}", deed, alignment,
                     excess, alignment)
      .help("use narrower accesses, or pad the rows of `{}`", place.buffer);
}

KernelFault registers_in_use(const Culprit& culprit, const Element& element, AccessKind kind, const Wgmmas::Use& use) {
  return KernelFault(site_of(culprit), "race: {}, which a `wgmma` may still be {}", access_text(culprit, kind, element),
                     use.is_sum ? "writing" : "reading")
      .note(culprit.warp.grid.code.sites[use.wgmma], "that starts here")
      .help("commit the `wgmma` and wait for its group first");
}

KernelFault unfenced_registers(const Culprit& culprit, const Element& element, std::optional<Position> store) {
  KernelFault found = fault(culprit, "missing fence",
                            fmt::format("gives {} to a `wgmma`, with no `wgmma.fence` {}", element_text(element),
                                        store ? "since it was written" : "before"));
  return (store ? std::move(found).note(culprit.warp.grid.code.sites[*store], "it is written here") : std::move(found))
      .help("call `T.ptx.wgmma.fence()` before each batch of them");
}

KernelFault unstarted_peer(const Culprit& culprit, const ThreadBlock& peer) {
  return fault(culprit, "race",
               fmt::format("uses the shared memory of block {}, which may not have started",
                           coordinates_text(peer.number, peer.grid.config.grid)))
      .help("call `T.cuda.cluster_sync()` first");
}

KernelFault early_exit(const ThreadBlock& block, const Access& access) {
  const Grid& grid = block.grid;
  const bool is_own = access.when.block == block.number;
  return KernelFault(grid.code.sites[access.position],
                     "early exit: block {} may end while {} still {} its shared memory",
                     coordinates_text(block.number, grid.config.grid), agent_text(grid, access.when), verb(access.kind))
      .help("{}", is_own ? "wait for that before the kernel ends" : "end the kernel with `T.cuda.cluster_sync()`");
}

void require_lanes(const Warp& warp, Group group, Lanes wanted, Intrinsic intrinsic) {
  if (const Lanes absent = wanted & ~group.lanes) {
    throw fault({warp, first_lane(group.lanes), group.position}, "divergent warp",
                fmt::format("runs this `{}` without lane {} of its warp", intrinsic, first_lane(absent)))
        .help("all 32 lanes must run it together");
  }
}

std::shared_ptr<const Origin> origin_at(const Culprit& culprit, Origin::Kind kind, const Element& element) {
  const ThreadName thread = name_of(culprit.warp.grid, culprit.warp.epoch(only(culprit.lane)));
  return std::make_shared<const Origin>(Origin{kind, site_of(culprit), thread, element.buffer, element.index});
}

void use_flawed(const Culprit& culprit, const Origin& origin) {
  const auto report = [&] {
    return KernelFault(origin.site, "{}", flaw_text(origin))
        .note(site_of(culprit), "{} uses the value here", thread_text(culprit));
  };
  if (origin.kind != Origin::Kind::unwritten || origin.buffer->scope == Scope::local) throw report();
  if (!culprit.warp.grid.suspicion) culprit.warp.grid.suspicion = report();
  throw Suspected();
}

KernelFault failed_requirement(const Culprit& culprit, const op::Require& requirement) {
  return KernelFault(site_of(culprit), "{}, in {}", requirement.failure, thread_text(culprit));
}

KernelFault bad_meeting(const Culprit& culprit, std::string_view reason) {
  return fault(culprit, "invalid shuffle", reason);
}

}  // namespace treadle::simulate
