// Lowers a product of tiles to the fastest instruction that the target, the types and the layouts allow: `wgmma`,
// `mma.sync`, or else a multiply and an add for each term. float32 always takes the last, as tensor cores round it.

#include "lower/tiles/product.h"

#include <algorithm>

#include "ir/calls.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "lower/tiles/operations.h"
#include "support/function_ref.h"

namespace treadle::tiles {
namespace {

constexpr int kWordBytes = 4;

Expr number(int64_t value) { return constant(kInt32, value); }

Matrix matrix_of(const Expr& operand, bool swaps, Context& context) {
  const Region region = region_of(operand);
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < region.ranges.size(); ++axis) {
    const bool is_needed = axes.size() + region.ranges.size() - axis <= 2;
    if (is_needed || !is_constant(region.ranges[axis].extent, 1)) axes.push_back(axis);
  }
  const auto is_sized = [](const Range& range) { return as_int(range.extent) > 0; };
  if (axes.size() != 2 || !std::ranges::all_of(region.ranges, is_sized) || region.buffer->type.is_vector()) {
    throw ProgramError("`gemm` takes matrices of a constant size, not `{}`", to_string(region));
  }
  if (swaps) std::swap(axes[0], axes[1]);
  return {region, {axes[0], axes[1]}, Footprint::of(region, context), plain_view(region.buffer)};
}

Product product_of(const Call& call, Context& context) {
  Product product{matrix_of(call.operands[1], false, context),
                  matrix_of(call.operands[2], constant_operand(call, 4) != 0, context),
                  matrix_of(call.operands[3], constant_operand(call, 5) == 0, context), call.operands[6]};
  const auto& [d, a, b, accumulates] = product;
  if (a.extent(0) != d.extent(0) || b.extent(0) != d.extent(1) || a.extent(1) != b.extent(1)) {
    throw ProgramError("cannot multiply {} x {} by {} x {} into {} x {}", a.extent(0), a.extent(1), b.extent(1),
                       b.extent(0), d.extent(0), d.extent(1))
        .help("A is M x K and B is K x N, unless `transpose_A` or `transpose_B` says otherwise");
  }
  if (d.buffer()->scope != Scope::local || d.buffer()->data == a.buffer()->data ||
      d.buffer()->data == b.buffer()->data) {
    throw ProgramError("the result of `gemm` needs registers of its own, which `{}` is not", d.buffer())
        .help("allocate it with `T.alloc_accumulator`");
  }
  return product;
}

bool suits_tensor_cores(const Product& product) {
  const DataType a = product.a.type();
  const DataType b = product.b.type();
  const DataType d = product.d.type();
  if (a.bits == 16) return a == b && a.is_float() && (d == kFloat32 || (a == kFloat16 && d == kFloat16));
  if (a.bits != 8 || b.bits != 8) return false;
  return d == kInt32 ? a.is_integer() && b.is_integer() : d == kFloat32 && a.is_float() && b.is_float();
}

/// `for i, j in spread(D): make(i, j)`
Stmt over_result(const Matrix& d, Context& context, FunctionRef<Stmt(const Var&, const Var&)> make) {
  const Var i("i");
  const Var j("j");
  const For columns{j, number(d.extent(1)), make(i, j), LoopKind::spread};
  return lower_spread({i, number(d.extent(0)), columns, LoopKind::spread}, context);
}

Stmt clear_unless_accumulating(const Product& product, Context& context) {
  const Matrix& d = product.d;
  if (is_true(product.accumulates)) return no_op();
  return guarded(negation(product.accumulates), over_result(d, context, [&](const Var& i, const Var& j) {
                   return Store{d.buffer(), d.at(i, j), constant(d.type(), 0)};
                 }));
}

Stmt multiply_by_threads(const Product& product, Context& context) {
  const Matrix& d = product.d;
  const Var k("k");
  const Expr depth = number(product.a.extent(1));
  context.analyzer().bind_range(k, depth);
  const Stmt step = over_result(d, context, [&](const Var& i, const Var& j) {
    const auto factor = [&](const Matrix& matrix, const Var& index) {
      return cast(d.type(), Load{matrix.buffer(), matrix.at(index, k)});
    };
    return Store{d.buffer(), d.at(i, j), Load{d.buffer(), d.at(i, j)} + factor(product.a, i) * factor(product.b, j)};
  });
  const bool reads_registers = product.a.buffer()->scope == Scope::local || product.b.buffer()->scope == Scope::local;
  return For{k, depth, step, reads_registers ? LoopKind::unrolled : LoopKind::serial};
}

Stmt with_views(const Product& product, const Stmt& body) {
  return View{product.d.view, View{product.a.view, View{product.b.view, body}}};
}

}  // namespace

int64_t Matrix::extent(int side) const { return *as_int(region.ranges[axes[side]].extent); }

std::vector<Expr> Matrix::at(const Expr& first, const Expr& second) const {
  std::vector<Expr> indices = start_of(region);
  indices[axes[0]] = indices[axes[0]] + first;
  indices[axes[1]] = indices[axes[1]] + second;
  return indices;
}

