// Turns the older tensor-core calls, which a warp makes as one, into what each of its lanes does.
//
//   F = alloc(512, "wmma.matrix_a")                     F = alloc(16, "local")
//   tvm_load_matrix_sync(F, 16, 16, 16, 1, &S[0],  =>   for lane in threads(32):
//                        40, "row_major")                 ldmatrix(&S[lane % 16 * 40 + lane // 16 * 8], &F[8], ...)
//
// A wmma buffer is a row of fragments, whose layout is ours to choose (fragments.h). The `ptx_*` and `mma_*` calls take
// local buffers, or warp memory, which warp_memory.cpp puts in registers later.
// Needs: flat buffers, and `address_fragments`.

#include <algorithm>
#include <array>

#include "arith/analyzer.h"
#include "ir/calls.h"
#include "ir/instructions.h"
#include "ir/intrinsic.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "ir/tensor_operand.h"
#include "ir/warp_calls.h"
#include "lower/fragments.h"
#include "lower/passes.h"

namespace treadle {
namespace {

constexpr int kLineBytes = 16;
constexpr int64_t kLongestUnrolled = 32;

using Shape = std::array<int64_t, 3>;  // m, n and k

constexpr Shape kWmmaShapes[] = {{16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}, {8, 8, 4}};

/// `mma` has the longer side first, so such a product is done as transpose(B) @ transpose(A).
bool is_swapped(const Shape& shape) { return shape[0] < shape[1]; }

Fragment fragment_of(const Buffer& buffer, const Shape& shape) {
  const int longer = static_cast<int>(std::max(shape[0], shape[1]));
  const int shorter = static_cast<int>(std::min(shape[0], shape[1]));
  const int depth = static_cast<int>(shape[2]);
  if (buffer->type.is_vector())
    throw ProgramError("`{}` holds {}, but a fragment's elements are scalars", buffer, buffer->type);
  if (buffer->scope == Scope::wmma_accumulator) return Fragment::c(longer, shorter);
  const bool is_first = (buffer->scope == Scope::wmma_a) != is_swapped(shape);
  const Fragment operand =
      is_first ? Fragment::a(longer, depth, buffer->type) : Fragment::b(shorter, depth, buffer->type);
  if (operand.pieces() > 0) return operand;
  throw ProgramError("`{}` holds {}, which has no fragments of shape {}", buffer, buffer->type, join(shape, "x"));
}

const AddressOf& pointer(const Call& call, size_t position) { return *call.operands[position].as<AddressOf>(); }

/// A pointer, advanced by the operand after it.
AddressOf offset_pointer(const Call& call, size_t position) {
  return advanced(pointer(call, position), call.operands[position + 1]);
}

void require_same_type(const Call& call, const AddressOf& registers, const AddressOf& memory) {
  if (registers.buffer->type == memory.buffer->type) return;
  throw ProgramError("`{}` does not convert, but `{}` holds {} and `{}` holds {}", call.intrinsic, registers.buffer,
                     registers.buffer->type, memory.buffer, memory.buffer->type)
      .help("go through a buffer in shared memory, and cast its elements");
}

class FragmentLowerer : public Rewriter {
 public:
  FragmentLowerer(const Function& function, const Target& target)
      : analyzer_(function, Arithmetic::values), compute_capability_(target.compute_capability()) {
    analyzer_.bind_all(function.body);
    // A product may come before the load that fed it an iteration ago.
    walk(function.body, [&](const Call& call) {
      if (call.intrinsic != Intrinsic::wmma_load && call.intrinsic != Intrinsic::wmma_fill) return;
      shapes_.try_emplace(pointer(call, 0).buffer->data, declared_shape(call));
    });
  }

 private:
  Expr rewrite(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) refuse_elements(load->buffer);
    if (const auto* address = expr.as<AddressOf>()) refuse_elements(address->buffer);
    return rewrite_children(expr);
  }

  Stmt rewrite(const Stmt& stmt) override {
    return match(
        stmt, [&](const For& loop) { return lower(loop, stmt); },
        [&](const Launch& launch) { return lower(launch, stmt); },
        [&](const Allocate& node) { return is_wmma(node.buffer->scope) ? lower(node) : rewrite_children(stmt); },
        [&](const View& node) { return is_wmma(node.buffer->scope) ? (*this)(node.body) : rewrite_children(stmt); },
        [&](const Evaluate& node) {
          const auto* call = node.value.as<Call>();
          return call && is_warp_call(call->intrinsic) ? by_each_lane(*call) : rewrite_children(stmt);
        },
        [&](const auto&) {
          if (const auto* store = stmt.as<Store>()) refuse_elements(store->buffer);
          return rewrite_children(stmt);
        });
  }

