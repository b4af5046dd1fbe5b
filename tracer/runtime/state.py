"""State that a compiled step overwrites: packed, donated, and safe from Ctrl-C.

A donated array is dead once the executable has run. If each tensor held its own, an interrupt
between the call and the last assignment would lose the weights. So a Store owns the arrays of a
step's state, and the tensors only hold Slots that point into it. The step commits with

    done[:] = itertools.starmap(executable, [arguments])
    box[:] = done

which calls the executable and stores its results with no call or jump in Python, where signals
are handled. An interrupt finds the old arrays not yet donated, or the new ones in place.

JAX charges for every array that crosses a call, so small tensors share one flat buffer for each
dtype. An array that was lent out (to an op, a clone, the tape, the user) is copied before the next
step instead of being donated. A step holds its Store's lock, so another thread's read comes wholly
before it or after it.

Limits: the first call for each signature runs JAX's own Python, so it donates copies, or if a
buffer is large it holds signals back. An array is copied once, as it enters a Store. A device that
fails in the middle of a step loses the state. One Store serves one training thread.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from tracer.core import x64
from tracer.core.storage import (
    Host,
    Indirect,
    is_on_accelerator,
    jax_checks_results,
    to_host,
    while_unchanging,
)
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Value
from tracer.ir.locks import Lock
from tracer.ir.types import TensorType
from tracer.runtime.executable import Executables
from tracer.runtime.lowering import run
from tracer.runtime.signals import uninterrupted

# Tensors of up to this many elements share a buffer. Optimizers update the same ones together.
MAX_PACKED = 4096
LARGE = 1 << 20  # elements, from which it is worth some trouble to avoid a copy
MIN_PACK = 3  # tensors; fewer gain nothing from sharing a buffer
MANY = 8  # tensors in one buffer, from which compile time is worth a slower slice
_KEY, _NONE = itertools.repeat("key"), itertools.repeat(None)


class Packing:
    """Which buffer each state tensor is in, and at what offset (None if it has it to itself)."""

    def __init__(self, types: tuple[TensorType, ...], packable: tuple[bool, ...]) -> None:
        self.types = types
        self.key = (types, packable)
        groups: dict[Any, list[int]] = {}
        for i, type in enumerate(types):
            groups.setdefault(type.dtype if packable[i] else i, []).append(i)
        self.buffers: list[list[int]] = []
        for members in groups.values():
            self.buffers += [members] if len(members) >= MIN_PACK else [[i] for i in members]
        self.places: dict[int, tuple[int, int | None]] = {}
        for buffer, members in enumerate(self.buffers):
            offsets = itertools.accumulate((types[i].size for i in members), initial=0)
            for i, offset in zip(members, offsets):
                self.places[i] = (buffer, offset if len(members) > 1 else None)

    def unpack(self, buffers: Sequence[jax.Array]) -> list[jax.Array]:
        arrays: list[Any] = [None] * len(self.types)
        for buffer, members in zip(buffers, self.buffers):
            sizes = [self.types[i].size for i in members]
            for i, part in zip(members, lax.split(buffer, sizes) if len(sizes) > 1 else [buffer]):
                arrays[i] = lax.reshape(part, self.types[i].shape)
        return arrays

    def unpack_one(self, buffers: Sequence[jax.Array], index: int) -> Any:
        """One packed tensor, from an offset that XLA cannot fold.

        XLA compiles equal kernels once, but a constant offset would make every layer's differ.
        """
        buffer, offset = self.places[index]
        choices = np.array([offset, 0], np.uint32)
        return _slice_at(buffers[buffer], choices, self.types[index].shape)

    def pack(self, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        return [
            lax.concatenate([lax.reshape(arrays[i], (self.types[i].size,)) for i in members], 0)
            if len(members) > 1
            else arrays[members[0]]
            for members in self.buffers
        ]


@functools.partial(jax.jit, static_argnums=2)
def _slice_at(buffer: jax.Array, choices: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The entries of `buffer` from `choices[0]` on, with that offset hidden from XLA.

    The offset is `choices[never]`, where `never` is "x > 1 and x * x < 0.5" for the buffer's first
    entry. That is false for every x, NaN included, but XLA does not prove it, so the offset stays
    an operand and equal layers share a kernel. Should XLA learn to, only compile time suffers.
    """
    first = lax.convert_element_type(lax.index_in_dim(buffer, 0, keepdims=False).real, np.float32)
    never = lax.convert_element_type(lax.bitwise_and(first > 1, first * first < 0.5), np.uint32)
    offset = lax.dynamic_index_in_dim(choices, never, keepdims=False)
    return lax.dynamic_slice(buffer, [offset], [math.prod(shape)]).reshape(shape)


