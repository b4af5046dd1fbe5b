"""The Tensor: numbers, a type, and a place on the gradient tape.

`tracer.tensor` adds most of its methods. `make api` lists them all in `tensor.pyi`.
"""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from tracer.core import names, x64
from tracer.core.causes import LeafOverwritten, caused_by
from tracer.core.dtypes import DType, DTypeLike, as_dtype, complex64, complex128
from tracer.core.element_count import size_of
from tracer.core.errors import located
from tracer.core.modes import guarded_size, modes, require_python, settings
from tracer.core.ranges import intervals
from tracer.core.storage import INDIRECT, Host, is_on_accelerator, placed, to_host, while_unchanging
from tracer.ir.types import TensorType, tensor_type

if TYPE_CHECKING:
    from tracer.core.autograd.gradients import Gradient
    from tracer.core.autograd.node import Edge
    from tracer.core.views import Memory, View

T = TypeVar("T", bound="Tensor")
R = TypeVar("R")
_new = object.__new__
_serials = itertools.count()
_get_view, _get_data = operator.attrgetter("_view"), operator.attrgetter("_data")


class Tensor:
    """An array with a gradient. Make one with `to_tensor`."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_bounds",
        "_data",
        "_edge",
        "_grad",
        "_stop",
        "_type",
        "_view",
    )
    __array_priority__ = 100  # so that `array * tensor` is a Tensor
    __hash__ = object.__hash__

    _data: Any  # a JAX array, or an Indirect
    _type: TensorType
    _edge: Edge | None  # the op output that this is, or None for a leaf
    _stop: bool
    _grad: Gradient | None
    _bounds: Any  # the range of its values, if that is known; see `ranges`
    _view: View | None  # if it is one, call `_refresh` before reading the fields above

    _hooks: dict[int, Callable[[Tensor], Tensor | None]] | None = None
    _memory: Callable[[], Memory | None] | None = None  # that its views share; see `views`
    _read_only: str | None = None  # the error message for a write
    _name: str | None = None
    _lengths: intervals.Range | None = None  # of a Ragged's offsets: the range of their differences
    # State that lives from step to step. A compiled step may keep it packed and reuse its memory.
    persistable = False
    block = None  # of Paddle's static mode; programs pass it on to an initializer

    def __init__(self, value: Any) -> None:
        made = value if isinstance(value, Tensor) else from_host(value)
        self._data, self._type, self._bounds = made._snapshot(), made._type, made._bounds
        self._edge = self._grad = self._view = None
        self._stop = True

    @property
    def shape(self) -> list[int]:
        kind = self._type
        return list(map(guarded_size, kind.shape) if kind.is_free else kind.shape)

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        """The number of elements. As in Paddle, `size()` is the shape and `size(1)` one of it."""
        is_traced = modes.recorder is not None and modes.recorder.whole
        return guarded_size(self._type.size) if is_traced else size_of(self._type.shape)

    @property
    def name(self) -> str:
        require_python("a tensor's name is read")
        if self._name is None:
            self._name = f"{type(self).__name__.lower()}_{next(_serials)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        require_python("a tensor is renamed")
        self._name = name

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. False for parameters and what is computed from them."""
        self._refresh()
        if modes.recorder is not None:
            return modes.recorder.stop_gradient(self)
        return self._stop

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if modes.recorder is not None:
            modes.recorder.will_change(self, "_stop")
        if self._view is not None and stop != self._refresh()._stop:
            self._view = self._view.untracked(self)
        self._stop = bool(stop)

    @property
    def is_leaf(self) -> bool:
        """Whether `backward` stores this tensor's gradient rather than passing it on."""
        require_python("is_leaf is read")
        return self._refresh()._edge is None

    def numpy(self) -> np.ndarray:
        """A NumPy copy."""
        return np.array(to_host(self._peek()))

    def item(self, *args: int) -> Any:
        """One element as a Python number: the only one, or the one at a flat or full index."""
        if not args and self._type.size != 1:
            raise ValueError(
                located(
                    f"A tensor of shape {self.shape} is not one number. Reduce it first, with "
                    "any(), all() or sum(), or use tolist()."
                )
            )
        return to_host(self._peek()).item(*args)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return to_host(self._peek()).tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._type.inexact:
            raise TypeError(located(f"A {self.dtype} tensor cannot be used as an integer."))
        return int(self.item())

    def __len__(self) -> int:
        if not self._type.shape:
            raise TypeError(located("A 0-D tensor has no length."))
        return self.shape[0]

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is not False:
            return np.array(to_host(self._peek()), dtype)
        data = self._peek() if type(self._refresh()._data) is Host else self._fetch()
        if is_on_accelerator(data) or (dtype is not None and dtype != self._type.dtype):
            raise ValueError(
                located("Another dtype or device takes a copy, so leave out copy=False.")
            )
        shared = to_host(data).view()
        shared.flags.writeable = False
        return shared

    def __jax_array__(self) -> jax.Array:
        """The JAX array. It keeps its value whatever happens to the tensor.

        With JAX's x64 switch off, an int64 whose values fit comes as int32, which `jnp` expects.
        """
        array = self._array()
        if self.dtype != np.int64 or jax.enable_x64.value or isinstance(array, jax.core.Tracer):
            return array
        bounds = intervals.of_array(to_host(array)) or (0, 0)
        if not intervals.proves(bounds, *intervals.of_dtype(np.dtype(np.int32))):
            return array
        with x64.enabled():
            return array.astype(np.int32)

    def _array(self) -> jax.Array:
        """The JAX array in the tensor's own dtype, with no copy."""
        require_python("a tensor is handed to JAX")
        array = self._fetch()
        if isinstance(array, np.ndarray):
            array = self._fetch()
        return array if isinstance(array, jax.Array) else x64.device_put(array)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self._type.shape else repr(self)

    def __repr__(self) -> str:
        if isinstance(self._data, jax.core.Tracer):
            body = repr(self._data)
        else:
            values = to_host(self._peek())
            body = np.array2string(values, separator=", ", prefix=" " * 7, **settings.printing)
        return (
            f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, "
            f"stop_gradient={self._stop},\n       {body})"
        )

    def __deepcopy__(self: T, memo: dict[int, Any]) -> T:
        made: T = wrap(self._fetch(), self._type, type(self))
        made._stop = self._stop
        vars(made).update(_own_attributes(self))
        if self._name is not None:  # recipes choose parameters by what their names contain
            made._name = f"{self._name}_{names.generate('deepcopy')}"
        return made

    def __copy__(self: T) -> T:
        return self.__deepcopy__({})

    def __reduce__(self) -> tuple[Any, ...]:
        state = (_own_attributes(self) or None, {"_stop": self._stop})
        return from_host, (self.numpy(), None, type(self)), state

    def _refresh(self: T) -> T:
        """The tensor, up to date with its base if it is a view."""
        if self._view is not None:
            self._view.refresh(self)
        return self

    def _fetch(self) -> Any:
        """The numbers, as an array that an executable can take. It keeps its value for good."""
        if self._view is not None:
            self._view.refresh(self)
        data = self._data
        if type(data) not in INDIRECT:
            return data
        array = data.fetch()
        replaces = data.device_array() is array
        if self._data is not data:  # another thread's step has taken it, and may donate `array`
            return self._fetch()
        if replaces:
            self._data = array
        return array

    def _peek(self) -> Any:
        """The numbers, for a caller that copies them at once. Host data stays on the host."""
        if self._view is not None:
            self._view.refresh(self)
        data = self._data
        if type(data) not in INDIRECT:
            return data
        array = data.peek()
        return array if self._data is data else self._peek()

    def _snapshot(self) -> Any:
        """Data for another tensor: it does not change when this one does."""
        if modes.recorder is not None:
            return modes.recorder.snapshot(self)
        data = self._refresh()._data
        return data if type(data) in INDIRECT and data.is_shared else self._fetch()

    def _become(self: T, result: Tensor) -> T:
        """Finish an in-place op: take the numbers and the tape edge of `result`, of its type."""
        self._require_writable()
        self._require_no_leaf()
        if self._view is None:
            self._take(result)
        else:
            self._view.write(self, result, on_tape=modes.grad)
        return self

    def _take(self, result: Tensor) -> None:
        if modes.recorder is not None:
            modes.recorder.will_assign(self, result)
        self._data, self._type, self._bounds = result._data, result._type, result._bounds
        if not result._stop:
            self._edge, self._stop = result._edge, False

    def _require_writable(self) -> None:
        if self._read_only is not None:
            raise ValueError(located(self._read_only))

    def _require_no_leaf(self) -> None:
        if modes.grad and not self._stop and self._edge is None:
            message = located(
                "A leaf tensor that needs a gradient cannot be changed in place, even through a "
                "view. Use `with no_grad():` or set_value(), or work on a clone()."
            )
            raise caused_by(ValueError(message), LeafOverwritten())