  static void refuse_elements(const Buffer& buffer) {
    if (!is_wmma(buffer->scope)) return;
    throw ProgramError("`{}` is in scope \"{}\", so its elements cannot be used one by one", buffer, buffer->scope)
        .help("tensorize each block that uses it, and do any other work on a copy in shared memory");
  }

  Stmt lower(const Allocate& allocate) {
    BufferInfo info = *allocate.buffer;
    info.scope = Scope::local;
    info.shape = {tiles_of(info.shape[0], kWarpLanes)};
    info.former_strides.clear();
    const Buffer registers(std::move(info));
    registers_[registers->data] = registers;
    return Allocate{registers, (*this)(allocate.body)};
  }

  Stmt lower(const Launch& launch, const Stmt& stmt) {
    Expr thread = int64(0);
    Expr count = int64(1);
    for (auto index = launch.indices.rbegin(); index != launch.indices.rend(); ++index) {
      if (!is_thread_axis(index->axis)) continue;
      thread = thread * cast(kInt64, index->extent) + cast(kInt64, index->var);
      count = count * cast(kInt64, index->extent);
    }
    const Threads outer = std::exchange(threads_, {.kernel = stmt, .index = thread});
    if (as_int(count).value_or(0) % kWarpLanes != 0) threads_.uneven = count;
    Stmt result = rewrite_children(stmt);
    threads_ = outer;
    return result;
  }

  Stmt lower(const For& loop, const Stmt& stmt) {
    const Threads outer = threads_;
    if (loop.is_launched() && !threads_.kernel) threads_ = {.kernel = stmt, .uneven = uneven_extent(stmt)};
    if (loop.is_launched() && loop.axis == ThreadAxis::thread_x) {
      threads_.index = cast(kInt64, loop.var);
      if (analyzer_.known_factor(loop.extent) % kWarpLanes != 0) threads_.uneven = loop.extent;
    }
    Stmt result = rewrite_children(stmt);
    threads_ = outer;
    const bool is_short = as_int(loop.extent).value_or(INT64_MAX) <= kLongestUnrolled;
    if (loop.kind != LoopKind::serial || !is_short || !register_indices_.contains(loop.var)) return result;
    For unrolled = *result.as<For>();
    unrolled.kind = LoopKind::unrolled;
    return unrolled;
  }

  /// An extent of threadIdx.x that would split warps between rows of threads, or nothing.
  Expr uneven_extent(const Stmt& kernel) {
    Expr found;
    walk(kernel, [&](const For& loop) {
      if (!loop.is_launched() || loop.axis != ThreadAxis::thread_x) return;
      if (analyzer_.bounds(loop.extent).max > kWarpLanes && analyzer_.known_factor(loop.extent) % kWarpLanes != 0) {
        found = loop.extent;
      }
    });
    return found;
  }

  Stmt by_each_lane(const Call& call) {
    if (!threads_.kernel) {
      throw ProgramError("`{}` is for a warp, but is outside every thread loop", call.intrinsic)
          .help("bind a loop around it to blockIdx, and one over warps to threadIdx.y");
    }
    if (threads_.uneven) {
      throw ProgramError("`{}` needs whole warps, but {} has an extent of {}", call.intrinsic,
                         threads_.kernel.as<Launch>() ? "the block" : "threadIdx.x", threads_.uneven)
          .help("make that a multiple of {}", kWarpLanes);
    }
    const Var own("lane", kInt64);
    Stmt body = lower(call, threads_.index ? analyzer_.simplify(floor_mod(threads_.index, kWarpLanes)) : Expr(own));
    if (threads_.index) return body;
    return For{own, int64(kWarpLanes), body, LoopKind::thread, ThreadAxis::thread_x};
  }