@functools.partial(x64.jit, static_argnums=1)
def _split(buffer: jax.Array, shapes: tuple[tuple[int, ...], ...]) -> list[jax.Array]:
    return list(map(lax.reshape, lax.split(buffer, list(map(math.prod, shapes))), shapes))


@x64.jit
def _join(arrays: Sequence[jax.Array]) -> jax.Array:
    return lax.concatenate([lax.reshape(x, (x.size,)) for x in arrays], 0)


class Store:
    """The arrays of one step's state. `box[0]` is its buffers, and the call's other results."""

    def __init__(self, packing: Packing, buffers: Sequence[jax.Array]) -> None:
        self.packing = packing
        self.box: list[Any] = [(buffers, ())]
        self.lock = Lock()
        self.trainer = threading.get_ident()  # the thread that ran the last step
        self.steps = 0
        self.lent: set[int] = set()
        # What was read since the last step: a tensor by its index, a buffer's copy on the host by
        # ~index, and its parts on an accelerator by (index,).
        self.reads: dict[Any, Any] = {}
        # One for each of its Slots. Holding the Slots would be a cycle, and keep the memory longer.
        self.keys = tuple(object() for _ in packing.types)

    def read(self, index: int, for_host: bool) -> Any:
        """One tensor's numbers, `for_host` to be copied at once. The caller holds the lock."""
        packing, reads = self.packing, self.reads
        buffer, offset = packing.places[index]
        array = self.box[0][0][buffer]
        if offset is None:
            # The trainer makes its copy for the host before its next step.
            if not for_host or self.trainer != threading.get_ident():
                self.lent.add(buffer)
            return array
        if (buffer,) in reads and not for_host:
            return reads[buffer,][index]
        if not for_host and ~buffer not in reads and is_on_accelerator(array):
            members = packing.buffers[buffer]
            with jax.ensure_compile_time_eval():  # inside a user's jax.jit too
                parts = _split(array, tuple([packing.types[i].shape for i in members]))
            reads[buffer,] = dict(zip(members, parts))
            return reads[buffer,][index]
        if ~buffer not in reads:
            reads[~buffer] = np.array(to_host(array))
        type = packing.types[index]
        return reads[~buffer][offset : offset + type.size].reshape(type.shape)


class Slot(Indirect):
    """One tensor's place in a Store. Its numbers change with every step."""

    __slots__ = ("index", "key", "store")

    def __init__(self, store: Store, index: int) -> None:
        self.store = store
        self.index = index
        self.key = store.keys[index]

    @property
    def lock(self) -> Any:
        return self.store.lock

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.store.steps

    def peek(self) -> Any:
        with self.store.lock:
            return self.store.read(self.index, for_host=True)

    def fetch(self) -> Any:
        store, index = self.store, self.index
        with store.lock:
            array = store.reads.get(index)
            if array is None:
                array = store.read(index, for_host=False)
                if index in store.reads and isinstance(array, np.ndarray):
                    array = Host(array, used=True).fetch()
                store.reads[index] = array if index in store.reads else None
            return array

    def device_array(self) -> jax.Array | None:
        """A tensor that its trainer uses twice between steps leaves the Store: it has paused."""
        store = self.store
        return store.reads.get(self.index) if store.trainer == threading.get_ident() else None


