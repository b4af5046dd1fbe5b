"""Tensor's methods and operators. They are declared on a class so editors and mypy see them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tracer.core import gradients, tape
from tracer.core.dispatch import Composite, cast, copy_of
from tracer.core.errors import located
from tracer.core.tensor import Tensor, assign_all, from_host, placed_like
from tracer.tensor import (
    arithmetic,
    conversion,
    creation,
    elementwise,
    indexing,
    inplace,
    logic,
    manipulation,
    norms,
    products,
    reduction,
    sampling,
    selection,
    shorthands,
    sorting,
)
from tracer.tensor.device import get_device
from tracer.tensor.inplace import in_place

_COMPARABLE = (Tensor, int, float, Composite, np.ndarray, np.generic, list, tuple, jax.Array)


def backward(x: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of `x` (of its sum, unless `grad_tensor` weights it) to every leaf's."""
    tape.backward([x], [grad_tensor], retain_graph)


def gradient(x: Tensor) -> Any:
    """`x.grad` as a NumPy array, or None."""
    found = gradients.get_gradient(x)
    return None if found is None else found.numpy()


def detach(x: Tensor) -> Tensor:
    """The same numbers, cut off from the tape."""
    return copy_of(x)


def set_value(x: Tensor, value: Any) -> None:
    """Replace the numbers by others of the same shape. The tape does not see it."""
    new = copy_of(value) if isinstance(value, Tensor) else from_host(value, x.dtype)
    if new.shape != x.shape:
        raise ValueError(located(f"set_value: the tensor is {x.shape}, the value {new.shape}."))
    new = new if new.dtype == x.dtype else cast(new, dtype=x.dtype.name)
    assign_all([x], [placed_like(new, x)])


def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    """`set_value`, returning the tensor. No gradient flows to `src`."""
    set_value(x, src)
    return x


def _data(x: Tensor) -> Tensor:
    view, owner = copy_of(x), weakref.ref(x)

    def write_through(written: Tensor) -> None:
        if (target := owner()) is not None:
            set_value(target, written)

    view._on_write = write_through
    return view


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(y, x)


