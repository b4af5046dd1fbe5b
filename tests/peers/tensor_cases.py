"""The table behind test_tensor_ops.py: expressions, and the inputs that they name."""
# ruff: noqa: E501

import numpy as np

_rng = np.random.default_rng(0)


def _floats(*shape):
    return _rng.normal(size=shape).astype("float32")


INPUTS = {
    "x": _floats(3, 4),
    "y": _floats(3, 4),
    "row": _floats(4),
    "w": _floats(4, 2),
    "cube": _floats(2, 3, 4),
    "one": _floats(),
    "none": _floats(0, 4),
    "unit": _rng.uniform(0.1, 0.9, (3, 4)).astype("float32"),
    "half": _floats(3, 4).astype("float16"),
    "ties": np.array([[1, 1, 0, -2], [0.5, 2.5, 2.5, -1.5], [0, 0, 0, 0]], "float32"),
    "odd": np.array([1, np.nan, -np.inf, np.inf, 0], "float32"),
    "i": np.array([[7, -7, 0, 3], [2, 2, -9, 15], [25, 1, 1, -4]]),
    "j": np.array([2, -3, 4, 1]),
    "u8": np.array([0, 44, 200], "uint8"),
    "m": _floats(3, 4) > 0,
    "n": np.array([True, False, True, False]),
    "ids": np.array([2, 0, 2]),
    "picks": np.array([[3, 0], [1, 1], [0, 2]]),
    "pairs": np.array([[0, 3], [2, -1], [0, 3]]),
    "square": _floats(2, 3, 3) / 2 + 2 * np.eye(3, dtype="float32"),
    "f64": _rng.uniform(0.1, 0.9, (3, 4)),
    "stamps": 1.7e9 + np.array([0.0, 30.0, 30.001, 7.5]),
    "big": np.array([2**62 + 5, -3, 2**40, 987654321987]),
    "i32": np.array([2**31 - 1, 7, -5], "int32"),
    "z": (_floats(3, 4) + 1j * _floats(3, 4)).astype("complex64"),
    "gaps": np.array([[1, np.nan, 3, 2, 5], [4, 0, 1.5, -1, np.nan]], "float32"),
    "wave": _floats(2, 41),
    "z128": _rng.normal(size=(3, 4)) + 1j * _rng.normal(size=(3, 4)),
}


def _table(text):
    return [case.strip() for line in text.splitlines() for case in line.split(";") if case.strip()]


_ANYWHERE = "abs neg sign square floor ceil trunc round exp expm1 erf sin cos tan atan sinh cosh"
_POSITIVE = "log log2 log10 log1p sqrt rsqrt reciprocal asin acos tanh sigmoid"
_COMPARISONS = "equal not_equal greater_than greater_equal less_than less_equal"
_REDUCTIONS = "sum mean max min amax amin prod std var logsumexp argmax argmin"

