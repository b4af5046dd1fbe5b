"""The display of a Layer, and `summary`."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax

from tracer.core.dtypes import DTypeLike
from tracer.core.modes import no_grad, require_python
from tracer.core.random import get_rng_state, set_rng_state
from tracer.core.tensor import Tensor
from tracer.jit.function import not_to_static
from tracer.jit.kinds import signature_of
from tracer.nn.layer import Layer
from tracer.ragged import Ragged
from tracer.tensor.creation import zeros
from tracer.viz.markup import counted, escape, page, shortened

_MOST_LINES = 30  # that the display of a layer starts with


def layer_html(layer: Layer) -> str:
    """A tree that opens on a click. Runs of equal sublayers are shown once."""
    depths = [name.count(".") for name, _ in layer.named_sublayers()]
    depth = sorted(depths)[_MOST_LINES] if len(depths) > _MOST_LINES else len(depths)
    total, trainable = _count(layer.parameters())
    frozen = f", {trainable:,} trainable" if trainable != total else ""
    mode = "training" if layer.training else "evaluation"
    return page(
        f'<div class="tree">{_branch("", layer, max(depth, 1), ())}</div>'
        f'<span class="dim">{counted(total, "parameter")}{frozen} · {mode} mode</span>'
    )


def _branch(name: str, layer: Layer, depth: int, above: tuple[Layer, ...], copies: int = 1) -> str:
    count = _count(layer.parameters())[0]
    total = f"{copies} × " * (copies > 1) + f"{count:,}" if count else ""
    row = _row(name, f"<b>{escape(type(layer).__name__)}</b>", layer.extra_repr(), total)
    if any(layer is other for other in above):
        return f'<div class="row">{row}</div>'
    members = []
    for key, tensor in (*layer.named_parameters("", False), *layer.named_buffers("", False)):
        note = "not trained" * tensor.stop_gradient
        members.append(f'<div class="row">{_row(key, escape(tensor._type), note)}</div>')
    children = list(layer.named_children())
    for _, equal in itertools.groupby(children, lambda child: _structure(child[1])):
        run, times = list(equal), 1
        if len(run) > 2 and run[0][0].isdigit():
            run, times = [(f"{run[0][0]}–{run[-1][0]}", run[0][1])], len(run)
        members += [_branch(key, child, depth - 1, (*above, layer), times) for key, child in run]
    if not members:
        return f'<div class="row">{row}</div>'
    opened = " open" if depth > 0 and (children or not above) else ""
    return (
        f'<details{opened}><summary class="row">{row}</summary>'
        f'<div class="members">{"".join(members)}</div></details>'
    )


def _structure(layer: Layer) -> list[Any]:
    layers = [(type(x), x.extra_repr()) for x in layer.sublayers(include_self=True)]
    return [*layers, *[(x._type, x.stop_gradient) for x in layer.parameters()]]


def _row(name: str, kind: str, note: str, count: str = "") -> str:
    return (
        f"<span>{escape(name)} {kind} "
        f'<span class="dim" title="{escape(note)}">{escape(shortened(note, 72))}</span></span>'
        f'<span class="count">{count}</span>'
    )


def _count(parameters: Iterable[Tensor]) -> tuple[int, int]:
    sizes = [(parameter.size, parameter.stop_gradient) for parameter in parameters]
    return sum(size for size, _ in sizes), sum(size for size, frozen in sizes if not frozen)


def summary(
    net: Layer,
    input_size: Any = None,
    dtypes: DTypeLike | Sequence[DTypeLike] = None,
    input: Any = None,
) -> dict[str, int]:
    """Run `net` once, print each layer's shapes and parameter count, and return the totals.

    Give `input` (a Tensor or Ragged, or a list or dict of them), or `input_size` (a shape or an
    InputSpec, or a list of them; None and -1 stand for 1) with `dtypes`. The layer runs in
    evaluation mode and is left as it was. The keys are "total_params" and "trainable_params".
    """
    require_python("summary() prints")
    if not isinstance(net, Layer):
        raise TypeError(f"summary takes a Layer, not {type(net).__name__}.")
    if input is None:
        input = zeros_of(input_size, dtypes)
    print_calls(_calls(net, input), "Params")
    total, trainable = _count(net.parameters())
    megabytes = sum(x.size * x.dtype.itemsize for x in net.parameters()) / 1e6
    print(f"Total params: {total:,} ({megabytes:,.2f} MB)")
    print(f"Trainable params: {trainable:,}\nNon-trainable params: {total - trainable:,}")
    return {"total_params": total, "trainable_params": trainable}


def print_calls(calls: Sequence[Sequence[str]], *counts: str) -> None:
    """Print a table of each call's layer, input shape, output shape and `counts`."""
    rows = [("Layer (type)", "Input shape", "Output shape", *counts), *calls]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([*map(str.ljust, row[:3], widths), *map(str.rjust, row[3:], widths[3:])])
        for row in rows
    ]
    rule = "-" * len(lines[0])
    print(lines[0], rule, *lines[1:], rule, sep="\n")


