"""Draws programs that stay in bounds for every value of their sizes. Simpler options come first, for shrinking."""

import numpy as np

from .model import Binary, Buffer, Cast, Choice, Load, Program, Stage

DTYPES = ["int32", "float32", "int8", "uint8", "int16", "uint32", "int64", "float16", "float64"]
# Zero is rare, since it leaves little to compare.
EXTENTS = [2, 1, 3, 4, 5, 7, 8, 12, 16, 17, 33] * 2 + [0]
SMALL_EXTENTS = [2, 1, 3, 4, 4, 5, 6, 8] * 4 + [12, 33, 0]
PRODUCT_EXTENTS = [5, 6, 8, 13, 16, 19, 24, 33, 40, 67] * 3 + [0, 1, 2, 3]
LONG_EXTENTS = [40, 64, 100, 129, 257, 512, 777, 1100]
SIZES = ["n", "m"]


def random_program(random, extents=EXTENTS):
    return _Generator(random, extents).program()


def random_chain(random):
    """Reductions along the same axes and the maps between them, as softmax and the norms are."""
    return _Generator(random, SMALL_EXTENTS).chain()


def random_product(random):
    """A contraction of any rank and layout, with work before and after it."""
    return _Generator(random, PRODUCT_EXTENTS).product()


def arrays_for(program):
    """An array for each buffer parameter. Outputs are filled too, so that a missing store or init shows."""
    random = np.random.default_rng(0)
    arrays = {}
    for buffer in program.buffer_parameters:
        low, high = (-9, 10) if buffer in program.inputs else (100, 120)
        low = max(low, 0) if buffer.dtype.startswith("uint") else low
        arrays[buffer.name] = random.integers(low, high, program.resolve(buffer.shape)).astype(buffer.dtype)
    return arrays


def shuffled(random, items):
    """Several times quicker than `random.sample` is under Hypothesis."""
    rest = list(items)
    return [rest.pop(random.randrange(count)) for count in range(len(rest), 1, -1)] + rest


