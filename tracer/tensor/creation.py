"""New tensors: from data, filled with a value, or laid out in a pattern."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch, x64
from tracer.core.checks import check
from tracer.core.dispatch import copy_of
from tracer.core.dtypes import (
    DType,
    DTypeLike,
    as_dtype,
    converted,
    float32,
    float64,
    int64,
    is_floating,
    is_integer,
)
from tracer.core.errors import located
from tracer.core.modes import ModeScope, modes, require_python
from tracer.core.ranges import rules as range_rules
from tracer.core.storage import Symbolic, at_least
from tracer.core.tensor import Tensor, adopt_host, from_host, from_jax_array
from tracer.ragged import Ragged
from tracer.tensor.arguments import (
    Ints,
    Operand,
    deliver,
    dtype_name,
    integer,
    integers,
    keywords,
    op,
    values_of,
)
from tracer.tensor.declarations import method, public
from tracer.tensor.device import Place, check_place
from tracer.tensor.inplace import overwrite
from tracer.tensor.manipulation import cast, reshape, stack
from tracer_ops.exact import quotient

_full: Any = dispatch.full


@public()
def to_tensor(
    data: Any, dtype: DTypeLike = None, place: Place | str | None = None, stop_gradient: bool = True
) -> Tensor:
    """A leaf tensor with a copy of `data`: a number, an array, a tensor, or nested lists of them.

    Python floats take the default dtype; arrays and tensors keep theirs.
    """
    if place is not None:
        check_place(place)
    if type(data) is not np.ndarray:
        made = _from_anything(data, dtype)
    elif dtype is None and data.dtype is float32:
        made = adopt_host(data.copy())
    else:
        made = from_host(data, dtype)
    if not stop_gradient:
        made.stop_gradient = False
    return made


def _from_anything(data: Any, dtype: DTypeLike) -> Tensor:
    if isinstance(data, Tensor):
        made = copy_of(data)
    elif isinstance(data, jax.Array):
        made = from_jax_array(data)
    elif not _holds_traced(data):
        return from_host(data, dtype)
    elif isinstance(data, list | tuple):
        made = stack([_from_anything(item, dtype) for item in data])
    else:
        kind = "bool" if isinstance(data, bool) else None if isinstance(data, float) else "int64"
        kind = data.__class__.__name__ if isinstance(data, np.generic) else kind
        return full((), data, kind if dtype is None else dtype)
    return (
        made if dtype is None or made._type.dtype.name == dtype_name(dtype) else cast(made, dtype)
    )


def _holds_traced(data: Any) -> bool:
    """Whether `data` is better built by ops than read by NumPy."""
    if isinstance(data, list | tuple):
        # Eagerly NumPy can read any tensor, so a long list of numbers is not searched.
        return any(map(_holds_traced, data if modes.recorder is not None else data[:1]))
    if type(data) is int or type(data) is float:
        return False
    return isinstance(data, Tensor | Symbolic)


@public()
def to_dlpack(x: Tensor) -> jax.Array:
    """An object that any library's `from_dlpack` reads with no copy. It must not be written to."""
    return x._array()


class _OnCpu:
    """A DLPack object on the CPU. Paddle's give None for the device's number, which JAX refuses."""

    def __init__(self, source: Any) -> None:
        self.__dlpack__ = source.__dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


