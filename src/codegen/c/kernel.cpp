#include "codegen/c/kernel.h"

#include <algorithm>

#include "codegen/c/expressions.h"
#include "codegen/c/pieces.h"
#include "codegen/math/functions.h"
#include "ir/intrinsic.h"
#include "ir/name_values.h"
#include "ir/operators.h"
#include "ir/queries.h"
#include "support/stack.h"

namespace treadle::c {
namespace {

constexpr size_t kLineWidth = 120;
constexpr size_t kDeepestIndent = 40;

/// Every name in a kernel is unique, so only control flow opens a block.
class KernelWriter {
 public:
  KernelWriter(Dialect& dialect, const Names& names) : dialect_(dialect), code_(dialect, names) {}

  std::string write(const Function& kernel, const std::string& name) && {
    const auto* launch = kernel.body.as<Launch>();
    ensure(launch != nullptr, "a GPU kernel is one launch");
    const Stmt body = prepared(launch->body);

    std::vector<NamedParameter> named;
    for (const auto& [var, buffer] : kernel.parameters) {
      named.push_back({var, buffer, buffer ? code_.declare(buffer) : code_.declare(var), written_.contains(var)});
    }
    const Opening opening = dialect_.begin_kernel(name, named, *launch, code_.names());
    for (const std::string& first : opening.statements) start_ += fmt::format("  {};\n", first);
    for (const ThreadIndex& index : launch->indices) {
      if (used_.contains(index.var)) line("{} = {};", declaration(index.var), dialect_.thread_index(index.axis));
    }
    write(body);

    std::vector<Code> parameters;
    for (const std::string& parameter : opening.parameters) parameters.push_back({parameter});
    const size_t last_line = opening.head.size() - (opening.head.rfind('\n') + 1);
    const size_t room = kLineWidth - std::min(kLineWidth, last_line + std::size("() {"));
    return fmt::format("{}{}{}({}) {{\n{}{}}}\n", before_, before_.empty() ? "" : "\n", opening.head,
                       listed(parameters, room), start_, text_);
  }

  /// A function of `call`'s operands, with a body as `math::definition` gives it.
  std::string write_helper(const Call& call, const Stmt& definition) && {
    is_helper_ = true;
    std::vector<std::string> parameters;
    for (const Expr& operand : call.operands) parameters.push_back(declaration(Var::from(operand)));
    write(prepared(definition));
    return fmt::format("{}{} {}({}) {{\n{}{}}}\n", dialect_.helper_qualifiers(), dialect_.type_name(call.type),
                       helper_for(call, dialect_), join(parameters), start_, text_);
  }

 private:
  Stmt prepared(const Stmt& original) {
    Stmt body = name_values(original);
    written_ = storage_use(body).written;
    used_ = variables_in(body);
    return body;
  }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    for (const char letter : fmt::format(format, std::forward<Args>(args)...) + '\n') {
      if (text_.empty() || text_.ends_with('\n')) text_.append(2 * std::min(depth_, kDeepestIndent), ' ');
      text_ += letter;
    }
  }

  void statement(const std::string& text) {
    if (!text.empty()) line("{};", text);
  }

  void declare(const Declaration& declared) {
    if (declared.place == Declaration::here) return statement(declared.text);
    if (declared.place == Declaration::kernel_start) start_ += fmt::format("  {};\n", declared.text);
    if (declared.place == Declaration::before_kernel) before_ += fmt::format("{};\n", declared.text);
  }

  std::string declaration(const Var& var) {
    return fmt::format("{} {}", dialect_.type_name(var.type()), code_.declare(var));
  }

  void write(const Stmt& stmt) {
    const SiteScope here(stmt.site());
    with_stack_room(
        [&] { match(stmt, [&](const Let&) { write_lets(stmt); }, [&](const auto& node) { write_node(node); }); });
  }

  void write_inside(const Stmt& body) {
    ++depth_;
    write(body);
    --depth_;
  }

  void write_node(const Seq& seq) {
    for (const Stmt& stmt : seq.body) write(stmt);
  }

  void write_node(const Store& store) {
    line("{};", dialect_.store(store, code_.element(store.buffer, store.indices), code_(store.value)));
  }

  void write_node(const Evaluate& evaluate) {
    if (is_helper_) return line("return {};", code_(evaluate.value));
    if (evaluate.value.effect() != Effect::writes) return;
    // Programs give a type even to a function that returns nothing.
    const auto* call = evaluate.value.as<Call>();
    const bool is_extern = call && call->intrinsic == Intrinsic::call_extern;
    statement(code_(is_extern ? Call{kVoid, call->intrinsic, call->operands} : evaluate.value).text);
  }

  void write_lets(Stmt stmt) {
    std::vector<Stmt> lets;
    for (; stmt.as<Let>(); stmt = lets.back().as<Let>()->body) lets.push_back(stmt);
    std::span<const Stmt> rest = lets;
    const auto apart = dialect_.compiled_apart();
    for (const Piece& piece : apart ? cut_into_pieces(lets) : std::vector<Piece>()) {
      rest = rest.subspan(piece.lets.size());
      for (const Var& result : piece.results) line("{};", declaration(result));
      const auto [opening, closing] = *apart;
      line("{}", opening);
      ++depth_;
      write_values(piece.lets, piece.results);
      --depth_;
      line("{}", closing);
    }
    write_values(rest);
    write(stmt);
  }