class _Generator:
    def __init__(self, random, extents):
        self.extents = extents
        self.random = random
        self.pick = random.choice
        self.inputs = []
        self.stages = []
        self.axes = {}  # of the stage that is being drawn

    def program(self):
        sizes = {size: self.pick(self.extents) for size in SIZES[: self.pick([0, 0, 1, 2])]}
        # Stages share a few extents, so that one's axes often fit another's output.
        extents = [*sizes, *(self.pick(self.extents) for _ in range(3 - len(sizes)))]
        for name in "XYZ"[: self.pick([1, 2, 2, 2, 3, 3, 3])]:
            draw = self.pick([self.stage] * 7 + [self.matrix_product])
            self.stages.append(draw(name, extents))
        temporaries = [stage.output for stage in self.stages[:-1] if self.pick([True, True, True, False])]
        return Program(sizes, self.inputs, self.stages, temporaries)

    def stage(self, name, extents):
        if self.stages and self.pick([True, False]):
            shape = shuffled(self.random, self.stages[-1].output.shape)
        else:
            shape = [self.pick(extents) for _ in range(self.pick([1, 2, 2, 2, 3, 0]))]
        spatial = dict(zip(["i", "j", "k"], shape, strict=False))
        reducer = self.pick([None, None, None, "+", "+", "max"])
        reduced = {axis: self.pick(extents) for axis in ["r", "s"][: self.pick([1, 1, 2]) if reducer else 0]}
        self.axes = dict(shuffled(self.random, (spatial | reduced).items()))

        dtype = self.dtype_like(self.stages[-1].output.dtype) if self.stages else self.pick(DTYPES)
        value = self.load(self.stages[-1].output if self.stages else self.new_input(dtype), dtype)
        if depth := self.pick([0, 1, 1, 2, 3]):
            value = Binary(self.pick(["+", "-", "*"]), value, self.value(dtype, depth - 1))
        return self.stage_of(Buffer(name, tuple(shape), dtype), tuple(spatial), value, reducer)

    def stage_of(self, output, spatial, value, reducer):
        initial = self.pick([0, 1]) if reducer else 0
        has_positions = reducer == "max" and self.pick([False, True])
        positions = Buffer(f"{output.name}_at", output.shape, "int32") if has_positions else None
        return Stage(output, self.axes, spatial, value, reducer, initial, positions)

    def chain(self):
        rows, columns = ["i", "j"][: self.pick([1, 1, 1, 2, 0])], ["r", "s"][: self.pick([1, 1, 1, 2])]
        frame = {axis: self.pick(self.extents) for axis in rows + columns}
        frame[self.pick(["r", "r", *frame])] = self.pick(LONG_EXTENTS)
        frame = dict(shuffled(self.random, frame.items()))
        symbolic = dict(zip(frame, SIZES[: self.pick([0, 0, 0, 1, 2])], strict=False))
        sizes = {size: frame[axis] for axis, size in symbolic.items()}
        frame |= symbolic

        dtype = self.pick(DTYPES)
        known = [Load(self.add_input(frame.values(), dtype), tuple(frame))]
        for name in "UVWXY"[: self.pick([1, 2, 3, 3, 4, 5])]:
            reducer = self.pick(["+", "max", None] if self.stages else ["+", "+", "max", "max", None])
            is_per_row = not reducer and len(known[-1].indices) == len(rows) and self.pick([False, False, True])
            self.axes = {axis: extent for axis, extent in frame.items() if axis in rows or not is_per_row}
            spatial = tuple(axis for axis in self.axes if axis in rows or not reducer)
            value = self.pick([load for load in known if load.indices == tuple(self.axes)])
            value = Binary(self.pick(["-", "+", "max"]), value, known[-1]) if self.stages else value
            if self.pick([False, False, True]):
                value = Binary(self.pick(["+", "-", "*"]), value, self.value(dtype, self.pick([0, 1])))
            output = Buffer(name, tuple(frame[axis] for axis in spatial), dtype)
            self.stages.append(self.stage_of(output, spatial, value, reducer))
            known.append(Load(output, spatial))
        temporaries = [stage.output for stage in self.stages[:-1] if self.pick([True, True, False])]
        return Program(sizes, self.inputs, self.stages, temporaries)

    def product(self):
        frame = {axis: self.pick(self.extents) for axis in "ijr"}
        # A batch, and second axes for the rows, the columns and the depth.
        frame |= {axis: self.pick([2, 3]) for axis in shuffled(self.random, "bpqs")[: self.pick([0, 0, 1, 2])]}
        self.axes = dict(shuffled(self.random, frame.items()))
        symbolic = dict(zip(self.axes, SIZES[: self.pick([0, 0, 0, 1, 2])], strict=False))
        sizes = {size: frame[axis] for axis, size in symbolic.items()}
        frame = self.axes | symbolic
        dtype = self.pick(DTYPES)

        def operand(names):
            self.axes = dict(shuffled(self.random, [each for each in frame.items() if each[0] in names]))
            value = Load(self.add_input(self.axes.values(), dtype), tuple(self.axes))
            is_plain = self.pick([True, True, False])
            return value if is_plain else Binary(self.pick(["+", "-"]), value, self.value(dtype, self.pick([0, 1])))

        term = Binary("*", operand("bpisr"), operand("bqjsr"))
        spatial = {axis: extent for axis, extent in frame.items() if axis not in "rs"}
        total = Buffer("X", tuple(spatial.values()), dtype)
        self.axes = frame
        self.stages.append(self.stage_of(total, tuple(spatial), term, "+"))
        if self.pick([False, True]):
            self.axes = dict(shuffled(self.random, spatial.items()))
            value = Binary(self.pick(["+", "max"]), Load(total, tuple(spatial)), self.value(dtype, self.pick([0, 1])))
            self.stages.append(
                self.stage_of(Buffer("Y", tuple(self.axes.values()), dtype), tuple(self.axes), value, None)
            )
        return Program(sizes, self.inputs, self.stages, [total] * (len(self.stages) > 1 and self.pick([True, False])))

    def matrix_product(self, name, extents):
        """What pad_einsum and tensorize are for, and `stage` would seldom draw."""
        left = self.stages[-1].output if self.stages else None
        if not left or len(left.shape) != 2:
            left = self.add_input((self.pick(extents), self.pick(extents)), self.pick(DTYPES))
        right = self.add_input((left.shape[1], self.pick(extents)), left.dtype)
        axes = {"i": left.shape[0], "j": right.shape[1], "r": left.shape[1]}
        value = Binary("*", Load(left, ("i", "r")), Load(right, ("r", "j")))
        return Stage(Buffer(name, (axes["i"], axes["j"]), left.dtype), axes, ("i", "j"), value, "+", 0)

    def add_input(self, shape, dtype):
        self.inputs.append(Buffer(f"A{len(self.inputs)}", tuple(shape), dtype))
        return self.inputs[-1]

    def dtype_like(self, dtype):
        return dtype if self.pick([True, True, False]) else self.pick(DTYPES)

    def new_input(self, dtype):
        shape = shuffled(self.random, self.axes.values())[:3]
        match self.pick(["same", "same", "broadcast", "other"]):
            case "broadcast":
                shape = shape[1:]
            case "other":
                shape = [*shape[1:], self.pick(self.extents)]
        return self.add_input(shape, self.dtype_like(dtype))

    def value(self, dtype, depth):
        leaves = ["constant", "input", "reuse", "axis"]
        match self.pick(["binary", "binary", "by constant", "choice"] if depth else leaves):
            case "constant":
                return self.constant(dtype)
            case "input":
                return self.load(self.new_input(dtype), dtype)
            case "reuse":
                return self.load(self.pick([stage.output for stage in self.stages] + self.inputs), dtype)
            case "axis":
                return Cast(dtype, self.affine_index())
            case "binary":
                operator = self.pick(["+", "-", "*", "min", "max"])
                return Binary(operator, self.value(dtype, depth - 1), self.value(dtype, depth - 1))
            case "by constant":
                operator = self.pick(["*"] if "float" in dtype else ["//", "%", ">>", "&", "^"])
                return Binary(operator, self.value(dtype, depth - 1), Cast(dtype, self.pick([2, 3, 4, 7])))
            case "choice":
                condition = Binary(self.pick(["<", "<=", "=="]), self.value(dtype, 0), self.value(dtype, 0))
                return Choice(condition, self.value(dtype, depth - 1), self.value(dtype, depth - 1))

    def constant(self, dtype):
        return Cast(dtype, self.random.randint(0 if dtype.startswith("uint") else -5, 5))

    def load(self, buffer, dtype):
        unused = dict(self.axes)
        plain = self.pick([True, False])
        indices, guards = [], []
        for extent in buffer.shape:
            fitting = [axis for axis in unused if unused[axis] == extent]
            if fitting and (plain or self.pick([True, False])):
                axis = self.pick(fitting)
                del unused[axis]
                index = axis if plain else self.index_within(axis, extent)
            elif isinstance(extent, int) and extent > 0 and self.pick([True, False]):
                index = Binary("%", self.any_index(), extent)
            else:
                index = self.any_index()
                guards += [Binary("<=", 0, index), Binary("<", index, extent)]
            indices.append(index)

        value = Load(buffer, tuple(indices))
        if buffer.dtype != dtype:
            # A float that does not fit an integer type has no defined value, whereas an integer wraps.
            value = Cast(dtype, Cast("int32", value) if "float" in buffer.dtype and "int" in dtype else value)
        if not guards:
            return value
        condition = guards[0]
        for guard in guards[1:]:
            condition = Binary("and", condition, guard)
        return Choice(condition, value, self.constant(dtype))

    def index_within(self, axis, extent):
        """An index below `extent`, which is also the extent of `axis`."""
        step = self.pick([2, 3, 4])
        last = Binary("-", extent, 1)
        options = [axis, Binary("-", last, axis), Binary("//", axis, step), Binary("%", axis, step)]
        options.append(Binary("min", Binary("+", axis, step), last))
        if extent != 0:
            options.append(Binary("%", Binary("+", axis, step), extent))
        return self.pick(options)

    def affine_index(self):
        index = self.pick([0, -1, 1, -2, 3])
        for axis in shuffled(self.random, self.axes)[: self.pick([1, 1, 2, 0])]:
            index = Binary("+", Binary("*", axis, self.pick([1, 1, 1, 2, 3, 8, -1])), index)
        return index

    def any_index(self):
        index = self.affine_index()
        for operator in self.pick([[], [], ["//"], ["%"], ["//", "%"], ["%", "//"]]):
            index = Binary(operator, index, self.pick([2, 3, 4, 8]))
        return index