def zeros_of(input_size: Any, dtypes: Any) -> list[Tensor]:
    if input_size is None:
        raise ValueError("Give an input_size, such as (1, 3, 224, 224).")
    sizes = input_size if isinstance(input_size, list | tuple) else [input_size]
    if all(size is None or isinstance(size, int) for size in sizes):
        sizes = [sizes]
    kinds = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(sizes)
    if len(kinds) != len(sizes):
        raise ValueError(f"summary was given {len(sizes)} input sizes but {len(kinds)} dtypes.")
    return [
        zeros(
            [1 if n is None or n == -1 else n for n in getattr(size, "shape", size)],
            getattr(size, "dtype", None) if kind is None else kind,
        )
        for size, kind in zip(sizes, kinds)
    ]


def _calls(net: Layer, input: Any) -> list[tuple[str, str, str, str]]:
    """A row for each call of a layer that has no sublayers, or has parameters of its own."""
    rows: list[tuple[str, str, str, str]] = []
    seen: set[int] = set()

    def note(name: str, layer: Layer, inputs: Any, outputs: Any) -> None:
        below = layer.sublayers()
        # The sublayers of some layers, such as an RNN's cells, only hold weights.
        innermost = seen.isdisjoint(map(id, below))
        parameters = layer.parameters(include_sublayers=innermost)
        if innermost or parameters:
            count = "shared" if parameters and id(layer) in seen else f"{_count(parameters)[0]:,}"
            rows.append((*described_call(name, layer, inputs, outputs), count))
        seen.add(id(layer))

    watch_calls(net, input, note)
    return rows


def watch_calls(net: Layer, input: Any, note: Callable[[str, Layer, Any, Any], None]) -> None:
    """Run `net` once and leave it as it was. `note` gets each layer's name, inputs and outputs."""
    with _left_as_it_was(net) as cleanup, no_grad():
        for name, layer in net.named_sublayers(include_self=True):
            cleanup.callback(layer.register_forward_post_hook(functools.partial(note, name)).remove)
        args, kwargs = _arguments(net, input)
        not_to_static(lambda: net(*args, **kwargs))()


def _arguments(net: Layer, input: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A list or dict is several arguments if `forward` takes them so, and otherwise one."""
    if not isinstance(input, list | tuple | Mapping):
        return [input], {}
    args, kwargs = ((), input) if isinstance(input, Mapping) else (input, {})
    try:
        signature_of(net.forward).bind(*args, **kwargs)
    except TypeError:
        return [input], {}
    return args, kwargs


@contextlib.contextmanager
def _left_as_it_was(net: Layer) -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(set_rng_state, get_rng_state())
        for layer in net.sublayers(include_self=True):
            cleanup.callback(setattr, layer, "training", layer.training)
        net.eval()
        yield cleanup


def described_call(name: str, layer: Layer, inputs: Any, outputs: Any) -> tuple[str, str, str]:
    title = f"{name} ({type(layer).__name__})" if name else type(layer).__name__
    return title, _shapes(inputs), _shapes(outputs)


def _shapes(tree: Any) -> str:
    leaves = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Ragged))
    found = [x for x in leaves if isinstance(x, Tensor | Ragged)]
    return ", ".join(f"{'Ragged' * isinstance(x, Ragged)}{x.shape}" for x in found)