Expr Matrix::address(const Expr& first, const Expr& second) const {
  ensure(footprint.has_value(), "only a regular matrix is addressed directly");
  return footprint->address(at(first, second));  // NOLINT(bugprone-unchecked-optional-access)
}

std::optional<Repeats> Repeats::of(const Matrix& d, int which, int64_t side, int64_t unit, const Holder& holder) {
  std::optional<Steps> steps = between(d.steps(which), side, d.extent(which));
  if (!steps) return std::nullopt;
  const Steps threads = thread_steps(*steps);
  if (std::ranges::any_of(threads, [&](const Step& step) { return step.stride % unit != 0; })) return std::nullopt;
  std::erase_if(*steps, [](const Step& step) { return step.picks_thread; });
  return Repeats{holder.index_part(threads), offsets_of(*steps, &Step::weight), threads};
}

bool has_result_fragments(const Matrix& d, int64_t unit, Context& context) {
  if (!d.footprint || between(d.steps(0), 1, 16) != Steps{{1, 8, 4, true}, {8, 2, 2}} ||
      between(d.steps(1), 1, 8) != Steps{{1, 2, 1}, {2, 4, 1, true}}) {
    return false;
  }
  const auto is_whole = [&](const Step& step) { return step.stride % unit == 0; };
  const auto keeps_words = [](const Step& step) {
    return step.picks_thread || step.weight < 8 || step.stride % 2 == 0;
  };
  return context.is_multiple(d.footprint->first_thread(), unit) &&
         std::ranges::all_of(d.footprint->replicas(), is_whole) &&
         context.is_multiple(d.address(number(0), number(0)), 2) && std::ranges::all_of(d.steps(0), keeps_words) &&
         std::ranges::all_of(d.steps(1), keeps_words);
}

bool has_operand_fragments(const Product& product, int which, Context& context) {
  const Matrix& d = product.d;
  const Matrix& operand = which == 0 ? product.a : product.b;
  const std::optional<Steps> across = between(d.steps(1 - which), which == 0 ? 8 : 16, d.extent(1 - which));
  const std::optional<Steps> along = between(d.steps(which), 8, d.extent(which));
  const std::optional<Steps> own = between(operand.steps(0), 8, d.extent(which));
  if (!d.footprint || !operand.footprint || !across || !along || !own) return false;

  Steps users = thread_steps(*across);
  std::ranges::copy(d.footprint->replicas(), std::back_inserter(users));
  return between(operand.steps(0), 1, 8) == Steps{{1, 8, 4, true}} && thread_steps(*own) == thread_steps(*along) &&
         thread_steps(operand.steps(1)) == Steps{{kWordBytes / operand.type().bytes(), 4, 1, true}} &&
         std::ranges::includes(offsets_of(operand.footprint->replicas(), &Step::stride),
                               offsets_of(users, &Step::stride)) &&
         start_together(*operand.footprint, *d.footprint, context);
}

std::array<int64_t, 2> fragment_place(int which, int element, DataType type) {
  const int64_t in_word = kWordBytes / type.bytes();
  const int64_t word = element / in_word;
  return {which == 0 ? word % 2 * 8 : 0, (which == 0 ? word / 2 : word) * 4 * in_word + element % in_word};
}

Expr fragment_pointer(const Matrix& matrix, int which, const Expr& first, const Expr& second, Context& context) {
  const int in_word = kWordBytes / matrix.type().bytes();
  const Expr start = matrix.address(first, second);
  for (int element = 1; element < (which == 0 ? 4 : 2) * in_word; ++element) {
    const auto [row, column] = fragment_place(which, element, matrix.type());
    if (context.unless_known(eq(matrix.address(first + row, second + column), start + element))) return {};
  }
  if (!context.is_multiple(start, in_word)) return {};
  return AddressOf{matrix.view, {start}};
}

Stmt lower_product(const Call& node, bool needs_proxy_fence, Context& context) {
  const auto inside = [&](int operand) { return starts_inside(region_of(node.operands[operand]), context); };
  const auto assumed = context.analyzer().assume(both(inside(2), inside(3)));
  const Product product = product_of(node, context);
  const ThreadGroup group = parse_thread_group(text_operand(node, 0));
  if (is_spread(product.d.buffer()) && product.d.footprint) {
    Holder(*product.d.footprint, context).require_arrival(group, /*of_every_copy=*/true, context);
  }
  if (is_spread(product.d.buffer()) && suits_tensor_cores(product)) {
    if (const Stmt issued = multiply_by_warpgroups(product, context)) {
      const bool waits = constant_operand(node, 7) == 0;
      return sequence({needs_proxy_fence ? Evaluate{call(Intrinsic::proxy_fence, {StringImm{"shared"}})} : Stmt(),
                       with_views(product, issued),
                       waits ? Evaluate{call(Intrinsic::wgmma_wait, {number(0)})} : Stmt()});
    }
    if (const Stmt steps = multiply_by_warps(product, context)) {
      return sequence({clear_unless_accumulating(product, context), with_views(product, steps)});
    }
  }
  return sequence({clear_unless_accumulating(product, context), multiply_by_threads(product, context)});
}

}  // namespace treadle::tiles
