"""`tvm.transform` and `tir.transform`: the context, users' passes, and those of TVM's that mean something here."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import treadle as td
from treadle import _core, dlight
from treadle._attributes import Attributes
from treadle._sites import program_error

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("entered", default=())

# Options that tune TVM's own passes. No result depends on them, so they are accepted and have no effect.
# fmt: off
_IDLE_OPTIONS = {
    "HoistExpression", "HoistIfThenElse", "InjectDoubleBuffer", "LoopPartition", "ReduceBranchingThroughOvercompute",
    "RemoveNoOp", "Simplify", "StmtSimplify", "UnrollLoop", "debug_keep_trivial_loop", "detect_global_barrier",
    "disable_assert", "disable_cse_tir", "disable_storage_rewrite", "disable_vectorize",
    "enable_buffer_level_predication", "enable_debug", "enable_equiv_terms_in_cse_tir", "is_entry_func",
    "merge_async_commit_queue_scope", "merge_static_smem", "noalias", "ptx_ldg32",
}
# fmt: on
_OPTIONS = {*_IDLE_OPTIONS, "add_lower_pass", "use_async_copy"}


class PassContext:
    """Options for the passes and the compiles inside a `with`. `config` also answers to keys without their prefix."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Sequence[object] | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        if instruments:
            raise program_error("treadle has no pass instruments", "print the module in a pass of your own")
        self.opt_level = opt_level
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())
        self.config = Attributes({_option_named(key): value for key, value in (config or {}).items()})
        for entry in self.config.get("add_lower_pass", ()):
            match entry:
                case [int(), Pass()]:
                    pass
                case _:
                    raise program_error(
                        f"`add_lower_pass` takes pairs of a phase and a pass, not {entry!r}",
                        "write `[(1, my_pass)]`, and make the pass with `prim_func_pass`",
                    )

    @staticmethod
    def current() -> PassContext:
        return entered[-1] if (entered := _entered.get()) else PassContext()

    def __enter__(self) -> PassContext:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])


def _option_named(key: str) -> str:
    prefix, _, name = str(key).partition(".")
    if prefix in ("tir", "tirx", "s_tir") and name in _OPTIONS:
        return name
    if prefix in ("relay", "relax"):  # for graphs, of which there are none here
        return key
    close = difflib.get_close_matches(name or prefix, _OPTIONS, n=1)
    advice = f"did you mean `tir.{close[0]}`?" if close else "leave it out"
    raise program_error(f"`PassContext` has no option `{key}` in treadle", advice)


class PassInfo(NamedTuple):
    opt_level: int
    name: str
    required: Sequence[str] = ()


class Pass:
    """From a module to another. The one that it is given stays as it is."""

    def __init__(self, transform: Callable[[td.IRModule, PassContext], object], info: PassInfo) -> None:
        self._transform, self.info = transform, info

    def __call__(self, mod: td.IRModule) -> td.IRModule:
        if not isinstance(mod, td.IRModule):
            raise program_error(f"a pass takes an IRModule, not a {type(mod).__name__}", "use `IRModule.from_expr`")
        result = self._transform(td.IRModule(mod.functions, dict(mod.attrs)), PassContext.current())
        if not isinstance(result, td.IRModule):
            raise program_error(f"pass `{self.info.name}` must return an IRModule, not a {type(result).__name__}")
        return result


class Sequential(Pass):
    """Runs in order those passes that the context requires, or that its level reaches and it has not disabled."""

    def __init__(
        self, passes: Iterable[Any] = (), opt_level: int = 0, name: str = "sequential", required: Sequence[str] = ()
    ) -> None:
        self.passes = list(passes)
        super().__init__(self._run, PassInfo(opt_level, name, required))

    def _run(self, mod: td.IRModule, context: PassContext) -> td.IRModule:
        for step in self.passes:
            level, name, _ = getattr(step, "info", PassInfo(0, ""))
            if name not in context.disabled_pass and (name in context.required_pass or level <= context.opt_level):
                mod = step(mod)
        return mod


def _for_each_function(transform: Callable[..., object]) -> Callable[[td.IRModule, PassContext], td.IRModule]:
    def run(mod: td.IRModule, context: PassContext) -> td.IRModule:
        results: dict[str, Any] = {name: transform(function, mod, context) for name, function in mod.functions_items()}
        if others := [result for result in results.values() if not isinstance(result, td.PrimFunc)]:
            raise program_error(f"a `prim_func_pass` must return a PrimFunc, not a {type(others[0]).__name__}")
        return td.IRModule(results, dict(mod.attrs))

    return run


