#include "ir/tile_calls.h"

#include <ranges>

#include "ir/intrinsic.h"
#include "ir/operators.h"

namespace treadle {

Stmt perform(Intrinsic intrinsic, std::vector<Expr> operands) { return Evaluate{call(intrinsic, std::move(operands))}; }

Stmt spread_over(const std::vector<std::pair<Var, int64_t>>& variables, ThreadGroup group, Stmt body) {
  for (const auto& [var, extent] : std::views::reverse(variables)) {
    body =
        For{.var = var, .extent = constant(var.type(), extent), .body = body, .kind = LoopKind::spread, .group = group};
  }
  return body;
}

Expr matrix_at(const Buffer& buffer, std::vector<Expr> corner, int64_t rows, int64_t columns) {
  std::vector<Expr> operands{AddressOf{buffer, std::move(corner)}};
  operands.resize(buffer.rank() - 1, int64(1));
  operands.insert(operands.end(), {int64(rows), int64(columns)});
  return call(Intrinsic::tile_region, operands);
}

Stmt copy_in_bulk(ThreadGroup group, const Expr& to, const Expr& from, const Expr& barrier, int blocks) {
  return perform(Intrinsic::tile_copy, {StringImm{to_string(group)}, to, from, barrier ? barrier : constant(kInt32, 0),
                                        constant(kInt32, blocks)});
}

Stmt TileProduct::statement(ThreadGroup group) const {
  return perform(Intrinsic::tile_gemm, {StringImm{to_string(group)}, result, left, right, boolean(transposes_left),
                                        boolean(transposes_right), accumulates, boolean(!waits)});
}

Buffer tile_buffer(std::string name, DataType type, const std::vector<int64_t>& shape, const Layout& layout) {
  BufferInfo info{.name = std::move(name),
                  .type = type,
                  .scope = layout.is_spread() ? Scope::local : Scope::shared_dynamic,
                  .layout = std::make_shared<const Layout>(layout)};
  for (const int64_t extent : shape) info.shape.push_back(int64(extent));
  return Buffer(std::move(info));
}

}  // namespace treadle
