"""Runs the statements of a `def` against the current builder."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any, cast

from treadle import _core
from treadle._core import Expr, ExprLike, SiteScope, Var
from treadle._sites import program_error
from treadle.script import _builder, _control
from treadle.script._assignment import Assigner, type_named_by
from treadle.script._buffers import BufferType
from treadle.script._builder import Builder, Frame
from treadle.script._evaluator import bind_arguments, signature_of, target_names
from treadle.script._names import Flow, Names
from treadle.script._source import Definition


class _Leave(BaseException):
    """A macro's `return`, or a `break` or `continue` of a loop that runs while parsing."""

    def __init__(self, statement: type[ast.stmt], value: Any = None) -> None:
        self.statement, self.value = statement, value


class Parser(Assigner):
    def __init__(self, builder: Builder, definition: Definition, cursor: SiteScope, outer: Names | None = None) -> None:
        super().__init__(builder, definition, cursor, outer)
        self.ended: dict[str, int] = {}  # what the running statement's finished bodies have rebound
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

    def declare_parameters(self, constants: Mapping[str, Any]) -> None:
        """The parameters in `constants` are names for those values, and the function does not take them."""
        builder, tree = self.builder, self.definition.tree
        positional = [*tree.args.posonlyargs, *tree.args.args]
        special = [*tree.args.kwonlyargs, *positional[len(positional) - len(tree.args.defaults) :]]
        if tree.args.vararg or tree.args.kwarg or any(argument.arg not in constants for argument in special):
            raise program_error("the parameters of a `prim_func` are positional, and have no defaults")
        self.names.own |= constants
        for size in getattr(tree, "type_params", ()):
            self.names.own[size.name] = builder.symbol(size.name, "int64")
        arguments = [argument for argument in positional if argument.arg not in constants]
        # Scalars come first, since a shape may use one that follows it.
        buffers = []
        for argument in sorted(arguments, key=lambda each: not isinstance(each.annotation, ast.Attribute)):
            name, annotation = argument.arg, self._annotation_of(argument)
            self.at(argument)
            if isinstance(annotation, BufferType):
                buffers.append((argument, annotation))
                annotation.declare_sizes()  # a size is in quotes only where it first appears
                self.names.own = {**builder.symbols, **self.names.own}
            elif dtype := type_named_by(annotation):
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
        outer_ended = self.ended
        try:
            for statement in statements:
                self.at(statement)
                self.ended = {}
                getattr(self, "_" + type(statement).__name__, self.refuse)(statement)
                self.names.lost |= self.ended
                self.names.rebound |= {name: line for name, line in self.ended.items() if name not in self.names.own}
        finally:
            self.ended = outer_ended

    @contextmanager
    def _inner_names(self, body: Sequence[ast.stmt]) -> Iterator[None]:
        outer = self.names
        self.names = Names(outer, body[-1].end_lineno or 0, self.builder.depth)
        try:
            yield
            self.ended |= self.names.rebound
        finally:
            self.names = outer

    @contextmanager
    def _flow(self, node: ast.For | ast.While | ast.If) -> Iterator[None]:
        """Around a run-time loop or branch."""
        flows, flow = self.builder.flows, Flow()
        flows.append(flow)
        try:
            yield
        finally:
            flows.pop()
        self.at(node)
        flow.end(flows[-1] if flows else None)
        for name, line in self.ended.items():
            if not isinstance(node, ast.If) and flow.has_read(self.names.owner_of(name), name):
                self.report_lost(name, line, "in this loop's next turn")

    def _run_inside(self, body: Sequence[ast.stmt], target: ast.expr | None = None, value: Any = None) -> None:
        with self._inner_names(body):
            if target:
                self._bind(target, value)
            self.run(body)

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
            if loop.kind in ("serial", "unrolled"):
                self._make_parameters_mutable(node)
            self.builder.names = target_names(node.target)
            with self._flow(node), loop as variables:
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
        self._make_parameters_mutable(node)
        items = self.builder.frames[-1].items
        count = len(items)
        with self._flow(node):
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
            is_run_time = False
            while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
                test = self.evaluate(branch.test)
                self.at(branch)
                if not isinstance(test, ExprLike):
                    rest = branch.body if test else branch.orelse
                    continue
                if not is_run_time:
                    is_run_time = True
                    self._make_parameters_mutable(branch)
                    outer_branches.enter_context(self._flow(branch))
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
        elif self.macro_depth == self.builder.depth:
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
        value = self.evaluate_statement(node.value)
        self.at(node)
        if isinstance(value, Frame):
            raise program_error("this opens a body, so it needs a `with` or a `for`")
        if callable(value):
            raise program_error("this function is named, but not called")
        if isinstance(value, Expr) and not isinstance(value, Var):
            _builder.evaluate(value)

    def _Pass(self, node: ast.stmt) -> None:
        pass

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = Macro(Definition(node, self.definition.file, self.names))
        function.signature = signature_of(node.args, self.evaluate)
        for decorator in reversed(node.decorator_list):
            function = self.evaluate(decorator)(function)
        self._rebind(node.name, function, node.lineno)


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
                parser.names.own, parser.macro_depth = arguments, builder.depth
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