def _pass_decorator(method: str, over_module: Callable[[Any], Any]) -> Callable[..., Any]:
    """It takes a function, or a class that has `method`."""

    def decorator(
        pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Sequence[str] | None = None
    ) -> Any:
        if pass_func is None:
            return functools.partial(decorator, opt_level=opt_level, name=name, required=required)
        info = PassInfo(opt_level, name or getattr(pass_func, "__name__", "pass"), required or ())
        if not isinstance(pass_func, type):
            return Pass(over_module(pass_func), info)

        def initialize(self: Any, *args: object, **kwargs: object) -> None:
            pass_func.__init__(self, *args, **kwargs)  # type: ignore[misc]
            Pass.__init__(self, over_module(getattr(self, method)), info)

        return type(pass_func.__name__, (Pass, pass_func), {"__init__": initialize})

    return decorator


module_pass = _pass_decorator("transform_module", lambda transform: transform)
prim_func_pass = _pass_decorator("transform_function", _for_each_function)


def with_users_passes(program: Any) -> Any:
    """`program` after the context's `add_lower_pass`, in the order of the phases."""
    entries = sorted(PassContext.current().config.get("add_lower_pass", ()), key=lambda entry: entry[0])
    if not entries or not isinstance(program, td.PrimFunc | td.IRModule):
        return program
    mod = td.IRModule.from_expr(program) if isinstance(program, td.PrimFunc) else program
    return Sequential(step for _, step in entries)(mod)


def _function_pass(name: str, transform: Callable[[td.PrimFunc], td.PrimFunc]) -> Pass:
    return Pass(_for_each_function(lambda function, mod, context: transform(function)), PassInfo(0, name))


def _tidied(node: Any) -> Any:
    """`node` without what has no effect, given that its parts are tidy."""
    nothing = _core.sequence([])

    def is_idle(stmt: Any) -> bool:
        return stmt is None or (stmt.kind == "Seq" and not stmt.body)

    match node.kind:
        case "Evaluate" if not node.value._writes:
            return nothing
        case "If" if node.condition.kind == "IntImm":
            return (node.then if node.condition else node.otherwise) or nothing
        case "If" if is_idle(node.then) and is_idle(node.otherwise) and not node.condition._writes:
            return nothing
        case "For" if not node.extent._writes:
            return nothing if is_idle(node.body) or (node.extent.kind == "IntImm" and int(node.extent) <= 0) else None
        case "Allocate" | "View" if is_idle(node.body):
            return nothing
        case "Let" if is_idle(node.body) and not node.value._writes:
            return nothing
    return None


def RemoveNoOp() -> Pass:
    return _function_pass("tir.RemoveNoOp", lambda function: td.ir.rewrite(function, _tidied))


def Simplify() -> Pass:
    """Puts integer arithmetic in normal form, and drops the branches that this decides."""
    return _function_pass("tir.Simplify", lambda function: td.ir.rewrite(_core.simplified(function), _tidied))


def Apply(ftransform: Callable[[td.PrimFunc], td.PrimFunc]) -> Pass:
    return _function_pass("Apply", ftransform)


def BindTarget(target: td.Target | str) -> Pass:
    """Gives the target to each function that has none."""
    return _function_pass("tir.BindTarget", lambda f: f.with_attr("target", f.attrs.get("target", str(target))))


def Filter(fcond: Callable[[td.PrimFunc], bool]) -> Pass:
    def keep(mod: td.IRModule, context: PassContext) -> td.IRModule:
        return td.IRModule({name: function for name, function in mod.functions_items() if fcond(function)}, mod.attrs)

    return Pass(keep, PassInfo(0, "tir.Filter"))


def InlinePrivateFunctions() -> Pass:
    """It inlines the calls to public functions too."""
    return Pass(lambda mod, context: _core.inline_calls(mod), PassInfo(0, "tir.InlinePrivateFunctions"))


def DefaultGPUSchedule() -> Pass:
    rules = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())
    return Pass(lambda mod, context: rules(mod), PassInfo(0, "DefaultGPUSchedule"))


def PrintIR(header: str = "") -> Pass:
    def show(mod: td.IRModule, context: PassContext) -> td.IRModule:
        print(f"PrintIR({header}):\n{mod.script()}")
        return mod

    return Pass(show, PassInfo(0, "PrintIR"))
