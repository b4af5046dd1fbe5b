"""One op for a whole optimizer step: clipping, decay and the rule, for every parameter.

Parameters with the same settings form a *part*. Within a part, small ones of one size and dtype
are the rows of one *stack*, which is updated as a single array: XLA then compiles a handful of
loops however many parameters there are, and anything per parameter (a step count, a norm, a
flag) is a column that broadcasts. A large parameter is a stack of its own and keeps its shape: it
may be sharded, and XLA copies a donated buffer that it updates through a reshape. Outputs come in
stack order (all parameters, then each kind of state), so that slices of a compiled step's packed
state cancel against the concatenations here.

Where state is not packed every parameter is its own stack. XLA compiles equal loops once, but a
slice at each new offset is a new loop, so splitting a stack for real compiles ten times slower.

A table with a sparse gradient is a stack of its own too. Its rows are gathered, go through the same
rule, and are scattered back, which XLA does in place. For a large table that holds outside a whole
step too; see `runtime.in_place`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import job
from tracer.core.autograd import sparse
from tracer.core.autograd.gradients import clear_gradient, gradient_for_update
from tracer.core.dispatch import op
from tracer.core.modes import modes, settings, traceable
from tracer.core.storage import Symbolic
from tracer.core.tensor import Tensor, assign_all
from tracer.nn.clip import clip_stacks
from tracer.runtime.in_place import is_worth_keeping_in_place, overwrite
from tracer.runtime.state import MAX_PACKED
from tracer_ops.adam import moves_rows
from tracer_ops.segment import take_rows
from tracer_ops.segment.coalesce import coalesce

# (value, gradient, state, rate, count, *numbers, **options) -> (value, state)
Rule = Callable[..., tuple[jax.Array, Sequence[jax.Array]]]
# What becomes of the rows that a sparse gradient lacks. With "decay", only weight decay moves them.
Unseen = Literal["move", "decay", "stay"]
_UPDATES: dict[str, Callable[..., Any]] = {}


class Part(NamedTuple):
    """Parameters that share their settings, and those of the settings that are not numbers.

    It is an attribute of the op, which gets it as a plain tuple.
    """

    members: tuple[int, ...]  # positions in the optimizer
    group: int
    clip: str | None
    decay: str | None
    numbers: int  # how many hyper-parameters the rule takes
    options: tuple[tuple[str, Any], ...]
    flagged: bool  # whether each member comes with a flag that says if it has a gradient
    master: bool  # whether each member comes with a float32 copy
    sparse: bool = False  # whether each comes with the ids, or the mask, of a sparse gradient


@dataclass
class _Stack:
    part: Part
    scalars: Sequence[Any]  # the clip's two bounds, rate ratio, decay, then the rule's numbers
    members: Sequence[int]
    like: Sequence[jax.Array]
    value: jax.Array
    gradient: jax.Array
    state: list[jax.Array]
    present: jax.Array | None
    counted: jax.Array | None = None  # of MaskedRows: a column that says which rows may move
    ids: jax.Array | None = None  # of IndexedRows: which rows `value` and `state` are...
    tables: Sequence[jax.Array] = ()  # ...of these
    in_place: bool = False


def update_rule(name: str, native: bool = False) -> Callable[[Rule], Rule]:
    """Register the op `name`, which applies an element-wise rule to every parameter.

    A rule with a `native` kernel is given `in_place=True` where that may overwrite its operands.
    It may then be given whole tables too, with the `rows` that the gradient is for.
    """

    def define(rule: Rule) -> Rule:
        def kernel(
            *operands: Any, parts: tuple[Any, ...], slots: int, limit: int, native: bool = False
        ) -> Any:
            proceed, counts, rate = operands[:3]
            rest = iter(operands[3:])
            stacks = [stack for part in parts for stack in _read(Part(*part), slots, limit, rest)]
            for stack in stacks:
                is_certain = proceed is None and stack.present is None and stack.counted is None
                stack.in_place = native and limit > 0 and is_certain
            return _update(rule, stacks, slots, proceed, counts, rate)

        _UPDATES[name] = op(name, differentiable=False, native=native)(kernel)
        return rule

    return define


def _read(part: Part, slots: int, limit: int, operands: Iterator[Any]) -> Iterator[_Stack]:
    """One part's operands, with parameters of up to `limit` elements stacked."""
    size = len(part.members)
    scalars = list(itertools.islice(operands, 4 + part.numbers))
    kinds = 2 + slots + part.master + part.flagged + part.sparse
    columns = [list(itertools.islice(operands, size)) for _ in range(kinds)]
    indices = columns.pop() if part.sparse else None
    flags = columns.pop() if part.flagged else None
    limit = -1 if part.sparse else limit
    keys = [(x.dtype, x.size) if x.size <= limit else i for i, x in enumerate(columns[0])]
    start = 0
    for _, run in itertools.groupby(keys):
        rows = slice(start, start := start + len(list(run)))
        value, gradient, *state = [_stacked(column[rows]) for column in columns]
        wide = jnp.promote_types(value.dtype, jnp.float32)
        present = None if flags is None else _column(jnp.stack(flags[rows]))
        members, like = part.members[rows], columns[0][rows]
        stack = _Stack(part, scalars, members, like, value, gradient.astype(wide), state, present)
        if indices is not None:
            _select_rows(stack, indices[rows.start])
        yield stack


