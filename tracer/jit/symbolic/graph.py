"""The recorder of the whole tier.

A trace is a rehearsal: it runs on stand-ins for outside tensors and writes only to its own copies
of outside state. So it can be given up at any point, and nothing has happened.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tracer.core.autograd.gradients import Gradient, cleared
from tracer.core.autograd.node import Node, Parent
from tracer.core.checks import first_outside, out_of_range
from tracer.core.dispatch import any_exists, parent_of
from tracer.core.eager.size_patterns import OpCall
from tracer.core.modes import ModeScope, modes
from tracer.core.ranges.intervals import Range, Varying
from tracer.core.ranges.measures import inside
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import Kernel, OpDef, lookup
from tracer.core.storage import Symbolic, as_dims, as_size
from tracer.core.tensor import Tensor, wrap
from tracer.core.views import is_shared
from tracer.ir.block import Block, Op, Value
from tracer.ir.block import Constant as ArrayConstant
from tracer.ir.passes import free_sizes_of, live_ops
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import Is
from tracer.jit.guards.sources import NONE, Constant, Field, call_of
from tracer.jit.symbolic.aliases import Aliases
from tracer.jit.symbolic.counts import Counts
from tracer.jit.symbolic.distances import Lineage
from tracer.jit.symbolic.fitting import Fit, fit_for, resized
from tracer.jit.symbolic.links import Boundary, Links
from tracer.jit.symbolic.locations import Spent, StoredGradient, TensorData, ViewData
from tracer.jit.symbolic.number_inputs import NumberInputs
from tracer.jit.symbolic.numbers import DeviceNumber, HostNumber, are_sizes
from tracer.jit.symbolic.overlaps import Overlaps
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.range_guards import InputRange, RangeGuards
from tracer.jit.symbolic.shape_tensors import sizes_from, unknown_size
from tracer.jit.symbolic.size_profile import Place
from tracer.jit.symbolic.speculation import Speculation, Variable
from tracer.jit.symbolic.tracker import UNREAD_GRADIENT, TensorInput, Tracker
from tracer.runtime.exchanges import EXCHANGE
from tracer.runtime.lowering import evaluate
from tracer.runtime.ops import constant, first_failure, in_range, where
from tracer.sizes.extents import Dim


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
        self.overlaps = Overlaps(self.aliases, profile)
        self.numbers = NumberInputs[HostNumber](
            guards, self.speculation.root, profile, must_capture
        )
        self.tracker = Tracker(self.numbers, self.speculation, self.links, profile)
        self.sizes = self.tracker.sizes
        self.counts = Counts(self.sizes, self.speculation)
        self.ranges = RangeGuards(guards, guarded)
        self.failure = Variable(0, 0)  # 1 + the position in `errors` of the first failed check
        self.errors: list[BaseException] = []
        self.rows: dict[
            Value, tuple[Tensor, int]
        ] = {}  # a scan's list items, as rows of its output
        self.writes = 0  # to tensors so far
        self.growing = 0  # running loops in which tensors are known to grow
        self.merges_shapes = profile.merges_shapes
        self.two_shapes = 0  # branches that left a tensor with one of two shapes
        self.exchanged: list[Value] = []  # other processes wait for these, used or not
        self.has_stacks = False  # whether some list holds a `loops.Stack`
        self._profile, self.has_guards = profile, guarded

    # Ops

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Lazy]:
        diff: tuple[bool, ...] = ()
        flag = None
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
        self.overlaps.will_read(tensor)
        return self.data_of(tensor)

    def data_of(self, tensor: Tensor) -> Lazy:
        """`snapshot` for a tensor that is only carried along, and not read."""
        return self._visible(tensor._refresh()._data)

    def constant(self, array: np.ndarray) -> Lazy:
        return self.snapshot(constant(value=ArrayConstant(array)))

    def linked(self, lazy: Lazy, parent: Parent) -> Lazy:
        """The value to use for an operand whose gradient goes to `parent`."""
        home = self.links.home(parent, lazy)
        if home.value is lazy.value:
            return lazy
        kernel = lookup("tie").kernel([lazy.value.type, home.value.type], {})
        return self._append(kernel, [lazy, home], (False, True))[0]

    def exported(self, tensor: Tensor, live: bool) -> Value:
        """The tensor as an output of a Block, through which a gradient flows only if `live`."""
        lazy = self.data_of(tensor) if self.speculation.active else self.snapshot(tensor)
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
        outside = needed.difference(*[item.outputs for item in ops if item.type != EXCHANGE])
        return ops, bool(outside)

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
        if any(True for item in ops for _ in free_sizes_of(item)):
            if not as_sizes:
                raise unknown_size()
            return sizes_from(ops, lazy.value, self.sizes)
        if ops[-1].type == "constant":
            return np.asarray(ops[-1].attrs["value"].array)
        with jax.ensure_compile_time_eval():  # `to_jax` traces inside the user's `jax.jit`
            return np.asarray(evaluate(Block((), ops, [lazy.value]), ())[0])

    def sizes_in(self, tensor: Tensor) -> np.ndarray:
        return self._compute(self.snapshot(tensor), as_sizes=True)

    def distance(self, start: Any, stop: Any) -> int | None:
        if are_sizes((start, stop)):
            # A saved Program cannot leave to Python a slice that an input's size cuts short.
            is_counted = self.counts.has_any(as_dims((start, stop)))
            return length if is_counted and type(length := stop - start) is int else None
        ends = [x.tensor if type(x) is DeviceNumber else x for x in (start, stop)]
        if not all(isinstance(x, Tensor) and x._type.size == 1 for x in ends):
            return None
        values = [self.snapshot(x).value for x in ends]
        varies = type(start) is DeviceNumber or any(map(self._lineage.varies, values))
        return self._lineage.distance(*values) if varies or self._history(values)[1] else None

    # Free sizes

    @property
    def has_free_sizes(self) -> bool:
        return self.sizes.is_used

    def size(self, dim: Dim) -> Any:
        return self.sizes.axis(dim)

    def fit(self, op: OpDef, signature: Sequence[Any], attrs: Mapping[str, Any]) -> Fit | None:
        return fit_for(self.sizes, OpCall(op, tuple(signature), attrs))

    def range_of_size(self, size: Any) -> Any:
        return self.sizes.range(self.size(as_dims(size)))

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
        if not self.counts.can_declare():
            return False
        ops, varies = self._history([self.snapshot(tensor).value])
        return varies or any(True for item in ops for _ in free_sizes_of(item))

    def counted(self, count: Tensor, most: Any) -> Any:
        return self.size(self.counts.of(count, as_dims(most)))

    def finish(self) -> None:
        """Guard or check what the trace took for granted of its free sizes."""
        if self.has_free_sizes:
            shapes = [x.lazy.value.shape for x in self.tracker.inputs]
            ops = Block((), self.speculation.root.ops, ()).walk()
            self.sizes.finish(ops, itertools.chain(*shapes))
            self.counts.finish()

    # Reads and writes

    def outside(self, find: Callable[[], Tensor], name: str) -> Tensor:
        found: Tensor = self.tracker.track(find(), call_of(find), name)
        return found

    def require_python(self, reason: str) -> None:
        raise Unsupported(reason)

    def exchange(self, row: Tensor, how: str | int | None) -> Tensor:
        if self.speculation.active or not self.has_guards:
            raise Unsupported("processes exchange tensors in a tensor branch or a saved Program")
        code = self.failure.value
        failure = self.snapshot(code.tensor) if type(code) is DeviceNumber else code
        kinds = [row._type, failure.value.type if type(failure) is Lazy else int]
        kernel = lookup(EXCHANGE).kernel(kinds, {"how": how})
        (result,) = self._append(kernel, [self.snapshot(row), failure], ())
        self.exchanged.append(result.value)
        made: Tensor = wrap(result, result.value.type)
        return made

    def shaped_like(self, tensor: Tensor, result: Tensor) -> Tensor:
        return resized(result, tensor._type.shape)

    def will_assign(self, tensor: Tensor, result: Tensor) -> None:
        self.writes += 1
        self.overlaps.will_write(tensor)
        for other in self.aliases.partners(tensor):  # a write has to reach what may be this tensor
            if other._view is not None:
                continue
            if not result._stop or result._type is not tensor._type:
                self.aliases.require_different(tensor, other)
                continue
            merged = where(self.aliases.same(tensor, other).tensor, result, other)
            self.overlaps.will_write(other)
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

    def will_refresh(self, view: Tensor, value: Tensor) -> None:
        if value._stop and (flag := self.tracked(view)) is not None:
            self.links.flags[value._data.value] = flag
        self.links.bind(view)
        if self.speculation.must_undo(view):
            self.aliases.identity(view)
            self.speculation.save(ViewData(view))

    def will_move_out(self, tensor: Tensor) -> None:
        self.tracker.require_unshared(tensor)
        self.aliases.require_separate(tensor)
        if (is_shared(tensor) or tensor._read_only) and self.speculation.must_undo(tensor):
            raise Unsupported("a tensor with views gets new memory under a tensor condition")

    def takes_as_contiguous(self, root: Tensor) -> None:
        if isinstance(tracked := self.tracker.tracked.get(id(root)), TensorInput):
            tracked.is_reshaped = True

    def is_contiguous(self, root: Tensor) -> bool:
        return self.tracker.is_contiguous(root)

    def will_change(self, tensor: Tensor, field: str) -> None:
        self.writes += 1
        if field == "_view" and self.tracker.tracks(tensor):
            raise Unsupported("an outside tensor with views changes its shape in place")
        self.tracker.will_write_tensor(tensor, field)
        self.aliases.require_separate(tensor)
        must_undo = self.speculation.must_undo(tensor)
        if field == "_stop" and (must_undo or tensor._data.value in self.links.flags):
            raise Unsupported("stop_gradient is set under a tensor condition")
        if field != "_grad" and must_undo:
            raise Unsupported("a detached tensor joins the tape under a tensor condition")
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

    def cleared_unread(self, tensor: Tensor) -> Gradient | None:
        if tensor._grad is not UNREAD_GRADIENT:
            return None
        tracked = self.tracker.tracked[id(tensor)]
        if (state := cleared(tracked.original._grad)) is not None:
            found = call_of(cleared, Field(tracked.source, "_grad"))
            self.tracker.guards.require(Is(found, Constant(state)))
            self.tracker.guards.note(f"{tracked.path}.grad", "set")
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
        if isinstance(low, Symbolic) or isinstance(high, Symbolic):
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
        error = out_of_range(what, None, *as_dims((low, high)))
        self.check(in_range(index, low, high, allow), error)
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
