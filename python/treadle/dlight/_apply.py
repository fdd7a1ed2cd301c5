"""What a rule is, and the pass that tries rules in order."""

import abc
from collections.abc import Callable, Iterable, Sequence

from treadle._core import ArgumentError, IRModule, PrimFunc, ScheduleError
from treadle._target import Target
from treadle.schedule import Schedule

_Answer = Schedule | Sequence[Schedule] | None


class ScheduleRule(abc.ABC):
    """Recognises a kind of function, and schedules it."""

    @abc.abstractmethod
    def apply(self, func: PrimFunc, target: Target, tunable: bool = False) -> _Answer:
        """A schedule of `func`, or None if the rule does not fit. Of several schedules, the first is used."""

    def is_target_available(self, target: Target) -> bool:
        """The rule is not tried on a target for which this is false."""
        return True

    @staticmethod
    def from_callable(name: str) -> Callable[[Callable[[PrimFunc, Target, bool], _Answer]], "ScheduleRule"]:
        """A decorator that makes a rule of a function with the parameters of `apply`."""

        def decorate(function: Callable[[PrimFunc, Target, bool], _Answer]) -> ScheduleRule:
            rule: ScheduleRule = type(name, (ScheduleRule,), {"apply": staticmethod(function)})()
            return rule

        return decorate


def checked_rules(rules: Iterable[ScheduleRule]) -> tuple[ScheduleRule, ...]:
    if not isinstance(rules, Iterable):
        raise ArgumentError(f"rules are given as a list, not as one {type(rules).__name__}")
    rules = tuple(rules)
    for rule in rules:
        if not isinstance(rule, ScheduleRule):
            raise ArgumentError(
                f"a rule is an instance of dlight.ScheduleRule, not {rule!r}\n"
                "help: call a rule's class, as in `dlight.gpu.Matmul()`, or use `ScheduleRule.from_callable`"
            )
    return rules


def scheduled_by(rule: ScheduleRule, target: Target, function: PrimFunc) -> PrimFunc | None:
    """The function as the rule schedules it, and marked so. None if the rule declines."""
    answer: object = rule.apply(function, target, False) if rule.is_target_available(target) else None
    if isinstance(answer, list | tuple):
        answer = next(iter(answer), None)
    if answer is None:
        return None
    if not isinstance(answer, Schedule):
        raise ScheduleError(
            f"the rule `{type(rule).__name__}` returned a {type(answer).__name__}\n"
            "help: return a `Schedule` of the function, or None to decline"
        )
    return answer.mod["main"].with_attr("is_scheduled", True)


class ApplyDefaultSchedule:
    """Schedules each function of a module by the first rule that fits, and marks it as scheduled.

    A function that has the mark, or that no rule fits, is left alone. The target is the function's `target` attribute,
    or else that of the enclosing `with target:`.
    """

    def __init__(self, *rules: ScheduleRule) -> None:
        self.rules = checked_rules(rules)

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise TypeError(f"rules are applied to an IRModule, not a {type(mod).__name__}; see IRModule.from_expr")
        functions = {name: self._scheduled(name, function) for name, function in mod.functions_items()}
        return IRModule(functions, dict(mod.attrs))

    def _scheduled(self, name: str, function: PrimFunc) -> PrimFunc:
        if function.attrs.get("is_scheduled"):
            return function
        target = Target(function.attrs["target"]) if "target" in function.attrs else Target.current()
        if target is None:
            raise ScheduleError(
                f'there is no target to schedule `{name}` for; apply rules in `with td.Target("cuda"):`'
            )
        answers = (scheduled_by(rule, target, function) for rule in self.rules)
        return next((answer for answer in answers if answer is not None), function)