# Values, dtypes and gradients.
CASES = [
    *[f"P.{name}(ties)" for name in _ANYWHERE.split()],
    *[f"P.{name}(unit)" for name in _POSITIVE.split()],
    *[f"P.{name}(i, j)" for name in _COMPARISONS.split()],
    *[f"P.{name}(x), cube.{name}(-2, keepdim=True)" for name in _REDUCTIONS.split()],
    *_table("""
    P.to_tensor(1), P.to_tensor([1, 2.5]), P.to_tensor([[True]]), P.to_tensor([1.9], 'int32')
    P.to_tensor([]); P.to_tensor(i, 'float32'); P.to_tensor([j, j]); P.to_tensor([1.5, one.detach()], 'float32')
    P.zeros([2, 3]), P.ones([2], 'int64'), P.ones(2, 3), P.zeros([]), P.empty([0, 2])
    P.full([2], 1), P.full([2], True), P.full([2], 2.7, 'int32'), P.full([2], one.detach())
    P.zeros_like(x), P.ones_like(i, 'bool'), P.full_like(i, 1.5), P.full_like(x, -P.inf)
    P.arange(4), P.arange(3.0), P.arange(5, -2, -3), P.arange(0, 1, 0.1), P.arange(3, dtype='float32')
    P.arange(2, 2); P.linspace(0, 1, 5), P.linspace(0, 5, 3, 'int32'), P.linspace(2, 9, 1)
    P.eye(2), P.eye(2, 3, 'int32'); P.tril(x), P.triu(cube, 1), P.tril(m, -1)
    P.diag(row, 1, 6), P.diag(x, -1); P.meshgrid(row, x[:, 0]); P.assign(x), P.clone(x)
    P.shape(x), P.numel(x), P.is_tensor(x), P.is_tensor(1), x.dim(), x.element_size()
    P.add(x, row); P.subtract(x, row, alpha=2); P.multiply(x, one); P.divide(x, unit)
    P.divide(i, j), P.divide(i, j, rounding_mode='trunc'), P.divide(i, j, rounding_mode='floor')
    P.floor_divide(i, j), i // 2, 7 // j; P.remainder(i, j), P.mod(i, j), P.floor_mod(i, j), i % -4, 7 % j
    P.remainder(x, unit), x % 0.7; P.pow(unit, x); x**2, x**3, x**4, unit**0.5, unit**-1, 2**x
    ties**0; i**2, 2 ** j.abs(), j.abs() ** 0.5; P.maximum(ties, ties.detach() * 0), P.minimum(x, row)
    x + 1, 1 + x, x - 1, 1 - x, 2 * x, x / 2, 2 / unit, -x, abs(x); i / 2, i * 1.5, i + 1, m + 1, m * 1.5
    i == 7.5, i != 2, i < 2, i <= 2, 2 > i, x >= 0, x == None; ~m, m & n, m | n, m ^ n, ~i, j << 1, j >> 1
    P.scale(x, 2.0, 1.0), P.scale(x, 2.0, 1.0, False, 'tanh'), P.scale(i, 2.0)
    P.clip(ties, 0, 1), P.clip(x, max=0.5), P.clip(i, 0, 5), P.clip(i, 0.5, 2.5)
    P.lerp(x, y, 0.3), P.lerp(x, row, unit.detach()); P.add_n([x, y, x]), P.add_n(x); P.atan2(x, y)
    P.round(x, 1); P.exp(j), P.sqrt(j.abs()), P.floor(j), P.abs(j), P.sign(j)
    P.isnan(odd), P.isinf(odd), P.isfinite(odd), P.isnan(i)
    P.equal_all(x, x), P.equal_all(x, y), P.equal_all(x, row)
    P.allclose(x, x + 1e-7), P.allclose(x, y), P.isclose(x, y, atol=0.5), P.isclose(odd, odd, equal_nan=True)
    P.logical_and(m, n), P.logical_or(i, j), P.logical_xor(m, n), P.logical_not(i)
    P.bitwise_and(i, j), P.bitwise_or(i, j), P.bitwise_xor(m, n), P.bitwise_not(u8)
    P.sum(m), P.sum(i, 0), P.sum(x, []), P.sum(cube, [0, -1]), P.sum(i, dtype='float32'), P.sum(one, 0)
    x.sum(dim=1, keepdim=True), P.mean(input=x, dim=0); P.mean(i, 1), P.prod(j)
    P.max(ties, 1), P.amin(ties, 1); P.argmax(ties, 1), P.argmin(ties, 0, dtype='int32'), P.argmax(x, keepdim=True)
    P.var(x, 0, False), P.var(x, correction=2), P.std(cube, [0, 2], False)
    P.all(m), P.any(m, 0), P.all(i, 1, True); P.cumsum(x), P.cumsum(x, -1), P.cumsum(i, 0, 'float32')
    P.cumprod(x, 1), P.cumprod(j, 0); P.cumprod(ties, 1)
    P.matmul(x, w), cube @ w, x @ row, row @ row; P.matmul(x, y, True), P.matmul(x, y, transpose_y=True)
    P.bmm(cube, cube.mT), P.mm(x, w); P.dot(row, row), P.dot(x, y), P.outer(row, x)
    P.einsum('bij,jk->bik', cube, w), P.einsum('...j,j', cube, row); P.addmm(w[:1], x, w, 0.5, 2.0)
    P.t(x), P.t(row * 1), cube.T; P.reshape(cube, [0, -1]), x.reshape([2, 6]), x.reshape(4, 3), one.reshape([1])
    P.transpose(cube, [2, 0, 1]), cube.transpose(0, -1), cube.permute(1, 0, 2); P.moveaxis(cube, [0, 1], [2, 0])
    P.flatten(cube), P.flatten(cube, 1), P.flatten(one), cube.flatten(start_dim=0, end_dim=1)
    P.unsqueeze(x, [0, -1]), P.unsqueeze(x, [1, 0]), P.squeeze(x[:1]), P.squeeze(x[:1], [0, 1])
    P.concat([x, y], -1), P.concat((x, none)); P.stack([x, y], 1), P.stack([one, one])
    P.split(x, 2, 1), P.split(x, [1, -1]), P.chunk(cube, 2, -1); P.unbind(x), P.unstack(cube, -1)
    P.tile(x, [2]), P.tile(row, [2, 1]), x.repeat(2, 1); P.expand(row, [2, -1]), P.expand_as(row, x), P.broadcast_to(one, [2])
    P.flip(cube, [0, -1]), P.flip(x, 1); P.roll(x, 1), P.roll(x, [1, -5], [0, 1])
    P.slice(cube, [1, 2], [0, -3], [2, 100]); P.cast(x * 3, 'int32'), P.cast(i, 'bool'), x.astype('float64')
    P.repeat_interleave(x, 2), P.repeat_interleave(x, 2, 1)
    P.where(m, x, row), P.where(m, x, 0.0), P.where(m, 1, 0); P.masked_fill(x, n, -2.0), P.masked_fill(i, m, 2.5)
    P.gather(x, ids), P.gather(x, ids[1], 1), P.gather(x, ids[:, None]); P.gather(x, 1, picks), x.gather(dim=1, index=picks)
    P.gather_nd(x, pairs), P.gather_nd(cube, picks[1:2]); P.index_select(x, ids, 1); P.index_sample(x, picks)
    P.index_add(x, ids, 0, y); P.take_along_axis(x, picks, 1), P.take_along_axis(x, picks[:1], 1), P.take_along_axis(x, picks[:1], 1, False)
    P.put_along_axis(x, picks, y[:, :2], 1); P.put_along_axis(x, picks[:1], 5.0, 1)
    P.put_along_axis(x, picks, y[:, :2], 1, 'add'); P.put_along_axis(x, picks, y[:, :2], 1, 'mul')
    P.put_along_axis(x, picks, y[:, :2], 1, 'amax'); P.put_along_axis(x, picks, y[:, :2], 1, 'amin', False)
    P.put_along_axis(x, picks, y[:, :2], 1, 'mean')
    P.scatter(x, ids[:2], y[:2]), P.scatter(x, ids, y, False); P.scatter_nd_add(x, pairs, row[:3])
    P.scatter(x, 1, picks, y[:, :2], 'add'); x.scatter(dim=1, index=picks, value=3.0)
    P.sort(x), P.sort(ties, 0, True, True); P.argsort(ties, stable=True), P.argsort(i, 1, True, True)
    P.topk(x, 3), P.topk(x, 2, 0, False), P.topk(j, 2, largest=False)
    P.searchsorted(P.sort(j), i), P.searchsorted(P.sort(i), i, True, True)
    P.linalg.norm(x), P.norm(x, 1, 0), P.norm(x, 3, -1, True), P.norm(cube, 'fro', [1, 2]), x.norm(P.inf)
    P.norm(ties, axis=1), P.norm(ties, 1, 1); P.norm(x, 1, [0, 1]), P.norm(x, -P.inf, [0, 1]); P.norm(x, 'nuc'), P.norm(x, 2, [0, 1])
    (x * 1).add_(y).scale_(2.0).clip_(-1, 1); (x * 1).reshape_([2, 6]).unsqueeze_(0); (x * 1).fill_(2.0) + x; (x * 1).zero_() + x
    (x * 1).masked_fill_(m, 0.0); x.to('cpu').contiguous(), x.to('float64'), (y * 1).cpu(), i.float(), x.new_ones([2])
    P.asinh(x), P.acosh(unit + 1), P.atanh(unit), P.lgamma(unit), P.erfinv(unit), P.logit(unit), P.logit(x, 0.2)
    P.logaddexp(x, row), P.heaviside(ties, row), P.logcumsumexp(x), P.logcumsumexp(x, -1)
    P.cat([x, y]), P.clamp(x, 0), P.div(x, unit), P.mul(x, y), P.sub(x, y), P.reverse(x, [1]), P.rank(x)
    P.is_floating_point(x), P.is_integer(i), P.is_integer(m), P.is_complex(x), P.count_nonzero(ties), P.count_nonzero(i, 1, True)
    P.hstack([x, y]), P.hstack([row, one]), P.vstack([x, row]), P.unflatten(cube, -1, [-1, 2]), P.broadcast_tensors([x[:, :1], row])
    P.strided_slice(cube, [1, 2], [2, 0], [-4, 9], [-2, 3]), P.diagonal(cube, 1, 2, 1), P.trace(x, -1), P.trace(i)
    P.diff(x), P.diff(x, 2, 0, y[:1], y), P.diff(m), P.mv(x, row), P.cross(x, y), P.cross(i.T, i.T.flip(0), -1)
    P.tensordot(cube, x), P.tensordot(x, w, 1), P.tensordot(cube, x, [[2, 1], [1, 0]]), P.tensordot(x, y[:1], [0]), P.tensordot(x, row, 0)
    P.cdist(cube, x), P.cdist(x, y, 1), P.cdist(x, y, P.inf), P.cdist(x, y, 2, 'use_mm_for_euclid_dist')
    P.median(x), P.median(x, 0, True), P.median(x, 1, mode='min'), P.median(x, keepdim=True, mode='min'), P.median(x, dim=0), P.median(i, 1)
    P.quantile(x, 0.3), P.quantile(cube, [0.2, 1], [0, 2], True), [P.quantile(x, 0.5, 1, False, how) for how in ('lower', 'higher', 'nearest', 'midpoint')]
    P.kthvalue(x, 2), P.kthvalue(x, 3, 0, True), P.cummax(ties, 1), P.cummax(x), P.cummax(i, 0, 'int32')
    P.index_put(x, (ids[:2], ids[1:]), row[:2]), P.index_put(x, (ids, ids), row[:3], True), P.index_fill(x, ids, 1, 2.0)
    P.masked_scatter(x, m, y), P.masked_scatter(x, n, cube), P.scatter_nd(pairs, row[:3], [3, 4])
    (x * 1).fill_diagonal_(2.0, 1), (cube * 1).reshape([8, 3]).fill_diagonal_(0.0, -1, True), (cube[:, :2, :2] * 1).fill_diagonal_(3.0)
    P.inverse(square), P.linalg.inv(square[0]), P.linalg.det(square), P.linalg.slogdet(square), P.linalg.pinv(x)
    P.linalg.solve(square, cube), P.linalg.solve(square, x[:2, :3]), P.linalg.solve(square[0], row[:3]), P.linalg.solve(square, x.T, False)
    P.linalg.triangular_solve(square, cube), P.linalg.triangular_solve(square[0], x, False)
    P.cholesky(square @ square.mT), P.linalg.cholesky(square @ square.mT, True), P.linalg.qr(x), P.linalg.qr(cube.mT)
    [each.abs() for each in P.linalg.svd(cube) + P.linalg.eigh(square[0] + square[0].T)]
    P.autograd.jacobian(P.sin(row) * row.sum(), row)[:], P.autograd.jacobian([one * row, P.tanh(row).sum()], [row, one])[0][1][1:], P.autograd.jacobian(P.tanh(row).sum(), row) * 2
    P.autograd.jacobian(P.tanh(x @ w), x, 0)[:], P.autograd.jacobian(P.tanh(x @ w), x, 0)[1:, -1, 2], P.autograd.jacobian(P.sin(x).sum(1), x, 0)[:], P.autograd.jacobian(y * 2, x, 0).shape
    P.autograd.hessian((P.sin(row) * row.sum()).sum(), row)[:].detach(), P.autograd.hessian((P.sin(x) * y).sum(1), [x, y], 0)[0][1][:, 1].detach()
    [(d.entropy(), d.log_prob(y), d.probs(y), d.mean, d.variance, d.batch_shape) for d in [P.distribution.Normal(x, unit), P.distribution.Normal(1, [2.0])]]
    [(d.entropy(), d.log_prob(unit), d.probs(unit)) for d in [P.distribution.Uniform(x - 5, y + 5), P.distribution.Uniform(0, 0.5)]]
    [(d.entropy(), d.log_prob(picks), d.probs(ids)) for d in [P.distribution.Categorical(unit), P.distribution.Categorical(unit[0])]]
    [(d.entropy().detach(), d.variance, d.logits) for d in [P.distribution.Bernoulli(unit), P.distribution.Bernoulli(0.3)]]
    [P.distribution.kl_divergence(make(unit), make(unit[0])) for make in (P.distribution.Bernoulli, P.distribution.Categorical, lambda p: P.distribution.Normal(p, p + 1))]
    P.linalg.vector_norm(cube), P.linalg.vector_norm(cube, 3, [0, 2], True), P.linalg.matrix_norm(cube), P.linalg.matrix_norm(cube, 1, [2, 0], True)
    f64 + 0.1, f64 * x.detach(), 0.3 / f64, f64**0.25, P.exp(f64), P.erf(f64), P.lerp(f64, f64 * f64, 0.1); f64 @ f64.T, P.linalg.inv(f64[:, :3]), P.norm(f64), P.logsumexp(f64), P.cumsum(f64, 1)
    P.diff(stamps), P.sort(stamps), P.argsort(stamps), P.topk(stamps, 2), P.mean(stamps), P.clip(stamps, max=1.7e9 + 10.5), P.median(stamps)
    P.full([2], 0.1, 'float64'), P.linspace(0, 1, 7, 'float64'), P.arange(0, 1, 0.125, 'float64'), P.full_like(f64, 0.1)
    big % 1000, big // 7, big + 1, big.sum(), big.max(), P.sort(big), P.argmin(big), P.cumsum(big), big > 2**40, P.abs(big), P.arange(2**40, 2**40 + 3), big.astype('float64')
    i32.sum(), i32 + i32, P.argmax(i32), P.topk(i32, 2); P.cumsum(i32); P.prod(i32[1:]), P.cumprod(i32, 0)
    P.complex(x, y), P.complex(f64, f64[0]); P.real(z), P.imag(z), P.conj(z), P.abs(z), P.angle(z); z128.real(), z128.abs(), z128.angle(), P.angle(x), P.conj(x)
    z + z[0], z - 1, z * z[0], z / z[0], -z; z128 * 0.5j, z * x; z**2, z**3; z @ z.T, P.sum(z, 0), P.mean(z), P.exp(z), P.sqrt(z), P.log(z), P.sin(z), P.tanh(z)
    P.where(m, z, z * z), P.concat([z, z]), z.reshape([-1])[2:], z == z[0], P.is_complex(z), z.astype('complex128').astype('complex64'), P.zeros_like(z), P.full([2], 1j)
    P.narrow(x, 1, -3, 2), x.narrow(0, 3, 0).shape; P.crop(x, [2, -1], [1, 1]), P.crop(cube); P.take(x, pairs), P.take(x, i, 'wrap'), P.take(x, i, 'clip')
    P.tensor_split(x, 3, 1), P.tensor_split(x, [1, -1], -1); P.unfold(wave, 1, 7, 8), cube.unfold(1, 2, 2); x.unfold(-1, 1, 2)
    P.view(x, [2, -1]), x.view(4, 3), P.view_as(x, y.T), P.permute(cube, [2, 0, 1]), P.swapaxes(cube, 0, -1), cube.swapaxes(dim0=1, dim1=0)
    P.slice_scatter(x, y[:2, :2], [0, 1], [1, 0], [3, 4], [1, 2]); P.select_scatter(x, row, 0, -1)
    P.atleast_1d(one), P.atleast_2d(one, row), P.atleast_3d(one, row, x, cube * 1), P.column_stack([row, w]); [P.rot90(cube, k, [2, 0]) for k in (-1, 1, 2)]
    P.diagflat(w, -1); P.block_diag([x, row, one]); P.cartesian_prod([row, x[:, 0]]), P.cartesian_prod([j]); P.kron(x, w), P.kron(row, cube), P.kron(i, j)
    P.inner(cube, x), P.inner(row, row), P.inner(x, one); P.baddbmm(square[:, :1], cube, cube.mT, 0.5, 2.0); P.baddbmm(P.full([1, 1, 1], P.nan), cube, cube.mT, 0.0); P.dist(x, row), P.dist(x, y, 1), P.dist(x, y, P.inf)
    P.nansum(gaps), P.nansum(gaps, 1, keepdim=True), P.nansum(i), P.nanmean(gaps), P.nanmean(gaps, [0]); P.nanquantile(gaps, [0.3, 1], 1)
    P.nanmedian(gaps), P.nanmedian(gaps, 1, True), P.nanmedian(gaps, 1, mode='min'); P.nanmedian(cube, [0, 2], True, 'min')
    P.mode(ties), P.mode(i, 0, True); P.cummin(ties, 1), P.cummin(x), P.cummin(i, 0, 'int32'); P.trapezoid(x), P.trapezoid(x, row), P.trapezoid(x, y, axis=0), P.trapezoid(x, dx=0.5)
    P.deg2rad(x), P.rad2deg(x), P.frac(x * 3), P.digamma(unit), P.sinc(ties); P.i0(ties); P.hypot(x, row), P.copysign(ties, row.detach()), P.fmax(x, row), P.fmin(x, row)
    P.gcd(i, j), P.lcm(i, j), P.copysign(i, j), P.frac(i); P.bitwise_left_shift(i, j.abs()), P.bitwise_right_shift(i, j.abs()), P.bitwise_right_shift(i, j.abs(), False)
    P.logspace(0, 2, 5), P.logspace(0, 3, 4, 2, 'int32'), P.logspace(-1, 1, 3, dtype='float64'); P.tril_indices(3, 4), P.tril_indices(2, 3, -5), P.triu_indices(3, None, 1, 'int32')
    P.polar(unit, x); P.as_complex(w), P.as_real(z), P.as_real(z128)
    P.linalg.cholesky_solve(cube, P.cholesky(square @ square.mT)), P.linalg.cholesky_solve(x, P.cholesky(square[0] @ square[0].T, True), True)
    P.linalg.eigvalsh(square[1] + square[1].T), P.eigvalsh(square[0] + square[0].T, 'U'), P.linalg.svdvals(cube); P.linalg.lu(square + 5 * P.eye(square.shape[1]).flip(0), get_infos=True), P.linalg.lu(x + 5 * P.eye(*x.shape).flip(0))
    [each.abs() for each in P.linalg.eig(square[0])]; P.linalg.matrix_exp(square / 4), P.linalg.matrix_exp(f64[:, :3]); [P.linalg.matrix_power(square / 2, k) for k in (-2, 1, 5)]
    P.linalg.multi_dot([x, w, w.T]), P.linalg.multi_dot([row, x.T, y, row]); [P.linalg.cond(square, p) for p in (None, -2, 1, 'fro', P.inf)]
    P.linalg.cov(x), P.linalg.cov(x, False, False), P.linalg.cov(row), P.linalg.cov(x, True, True, j.abs(), unit[0].detach()); P.linalg.corrcoef(x) * (1 - P.eye(3))
    P.fft.fft(x), P.fft.fft(z, 6, 0, 'ortho'), P.fft.ifft(z, 3), P.fft.ifft(x, norm='forward'); P.fft.rfft(x), P.fft.rfft(f64, 5, 0, 'forward')
    P.fft.irfft(z), P.fft.irfft(z, 5, 0, 'ortho'), P.fft.irfft(z128, 4); P.fft.fft2(cube), P.fft.ifft2(z, [2, 5]); P.fft.rfft2(cube, axes=(0, 1)), P.fft.irfft2(z, [3, 7], norm='ortho')
    P.fft.fftn(cube.reshape([2, 3, 2, 2])), P.fft.ifftn(cube, [3]); P.fft.rfftn(cube, [2, 5], [2, 0]), P.fft.irfftn(z, None, [1, 0])
    P.fft.fftshift(x, [0, 1]), P.fft.ifftshift(x, [0, 1]), P.fft.fftshift(cube, [1, 2]); P.fft.fftfreq(5, 0.1), P.fft.rfftfreq(6, dtype='float64')
    P.signal.stft(wave, 16), P.signal.stft(wave[0], 9, 5, 4, row, pad_mode='constant', normalized=True); P.signal.stft(wave, 8, center=False, onesided=False), P.signal.stft(z, 4, 2)
    P.signal.istft(P.signal.stft(wave, 8) ** 2, 8), P.signal.istft(z, 4, 2, window=unit[0], length=5); P.signal.istft(z.T, 4, 3, None, None, False, True, False, None, True)
    P.audio.functional.power_to_db(unit), P.audio.functional.power_to_db(unit, 2.0, 0.2, 3.0)
    [(d.entropy(), d.log_prob(unit), d.prob(unit), d.mean, d.variance, d.batch_shape) for d in [P.distribution.Beta(x.exp(), row.exp()), P.distribution.Gamma(x.exp(), y.exp()), P.distribution.Exponential(x.exp())]]
    [(d.entropy(), d.log_prob(y), d.cdf(y), d.mean, d.stddev) for d in [P.distribution.Laplace(x, unit + 1), P.distribution.Gumbel(x, unit + 1)]]
    P.distribution.Laplace(x, y.exp()).icdf(unit), P.distribution.Exponential(x.exp()).icdf(unit), P.distribution.Exponential(x.exp()).cdf(unit)
    [(d.entropy(), d.log_prob(unit), d.mean, d.variance) for d in [P.distribution.LogNormal(x, unit + 0.3)]]
    [(d.entropy(), d.log_prob(unit / unit.sum(1, keepdim=True)), d.mean, d.variance, d.event_shape) for d in [P.distribution.Dirichlet(x.exp()), P.distribution.Independent(P.distribution.Normal(x, unit), 1)]]
    [(d.entropy(), d.log_prob(P.to_tensor([1.0, 0, 2, 1])), d.mean * 1, d.variance) for d in [P.distribution.Poisson(unit * 3)]]
    [(d.entropy(), d.log_prob(x[:2, :3]), d.mean, d.variance) for s in [(square @ square.mT).detach()] for d in [P.distribution.MultivariateNormal(row[:3], s), P.distribution.MultivariateNormal(row[:3], None, s), P.distribution.MultivariateNormal(row[:3], None, None, square.detach().tril())]]
    [P.distribution.kl_divergence(make(unit), make(x.exp())) for make in (P.distribution.Dirichlet, P.distribution.Exponential, lambda p: P.distribution.Beta(p, p + 1), lambda p: P.distribution.Gamma(p, p + 1), lambda p: P.distribution.Laplace(p, p + 1), lambda p: P.distribution.LogNormal(p, p + 1))]
    P.distribution.kl_divergence(*[P.distribution.MultivariateNormal(x[k, :3], square[k] @ square[k].T) for k in (0, 1)]), P.distribution.Poisson(unit).kl_divergence(P.distribution.Poisson(unit + 1))
    [(t(x), t.inverse(unit), t.forward_log_det_jacobian(x), t.inverse_log_det_jacobian(unit), t.forward_shape((x.shape[0], 1))) for t in [P.distribution.AffineTransform(row, y), P.distribution.ExpTransform(), P.distribution.SigmoidTransform(), P.distribution.TanhTransform()]]
    P.distribution.TransformedDistribution(P.distribution.Independent(P.distribution.Normal(x, unit + 1), 1), [P.distribution.AffineTransform(row, y.exp()), P.distribution.TanhTransform()]).log_prob(unit)
    """),
]