def _select_rows(stack: _Stack, index: jax.Array) -> None:
    if index.dtype == bool:
        stack.counted = sparse.counted(index, stack.gradient)[:, None]
        return
    if job.may_shard():
        # XLA shards the state as the table only if an op joins them. It drops this one later.
        always = jnp.ones((), bool)
        stack.state = [jnp.where(always, x, stack.value.astype(x.dtype)) for x in stack.state]
    stack.tables = [stack.value, *stack.state]
    stack.ids, stack.gradient = coalesce(index, stack.gradient, stack.value.shape[0])
    stack.value, *stack.state = [take_rows(x, stack.ids) for x in stack.tables]


def _put_back(stack: _Stack, rows: list[jax.Array]) -> list[jax.Array]:
    # If one scatter were fused with the gather from another's table, XLA would copy that table.
    rows = jax.lax.optimization_barrier(rows)
    pairs = zip(stack.tables, rows)
    return [table.at[stack.ids].set(x, mode="drop", unique_indices=True) for table, x in pairs]


def _stacked(arrays: Sequence[jax.Array]) -> jax.Array:
    if len(arrays) == 1:
        return arrays[0]
    size = arrays[0].size
    flat = jax.lax.concatenate([jax.lax.reshape(x, (size,)) for x in arrays], 0)
    return jax.lax.reshape(flat, (len(arrays), size))


def _unstacked(stack: jax.Array, like: Sequence[jax.Array]) -> list[jax.Array]:
    if len(like) == 1:
        return [stack]
    pieces = jax.lax.split(jax.lax.reshape(stack, (stack.size,)), [x.size for x in like])
    return [jax.lax.reshape(piece, x.shape) for piece, x in zip(pieces, like)]


def _column(vector: jax.Array) -> jax.Array:
    """One number for each member of a stack, shaped to broadcast against it."""
    return jax.lax.reshape(vector, (vector.size, 1) if vector.size > 1 else ())


def _update(
    rule: Rule,
    stacks: list[_Stack],
    slots: int,
    proceed: jax.Array | None,
    counts: jax.Array | None,
    rate: jax.Array,
) -> list[jax.Array]:
    clipped = [stack for stack in stacks if stack.part.clip]
    for _, run in itertools.groupby(clipped, lambda stack: stack.part.group):
        group = list(run)
        gradients = [x.gradient if len(x.like) > 1 else x.gradient[None] for x in group]
        kind, (low, high) = str(group[0].part.clip), group[0].scalars[:2]
        for stack, gradient in zip(group, clip_stacks(gradients, kind, low, high)):
            stack.gradient = jax.lax.reshape(gradient, stack.gradient.shape)
    outputs: list[list[jax.Array]] = [[] for _ in range(2 + slots)]
    for stack in stacks:
        new = _apply(rule, stack, proceed, counts, rate)
        for found, x in zip(outputs, new):
            found += _unstacked(x, stack.like)
    results = [x for found in outputs for x in found]
    return results if counts is None else [*results, _counted(counts, stacks, proceed)]


