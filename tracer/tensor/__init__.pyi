# Written by `make api`. Do not edit.
from tracer.tensor.device import CPUPlace as CPUPlace
from tracer.tensor.device import CUDAPlace as CUDAPlace
from tracer.tensor.elementwise import abs as abs
from tracer.tensor.elementwise import acos as acos
from tracer.tensor.elementwise import acosh as acosh
from tracer.tensor.arithmetic import add as add
from tracer.tensor.arithmetic import add_n as add_n
from tracer.tensor.products import addmm as addmm
from tracer.tensor.reduction import all as all
from tracer.tensor.logic import allclose as allclose
from tracer.tensor.reduction import amax as amax
from tracer.tensor.reduction import amin as amin
from tracer.tensor.complex import angle as angle
from tracer.tensor.reduction import any as any
from tracer.tensor.creation import arange as arange
from tracer.tensor.reduction import argmax as argmax
from tracer.tensor.reduction import argmin as argmin
from tracer.tensor.sorting import argsort as argsort
from tracer.tensor.parts import argwhere as argwhere
from tracer.tensor.reinterpreting import as_complex as as_complex
from tracer.tensor.reinterpreting import as_real as as_real
from tracer.tensor.elementwise import asin as asin
from tracer.tensor.elementwise import asinh as asinh
from tracer.tensor.creation import assign as assign
from tracer.tensor.elementwise import atan as atan
from tracer.tensor.arithmetic import atan2 as atan2
from tracer.tensor.elementwise import atanh as atanh
from tracer.tensor.arranging import atleast_1d as atleast_1d
from tracer.tensor.arranging import atleast_2d as atleast_2d
from tracer.tensor.arranging import atleast_3d as atleast_3d
from tracer.tensor.products import baddbmm as baddbmm
from tracer.tensor.sampling import bernoulli as bernoulli
from tracer.tensor.counting import bincount as bincount
from tracer.tensor.logic import bitwise_and as bitwise_and
from tracer.tensor.special import bitwise_left_shift as bitwise_left_shift
from tracer.tensor.logic import bitwise_not as bitwise_not
from tracer.tensor.logic import bitwise_or as bitwise_or
from tracer.tensor.special import bitwise_right_shift as bitwise_right_shift
from tracer.tensor.logic import bitwise_xor as bitwise_xor
from tracer.tensor.arranging import block_diag as block_diag
from tracer.tensor.products import bmm as bmm
from tracer.tensor.manipulation import broadcast_tensors as broadcast_tensors
from tracer.tensor.manipulation import expand as broadcast_to
from tracer.tensor.sorting import bucketize as bucketize
from tracer.tensor.arranging import cartesian_prod as cartesian_prod
from tracer.tensor.manipulation import cast as cast
from tracer.tensor.manipulation import concat as cat
from tracer.tensor.norms import cdist as cdist
from tracer.tensor.elementwise import ceil as ceil
from tracer.tensor.matrices import cholesky as cholesky
from tracer.tensor.manipulation import chunk as chunk
from tracer.tensor.arithmetic import clip as clamp
from tracer.tensor.arithmetic import clip as clip
from tracer.tensor.creation import clone as clone
from tracer.tensor.arranging import column_stack as column_stack
from tracer.tensor.complex import complex as complex
from tracer.tensor.manipulation import concat as concat
from tracer.tensor.complex import conj as conj
from tracer.tensor.special import copysign as copysign
from tracer.tensor.elementwise import cos as cos
from tracer.tensor.elementwise import cosh as cosh
from tracer.tensor.reduction import count_nonzero as count_nonzero
from tracer.tensor.parts import crop as crop
from tracer.tensor.products import cross as cross
from tracer.tensor.statistics import cummax as cummax
from tracer.tensor.statistics import cummin as cummin
from tracer.tensor.reduction import cumprod as cumprod
from tracer.tensor.reduction import cumsum as cumsum
from tracer.tensor.special import deg2rad as deg2rad
from tracer.tensor.creation import diag as diag
from tracer.tensor.arranging import diag_embed as diag_embed
from tracer.tensor.arranging import diagflat as diagflat
from tracer.tensor.matrices import diagonal as diagonal
from tracer.tensor.statistics import diff as diff
from tracer.tensor.special import digamma as digamma
from tracer.tensor.constants import disable_static as disable_static
from tracer.tensor.norms import dist as dist
from tracer.tensor.arithmetic import divide as div
from tracer.tensor.arithmetic import divide as divide
from tracer.tensor.products import dot as dot
from tracer.tensor.spectra import eigvalsh as eigvalsh
from tracer.tensor.products import einsum as einsum
from tracer.tensor.creation import empty as empty
from tracer.tensor.creation import empty_like as empty_like
from tracer.tensor.logic import equal as equal
from tracer.tensor.logic import equal_all as equal_all
from tracer.tensor.elementwise import erf as erf
from tracer.tensor.elementwise import erfinv as erfinv
from tracer.tensor.elementwise import exp as exp
from tracer.tensor.manipulation import expand as expand
from tracer.tensor.manipulation import expand_as as expand_as
from tracer.tensor.elementwise import expm1 as expm1
from tracer.tensor.creation import eye as eye
from tracer.tensor.constants import finfo as finfo
from tracer.tensor.manipulation import flatten as flatten
from tracer.tensor.manipulation import flip as flip
from tracer.tensor.elementwise import floor as floor
from tracer.tensor.arithmetic import floor_divide as floor_divide
from tracer.tensor.arithmetic import remainder as floor_mod
from tracer.tensor.special import fmax as fmax
from tracer.tensor.special import fmin as fmin
from tracer.tensor.special import frac as frac
from tracer.tensor.creation import from_dlpack as from_dlpack
from tracer.tensor.creation import full as full
from tracer.tensor.creation import full_like as full_like
from tracer.tensor.selection import gather as gather
from tracer.tensor.selection import gather_nd as gather_nd
from tracer.tensor.special import gcd as gcd
from tracer.tensor.device import get_device as get_device
from tracer.tensor.logic import greater_equal as greater_equal
from tracer.tensor.logic import greater_than as greater_than
from tracer.tensor.arithmetic import heaviside as heaviside
from tracer.tensor.statistics import histogram as histogram
from tracer.tensor.manipulation import hstack as hstack
from tracer.tensor.special import hypot as hypot
from tracer.tensor.special import i0 as i0
from tracer.tensor.constants import iinfo as iinfo
from tracer.tensor.complex import imag as imag
from tracer.tensor.constants import in_dynamic_mode as in_dynamic_mode
from tracer.tensor.writing import increment as increment
from tracer.tensor.selection import index_add as index_add
from tracer.tensor.writing import index_fill as index_fill
from tracer.tensor.writing import index_put as index_put
from tracer.tensor.selection import index_sample as index_sample
from tracer.tensor.selection import index_select as index_select
from tracer.tensor.products import inner as inner
from tracer.tensor.matrices import inverse as inverse
from tracer.tensor.device import is_compiled_with_xpu as is_compiled_with_cinn
from tracer.tensor.device import is_compiled_with_cuda as is_compiled_with_cuda
from tracer.tensor.device import is_compiled_with_custom_device as is_compiled_with_custom_device
from tracer.tensor.device import is_compiled_with_xpu as is_compiled_with_rocm
from tracer.tensor.device import is_compiled_with_xpu as is_compiled_with_xpu
from tracer.tensor.conversion import is_complex as is_complex
from tracer.tensor.conversion import is_floating_point as is_floating_point
from tracer.tensor.conversion import is_integer as is_integer
from tracer.tensor.creation import is_tensor as is_tensor
from tracer.tensor.logic import isclose as isclose
from tracer.tensor.elementwise import isfinite as isfinite
from tracer.tensor.sorting import isin as isin
from tracer.tensor.elementwise import isinf as isinf
from tracer.tensor.elementwise import isnan as isnan
from tracer.tensor.special import isneginf as isneginf
from tracer.tensor.special import isposinf as isposinf
from tracer.tensor.arranging import kron as kron
from tracer.tensor.statistics import kthvalue as kthvalue
from tracer.tensor.special import lcm as lcm
from tracer.tensor.arithmetic import lerp as lerp
from tracer.tensor.logic import less_equal as less_equal
from tracer.tensor.logic import less_than as less_than
from tracer.tensor.elementwise import lgamma as lgamma
from tracer.tensor.creation import linspace as linspace
from tracer.tensor.elementwise import log as log
from tracer.tensor.elementwise import log10 as log10
from tracer.tensor.elementwise import log1p as log1p
from tracer.tensor.elementwise import log2 as log2
from tracer.tensor.arithmetic import logaddexp as logaddexp
from tracer.tensor.reduction import logcumsumexp as logcumsumexp
from tracer.tensor.logic import logical_and as logical_and
from tracer.tensor.logic import logical_not as logical_not
from tracer.tensor.logic import logical_or as logical_or
from tracer.tensor.logic import logical_xor as logical_xor
from tracer.tensor.elementwise import logit as logit
from tracer.tensor.creation import logspace as logspace
from tracer.tensor.reduction import logsumexp as logsumexp
from tracer.tensor.selection import masked_fill as masked_fill
from tracer.tensor.writing import masked_scatter as masked_scatter
from tracer.tensor.selection import masked_select as masked_select
from tracer.tensor.products import matmul as matmul
from tracer.tensor.reduction import max as max
from tracer.tensor.arithmetic import maximum as maximum
from tracer.tensor.reduction import mean as mean
from tracer.tensor.statistics import median as median
from tracer.tensor.creation import meshgrid as meshgrid
from tracer.tensor.reduction import min as min
from tracer.tensor.arithmetic import minimum as minimum
from tracer.tensor.products import mm as mm
from tracer.tensor.arithmetic import remainder as mod
from tracer.tensor.counting import mode as mode
from tracer.tensor.manipulation import moveaxis as moveaxis
from tracer.tensor.arithmetic import multiply as mul
from tracer.tensor.sampling import multinomial as multinomial
from tracer.tensor.arithmetic import multiply as multiply
from tracer.tensor.products import mv as mv
from tracer.tensor.elementwise import nan_to_num as nan_to_num
from tracer.tensor.missing import nanmean as nanmean
from tracer.tensor.missing import nanmedian as nanmedian
from tracer.tensor.missing import nanquantile as nanquantile
from tracer.tensor.missing import nansum as nansum
from tracer.tensor.parts import narrow as narrow
from tracer.tensor.elementwise import neg as neg
from tracer.tensor.selection import nonzero as nonzero
from tracer.tensor.norms import norm as norm
from tracer.tensor.sampling import normal as normal
from tracer.tensor.logic import not_equal as not_equal
from tracer.tensor.creation import numel as numel
from tracer.tensor.creation import ones as ones
from tracer.tensor.creation import ones_like as ones_like
from tracer.tensor.products import outer as outer
from tracer.tensor.shorthands import permute as permute
from tracer.tensor.sampling import poisson as poisson
from tracer.tensor.complex import polar as polar
from tracer.tensor.arithmetic import pow as pow
from tracer.tensor.reduction import prod as prod
from tracer.tensor.selection import put_along_axis as put_along_axis
from tracer.tensor.statistics import quantile as quantile
from tracer.tensor.special import rad2deg as rad2deg
from tracer.tensor.sampling import rand as rand
from tracer.tensor.sampling import rand_like as rand_like
from tracer.tensor.sampling import randint as randint
from tracer.tensor.sampling import randint_like as randint_like
from tracer.tensor.sampling import randn as randn
from tracer.tensor.sampling import randn_like as randn_like
from tracer.tensor.sampling import randperm as randperm
from tracer.tensor.creation import rank as rank
from tracer.tensor.complex import real as real
from tracer.tensor.elementwise import reciprocal as reciprocal
from tracer.tensor.arithmetic import remainder as remainder
from tracer.tensor.manipulation import repeat_interleave as repeat_interleave
from tracer.tensor.manipulation import reshape as reshape
from tracer.tensor.manipulation import flip as reverse
from tracer.tensor.manipulation import roll as roll
from tracer.tensor.arranging import rot90 as rot90
from tracer.tensor.elementwise import round as round
from tracer.tensor.elementwise import rsqrt as rsqrt
from tracer.tensor.arithmetic import scale as scale
from tracer.tensor.selection import scatter as scatter
from tracer.tensor.writing import scatter_nd as scatter_nd
from tracer.tensor.selection import scatter_nd_add as scatter_nd_add
from tracer.tensor.sorting import searchsorted as searchsorted
from tracer.tensor.parts import select_scatter as select_scatter
from tracer.tensor.device import set_device as set_device
from tracer.tensor.conversion import set_printoptions as set_printoptions
from tracer.tensor.creation import shape as shape
from tracer.tensor.elementwise import sigmoid as sigmoid
from tracer.tensor.elementwise import sign as sign
from tracer.tensor.special import signbit as signbit
from tracer.tensor.elementwise import sin as sin
from tracer.tensor.special import sinc as sinc
from tracer.tensor.elementwise import sinh as sinh
from tracer.tensor.manipulation import slice as slice
from tracer.tensor.parts import slice_scatter as slice_scatter
from tracer.tensor.sorting import sort as sort
from tracer.tensor.manipulation import split as split
from tracer.tensor.elementwise import sqrt as sqrt
from tracer.tensor.elementwise import square as square
from tracer.tensor.manipulation import squeeze as squeeze
from tracer.tensor.manipulation import stack as stack
from tracer.tensor.sampling import standard_normal as standard_normal
from tracer.tensor.reduction import std as std
from tracer.tensor.manipulation import strided_slice as strided_slice
from tracer.tensor.arithmetic import subtract as sub
from tracer.tensor.arithmetic import subtract as subtract
from tracer.tensor.reduction import sum as sum
from tracer.tensor.manipulation import transpose as swapaxes
from tracer.tensor.manipulation import t as t
from tracer.tensor.parts import take as take
from tracer.tensor.selection import take_along_axis as take_along_axis
from tracer.tensor.elementwise import tan as tan
from tracer.tensor.elementwise import tanh as tanh
from tracer.tensor.parts import tensor_split as tensor_split
from tracer.tensor.products import tensordot as tensordot
from tracer.tensor.manipulation import tile as tile
from tracer.tensor.creation import to_dlpack as to_dlpack
from tracer.tensor.creation import to_tensor as to_tensor
from tracer.tensor.sorting import topk as topk
from tracer.tensor.matrices import trace as trace
from tracer.tensor.manipulation import transpose as transpose
from tracer.tensor.statistics import trapezoid as trapezoid
from tracer.tensor.creation import tril as tril
from tracer.tensor.arranging import tril_indices as tril_indices
from tracer.tensor.creation import triu as triu
from tracer.tensor.arranging import triu_indices as triu_indices
from tracer.tensor.elementwise import trunc as trunc
from tracer.tensor.manipulation import unbind as unbind
from tracer.tensor.manipulation import unflatten as unflatten
from tracer.tensor.frames import unfold as unfold
from tracer.tensor.sampling import uniform as uniform
from tracer.tensor.counting import unique as unique
from tracer.tensor.counting import unique_consecutive as unique_consecutive
from tracer.tensor.manipulation import unsqueeze as unsqueeze
from tracer.tensor.manipulation import unstack as unstack
from tracer.tensor.reduction import var as var
from tracer.tensor.reinterpreting import view as view
from tracer.tensor.reinterpreting import view_as as view_as
from tracer.tensor.manipulation import vstack as vstack
from tracer.tensor.selection import where as where
from tracer.tensor.creation import zeros as zeros
from tracer.tensor.creation import zeros_like as zeros_like

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "addmm",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "as_complex",
    "as_real",
    "asin",
    "asinh",
    "assign",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "baddbmm",
    "bernoulli",
    "bincount",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "block_diag",
    "bmm",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "cartesian_prod",
    "cast",
    "cat",
    "cdist",
    "ceil",
    "cholesky",
    "chunk",
    "clamp",
    "clip",
    "clone",
    "column_stack",
    "complex",
    "concat",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "crop",
    "cross",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "deg2rad",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diff",
    "digamma",
    "disable_static",
    "dist",
    "div",
    "divide",
    "dot",
    "eigvalsh",
    "einsum",
    "empty",
    "empty_like",
    "equal",
    "equal_all",
    "erf",
    "erfinv",
    "exp",
    "expand",
    "expand_as",
    "expm1",
    "eye",
    "finfo",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "floor_mod",
    "fmax",
    "fmin",
    "frac",
    "from_dlpack",
    "full",
    "full_like",
    "gather",
    "gather_nd",
    "gcd",
    "get_device",
    "greater_equal",
    "greater_than",
    "heaviside",
    "histogram",
    "hstack",
    "hypot",
    "i0",
    "iinfo",
    "imag",
    "in_dynamic_mode",
    "increment",
    "index_add",
    "index_fill",
    "index_put",
    "index_sample",
    "index_select",
    "inner",
    "inverse",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "is_complex",
    "is_floating_point",
    "is_integer",
    "is_tensor",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "kron",
    "kthvalue",
    "lcm",
    "lerp",
    "less_equal",
    "less_than",
    "lgamma",
    "linspace",
    "log",
    "log10",
    "log1p",
    "log2",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logspace",
    "logsumexp",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "mod",
    "mode",
    "moveaxis",
    "mul",
    "multinomial",
    "multiply",
    "mv",
    "nan_to_num",
    "nanmean",
    "nanmedian",
    "nanquantile",
    "nansum",
    "narrow",
    "neg",
    "nonzero",
    "norm",
    "normal",
    "not_equal",
    "numel",
    "ones",
    "ones_like",
    "outer",
    "permute",
    "poisson",
    "polar",
    "pow",
    "prod",
    "put_along_axis",
    "quantile",
    "rad2deg",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "rank",
    "real",
    "reciprocal",
    "remainder",
    "repeat_interleave",
    "reshape",
    "reverse",
    "roll",
    "rot90",
    "round",
    "rsqrt",
    "scale",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "searchsorted",
    "select_scatter",
    "set_device",
    "set_printoptions",
    "shape",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "slice",
    "slice_scatter",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "standard_normal",
    "std",
    "strided_slice",
    "sub",
    "subtract",
    "sum",
    "swapaxes",
    "t",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensor_split",
    "tensordot",
    "tile",
    "to_dlpack",
    "to_tensor",
    "topk",
    "trace",
    "transpose",
    "trapezoid",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "trunc",
    "unbind",
    "unflatten",
    "unfold",
    "uniform",
    "unique",
    "unique_consecutive",
    "unsqueeze",
    "unstack",
    "var",
    "view",
    "view_as",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]