# Where Paddle has no gradient, or one that the table of differences lists.
WITHOUT_GRADIENTS = _table("""
    P.nan_to_num(odd), P.nan_to_num(odd, 1.0, 2.0, 3.0); P.maximum(odd, odd * 0), P.sign(odd), P.max(odd), P.clip(odd, 0, 1)
    P.sort(odd), P.argsort(odd, descending=True), P.topk(odd, 2), P.topk(odd, 5, largest=False)
    x // unit, x // 0.3; P.sum(none), P.mean(none, 0), P.prod(none, 0), P.all(none), none @ w
    none.reshape([0, 2]), none.reshape([-1, 2]), none.flatten(), none.T; P.topk(one, 1), P.sort(one), P.argsort(one), P.argmax(one), P.cumsum(one)
    half * 2.0, half * x, half.astype('bfloat16'); P.scatter(x, ids, y); P.norm(ties, 0), P.norm(x, -1, 1)
    P.metric.accuracy(x, picks[:, :1]), P.metric.accuracy(x, picks[:, :1], 2)
    P.zeros([3, 4]).copy_(x), i.clone().equal_(j), P.add(x, y, out=P.zeros([3, 4]))
    P.median(odd), P.median(odd, 0, mode='min'), P.quantile(odd, 0.1), P.cummax(odd), P.logit(odd), P.heaviside(odd, odd * 0 + 2)
    P.histogram(x, 5), P.histogram(i, 4, 1, 7), P.histogram(ties[2], 3), P.histogram(x, 3, -1, 1, unit, True), P.histogram(odd, 2, 0, 1)
    [(k.median(1, mode='min')[0], k.cummax(0), k.kthvalue(1), k.trace(), k.diagonal(9), k.diff(), P.randint_like(k, 1)) for k in [i.astype('int32')]]
    P.isin(i, j), P.isin(odd, odd, invert=True), P.bucketize(i, P.sort(j), right=True), P.increment(one.clone()), P.increment(j[:1] + 0, 2)
    P.linalg.triangular_solve(square[0], x, False, True, True), P.linalg.pinv(square + square.mT, hermitian=True)
    P.distribution.Bernoulli(unit).log_prob(m.astype('float32')), P.distribution.Bernoulli(unit).cdf(ties)
    P.linalg.qr(x.T, 'complete'), P.linalg.qr(x, 'r'), P.linalg.svd(x, True)[2].abs(), P.linalg.eigh(square, 'U')[0], P.cholesky(square + 3 * P.eye(3))
    P.signbit(ties), P.isposinf(odd), P.isneginf(odd), P.fmax(odd, odd.flip(0)), P.fmin(odd, odd * 0), P.cummin(odd), P.digamma(ties), P.nanmedian(gaps[:, 1:2], 1, mode='min'), P.nanmean(gaps[:, 1:2], 1)
    P.unfold(wave, 1, 7, 3), cube.unfold(1, 2, 1); x.view('int32'), P.view(x, 'uint8'), i.view('float64').view('int16'); P.diag_embed(x), P.diag_embed(x, -1, 2, 0); P.linalg.eigvals(square).imag().sort(), P.linalg.eigvals(z[:, :3]).abs().sort(); P.linalg.matrix_power(square, 0), P.linalg.lu(square * 0, get_infos=True)
    [(d.entropy(), d.log_prob(unit), d.mean, d.variance) for d in [P.distribution.StudentT(unit * 4, row, y.exp())]]
    [(d.entropy(), d.log_prob(P.to_tensor([1.0, 0, 2, 1])), d.mean, d.variance) for d in [P.distribution.Multinomial(4, unit)]]
    P.linalg.lstsq(x.T, w), P.linalg.lstsq(x, y), P.linalg.lstsq(x.T, w, driver='gels'), P.linalg.lstsq(x.T, w, driver='gelsd')
    P.linalg.matrix_rank(ties), P.linalg.matrix_rank(cube, 1.5), P.linalg.matrix_rank(x, rtol=0.5), P.linalg.matrix_rank(x, atol=unit[0]), P.linalg.matrix_rank(square + square.mT, hermitian=True)
    [P.audio.functional.get_window(name, 7, periodic, 'float32') for name in ('hann', 'hamming', 'blackman', 'bohman', 'cosine', 'triang', 'tukey', 'taylor', 'bartlett', 'nuttall', ('gaussian', 2), ('kaiser', 3.0)) for periodic in (True, False)]
    [P.audio.functional.compute_fbank_matrix(8000, size, 5, 50.0, None, htk, norm) for size, htk, norm in [(32, False, 'slaney'), (31, True, None), (32, False, 2.0)]], P.audio.functional.create_dct(3, 5)
    P.finfo('float32').eps, P.finfo(P.bfloat16).max, P.iinfo('int8').min, P.get_device()
""")

