#include "ir/operators.h"
#include "rules/map.h"

namespace treadle {

Stmt schedule_cpu_map(const FlatMap& map, const RuleContext& /*context*/, Analyzer& /*analyzer*/) {
  Stmt nest = stores_at(map, {});
  for (auto axis = map.axes.rbegin(); axis != map.axes.rend(); ++axis) nest = For{axis->var, axis->extent, nest};
  return nest;
}

}  // namespace treadle
