"""The recorder of the whole tier.

A trace is a rehearsal: it runs on stand-ins for outside tensors and writes only to its own copies
of outside state. So it can be given up at any point, and nothing has happened.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tracer.core.checks import first_outside, out_of_range
from tracer.core.dispatch import any_exists, cast, parent_of
from tracer.core.gradients import Gradient
from tracer.core.measures import inside
from tracer.core.modes import ModeScope, modes
from tracer.core.node import Node, Parent
from tracer.core.ranges import Range, Varying
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import Kernel, is_wide, lookup
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Block, Op, Value
from tracer.ir.block import Constant as ArrayConstant
from tracer.ir.passes import live_ops
from tracer.ir.types import WRAPPING_INT32
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import Is
from tracer.jit.guards.sources import NONE, Constant, call_of
from tracer.jit.kinds import is_free_size
from tracer.jit.symbolic.aliases import Aliases
from tracer.jit.symbolic.counts import Counts
from tracer.jit.symbolic.distances import Lineage
from tracer.jit.symbolic.links import Boundary, Links
from tracer.jit.symbolic.locations import Spent, StoredGradient, TensorData
from tracer.jit.symbolic.numbers import DeviceNumber, NumberInputs, scalar
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.range_guards import InputRange, RangeGuards
from tracer.jit.symbolic.size_profile import Place
from tracer.jit.symbolic.sizes import sizes_from, unknown_size
from tracer.jit.symbolic.speculation import Region, Speculation, Variable
from tracer.jit.symbolic.tracker import UNREAD_GRADIENT, Tracker
from tracer.padding.extents import Dim
from tracer.runtime.free import has_free_shape
from tracer.runtime.lowering import evaluate, kernel_of
from tracer.runtime.ops import constant, first_failure, in_range, where


class GraphBuilder(Recorder):
    """Appends ops to the current region, and accounts for what dispatch and the tape report.

    With `must_capture`, it never gives up merely because the function would be traced often.
    Unless `guarded`, the Program will run with no guards, so it has to make every check itself.
    """

    whole = True

    def __init__(self, guards: Guards, profile: Profile, must_capture: bool, guarded: bool) -> None:
        self.speculation = Speculation(self._compute)
        self.links = Links()
        self._lineage = Lineage()
        self.aliases = Aliases(self.speculation)
        self.numbers = NumberInputs(guards, self.speculation.root, profile, must_capture)
        self.tracker = Tracker(self.numbers, self.speculation.root, self.links, profile)
        self.sizes = self.tracker.sizes
        self.counts = Counts(self.sizes, self.speculation.root.ops)
        self.ranges = RangeGuards(guards, guarded)
        self.failure = Variable(0, 0)  # 1 + the position in `errors` of the first failed check
        self.errors: list[BaseException] = []
        self.rows: dict[
            Value, tuple[Tensor, int]
        ] = {}  # a scan's list items, as rows of its output
        self.has_stacks = False  # whether some list holds a `loops.Stack`
        self._profile, self.has_guards = profile, guarded
        self.widens = guarded and not profile.narrow_integers

    # Ops

    def require_narrow(self, types: Iterable[object]) -> None:
        """Control flow takes no 64-bit integers. A range that is merely loose can do without."""
        if not any(map(is_wide, types)):
            return
        if self.widens:
            self._profile.narrow_integers = True
            raise Retry
        raise Unsupported(
            "an integer that needs 64 bits enters or leaves a tensor branch or loop",
            "Reduce it with % first, or set JAX_ENABLE_X64=1.",
        )

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Lazy]:
        diff: tuple[bool, ...] = ()
        flag = None
        if kernel.op.infer is not None:
            self.require_narrow((*kernel.signature, *kernel.outputs))
        if parents is not None:
            _require_second_derivative(kernel)
            self.speculation.fresh(parents)  # which dates their node
            diff = tuple([parent is not None for parent in parents])
            flags = [self.links.flags.get(x.value) for x in itertools.compress(operands, diff)]
            flag = any_exists(flags) if flags and kernel.op.reverse is None else None
            for i in itertools.compress(range(len(diff)), diff):
                operands[i] = self.linked(operands[i], parents[i])
        outputs = self._append(kernel, operands, diff)
        if flag is not None:
            self.links.flags.update({lazy.value: flag for lazy in outputs})
        return outputs

    def _append(self, kernel: Kernel, operands: list[Any], diff: tuple[bool, ...]) -> list[Lazy]:
        inputs = tuple([self._visible(x).value if type(x) is Lazy else x for x in operands])
        outputs = tuple(map(Value, kernel.outputs))
        region = self.speculation.regions[-1]
        item = Op(kernel.op.name, inputs, outputs, kernel.attrs, diff, self.source, self.scope)
        region.ops.append(item)
        self._lineage.add(item)
        return [Lazy(value, region) for value in outputs]

    def _visible(self, data: object) -> Lazy:
        if type(data) is not Lazy or data.owner not in self.speculation.regions:
            raise Unsupported("a tensor is used that the trace cannot account for")
        return data

    def can_use(self, data: Lazy) -> bool:
        return data.owner in self.speculation.regions

    def snapshot(self, tensor: Tensor) -> Lazy:
        return self._visible(tensor._data)

    def constant(self, array: np.ndarray, wraps: bool) -> Lazy:
        made = constant(value=ArrayConstant(array))
        return self.snapshot(cast(made, dtype=WRAPPING_INT32) if wraps else made)

    def linked(self, lazy: Lazy, parent: Parent) -> Lazy:
        """The value to use for an operand whose gradient goes to `parent`."""
        home = self.links.home(parent, lazy)
        if home.value is lazy.value:
            return lazy
        kernel = lookup("tie").kernel([lazy.value.type, home.value.type], {})
        return self._append(kernel, [lazy, home], (False, True))[0]

    def exported(self, tensor: Tensor, live: bool) -> Value:
        """The tensor as an output of a Block, through which a gradient flows only if `live`."""
        lazy = self.snapshot(tensor)
        if live and not tensor._stop:
            lazy = self.linked(lazy, parent_of(tensor))
        elif tensor._type.inexact and self.speculation.active:
            (lazy,) = self._append(lookup("detach").kernel([tensor._type], {}), [lazy], ())
        value: Value = lazy.value
        return value

    # Values that are known while tracing

    def _history(self, values: list[Value]) -> tuple[list[Op], bool]:
        """The ops that compute `values`, and whether they depend on an input."""
        every = [item for region in self.speculation.regions for item in region.ops]
        ops, needed = live_ops([item for item in every if item.type != "free_size"], values)
        return ops, bool(needed.difference(*[item.outputs for item in ops]))

    def _compute(self, lazy: Lazy, as_sizes: bool = False) -> np.ndarray:
        """The numbers of a tensor that depends on no input."""
        if modes.recorder is not self:
            raise RuntimeError(
                "This tensor only stood in for a real one while a function was traced."
            )
        ops, varies = self._history([lazy.value])
        if varies:
            raise Unsupported(
                "Python needs the value of a tensor",
                "Keep it a tensor, and return it if the caller needs the number.",
            )
        if any(item.type == "dimension" for item in ops):
            if not as_sizes:
                raise unknown_size()
            return sizes_from(ops, lazy.value)
        if ops[-1].type == "constant":
            return np.asarray(ops[-1].attrs["value"].array)
        with jax.ensure_compile_time_eval():  # `to_jax` traces inside the user's `jax.jit`
            return np.asarray(evaluate(Block((), ops, [lazy.value]), ())[0])

    def sizes_in(self, tensor: Tensor) -> np.ndarray:
        return self._compute(self.snapshot(tensor), as_sizes=True)

    def distance(self, start: Any, stop: Any) -> int | None:
        ends = [x.tensor if type(x) is DeviceNumber else x for x in (start, stop)]
        if not all(isinstance(x, Tensor) and x._type.size == 1 for x in ends):
            return None
        values = [self.snapshot(x).value for x in ends]
        varies = type(start) is DeviceNumber or any(map(self._lineage.varies, values))
        return self._lineage.distance(*values) if varies or self._history(values)[1] else None

    # Free sizes

    @property
    def has_free_sizes(self) -> bool:
        return self.has_guards and bool(self.sizes.variables or self.counts.tensors)

    def size_as_number(self, dim: Dim) -> object:
        """What the user's code holds for a free size."""
        if self.sizes.is_on_host(dim):
            return self.sizes.number(dim)
        number = DeviceNumber(scalar(dim, int))
        number.size = dim
        return number

    def range_of_size(self, dim: Dim) -> Varying | None:
        return self.sizes.range(dim)

    def measured_size(self, tensor: Tensor, measure: Callable[[Tensor], int], name: str) -> Any:
        own = tensor._bounds
        if type(own) is not InputRange or own.data is not tensor._data or not self.has_guards:
            return None
        with ModeScope("recorder", None):
            size = measure(own.value)
        source = call_of(measure, own.source, raises=(RuntimeError, ValueError, IndexError))
        path = f"{name} of {own.path}"
        self._profile.sizes.numbers.add(path)
        self._profile.sizes.observe(Place(path), size)
        return as_size(self.tracker.track(size, source, path, changing=self._varies(path)))

    def _varies(self, path: str) -> bool:
        return self._profile.sizes.dynamic is True or self._profile.sizes.has_changed(Place(path))

    def can_count(self, tensor: Tensor) -> bool:
        if not self._profile.sizes.counts:
            return False
        ops, varies = self._history([self.snapshot(tensor).value])
        if self.speculation.active and not (self.has_guards and self._can_hoist(ops)):
            return False
        return varies or any(has_free_shape(x.type) for item in ops for x in item.outputs)

    def counted(self, count: Tensor, most: Dim) -> Dim:
        """In a tensor branch, as after `if mask.any():`, the count is computed before it."""
        with self.speculation.at_root() as branches:
            count = self._hoisted(count, branches)
            dim, is_own = self.counts.declare(count, most)
        if not is_own:
            self.counts.require(count, dim)
        return dim

    def _can_hoist(self, ops: Sequence[Op]) -> bool:
        """Whether the open regions are all branches, in which `ops` have no control flow."""
        inner = self.speculation.regions[1:]
        before = {value for item in self.speculation.root.ops for value in item.outputs}
        copied = [item for item in ops if before.isdisjoint(item.outputs)]
        has_blocks = any(isinstance(x, Block) for item in copied for x in item.attrs.values())
        return all(region.is_branch for region in inner) and not has_blocks

    def _hoisted(self, tensor: Tensor, branches: Sequence[Region]) -> Tensor:
        """`tensor`, with those of its ops that are in `branches` recorded again."""
        inner = [item for region in branches for item in region.ops]
        copies: dict[Value, Lazy] = {}

        def copy_of(value: Value) -> Lazy:
            return copies.get(value) or self.speculation.root.define(value)

        for item in live_ops(inner, [tensor._data.value])[0]:
            operands = [copy_of(x) if type(x) is Value else x for x in item.inputs]
            copies.update(zip(item.outputs, self._append(kernel_of(item), operands, ())))
        result: Tensor = wrap(copy_of(tensor._data.value), tensor._type)
        return result if copies else tensor

    def finish(self) -> None:
        """Guard or check what the trace took for granted of its free sizes."""
        if self.has_free_sizes or self.counts.tensors:
            ops = list(Block((), self.speculation.root.ops, ()).walk())
            shapes = [x.lazy.value.shape for x in self.tracker.inputs]
            self.sizes.finish(ops, itertools.chain(*shapes))
            self.counts.finish(ops)

    # Reads and writes

    def outside(self, find: Callable[[], Tensor], name: str) -> Tensor:
        found: Tensor = self.tracker.track(find(), call_of(find), name)
        return found

    def require_python(self, reason: str) -> None:
        raise Unsupported(reason)

    def will_assign(self, tensor: Tensor, result: Tensor) -> None:
        for other in self.aliases.partners(tensor):  # a write has to reach what may be this tensor
            if not result._stop or result._type is not tensor._type:
                self.aliases.require_different(tensor, other)
                continue
            merged = where(self.aliases.same(tensor, other).tensor, result, other)
            self._will_overwrite(other, merged)
            other._data, other._bounds = merged._data, None
        self._will_overwrite(tensor, result)

    def _will_overwrite(self, tensor: Tensor, result: Tensor) -> None:
        if result._stop and (flag := self.tracked(tensor)) is not None:
            self.links.flags[result._data.value] = flag  # the tensor keeps its place on the tape
        self.tracker.will_write_tensor(tensor)
        self.links.bind(tensor)
        if self.speculation.must_undo(tensor):
            self.aliases.identity(tensor)  # dated now, while its value still shows its age
            self.speculation.save(TensorData(tensor))

    def will_change(self, tensor: Tensor, field: str) -> None:
        self.tracker.will_write_tensor(tensor, field)
        self.aliases.require_separate(tensor)
        must_undo = self.speculation.must_undo(tensor)
        if field == "_stop" and (must_undo or tensor._data.value in self.links.flags):
            raise Unsupported("stop_gradient is set under a tensor condition")
        if must_undo:
            self.speculation.save(StoredGradient(self, tensor))

    # The tape

    def will_walk(
        self, nodes: Sequence[Node], ends: Sequence[Parent], targets: Sequence[Parent] | None
    ) -> None:
        for node in nodes:
            if type(node) is Boundary and set(targets or [None]) != {(node, 0)}:
                raise Unsupported(
                    "a backward pass reaches a graph that was built before this function or loop",
                    "Detach the tensor, or call backward() outside.",
                )
        for leaf in ends:
            if isinstance(leaf, Tensor):
                self.tracker.require_no_hooks(leaf)
        if targets is not None:
            self.tracker.will_differentiate(targets)
        self.aliases.check_targets(nodes, targets or ())

    def release(self, node: Node, outputs: Sequence[int]) -> None:
        if self.speculation.must_undo(node.parents):
            self.speculation.save(Spent(node))
        node.spent = True

    def stop_gradient(self, tensor: Tensor) -> Any:
        flag = self.tracked(tensor)
        return tensor._stop if flag is None else DeviceNumber(flag) ^ True

    def tracked(self, tensor: Tensor) -> Tensor | None:
        return None if tensor._stop else self.links.flags.get(tensor._data.value)

    def gradient(self, tensor: Tensor, exact: bool) -> Gradient | None:
        self.aliases.require_separate(tensor)
        state, profile = tensor._grad, self._profile
        if state is UNREAD_GRADIENT:
            return self.tracker.first_gradient(tensor, exact or profile.exact_gradients)
        if exact and state is not None and state.present is not None:
            if not profile.exact_gradients:
                profile.exact_gradients = True
                raise Retry
            raise Unsupported("a tensor branch decides whether this .grad is None")
        return state

    # Errors that depend on values

    def check(self, ok: Tensor, error: BaseException) -> None:
        """Where `ok` is false the call's results are thrown away, and the Python runs instead."""
        self.errors.append(error.with_traceback(None))
        failure = first_failure(self.failure.value, ok, code=len(self.errors))
        self.speculation.assign(self.failure, DeviceNumber(failure))

    def proves(self, bounds: Varying, low: float, high: float) -> bool:
        return self.ranges.proves(bounds, low, high)

    def current_range(self, bounds: Range | Varying | None) -> Range | None:
        return self.ranges.current(bounds)

    def measured(self, tensor: Tensor, measure: Callable[[Tensor], Range | None]) -> Varying | None:
        own = tensor._bounds
        if type(own) is not InputRange or own.data is not tensor._data:
            return None
        return InputRange(measure, own.source, own.value, own.path)

    def check_index(self, index: Tensor, limits: tuple[int, int, int | None], what: str) -> bool:
        low, high, allow = limits
        bounds, guards = index._bounds, self.tracker.guards
        if is_free_size(low) or is_free_size(high):
            if self.ranges.proves(inside(bounds, low, high - 1, allow), 0, 0):
                return True
        else:
            if type(bounds) is InputRange and bounds.data is not None and self.has_guards:
                culprit = first_outside(bounds.value, *limits)
                operands = (bounds.source, *map(Constant, limits))
                found = call_of(first_outside, *operands, raises=(RuntimeError,))  # a deleted array
                guards.require(Is(found, NONE, culprit is None))
                guards.note(f"the range of {bounds.path}", "bad" if culprit else "good")
                if culprit is None:
                    return True
                if index._data is bounds.data:
                    raise out_of_range(what, culprit, low, high)
            elif self.ranges.proves(bounds, low, high - 1, allow):
                return True
        self.check(in_range(index, low, high, allow), out_of_range(what, None, low, high))
        return True


def _require_second_derivative(kernel: Kernel) -> None:
    """For an op that joins the tape: if it is the gradient of control flow, can that be done?"""
    name = kernel.op.name
    if name.startswith(("cond_grad", "while_grad", "scan_grad")):
        attrs = dict(kernel.attrs["forward"])
        blocks = [item for item in attrs.values() if isinstance(item, Block)]
        rule = lookup(name.removesuffix("_grad")).reverse
        reaches = rule.dependence(attrs, len(kernel.attrs["wrt"])) if rule else ()
        wanted = sum(1 << i for i, on in enumerate(kernel.attrs["wrt"]) if on)
        unsure = any(
            (r.may ^ r.must) & wanted for r in itertools.compress(reaches, kernel.attrs["given"])
        )
        if (
            name == "while_grad"
            or unsure
            or any(x.type == "while" for b in blocks for x in b.walk())
        ):
            raise Unsupported(
                "create_graph=True meets a tensor loop, or a branch that may cut the gradient",
                "Use a loop of fixed length and where().",
            )