def _equality(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Leaves `x == None` and the like to Python, which compares identities."""

    def compare(x: Tensor, y: Any) -> Any:
        return function(x, y) if isinstance(y, _COMPARABLE) else NotImplemented

    return compare


def _reversed_axes(x: Tensor) -> Tensor:
    return manipulation.transpose(x, range(x.ndim)[::-1])


def _matrix_transpose(x: Tensor) -> Tensor:
    return manipulation.transpose(x, -2, -1)


def dim(x: Tensor) -> int:
    """The number of axes."""
    return x.ndim


class TensorMethods:
    backward = backward
    gradient = gradient
    detach = detach
    set_value = set_value
    register_hook = tape.register_hook
    retain_grads = tape.retain_grads
    clear_grad = clear_gradient = gradients.clear_gradient
    grad: Any = property(gradients.get_gradient, gradients.set_gradient)
    data: Any = property(_data, set_value, doc="Detached; writing to it writes to the tensor.")

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __iter__ = indexing.rows

    # As in Paddle, `x += y` makes a new tensor and rebinds the name.
    __add__, __radd__ = arithmetic.plus, _reflected(arithmetic.plus)
    __sub__, __rsub__ = arithmetic.minus, _reflected(arithmetic.minus)
    __mul__, __rmul__ = arithmetic.times, _reflected(arithmetic.times)
    __truediv__, __rtruediv__ = arithmetic.over, _reflected(arithmetic.over)
    __floordiv__, __rfloordiv__ = arithmetic.floor_divide, _reflected(arithmetic.floor_divide)
    __mod__, __rmod__ = arithmetic.remainder, _reflected(arithmetic.remainder)
    __pow__, __rpow__ = arithmetic.pow, _reflected(arithmetic.pow)
    __matmul__, __rmatmul__ = products.matmul, _reflected(products.matmul)
    __and__, __rand__ = logic.bitwise_and, _reflected(logic.bitwise_and)
    __or__, __ror__ = logic.bitwise_or, _reflected(logic.bitwise_or)
    __xor__, __rxor__ = logic.bitwise_xor, _reflected(logic.bitwise_xor)
    __lshift__, __rlshift__ = logic.left_shift, _reflected(logic.left_shift)
    __rshift__, __rrshift__ = logic.right_shift, _reflected(logic.right_shift)
    __eq__: Any = _equality(logic.equal)
    __ne__: Any = _equality(logic.not_equal)
    __lt__, __le__ = logic.less_than, logic.less_equal
    __gt__, __ge__ = logic.greater_than, logic.greater_equal
    __neg__, __pos__, __abs__ = elementwise.neg, creation.clone, elementwise.abs
    __invert__ = logic.bitwise_not

    T: Any = property(_reversed_axes, doc="The tensor with its axes reversed.")
    mT: Any = property(_matrix_transpose, doc="The tensor with its last two axes swapped.")
    dim = ndimension = dim
    place: Any = property(conversion.place)
    astype = conversion.astype
    to = conversion.to
    cpu = conversion.cpu
    get_device = get_device
    contiguous = conversion.contiguous
    is_contiguous = conversion.is_contiguous
    element_size = conversion.element_size
    is_floating_point = conversion.is_floating_point
    __dlpack__ = conversion.dlpack
    __dlpack_device__ = conversion.dlpack_device

    # The functions that are also methods.
    tril = creation.tril
    triu = creation.triu
    diag = creation.diag
    clone = creation.clone
    numel = creation.numel
    is_tensor = creation.is_tensor
    multinomial = sampling.multinomial
    add = arithmetic.add
    subtract = arithmetic.subtract
    multiply = arithmetic.multiply
    divide = arithmetic.divide
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    mod = arithmetic.mod
    floor_mod = arithmetic.floor_mod
    pow = arithmetic.pow
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    scale = arithmetic.scale
    clip = arithmetic.clip
    lerp = arithmetic.lerp
    add_n = arithmetic.add_n
    atan2 = arithmetic.atan2
    abs = elementwise.abs
    neg = elementwise.neg
    sign = elementwise.sign
    exp = elementwise.exp
    expm1 = elementwise.expm1
    log = elementwise.log
    log2 = elementwise.log2
    log10 = elementwise.log10
    log1p = elementwise.log1p
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    square = elementwise.square
    reciprocal = elementwise.reciprocal
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    trunc = elementwise.trunc
    erf = elementwise.erf
    sin = elementwise.sin
    cos = elementwise.cos
    tan = elementwise.tan
    asin = elementwise.asin
    acos = elementwise.acos
    atan = elementwise.atan
    sinh = elementwise.sinh
    cosh = elementwise.cosh
    tanh = elementwise.tanh
    sigmoid = elementwise.sigmoid
    isnan = elementwise.isnan
    isinf = elementwise.isinf
    isfinite = elementwise.isfinite
    nan_to_num = elementwise.nan_to_num
    equal = logic.equal
    not_equal = logic.not_equal
    greater_than = logic.greater_than
    greater_equal = logic.greater_equal
    less_than = logic.less_than
    less_equal = logic.less_equal
    equal_all = logic.equal_all
    allclose = logic.allclose
    isclose = logic.isclose
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_not = logic.logical_not
    logical_xor = logic.logical_xor
    bitwise_and = logic.bitwise_and
    bitwise_or = logic.bitwise_or
    bitwise_xor = logic.bitwise_xor
    bitwise_not = logic.bitwise_not
    sum = reduction.sum
    mean = reduction.mean
    max = reduction.max
    min = reduction.min
    amax = reduction.amax
    amin = reduction.amin
    prod = reduction.prod
    std = reduction.std
    var = reduction.var
    all = reduction.all
    any = reduction.any
    logsumexp = reduction.logsumexp
    cumsum = reduction.cumsum
    cumprod = reduction.cumprod
    argmax = reduction.argmax
    argmin = reduction.argmin
    matmul = products.matmul
    bmm = products.bmm
    mm = products.mm
    dot = products.dot
    outer = products.outer
    addmm = products.addmm
    t = manipulation.t
    reshape = manipulation.reshape
    transpose = manipulation.transpose
    moveaxis = manipulation.moveaxis
    flatten = manipulation.flatten
    squeeze = manipulation.squeeze
    unsqueeze = manipulation.unsqueeze
    concat = manipulation.concat
    stack = manipulation.stack
    split = manipulation.split
    chunk = manipulation.chunk
    unbind = manipulation.unbind
    unstack = manipulation.unstack
    tile = manipulation.tile
    expand = manipulation.expand
    expand_as = manipulation.expand_as
    broadcast_to = manipulation.broadcast_to
    flip = manipulation.flip
    roll = manipulation.roll
    slice = manipulation.slice
    cast = manipulation.cast
    repeat_interleave = manipulation.repeat_interleave
    where = selection.where
    masked_fill = selection.masked_fill
    masked_select = selection.masked_select
    nonzero = selection.nonzero
    gather = selection.gather
    gather_nd = selection.gather_nd
    index_select = selection.index_select
    index_add = selection.index_add
    index_sample = selection.index_sample
    take_along_axis = selection.take_along_axis
    put_along_axis = selection.put_along_axis
    scatter = selection.scatter
    scatter_nd_add = selection.scatter_nd_add
    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    bincount = sorting.bincount
    unique = sorting.unique
    norm = norms.norm

    # In-place forms.
    tril_ = in_place(tril)
    triu_ = in_place(triu)
    add_ = in_place(add)
    subtract_ = in_place(subtract)
    multiply_ = in_place(multiply)
    divide_ = in_place(divide)
    floor_divide_ = in_place(floor_divide)
    remainder_ = in_place(remainder)
    mod_ = floor_mod_ = in_place(mod)
    pow_ = in_place(pow)
    scale_ = in_place(scale)
    clip_ = in_place(clip)
    lerp_ = in_place(lerp)
    abs_ = in_place(abs)
    neg_ = in_place(neg)
    exp_ = in_place(exp)
    expm1_ = in_place(expm1)
    log_ = in_place(log)
    log2_ = in_place(log2)
    log10_ = in_place(log10)
    log1p_ = in_place(log1p)
    sqrt_ = in_place(sqrt)
    rsqrt_ = in_place(rsqrt)
    square_ = in_place(square)
    reciprocal_ = in_place(reciprocal)
    floor_ = in_place(floor)
    ceil_ = in_place(ceil)
    round_ = in_place(round)
    trunc_ = in_place(trunc)
    erf_ = in_place(erf)
    sin_ = in_place(sin)
    cos_ = in_place(cos)
    tan_ = in_place(tan)
    asin_ = in_place(asin)
    acos_ = in_place(acos)
    atan_ = in_place(atan)
    sinh_ = in_place(sinh)
    cosh_ = in_place(cosh)
    tanh_ = in_place(tanh)
    sigmoid_ = in_place(sigmoid)
    nan_to_num_ = in_place(nan_to_num)
    equal_ = in_place(equal)
    not_equal_ = in_place(not_equal)
    greater_than_ = in_place(greater_than)
    greater_equal_ = in_place(greater_equal)
    less_than_ = in_place(less_than)
    less_equal_ = in_place(less_equal)
    logical_and_ = in_place(logical_and)
    logical_or_ = in_place(logical_or)
    logical_not_ = in_place(logical_not)
    logical_xor_ = in_place(logical_xor)
    bitwise_and_ = in_place(bitwise_and)
    bitwise_or_ = in_place(bitwise_or)
    bitwise_xor_ = in_place(bitwise_xor)
    bitwise_not_ = in_place(bitwise_not)
    cumsum_ = in_place(cumsum)
    cumprod_ = in_place(cumprod)
    addmm_ = in_place(addmm)
    masked_fill_ = in_place(masked_fill)
    index_add_ = in_place(index_add)
    put_along_axis_ = in_place(put_along_axis)
    scatter_ = in_place(scatter)
    t_ = in_place(t, retypes=True)
    reshape_ = in_place(reshape, retypes=True)
    transpose_ = in_place(transpose, retypes=True)
    flatten_ = in_place(flatten, retypes=True)
    squeeze_ = in_place(squeeze, retypes=True)
    unsqueeze_ = in_place(unsqueeze, retypes=True)
    cast_ = in_place(cast, retypes=True)
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    uniform_ = inplace.uniform_
    normal_ = inplace.normal_
    bernoulli_ = inplace.bernoulli_
    where_ = inplace.where_
    copy_ = copy_

    # Other spellings.
    sub, mul, div, clamp, repeat = subtract, multiply, divide, clip, tile
    sub_, mul_, div_, clamp_ = subtract_, multiply_, divide_, clip_
    eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
    permute, view, type_as = shorthands.permute, shorthands.view, shorthands.type_as
    requires_grad: Any = property(shorthands.requires_grad, shorthands.set_requires_grad)
    requires_grad_ = shorthands.requires_grad_
    new_full = shorthands.new_full
    new_zeros, new_ones = shorthands.new_filled(0), shorthands.new_filled(1)
    float, half = shorthands.as_type("float32"), shorthands.as_type("float16")
    long, int = shorthands.as_type("int64"), shorthands.as_type("int32")
    bool = shorthands.as_type("bool")


for _name, _member in vars(TensorMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