def _apply(
    rule: Rule, stack: _Stack, proceed: jax.Array | None, counts: jax.Array | None, rate: jax.Array
) -> list[jax.Array]:
    """The stack's new value and state."""
    part, gradient, state = stack.part, stack.gradient, stack.state
    rate = rate.astype(gradient.dtype)
    scalars: list[Any] = [x if x is None else x.astype(rate.dtype) for x in stack.scalars[2:]]
    ratio, decay, *numbers = scalars
    value = stack.value.astype(gradient.dtype)
    if part.master:
        # A copy that does not round to the parameter is stale: the parameter was written to.
        *state, master = state
        value = jnp.where(master.astype(stack.value.dtype) == stack.value, master, value)
    if part.decay is not None:
        gradient = gradient + decay * (jnp.sign(value) if part.decay == "l1" else value)
    count = None
    if counts is not None:
        first = 2 if part.sparse else 1  # as Paddle's lazy Adam counts on a CPU
        count = _column(_counts_of(counts, stack.members) + first).astype(value.dtype)
    rule = partial(rule, **dict(part.options), **({"in_place": True} if stack.in_place else {}))
    if stack.in_place and stack.tables and moves_rows(stack.tables, gradient):
        table, *state = stack.tables
        new, moved = rule(table, gradient, state, rate * ratio, count, *numbers, rows=stack.ids)
        return [new, *moved]
    new, moved = rule(value, gradient, state, rate * ratio, count, *numbers)
    results, old = [new, *moved, new] if part.master else [new, *moved], [stack.value, *stack.state]
    results = [x.astype(before.dtype) for x, before in zip(results, old)]
    for flag in (stack.present, proceed, stack.counted):
        if flag is not None:
            results = [jnp.where(flag, x, before) for x, before in zip(results, old)]
    return results if stack.ids is None else _put_back(stack, results)


def _counts_of(counts: jax.Array, members: Sequence[int]) -> jax.Array:
    if len(members) > 1:
        return counts[np.array(members)]
    count: jax.Array = _count_at(counts, jnp.array([members[0], -1], jnp.int32))
    return count


@jax.jit
def _count_at(counts: jax.Array, choices: jax.Array) -> jax.Array:
    """The count at `choices[0]`, read through an index that XLA cannot fold into a constant.

    A count is never -1, so `zero` is 0, but XLA cannot know that. With a constant index each
    parameter's update would be a different kernel. This way equal ones compile once.
    """
    zero = (counts[0] == -1).astype(jnp.uint32)
    return jax.lax.dynamic_slice(counts, [choices[zero].astype(jnp.uint32)], [1])


def _counted(counts: jax.Array, stacks: list[_Stack], proceed: jax.Array | None) -> jax.Array:
    certain = np.zeros(counts.shape, counts.dtype)
    certain[[i for stack in stacks if stack.present is None for i in stack.members]] = 1
    taken = jnp.asarray(certain)
    for stack in stacks:
        if stack.present is not None:
            taken = taken.at[np.array(stack.members)].set(stack.present.ravel().astype(taken.dtype))
    return counts + (taken if proceed is None else jnp.where(proceed, taken, 0))


def _key(number: object) -> object:
    """Tells numbers apart without reading those that a compiled step keeps variable."""
    return (id(number),) if isinstance(number, Symbolic | Tensor) else number


def _layout(parameter: Tensor) -> tuple[str, int]:
    return parameter._type.dtype.char, min(parameter._type.size, MAX_PACKED + 1)


