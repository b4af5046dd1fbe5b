"""Pooling and its gradient as NumPy loops, in float64. Shares no code with the kernels."""

import numpy as np

MODES = ("sum", "average", "sqrt", "max", "min", "first", "last")


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype("int32")


def pool_by_loop(values, offsets, mode, pad_value=0.0, cotangent=None):
    """Return the pooled rows, and the gradient of `values` for `cotangent` (ones by default)."""
    values = np.asarray(values).astype("float64")
    pooled = np.full((len(offsets) - 1, *values.shape[1:]), pad_value, "float64")
    cotangent = np.ones_like(pooled) if cotangent is None else np.asarray(cotangent, "float64")
    gradient = np.zeros_like(values)
    for i, (begin, end) in enumerate(zip(offsets[:-1], offsets[1:])):
        piece = values[begin:end]
        if not len(piece):
            continue
        if mode in ("sum", "average", "sqrt"):
            divisor = {"sum": 1, "average": len(piece), "sqrt": np.sqrt(len(piece))}[mode]
            with np.errstate(invalid="ignore"):
                pooled[i] = piece.sum(axis=0) / divisor
            gradient[begin:end] = cotangent[i] / divisor
        elif mode in ("max", "min"):
            # argmax and argmin take the first NaN, or else the first of a tie.
            winners = getattr(piece, f"arg{mode}")(axis=0, keepdims=True)
            pooled[i] = np.take_along_axis(piece, winners, axis=0)[0]
            np.put_along_axis(gradient[begin:end], winners, cotangent[i : i + 1], axis=0)
        else:
            row = begin if mode == "first" else end - 1
            pooled[i], gradient[row] = values[row], cotangent[i]
    return pooled, gradient


def lookup_by_loop(table, ids, offsets, mode, pad_value=0.0, cotangent=None):
    """The same for `table[ids]`, with the gradient of the table."""
    live = np.asarray(ids)[: offsets[-1]]
    pooled, rows = pool_by_loop(np.asarray(table)[live], offsets, mode, pad_value, cotangent)
    gradient = np.zeros(np.shape(table))
    np.add.at(gradient, live, rows)
    return pooled, gradient
