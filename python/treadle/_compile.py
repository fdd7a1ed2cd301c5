"""From a function to something that can be called."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from treadle import _core, _registry
from treadle._core import Executable, IRModule, PrimFunc
from treadle._target import Target
from treadle._tune.location import records_path
from treadle.dlight._apply import ScheduleRule, checked_rules, scheduled_by


def target_for(module: IRModule, target: Target | str | Mapping[str, object] | None) -> Target:
    if target is None:
        named = (function.attrs.get("target") for _, function in module.functions_items())
        target = next((str(text) for text in named if text), Target.current() or "llvm")
    return Target(target)


def compile(
    program: PrimFunc | IRModule,
    target: Target | str | Mapping[str, object] | None = None,
    *,
    auto_schedule: bool = True,
    rules: Iterable[ScheduleRule] = (),
    use_async_copy: bool = False,
) -> Executable:
    """Compiles a function, or all the functions of a module.

    The target defaults to the one in the program's `target` attribute, then to the current one, then to `"llvm"`.
    A function with no schedule gets that of the first of `rules` that fits, or else, unless `auto_schedule` is false,
    the automatic one, or the winner that `tune` has recorded for it.
    With `use_async_copy`, the asynchronous stages of a software pipeline copy with `cp.async` where they can.
    """
    if not isinstance(program, PrimFunc | IRModule):
        raise _core.ArgumentError(
            f"compile takes a PrimFunc or an IRModule, not {type(program).__name__}\n"
            "help: use `@T.prim_func`, `te.create_prim_func(tensors)`, a schedule's `.mod`, or `.specialize()` "
            "after `@T.jit`"
        )
    module = IRModule.from_expr(program) if isinstance(program, PrimFunc) else program
    target = target_for(module, target)
    if use_async_copy:
        functions = {name: function.with_attr("use_async_copy", True) for name, function in module.functions_items()}
        module = IRModule(functions, dict(module.attrs))
    own = [(type(rule).__name__, functools.partial(scheduled_by, rule, target)) for rule in checked_rules(rules)]
    if auto_schedule and not own and (path := records_path()) and os.path.exists(path):
        compiler = functools.partial(compile_with, target=target)
        recall = importlib.import_module("treadle._tune.recall")
        tuned: Executable | None = recall.compile_recorded(path, module, target, compiler)
        if tuned is not None:
            return tuned
    return compile_with(module, {}, target, auto_schedule, own)


def compile_with(
    module: IRModule,
    choices: dict[str, int],
    target: Target,
    auto_schedule: bool = True,
    rules: Sequence[tuple[str, Callable[[PrimFunc], PrimFunc | None]]] = (),
) -> Executable:
    verify = os.environ.get("TREADLE_VERIFY", "0") != "0"
    postprocess, compiler = _registry.cuda_postprocessor(), _registry.cuda_compiler()
    return _core.compile(
        module, str(target), auto_schedule, verify, choices, postprocess=postprocess, compiler=compiler, rules=rules
    )
