"""Evaluates expression trees as Python would, except that `and`, `or`, `not` and `if` also take IR."""

import ast
import inspect
import operator
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from treadle import _core, _operators
from treadle._core import Expr, ExprLike, SiteScope
from treadle._sites import program_error, warn
from treadle.script._buffers import Scalar
from treadle.script._builder import Builder, as_condition, read_members_now, read_now
from treadle.script._choices import Recorder, Side, choose
from treadle.script._names import Names

# Each handler yields the operands that it needs and is sent their values, so that depth costs no Python stack.
Steps = Generator[ast.expr, Any, Any]


def _comparison(symbol: str, plain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Keeps a number on the left, where Python would turn `0 < i` into `i > 0`."""

    def compare(a: Any, b: Any) -> Any:
        return _core.compare(symbol, a, b) if isinstance(a, int | float) and isinstance(b, ExprLike) else plain(a, b)

    return compare


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda a: _core.negation(as_condition(a)) if isinstance(a, ExprLike) else not a,
    ast.Eq: _comparison("==", lambda a, b: _equal(a, b)),
    ast.NotEq: _comparison("!=", lambda a, b: OPERATORS[ast.Not](_equal(a, b)) if _are_sequences(a, b) else a != b),
    ast.Lt: _comparison("<", operator.lt),
    ast.LtE: _comparison("<=", operator.le),
    ast.Gt: _comparison(">", operator.gt),
    ast.GtE: _comparison(">=", operator.ge),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: _is_among(a, b),
    ast.NotIn: lambda a, b: OPERATORS[ast.Not](_is_among(a, b)),
}

_UNBOUND = object()


def _are_sequences(a: object, b: object) -> bool:
    return any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list))


def _equal(a: Any, b: Any) -> Any:
    if not _are_sequences(a, b):
        return a == b
    if len(a) != len(b):
        return False
    pairs = zip(a, b, strict=True)
    tests = [_equal(x, y) for x, y in pairs if not (isinstance(x, Expr) and isinstance(y, Expr) and x.same_as(y))]
    return _decided(_call_builtin(all, [tests], {}))


def _decided(test: Any) -> Any:
    """A Python bool, if `test` is known while parsing."""
    return bool(test) if isinstance(test, Expr) and test.kind == "IntImm" else test


def _has_ir(value: object) -> bool:
    return any(map(_has_ir, value)) if isinstance(value, tuple | list | set) else isinstance(value, ExprLike)


def _is_among(value: Any, choices: Any) -> Any:
    if not (_has_ir(value) or _has_ir(choices)):
        return value in choices
    return _decided(_operators.any(*(_equal(value, choice) for choice in choices)))


def _join(op: str, a: Any, b: Any) -> Any:
    """`a and b` or `a or b`, where `a` has not decided the result. As in Python, that is one of the two."""
    if not isinstance(a, ExprLike):
        return b
    a, test = _core.convert(a), as_condition(a)
    is_bool = a.dtype.startswith("bool")
    if is_bool and (other := _core.convert(b)).dtype.startswith("bool") and not other._writes:
        return _core.binary(op, a, b)
    if op == "or" and a._writes and not is_bool:
        raise program_error(f"`or` would evaluate `{a}` twice", "give it a name first, or compare it with 0")
    then, otherwise = (b, _core.cast(0, a.dtype)) if op == "and" else (True if is_bool else a, b)
    return _core.select(test, then, otherwise, is_lazy=_core.lanes_of(a.dtype) == 1)


def _call_builtin(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Python's `min`, `max`, `any` or `all`; or ours, if it is given IR."""
    values = list(args[0]) if len(args) == 1 else args
    if any(isinstance(value, ExprLike) for value in values):
        return getattr(_operators, function.__name__)(*values, **kwargs)
    return function(values, **kwargs)


def signature_of(arguments: ast.arguments, evaluate: Callable[[ast.expr], Any]) -> inspect.Signature:
    kinds = inspect.Parameter
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults]
    rows: list[tuple[ast.arg | None, ast.expr | None, Any]] = [
        *((arg, default, kinds.POSITIONAL_OR_KEYWORD) for arg, default in zip(positional, defaults, strict=True)),
        (arguments.vararg, None, kinds.VAR_POSITIONAL),
        *((*pair, kinds.KEYWORD_ONLY) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)),
        (arguments.kwarg, None, kinds.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [kinds(arg.arg, kind, default=evaluate(value) if value else kinds.empty) for arg, value, kind in rows if arg]
    )


def bind_arguments(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def target_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for item in target.elts for name in target_names(item)]
    return [target.id] if isinstance(target, ast.Name) else []


