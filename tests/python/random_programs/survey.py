"""Questions about a schedule, by which steps are chosen. None is recorded in its trace."""

import itertools
from dataclasses import dataclass

import treadle as td


@dataclass(frozen=True)
class Loop:
    block: str
    depth: int
    stmt: td.ir.Stmt

    def __str__(self):
        return f"sch.get_loops({self.block!r})[{self.depth}]"

    @property
    def extent(self):
        """None if it is not a constant."""
        return constant(self.stmt.extent)

    @property
    def is_plain(self):
        return self.stmt.loop_kind == "serial" and not self.stmt.attributes and not self.stmt.unroll_steps

    @property
    def can_be_pipelined(self):
        """Whether it is plain, and holds only loops and blocks of one store."""
        members = _members(self.stmt.body)
        return self.is_plain and all(m.kind == "For" or (m.kind == "Block" and m.body.kind == "Store") for m in members)

    @property
    def statements(self):
        """As pipeline annotations count them."""
        return sum(3 if _is_pipelined(member) else 1 for member in _members(self.stmt.body))


def _members(stmt):
    return stmt.body if stmt.kind == "Seq" else [stmt]


def _is_pipelined(stmt):
    return stmt.kind == "For" and "software_pipeline_stage" in stmt.attributes


def constant(expr):
    return expr.value if expr.kind == "IntImm" else None


def nodes_in(root):
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, td.ir.Expr | td.ir.Stmt):
            yield node
            pending += node._fields.values()
        elif isinstance(node, list | tuple):
            pending += node


def variables_in(root):
    return {node for node in nodes_in(root) if isinstance(node, td.ir.Var)}


class Survey:
    def __init__(self, sch):
        self.engine = sch._engine
        self.parameters = {buffer.data for buffer in sch.mod["main"].buffer_map.values()}

    def _names(self, refs):
        return [self.engine.get(ref).name for ref in refs]

    def children(self, block="root"):
        return self._names(self.engine.get_child_blocks(block))

    def blocks(self, under="root"):
        return [block for child in self.children(under) for block in [child, *self.blocks(child)]]

    def producers(self, block):
        return self._names(self.engine.get_producers(block))

    def consumers(self, block):
        return self._names(self.engine.get_consumers(block))

    def loops(self, block):
        return [Loop(block, depth, self.engine.get(ref)) for depth, ref in enumerate(self.engine.get_loops(block))]

    def buffers(self, block, side):
        return self.engine.inputs(block) if side == "read" else self.engine.outputs(block)

    def is_temporary(self, buffer):
        return buffer.data not in self.parameters

    def iterators(self, block):
        """The variable, extent, value and kind of each."""
        return self.engine.get(block).iterators

    def reduction_loops(self, block):
        used = variables_in([value for _, _, value, kind in self.iterators(block) if kind == "reduce"])
        return [loop for loop in self.loops(block) if loop.stmt.var in used]

    def spatial_loops(self, block):
        reducing = {loop.depth for loop in self.reduction_loops(block)}
        return [loop for loop in self.loops(block) if loop.depth not in reducing]

    def iterators_indexing(self, block, buffer):
        """The positions of those that the block's accesses to the buffer use."""
        accesses = [node for node in nodes_in(self.engine.get(block).body) if node.kind in ("Load", "Store")]
        used = variables_in([access.indices for access in accesses if access.buffer == buffer])
        return [place for place, iterator in enumerate(self.iterators(block)) if iterator[0] in used]

    def axes_around(self, block):
        """The thread axes that are bound outside it."""
        return [stmt.axis for stmt in self.engine.path(block) if stmt.kind == "For" and stmt.loop_kind == "thread"]

    def is_in_pipeline(self, loop):
        outer = itertools.takewhile(lambda stmt: not stmt.same_as(loop.stmt), self.engine.path(loop.block))
        return any(map(_is_pipelined, outer))

    def stored_value(self, block):
        """None unless the block is one store."""
        body = self.engine.get(block).body
        return body.value if body.kind == "Store" else None
