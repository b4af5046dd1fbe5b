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

from tracer.core import names, ranges
from tracer.core.causes import LeafOverwritten, caused_by
from tracer.core.dtypes import (
    FULL_INT64,
    STORED_INT64,
    DType,
    DTypeLike,
    as_dtype,
    int32,
    is_int64,
    wraps,
)
from tracer.core.errors import located
from tracer.core.modes import modes, require_python, settings
from tracer.core.registry import x64
from tracer.core.storage import INDIRECT, Host, is_on_accelerator, placed, to_host, while_unchanging
from tracer.ir.types import TensorType, tensor_type

if TYPE_CHECKING:
    from tracer.core.gradients import Gradient
    from tracer.core.node import Edge

T = TypeVar("T", bound="Tensor")
_new = object.__new__
_serials = itertools.count()


class Tensor:
    """An array with a gradient. Make one with `to_tensor`."""

    __slots__ = ("__dict__", "__weakref__", "_bounds", "_data", "_edge", "_grad", "_stop", "_type")
    __array_priority__ = 100  # so that `array * tensor` is a Tensor
    __hash__ = object.__hash__

    _data: Any  # a JAX array, or an Indirect
    _type: TensorType
    _edge: Edge | None  # the op output that this is, or None for a leaf
    _stop: bool
    _grad: Gradient | None
    _bounds: Any  # the range of its values, if that is known; see `ranges`

    _hooks: dict[int, Callable[[Tensor], Tensor | None]] | None = None
    _on_write: Callable[[Tensor], None] | None = None
    _view: Any = None  # if it was selected from another tensor; see `tracer.core.views`
    _name: str | None = None
    _lengths: ranges.Range | None = None  # of a Ragged's offsets: the range of their differences
    # State that lives from step to step. A compiled step may keep it packed and reuse its memory.
    persistable = False
    block = None  # of Paddle's static mode; programs pass it on to an initializer

    def __init__(self, value: Any) -> None:
        made = value if isinstance(value, Tensor) else from_host(value)
        self._data, self._type, self._bounds = made._snapshot(), made._type, made._bounds
        self._edge = self._grad = None
        self._stop = True

    @property
    def shape(self) -> list[int]:
        return list(self._type.shape)

    @property
    def dtype(self) -> DType:
        kind = self._type
        if kind.dtype.itemsize < 8 or x64.value:
            return int32 if kind.wraps else kind.dtype
        # The values decide, since a whole trace may store in 64 bits what eager mode does not.
        data = getattr(self._data, "array", self._data)
        if isinstance(data, jax.Array) and not isinstance(data, jax.core.Tracer):
            if ranges.proves(ranges.of_array(to_host(data)) or (0, 0), *ranges.INT32):
                return STORED_INT64
        return FULL_INT64  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._type.size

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
        if modes.recorder is not None:
            return modes.recorder.stop_gradient(self)
        return self._stop

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if modes.recorder is not None:
            modes.recorder.will_change(self, "_stop")
        self._stop = bool(stop)

    @property
    def is_leaf(self) -> bool:
        """Whether `backward` stores this tensor's gradient rather than passing it on."""
        require_python("is_leaf is read")
        return self._edge is None

    def numpy(self) -> np.ndarray:
        """A NumPy copy."""
        return np.array(to_host(self._peek()), host_dtype(self._type))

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

    def __index__(self) -> int:
        if self._type.inexact:
            raise TypeError(located(f"A {self.dtype} tensor cannot be used as an integer."))
        return int(self.item())

    def __len__(self) -> int:
        if not self._type.shape:
            raise TypeError(located("A 0-D tensor has no length."))
        return self._type.shape[0]

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is not False:
            return np.array(to_host(self._peek()), dtype or host_dtype(self._type))
        data = self._peek() if type(self._data) is Host else self._fetch()
        if is_on_accelerator(data) or (dtype is not None and dtype != self._type.dtype):
            raise ValueError(
                located("Another dtype or device takes a copy, so leave out copy=False.")
            )
        shared = to_host(data).view()
        shared.flags.writeable = False
        return shared

    def __jax_array__(self) -> jax.Array:
        """The JAX array, with no copy. It keeps its value whatever happens to the tensor."""
        require_python("a tensor is handed to JAX")
        array = self._fetch()
        if isinstance(array, np.ndarray):
            array = self._fetch()
        return array if isinstance(array, jax.Array) else jax.device_put(array)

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

    def _fetch(self) -> Any:
        """The numbers, as an array that an executable can take. It keeps its value for good."""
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
        data = self._data
        if type(data) not in INDIRECT:
            return data
        array = data.peek()
        return array if self._data is data else self._peek()

    def _snapshot(self) -> Any:
        """Data for another tensor: it does not change when this one does."""
        if modes.recorder is not None:
            return modes.recorder.snapshot(self)
        data = self._data
        return data if type(data) in INDIRECT and data.is_shared else self._fetch()

    def _become(self: T, result: Tensor) -> T:
        """Finish an in-place op: take the numbers and the tape edge of `result`, its output."""
        if modes.grad and not self._stop and self._edge is None:
            message = located(
                "A leaf tensor that needs a gradient cannot be changed in place. "
                "Use `with no_grad():` or set_value(), or work on a clone()."
            )
            raise caused_by(ValueError(message), LeafOverwritten())
        if modes.recorder is not None:
            modes.recorder.will_assign(self, result)
        same_shape = self._type.shape == result._type.shape
        self._data, self._type, self._bounds = result._data, result._type, result._bounds
        if not result._stop:
            self._edge, self._stop = result._edge, False
        if self._on_write is not None:
            self._on_write(self)
        if self._view is not None:
            if same_shape:
                self._view.write_back(self, on_tape=True)
            else:
                self._view = None
        return self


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
    private = ("_hooks", "_on_write", "_lengths", "_view")
    return {name: item for name, item in vars(tensor).items() if name not in private}