@public()
def from_dlpack(
    dlpack: Any, *, device: Place | str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor from any object with `__dlpack__`. It is copied, as its owner may write to it."""
    require_python("from_dlpack() reads another library's memory")
    check_place(device)
    if copy is False:
        raise ValueError(located("from_dlpack: a tensor cannot share memory that may change."))
    if isinstance(dlpack, Tensor | jax.Array):
        return to_tensor(dlpack)
    if dlpack.__dlpack_device__()[0] == 1:
        try:
            shared = dlpack if isinstance(dlpack, np.ndarray) else np.from_dlpack(dlpack)
        except (RuntimeError, BufferError):  # NumPy reads any strides, but only JAX has bfloat16
            with x64.enabled():
                shared = np.asarray(jnp.from_dlpack(_OnCpu(dlpack)))
        return from_host(shared)
    with x64.enabled():
        copied = jnp.array(jnp.from_dlpack(dlpack), copy=True)
    return from_jax_array(copied.block_until_ready())


def check_fits(number: Any, limits: np.iinfo[Any]) -> None:
    """Fail on each call where a number that varies is outside an integer dtype, or is NaN."""
    is_float = isinstance(number, float | np.floating)
    error = OverflowError(located(f"The number does not fit in {limits.dtype}."))
    if is_float or limits.min > -(2**63):  # a Program takes no wider integer
        check(number > limits.min - 1, error)
    if is_float or limits.max < 2**63 - 1:
        check(number < limits.max + 1, error)


def fill_value_for(value: Operand, dtype: str) -> Operand:
    """`value` as a scalar operand that `dtype` can hold."""
    if type(value) is float and dtype == "float32":
        return value
    if isinstance(value, Tensor):
        return reshape(value, ()) if value.ndim else value
    if isinstance(value, Symbolic) and as_dtype(dtype).kind in "iu":
        check_fits(value, np.iinfo(as_dtype(dtype)))
    if isinstance(value, Symbolic):
        return value
    if is_floating(as_dtype(dtype)):
        return float(value)
    if as_dtype(dtype).kind == "c":
        return from_host(value, dtype)
    return from_host(float(value) if isinstance(value, str) else value, dtype).item()


@public()
@keywords
def full(
    shape: Ints, fill_value: Operand, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """`fill_value` everywhere. The dtype defaults to bool for a bool, else to the default float."""
    if dtype is None and isinstance(fill_value, complex):
        dtype = "complex128"  # as in Paddle
    stored = dtype_name("bool" if dtype is None and isinstance(fill_value, bool) else dtype)
    made: Tensor = _full(fill_value_for(fill_value, stored), shape=integers(shape), dtype=stored)
    return made


def shape_and_dtype(shape: Ints, dtype: Any, name: Any, more: Any) -> tuple[tuple[int, ...], str]:
    """The attributes of `f([2, 3], dtype)` or of `f(2, 3)`."""
    if isinstance(dtype, int):
        return integers([n for n in (shape, dtype, name, *more) if n is not None]), dtype_name(None)
    return integers(shape), dtype_name(dtype)


def _constant(value: int, shape: tuple[int, ...], dtype: str) -> Tensor:
    made: Tensor = _full(value, shape=shape, dtype=dtype)
    return made


@public()
@keywords
def zeros(
    shape: Ints, dtype: DTypeLike = None, name: str | int | None = None, *sizes: int
) -> Tensor:
    """Zeros of this shape."""
    return _constant(0, *shape_and_dtype(shape, dtype, name, sizes))


@public()
@keywords
def ones(
    shape: Ints, dtype: DTypeLike = None, name: str | int | None = None, *sizes: int
) -> Tensor:
    """Ones of this shape."""
    return _constant(1, *shape_and_dtype(shape, dtype, name, sizes))


@public()
@keywords
def empty(
    shape: Ints, dtype: DTypeLike = None, name: str | int | None = None, *sizes: int
) -> Tensor:
    """A tensor to be filled in. It starts as zeros."""
    return zeros(shape, dtype, name, *sizes)


@op("full_like", ragged="rowwise", differentiable=False, bounds=range_rules.among(1), complex=True)
def _full_like(x: jax.Array, value: jax.Array, *, dtype: str) -> jax.Array:
    return jnp.full(x.shape, converted(value, as_dtype(dtype)))


@public()
@keywords
def full_like(
    x: Tensor, fill_value: Operand, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """`fill_value` in the shape of `x`, and by default in its dtype."""
    stored = dtype_name(x.dtype if dtype is None else dtype)
    return _full_like(x, fill_value_for(fill_value, stored), dtype=stored)


@public()
@keywords
def zeros_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of `x`, and by default in its dtype."""
    return _full_like(x, 0, dtype=dtype_name(x.dtype if dtype is None else dtype))


@public()
@keywords
def empty_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor like `x` to be filled in. It starts as zeros."""
    return zeros_like(x, dtype)


@public()
@keywords
def ones_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Ones in the shape of `x`, and by default in its dtype."""
    return _full_like(x, 1, dtype=dtype_name(x.dtype if dtype is None else dtype))


@method(Tensor)
def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return x._become(overwrite(x, fill_value_for(value, x.dtype.name)))


@method(Tensor)
def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return x._become(overwrite(x, 0))


def _working_float(dtype: DType) -> DType:
    """The float in which to compute numbers of `dtype`. A TPU has no float64."""
    return float32 if is_floating(dtype) and dtype != float64 else float64


@op("arange", sizes=("count",), differentiable=False, bounds=range_rules.arange)
def _arange(start: jax.Array, step: jax.Array, *, count: int, dtype: str) -> jax.Array:
    stored = as_dtype(dtype)
    is_whole = not (is_floating(start.dtype) or is_floating(step.dtype))
    exact = int64 if is_whole else _working_float(stored)
    return (start + step * jnp.arange(count, dtype=exact)).astype(stored)


def _count_floats(start: float, end: float, step: float, dtype: str) -> int:
    """How many steps stay short of `end`. One that misses it by a rounding error does not."""
    ratio = float((end - start) / step)
    whole = math.floor(ratio)
    if whole < 1 or not 0 < ratio - whole < 0.01:
        return math.ceil(ratio)
    start, end, last = float(start), float(end), float(start) + float(step) * whole
    is_noise = abs(end - last) <= 4 * math.ulp(max(abs(start), abs(end)))
    is_stored_as_end = dtype != "float64" and np.float32(last) == np.float32(end)
    return whole if is_noise or is_stored_as_end else whole + 1


@public()
@keywords
def arange(
    start: Operand = 0,
    end: Operand = None,
    step: Operand = 1,
    dtype: DTypeLike = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`start`, `start + step`, ... short of `end`. Integers unless an argument is a float."""
    if end is None:
        start, end = 0, start
    given = [values_of(x).item() if isinstance(x, Tensor) else x for x in (start, end, step)]
    start, end, step = [x.item() if isinstance(x, np.generic) else x for x in given]
    if step == 0:
        raise ValueError(located("arange: step must not be 0."))
    whole = not any(isinstance(x, float) for x in (start, end, step))
    stored = dtype_name("int64" if dtype is None and whole else dtype)
    count = -((start - end) // step) if whole else _count_floats(start, end, step, stored)
    count = at_least(integer(count), 0)
    made = _arange(start, step, count=count, dtype=stored)
    if type(start) is type(step) is type(count) is int and count and is_integer(made.dtype):
        from_host([start, start + step * (count - 1)], stored)  # raises if they do not fit
    return made


@op("linspace", sizes=("num",), differentiable=False)
def _linspace(start: jax.Array, stop: jax.Array, *, num: int, dtype: str) -> jax.Array:
    exact = _working_float(as_dtype(dtype))
    first, last = [jnp.reshape(x, ()).astype(exact) for x in (start, stop)]
    if is_integer(as_dtype(dtype)):
        first, last = jnp.trunc(first), jnp.trunc(last)
    position, gaps = jnp.arange(num, dtype=np.int32), jnp.maximum(jnp.asarray(num, np.int32) - 1, 1)
    # Counting from the nearer end makes both ends exact.
    is_early = 2 * position < gaps
    steps = jnp.where(is_early, position, position - gaps)
    # A fraction of a step is rounded, so then the division comes last: 10 / 6 * 3 must be 5.
    step = quotient(last - first, gaps)
    distance = jnp.where(step % 1 == 0, step * steps, quotient((last - first) * steps, gaps))
    points = jnp.where(is_early, first, last) + jnp.where(steps == 0, 0, distance)
    return points.astype(as_dtype(dtype))


@public()
@keywords
def linspace(
    start: Operand, stop: Operand, num: int, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    if integer(num) < 0:
        raise ValueError(located(f"linspace: num must not be negative, got {num}."))
    return _linspace(start, stop, num=integer(num), dtype=dtype_name(dtype))


@op("eye", sizes=("rows", "columns"), bounds=range_rules.unit)
def _eye(*, rows: int, columns: int, dtype: str) -> jax.Array:
    return jnp.eye(rows, columns, dtype=as_dtype(dtype))


@public()
@keywords
def eye(
    num_rows: int, num_columns: int | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """Ones on the diagonal and zeros elsewhere."""
    columns = num_rows if num_columns is None else num_columns
    return _eye(rows=integer(num_rows), columns=integer(columns), dtype=dtype_name(dtype))


@op("tril", sizes=("diagonal",), bounds=range_rules.among(0, zero=True))
def _tril(x: jax.Array, *, diagonal: int) -> jax.Array:
    return jnp.tril(x, diagonal)


@op("triu", sizes=("diagonal",), bounds=range_rules.among(0, zero=True))
def _triu(x: jax.Array, *, diagonal: int) -> jax.Array:
    return jnp.triu(x, diagonal)


@public(Tensor, in_place=True)
@keywords
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros above the given diagonal of its last two axes."""
    return _tril(x, diagonal=integer(diagonal))


@public(Tensor, in_place=True)
@keywords
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros below the given diagonal of its last two axes."""
    return _triu(x, diagonal=integer(diagonal))


@op("diag", bounds=range_rules.among(0, 1))
def _diag(x: jax.Array, padding: jax.Array, *, offset: int) -> jax.Array:
    result = jnp.diag(x, offset)
    if x.ndim == 2:
        return result
    is_diagonal = jnp.eye(result.shape[0], k=offset, dtype=bool)
    return jnp.where(is_diagonal, result, padding.astype(x.dtype))


@public(Tensor)
@keywords
def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: str | None = None) -> Tensor:
    """The diagonal of a matrix, or a matrix with this vector as its diagonal."""
    return _diag(x, padding_value, offset=integer(offset))


@dispatch.op("meshgrid", complex=True)
def _meshgrid(*vectors: jax.Array, indexing: str) -> list[jax.Array]:
    return list(jnp.meshgrid(*map(jnp.atleast_1d, vectors), indexing=indexing))


@public()
def meshgrid(*args: Any, indexing: str | None = None, name: str | None = None) -> list[Tensor]:
    """One grid for each vector, in which that vector runs along its own axis."""
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    return list(_meshgrid(*vectors, indexing=indexing or "ij"))


@public(Tensor, Ragged)
@keywords
def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy through which gradients flow."""
    return copy_of(x, keep_gradient=True) if isinstance(x, Tensor) else dispatch.assign(x)


@public()
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor or of host data, put in `output` if that is given."""
    value = clone(x) if isinstance(x, Tensor) else to_tensor(x)
    if output is not None and output.persistable and value._stop:
        with ModeScope("grad", False):  # the usual way to give a parameter its first value
            return deliver(value, output)
    return deliver(value, output)


@public()
def shape(input: Tensor) -> Tensor:
    """The shape as an integer tensor. `x.shape` is cheaper, and serves under `to_static` too."""
    return to_tensor(input.shape, "int64")


@public(Tensor)
def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements as a 0-D tensor. `x.size` is the Python number."""
    return to_tensor(x.size, "int64")


@public(Tensor)
def rank(input: Tensor) -> Tensor:
    """The number of axes as a 0-D tensor. `x.ndim` is the Python number."""
    return to_tensor(input.ndim, "int32")


@public(Tensor)
def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@public()
@keywords
def logspace(
    start: Operand,
    stop: Operand,
    num: int,
    base: Operand = 10.0,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """`base ** linspace(start, stop, num)`."""
    exact = _working_float(as_dtype(dtype)).name
    start, stop, base = [cast(full((), x, dtype), exact) for x in (start, stop, base)]
    return cast(base ** linspace(start, stop, num, exact), dtype)