  void write_values(std::span<const Stmt> lets, const VarSet& declared = {}) {
    for (const Stmt& stmt : lets) {
      const SiteScope here(stmt.site());
      const Let& let = *stmt.as<Let>();
      if (!used_.contains(let.var) && !let.var.type().is_handle() && let.value.effect() != Effect::writes) continue;
      const Code value = code_(let.value);
      line("{} = {};", declared.contains(let.var) ? code_(let.var).text : declaration(let.var), value);
    }
  }

  void write_node(const If& first) {
    line("if ({}) {{", code_(first.condition));
    write_inside(first.then);
    Stmt rest = first.otherwise;
    while (const auto* next = rest.as<If>()) {
      line("}} else if ({}) {{", code_(next->condition));
      write_inside(next->then);
      rest = next->otherwise;
    }
    if (!is_no_op(rest)) {
      line("}} else {{");
      write_inside(rest);
    }
    line("}}");
  }

  void write_node(const For& loop) {
    Expr extent = loop.extent;
    if (extent.effect() != Effect::none) {  // the body may change what it reads
      extent = Var(loop.var.name() + "_extent", extent.type());
      line("{} = {};", declaration(Var::from(extent)), code_(loop.extent));
    }
    if (loop.kind == LoopKind::unrolled) line("{}", dialect_.unroll_hint());
    if (loop.kind == LoopKind::serial && loop.unroll_steps == 1 && dialect_.unrolls_unasked()) line("#pragma unroll 1");
    const std::string counter = declaration(loop.var);
    line("for ({} = 0; {}; ++{}) {{", counter, code_(Binary{BinaryOp::lt, loop.var, extent}), code_(loop.var));
    write_inside(loop.body);
    line("}}");
  }

  void write_node(const While& loop) {
    line("while ({}) {{", code_(loop.condition));
    write_inside(loop.body);
    line("}}");
  }

  void write_node(const Jump& jump) {
    static constexpr std::string_view kWords[] = {"break", "continue", "return"};
    line("{};", kWords[static_cast<int>(jump.kind)]);
  }

  void write_node(const Assert& assertion) {
    line("if ({}) {{", code_(negation(assertion.condition)));
    for (const Code& step : dialect_.failure(assertion.message)) line("  {};", step);
    line("}}");
  }

  void write_node(const Allocate& allocate) {
    declare(dialect_.allocation(allocate.buffer, code_.declare(allocate.buffer)));
    write(allocate.body);
  }

  void write_node(const View& view) {
    const Buffer& buffer = view.buffer;
    Code storage = code_(buffer->data);
    if (buffer->peer) storage = dialect_.in_peer(storage, code_(buffer->peer));
    const auto offset = buffer->offset ? std::optional(code_(buffer->offset)) : std::nullopt;
    declare(dialect_.view(buffer, written_.contains(buffer->data), code_.declare(buffer), storage, offset));
    write(view.body);
  }

  static void write_node(const Block& /*block*/) { broken("a kernel has no block"); }
  static void write_node(const Launch& /*launch*/) { broken("launches do not nest"); }

  Dialect& dialect_;
  ExpressionWriter code_;
  std::string before_;  // the declarations that come before the kernel
  std::string start_;   // and those that open it
  std::string text_;
  size_t depth_ = 1;
  bool is_helper_ = false;
  VarSet written_;
  VarSet used_;
};

/// Defines the functions that `root` calls and the dialect lacks, each after those that it calls.
void define_helpers(const Stmt& root, Dialect& dialect, Names& names, std::set<std::string>& defined) {
  walk(root, [&](const Call& use) {
    const std::string name = helper_for(use, dialect);
    if (name.empty() || !defined.insert(name).second) return;
    Call call = use;
    for (size_t i = 0; i < call.operands.size(); ++i)
      call.operands[i] = Var(i == 0 ? "x" : "y", use.operands[i].type());
    const Stmt definition = math::definition(call);
    if (!definition) broken("every language has the simplest functions");
    define_helpers(definition, dialect, names, defined);
    names.reserve(name);
    dialect.define(KernelWriter(dialect, names).write_helper(call, definition));
  });
}

}  // namespace

KernelSources emit_kernels(std::vector<Function> kernels, Dialect& dialect) {
  Names names;
  names.reserve("minimum32 maximum32 minimum64 maximum64 nonzero_int32 nonzero_uint32 nonzero_int64 nonzero_uint64");
  dialect.reserve_names(names);
  for (const Function& kernel : kernels) {
    walk(kernel.body, [&](const Call& call) {
      if (info(call.intrinsic).typing != Typing::declared || call.operands.empty()) return;
      if (const auto* function = call.operands[0].as<StringImm>()) names.reserve(function->value);
    });
  }
  std::set<std::string> helpers;
  for (Function& kernel : kernels) {
    kernel.body = rewrite(kernel.body, [&](const Call& call) {
      return helper_for(call, dialect).empty() ? std::nullopt : math::constant_power(call);
    });
    define_helpers(kernel.body, dialect, names, helpers);
  }
  KernelSources sources;
  for (const Function& kernel : kernels) {
    // A local variable may hide any of the vendor's thousands of functions, but a kernel cannot share a name with one.
    const bool is_marked = kernel.name.find("_kernel") != std::string::npos;
    sources.names.push_back(names.claim(is_marked ? kernel.name : kernel.name + "_kernel"));
    if (!sources.text.empty()) sources.text += '\n';
    const SiteScope here(kernel.site);
    sources.text += KernelWriter(dialect, names).write(kernel, sources.names.back());
  }
  return sources;
}

}  // namespace treadle::c