  Stmt lower(const Call& call, const Expr& lane) {
    switch (call.intrinsic) {
      case Intrinsic::wmma_fill: {
        const auto [fragment, registers] = wmma_operand(call, 0, declared_shape(call), call.operands[4]);
        return fill_fragment(registers, fragment.share(), (*this)(call.operands[5]));
      }
      case Intrinsic::wmma_load:
      case Intrinsic::wmma_store: return wmma_move(call, lane);
      case Intrinsic::wmma_mma: return wmma_product(call);
      case Intrinsic::warp_ldmatrix: return warp_ldmatrix(call, lane);
      case Intrinsic::warp_mma: return warp_mma(call);
      case Intrinsic::warp_mma_fill: {
        const int64_t share = constant_operand(call, 0);
        return fill_fragment(share_of(held(call, 1), share, lane), share, int64(0));
      }
      default: return warp_store(call, lane);
    }
  }

  // The wmma calls.

  Shape declared_shape(const Call& call) {
    const Shape shape{constant_operand(call, 1), constant_operand(call, 2), constant_operand(call, 3)};
    if (std::ranges::count(kWmmaShapes, shape) > 0) return shape;
    throw ProgramError("`{}` has no shape {}", call.intrinsic, join(shape, "x"))
        .help("it has 16x16x16, 32x8x16 and 8x32x16, and also 16x16x8 for float32 and 8x8x4 for float64");
  }

  std::pair<Fragment, AddressOf> wmma_operand(const Call& call, size_t position, const Shape& shape,
                                              const Expr& index) {
    const AddressOf& start = pointer(call, position);
    const auto registers = registers_.find(start.buffer->data);
    if (registers == registers_.end()) {
      throw ProgramError("`{}` needs a temporary in a wmma scope, which `{}` is not", call.intrinsic, start.buffer)
          .help(R"(allocate it in "wmma.matrix_a", "wmma.matrix_b" or "wmma.accumulator")");
    }
    if (const Shape& first = shapes_.try_emplace(start.buffer->data, shape).first->second; first != shape) {
      throw ProgramError("`{}` has fragments of shape {}, so it cannot have {} too", start.buffer, join(first, "x"),
                         join(shape, "x"));
    }
    const Fragment fragment = fragment_of(start.buffer, shape);
    const Expr number = floor_div(element_offset(start), fragment.share() * kWarpLanes) + cast(kInt64, (*this)(index));
    return {fragment, in_registers({registers->second, {number * fragment.share()}})};
  }

  Stmt wmma_move(const Call& call, const Expr& lane) {
    const Shape shape = declared_shape(call);
    const auto [fragment, registers] = wmma_operand(call, 0, shape, call.operands[4]);
    const std::string& layout = text_operand(call, 7);
    if (layout != "row_major" && layout != "col_major") {
      throw ProgramError(R"(the layout of `{}` is "row_major" or "col_major", not {})", call.intrinsic,
                         call.operands[7]);
    }
    const Scope scope = pointer(call, 0).buffer->scope;
    const bool is_held_transposed = scope == Scope::wmma_b || (scope == Scope::wmma_accumulator && is_swapped(shape));
    const MatrixPlace memory = place(call, 5, call.operands[6], is_held_transposed != (layout == "col_major"));
    require_same_type(call, registers, memory.start);
    return (call.intrinsic == Intrinsic::wmma_load ? load_fragment : store_fragment)(fragment, registers, memory, lane);
  }

  Stmt wmma_product(const Call& call) {
    const auto loaded = shapes_.find(pointer(call, 2).buffer->data);
    if (loaded == shapes_.end()) throw ProgramError("nothing has loaded or filled `{}`", pointer(call, 2).buffer);
    const Shape shape = loaded->second;
    const auto operand = [&](size_t position, Scope scope) {
      if (const Buffer& buffer = pointer(call, position).buffer; buffer->scope != scope) {
        throw ProgramError(R"(`{}` of `{}` must be in scope "{}", but `{}` is in "{}")",
                           info(call.intrinsic).operand(position)->name, call.intrinsic, scope, buffer, buffer->scope);
      }
      return wmma_operand(call, position, shape, call.operands[position + 1]).second;
    };
    FragmentProduct product{static_cast<int>(shape[0]),          static_cast<int>(shape[1]), static_cast<int>(shape[2]),
                            operand(0, Scope::wmma_accumulator), operand(2, Scope::wmma_a),  operand(4, Scope::wmma_b),
                            operand(6, Scope::wmma_accumulator)};
    if (is_swapped(shape)) {
      std::swap(product.m, product.n);
      std::swap(product.a, product.b);
    }
    return multiply_fragments(product, compute_capability_);
  }

  // The calls on local and warp memory.

