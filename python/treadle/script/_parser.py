"""Runs the statements of a `def` against the current builder."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any, cast

from treadle import _core
from treadle._core import Buffer, Expr, ExprLike, SiteScope, Var
from treadle._sites import program_error, warn
from treadle.script import _builder, _control
from treadle.script._buffers import BufferType, Scalar
from treadle.script._builder import Builder, Frame
from treadle.script._evaluator import OPERATORS, Evaluator, Names, bind_arguments, signature_of, target_names, unpack
from treadle.script._expressions import ScriptType
from treadle.script._source import Definition


class _Leave(BaseException):
    """A macro's `return`, or a `break` or `continue` of a loop that runs while parsing."""

    def __init__(self, statement: type[ast.stmt], value: Any = None) -> None:
        self.statement, self.value = statement, value


def _is_number(value: object) -> bool:
    return isinstance(value, Expr | int | float)


def _type_named_by(annotation: object) -> str | None:
    if isinstance(annotation, Var):  # as `T.handle("float32")` gives
        return annotation.dtype
    return annotation.name if isinstance(annotation, ScriptType) else None


class Parser(Evaluator):
    def __init__(self, builder: Builder, definition: Definition, cursor: SiteScope, outer: Names | None = None) -> None:
        super().__init__(builder, Names(outer or definition.environment, definition.tree.end_lineno or 0), cursor)
        self.definition = definition
        self.macro_depth: int | None = None  # how many frames were open where this macro was called
        self.unrolled_depths: list[int] = []  # likewise for each loop that runs while parsing

    @staticmethod
    @contextmanager
    def over(builder: Builder, definition: Definition, outer: Names | None = None) -> Iterator["Parser"]:
        """A parser, whose errors all point into the definition."""
        with SiteScope(definition.file) as cursor:
            parser = Parser(builder, definition, cursor, outer)
            parser.at(definition.tree)
            builder.parsers.append(parser)
            try:
                yield parser
            except _core.Error:
                raise
            except Exception as error:
                raise program_error(f"{type(error).__name__}: {error}") from error
            finally:
                builder.parsers.pop()

    def declare_parameters(self) -> None:
        builder, tree = self.builder, self.definition.tree
        if tree.args.vararg or tree.args.kwarg or tree.args.kwonlyargs or tree.args.defaults:
            raise program_error("the parameters of a `prim_func` are positional, and have no defaults")
        for size in getattr(tree, "type_params", ()):
            self.names.own[size.name] = builder.symbol(size.name, "int64")
        arguments = [*tree.args.posonlyargs, *tree.args.args]
        # Scalars come first, since a shape may use one that follows it.
        buffers = []
        for argument in sorted(arguments, key=lambda each: not isinstance(each.annotation, ast.Attribute)):
            name, annotation = argument.arg, self._annotation_of(argument)
            self.at(argument)
            if isinstance(annotation, BufferType):
                buffers.append((argument, annotation))
            elif dtype := _type_named_by(annotation):
                self.names.own[name] = builder.symbols[name] = Var(name, dtype)
            else:
                raise program_error(
                    f"`{name}` needs a type", "annotate it with `T.Buffer(...)`, `T.handle` or `T.int32`"
                )
        for argument, spec in buffers:
            self.at(argument)
            self.names.own[argument.arg] = spec.make(argument.arg, binds_offset=True)
        builder.parameters = [self.names.own[argument.arg] for argument in arguments]
        self.names.own = {**builder.symbols, **self.names.own}

    def _annotation_of(self, argument: ast.arg) -> object:
        if argument.arg in self.definition.annotations or argument.annotation is None:
            return self.definition.annotations.get(argument.arg)
        annotation = self.evaluate(argument.annotation)
        if not isinstance(annotation, str):
            return annotation
        self.at(argument)
        quoted = ast.parse(annotation, mode="eval").body
        for node in ast.walk(quoted):
            ast.copy_location(node, argument.annotation)
        return self.evaluate(quoted)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.at(statement)
            getattr(self, "_" + type(statement).__name__, self.refuse)(statement)

    @contextmanager
    def _inner_names(self, body: Sequence[ast.stmt]) -> Iterator[None]:
        outer = self.names
        self.names = Names(outer, body[-1].end_lineno or 0)
        try:
            yield
        finally:
            self.names = outer

    def _run_inside(self, body: Sequence[ast.stmt], target: ast.expr | None = None, value: Any = None) -> None:
        with self._inner_names(body):
            if target:
                self._bind(target, value)
            self.run(body)

    # Names and stores.

    def _bind(self, target: ast.expr, value: Any) -> None:
        """Names a value while parsing, with no statement."""
        for place, part in unpack(target, value):
            if isinstance(place, ast.Name):
                self.names.own[place.id] = part
            else:
                self._assign(place, part)

    def _is_mutable(self, name: str) -> bool:
        return isinstance(self.names.get(name), Scalar)

    def _is_reassigned(self, target: ast.Name) -> bool:
        here = (target.lineno, target.col_offset)
        places = self.definition.assignments[target.id]
        return not self.builder.is_legacy and any(here < place and place[0] <= self.names.end_line for place in places)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._assign_name(target, value)
        elif isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            self.at(target)
            self._set_item(owner, key, value)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            self.at(target)
            if isinstance(scalar := getattr(owner, target.attr, None), Scalar):
                _builder.store(scalar, value)
            else:
                setattr(owner, target.attr, value)
        else:
            self.refuse(target)

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, Buffer):
            _builder.store(owner[key], value)
        else:
            owner[key] = value

    def _assign_name(self, target: ast.Name, value: Any) -> None:
        name = target.id
        if isinstance(value, Scalar) and not self.builder.is_legacy:
            value = value._as_expr()
        if _is_number(value):
            if self._is_mutable(name):
                _builder.store(self.names.get(name), value)
                return
            if not self.builder.is_legacy and self.macro_depth is None and self.names.is_from_outer_body(name):
                warn(f"`{name}` is not mutable, so this makes another `{name}` that ends with this body")
            expr = _core.convert(value) if self._is_reassigned(target) else None
            if expr is not None and expr.dtype != "handle":
                value = Scalar(name, expr.dtype)
                _builder.store(value, expr)
            elif isinstance(value, Expr) and value.kind not in ("Var", "IntImm", "FloatImm"):
                value = _builder.let(Var(name, value.dtype), value)
        self.names.own[name] = value

    def _Assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        parts = [(first, node.value)]
        if isinstance(first, ast.Tuple) and isinstance(node.value, ast.Tuple) and len(node.targets) == 1:
            pairs = list(zip(first.elts, node.value.elts, strict=False))
            is_plain = not any(isinstance(item, ast.Starred) for pair in pairs for item in pair)
            parts = pairs if is_plain and len(first.elts) == len(node.value.elts) else parts
        rows = []
        for target, source in parts:
            value, is_declared = self.evaluate_named(source, target_names(target))
            self.at(node)
            rows += [(*pair, is_declared) for each in (target, *node.targets[1:]) for pair in unpack(each, value)]
        if len(rows) > 1:  # everything is read before anything is written
            rows = [(place, part if bare else self._read_now(place, part), bare) for place, part, bare in rows]
        for place, part, is_declared in rows:
            (self._bind if is_declared else self._assign)(place, part)

    def _read_now(self, target: ast.expr, value: Any) -> Any:
        is_alias = isinstance(value, _core.BufferRegion) and isinstance(target, ast.Name)
        return value if is_alias else _builder.read_now(getattr(target, "id", "value"), value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation = self.evaluate(node.annotation)
        dtype, names = _type_named_by(annotation), target_names(node.target)
        value, is_declared = self.evaluate_named(node.value, names) if node.value else (None, False)
        self.at(node)
        if node.value is None:
            if dtype is None or not names:
                raise program_error("this declares nothing", "give it a value, or a type such as `T.int32`")
            self._bind(node.target, Scalar(names[0], dtype))
        elif isinstance(annotation, _control.LetType):
            self.builder.names = names
            self._bind(node.target, _control.Bind(value, annotation.dtype))
        elif is_declared:
            self._bind(node.target, value)
        else:
            self._assign(node.target, _core.cast(value, dtype) if dtype else value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, apply = node.target, OPERATORS[type(node.op)]
        if isinstance(target, ast.Subscript):
            owner, key, operand = self.evaluate(target.value), self.evaluate(target.slice), self.evaluate(node.value)
            self.at(node)
            self._set_item(owner, key, apply(owner[key], operand))
            return
        old, operand = self.evaluate(target), self.evaluate(node.value)
        self.at(node)
        if isinstance(target, ast.Name) and not (target.id in self.names.own or self._is_mutable(target.id)):
            reason = f"`{target.id}` is not mutable, so this would have no effect outside this body"
            raise program_error(reason, "copy it to a `T.local_scalar(dtype)` first")
        self._assign(target, apply(old, operand))

    # Control flow.

    def _For(self, node: ast.For) -> None:
        if node.orelse:
            raise program_error("a loop cannot have an `else`")
        source = node.iter
        if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) and self._load(source.func) is range:
            serial = ast.Constant(cast(Any, _control.serial))
            source = ast.copy_location(ast.Call(serial, source.args, source.keywords), source)
        loop = self.evaluate(source)
        self.at(node)
        if isinstance(loop, _control.LoopFrame):
            self.builder.names = target_names(node.target)
            with loop as variables:
                self.builder.names = []
                self._run_inside(node.body, node.target, variables)
        elif isinstance(loop, Iterable):
            self._unroll(node, loop)
        else:
            raise program_error(f"cannot loop over `{loop}`", "use `range`, `T.serial`, `T.grid`, or a Python list")

    def _unroll(self, node: ast.For, values: Iterable[Any]) -> None:
        self.unrolled_depths.append(len(self.builder.frames))
        for value in values:
            try:
                self._bind(node.target, value)
                self.run(node.body)
            except _Leave as leave:
                if leave.statement is ast.Return:
                    raise
                if leave.statement is ast.Break:
                    break
        self.unrolled_depths.pop()

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise program_error("a loop cannot have an `else`")
        items = self.builder.frames[-1].items
        count = len(items)
        test = self.evaluate(node.test)
        self.at(node)
        if len(items) != count:
            raise program_error("the condition of a `while` cannot make statements", "use `while True` and `break`")
        with _control.While(test):
            self._run_inside(node.body)

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        if self.unrolled_depths:
            inside = self.builder.frames[self.unrolled_depths[-1] :]
            if not inside:
                raise _Leave(type(node))
            if not any(isinstance(frame, _control.LoopFrame | _control.While) for frame in inside):
                raise program_error("a loop over Python values cannot be left at run time", "loop over a `range`")
        (_control.break_loop if isinstance(node, ast.Break) else _control.continue_loop)()

    _Continue = _Break

    def _If(self, node: ast.If) -> None:
        with ExitStack() as outer_branches:  # a chain of `elif` may be long, so it is not parsed by recursion
            rest: Sequence[ast.stmt] = [node]
            while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
                test = self.evaluate(branch.test)
                self.at(branch)
                if not isinstance(test, ExprLike):
                    rest = branch.body if test else branch.orelse
                    continue
                outer_branches.enter_context(_control.If(test))
                with _control.Then():
                    self._run_inside(branch.body)
                if rest := branch.orelse:
                    outer_branches.enter_context(_control.Else())
                    outer_branches.enter_context(self._inner_names(rest))
            self.run(rest)

    def _With(self, node: ast.With) -> None:
        # The outer frame ends what calls such as `T.allocate` open.
        with Frame(), self._inner_names(node.body), ExitStack() as contexts:
            for item in node.items:
                target = item.optional_vars
                names = target_names(target) if target else []
                value, _ = self.evaluate_named(item.context_expr, names)
                if hasattr(type(value), "__enter__"):
                    self.builder.names = names
                    value = contexts.enter_context(value)
                    self.builder.names = []
                if target:
                    self._bind(target, value)
            self.run(node.body)

    def _Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else None
        self.at(node)
        if self.macro_depth is None:
            _control.ret(value)
        elif self.macro_depth == len(self.builder.frames):
            raise _Leave(ast.Return, value)
        else:
            raise program_error("a macro cannot return from inside a run-time loop, branch or `with`")

    def _Assert(self, node: ast.Assert) -> None:
        test = self.evaluate(node.test)
        message = self.evaluate(node.msg) if node.msg else "assertion failed"
        self.at(node)
        (_control.Assert if isinstance(test, ExprLike) else _control.static_assert)(test, message)

    # The rest.

    def _Expr(self, node: ast.Expr) -> None:
        value = self.evaluate(node.value)
        self.at(node)
        if isinstance(value, Frame):
            raise program_error("this opens a body, so it needs a `with` or a `for`")
        if callable(value):
            raise program_error("this function is named, but not called")
        if isinstance(value, Expr) and not isinstance(value, Var):
            _builder.evaluate(value)

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Nonlocal = _Pass

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = Macro(Definition(node, self.definition.file, self.names))
        function.signature = signature_of(node.args, self.evaluate)
        for decorator in reversed(node.decorator_list):
            function = self.evaluate(decorator)(function)
        self.names.own[node.name] = function


class Macro:
    """A function whose body is parsed, as script, wherever it is called."""

    def __init__(self, definition: Definition, signature: Any = None) -> None:
        self.definition = definition
        self.signature = signature
        self.is_hygienic = True  # its free names are those of where it was defined, not of where it is called

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        builder = _builder.current()
        arguments = bind_arguments(self.signature, args, kwargs)
        outer = None if self.is_hygienic or not builder.parsers else builder.parsers[-1].names
        builder.names = []
        try:
            with Parser.over(builder, self.definition, outer) as parser:
                parser.names.own, parser.macro_depth = arguments, len(builder.frames)
                parser.run(self.definition.tree.body)
        except _Leave as leave:
            return leave.value
        except _core.Error as error:
            note = f"{_core.current_site()}: note: in this call to `{self.definition.tree.name}`"
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
            raise
        finally:
            builder.has_declared = False
        return None