def _is_spread(tensor: Tensor) -> bool:
    """Whether the tensor has been placed on particular devices, which packing would undo."""
    data = tensor._data
    if type(data) is Slot:
        buffer, offset = data.store.packing.places[data.index]
        data = None if offset is not None else data.store.box[0][0][buffer]
    return isinstance(data, jax.Array) and len(data.sharding.device_set) > 1


def _gather(tensors: Sequence[Tensor]) -> Store:
    """Move copies of the tensors' arrays into a new Store."""
    # Large ones go first, each alone, so that one's old array is freed before the next is copied.
    for tensor in tensors if len(tensors) > 1 else ():
        if tensor._type.size >= LARGE and not _is_owned(tensor):
            jax.block_until_ready(_gather([tensor]).box)
    return while_unchanging([x._data for x in tensors], lambda: _gather_locked(tensors))


def _gather_locked(tensors: Sequence[Tensor]) -> Store:
    types = tuple(tensor._type for tensor in tensors)
    spread = any(map(_is_spread, tensors))
    packing = Packing(types, tuple(not spread and type.size <= MAX_PACKED for type in types))
    owned = [len(members) == 1 and _is_owned(tensors[members[0]]) for members in packing.buffers]
    arrays = [
        _packed([tensors[i] for i in members]) if len(members) > 1 else _array(tensors[members[0]])
        for members in packing.buffers
    ]
    copies = iter(_own([array for array, mine in zip(arrays, owned) if not mine]))
    store = Store(packing, tuple(x if mine else next(copies) for x, mine in zip(arrays, owned)))
    for tensor in tensors:
        tensor._bounds = None
    slots = [Slot(store, i) for i in range(len(tensors))]
    collections.deque(map(setattr, tensors, itertools.repeat("_data"), slots), 0)
    return store


def _array(tensor: Tensor) -> Any:
    """The tensor's numbers from wherever they are, with no transfer."""
    data = tensor._data
    return data.store.read(data.index, for_host=False) if type(data) is Slot else tensor._peek()


def _packed(tensors: Sequence[Tensor]) -> Any:
    arrays = list(map(_array, tensors))
    if any(map(is_on_accelerator, arrays)):
        return _join(arrays)
    return np.concatenate(list(map(np.ravel, arrays)))


def _is_owned(tensor: Tensor) -> bool:
    """Whether it has a buffer in some Store to itself, which it can take along to another."""
    if type(slot := tensor._data) is not Slot:
        return False
    buffer, offset = slot.store.packing.places[slot.index]
    mine = slot.store.trainer == threading.get_ident()
    return mine and offset is None and buffer not in slot.store.lent


def _own(arrays: Sequence[ArrayLike]) -> tuple[Any, ...]:
    """Copies that nothing else can see."""
    if jax.process_count() > 1:  # device_put cannot copy an array that spans processes
        return tuple([jnp.array(x, copy=True) for x in arrays])
    try:
        return tuple(jax.device_put(list(arrays), may_alias=False))
    except ValueError as error:
        # JAX 0.12 reports Ctrl-C during a lookup in its caches as keys that cannot be compared.
        if str(error).rstrip(": \n").endswith("KeyboardInterrupt"):
            raise KeyboardInterrupt from None
        raise


def _with_copies(buffers: Sequence[jax.Array], chosen: Sequence[int]) -> tuple[jax.Array, ...]:
    copies = dict(zip(chosen, _own([buffers[i] for i in chosen])))
    return tuple([copies.get(i, array) for i, array in enumerate(buffers)])


