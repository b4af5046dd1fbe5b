"""The backward walk over the tape. It dispatches ops, so it is the same eagerly and recorded."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.core.autograd import gradients, sparse
from tracer.core.autograd.node import Cotangent, Node, Parent, second_backward
from tracer.core.dispatch import OpNode, any_exists, cast, copy_of, filled, parent_of
from tracer.core.errors import located
from tracer.core.modes import modes, require_python
from tracer.core.registry import OpDef
from tracer.core.storage import Host
from tracer.core.tensor import Tensor, wrap
from tracer.ir.types import TensorType

# A Cotangent on its way to a leaf, where it may be sparse.
Arrival = tuple[Tensor | sparse.Sparse, Tensor | None]
Hook = Callable[[Tensor], Tensor | None]
_hook_ids = itertools.count()


def backward(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor | None], retain_graph: bool = False
) -> None:
    """Add the gradient of `outputs` to every leaf that they depend on."""
    hooks: list[Hook] = []
    for leaf, (gradient, exists) in _walk(outputs, seeds, None, (), retain_graph, False).items():
        gradients.accumulate(leaf, gradient, exists)
        if leaf._hooks:
            hooks += leaf._hooks.values()
    # In an order that does not depend on the graph, since other processes have to follow it too.
    for _, hook in sorted({x.serial: x for x in hooks if isinstance(x, FinalHook)}.items()):
        hook.finish()


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs` for each of `inputs`. No `.grad` changes.

    With `create_graph` the results can be differentiated in turn. An input that the outputs do
    not depend on gives None if `allow_unused`, and an error otherwise.
    """
    if not only_inputs:
        raise NotImplementedError(located("grad: only_inputs=False is not supported."))
    outputs, inputs = _listed(outputs), _listed(inputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(seeds) != len(outputs):
        raise ValueError(located(f"grad: {len(outputs)} outputs but {len(seeds)} grad_outputs."))
    blocked = [] if no_grad_vars is None else _listed(no_grad_vars)
    targets = [_exposed(x) for x in inputs]
    retain = create_graph if retain_graph is None else retain_graph
    found = _walk(outputs, seeds, targets, [_exposed(x) for x in blocked], retain, create_graph)
    results: list[Tensor | None] = []
    for position, target in enumerate(targets):
        gradient, exists = found.get(target, (None, None))
        unused = ValueError(
            located(
                f"grad: the outputs do not depend on input {position}, or it has "
                "stop_gradient=True. Pass allow_unused=True to get None for it."
            )
        )
        if gradient is None and not allow_unused:
            raise unused
        if exists is not None and modes.recorder is not None:
            modes.recorder.check(exists, unused)
        dense = None if gradient is None else sparse.densified(gradient)
        results.append(None if dense is None else copy_of(dense, create_graph))
    return results


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _exposed(tensor: Tensor) -> Parent:
    """The tensor's place on the tape, with every use of it visible."""
    if not isinstance(tensor, Tensor):
        raise TypeError(located(f"Expected a Tensor, got {type(tensor).__name__}."))
    if (edge := tensor._refresh()._edge) is not None:
        edge[0].expand()
    return _current(parent_of(tensor))


def _current(parent: Any) -> Parent:
    while type(parent) is tuple and parent[0].replaced is not None:
        parent = parent[0].replaced[parent[1]]
    found: Parent = parent
    return found


def _sorted_nodes(roots: Sequence[Parent], expand: bool) -> list[Node]:
    """Every node behind `roots`, each after all of its parents."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = [root[0] for root in roots if type(root) is tuple]
    while stack:
        node = stack.pop()
        if node is None:
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if expand:
                node.expand()
            stack += (node, None)
            for parent in node.replaced or node.parents:
                if type(parent) is tuple:
                    stack.append(parent[0])
    return order


def _walk(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    targets: Sequence[Parent] | None,
    blocked: Sequence[Parent],
    retain: bool,
    create_graph: bool,
) -> dict[Any, Arrival]:
    """The cotangent of each of `targets`, or of every leaf."""
    roots = [parent_of(output) for output in outputs]
    order = _sorted_nodes(roots, create_graph)
    recorder = modes.recorder
    if recorder is not None:
        parents = itertools.chain(roots, *[node.parents for node in order])
        recorder.will_walk(order, list(parents), targets)
    useful = None if targets is None else _leading_to(targets, blocked, order)
    last = order[0] if order and targets is None and recorder is None else None
    pending: dict[Node, dict[int, Any]] = {}
    found: dict[Any, Arrival] = {}

    def send(parent: Any, cotangent: Arrival) -> None:
        table: dict[Any, Any] = found
        if type(parent) is tuple:
            edge: Any = _current(parent) if parent[0].replaced else parent
            node, parent = edge
            table = pending.setdefault(node, {})
            if not (isinstance(cotangent[0], Tensor) or node.passes_sparse):
                cotangent = sparse.densified(cotangent[0]), cotangent[1]
        if (old := table.get(parent)) is not None:
            cotangent = gradients.total(old[0], cotangent[0]), any_exists([old[1], cotangent[1]])
        table[parent] = cotangent

    def sweep() -> None:
        for root, output, seed in zip(roots, outputs, seeds, strict=True):
            if root is not None:
                exists = None if recorder is None else recorder.tracked(output)
                send(root, (_seed(output, seed, create_graph), exists))
        for node in reversed(order):
            cotangents = pending.pop(node, None)
            if cotangents is None:
                continue
            for index in cotangents if node.hooks else ():
                cotangents[index] = _hooked(cotangents[index], node.hooks.get(index))  # type: ignore[union-attr]
            if useful is None:
                wrt = tuple([parent is not None for parent in node.parents])
            else:
                found.update({(node, i): item for i, item in cotangents.items()})
                wrt = tuple([useful(parent) for parent in node.parents])
                if True not in wrt and (not node.spent or _all_wanted(node, cotangents, targets)):
                    continue
            if node.spent:
                raise second_backward()
            # Only when nothing else is left to run, since a hook may read or change a `.grad`.
            if not (node is last and not found and node.add_to_leaves(cotangents)):
                wanted = itertools.compress(node.parents, wrt)
                if targets is None and type(node) is OpNode and _may_look_up(node.kernel.op):
                    results: Sequence[Any] = sparse.backward(node, cotangents, wrt)
                else:
                    results = node.backward(cotangents, wrt, create_graph)
                for parent, item in zip(wanted, results):
                    if item is not None:
                        send(parent, item)
            if not retain and recorder is None:
                node.release(list(cotangents))
            elif not retain and recorder is not None:
                recorder.release(node, list(cotangents))
        for leaf in found:
            if type(leaf) is not tuple and leaf._hooks:
                found[leaf] = _hooked(found[leaf], leaf._hooks)

    outer = modes.grad, modes.amp
    try:
        modes.grad, modes.amp = create_graph, None
        sweep()  # not inline: in Python 3.13, Ctrl-C at the end of a loop can skip a `finally`
    finally:
        modes.grad, modes.amp = outer
    return found


def _may_look_up(op: OpDef) -> bool:
    return op.reverse is not None or op.name == sparse.LOOKUP


def _all_wanted(node: Node, outputs: dict[int, Any], targets: Sequence[Parent] | None) -> bool:
    return {(node, index) for index in outputs} <= set(targets or ())


def _leading_to(
    targets: Sequence[Parent], blocked: Sequence[Parent], order: list[Node]
) -> Callable[[Parent], bool]:
    """A test of whether a gradient sent to a parent can get to one of `targets`."""
    ends, stops = set(targets) - {None}, set(blocked)
    open_nodes: set[Node] = set()

    def useful(parent: Parent) -> bool:
        parent = _current(parent)
        leads = parent in ends or (type(parent) is tuple and parent[0] in open_nodes)
        return leads and parent not in stops

    for node in order:
        if node.spent or any(map(useful, node.parents)):
            open_nodes.add(node)
    return useful


@functools.lru_cache(maxsize=16)
def _one(type: TensorType) -> Host:
    return Host(np.ones(type.shape, type.dtype), used=True)


def _seed(output: Tensor, seed: Tensor | None, create_graph: bool) -> Tensor:
    type = output._type
    if seed is None:
        if modes.recorder is None and not type.shape:
            one: Tensor = wrap(_one(type), type)
            return one
        return filled(type, 1)
    if not isinstance(seed, Tensor) or seed.shape != output.shape:
        found = seed.shape if isinstance(seed, Tensor) else seed.__class__.__name__
        raise ValueError(located(f"A tensor of shape {output.shape} got the gradient {found}."))
    return copy_of(seed, create_graph) if seed._type is type else cast(seed, dtype=type.dtype.name)


def _hooked(cotangent: Arrival, hooks: dict[int, Hook] | None) -> Arrival:
    if not hooks:
        return cotangent
    arrived, exists = cotangent
    arrived = arrived if isinstance(arrived, Tensor) else sparse.masked(arrived)
    gradient = sparse.densified(arrived)
    for hook in list(hooks.values()):
        result = hook(gradient)
        if result is not None:
            gradient = _seed(gradient, result, modes.grad)
    return sparse.replaced(arrived, gradient), exists


class FinalHook:
    """A hook for many leaves. `finish` runs once, after a `backward` that gets to any of them."""

    def __init__(self, finish: Callable[[], None], serial: int) -> None:
        self.finish = finish
        self.serial = serial

    def __call__(self, gradient: Tensor) -> None:
        return None


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self._hooks, self._id = hooks, next(_hook_ids)
        hooks[self._id] = hook

    def remove(self) -> bool:
        """Take the hook off. False if it was off already."""
        return self._hooks.pop(self._id, None) is not None


def register_hook(tensor: Tensor, hook: Hook) -> HookHandle:
    """Call `hook(gradient)` in each backward pass; a Tensor that it returns replaces it."""
    require_python("a gradient hook is registered")
    place = _exposed(tensor)
    if place is None:
        raise RuntimeError(located("A tensor with stop_gradient=True gets no gradient to hook."))
    if isinstance(place, Tensor):
        place._hooks = place._hooks or {}
        return HookHandle(place._hooks, hook)
    node, index = place
    node.hooks = node.hooks or {}
    return HookHandle(node.hooks.setdefault(index, {}), hook)


def is_hooked(tensor: Tensor) -> bool:
    """Whether a hook, or `retain_grads`, waits for this tensor's gradient."""
    if tensor._edge is None:
        return bool(tensor._hooks)
    edge: Any = _current(tensor._edge)
    return bool(edge[0].hooks and edge[0].hooks.get(edge[1]))


def retain_grads(tensor: Tensor) -> None:
    """Have `backward` store this tensor's gradient even though it is not a leaf."""
    require_python("retain_grads() is called")
    owner = weakref.ref(tensor)

    def store(gradient: Tensor) -> None:
        if (target := owner()) is not None:
            gradients.accumulate(target, copy_of(gradient), None)

    if (
        tensor._refresh()._edge is not None
        and not tensor._stop
        and not vars(tensor).get("_retains")
    ):
        vars(tensor)["_retains"] = True
        register_hook(tensor, store)


class _CustomNode(Node):
    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Tensor], function: Any) -> None:
        super().__init__([parent_of(x) for x in inputs])
        self.inputs = [x._type for x in inputs]
        self.outputs = [x._type for x in outputs]
        self.function = function

    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        seeds = [
            copy_of(cotangents[i][0], create_graph) if i in cotangents else filled(type, 0)
            for i, type in enumerate(self.outputs)
        ]
        results = checked_gradients(self.function(*seeds), self.inputs, create_graph)
        return [None if x is None else (x, None) for x in itertools.compress(results, wrt)]

    def release(self, outputs: Sequence[int]) -> None:
        super().release(outputs)
        self.function = None


def checked_gradients(result: Any, inputs: Sequence[TensorType], create_graph: bool) -> list[Any]:
    """What a custom backward function returned, as one gradient or None for each input."""
    results = _listed(result)
    if len(results) != len(inputs):
        raise ValueError(
            located(
                f"A custom backward must return one gradient for each of the {len(inputs)} "
                f"tensor inputs, but it returned {len(results)}."
            )
        )
    return [
        None if x is None or not type.inexact else _seed(wrap(None, type), x, create_graph)
        for x, type in zip(results, inputs, strict=True)
    ]


def with_backward(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], function: Callable[..., Any]
) -> list[Tensor]:
    """Copies of `outputs` whose gradients `function(*gradients)` turns into those of `inputs`."""
    require_python("a custom gradient is attached")
    results = [copy_of(output) for output in outputs]
    if modes.grad and any(parent_of(x) is not None for x in inputs):
        node = _CustomNode(inputs, outputs, function)
        for index, result in enumerate(results):
            if result._type.inexact:
                result._edge, result._stop = (node, index), False
    return results
