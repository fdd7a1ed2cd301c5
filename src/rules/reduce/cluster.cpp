#include "rules/reduce/cluster.h"

#include "ir/intrinsic.h"
#include "ir/queries.h"
#include "ir/tile_calls.h"
#include "rules/reduce/team.h"

namespace treadle::reduce {

Cluster::Cluster(Expr part, int64_t parts, Expr thread, Expr threads, int64_t exchanges, Writer& out)
    : part_(std::move(part)),
      parts_(parts),
      thread_(std::move(thread)),
      threads_(std::move(threads)),
      exchanges_(exchanges),
      arrivals_(out.allocate("arrivals", kUInt64, {int64(exchanges)}, Scope::shared)) {
  const Var slot("slot", kInt64);
  const Stmt start = perform(Intrinsic::mbarrier_init, {AddressOf{arrivals_, {slot}}, constant(kInt32, 1)});
  out.add(If{eq(thread_, 0), For{slot, int64(exchanges), start, LoopKind::unrolled}});
  out.add(perform(Intrinsic::mbarrier_init_fence));
  out.add(perform(Intrinsic::cluster_arrive));
}

std::vector<Buffer> Cluster::exchange(const std::vector<Buffer>& arrays, Writer& out) {
  const auto bytes_of = [](const Buffer& array) { return element_count(array->shape) * array->type.bytes(); };
  std::vector<Buffer> gathered;
  Expr due = int64(0);
  for (const Buffer& array : arrays) {
    gathered.push_back(
        out.allocate("all_" + array->name, array->type, {array->shape[0] * parts_, array->shape[1]}, Scope::shared));
    due = due + bytes_of(gathered.back());
  }
  const Expr slot = int64(done_++);
  out.add(perform(Intrinsic::cta_sync));
  if (done_ == 1) out.add(perform(Intrinsic::cluster_wait));
  out.add(If{eq(thread_, 0),
             perform(Intrinsic::mbarrier_arrive_expecting, {AddressOf{arrivals_, {slot}}, cast(kInt32, due)})});
  out.add(in_turns(thread_, threads_, int64(parts_), [&](const Expr& peer) {
    Writer send;
    const auto in_peer = [&](const Buffer& own) {
      BufferInfo info = *own;
      info.peer = cast(kInt32, peer);
      const Buffer view(std::move(info));
      send.declare(view);
      return view;
    };
    const Expr arrival = AddressOf{in_peer(arrivals_), {slot}};
    for (size_t i = 0; i < arrays.size(); ++i) {
      const Expr to = AddressOf{in_peer(gathered[i]), {part_ * arrays[i]->shape[0], int64(0)}};
      send.add(perform(Intrinsic::bulk_copy,
                       {to, AddressOf{arrays[i], {int64(0), int64(0)}}, cast(kInt32, bytes_of(arrays[i])), arrival}));
    }
    return send.finish();
  }));
  out.add(perform(Intrinsic::mbarrier_wait, {AddressOf{arrivals_, {slot}}, constant(kInt32, 0)}));
  if (done_ == exchanges_) out.add(perform(Intrinsic::cluster_arrive));
  return gathered;
}

void Cluster::part_ways(Writer& out) { out.add(perform(Intrinsic::cluster_wait)); }

}  // namespace treadle::reduce
