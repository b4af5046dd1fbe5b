# Written by `make api`. Do not edit.
"""The Ragged: a batch of sequences of different lengths, with no padding.

`tracer.tensor` adds the methods that it shares with Tensor. `make api` lists them in `ragged.pyi`.
"""
from __future__ import annotations
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any
import numpy as np
from tracer.core import views
from tracer.core.autograd import gradients, tape
from tracer.core.checks import check, check_index
from tracer.core.dispatch import copy_of, filled
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.ranges.measures import lies_within
from tracer.core.registry import OpDef
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import build, layout, rowwise
from tracer.ragged.base import RaggedBase
from tracer.ragged.layout import host_values, move_rows
from tracer.sizes.capacities import capacity_for
from tracer.core.dtypes import DTypeLike
from tracer.tensor.arguments import Ints
from tracer.tensor.arguments import Operand
from tracer.tensor.device import Place
from tracer.tensor.sorting import TopK
from typing import Any
import builtins
_NEVER_CHANGES = 'This tensor is part of a Ragged, which never changes. Write to a clone() of it, and make a new Ragged from that.'

class Ragged(RaggedBase):
    """A batch of sequences: rows, and offsets that say where each sequence starts.

    With two levels, each item of the batch is itself a batch of sequences. Row-wise functions and
    layers map a Ragged to a Ragged, and `F.sequence_pool` removes the last level. Its numbers never
    change. `values`, `lod`, `to_list`, indexing and iteration need the lengths in Python, so under
    `to_static` they make the function run deferred.
    """
    __slots__ = ('__weakref__',)
    __array_priority__ = 200
    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, *args: object, **kwargs: object) -> None:
        ...

    @classmethod
    def from_list(cls, sequences: Sequence[Any], dtype: DTypeLike=None, levels: builtins.int=1) -> Ragged:
        """From one list, array or Tensor of rows for each sequence.

        With `levels=2`, each item is a list of such sequences. Lists with no rows at all are taken
        for integers unless `dtype` says otherwise.
        """

    @classmethod
    def from_lengths(cls, values: build.Rows | Ragged, lengths: build.Integers) -> Ragged:
        """Cut `values` into runs of `lengths` rows. If it is a Ragged, group its sequences."""

    @classmethod
    def from_offsets(cls, values: build.Rows | Ragged, offsets: build.Integers) -> Ragged:
        """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. `values` may be a Ragged."""

    @classmethod
    def from_lod(cls, values: build.Rows | Ragged, lod: Sequence[build.Integers]) -> Ragged:
        """From a list of one or two lists of offsets, outermost first, as `lod` gives them."""

    @classmethod
    def from_padded(cls, x: build.Rows, lengths: build.Integers) -> Ragged:
        """Sequence `i` is `x[i, :lengths[i]]`."""

    @classmethod
    def _divided(cls, caller: str, values: build.Rows | Ragged, sizes: build.Integers, lengths: builtins.bool) -> Ragged:
        ...

    @property
    def grad(self) -> Ragged | None:
        """The gradient of a leaf, divided as the leaf is."""

    @property
    def values(self) -> Tensor:
        """All rows, one sequence after another."""

    @property
    def lengths(self) -> Tensor:
        """`len(item)` for each item of the batch."""

    @property
    def positions(self) -> Ragged:
        """Each row's index in its sequence."""

    @property
    def lod(self) -> list[list[builtins.int]]:
        """The offsets of each level, outermost first."""

    def to_list(self) -> list[Any]:
        """Nested lists of Python numbers."""

    def to_padded(self, maxlen: builtins.int | None=None, pad_value: Any=0) -> Tensor:
        """`[sequences, maxlen, ...]`. `maxlen` defaults to the longest, and cannot be less.

        `pad_value` is a number or one row. With two levels the result is
        `[items, most sequences, maxlen, ...]`.
        """

    def backward(self, grad_tensor: Ragged | None=None, retain_graph: builtins.bool=False) -> None:
        """Add the gradient of the sum of the rows, weighted by `grad_tensor`, to every leaf's."""

    def detach(self) -> Ragged:
        """The same numbers, cut off from the tape."""

    def clear_gradient(self, set_to_zero: builtins.bool=True) -> None:
        """Make `grad` read as zeros, or as None."""
    clear_grad = clear_gradient

    def __len__(self) -> builtins.int:
        ...

    def __iter__(self) -> Iterator[Any]:
        ...

    def _select(self, index: build.Rows) -> Any:
        """One item for an integer; a Ragged for a slice, a list of positions or a mask."""

    def _item(self, levels: list[np.ndarray], position: builtins.int) -> Any:
        ...

    def _gather(self, levels: list[np.ndarray], chosen: np.ndarray) -> Ragged:
        ...

    def _host_levels(self) -> list[np.ndarray]:
        ...

    def __bool__(self) -> builtins.bool:
        ...

    def __array__(self, dtype: object=None, copy: builtins.bool | None=None) -> np.ndarray:
        ...

    def numpy(self) -> np.ndarray:
        """An error, since there is no one array. Use `values`, `to_padded` or `to_list`."""

    def __repr__(self) -> str:
        ...

    def __reduce__(self) -> tuple[Any, ...]:
        ...

    def _apply(self, op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        ...

    def __abs__(self) -> Ragged:
        ...

    def __add__(self, other: Any, /) -> Ragged:
        ...

    def __and__(self, other: Any, /) -> Ragged:
        ...

    def __eq__(self, other: Any, /) -> Any:
        ...

    def __floordiv__(self, other: Any, /) -> Ragged:
        ...

    def __ge__(self, other: Any, /) -> Ragged:
        ...

    def __getitem__(self, index: Any) -> Any:
        """`x[i]` is one item, `x[a:b]` or `x[[i, j]]` some of them, and `x[..., j]` a feature."""

    def __gt__(self, other: Any, /) -> Ragged:
        ...

    def __invert__(self) -> Ragged:
        ...

    def __le__(self, other: Any, /) -> Ragged:
        ...

    def __lshift__(self, other: Any, /) -> Ragged:
        ...

    def __lt__(self, other: Any, /) -> Ragged:
        ...

    def __matmul__(self, other: Any, /) -> Ragged:
        ...

    def __mod__(self, other: Any, /) -> Ragged:
        ...

    def __mul__(self, other: Any, /) -> Ragged:
        ...

    def __ne__(self, other: Any, /) -> Any:
        ...

    def __neg__(self) -> Ragged:
        ...

    def __or__(self, other: Any, /) -> Ragged:
        ...

    def __pos__(self) -> Ragged:
        ...

    def __pow__(self, other: Any, /) -> Ragged:
        ...

    def __radd__(self, other: Any, /) -> Ragged:
        ...

    def __rand__(self, other: Any, /) -> Ragged:
        ...

    def __rfloordiv__(self, other: Any, /) -> Ragged:
        ...

    def __rlshift__(self, other: Any, /) -> Ragged:
        ...

    def __rmatmul__(self, other: Any, /) -> Ragged:
        ...

    def __rmod__(self, other: Any, /) -> Ragged:
        ...

    def __rmul__(self, other: Any, /) -> Ragged:
        ...

    def __ror__(self, other: Any, /) -> Ragged:
        ...

    def __rpow__(self, other: Any, /) -> Ragged:
        ...

    def __rrshift__(self, other: Any, /) -> Ragged:
        ...

    def __rshift__(self, other: Any, /) -> Ragged:
        ...

    def __rsub__(self, other: Any, /) -> Ragged:
        ...

    def __rtruediv__(self, other: Any, /) -> Ragged:
        ...

    def __rxor__(self, other: Any, /) -> Ragged:
        ...

    def __sub__(self, other: Any, /) -> Ragged:
        ...

    def __truediv__(self, other: Any, /) -> Ragged:
        ...

    def __xor__(self, other: Any, /) -> Ragged:
        ...

    def abs(self, name: str | None=None) -> Ragged:
        """The absolute value. Its gradient at 0 is 0."""

    def acos(self, name: str | None=None) -> Ragged:
        """The inverse cosine. Integers give floats."""

    def acosh(self, name: str | None=None) -> Ragged:
        """The inverse hyperbolic cosine. Integers give floats."""

    def add(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Ragged:
        """`x + alpha * y`."""

    def add_n(self, name: str | None=None) -> Ragged:
        """The sum of tensors of one shape."""

    def all(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """Whether every element is non-zero."""

    def amax(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The largest. Ties share the gradient."""

    def amin(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The smallest. Ties share the gradient."""

    def angle(self, name: str | None=None) -> Ragged:
        """The phase, in [-pi, pi]. Its gradient at 0 is 0."""

    def any(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """Whether some element is non-zero."""

    def argmax(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, dtype: DTypeLike='int64', name: str | None=None) -> Any:
        """The position of the first largest element; in the flattened tensor if `axis` is None."""

    def argmin(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, dtype: DTypeLike='int64', name: str | None=None) -> Any:
        """The position of the first smallest element; in the flattened tensor if `axis` is None."""

    def argsort(self, axis: builtins.int=-1, descending: builtins.bool=False, stable: builtins.bool=False, name: str | None=None) -> Ragged:
        """The positions that would sort `x` along `axis`. The sort is always stable."""

    def asin(self, name: str | None=None) -> Ragged:
        """The inverse sine. Integers give floats."""

    def asinh(self, name: str | None=None) -> Ragged:
        """The inverse hyperbolic sine. Integers give floats."""

    def astype(self, dtype: DTypeLike) -> Ragged:
        """`x` in another dtype. A tensor that already has the dtype is returned as it is."""

    def atan(self, name: str | None=None) -> Ragged:
        """The inverse tangent. Integers give floats."""

    def atan2(self, y: Operand, name: str | None=None) -> Ragged:
        """The inverse tangent of `x / y`, in the right quadrant."""

    def atanh(self, name: str | None=None) -> Ragged:
        """The inverse hyperbolic tangent. Integers give floats."""

    def bitwise_and(self, y: Operand, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x & y`, on integers or booleans."""

    def bitwise_left_shift(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x << y`. To the left, an arithmetic shift and a logical one are the same."""

    def bitwise_not(self, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`~x`, on integers or booleans."""

    def bitwise_or(self, y: Operand, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x | y`, on integers or booleans."""

    def bitwise_right_shift(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x >> y`. Unless `is_arithmetic`, zeros come in from the left in place of the sign."""

    def bitwise_xor(self, y: Operand, out: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x ^ y`, on integers or booleans."""

    def bool(self) -> Ragged:
        """`astype("bool")`."""

    def broadcast_to(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Ragged:
        """`x` broadcast to `shape`, in which -1 keeps the size of that axis.

        If that repeats elements, the result cannot be written to."""

    def cast(self, dtype: DTypeLike) -> Ragged:
        """`x` in another dtype. Floats become integers by rounding towards 0."""

    def cdist(self, y: Tensor | Ragged, p: builtins.float=2.0, compute_mode: str='use_mm_for_euclid_dist_if_necessary', name: str | None=None) -> Ragged:
        """The `p`-distance from each row of `x` to each row of `y`.

        Only "use_mm_for_euclid_dist" goes through a matrix product, which is faster and less exact."""

    def ceil(self, name: str | None=None) -> Ragged:
        """Round up."""

    def chunk(self, chunks: builtins.int, axis: builtins.int=0, name: str | None=None) -> list[Ragged]:
        """`x` cut into `chunks` equal parts."""

    def clamp(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Ragged:
        """`x` kept within [min, max]. The gradient passes at the bounds too."""

    def clip(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Ragged:
        """`x` kept within [min, max]. The gradient passes at the bounds too."""

    def clone(self, name: str | None=None) -> Ragged:
        """A copy through which gradients flow."""

    def concat(self, axis: builtins.int=0, name: str | None=None) -> Ragged:
        """The tensors joined along an axis that they have."""

    def conj(self, name: str | None=None) -> Ragged:
        """`x` with its imaginary part negated."""

    def copysign(self, y: Operand, name: str | None=None) -> Ragged:
        """The magnitude of `x` with the sign of `y`."""

    def cos(self, name: str | None=None) -> Ragged:
        """The cosine. Integers give floats."""

    def cosh(self, name: str | None=None) -> Ragged:
        """The hyperbolic cosine. Integers give floats."""

    def count_nonzero(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """How many elements are not zero."""

    def cross(self, y: Tensor | Ragged, axis: builtins.int | None=9, name: str | None=None) -> Ragged:
        """The cross product along `axis`. The default, 9, means the first axis of size 3."""

    def cummax(self, axis: builtins.int | None=None, dtype: DTypeLike='int64', name: str | None=None) -> tuple[Ragged, Ragged]:
        """The largest so far along `axis`, or of the flattened tensor, and where it last was."""

    def cummin(self, axis: builtins.int | None=None, dtype: DTypeLike='int64', name: str | None=None) -> tuple[Ragged, Ragged]:
        """The smallest so far along `axis`, or of the flattened tensor, and where it last was."""

    def cumprod(self, dim: builtins.int | None=None, *, dtype: DTypeLike=None, name: str | None=None) -> Ragged:
        """The running product along `dim`, or of the flattened tensor."""

    def cumsum(self, axis: builtins.int | None=None, dtype: DTypeLike=None, name: str | None=None) -> Ragged:
        """The running sum along `axis`, or of the flattened tensor."""

    def deg2rad(self, name: str | None=None) -> Ragged:
        """Degrees as radians."""

    def diagonal(self, offset: builtins.int=0, axis1: builtins.int=0, axis2: builtins.int=1, name: str | None=None) -> Ragged:
        """A diagonal of two axes, as a new last axis in their place."""

    def diff(self, n: builtins.int=1, axis: builtins.int=-1, prepend: Tensor | Ragged | None=None, append: Tensor | Ragged | None=None, name: str | None=None) -> Ragged:
        """`x[i + 1] - x[i]` along `axis`, `n` times over, after `prepend` and `append` are added."""

    def digamma(self, name: str | None=None) -> Ragged:
        """The derivative of `lgamma`."""

    def dim(self) -> builtins.int:
        """The number of axes."""

    def div(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Ragged:
        """`x / y`: a float, unless `rounding_mode` is "floor" or "trunc"."""

    def divide(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Ragged:
        """`x / y`: a float, unless `rounding_mode` is "floor" or "trunc"."""

    def dot(self, y: Tensor | Ragged, name: str | None=None) -> Ragged:
        """The inner product of two vectors, or of each pair of rows."""

    def eq(self, y: Operand, name: str | None=None) -> Ragged:
        """`x == y`."""

    def equal(self, y: Operand, name: str | None=None) -> Ragged:
        """`x == y`."""

    def erf(self, name: str | None=None) -> Ragged:
        """The error function. Integers give floats."""

    def erfinv(self, name: str | None=None) -> Ragged:
        """The inverse of the error function. Integers give floats."""

    def exp(self, name: str | None=None) -> Ragged:
        """`e ** x`. Integers give floats."""

    def expand(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Ragged:
        """`x` broadcast to `shape`, in which -1 keeps the size of that axis.

        If that repeats elements, the result cannot be written to."""

    def expm1(self, name: str | None=None) -> Ragged:
        """`exp(x) - 1`, accurate near 0. Integers give floats."""

    def flatten(self, start_axis: builtins.int=0, stop_axis: builtins.int=-1, name: str | None=None) -> Ragged:
        """`x` with the axes from `start_axis` to `stop_axis`, both included, merged into one."""

    def flip(self, axis: Ints, name: str | None=None) -> Ragged:
        """`x` reversed along the given axes."""

    def float(self) -> Ragged:
        """`astype("float32")`."""

    def floor(self, name: str | None=None) -> Ragged:
        """Round down."""

    def floor_divide(self, y: Operand, name: str | None=None) -> Ragged:
        """`x // y`, rounded down as in Python. It has no gradient."""

    def floor_mod(self, y: Operand, name: str | None=None) -> Ragged:
        """`x % y`, with the sign of `y` as in Python."""

    def fmax(self, y: Operand, name: str | None=None) -> Ragged:
        """`maximum`, but NaN loses."""

    def fmin(self, y: Operand, name: str | None=None) -> Ragged:
        """`minimum`, but NaN loses."""

    def frac(self, name: str | None=None) -> Ragged:
        """`x - trunc(x)`."""

    def gather(self, index: Any, axis: Any=None, name: str | None=None, out: Tensor | Ragged | None=None, *, dim: builtins.int | None=None) -> Ragged:
        """The slices at `index` along `axis`, by default 0.

        `gather(x, dim, index)` and `gather(x, dim=..., index=...)` pick single elements instead, as
        `take_along_axis` does without broadcasting."""

    def gcd(self, y: Operand, name: str | None=None) -> Ragged:
        """The greatest common divisor of integers."""

    def ge(self, y: Operand, name: str | None=None) -> Ragged:
        """`x >= y`."""

    def greater_equal(self, y: Operand, name: str | None=None) -> Ragged:
        """`x >= y`."""

    def greater_than(self, y: Operand, name: str | None=None) -> Ragged:
        """`x > y`."""

    def gt(self, y: Operand, name: str | None=None) -> Ragged:
        """`x > y`."""

    def half(self) -> Ragged:
        """`astype("float16")`."""

    def heaviside(self, y: Operand, name: str | None=None) -> Ragged:
        """1 where `x` is positive, `y` where it is 0, and 0 elsewhere."""

    def hypot(self, y: Operand, name: str | None=None) -> Ragged:
        """`sqrt(x ** 2 + y ** 2)`, with no overflow."""

    def i0(self, name: str | None=None) -> Ragged:
        """The modified Bessel function of the first kind and order 0."""

    def imag(self, name: str | None=None) -> Ragged:
        """The imaginary part. Of a complex tensor it is a view."""

    def int(self) -> Ragged:
        """`astype("int32")`."""

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is complex."""

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a float."""

    def is_integer(self) -> builtins.bool:
        """Whether the dtype is an integer. bool is not."""

    def isclose(self, y: Tensor | Ragged, rtol: builtins.float=1e-05, atol: builtins.float=1e-08, equal_nan: builtins.bool=False, name: str | None=None) -> Ragged:
        """Where `abs(x - y) <= atol + rtol * abs(y)`."""

    def isfinite(self, name: str | None=None) -> Ragged:
        """Which elements are neither NaN nor infinite."""

    def isin(self, test_x: Tensor | Ragged, assume_unique: builtins.bool=False, invert: builtins.bool=False, name: str | None=None) -> Ragged:
        """Which elements occur in `test_x`, or with `invert` do not. Repeats never matter."""

    def isinf(self, name: str | None=None) -> Ragged:
        """Which elements are infinite."""

    def isnan(self, name: str | None=None) -> Ragged:
        """Which elements are NaN."""

    def isneginf(self, name: str | None=None) -> Ragged:
        """Which elements are `-inf`."""

    def isposinf(self, name: str | None=None) -> Ragged:
        """Which elements are `inf`."""

    def kthvalue(self, k: builtins.int, axis: builtins.int | None=None, keepdim: builtins.bool=False, name: str | None=None) -> tuple[Any, Any]:
        """The `k`-th smallest along `axis`, by default the last, and where it is. `k` counts from 1."""

    def lcm(self, y: Operand, name: str | None=None) -> Ragged:
        """The least common multiple of integers."""

    def le(self, y: Operand, name: str | None=None) -> Ragged:
        """`x <= y`."""

    def lerp(self, y: Tensor | Ragged, weight: Operand, name: str | None=None) -> Ragged:
        """`x + weight * (y - x)`."""

    def less_equal(self, y: Operand, name: str | None=None) -> Ragged:
        """`x <= y`."""

    def less_than(self, y: Operand, name: str | None=None) -> Ragged:
        """`x < y`."""

    def lgamma(self, name: str | None=None) -> Ragged:
        """The logarithm of the gamma function's magnitude. Integers give floats."""

    def log(self, name: str | None=None) -> Ragged:
        """The natural logarithm. Integers give floats."""

    def log10(self, name: str | None=None) -> Ragged:
        """The logarithm to base 10. Integers give floats."""

    def log1p(self, name: str | None=None) -> Ragged:
        """`log(1 + x)`, accurate near 0. Integers give floats."""

    def log2(self, name: str | None=None) -> Ragged:
        """The logarithm to base 2. Integers give floats."""

    def logaddexp(self, y: Operand, name: str | None=None) -> Ragged:
        """`log(exp(x) + exp(y))`, with no overflow."""

    def logcumsumexp(self, axis: builtins.int | None=None, dtype: DTypeLike=None, name: str | None=None) -> Ragged:
        """`log(cumsum(exp(x)))`, with no overflow."""

    def logical_and(self, y: Operand, name: str | None=None) -> Ragged:
        """Where both are non-zero."""

    def logical_not(self, name: str | None=None) -> Ragged:
        """Where `x` is zero."""

    def logical_or(self, y: Operand, name: str | None=None) -> Ragged:
        """Where either is non-zero."""

    def logical_xor(self, y: Operand, name: str | None=None) -> Ragged:
        """Where exactly one is non-zero."""

    def logit(self, eps: builtins.float | None=None, name: str | None=None) -> Ragged:
        """`log(x / (1 - x))`, after clipping `x` to [eps, 1 - eps]."""

    def logsumexp(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """`log(sum(exp(x)))`, with no overflow."""

    def long(self) -> Ragged:
        """`astype("int64")`."""

    def lt(self, y: Operand, name: str | None=None) -> Ragged:
        """`x < y`."""

    def masked_fill(self, mask: Tensor | Ragged, value: Operand, name: str | None=None) -> Ragged:
        """`x` with `value` where `mask` holds."""

    def matmul(self, y: Tensor | Ragged, transpose_x: builtins.bool=False, transpose_y: builtins.bool=False, name: str | None=None) -> Ragged:
        """`x @ y`, by NumPy's rules, after swapping the last two axes of either if asked."""

    def max(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The largest. Ties share the gradient."""

    def maximum(self, y: Operand, name: str | None=None) -> Ragged:
        """The larger of each pair. NaN wins, and a tie shares the gradient."""

    def mean(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None, *, dtype: DTypeLike=None) -> Any:
        """The mean, after a cast to `dtype`. That of integers is an integer, rounded towards 0."""

    def median(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, mode: str='avg', name: str | None=None) -> Any:
        """The middle value: of two, their mean ("avg") or the lower ("min"). NaN propagates.

        "min" along an axis gives the positions too. It is the default with `input=` or `dim=`."""

    def min(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The smallest. Ties share the gradient."""

    def minimum(self, y: Operand, name: str | None=None) -> Ragged:
        """The smaller of each pair. NaN wins, and a tie shares the gradient."""

    def mm(self, mat2: Tensor | Ragged, name: str | None=None) -> Ragged:
        """`input @ mat2`."""

    def mod(self, y: Operand, name: str | None=None) -> Ragged:
        """`x % y`, with the sign of `y` as in Python."""

    def mode(self, axis: builtins.int=-1, keepdim: builtins.bool=False, name: str | None=None) -> tuple[Any, Any]:
        """The most frequent element along `axis`, or the least of several, and where it last is."""

    def moveaxis(self, source: Ints, destination: Ints, name: str | None=None) -> Ragged:
        """`x` with some axes moved, and the others in their old order."""

    def mul(self, y: Operand, name: str | None=None) -> Ragged:
        """`x * y`."""

    def multiply(self, y: Operand, name: str | None=None) -> Ragged:
        """`x * y`."""

    def mv(self, vec: Tensor | Ragged, name: str | None=None) -> Ragged:
        """A matrix times a vector."""

    def nan_to_num(self, nan: builtins.float=0.0, posinf: builtins.float | None=None, neginf: builtins.float | None=None, name: str | None=None) -> Ragged:
        """Replace NaN and the infinities, the latter by default with the dtype's extremes."""

    def nanmean(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """`mean` without the NaNs. Integers give floats."""

    def nanmedian(self, axis: Ints=None, keepdim: builtins.bool=False, mode: str='avg', name: str | None=None) -> Any:
        """`median` without the NaNs.

        "min" along an `axis` that is an int gives the positions too, with -1 where all is NaN."""

    def nanquantile(self, q: Operand, axis: Ints=None, keepdim: builtins.bool=False, interpolation: str='linear') -> Any:
        """`quantile` without the NaNs."""

    def nansum(self, axis: Ints=None, dtype: DTypeLike=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """`sum` without the NaNs."""

    def ndimension(self) -> builtins.int:
        """The number of axes."""

    def ne(self, y: Operand, name: str | None=None) -> Ragged:
        """`x != y`."""

    def neg(self, name: str | None=None) -> Ragged:
        """`-x`."""

    def norm(self, p: builtins.float | str | None=None, axis: Ints=None, keepdim: builtins.bool=False, out: Tensor | Ragged | None=None, dtype: DTypeLike=None, name: str | None=None) -> Any:
        """The `p`-norm, by default with `p = 2`, of the flattened tensor or along `axis`.

        Over exactly two axes it is a matrix norm: 2 is then the largest singular value, "nuc" their
        sum, and "fro" the root of the sum of squares."""

    def not_equal(self, y: Operand, name: str | None=None) -> Ragged:
        """`x != y`."""

    def permute(self, dims: Ints, *more: builtins.int) -> Ragged:
        """`input` with its axes in the order `dims`, given as a list or one by one."""

    def pow(self, y: Operand, name: str | None=None) -> Ragged:
        """`x ** y`."""

    def prod(self, axis: Ints=None, keepdim: builtins.bool=False, dtype: DTypeLike=None, out: Tensor | Ragged | None=None, name: str | None=None) -> Any:
        """The product, after a cast to `dtype`."""

    def quantile(self, q: Operand, axis: Ints=None, keepdim: builtins.bool=False, interpolation: str='linear', name: str | None=None) -> Any:
        """The value below which a share `q` of the elements lie. Several shares add a first axis.

        `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint". NaN propagates."""

    def rad2deg(self, name: str | None=None) -> Ragged:
        """Radians as degrees."""

    def real(self, name: str | None=None) -> Ragged:
        """The real part. Of a complex tensor it is a view."""

    def reciprocal(self, name: str | None=None) -> Ragged:
        """`1 / x`. Integers give floats."""

    def remainder(self, y: Operand, name: str | None=None) -> Ragged:
        """`x % y`, with the sign of `y` as in Python."""

    def repeat(self, repeat_times: Ints, name: str | builtins.int | None=None, *more: builtins.int) -> Ragged:
        """`x` laid side by side so many times along each of its last axes."""

    def repeat_interleave(self, repeats: builtins.int | Tensor | Ragged, axis: builtins.int | None=None, name: str | None=None, *, output_size: builtins.int | None=None) -> Ragged:
        """Each slice along `axis`, or each element, repeated: all alike, or each by its own count."""

    def reshape(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Ragged:
        """`x` in another shape. One size may be -1, and a 0 keeps the size of that axis."""

    def reverse(self, axis: Ints, name: str | None=None) -> Ragged:
        """`x` reversed along the given axes."""

    def roll(self, shifts: Ints, axis: Ints=None, name: str | None=None) -> Ragged:
        """`x` shifted along the given axes, or flattened; what leaves one end enters at the other."""

    def round(self, decimals: builtins.int=0, name: str | None=None) -> Ragged:
        """Round to `decimals` places. A half goes to the even neighbour."""

    def rsqrt(self, name: str | None=None) -> Ragged:
        """`1 / sqrt(x)`. Integers give floats."""

    def scale(self, scale: Operand=1.0, bias: builtins.float=0.0, bias_after_scale: builtins.bool=True, act: str | None=None, name: str | None=None) -> Ragged:
        """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`; then the activation."""

    def sigmoid(self, name: str | None=None) -> Ragged:
        """`1 / (1 + exp(-x))`. Integers give floats."""

    def sign(self, name: str | None=None) -> Ragged:
        """-1, 0 or 1, by the sign of `x`."""

    def signbit(self, name: str | None=None) -> Ragged:
        """Which elements are negative, -0.0 included."""

    def sin(self, name: str | None=None) -> Ragged:
        """The sine. Integers give floats."""

    def sinc(self, name: str | None=None) -> Ragged:
        """`sin(pi * x) / (pi * x)`, and 1 at 0."""

    def sinh(self, name: str | None=None) -> Ragged:
        """The hyperbolic sine. Integers give floats."""

    def sort(self, axis: builtins.int=-1, descending: builtins.bool=False, stable: builtins.bool=False, name: str | None=None) -> Ragged:
        """`x` sorted along `axis`. The sort is always stable."""

    def split(self, num_or_sections: Ints, axis: builtins.int=0, name: str | None=None) -> list[Ragged]:
        """`x` cut into so many equal parts, or into parts of these sizes, of which one may be -1."""

    def sqrt(self, name: str | None=None) -> Ragged:
        """The square root. Integers give floats."""

    def square(self, name: str | None=None) -> Ragged:
        """`x * x`."""

    def squeeze(self, axis: Ints=None, name: str | None=None) -> Ragged:
        """`x` without those of the given axes, by default all, that have size 1."""

    def stack(self, axis: builtins.int=0, name: str | None=None) -> Ragged:
        """The tensors, all of one shape, joined along a new axis."""

    def std(self, axis: Ints=None, unbiased: builtins.bool=True, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The standard deviation, with divisor `n - 1` if `unbiased` and `n` if not."""

    def sub(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Ragged:
        """`x - alpha * y`."""

    def subtract(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Ragged:
        """`x - alpha * y`."""

    def sum(self, axis: Ints=None, dtype: DTypeLike=None, keepdim: builtins.bool=False, name: str | None=None) -> Any:
        """The sum, after a cast to `dtype`. Booleans and integers give int64."""

    def swapaxes(self, perm: Ints, name: str | builtins.int | None=None) -> Ragged:
        """`x` with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""

    def take_along_axis(self, indices: Tensor | Ragged, axis: builtins.int, broadcast: builtins.bool=True) -> Ragged:
        """For each element of `indices`, the element of `arr` at that position along `axis`."""

    def tan(self, name: str | None=None) -> Ragged:
        """The tangent. Integers give floats."""

    def tanh(self, name: str | None=None) -> Ragged:
        """The hyperbolic tangent. Integers give floats."""

    def tensordot(self, y: Tensor | Ragged, axes: Any=2, name: str | None=None) -> Ragged:
        """Sums of products over the last `axes` axes of `x` and the first of `y`.

        `axes` may also list the axes of both, or be two lists. The longer list completes the other."""

    def tile(self, repeat_times: Ints, name: str | builtins.int | None=None, *more: builtins.int) -> Ragged:
        """`x` laid side by side so many times along each of its last axes."""

    def to(self, *args: Any, device: Place | str | None=None, dtype: DTypeLike=None, other: Tensor | Ragged | None=None, blocking: builtins.bool | None=None, non_blocking: builtins.bool=False, copy: builtins.bool=False) -> Ragged:
        """`x` in a dtype, or in that of another tensor. A device must be the one in use."""

    def topk(self, k: builtins.int, axis: builtins.int | None=None, largest: builtins.bool=True, sorted: builtins.bool=True, name: str | None=None) -> TopK:
        """The `k` largest or smallest along `axis`, by default the last, and where they are.

        They always come sorted."""

    def trace(self, offset: builtins.int=0, axis1: builtins.int=0, axis2: builtins.int=1, name: str | None=None) -> Ragged:
        """The sum of `diagonal`."""

    def transpose(self, perm: Ints, name: str | builtins.int | None=None) -> Ragged:
        """`x` with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""

    def trunc(self, name: str | None=None) -> Ragged:
        """Round towards 0."""

    def type_as(self, other: Tensor | Ragged) -> Ragged:
        """`x` in the dtype of `other`."""

    def unbind(self, axis: builtins.int=0) -> list[Ragged]:
        """The slices along `axis`, each without that axis."""

    def unflatten(self, axis: builtins.int, shape: Ints, name: str | None=None) -> Ragged:
        """`x` with `axis` split into axes of these sizes, of which one may be -1."""

    def unsqueeze(self, axis: Ints, name: str | None=None) -> Ragged:
        """`x` with new axes of size 1, inserted one after the other."""

    def unstack(self, axis: builtins.int=0, num: builtins.int | None=None) -> list[Ragged]:
        """Like `unbind`, but copies. `num`, if given, must be the number of slices."""

    def var(self, axis: Ints=None, unbiased: builtins.bool | None=None, keepdim: builtins.bool=False, name: str | None=None, *, correction: builtins.float=1) -> Any:
        """The variance, with divisor `n - correction`. `unbiased=False` means a correction of 0."""

    def view(self, shape_or_dtype: Any, name: str | builtins.int | None=None, *sizes: builtins.int) -> Ragged:
        """`reshape`; or with a dtype, the same bytes as that, which can resize the last axis."""

    def where(self, x: Operand=None, y: Operand=None, name: str | None=None) -> Any:
        """`x` where `condition` holds and `y` elsewhere. With neither, `nonzero` as a tuple."""

def as_ragged(caller: str, x: build.Rows | Ragged, lengths: build.Integers | None) -> Ragged:
    """One level of sequences, from a Ragged or from `[sequences, steps, ...]` and lengths."""

def _pad(rows: Tensor, offsets: Tensor, maxlen: Any, value: Any) -> Tensor:
    ...