def _with_separate_readers(block: Block, packing: Packing) -> tuple[Block, list[int]]:
    """Give packed state a second input, for all ops but the one that computes its successor.

    An optimizer concatenates what `unpack` split, and XLA cancels the two. Other ops need a slice.
    """
    packed = [i for members in packing.buffers if len(members) > MANY for i in members]
    twins = {block.inputs[i]: (i, Value(block.inputs[i].type)) for i in packed}
    used: dict[int, Value] = {}
    ops = []
    for op in block.ops:
        made, operands = set(op.outputs), list(op.inputs)
        for position, operand in enumerate(operands):
            index, twin = twins.get(operand, (0, None))  # type: ignore[arg-type]
            if twin is not None and block.outputs[index] not in made:
                operands[position] = used[index] = twin
        ops.append(replace(op, inputs=tuple(operands)))
    return Block([*block.inputs, *used.values()], ops, block.outputs), list(used)


def _call_first(
    executable: Any, box: list[Any], done: list[Any], buffers: Sequence[jax.Array], inputs: Any
) -> None:
    """A first call goes through JAX's Python, where Ctrl-C could follow donation."""

    def call(donated: Sequence[jax.Array]) -> None:
        box[:] = done[:] = [executable(donated, *inputs)]

    if all(buffer.size < LARGE for buffer in buffers):
        return call(_own(buffers))
    executable.lower(buffers, *inputs).compile()  # the slow part, which Ctrl-C may still stop
    uninterrupted(lambda: call(buffers))


class StatefulCall:
    """Calls a Block whose first `count` inputs are state, and first outputs their successors."""

    def __init__(self, executables: Executables, count: int) -> None:
        self.executables = executables
        self.count = count
        self.packing: Packing | None = None
        self.compiled: Any = None
        self.several_devices = jax.device_count() > 1

    @x64.scoped
    def __call__(
        self, tensors: tuple[Tensor, ...], data: list[Any], inputs: Any, done: list[Any]
    ) -> Any:
        """Run a step and return its other outputs. `data` is each state tensor's `_data`.

        `done` is empty until the step has run. A second call with it only gives the outputs again.
        """
        if done:
            return done[0][1]
        store = data[0].store if type(data[0]) is Slot else None
        if store is not None and store.trainer != threading.get_ident():
            with store.lock:  # the last trainer may still be reading, or have taken tensors out
                store.lent.update(range(len(store.packing.buffers)))
                store.trainer = threading.get_ident()
            data = [tensor._data for tensor in tensors]
        if store is None or store.keys != tuple(map(getattr, data, _KEY, _NONE)):
            data.clear()  # or it would keep the arrays that are being replaced
            store = _gather(tensors)
        if store.packing is not self.packing:
            self.compiled, self.packing = self._compile(store.packing), store.packing
        executable, undonating, warm = self.compiled
        box = store.box
        signature: tuple[Any, ...] = tuple(map(type, inputs))
        if self.several_devices:
            signature += tuple([getattr(x, "sharding", None) for x in (*box[0][0], *inputs)])
        with store.lock:
            store.reads = {}
            store.steps += 1
            if jax_checks_results():  # JAX raises after the call has run
                done[:] = itertools.starmap(undonating, ((box[0][0], *inputs),))
                box[:] = done
            else:
                buffers = box[0][0]
                if store.lent:
                    buffers = _with_copies(buffers, sorted(store.lent))
                if signature in warm:
                    done[:] = itertools.starmap(executable, ((buffers, *inputs),))
                    box[:] = done
                else:
                    _call_first(executable, box, done, buffers, inputs)
                store.lent.clear()
                warm.add(signature)
            buffers, results = box[0]
            box[0] = buffers, ()
        return results

    def _compile(self, packing: Packing) -> tuple[Any, Any, set[Any]]:
        count = self.count

        def program(buffers: Sequence[jax.Array], *inputs: Any) -> Any:
            block, apart = _with_separate_readers(self.executables.lowered, packing)
            read = [packing.unpack_one(buffers, i) for i in apart]
            outputs = run(block, [*packing.unpack(buffers), *inputs, *read])
            return tuple(packing.pack(outputs[:count])), tuple(outputs[count:])

        made = (jax.jit(program, donate_argnums=0), jax.jit(program), set[Any]())
        compiled: tuple[Any, Any, set[Any]] = self.executables.stateful.setdefault(
            packing.key, made
        )
        return compiled
