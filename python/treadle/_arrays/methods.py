"""The operators and methods of a `te` tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from treadle import _core
from treadle._arrays import elementwise, reductions, stages, views
from treadle._arrays.elementwise import is_whole
from treadle._arrays.promotion import TypeName
from treadle._arrays.sizes import as_size, is_array_code, shape_of, simplified
from treadle._sites import is_in_formula, program_error


def _unary(method: str, name: str) -> Callable[[Any], Any]:
    for_numbers = getattr(_core.ExprLike, method)
    return lambda self: elementwise.apply(name, self) if is_whole(self) else for_numbers(self)


def _binary(method: str, name: str, is_reflected: bool = False) -> Callable[[Any, object], Any]:
    for_numbers = getattr(_core.ExprLike, method)

    def apply(self: Any, other: object) -> Any:
        if not is_whole(self) and not is_whole(other):
            return for_numbers(self, other)
        if not elementwise.is_operand(other):
            return NotImplemented
        return elementwise.apply(name, *((other, self) if is_reflected else (self, other)))

    return apply


def _with_reflection(method: str, name: str) -> tuple[Callable[[Any, object], Any], Callable[[Any, object], Any]]:
    return _binary(f"__{method}__", name), _binary(f"__r{method}__", name, is_reflected=True)


_power, _reflected_power = _with_reflection("pow", "pow")


def _power_or_square(self: Any, exponent: object) -> Any:
    """NumPy's `x ** 2` is `square(x)`, whose type differs from that of `power(x, 2)` for bools."""
    if is_whole(self) and type(exponent) is int and exponent == 2 and self.dtype == "bool":
        return elementwise.astype(self, "int8")
    return _power(self, exponent)


def _equality(name: str) -> Callable[[Any, object], Any]:
    """Outside a jitted function its truth is whether the tensors are one, so that they can be keys and list members."""
    of_elements, wants_equal = _binary(f"__{name}__", name), name == "eq"

    def apply(self: Any, other: object) -> Any:
        if isinstance(self, _core.TensorSlice):
            return of_elements(self, other)
        if not (is_whole(self) or is_whole(other)) or not elementwise.is_operand(other):
            return self._compare(other, wants_equal)
        if is_array_code():
            return of_elements(self, other)
        truth = (isinstance(other, _core.SymbolicTensor) and hash(self) == hash(other)) == wants_equal
        try:
            return elementwise.apply(name, self, other, tag=stages.COMPARISONS[truth])
        except _core.ProgramError:  # they have no elements to compare
            return truth

    return apply


def _names_an_element(key: object) -> bool:
    """Whether TVM's programs may index with it."""
    if isinstance(key, slice) or key is None or key is Ellipsis:
        return False
    if is_in_formula() or isinstance(key, _core.IterVar):
        return True
    return not is_array_code() and not is_whole(key) and not (isinstance(key, int) and key < 0)