def _split(gradient: Tensor | sparse.Sparse, by_rows: bool) -> tuple[Tensor | None, Tensor]:
    """The ids or the mask of a gradient that is to stay sparse, and its values."""
    if isinstance(gradient, Tensor) or not by_rows:
        return None, sparse.densified(gradient)
    return gradient[0], gradient.values


@traceable
def apply_update(
    name: str,
    parameters: list[Tensor],
    state: list[list[Tensor]],
    masters: dict[int, Tensor],
    counts: Tensor | None,
    rate: Any,
    proceed: Tensor | None,
    groups: list[tuple[Any, ...]],
    ratios: list[Any],
    decays: list[Any],
    clipped: list[bool] | None,
    exempt: tuple[int, ...],
) -> None:
    """Run the op `name` on every parameter that has a gradient, and commit its results.

    A group is (size, rate ratio, clip, decay, numbers, options, unseen); a clip is (kind, low,
    high) or None, and a decay (kind, coefficient) or None. `ratios`, `decays` and `clipped` hold
    each parameter's own settings. For those in `exempt` the rule's last number is zero. Where
    `proceed` is false nothing changes.
    """
    operands: list[Any] = [proceed, counts, rate]
    parts: list[tuple[Any, ...]] = []
    order: list[int] = []
    mastered: list[int] = []
    spared, end = set(exempt), 0
    for index, (size, ratio, clip, decay, numbers, options, unseen) in enumerate(groups):
        found: dict[Any, dict[int, tuple[Any, Any, Any]]] = {}
        for i in range(end, end := end + size):
            if parameters[i].stop_gradient:
                continue
            gradient, present = gradient_for_update(parameters[i])
            if gradient is not None:
                own = decays[i] and (decays[i][0], _key(decays[i][1]))
                clips = clip is not None and (clipped is None or bool(clipped[i]))
                by_rows = unseen == "stay" or (unseen == "decay" and not (decays[i] or decay))
                rows, values = _split(gradient, by_rows)
                master = i in masters and parameters[i]._type.dtype.itemsize == 2
                kinds = (present is not None, master, rows is not None, i in spared)
                key = (clips, *kinds, _key(ratios[i]), own)
                found.setdefault(key, {})[i] = values, present, rows
        for (clips, flagged, master, by_rows, spare, *_), gradients in found.items():
            members = tuple(sorted(gradients, key=lambda i: _layout(parameters[i])))
            clip_kind, low, high = clip if clips else (None, None, None)
            decay_kind, coefficient = decays[members[0]] or decay or (None, None)
            kind = (index, clip_kind, decay_kind, len(numbers), options, flagged, master)
            parts.append((members, *kind, by_rows))
            operands += (low, high, ratio * ratios[members[0]], coefficient)
            operands += (*numbers[:-1], 0.0) if spare else numbers
            operands += [parameters[i] for i in members]
            operands += [gradients[i][0] for i in members]
            operands += [slot[i] for slot in state for i in members]
            operands += [masters[i] for i in members if master]
            operands += [gradients[i][1] for i in members if flagged]
            operands += [gradients[i][2] for i in members if by_rows]
            order += members
            mastered += members if master else ()
    if parts:
        targets = [column[i] for column in (parameters, *state) for i in order]
        targets += [masters[i] for i in mastered]
        targets += [] if counts is None else [counts]
        # Only a whole step packs its state. With several devices even a small one may be sharded.
        packed = modes.recorder is not None and modes.recorder.whole and not job.may_shard()
        attrs = {"parts": tuple(parts), "slots": len(state), "limit": MAX_PACKED if packed else 0}
        tables = [parameters[i] for members, *_, by_rows in parts if by_rows for i in members]
        in_place = not settings.check_numerics and any(map(is_worth_keeping_in_place, tables))
        if not (in_place and overwrite(targets, name, operands, attrs)):
            assign_all(targets, _UPDATES[name](*operands, **attrs))


@traceable
def clear_gradients(parameters: list[Tensor], set_to_zero: bool) -> None:
    for parameter in parameters:
        if not parameter.stop_gradient:
            clear_gradient(parameter, set_to_zero)