  Stmt warp_ldmatrix(const Call& call, const Expr& lane) {
    const AddressOf registers = held(call, 3);
    const DataType type = registers.buffer->type;
    if (constant_operand(call, 0) != 0 && type.bits == 8) {
      // The instruction cannot transpose bytes. This form gathers a 32 x 16 matrix, and its last operand is a stride.
      const MatrixPlace from = place(call, 5, call.operands[6], /*is_transposed=*/true);
      require_same_type(call, registers, from.start);
      return load_fragment(Fragment::b(16, 32, type), registers, from, lane);
    }
    std::vector<Expr> operands{call.operands[0], call.operands[1], call.operands[2], (*this)(offset_pointer(call, 5))};
    for (int64_t word = 0; word < std::min<int64_t>(constant_operand(call, 1), 4); ++word) {
      operands.emplace_back(advanced(registers, int64(word * 4 / type.bytes())));
    }
    return Evaluate{Call{kVoid, Intrinsic::ldmatrix, operands}};
  }

  Stmt warp_mma(const Call& call) {
    const std::vector<Expr>& given = call.operands;
    const Expr sum = held(call, 10);
    return Evaluate{Call{kVoid,
                         Intrinsic::mma,
                         {given[0], given[1], given[2], given[5], given[3], given[4], given[5], sum, held(call, 6),
                          held(call, 8), sum, given[12]}}};
  }

  Stmt warp_store(const Call& call, const Expr& lane) {
    if (constant_operand(call, 0) != 16 || constant_operand(call, 1) != 16) {
      throw ProgramError("`{}` stores 16 x 16 elements, not {} x {}", call.intrinsic, call.operands[0],
                         call.operands[1]);
    }
    const Fragment fragment = Fragment::c(16, 16);
    const AddressOf registers = share_of(held(call, 3), fragment.share(), lane);
    const MatrixPlace to = place(call, 2, call.operands[5], /*is_transposed=*/false);
    require_same_type(call, registers, to.start);
    return store_fragment(fragment, registers, to, lane);
  }

  AddressOf held(const Call& call, size_t position) {
    return in_registers(*(*this)(offset_pointer(call, position)).as<AddressOf>());
  }

  /// Where a lane's part of a tile starts. In warp memory the parts lie one after another.
  static AddressOf share_of(const AddressOf& tile, int64_t share, const Expr& lane) {
    return tile.buffer->scope == Scope::warp ? advanced(tile, lane * share) : tile;
  }

  /// Registers have constant indices, so the loops in this one are unrolled.
  AddressOf in_registers(const AddressOf& address) {
    const Expr index = analyzer_.simplify(address.indices[0]);
    register_indices_.merge(variables_in(index));
    return {address.buffer, {index}};
  }

  MatrixPlace place(const Call& call, size_t position, const Expr& stride, bool is_transposed) {
    MatrixPlace place{*(*this)(call.operands[position]).as<AddressOf>(), cast(kInt64, (*this)(stride)), is_transposed};
    if (place.start.buffer->scope == Scope::local) {
      throw ProgramError("`{}` moves a matrix that the whole warp can reach, but `{}` is local", call.intrinsic,
                         place.start.buffer)
          .help("go through a buffer in shared memory");
    }
    const auto is_aligned = [&](const Expr& elements) {
      return analyzer_.known_factor(elements * place.start.buffer->type.bytes()) % kLineBytes == 0;
    };
    place.has_aligned_lines = is_aligned(element_offset(place.start)) && is_aligned(place.stride);
    return place;
  }

  /// Around the current statement.
  struct Threads {
    Stmt kernel;
    Expr index;   ///< equal to the lane modulo 32. Nothing outside the loops on threadIdx.x
    Expr uneven;  ///< an extent of threadIdx.x, or of a native block, that does not make whole warps
  };

  Analyzer analyzer_;
  int compute_capability_;
  Threads threads_;
  VarMap<Buffer> registers_;  // for the storage of each wmma buffer
  VarMap<Shape> shapes_;      // likewise
  VarSet register_indices_;
};

}  // namespace

Function lower_fragments(const Function& function, const Target& target) {
  bool is_needed = false;
  walk(
      function.body, [&](const Call& call) { is_needed |= is_warp_call(call.intrinsic); },
      [&](const Allocate& allocate) { is_needed |= is_wmma(allocate.buffer->scope); });
  return is_needed ? FragmentLowerer(function, target)(function) : function;
}

}  // namespace treadle
