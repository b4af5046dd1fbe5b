# Written by `make api`. Do not edit.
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
from collections.abc import Iterator
from collections.abc import Sequence
from tracer.core.autograd.tape import Hook
from tracer.core.autograd.tape import HookHandle
from tracer.core.dtypes import DTypeLike
from tracer.tensor.arguments import Ints
from tracer.tensor.arguments import Operand
from tracer.tensor.device import Place
from tracer.tensor.sorting import TopK
from typing import Any
import builtins
import numpy as np
if TYPE_CHECKING:
    from tracer.core.autograd.gradients import Gradient
    from tracer.core.autograd.node import Edge
    from tracer.core.views import Memory, View
T = TypeVar('T', bound='Tensor')
R = TypeVar('R')
_new = object.__new__
_serials = itertools.count()
_get_view, _get_data = (operator.attrgetter('_view'), operator.attrgetter('_data'))

class Tensor:
    """An array with a gradient. Make one with `to_tensor`."""
    __slots__ = ('__dict__', '__weakref__', '_bounds', '_data', '_edge', '_grad', '_stop', '_type', '_view')
    __array_priority__ = 100
    __hash__ = object.__hash__
    _data: Any
    _type: TensorType
    _edge: Edge | None
    _stop: builtins.bool
    _grad: Gradient | None
    _bounds: Any
    _view: View | None
    _hooks: dict[builtins.int, Callable[[Tensor], Tensor | None]] | None = None
    _memory: Callable[[], Memory | None] | None = None
    _read_only: str | None = None
    _name: str | None = None
    _lengths: intervals.Range | None = None
    persistable = False
    block = None

    def __init__(self, value: Any) -> None:
        ...

    @property
    def shape(self) -> list[builtins.int]:
        ...

    @property
    def dtype(self) -> DType:
        ...

    @property
    def ndim(self) -> builtins.int:
        ...

    @property
    def size(self) -> builtins.int:
        """The number of elements. As in Paddle, `size()` is the shape and `size(1)` one of it."""

    @property
    def name(self) -> str:
        ...

    @name.setter
    def name(self, name: str) -> None:
        ...

    @property
    def stop_gradient(self) -> builtins.bool:
        """Whether gradients stop here. False for parameters and what is computed from them."""

    @stop_gradient.setter
    def stop_gradient(self, stop: builtins.bool) -> None:
        ...

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether `backward` stores this tensor's gradient rather than passing it on."""

    def numpy(self) -> np.ndarray:
        """A NumPy copy."""

    def item(self, *args: builtins.int) -> Any:
        """One element as a Python number: the only one, or the one at a flat or full index."""

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""

    def __bool__(self) -> builtins.bool:
        ...

    def __int__(self) -> builtins.int:
        ...

    def __float__(self) -> builtins.float:
        ...

    def __complex__(self) -> complex:
        ...

    def __index__(self) -> builtins.int:
        ...

    def __len__(self) -> builtins.int:
        ...

    def __array__(self, dtype: DType | None=None, copy: builtins.bool | None=None) -> np.ndarray:
        ...

    def __jax_array__(self) -> jax.Array:
        """The JAX array. It keeps its value whatever happens to the tensor.

        With JAX's x64 switch off, an int64 whose values fit comes as int32, which `jnp` expects.
        """

    def _array(self) -> jax.Array:
        """The JAX array in the tensor's own dtype, with no copy."""

    def __format__(self, spec: str) -> str:
        ...

    def __repr__(self) -> str:
        ...

    def __deepcopy__(self: T, memo: dict[builtins.int, Any]) -> T:
        ...

    def __copy__(self: T) -> T:
        ...

    def __reduce__(self) -> tuple[Any, ...]:
        ...

    def _refresh(self: T) -> T:
        """The tensor, up to date with its base if it is a view."""

    def _fetch(self) -> Any:
        """The numbers, as an array that an executable can take. It keeps its value for good."""

    def _peek(self) -> Any:
        """The numbers, for a caller that copies them at once. Host data stays on the host."""

    def _snapshot(self) -> Any:
        """Data for another tensor: it does not change when this one does."""

    def _become(self: T, result: Tensor) -> T:
        """Finish an in-place op: take the numbers and the tape edge of `result`, of its type."""

    def _take(self, result: Tensor) -> None:
        ...

    def _require_writable(self) -> None:
        ...

    def _require_no_leaf(self) -> None:
        ...

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""

    def __abs__(self) -> Tensor:
        ...

    def __add__(self, other: Any, /) -> Tensor:
        ...

    def __and__(self, other: Any, /) -> Tensor:
        ...

    def __dlpack__(self, **options: Any) -> Any:
        """The DLPack capsule of the JAX array, with no copy. The consumer must not write to it."""

    def __dlpack_device__(self) -> Any:
        ...

    def __eq__(self, other: Any, /) -> Any:
        ...

    def __floordiv__(self, other: Any, /) -> Tensor:
        ...

    def __ge__(self, other: Any, /) -> Tensor:
        ...

    def __getitem__(self, index: Any) -> Tensor:
        """`x[index]`: a view, unless the index has an array or a mask.

        The rules are NumPy's, but integers are taken before arrays: `x[0, :, ids]` is `x[0][:, ids]`."""

    def __gt__(self, other: Any, /) -> Tensor:
        ...

    def __invert__(self) -> Tensor:
        ...

    def __iter__(self) -> Iterator[Tensor]:
        """`iter(x)`."""

    def __le__(self, other: Any, /) -> Tensor:
        ...

    def __lshift__(self, other: Any, /) -> Tensor:
        ...

    def __lt__(self, other: Any, /) -> Tensor:
        ...

    def __matmul__(self, other: Any, /) -> Tensor:
        ...

    def __mod__(self, other: Any, /) -> Tensor:
        ...

    def __mul__(self, other: Any, /) -> Tensor:
        ...

    def __ne__(self, other: Any, /) -> Any:
        ...

    def __neg__(self) -> Tensor:
        ...

    def __or__(self, other: Any, /) -> Tensor:
        ...

    def __pos__(self) -> Tensor:
        ...

    def __pow__(self, other: Any, /) -> Tensor:
        ...

    def __radd__(self, other: Any, /) -> Tensor:
        ...

    def __rand__(self, other: Any, /) -> Tensor:
        ...

    def __rfloordiv__(self, other: Any, /) -> Tensor:
        ...

    def __rlshift__(self, other: Any, /) -> Tensor:
        ...

    def __rmatmul__(self, other: Any, /) -> Tensor:
        ...

    def __rmod__(self, other: Any, /) -> Tensor:
        ...

    def __rmul__(self, other: Any, /) -> Tensor:
        ...

    def __ror__(self, other: Any, /) -> Tensor:
        ...

    def __rpow__(self, other: Any, /) -> Tensor:
        ...

    def __rrshift__(self, other: Any, /) -> Tensor:
        ...

    def __rshift__(self, other: Any, /) -> Tensor:
        ...

    def __rsub__(self, other: Any, /) -> Tensor:
        ...

    def __rtruediv__(self, other: Any, /) -> Tensor:
        ...

    def __rxor__(self, other: Any, /) -> Tensor:
        ...

    def __setitem__(self, index: Any, value: Any) -> None:
        """`x[index] = value`, for the elements that `x[index]` gives."""

    def __sub__(self, other: Any, /) -> Tensor:
        ...

    def __truediv__(self, other: Any, /) -> Tensor:
        ...

    def __xor__(self, other: Any, /) -> Tensor:
        ...

    def abs(self, name: str | None=None) -> Tensor:
        """The absolute value. Its gradient at 0 is 0."""

    def abs_(self, name: str | None=None) -> Tensor:
        """`abs`, in place."""

    def acos(self, name: str | None=None) -> Tensor:
        """The inverse cosine. Integers give floats."""

    def acos_(self, name: str | None=None) -> Tensor:
        """`acos`, in place."""

    def acosh(self, name: str | None=None) -> Tensor:
        """The inverse hyperbolic cosine. Integers give floats."""

    def acosh_(self, name: str | None=None) -> Tensor:
        """`acosh`, in place."""

    def add(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`x + alpha * y`."""

    def add_(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`add`, in place."""

    def add_n(self, name: str | None=None) -> Tensor:
        """The sum of tensors of one shape."""

    def addmm(self, x: Tensor, y: Tensor, beta: builtins.float=1.0, alpha: builtins.float=1.0, name: str | None=None) -> Tensor:
        """`beta * input + alpha * (x @ y)`. A factor of 0 drops its term, even if that is NaN."""

    def addmm_(self, x: Tensor, y: Tensor, beta: builtins.float=1.0, alpha: builtins.float=1.0, name: str | None=None) -> Tensor:
        """`addmm`, in place."""

    def all(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """Whether every element is non-zero."""

    def allclose(self, y: Tensor, rtol: builtins.float=1e-05, atol: builtins.float=1e-08, equal_nan: builtins.bool=False, name: str | None=None) -> Tensor:
        """Whether `isclose` holds everywhere, as a 0-D tensor."""

    def amax(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The largest. Ties share the gradient."""

    def amin(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The smallest. Ties share the gradient."""

    def angle(self, name: str | None=None) -> Tensor:
        """The phase, in [-pi, pi]. Its gradient at 0 is 0."""

    def any(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """Whether some element is non-zero."""

    def argmax(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, dtype: DTypeLike='int64', name: str | None=None) -> Tensor:
        """The position of the first largest element; in the flattened tensor if `axis` is None."""

    def argmin(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, dtype: DTypeLike='int64', name: str | None=None) -> Tensor:
        """The position of the first smallest element; in the flattened tensor if `axis` is None."""

    def argsort(self, axis: builtins.int=-1, descending: builtins.bool=False, stable: builtins.bool=False, name: str | None=None) -> Tensor:
        """The positions that would sort `x` along `axis`. The sort is always stable."""

    def argwhere(self) -> Tensor:
        """The positions of the non-zero elements: `[count, input.ndim]`."""

    def as_complex(self, name: str | None=None) -> Tensor:
        """A view of a last axis of size 2 as the real and imaginary parts of complex numbers."""

    def as_real(self, name: str | None=None) -> Tensor:
        """A view of complex numbers with their two parts on a new last axis."""

    def asin(self, name: str | None=None) -> Tensor:
        """The inverse sine. Integers give floats."""

    def asin_(self, name: str | None=None) -> Tensor:
        """`asin`, in place."""

    def asinh(self, name: str | None=None) -> Tensor:
        """The inverse hyperbolic sine. Integers give floats."""

    def asinh_(self, name: str | None=None) -> Tensor:
        """`asinh`, in place."""

    def astype(self, dtype: DTypeLike) -> Tensor:
        """`x` in another dtype. A tensor that already has the dtype is returned as it is."""

    def atan(self, name: str | None=None) -> Tensor:
        """The inverse tangent. Integers give floats."""

    def atan2(self, y: Operand, name: str | None=None) -> Tensor:
        """The inverse tangent of `x / y`, in the right quadrant."""

    def atan_(self, name: str | None=None) -> Tensor:
        """`atan`, in place."""

    def atanh(self, name: str | None=None) -> Tensor:
        """The inverse hyperbolic tangent. Integers give floats."""

    def atanh_(self, name: str | None=None) -> Tensor:
        """`atanh`, in place."""

    def atleast_1d(*self, name: str | None=None) -> Any:
        """A tensor as it is, but a scalar as a vector. Several tensors give a list."""

    def atleast_2d(*self, name: str | None=None) -> Any:
        """A tensor as it is, but a scalar or a vector as a row. Several tensors give a list."""

    def atleast_3d(*self, name: str | None=None) -> Any:
        """A tensor with 3 axes or more: `[1, n, 1]` or `[m, n, 1]`. Several tensors give a list."""

    def backward(self, grad_tensor: Tensor | None=None, retain_graph: builtins.bool=False) -> None:
        """Add the gradient of `x` (of its sum, unless `grad_tensor` weights it) to every leaf's."""

    def baddbmm(self, x: Tensor, y: Tensor, beta: builtins.float=1.0, alpha: builtins.float=1.0, name: str | None=None) -> Tensor:
        """`beta * input + alpha * bmm(x, y)`. As in `addmm`, a factor of 0 drops its term."""

    def baddbmm_(self, x: Tensor, y: Tensor, beta: builtins.float=1.0, alpha: builtins.float=1.0, name: str | None=None) -> Tensor:
        """`baddbmm`, in place."""

    def bernoulli_(self, p: Operand=0.5, name: str | None=None) -> Tensor:
        """Fill with 1 with probability `p`, and otherwise with 0."""

    def bincount(self, weights: Tensor | None=None, minlength: builtins.int=0, name: str | None=None) -> Tensor:
        """How often each of 0, 1, 2... occurs in `x`, or its total weight. The size depends on `x`.

        A saved Program takes values below `minlength`, the size of `x` or 4,096, whichever is most."""

    def bitwise_and(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x & y`, on integers or booleans."""

    def bitwise_and_(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_and`, in place."""

    def bitwise_left_shift(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x << y`. To the left, an arithmetic shift and a logical one are the same."""

    def bitwise_left_shift_(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_left_shift`, in place."""

    def bitwise_not(self, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`~x`, on integers or booleans."""

    def bitwise_not_(self, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_not`, in place."""

    def bitwise_or(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x | y`, on integers or booleans."""

    def bitwise_or_(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_or`, in place."""

    def bitwise_right_shift(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x >> y`. Unless `is_arithmetic`, zeros come in from the left in place of the sign."""

    def bitwise_right_shift_(self, y: Operand, is_arithmetic: builtins.bool=True, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_right_shift`, in place."""

    def bitwise_xor(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x ^ y`, on integers or booleans."""

    def bitwise_xor_(self, y: Operand, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """`bitwise_xor`, in place."""

    def block_diag(self, name: str | None=None) -> Tensor:
        """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as one row."""

    def bmm(self, y: Tensor, name: str | None=None) -> Tensor:
        """`[batch, n, k] @ [batch, k, m]`, with no broadcasting."""

    def bool(self) -> Tensor:
        """`astype("bool")`."""

    def broadcast_tensors(self, name: str | None=None) -> list[Tensor]:
        """The tensors, each broadcast to their common shape."""

    def broadcast_to(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Tensor:
        """`x` broadcast to `shape`, in which -1 keeps the size of that axis.

        If that repeats elements, the result cannot be written to."""

    def bucketize(self, sorted_sequence: Tensor, out_int32: builtins.bool=False, right: builtins.bool=False, name: str | None=None) -> Tensor:
        """`searchsorted` of `x` in one vector of boundaries."""

    def cast(self, dtype: DTypeLike) -> Tensor:
        """`x` in another dtype. Floats become integers by rounding towards 0."""

    def cast_(self, dtype: DTypeLike) -> Tensor:
        """`cast`, in place."""

    def cdist(self, y: Tensor, p: builtins.float=2.0, compute_mode: str='use_mm_for_euclid_dist_if_necessary', name: str | None=None) -> Tensor:
        """The `p`-distance from each row of `x` to each row of `y`.

        Only "use_mm_for_euclid_dist" goes through a matrix product, which is faster and less exact."""

    def ceil(self, name: str | None=None) -> Tensor:
        """Round up."""

    def ceil_(self, name: str | None=None) -> Tensor:
        """`ceil`, in place."""

    def cholesky(self, upper: builtins.bool=False, name: str | None=None) -> Tensor:
        """The lower triangle `L` for which `L @ L.T = x`, or its transpose. It reads that triangle."""

    def cholesky_solve(self, y: Tensor, upper: builtins.bool=False, name: str | None=None) -> Tensor:
        """The `z` for which `a @ z = x`, where `y` is `cholesky(a, upper)`."""

    def chunk(self, chunks: builtins.int, axis: builtins.int=0, name: str | None=None) -> list[Tensor]:
        """`x` cut into `chunks` equal parts."""

    def clamp(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Tensor:
        """`x` kept within [min, max]. The gradient passes at the bounds too."""

    def clamp_(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Tensor:
        """`clip`, in place."""

    def clear_grad(self, set_to_zero: builtins.bool=True) -> None:
        """Make a gradient read as zeros, or as None. A tensor that never had one keeps None."""

    def clear_gradient(self, set_to_zero: builtins.bool=True) -> None:
        """Make a gradient read as zeros, or as None. A tensor that never had one keeps None."""

    def clip(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Tensor:
        """`x` kept within [min, max]. The gradient passes at the bounds too."""

    def clip_(self, min: Operand=None, max: Operand=None, name: str | None=None) -> Tensor:
        """`clip`, in place."""

    def clone(self, name: str | None=None) -> Tensor:
        """A copy through which gradients flow."""

    def concat(self, axis: builtins.int=0, name: str | None=None) -> Tensor:
        """The tensors joined along an axis that they have."""

    def cond(self, p: builtins.float | str | None=None, name: str | None=None) -> Tensor:
        """The condition number: the matrix norm `p`, by default 2, of `x` times that of its inverse."""

    def conj(self, name: str | None=None) -> Tensor:
        """`x` with its imaginary part negated."""

    def contiguous(self) -> Tensor:
        """`x` itself if it `is_contiguous`, and otherwise a copy."""

    def copy_(self, src: Tensor, blocking: builtins.bool=True) -> Tensor:
        """`set_value`, returning the tensor. No gradient flows to `src`."""

    def copysign(self, y: Operand, name: str | None=None) -> Tensor:
        """The magnitude of `x` with the sign of `y`."""

    def copysign_(self, y: Operand, name: str | None=None) -> Tensor:
        """`copysign`, in place."""

    def corrcoef(self, rowvar: builtins.bool=True, name: str | None=None) -> Tensor:
        """Pearson's correlation of the rows of `x`, or unless `rowvar` its columns."""

    def cos(self, name: str | None=None) -> Tensor:
        """The cosine. Integers give floats."""

    def cos_(self, name: str | None=None) -> Tensor:
        """`cos`, in place."""

    def cosh(self, name: str | None=None) -> Tensor:
        """The hyperbolic cosine. Integers give floats."""

    def cosh_(self, name: str | None=None) -> Tensor:
        """`cosh`, in place."""

    def count_nonzero(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """How many elements are not zero."""

    def cov(self, rowvar: builtins.bool=True, ddof: builtins.bool=True, fweights: Tensor | None=None, aweights: Tensor | None=None, name: str | None=None) -> Tensor:
        """The covariance of the rows of `x`, or unless `rowvar` its columns. `ddof` makes it unbiased.

        `fweights` says how often each observation was made, and `aweights` how much it counts."""

    def cpu(self) -> Tensor:
        """`x` itself, so that `x.cpu().numpy()` works on any device."""

    def cross(self, y: Tensor, axis: builtins.int | None=9, name: str | None=None) -> Tensor:
        """The cross product along `axis`. The default, 9, means the first axis of size 3."""

    def cuda(self, device_id: builtins.int | Place | None=None, blocking: builtins.bool=True) -> Tensor:
        """`x` itself, if that GPU is the device in use."""

    def cummax(self, axis: builtins.int | None=None, dtype: DTypeLike='int64', name: str | None=None) -> tuple[Tensor, Tensor]:
        """The largest so far along `axis`, or of the flattened tensor, and where it last was."""

    def cummin(self, axis: builtins.int | None=None, dtype: DTypeLike='int64', name: str | None=None) -> tuple[Tensor, Tensor]:
        """The smallest so far along `axis`, or of the flattened tensor, and where it last was."""

    def cumprod(self, dim: builtins.int | None=None, *, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """The running product along `dim`, or of the flattened tensor."""

    def cumprod_(self, dim: builtins.int | None=None, *, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """`cumprod`, in place."""

    def cumsum(self, axis: builtins.int | None=None, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """The running sum along `axis`, or of the flattened tensor."""

    def cumsum_(self, axis: builtins.int | None=None, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """`cumsum`, in place."""

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it gives `x` new memory, and leaves its views the old."""

    @data.setter
    def data(self, value: Any) -> None:
        ...

    def deg2rad(self, name: str | None=None) -> Tensor:
        """Degrees as radians."""

    def detach(self) -> Tensor:
        """A view of all of `x`, cut off from the tape."""

    def diag(self, offset: builtins.int=0, padding_value: builtins.float=0, name: str | None=None) -> Tensor:
        """The diagonal of a matrix, or a matrix with this vector as its diagonal."""

    def diag_embed(self, offset: builtins.int=0, dim1: builtins.int=-2, dim2: builtins.int=-1) -> Tensor:
        """Square matrices on the axes `dim1` and `dim2`, with the last axis of `input` as diagonal."""

    def diagflat(self, offset: builtins.int=0, name: str | None=None) -> Tensor:
        """A square matrix with the elements of `x` as its diagonal."""

    def diagonal(self, offset: builtins.int=0, axis1: builtins.int=0, axis2: builtins.int=1, name: str | None=None) -> Tensor:
        """A diagonal of two axes, as a new last axis in their place."""

    def diff(self, n: builtins.int=1, axis: builtins.int=-1, prepend: Tensor | None=None, append: Tensor | None=None, name: str | None=None) -> Tensor:
        """`x[i + 1] - x[i]` along `axis`, `n` times over, after `prepend` and `append` are added."""

    def digamma(self, name: str | None=None) -> Tensor:
        """The derivative of `lgamma`."""

    def digamma_(self, name: str | None=None) -> Tensor:
        """`digamma`, in place."""

    def dim(self) -> builtins.int:
        """The number of axes."""

    def dist(self, y: Tensor, p: builtins.float=2, name: str | None=None) -> Tensor:
        """The `p`-norm of all the elements of `x - y`."""

    def div(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Tensor:
        """`x / y`: a float, unless `rounding_mode` is "floor" or "trunc"."""

    def div_(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Tensor:
        """`divide`, in place."""

    def divide(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Tensor:
        """`x / y`: a float, unless `rounding_mode` is "floor" or "trunc"."""

    def divide_(self, y: Operand, name: str | None=None, *, rounding_mode: str | None=None) -> Tensor:
        """`divide`, in place."""

    def dot(self, y: Tensor, name: str | None=None) -> Tensor:
        """The inner product of two vectors, or of each pair of rows."""

    def eig(self, name: str | None=None) -> tuple[Tensor, ...]:
        """The eigenvalues, and the eigenvectors as columns of length 1. Both are complex."""

    def eigvals(self, name: str | None=None) -> Tensor:
        """The eigenvalues, as complex numbers."""

    def eigvalsh(self, UPLO: str='L', name: str | None=None) -> Tensor:
        """The rising eigenvalues of a symmetric matrix, from its triangle "L" or "U"."""

    def element_size(self) -> builtins.int:
        """The bytes that one stored element takes."""

    def eq(self, y: Operand, name: str | None=None) -> Tensor:
        """`x == y`."""

    def equal(self, y: Operand, name: str | None=None) -> Tensor:
        """`x == y`."""

    def equal_(self, y: Operand, name: str | None=None) -> Tensor:
        """`equal`, in place."""

    def equal_all(self, y: Tensor, name: str | None=None) -> Tensor:
        """Whether the shapes and all elements are equal, as a 0-D tensor."""

    def erf(self, name: str | None=None) -> Tensor:
        """The error function. Integers give floats."""

    def erf_(self, name: str | None=None) -> Tensor:
        """`erf`, in place."""

    def erfinv(self, name: str | None=None) -> Tensor:
        """The inverse of the error function. Integers give floats."""

    def erfinv_(self, name: str | None=None) -> Tensor:
        """`erfinv`, in place."""

    def exp(self, name: str | None=None) -> Tensor:
        """`e ** x`. Integers give floats."""

    def exp_(self, name: str | None=None) -> Tensor:
        """`exp`, in place."""

    def expand(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Tensor:
        """`x` broadcast to `shape`, in which -1 keeps the size of that axis.

        If that repeats elements, the result cannot be written to."""

    def expand_as(self, y: Tensor, name: str | None=None) -> Tensor:
        """`x` broadcast to the shape of `y`."""

    def expm1(self, name: str | None=None) -> Tensor:
        """`exp(x) - 1`, accurate near 0. Integers give floats."""

    def expm1_(self, name: str | None=None) -> Tensor:
        """`expm1`, in place."""

    def fill_(self, value: Operand) -> Tensor:
        """Set every element to `value`."""

    def fill_diagonal_(self, value: Operand, offset: builtins.int=0, wrap: builtins.bool=False, name: str | None=None) -> Tensor:
        """Set a diagonal to `value`. With `wrap` it starts again below each square of a tall matrix."""

    def flatten(self, start_axis: builtins.int=0, stop_axis: builtins.int=-1, name: str | None=None) -> Tensor:
        """`x` with the axes from `start_axis` to `stop_axis`, both included, merged into one."""

    def flatten_(self, start_axis: builtins.int=0, stop_axis: builtins.int=-1, name: str | None=None) -> Tensor:
        """`flatten`, in place."""

    def flip(self, axis: Ints, name: str | None=None) -> Tensor:
        """`x` reversed along the given axes."""

    def float(self) -> Tensor:
        """`astype("float32")`."""

    def floor(self, name: str | None=None) -> Tensor:
        """Round down."""

    def floor_(self, name: str | None=None) -> Tensor:
        """`floor`, in place."""

    def floor_divide(self, y: Operand, name: str | None=None) -> Tensor:
        """`x // y`, rounded down as in Python. It has no gradient."""

    def floor_divide_(self, y: Operand, name: str | None=None) -> Tensor:
        """`floor_divide`, in place."""

    def floor_mod(self, y: Operand, name: str | None=None) -> Tensor:
        """`x % y`, with the sign of `y` as in Python."""

    def floor_mod_(self, y: Operand, name: str | None=None) -> Tensor:
        """`remainder`, in place."""

    def fmax(self, y: Operand, name: str | None=None) -> Tensor:
        """`maximum`, but NaN loses."""

    def fmin(self, y: Operand, name: str | None=None) -> Tensor:
        """`minimum`, but NaN loses."""

    def frac(self, name: str | None=None) -> Tensor:
        """`x - trunc(x)`."""

    def frac_(self, name: str | None=None) -> Tensor:
        """`frac`, in place."""

    def gather(self, index: Any, axis: Any=None, name: str | None=None, out: Tensor | None=None, *, dim: builtins.int | None=None) -> Tensor:
        """The slices at `index` along `axis`, by default 0.

        `gather(x, dim, index)` and `gather(x, dim=..., index=...)` pick single elements instead, as
        `take_along_axis` does without broadcasting."""

    def gather_nd(self, index: Tensor, name: str | None=None) -> Tensor:
        """`x[i, j, ...]` for each position `(i, j, ...)` along the last axis of `index`."""

    def gcd(self, y: Operand, name: str | None=None) -> Tensor:
        """The greatest common divisor of integers."""

    def gcd_(self, y: Operand, name: str | None=None) -> Tensor:
        """`gcd`, in place."""

    def ge(self, y: Operand, name: str | None=None) -> Tensor:
        """`x >= y`."""

    def get_device(self) -> Any:
        """Where tensors live: "cpu", "gpu:0" or "tpu:0". Given a tensor: the number, or -1."""

    @property
    def grad(self) -> Tensor | None:
        """What `tensor.grad` gives. It is stored from then on, so that a write to it counts."""

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        """What `tensor.grad = gradient` does. A sparse gradient stays sparse."""

    def gradient(self) -> np.ndarray | None:
        """`x.grad` as a NumPy array, or None."""

    def greater_equal(self, y: Operand, name: str | None=None) -> Tensor:
        """`x >= y`."""

    def greater_equal_(self, y: Operand, name: str | None=None) -> Tensor:
        """`greater_equal`, in place."""

    def greater_than(self, y: Operand, name: str | None=None) -> Tensor:
        """`x > y`."""

    def greater_than_(self, y: Operand, name: str | None=None) -> Tensor:
        """`greater_than`, in place."""

    def gt(self, y: Operand, name: str | None=None) -> Tensor:
        """`x > y`."""

    def half(self) -> Tensor:
        """`astype("float16")`."""

    def heaviside(self, y: Operand, name: str | None=None) -> Tensor:
        """1 where `x` is positive, `y` where it is 0, and 0 elsewhere."""

    def histogram(self, bins: builtins.int=100, min: builtins.float=0.0, max: builtins.float=0.0, weight: Tensor | None=None, density: builtins.bool=False, name: str | None=None) -> Tensor:
        """The count, or total `weight`, in each of `bins` equal parts of [min, max].

        If `min` equals `max`, the range is that of the values. `density` makes the area 1."""

    def hypot(self, y: Operand, name: str | None=None) -> Tensor:
        """`sqrt(x ** 2 + y ** 2)`, with no overflow."""

    def hypot_(self, y: Operand, name: str | None=None) -> Tensor:
        """`hypot`, in place."""

    def i0(self, name: str | None=None) -> Tensor:
        """The modified Bessel function of the first kind and order 0."""

    def i0_(self, name: str | None=None) -> Tensor:
        """`i0`, in place."""

    def imag(self, name: str | None=None) -> Tensor:
        """The imaginary part. Of a complex tensor it is a view."""

    def increment(self, value: builtins.float=1.0, name: str | None=None) -> Tensor:
        """Add `value`, in place, to a tensor of one element."""

    def index_add(self, index: Any, axis: Any, value: Tensor, alpha: builtins.float=1, name: str | None=None) -> Tensor:
        """`x` with `alpha * value` added to the slices at `index` along `axis`."""

    def index_add_(self, index: Any, axis: Any, value: Tensor, alpha: builtins.float=1, name: str | None=None) -> Tensor:
        """`index_add`, in place."""

    def index_fill(self, index: Tensor, axis: builtins.int, value: Operand, name: str | None=None) -> Tensor:
        """`x` with `value` all over the slices at `index` along `axis`."""

    def index_fill_(self, index: Tensor, axis: builtins.int, value: Operand, name: str | None=None) -> Tensor:
        """`index_fill`, in place."""

    def index_put(self, indices: Sequence[Tensor], value: Tensor, accumulate: builtins.bool=False, name: str | None=None) -> Tensor:
        """`x` after `x[indices] = value`. With `accumulate`, every value is added to its place."""

    def index_put_(self, indices: Sequence[Tensor], value: Tensor, accumulate: builtins.bool=False, name: str | None=None) -> Tensor:
        """`index_put`, in place."""

    def index_sample(self, index: Tensor) -> Tensor:
        """`x[i, index[i, j]]` for every `i` and `j`."""

    def index_select(self, index: Tensor, axis: builtins.int=0, name: str | None=None) -> Tensor:
        """The slices at the positions in the vector `index` along `axis`."""

    def inner(self, y: Tensor, name: str | None=None) -> Tensor:
        """The dot product of each vector on the last axis of `x` with each of `y`. A number scales."""

    def int(self) -> Tensor:
        """`astype("int32")`."""

    def inverse(self, name: str | None=None) -> Tensor:
        """The inverse of each matrix. A singular one raises ValueError."""

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is complex."""

    def is_contiguous(self) -> builtins.bool:
        """False for a view that skips or reorders elements. It has no bearing on speed."""

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a float."""

    def is_integer(self) -> builtins.bool:
        """Whether the dtype is an integer. bool is not."""

    def is_tensor(self) -> builtins.bool:
        """Whether `x` is a Tensor."""

    def isclose(self, y: Tensor, rtol: builtins.float=1e-05, atol: builtins.float=1e-08, equal_nan: builtins.bool=False, name: str | None=None) -> Tensor:
        """Where `abs(x - y) <= atol + rtol * abs(y)`."""

    def isfinite(self, name: str | None=None) -> Tensor:
        """Which elements are neither NaN nor infinite."""

    def isin(self, test_x: Tensor, assume_unique: builtins.bool=False, invert: builtins.bool=False, name: str | None=None) -> Tensor:
        """Which elements occur in `test_x`, or with `invert` do not. Repeats never matter."""

    def isinf(self, name: str | None=None) -> Tensor:
        """Which elements are infinite."""

    def isnan(self, name: str | None=None) -> Tensor:
        """Which elements are NaN."""

    def isneginf(self, name: str | None=None) -> Tensor:
        """Which elements are `-inf`."""

    def isposinf(self, name: str | None=None) -> Tensor:
        """Which elements are `inf`."""

    def istft(self, n_fft: builtins.int, hop_length: builtins.int | None=None, win_length: builtins.int | None=None, window: Tensor | None=None, center: builtins.bool=True, normalized: builtins.bool=False, onesided: builtins.bool=True, length: builtins.int | None=None, return_complex: builtins.bool=False, name: str | None=None) -> Tensor:
        """The signal whose `stft`, with the same arguments, is nearest to `x`.

        `length` cuts it, or extends it with zeros. The windows must cover every sample."""

    def kron(self, y: Tensor, name: str | None=None) -> Tensor:
        """The Kronecker product: a copy of `y` times each element of `x`."""

    def kthvalue(self, k: builtins.int, axis: builtins.int | None=None, keepdim: builtins.bool=False, name: str | None=None) -> tuple[Tensor, Tensor]:
        """The `k`-th smallest along `axis`, by default the last, and where it is. `k` counts from 1."""

    def lcm(self, y: Operand, name: str | None=None) -> Tensor:
        """The least common multiple of integers."""

    def lcm_(self, y: Operand, name: str | None=None) -> Tensor:
        """`lcm`, in place."""

    def le(self, y: Operand, name: str | None=None) -> Tensor:
        """`x <= y`."""

    def lerp(self, y: Tensor, weight: Operand, name: str | None=None) -> Tensor:
        """`x + weight * (y - x)`."""

    def lerp_(self, y: Tensor, weight: Operand, name: str | None=None) -> Tensor:
        """`lerp`, in place."""

    def less_equal(self, y: Operand, name: str | None=None) -> Tensor:
        """`x <= y`."""

    def less_equal_(self, y: Operand, name: str | None=None) -> Tensor:
        """`less_equal`, in place."""

    def less_than(self, y: Operand, name: str | None=None) -> Tensor:
        """`x < y`."""

    def less_than_(self, y: Operand, name: str | None=None) -> Tensor:
        """`less_than`, in place."""

    def lgamma(self, name: str | None=None) -> Tensor:
        """The logarithm of the gamma function's magnitude. Integers give floats."""

    def lgamma_(self, name: str | None=None) -> Tensor:
        """`lgamma`, in place."""

    def log(self, name: str | None=None) -> Tensor:
        """The natural logarithm. Integers give floats."""

    def log10(self, name: str | None=None) -> Tensor:
        """The logarithm to base 10. Integers give floats."""

    def log10_(self, name: str | None=None) -> Tensor:
        """`log10`, in place."""

    def log1p(self, name: str | None=None) -> Tensor:
        """`log(1 + x)`, accurate near 0. Integers give floats."""

    def log1p_(self, name: str | None=None) -> Tensor:
        """`log1p`, in place."""

    def log2(self, name: str | None=None) -> Tensor:
        """The logarithm to base 2. Integers give floats."""

    def log2_(self, name: str | None=None) -> Tensor:
        """`log2`, in place."""

    def log_(self, name: str | None=None) -> Tensor:
        """`log`, in place."""

    def logaddexp(self, y: Operand, name: str | None=None) -> Tensor:
        """`log(exp(x) + exp(y))`, with no overflow."""

    def logcumsumexp(self, axis: builtins.int | None=None, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """`log(cumsum(exp(x)))`, with no overflow."""

    def logical_and(self, y: Operand, name: str | None=None) -> Tensor:
        """Where both are non-zero."""

    def logical_and_(self, y: Operand, name: str | None=None) -> Tensor:
        """`logical_and`, in place."""

    def logical_not(self, name: str | None=None) -> Tensor:
        """Where `x` is zero."""

    def logical_not_(self, name: str | None=None) -> Tensor:
        """`logical_not`, in place."""

    def logical_or(self, y: Operand, name: str | None=None) -> Tensor:
        """Where either is non-zero."""

    def logical_or_(self, y: Operand, name: str | None=None) -> Tensor:
        """`logical_or`, in place."""

    def logical_xor(self, y: Operand, name: str | None=None) -> Tensor:
        """Where exactly one is non-zero."""

    def logical_xor_(self, y: Operand, name: str | None=None) -> Tensor:
        """`logical_xor`, in place."""

    def logit(self, eps: builtins.float | None=None, name: str | None=None) -> Tensor:
        """`log(x / (1 - x))`, after clipping `x` to [eps, 1 - eps]."""

    def logit_(self, eps: builtins.float | None=None, name: str | None=None) -> Tensor:
        """`logit`, in place."""

    def logsumexp(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """`log(sum(exp(x)))`, with no overflow."""

    def long(self) -> Tensor:
        """`astype("int64")`."""

    def lstsq(self, y: Tensor, rcond: builtins.float | None=None, driver: str | None=None, name: str | None=None) -> tuple[Any, ...]:
        """The shortest `z` that brings `x @ z` nearest to `y`, residuals, rank and singular values.

        Singular values up to `rcond` times the largest count as 0. `driver` says which results are
        empty: with the default, "gelsy", the residuals and singular values; with "gels" the rank and
        singular values; with "gelsd" and "gelss" none. Only a tall `x` has residuals."""

    def lt(self, y: Operand, name: str | None=None) -> Tensor:
        """`x < y`."""

    def lu(self, pivot: builtins.bool=True, get_infos: builtins.bool=False, name: str | None=None) -> tuple[Tensor, ...]:
        """The factors L and U in one matrix, and the row that each row was swapped with, from 1.

        `get_infos` adds where the first 0 on the diagonal of U is, also from 1, or 0 if there is none."""

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""

    def masked_fill(self, mask: Tensor, value: Operand, name: str | None=None) -> Tensor:
        """`x` with `value` where `mask` holds."""

    def masked_fill_(self, mask: Tensor, value: Operand, name: str | None=None) -> Tensor:
        """`masked_fill`, in place."""

    def masked_scatter(self, mask: Tensor, value: Tensor, name: str | None=None) -> Tensor:
        """`x` with the elements of `value`, in order, where `mask` holds."""

    def masked_scatter_(self, mask: Tensor, value: Tensor, name: str | None=None) -> Tensor:
        """`masked_scatter`, in place."""

    def masked_select(self, mask: Tensor, name: str | None=None) -> Tensor:
        """The elements where `mask` holds, as a vector. Its size depends on the values."""

    def matmul(self, y: Tensor, transpose_x: builtins.bool=False, transpose_y: builtins.bool=False, name: str | None=None) -> Tensor:
        """`x @ y`, by NumPy's rules, after swapping the last two axes of either if asked."""

    def matrix_power(self, n: builtins.int, name: str | None=None) -> Tensor:
        """Each square matrix multiplied by itself `n` times, or its inverse `-n` times."""

    def max(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The largest. Ties share the gradient."""

    def maximum(self, y: Operand, name: str | None=None) -> Tensor:
        """The larger of each pair. NaN wins, and a tie shares the gradient."""

    def mean(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None, *, dtype: DTypeLike=None) -> Tensor:
        """The mean, after a cast to `dtype`. That of integers is an integer, rounded towards 0."""

    def median(self, axis: builtins.int | None=None, keepdim: builtins.bool=False, mode: str='avg', name: str | None=None) -> Any:
        """The middle value: of two, their mean ("avg") or the lower ("min"). NaN propagates.

        "min" along an axis gives the positions too. It is the default with `input=` or `dim=`."""

    def min(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The smallest. Ties share the gradient."""

    def minimum(self, y: Operand, name: str | None=None) -> Tensor:
        """The smaller of each pair. NaN wins, and a tie shares the gradient."""

    def mm(self, mat2: Tensor, name: str | None=None) -> Tensor:
        """`input @ mat2`."""

    def mod(self, y: Operand, name: str | None=None) -> Tensor:
        """`x % y`, with the sign of `y` as in Python."""

    def mod_(self, y: Operand, name: str | None=None) -> Tensor:
        """`remainder`, in place."""

    def mode(self, axis: builtins.int=-1, keepdim: builtins.bool=False, name: str | None=None) -> tuple[Tensor, Tensor]:
        """The most frequent element along `axis`, or the least of several, and where it last is."""

    def moveaxis(self, source: Ints, destination: Ints, name: str | None=None) -> Tensor:
        """`x` with some axes moved, and the others in their old order."""

    def mul(self, y: Operand, name: str | None=None) -> Tensor:
        """`x * y`."""

    def mul_(self, y: Operand, name: str | None=None) -> Tensor:
        """`multiply`, in place."""

    def multi_dot(self, name: str | None=None) -> Tensor:
        """The product of matrices, in the cheapest order. The first and the last may be vectors."""

    def multinomial(self, num_samples: builtins.int=1, replacement: builtins.bool=False, name: str | None=None) -> Tensor:
        """Class numbers drawn in proportion to the weights in `x`, or in each of its rows."""

    def multiply(self, y: Operand, name: str | None=None) -> Tensor:
        """`x * y`."""

    def multiply_(self, y: Operand, name: str | None=None) -> Tensor:
        """`multiply`, in place."""

    def mv(self, vec: Tensor, name: str | None=None) -> Tensor:
        """A matrix times a vector."""

    def nan_to_num(self, nan: builtins.float=0.0, posinf: builtins.float | None=None, neginf: builtins.float | None=None, name: str | None=None) -> Tensor:
        """Replace NaN and the infinities, the latter by default with the dtype's extremes."""

    def nan_to_num_(self, nan: builtins.float=0.0, posinf: builtins.float | None=None, neginf: builtins.float | None=None, name: str | None=None) -> Tensor:
        """`nan_to_num`, in place."""

    def nanmean(self, axis: Ints=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """`mean` without the NaNs. Integers give floats."""

    def nanmedian(self, axis: Ints=None, keepdim: builtins.bool=False, mode: str='avg', name: str | None=None) -> Any:
        """`median` without the NaNs.

        "min" along an `axis` that is an int gives the positions too, with -1 where all is NaN."""

    def nanquantile(self, q: Operand, axis: Ints=None, keepdim: builtins.bool=False, interpolation: str='linear') -> Tensor:
        """`quantile` without the NaNs."""

    def nansum(self, axis: Ints=None, dtype: DTypeLike=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """`sum` without the NaNs."""

    def narrow(self, dim: builtins.int, start: builtins.int | Tensor, length: builtins.int) -> Tensor:
        """A view of `length` slices along `dim`. A negative `start` counts from the end."""

    def ndimension(self) -> builtins.int:
        """The number of axes."""

    def ne(self, y: Operand, name: str | None=None) -> Tensor:
        """`x != y`."""

    def neg(self, name: str | None=None) -> Tensor:
        """`-x`."""

    def neg_(self, name: str | None=None) -> Tensor:
        """`neg`, in place."""

    def new_full(self, shape: Ints, fill_value: Operand, dtype: DTypeLike=None) -> Tensor:
        """`full`, by default in the dtype of `x`."""

    def new_ones(self, shape: Ints, *sizes: builtins.int, dtype: DTypeLike=None) -> Tensor:
        """`new_full` with the value 1."""

    def new_zeros(self, shape: Ints, *sizes: builtins.int, dtype: DTypeLike=None) -> Tensor:
        """`new_full` with the value 0."""

    def nonzero(self, as_tuple: builtins.bool=False) -> Any:
        """The positions of the non-zero elements: `[count, x.ndim]`, or one vector for each axis."""

    def norm(self, p: builtins.float | str | None=None, axis: Ints=None, keepdim: builtins.bool=False, out: Tensor | None=None, dtype: DTypeLike=None, name: str | None=None) -> Tensor:
        """The `p`-norm, by default with `p = 2`, of the flattened tensor or along `axis`.

        Over exactly two axes it is a matrix norm: 2 is then the largest singular value, "nuc" their
        sum, and "fro" the root of the sum of squares."""

    def normal_(self, mean: builtins.float=0.0, std: builtins.float=1.0, name: str | None=None) -> Tensor:
        """Fill with normal draws."""

    def not_equal(self, y: Operand, name: str | None=None) -> Tensor:
        """`x != y`."""

    def not_equal_(self, y: Operand, name: str | None=None) -> Tensor:
        """`not_equal`, in place."""

    def numel(self, name: str | None=None) -> Tensor:
        """The number of elements as a 0-D tensor. `x.size` is the Python number."""

    def outer(self, y: Tensor, name: str | None=None) -> Tensor:
        """The outer product of the flattened tensors."""

    def permute(self, dims: Ints, *more: builtins.int) -> Tensor:
        """`input` with its axes in the order `dims`, given as a list or one by one."""

    def pinv(self, rcond: builtins.float=1e-15, hermitian: builtins.bool=False, name: str | None=None) -> Tensor:
        """The pseudo-inverse. Singular values up to `rcond` times the largest count as 0.

        In float32, rounding alone exceeds the default, which then means 1e-6."""

    @property
    def place(self) -> Place:
        """The device that the tensor lives on."""

    def polar(self, angle: Tensor, name: str | None=None) -> Tensor:
        """The complex numbers with these magnitudes and phases."""

    def pow(self, y: Operand, name: str | None=None) -> Tensor:
        """`x ** y`."""

    def pow_(self, y: Operand, name: str | None=None) -> Tensor:
        """`pow`, in place."""

    def prod(self, axis: Ints=None, keepdim: builtins.bool=False, dtype: DTypeLike=None, out: Tensor | None=None, name: str | None=None) -> Tensor:
        """The product, after a cast to `dtype`."""

    def put_along_axis(self, indices: Tensor, values: Operand, axis: builtins.int, reduce: str='assign', include_self: builtins.bool=True, broadcast: builtins.bool=True) -> Tensor:
        """`arr` with `values` at the places that `take_along_axis` would read.

        `reduce` is "assign", "add", "mul", "mean", "amax" or "amin". It takes in the element that
        was there if `include_self`."""

    def put_along_axis_(self, indices: Tensor, values: Operand, axis: builtins.int, reduce: str='assign', include_self: builtins.bool=True, broadcast: builtins.bool=True) -> Tensor:
        """`put_along_axis`, in place."""

    def qr(self, mode: str='reduced', name: str | None=None) -> Any:
        """`(Q, R)`, orthonormal and upper triangular. "complete" makes Q square; "r" gives only R."""

    def quantile(self, q: Operand, axis: Ints=None, keepdim: builtins.bool=False, interpolation: str='linear', name: str | None=None) -> Tensor:
        """The value below which a share `q` of the elements lie. Several shares add a first axis.

        `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint". NaN propagates."""

    def rad2deg(self, name: str | None=None) -> Tensor:
        """Radians as degrees."""

    def rank(self) -> Tensor:
        """The number of axes as a 0-D tensor. `x.ndim` is the Python number."""

    def real(self, name: str | None=None) -> Tensor:
        """The real part. Of a complex tensor it is a view."""

    def reciprocal(self, name: str | None=None) -> Tensor:
        """`1 / x`. Integers give floats."""

    def reciprocal_(self, name: str | None=None) -> Tensor:
        """`reciprocal`, in place."""

    def register_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(gradient)` in each backward pass; a Tensor that it returns replaces it."""

    def remainder(self, y: Operand, name: str | None=None) -> Tensor:
        """`x % y`, with the sign of `y` as in Python."""

    def remainder_(self, y: Operand, name: str | None=None) -> Tensor:
        """`remainder`, in place."""

    def repeat(self, repeat_times: Ints, name: str | builtins.int | None=None, *more: builtins.int) -> Tensor:
        """`x` laid side by side so many times along each of its last axes."""

    def repeat_interleave(self, repeats: builtins.int | Tensor, axis: builtins.int | None=None, name: str | None=None, *, output_size: builtins.int | None=None) -> Tensor:
        """Each slice along `axis`, or each element, repeated: all alike, or each by its own count."""

    @property
    def requires_grad(self) -> builtins.bool:
        """The opposite of `stop_gradient`."""

    @requires_grad.setter
    def requires_grad(self, required: builtins.bool) -> None:
        ...

    def requires_grad_(self, requires_grad: builtins.bool=True) -> Tensor:
        """Set `stop_gradient` to the opposite of `requires_grad`."""

    def reshape(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Tensor:
        """`x` in another shape. One size may be -1, and a 0 keeps the size of that axis."""

    def reshape_(self, shape: Ints, name: str | builtins.int | None=None, *sizes: builtins.int) -> Tensor:
        """`reshape`, in place."""

    def retain_grads(self) -> None:
        """Have `backward` store this tensor's gradient even though it is not a leaf."""

    def reverse(self, axis: Ints, name: str | None=None) -> Tensor:
        """`x` reversed along the given axes."""

    def roll(self, shifts: Ints, axis: Ints=None, name: str | None=None) -> Tensor:
        """`x` shifted along the given axes, or flattened; what leaves one end enters at the other."""

    def rot90(self, k: builtins.int=1, axes: Ints=(0, 1), name: str | None=None) -> Tensor:
        """`x` after `k` quarter turns from the first of two `axes` towards the second."""

    def round(self, decimals: builtins.int=0, name: str | None=None) -> Tensor:
        """Round to `decimals` places. A half goes to the even neighbour."""

    def round_(self, decimals: builtins.int=0, name: str | None=None) -> Tensor:
        """`round`, in place."""

    def rsqrt(self, name: str | None=None) -> Tensor:
        """`1 / sqrt(x)`. Integers give floats."""

    def rsqrt_(self, name: str | None=None) -> Tensor:
        """`rsqrt`, in place."""

    def scale(self, scale: Operand=1.0, bias: builtins.float=0.0, bias_after_scale: builtins.bool=True, act: str | None=None, name: str | None=None) -> Tensor:
        """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`; then the activation."""

    def scale_(self, scale: Operand=1.0, bias: builtins.float=0.0, bias_after_scale: builtins.bool=True, act: str | None=None, name: str | None=None) -> Tensor:
        """`scale`, in place."""

    def scatter(self, index: Any, updates: Any, overwrite: Any=True, name: str | None=None, out: Tensor | None=None) -> Tensor:
        """`x` with the rows at `index` replaced by `updates`.

        A row that is named twice gets the last update, or their sum if `overwrite` is False.
        `scatter(x, dim, index, src, reduce)` writes single elements instead, as `put_along_axis` does."""

    def scatter_(self, index: Any, updates: Any, overwrite: Any=True, name: str | None=None, out: Tensor | None=None) -> Tensor:
        """`scatter`, in place."""

    def scatter_nd(self, updates: Tensor, shape: Ints, name: str | None=None) -> Tensor:
        """`scatter_nd_add` into zeros of this shape."""

    def scatter_nd_add(self, index: Tensor, updates: Tensor, name: str | None=None) -> Tensor:
        """`x` with `updates` added at the positions that `gather_nd` would read."""

    def select_scatter(self, values: Tensor, axis: builtins.int, index: builtins.int, name: str | None=None) -> Tensor:
        """A copy of `x` with `values` as its slice at `index` along `axis`."""

    def set_value(self, value: Any) -> None:
        """Replace the numbers by others of the same shape. The tape does not see it."""

    def sigmoid(self, name: str | None=None) -> Tensor:
        """`1 / (1 + exp(-x))`. Integers give floats."""

    def sigmoid_(self, name: str | None=None) -> Tensor:
        """`sigmoid`, in place."""

    def sign(self, name: str | None=None) -> Tensor:
        """-1, 0 or 1, by the sign of `x`."""

    def signbit(self, name: str | None=None) -> Tensor:
        """Which elements are negative, -0.0 included."""

    def sin(self, name: str | None=None) -> Tensor:
        """The sine. Integers give floats."""

    def sin_(self, name: str | None=None) -> Tensor:
        """`sin`, in place."""

    def sinc(self, name: str | None=None) -> Tensor:
        """`sin(pi * x) / (pi * x)`, and 1 at 0."""

    def sinc_(self, name: str | None=None) -> Tensor:
        """`sinc`, in place."""

    def sinh(self, name: str | None=None) -> Tensor:
        """The hyperbolic sine. Integers give floats."""

    def sinh_(self, name: str | None=None) -> Tensor:
        """`sinh`, in place."""

    def slice(self, axes: Ints, starts: Ints, ends: Ints) -> Tensor:
        """`input[start:end]` along each of `axes`."""

    def slice_scatter(self, value: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: str | None=None) -> Tensor:
        """A copy of `x` with `value` in place of `x[start:end:stride]` along each of `axes`."""

    def slogdet(self, name: str | None=None) -> Tensor:
        """The sign of each determinant and the logarithm of its magnitude, stacked on a first axis."""

    def solve(self, y: Tensor, left: builtins.bool=True, name: str | None=None) -> Tensor:
        """The `z` for which `x @ z = y`, or `z @ x = y` unless `left`. `y` may hold vectors."""

    def sort(self, axis: builtins.int=-1, descending: builtins.bool=False, stable: builtins.bool=False, name: str | None=None) -> Tensor:
        """`x` sorted along `axis`. The sort is always stable."""

    def split(self, num_or_sections: Ints, axis: builtins.int=0, name: str | None=None) -> list[Tensor]:
        """`x` cut into so many equal parts, or into parts of these sizes, of which one may be -1."""

    def sqrt(self, name: str | None=None) -> Tensor:
        """The square root. Integers give floats."""

    def sqrt_(self, name: str | None=None) -> Tensor:
        """`sqrt`, in place."""

    def square(self, name: str | None=None) -> Tensor:
        """`x * x`."""

    def square_(self, name: str | None=None) -> Tensor:
        """`square`, in place."""

    def squeeze(self, axis: Ints=None, name: str | None=None) -> Tensor:
        """`x` without those of the given axes, by default all, that have size 1."""

    def squeeze_(self, axis: Ints=None, name: str | None=None) -> Tensor:
        """`squeeze`, in place."""

    def stack(self, axis: builtins.int=0, name: str | None=None) -> Tensor:
        """The tensors, all of one shape, joined along a new axis."""

    def std(self, axis: Ints=None, unbiased: builtins.bool=True, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The standard deviation, with divisor `n - 1` if `unbiased` and `n` if not."""

    def stft(self, n_fft: builtins.int, hop_length: builtins.int | None=None, win_length: builtins.int | None=None, window: Tensor | None=None, center: builtins.bool=True, pad_mode: str='reflect', normalized: builtins.bool=False, onesided: builtins.bool | None=None, name: str | None=None) -> Tensor:
        """The spectra of windowed frames: `[..., samples]` gives `[..., frequencies, frames]`.

        `hop_length` defaults to `n_fft // 4`. With `center`, frame `t` is centred on sample
        `t * hop_length`, and both ends are padded: by "reflect", or with "constant" by zeros.
        `onesided`, the default for real signals, keeps `n_fft // 2 + 1` frequencies."""

    def strided_slice(self, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: str | None=None) -> Tensor:
        """`x[start:end:stride]` along each of `axes`."""

    def sub(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`x - alpha * y`."""

    def sub_(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`subtract`, in place."""

    def subtract(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`x - alpha * y`."""

    def subtract_(self, y: Operand, name: str | None=None, *, alpha: builtins.float=1) -> Tensor:
        """`subtract`, in place."""

    def sum(self, axis: Ints=None, dtype: DTypeLike=None, keepdim: builtins.bool=False, name: str | None=None) -> Tensor:
        """The sum, after a cast to `dtype`. Booleans and integers give int64."""

    def swapaxes(self, perm: Ints, name: str | builtins.int | None=None) -> Tensor:
        """`x` with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""

    def t(self, name: str | None=None) -> Tensor:
        """The transpose of a matrix. Vectors and scalars stay as they are."""

    def t_(self, name: str | None=None) -> Tensor:
        """`t`, in place."""

    def take(self, index: Tensor, mode: str='raise', name: str | None=None) -> Tensor:
        """The elements at `index` in the flattened tensor. One out of range can "wrap" or "clip"."""

    def take_along_axis(self, indices: Tensor, axis: builtins.int, broadcast: builtins.bool=True) -> Tensor:
        """For each element of `indices`, the element of `arr` at that position along `axis`."""

    def tan(self, name: str | None=None) -> Tensor:
        """The tangent. Integers give floats."""

    def tan_(self, name: str | None=None) -> Tensor:
        """`tan`, in place."""

    def tanh(self, name: str | None=None) -> Tensor:
        """The hyperbolic tangent. Integers give floats."""

    def tanh_(self, name: str | None=None) -> Tensor:
        """`tanh`, in place."""

    def tensor_split(self, num_or_indices: Ints, axis: builtins.int=0, name: str | None=None) -> list[Tensor]:
        """`x` cut into so many parts, the longer ones first, or into views at these positions."""

    def tensordot(self, y: Tensor, axes: Any=2, name: str | None=None) -> Tensor:
        """Sums of products over the last `axes` axes of `x` and the first of `y`.

        `axes` may also list the axes of both, or be two lists. The longer list completes the other."""

    def tile(self, repeat_times: Ints, name: str | builtins.int | None=None, *more: builtins.int) -> Tensor:
        """`x` laid side by side so many times along each of its last axes."""

    def to(self, *args: Any, device: Place | str | None=None, dtype: DTypeLike=None, other: Tensor | None=None, blocking: builtins.bool | None=None, non_blocking: builtins.bool=False, copy: builtins.bool=False) -> Tensor:
        """`x` in a dtype, or in that of another tensor. A device must be the one in use."""

    def topk(self, k: builtins.int, axis: builtins.int | None=None, largest: builtins.bool=True, sorted: builtins.bool=True, name: str | None=None) -> TopK:
        """The `k` largest or smallest along `axis`, by default the last, and where they are.

        They always come sorted."""

    def trace(self, offset: builtins.int=0, axis1: builtins.int=0, axis2: builtins.int=1, name: str | None=None) -> Tensor:
        """The sum of `diagonal`."""

    def transpose(self, perm: Ints, name: str | builtins.int | None=None) -> Tensor:
        """`x` with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""

    def transpose_(self, perm: Ints, name: str | builtins.int | None=None) -> Tensor:
        """`transpose`, in place."""

    def trapezoid(self, x: Tensor | None=None, dx: Operand=None, axis: builtins.int=-1, name: str | None=None) -> Tensor:
        """The integral of `y` by the trapezoidal rule, from samples at `x`, or `dx` or 1 apart."""

    def tril(self, diagonal: builtins.int=0, name: str | None=None) -> Tensor:
        """`x` with zeros above the given diagonal of its last two axes."""

    def tril_(self, diagonal: builtins.int=0, name: str | None=None) -> Tensor:
        """`tril`, in place."""

    def triu(self, diagonal: builtins.int=0, name: str | None=None) -> Tensor:
        """`x` with zeros below the given diagonal of its last two axes."""

    def triu_(self, diagonal: builtins.int=0, name: str | None=None) -> Tensor:
        """`triu`, in place."""

    def trunc(self, name: str | None=None) -> Tensor:
        """Round towards 0."""

    def trunc_(self, name: str | None=None) -> Tensor:
        """`trunc`, in place."""

    def type_as(self, other: Tensor) -> Tensor:
        """`x` in the dtype of `other`."""

    def unbind(self, axis: builtins.int=0) -> list[Tensor]:
        """The slices along `axis`, each without that axis."""

    def unflatten(self, axis: builtins.int, shape: Ints, name: str | None=None) -> Tensor:
        """`x` with `axis` split into axes of these sizes, of which one may be -1."""

    def unfold(self, axis: builtins.int, size: builtins.int, step: builtins.int, name: str | None=None) -> Tensor:
        """A view of the runs of `size` that start `step` apart along `axis`, each on a new last axis.

        If they overlap, it cannot be written to."""

    def uniform_(self, min: builtins.float=0, max: builtins.float=1.0, seed: builtins.int=0, name: str | None=None) -> Tensor:
        """Fill with floats drawn evenly from [min, max)."""

    def unique(self, return_index: builtins.bool=False, return_inverse: builtins.bool=False, return_counts: builtins.bool=False, axis: builtins.int | None=None, dtype: DTypeLike='int64', sorted: builtins.bool=True, name: str | None=None) -> Any:
        """The distinct elements, or slices along `axis`, always sorted. It has no gradient.

        Each flag adds to a tuple: where each first occurs, which one each of `x` is, and how often."""

    def unique_consecutive(self, return_inverse: builtins.bool=False, return_counts: builtins.bool=False, axis: builtins.int | None=None, dtype: DTypeLike='int64', name: str | None=None) -> Any:
        """The first of each run of equal elements, or of equal slices along `axis`. See `unique`."""

    def unsqueeze(self, axis: Ints, name: str | None=None) -> Tensor:
        """`x` with new axes of size 1, inserted one after the other."""

    def unsqueeze_(self, axis: Ints, name: str | None=None) -> Tensor:
        """`unsqueeze`, in place."""

    def unstack(self, axis: builtins.int=0, num: builtins.int | None=None) -> list[Tensor]:
        """Like `unbind`, but copies. `num`, if given, must be the number of slices."""

    def var(self, axis: Ints=None, unbiased: builtins.bool | None=None, keepdim: builtins.bool=False, name: str | None=None, *, correction: builtins.float=1) -> Tensor:
        """The variance, with divisor `n - correction`. `unbiased=False` means a correction of 0."""

    def view(self, shape_or_dtype: Any, name: str | builtins.int | None=None, *sizes: builtins.int) -> Tensor:
        """`reshape`; or with a dtype, the same bytes as that, which can resize the last axis."""

    def view_as(self, other: Tensor, name: str | None=None) -> Tensor:
        """`x` in the shape of `other`."""

    def where(self, x: Operand=None, y: Operand=None, name: str | None=None) -> Any:
        """`x` where `condition` holds and `y` elsewhere. With neither, `nonzero` as a tuple."""

    def where_(self, x: Tensor, y: Operand, name: str | None=None) -> Tensor:
        """Set `x` to `y` wherever `condition` does not hold."""

    def zero_(self) -> Tensor:
        """Set every element to 0."""

class Parameter(Tensor):
    """A tensor that a Layer owns and an optimizer updates. It starts as a copy of `value`.

    `data` and `requires_grad` are other spellings of `value` and `trainable`.
    """
    __slots__ = ()
    persistable = True
    need_clip = True
    is_distributed = False
    regularizer: Any = None
    optimize_attr: dict[str, float]

    def __init__(self, value: Any=(), trainable: bool=True, *, data: Any=None, requires_grad: bool=True) -> None:
        ...

    @classmethod
    def from_tensor(cls, tensor: Tensor, trainable: bool=True) -> Parameter:
        """`Parameter(tensor, trainable)`."""

    @property
    def trainable(self) -> bool:
        ...

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        ...

def _own_attributes(tensor: Tensor) -> dict[str, Any]:
    ...

def wrap(data: Any, type: TensorType, cls: Any=Tensor) -> Any:
    """A new leaf tensor around `data`, with no copy and no check."""

def from_jax_array(array: jax.Array) -> Tensor:
    """A tensor that shares `array`, which may be a JAX tracer."""

def from_host(value: Any, dtype: DTypeLike=None, cls: type[Tensor]=Tensor) -> Tensor:
    """A tensor holding a copy of a NumPy array, a number or nested lists of numbers."""

def adopt_host(array: np.ndarray, bounds: intervals.Range | None=None, cls: type[Tensor]=Tensor) -> Tensor:
    """A tensor that takes over `array`, which nobody else may hold."""

def _integer_range(array: np.ndarray, dtype: DType) -> intervals.Range | None:
    """The range of `array` as integers. OverflowError unless `dtype` can hold them."""

def does_not_fit(number: float, dtype: DType) -> OverflowError:
    ...

def _unreadable(array: np.ndarray) -> Exception:
    ...

def placed_like(new: Tensor, old: Tensor) -> Tensor:
    """`new`, a fresh tensor, moved to where `old` lies if that is on several devices."""

def read_all(tensors: Sequence[Tensor], read: Callable[[Tensor], R]) -> list[R]:
    """`read` of each tensor, all from one step of a thread that is training them."""

def assign_all(tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Give each tensor the numbers of a fresh op output of the same type, unseen by the tape.

    Ctrl-C and other threads find all of the tensors changed or none, views apart: the stores are
    one chain of C calls.
    """