def host_dtype(type: TensorType) -> DType:
    """The dtype for NumPy, in which an `int64` has to be one, or arithmetic on it would wrap."""
    is_int64 = type.dtype == np.int32 and not type.wraps and not x64.value
    return np.dtype("int64") if is_int64 else type.dtype


def wrap(data: Any, type: TensorType, cls: Any = Tensor) -> Any:
    """A new leaf tensor around `data`, with no copy and no check."""
    tensor = _new(cls)
    tensor._data = data
    tensor._type = type
    tensor._edge = tensor._grad = tensor._bounds = None
    tensor._stop = True
    return tensor


def from_jax_array(array: jax.Array) -> Tensor:
    """A tensor that shares `array`, which may be a JAX tracer."""
    if jax.typeof(array).weak_type:
        array = jax.lax.convert_element_type(array, array.dtype)
    stored = array.dtype if array.dtype == np.int64 else as_dtype(array.dtype)
    tensor: Tensor = wrap(array, tensor_type(array.shape, stored))
    return tensor


def from_host(value: Any, dtype: DTypeLike = None, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor holding a copy of a NumPy array, a number or nested lists of numbers."""
    if isinstance(value, jax.Array) and dtype is None:
        return from_jax_array(value)
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        raise _unreadable(array)
    if dtype is None and (array.dtype.kind != "f" or isinstance(value, np.ndarray | np.generic)):
        dtype = array.dtype
    stored = as_dtype(dtype)
    if dtype is array.dtype and stored == dtype == np.int32:
        dtype = int32
    bounds = None
    if stored.kind in "iu" and array.size:
        bounds = _integer_range(array, stored)
        least, most = ranges.of_dtype(stored)
        if bounds is not None and (bounds[0] < least or bounds[1] > most):
            stored = np.dtype("int64") if is_int64(dtype) else stored
            if not ranges.proves(bounds, *ranges.of_dtype(stored)):
                raise too_wide(f"The integer {max(bounds[:2], key=abs)}", stored)
    return adopt_host(array.astype(stored, order="C"), bounds, cls, wraps(dtype))


def adopt_host(
    array: np.ndarray,
    bounds: ranges.Range | None = None,
    cls: type[Tensor] = Tensor,
    wraps: bool = False,
) -> Tensor:
    """A tensor that takes over `array`: nobody else may hold it, and its dtype is a stored one."""
    data: Any
    if array.itemsize == 8 and not x64.value and not (modes.recorder and modes.recorder.whole):
        with x64(True), jax.ensure_compile_time_eval():  # a call would cut a NumPy array to 32 bits
            data = jax.device_put(array)
    else:
        data = Host(array) if modes.recorder is None else modes.recorder.constant(array, wraps)
    tensor: Tensor = wrap(data, tensor_type(array.shape, array.dtype, False, wraps), cls)
    tensor._bounds = bounds
    return tensor


def _integer_range(array: np.ndarray, stored: DType) -> ranges.Range | None:
    if array.dtype.kind in "biu":
        return ranges.of_array(array)
    if np.isinf(array).any():
        raise too_wide("Infinity", stored)
    return ranges.of_array(np.trunc(array.astype(np.float64)))


def too_wide(subject: str, stored: DType | None = None) -> OverflowError:
    """`stored` is by default the 32 bits that int64 has where the values cannot decide."""
    name, advice = "int32" if stored is None else stored.name, "Use a wider or a float dtype."
    if name == "int32":
        advice = "Here int64 has 32 bits too: reduce it with % first, or set JAX_ENABLE_X64=1."
    return OverflowError(located(f"{subject} does not fit in {name}. {advice}"))


def _unreadable(array: np.ndarray) -> Exception:
    odd = next((x for x in array.ravel().tolist() if not isinstance(x, int | float)), ...)
    if odd is ... and array.size:
        return too_wide(f"The integer {max(array.ravel().tolist(), key=abs)}", np.dtype("int64"))
    return TypeError(located(f"A Tensor holds numbers, not {type(odd).__name__}."))


def placed_like(new: Tensor, old: Tensor) -> Tensor:
    """`new`, a fresh tensor, moved to where `old` lies if that is on several devices."""
    if modes.recorder is None and jax.device_count() > 1:
        data = old._peek()
        if isinstance(data, jax.Array) and len(data.sharding.device_set) > 1:
            new._data = placed(new._fetch(), data.sharding)
    return new


def peek_all(tensors: Sequence[Tensor]) -> list[Any]:
    """The numbers of each tensor, all from one step of a thread that is training them."""
    get_data = operator.attrgetter("_data")

    def read() -> list[Any] | None:
        if any(map(operator.is_not, data, map(get_data, tensors))):
            return None
        return [x.peek() if type(x) in INDIRECT else x for x in data]

    while True:
        data = list(map(get_data, tensors))  # one chain of C calls, as in `assign_all`
        if (arrays := while_unchanging(data, read)) is not None:
            return arrays


def assign_all(tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Give each tensor the numbers of a fresh op output of the same type, unseen by the tape.

    Integers may change between 32 and 64 bits. Ctrl-C finds all of the tensors changed or none:
    the stores are one chain of C calls.
    """
    if modes.recorder is not None:
        for tensor, result in zip(tensors, results, strict=True):
            modes.recorder.will_assign(tensor, result)
    count = len(tensors)
    fields = ["_data"] * count + ["_bounds"] * count
    values = [result._data for result in results] + [result._bounds for result in results]
    targets = [*tensors, *tensors]
    for tensor, result in zip(tensors, results):
        if result._type is not tensor._type and result._type.dtype != tensor._type.dtype:
            targets.append(tensor)
            fields.append("_type")
            values.append(result._type)
    collections.deque(map(setattr, targets, fields, values), 0)
    for tensor in tensors:
        if tensor._on_write is not None:
            tensor._on_write(tensor)
        if tensor._view is not None:
            tensor._view.write_back(tensor, on_tape=False)