class Parameter(Tensor):
    """A tensor that a Layer owns and an optimizer updates. It starts as a copy of `value`.

    `data` and `requires_grad` are other spellings of `value` and `trainable`.
    """

    __slots__ = ()
    persistable = True
    need_clip = True
    is_distributed = False  # programs mark with it a parameter that each process has a part of
    regularizer: Any = None
    optimize_attr: dict[str, float]

    def __init__(
        self,
        value: Any = (),
        trainable: bool = True,
        *,
        data: Any = None,
        requires_grad: bool = True,
    ) -> None:
        require_python("a parameter is created")
        super().__init__(value if data is None else data)
        self._stop = not (trainable and requires_grad)
        self.optimize_attr = {"learning_rate": 1.0}
        if type(self._data) is Host:
            self._data.used = True

    @classmethod
    def from_tensor(cls, tensor: Tensor, trainable: bool = True) -> Parameter:
        """`Parameter(tensor, trainable)`."""
        return cls(tensor, trainable)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


def _own_attributes(tensor: Tensor) -> dict[str, Any]:
    private = ("_hooks", "_lengths", "_memory", "_read_only")
    return {name: item for name, item in vars(tensor).items() if name not in private}


def wrap(data: Any, type: TensorType, cls: Any = Tensor) -> Any:
    """A new leaf tensor around `data`, with no copy and no check."""
    tensor = _new(cls)
    tensor._data = data
    tensor._type = type
    tensor._edge = tensor._grad = tensor._bounds = tensor._view = None
    tensor._stop = True
    return tensor