# The shape depends on the values, so `to_static` runs these in stretches.
DATA_DEPENDENT = _table("""
    P.masked_select(x, m), P.masked_select(x, n); P.nonzero(i), P.nonzero(m, True), P.where(n)
    P.unique(i), P.unique(i, True, True, True), P.unique(pairs, True, True, True, 0)
    P.unique_consecutive(ties), P.unique_consecutive(i, True, True), P.unique_consecutive(picks // 2, True, True, 0, 'int32'), P.argwhere(i)
    P.index_put(x, (m,), one), P.index_put(x, (m[:, 0],), row, True)
    P.bincount(ids), P.bincount(ids, i32), P.bincount(ids, row[:3].detach(), 5); P.repeat_interleave(x, ids, 0)
    P.zeros([ids[0], 3]), P.arange(ids[0]), P.reshape(x, ids[:1].tolist() + [-1]), P.sum(x, ids[1])
""")

# Shapes and dtypes only.
RANDOM = _table("""
    P.rand([2, 3]), P.randn(2, 3), P.uniform([2], 'float64', -1, 1); P.randint(5), P.randint(2, 5, [2], 'int32'), P.randperm(4)
    P.normal(shape=[2]), P.normal(x, unit); P.bernoulli(unit), P.multinomial(unit, 2), P.multinomial(unit[0], 9, True)
    P.rand_like(x), P.randn_like(x, 'float64'), P.randint_like(x, 3), P.randint_like(i, 1, 3), P.standard_normal([2]), P.empty_like(i)
    P.distribution.Normal(x, unit).sample([2]), P.distribution.Normal(0.0, 1.0).rsample([2]), P.distribution.Uniform(x, x + 1).sample([2], 7)
    P.distribution.Categorical(x).sample([2, 5]), P.distribution.Bernoulli(unit).sample([2]), P.distribution.Bernoulli(0.3).rsample([2])
    P.poisson(unit), P.distribution.Poisson(2.0).sample([2]), P.distribution.Multinomial(3, unit).sample([2]), P.distribution.MultivariateNormal(x, P.eye(4)).sample([2])
    [d.sample([2]) for d in (P.distribution.Beta(unit, 2.0), P.distribution.Gamma(unit, unit), P.distribution.Dirichlet(unit), P.distribution.StudentT(3.0, 0.0, 1.0))]
    [d.rsample([2]) for d in (P.distribution.Exponential(unit), P.distribution.Laplace(x, unit), P.distribution.Gumbel(x, unit), P.distribution.LogNormal(x, unit))]
    x.clone().uniform_(), x.clone().normal_(1.0, 2.0), x.clone().bernoulli_()
""")