def _spread(arguments: tuple[Any, ...]) -> Any:
    """`f(1, 2)` is `f((1, 2))`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments


def _foreign(library: str, function: Any) -> Exception:
    return program_error(
        f"{library}'s `{getattr(function, '__name__', function)}` cannot take a `te` tensor, which has no values",
        "use the tensor's methods and the functions of `te`, and pass data as an argument",
    )


class ArrayMethods(_core.ExprLike):
    """`install` gives these to the classes of the extension."""

    __add__, __radd__ = _with_reflection("add", "add")
    __sub__, __rsub__ = _with_reflection("sub", "subtract")
    __mul__, __rmul__ = _with_reflection("mul", "multiply")
    __truediv__, __rtruediv__ = _with_reflection("truediv", "divide")
    __floordiv__, __rfloordiv__ = _with_reflection("floordiv", "floordiv")
    __mod__, __rmod__ = _with_reflection("mod", "floormod")
    __pow__, __rpow__ = _power_or_square, _reflected_power
    __and__, __rand__ = _with_reflection("and", "bitwise_and")
    __or__, __ror__ = _with_reflection("or", "bitwise_or")
    __xor__, __rxor__ = _with_reflection("xor", "bitwise_xor")
    __lshift__, __rlshift__ = _with_reflection("lshift", "shift_left")
    __rshift__, __rrshift__ = _with_reflection("rshift", "shift_right")
    __lt__, __le__ = _binary("__lt__", "lt"), _binary("__le__", "le")
    __gt__, __ge__ = _binary("__gt__", "gt"), _binary("__ge__", "ge")
    __eq__, __ne__ = _equality("eq"), _equality("ne")
    __neg__, __pos__ = _unary("__neg__", "negative"), _unary("__pos__", "positive")
    __abs__, __invert__ = _unary("__abs__", "abs"), _unary("__invert__", "bitwise_not")

    _is_whole = property(is_whole)

    def __matmul__(self, other: object) -> _core.SymbolicTensor:
        return reductions.matmul(self, other)

    def __rmatmul__(self, other: object) -> _core.SymbolicTensor:
        return reductions.matmul(other, self)

    def __array_function__(self, function: Any, *details: object) -> NoReturn:
        """NumPy would take the tensor for one number, so that `np.dot` would give the elements' products."""
        raise _foreign("NumPy", function)

    @classmethod
    def __torch_function__(cls, function: Any, *details: object) -> NoReturn:
        raise _foreign("PyTorch", function)

    def __bool__(self) -> bool:
        tensor = views.as_tensor(self)
        for truth, tag in stages.COMPARISONS.items():
            if tensor.op.tag == tag:
                return truth
        if is_array_code() or stages.is_array(tensor):
            raise program_error(
                f"Python cannot branch on the tensor `{tensor.name}`, whose elements are only known at run time",
                "use `te.where`, and `&`, `|` and `~` for conditions",
            )
        return True

    def __getitem__(self: Any, key: object) -> Any:
        keys = key if isinstance(key, tuple) or (isinstance(key, list) and not is_array_code()) else (key,)
        if all(map(_names_an_element, keys)) or (is_in_formula() and isinstance(key, list)):
            return self._element(key)
        return views.subscript(views.as_tensor(self), keys)

    def astype(self, dtype: object) -> Any:
        """The elements converted to another type."""
        return elementwise.astype(self, dtype) if is_whole(self) else _core.cast(self, dtype)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return simplified(views.count_of(shape_of(views.as_tensor(self))))

    @property
    def T(self) -> _core.SymbolicTensor:
        """With the axes reversed."""
        return views.transpose(views.as_tensor(self))

    @property
    def mT(self) -> _core.SymbolicTensor:
        """With the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: object) -> _core.SymbolicTensor:
        """With the axes in the given order, or else reversed."""
        return views.transpose(views.as_tensor(self), _spread(axes) or None)

    def swapaxes(self, first: int, second: int) -> _core.SymbolicTensor:
        """With two axes swapped."""
        return views.swapaxes(views.as_tensor(self), first, second)

    def reshape(self, *shape: object) -> _core.SymbolicTensor:
        """The same elements in row-major order. One extent may be -1."""
        return views.reshape(views.as_tensor(self), _spread(shape))

    def sum(self, axis: object = None, dtype: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The sum along one axis, a tuple of them, or all."""
        return reductions.sum(views.as_tensor(self), axis, dtype, keepdims)

    def prod(self, axis: object = None, dtype: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The product along the axes."""
        return reductions.prod(views.as_tensor(self), axis, dtype, keepdims)

    def mean(self, axis: object = None, dtype: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The mean along the axes."""
        return reductions.mean(views.as_tensor(self), axis, dtype, keepdims)

    def var(self, axis: object = None, *, ddof: object = 0, keepdims: bool = False) -> _core.SymbolicTensor:
        """The sum of squared distances from the mean, over the count less `ddof`."""
        return reductions.var(views.as_tensor(self), axis, ddof, keepdims)

    def max(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The greatest element along the axes, or NaN if there is one."""
        return reductions.max(views.as_tensor(self), axis, keepdims)

    def min(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The least element along the axes, or NaN if there is one."""
        return reductions.min(views.as_tensor(self), axis, keepdims)

    def argmax(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The position of the first greatest element."""
        return reductions.position_of_extreme(views.as_tensor(self), axis, keepdims, is_greatest=True)

    def argmin(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """The position of the first least element."""
        return reductions.position_of_extreme(views.as_tensor(self), axis, keepdims, is_greatest=False)

    def any(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """Whether some element along the axes is not zero."""
        return reductions.any(views.as_tensor(self), axis, keepdims)

    def all(self, axis: object = None, *, keepdims: bool = False) -> _core.SymbolicTensor:
        """Whether no element along the axes is zero."""
        return reductions.all(views.as_tensor(self), axis, keepdims)


def _of_whole_slice(name: str) -> property:
    return property(lambda self: getattr(views.as_tensor(self), name))


def install() -> None:
    for name, member in vars(ArrayMethods).items():
        if callable(member) or isinstance(member, property | classmethod):
            setattr(_core.SymbolicTensor, name, member)
            setattr(_core.TensorSlice, name, member)
    for name in ("shape", "dtype", "ndim"):
        setattr(_core.TensorSlice, name, _of_whole_slice(name))
    extents, type_name = (vars(_core.SymbolicTensor)[name].fget for name in ("shape", "dtype"))

    def shape(tensor: _core.SymbolicTensor) -> tuple[Any, ...]:
        """The extents. In a jitted function, a constant one is a plain int."""
        return tuple(as_size(each, "an extent") for each in extents(tensor)) if is_array_code() else extents(tensor)

    def dtype(tensor: _core.SymbolicTensor) -> Any:
        """The name of the elements' type. In a jitted function, it also equals NumPy's and PyTorch's own types."""
        return TypeName(type_name(tensor)) if is_array_code() else type_name(tensor)

    _core.SymbolicTensor.dtype = property(dtype)  # type: ignore[assignment, method-assign]
    _core.SymbolicTensor.shape = property(shape)  # type: ignore[assignment, method-assign]