def from_jax_array(array: jax.Array) -> Tensor:
    """A tensor that shares `array`, which may be a JAX tracer."""
    if jax.typeof(array).weak_type:
        with x64.enabled():
            array = jax.lax.convert_element_type(array, array.dtype)
    tensor: Tensor = wrap(array, tensor_type(array.shape, as_dtype(array.dtype)))
    return tensor


def from_host(value: Any, dtype: DTypeLike = None, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor holding a copy of a NumPy array, a number or nested lists of numbers."""
    if isinstance(value, jax.Array) and dtype is None:
        return from_jax_array(value)
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        raise _unreadable(array)
    if dtype is None and (
        array.dtype.kind not in "fc" or isinstance(value, np.ndarray | np.generic)
    ):
        dtype = array.dtype
    elif dtype is None and array.dtype.kind == "c":
        dtype = complex128 if settings.default_dtype == "float64" else complex64
    stored, bounds = as_dtype(dtype), None
    if array.dtype.kind == "c" and stored.kind not in "cb":
        array = array.real
    if stored.kind in "iu" and array.size:
        bounds = _integer_range(array, stored)
    return adopt_host(array.astype(stored, order="C"), bounds, cls)


def adopt_host(
    array: np.ndarray, bounds: intervals.Range | None = None, cls: type[Tensor] = Tensor
) -> Tensor:
    """A tensor that takes over `array`, which nobody else may hold."""
    data = Host(array) if modes.recorder is None else modes.recorder.constant(array)
    tensor: Tensor = wrap(data, tensor_type(array.shape, array.dtype), cls)
    tensor._bounds = bounds
    return tensor


def _integer_range(array: np.ndarray, dtype: DType) -> intervals.Range | None:
    """The range of `array` as integers. OverflowError unless `dtype` can hold them."""
    if array.dtype.kind not in "biu":
        if np.isinf(array).any():
            raise does_not_fit(np.inf, dtype)
        array = np.trunc(array.astype(np.float64))
    bounds = intervals.of_array(array)
    if bounds is not None and array.dtype is not dtype:
        if not intervals.proves(bounds, *intervals.of_dtype(dtype)):
            raise does_not_fit(max(bounds[:2], key=abs), dtype)
    return bounds


def does_not_fit(number: float, dtype: DType) -> OverflowError:
    message = f"The number {number} does not fit in {dtype}. Use a wider or a float dtype."
    return OverflowError(located(message))


def _unreadable(array: np.ndarray) -> Exception:
    odd = next((x for x in array.ravel().tolist() if not isinstance(x, int | float | complex)), ...)
    if odd is ... and array.size:
        return does_not_fit(max(array.ravel().tolist(), key=abs), np.dtype("int64"))
    return TypeError(located(f"A Tensor holds numbers, not {type(odd).__name__}."))


def placed_like(new: Tensor, old: Tensor) -> Tensor:
    """`new`, a fresh tensor, moved to where `old` lies if that is on several devices."""
    if modes.recorder is None and jax.device_count() > 1:
        data = old._peek()
        if isinstance(data, jax.Array) and len(data.sharding.device_set) > 1:
            new._data = placed(new._fetch(), data.sharding)
    return new


def read_all(tensors: Sequence[Tensor], read: Callable[[Tensor], R]) -> list[R]:
    """`read` of each tensor, all from one step of a thread that is training them."""
    tensors = [tensor._refresh() for tensor in tensors]

    def read_twins() -> list[R] | None:
        if any(map(operator.is_not, data, map(_get_data, tensors))):
            return None
        return [read(wrap(x, tensor._type)) for x, tensor in zip(data, tensors)]

    while True:
        data = list(map(_get_data, tensors))  # one chain of C calls, as in `assign_all`
        if (found := while_unchanging(data, read_twins)) is not None:
            return found


def assign_all(tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Give each tensor the numbers of a fresh op output of the same type, unseen by the tape.

    Ctrl-C and other threads find all of the tensors changed or none, views apart: the stores are
    one chain of C calls.
    """
    if any(map(_get_view, tensors)):
        pairs = list(zip(tensors, results, strict=True))
        for tensor, result in pairs:
            if tensor._view is not None:
                tensor._view.write(tensor, result, on_tape=False)
        results = [result for tensor, result in pairs if tensor._view is None]
        tensors = [tensor for tensor in tensors if tensor._view is None]
    if modes.recorder is not None:
        for tensor, result in zip(tensors, results, strict=True):
            modes.recorder.will_assign(tensor, result)
    count = len(tensors)
    fields = ["_data"] * count + ["_bounds"] * count
    values = [result._data for result in results] + [result._bounds for result in results]
    old = list(map(_get_data, tensors))  # freeing an array would let another thread run
    collections.deque(map(setattr, [*tensors, *tensors], fields, values), 0)
    del old