def unpack(target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
    """Pairs each name or element in `target` with its part of `value`."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    targets = list(target.elts)
    values = list(value) if isinstance(value, Iterable) else [value]
    for position, item in enumerate(targets):
        if isinstance(item, ast.Starred) and len(values) >= len(targets) - 1:
            end = len(values) - len(targets) + position + 1
            targets[position], values[position:end] = item.value, [values[position:end]]
    if len(values) != len(targets):
        raise program_error(f"there are {len(targets)} names here for {len(values)} values")
    return [pair for item, part in zip(targets, values, strict=True) for pair in unpack(item, part)]


class Evaluator:
    def __init__(self, builder: Builder, names: Names, cursor: SiteScope) -> None:
        self.builder = builder
        self.names = names
        self.cursor = cursor
        self.names_read: set[str] = set()
        self._named_call: tuple[ast.expr | None, list[str]] = (None, [])
        self._statement: ast.expr | None = None

    def at(self, node: ast.expr | ast.stmt | ast.arg) -> None:
        """Places new IR, and errors, at `node`."""
        end = node.end_col_offset if node.end_lineno == node.lineno else 0
        self.cursor.move(node.lineno, node.col_offset, end or 0)

    def evaluate(self, node: ast.expr) -> Any:
        pending: list[Steps] = []
        while True:
            value: Any = None
            if type(node) is ast.Name:
                value = self._load(node)
            elif type(node) is ast.Constant:
                value = node.value
            else:
                pending.append(getattr(self, "_" + type(node).__name__, self.refuse)(node))
            while pending:
                try:
                    node = pending[-1].send(value)
                    break
                except StopIteration as done:
                    pending.pop()
                    value = done.value
            else:
                return value

    def evaluate_named(self, node: ast.expr, names: list[str]) -> tuple[Any, bool]:
        """The value of `node`, and whether it is a call that has declared something under `names`."""
        self._named_call = (node, names)
        value = self.evaluate(node)
        return value, isinstance(node, ast.Call) and self.builder.has_declared

    def evaluate_statement(self, node: ast.expr) -> Any:
        self._statement = node
        return self.evaluate(node)

    def refuse(self, node: ast.expr | ast.stmt) -> Any:
        self.at(node)
        raise program_error(f"a script cannot use Python's `{type(node).__name__}` syntax")

    def report_lost(self, name: str, line: int, where: str) -> None:
        reason = (
            f"`{name}` is not mutable, so what line {line} assigns to it ends with that body, and is not seen {where}"
        )
        if not self.builder.is_legacy:
            raise program_error(reason, "use another name there, or keep the value in a buffer or a `T.local_scalar`")
        warn(f"{reason}; in the 0.19 spelling, keep a value that changes in a buffer")

    def _load(self, node: ast.Name) -> Any:
        value = self.names.get(node.id, _UNBOUND)
        if value is _UNBOUND:
            self.at(node)
            raise program_error(f"`{node.id}` is not defined here", "a name lasts to the end of the body that binds it")
        self.names_read.add(node.id)
        if line := self.names.line_that_lost(node.id):
            self.at(node)
            self.report_lost(node.id, line, "here")
        if self.builder.flows:
            self.builder.flows[-1].note(self.names.owner_of(node.id), node.id, value)
        if isinstance(value, Scalar):
            self.at(node)
            return value._as_expr()
        return self.builder.symbol(value.__name__, "int64") if isinstance(value, TypeVar) else value

    def _BinOp(self, node: ast.BinOp) -> Steps:
        left = yield node.left
        right = yield node.right
        self.at(node)
        return OPERATORS[type(node.op)](left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Steps:
        operand = yield node.operand
        self.at(node)
        return OPERATORS[type(node.op)](operand)

    def _BoolOp(self, node: ast.BoolOp) -> Steps:
        op = "and" if isinstance(node.op, ast.And) else "or"
        result = yield node.values[0]
        for operand in node.values[1:]:
            if not isinstance(result, ExprLike) and bool(result) == (op == "or"):
                break
            recorder = Recorder(self.builder) if isinstance(result, ExprLike) else None
            value = yield operand
            self.at(node)
            if recorder and (side := recorder.side(value)).statements:
                first = Side(read_now("test", _core.convert(result)))
                result = choose(as_condition(first.value), *((side, first) if op == "and" else (first, side)))
            else:
                result = _join(op, result, value)
        return result

    def _Compare(self, node: ast.Compare) -> Steps:
        result: Any = True
        left = yield node.left
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = yield operand
            self.at(node)
            holds = OPERATORS[type(op)](left, right)
            if self.builder.is_legacy and isinstance(holds, ExprLike):
                result = left = holds  # TVM 0.19 reads `a < b < c` as `(a < b) < c`
            else:
                result, left = _join("and", result, holds), right
            if result is False:
                break
        return result

    def _IfExp(self, node: ast.IfExp) -> Steps:
        test = yield node.test
        if not isinstance(test, ExprLike):
            return (yield node.body if test else node.orelse)
        then = Recorder(self.builder).side((yield node.body))
        otherwise = Recorder(self.builder).side((yield node.orelse))
        self.at(node)
        return choose(as_condition(test), then, otherwise)

    def _Attribute(self, node: ast.Attribute) -> Steps:
        value = yield node.value
        self.at(node)
        return getattr(value, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Steps:
        value = yield node.value
        key = yield node.slice
        self.at(node)
        return value[key]

    def _Slice(self, node: ast.Slice) -> Steps:
        parts = []
        for part in (node.lower, node.upper, node.step):
            parts.append((yield part) if part else None)
        return slice(*parts)

    def _items(self, nodes: list[ast.expr]) -> Steps:
        items: list[Any] = []
        for node in nodes:
            if type(node) is ast.Starred:
                items.extend((yield node.value))
            else:
                items.append((yield node))
        return items

    def _List(self, node: ast.List) -> Steps:
        return self._items(node.elts)

    def _Tuple(self, node: ast.Tuple) -> Steps:
        return tuple((yield from self._items(node.elts)))

    def _Set(self, node: ast.Set) -> Steps:
        return set((yield from self._items(node.elts)))

    def _Dict(self, node: ast.Dict) -> Steps:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result.update({(yield key): (yield value)} if key else (yield value))
        return result

    def _Call(self, node: ast.Call) -> Steps:
        named_call, names = self._named_call
        callee = yield node.func
        args = yield from self._items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = yield keyword.value
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        self.at(node)
        if str(getattr(callee, "__module__", "")).startswith("treadle."):
            self.builder.names, self.builder.has_declared = list(names) if node is named_call else [], False
            self.builder.call_is_statement = node is self._statement
            result = callee(*args, **kwargs)
            self.builder.names, self.builder.call_is_statement = [], False
            return result
        if callee is bool and len(args) == 1 and isinstance(args[0], ExprLike):
            return _decided(as_condition(args[0]))
        if isinstance(getattr(callee, "__self__", None), list) and callee.__name__ in ("append", "extend", "insert"):
            args = read_members_now("item", args)
        if hasattr(callee, "__code__"):  # what a Python function makes is placed at its own lines
            self.cursor.release()
        try:
            return _call_builtin(callee, args, kwargs) if callee in (min, max, any, all) else callee(*args, **kwargs)
        finally:
            self.at(node)
            self.builder.has_declared = False

    def _Lambda(self, node: ast.Lambda) -> Steps:
        signature, outer = signature_of(node.args, self.evaluate), self.names

        def function(*args: Any, **kwargs: Any) -> Any:
            names = Names(outer)
            names.own = bind_arguments(signature, args, kwargs)
            self.builder.names = []
            result = Evaluator(self.builder, names, self.cursor).evaluate(node.body)
            self.builder.has_declared = False
            return result

        yield from ()
        return function

    def _comprehend(self, clauses: list[ast.comprehension], element: ast.expr) -> Steps:
        if not clauses:
            return [(yield element)]
        items = []
        outer = self.names
        for value in (yield clauses[0].iter):
            self.names = Names(outer)
            self.names.own = {target_names(name)[0]: part for name, part in unpack(clauses[0].target, value)}
            if all(self._is_true_now(test) for test in clauses[0].ifs):
                items += yield from self._comprehend(clauses[1:], element)
        self.names = outer
        return items

    def _is_true_now(self, test: ast.expr) -> bool:
        value = self.evaluate(test)
        if isinstance(value, ExprLike) and _core.convert(value).kind != "IntImm":
            raise program_error(f"a comprehension cannot filter on `{value}`, which is only known at run time")
        return bool(value)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Steps:
        return self._comprehend(node.generators, node.elt)

    _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> Steps:
        return dict((yield from self._comprehend(node.generators, ast.Tuple([node.key, node.value], ast.Load()))))

    def _JoinedStr(self, node: ast.JoinedStr) -> Steps:
        return "".join((yield from self._items(node.values)))

    def _FormattedValue(self, node: ast.FormattedValue) -> Steps:
        value = yield node.value
        if node.conversion != -1:
            value = ("{!" + chr(node.conversion) + "}").format(value)
        return format(value, (yield node.format_spec) if node.format_spec else "")
