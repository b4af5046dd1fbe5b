"""Makes the tensors that outlive a call share memory as they would have eagerly.

A Program gives each its own array. So those that are views are linked to their bases afterwards,
wherever the caller can reach two tensors in the same memory.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any

from tracer.core import views
from tracer.core.tensor import Tensor
from tracer.jit.frontend.state import Trace
from tracer.jit.guards.effects import Invoke
from tracer.jit.guards.outputs import Apply, Output, TupleOf, apply
from tracer.jit.guards.sources import Constant
from tracer.jit.symbolic.numbers import DeviceNumber, Truth

Build = Callable[[object], Output]


def link_views(trace: Trace, made: list[Tensor], build: Build) -> list[Invoke]:
    """The links for the new tensors in `made`. A base that `build` has to make is added to it."""
    inputs = [tracked.stand_in for tracked in trace.tracker.inputs]
    holders = collections.Counter(map(views.root_of, [*inputs, *made]))
    chosen = list(trace.graph.overlaps.shared(list(holders)))
    calls = [call for tensor in chosen for call in _link_chosen(trace, tensor, build)]
    aliases, linked = trace.graph.aliases, {}
    shared = {root for root, count in holders.items() if count > 1} | set(made)
    for root in filter(aliases.is_merged, holders):
        shared.update(*[(root, x) for x in aliases.partners(root) if x in holders])
    for tensor in made:  # which may grow meanwhile
        if tensor._view is not None and views.root_of(tensor) in shared:
            linked[tensor] = _link(Constant(True), tensor, tensor._view, build)
    calls += [linked[tensor] for tensor in sorted(linked, key=_depth)]
    return list(map(Invoke, calls))


def _depth(tensor: Tensor) -> int:
    return 0 if tensor._view is None else 1 + _depth(tensor._view.memory.base)


def _link_chosen(trace: Trace, tensor: Tensor, build: Build) -> Iterator[Apply]:
    """For a tensor that a branch chose: a link for each view that it may be, if that is known."""
    aliases = trace.graph.aliases
    candidates, known = aliases.identity(tensor).candidates, set()
    is_known: Truth = False
    for serial in sorted(candidates & aliases.views.keys(), key=str):
        view = aliases.views[serial]._view
        if view is not None and aliases.can_tell(tensor, tensor) and _is_at_hand(trace, view):
            is_it = aliases.same(tensor, aliases.views[serial])
            is_known |= is_it
            known.add(serial)
            yield _link(build(is_it), tensor, view, build)
    # A check makes each call wait and keep its inputs, so it is left out where it cannot fail.
    may_fail = any(type(x) is not int or (x % 2 and x not in known) for x in candidates)
    if may_fail and trace.graph.has_guards:  # a Program that stands alone returns no views
        trace.graph.overlaps.require_no_view(tensor, unless=is_known)


def _is_at_hand(trace: Trace, view: views.View) -> bool:
    """Whether the base is surely no view, and nothing that `view` needs was made in a branch."""
    base = view.memory.base
    if trace.graph.aliases.identity(base).bases:
        return False
    parts = [base, *[_operand(arg) for step in view.steps for arg in step.args]]
    tensors = [x for x in parts if isinstance(x, Tensor)]
    return base._view is None and all(trace.graph.can_use(x._data) for x in tensors)


def _operand(arg: object) -> object:
    """A number that the Program computes stays on the device."""
    return arg.tensor if type(arg) is DeviceNumber else arg


def _link(test: Output, tensor: Tensor, view: views.View, build: Build) -> Apply:
    path = [
        TupleOf((Constant(step.kind), build(tuple(map(_operand, step.args))), build(step.shape)))
        for step in view.steps
    ]
    ends = build(tensor), build(view.memory.base)
    return apply(_link_if, test, *ends, TupleOf(tuple(path)), Constant(view.tracks))


def _link_if(test: bool, tensor: Tensor, base: Tensor, path: Any, tracks: bool) -> None:
    if test and tensor._view is None:
        views.link(tensor, base, path, tracks)
