"""`jit.export`: StableHLO, for a runtime that has JAX and no tracer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import x64
from tracer.core.modes import require_python
from tracer.core.random import state_from_key, state_tensor
from tracer.jit.saving.choices import merged
from tracer.jit.saving.closed import Closed, poisoned
from tracer.jit.saving.results import Assembler
from tracer.jit.saving.target import Target
from tracer.runtime.program import as_function
from tracer.storage.atomic import replacing
from tracer.storage.tensor_file import FilePath, host_array
from tracer_ops import portable

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(
    layer: Any,
    path: FilePath,
    input_spec: Any = None,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
) -> None:
    """Write a layer in eval mode, or a function, with its weights, for `jax.export.deserialize`.

    The result takes one argument for each InputSpec, in order. A Ragged, in or out, is a tuple of
    its rows and each level's offsets. Where the layer would raise, its float outputs are NaN, and
    its integers their least value. A model that samples takes a `jax.random.key` last.
    Dtypes are the specs' own, so pass 64-bit NumPy arrays inside `with jax.enable_x64(True):`.
    """
    require_python("a file is saved")
    if not platforms or not set(platforms) <= set(_PLATFORMS):
        raise ValueError(f"platforms is a list of some of {_PLATFORMS}, not {platforms!r}.")
    traced = Target(layer, input_spec).trace(training=False, counts=False)
    closed = traced.closed
    for tracked, _ in closed.writes:
        if tracked.original is not state_tensor():
            remedy = "An export has no state. Use jit.save, or to_jax with jax.export."
            raise closed.refusal(f"it overwrites {tracked.path}", remedy, tracked.path)
    examples = [tensor for parts in traced.inputs for tensor in parts]
    tensors = [tracked.original for tracked in closed.tensors]
    weights = {x: host_array(x) for x in tensors if x._data is not None}
    program = as_function(closed.program)

    def forward(*arguments: Any) -> Any:
        arrays = weights | dict(zip(examples, jax.tree.leaves(arguments)))
        if closed.is_random:
            arrays[state_tensor()] = state_from_key(arguments[-1])
        outputs = program(*[arrays[tensor] for tensor in tensors])
        result = _Plain(closed, outputs).build(closed.result)
        kinds = {jnp.asarray(x).dtype.kind for x in jax.tree.leaves(result) if type(x) is not str}
        if closed.failure is not None and kinds <= set("bu"):
            raise closed.refusal(
                "none of its results could show that a check on the inputs has failed",
                "Return a float or a signed integer too.",
            )
        return result

    described = [tuple(x._type.abstract() for x in parts) for parts in traced.inputs]
    key = [jax.eval_shape(jax.random.key, 0)] if closed.is_random else []
    with portable(), x64.enabled():
        exporter = jax.export.export(jax.jit(forward), platforms=tuple(platforms))
        exported = exporter(*[parts if len(parts) > 1 else parts[0] for parts in described], *key)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())


class Arrays(Assembler):
    """A Result with JAX arrays for leaves."""

    def __init__(self, closed: Closed, outputs: Sequence[jax.Array]) -> None:
        self.closed, self.outputs = closed, outputs
        self.failure = None if closed.failure is None else outputs[closed.failure]

    def tensor(self, output: int, live: bool) -> Any:
        array = self.outputs[output]
        return poisoned(array if live else jax.lax.stop_gradient(array), self.failure)

    def number(self, output: int) -> Any:
        return self.tensor(output, False)

    def choice(self, output: int, options: list[object]) -> Any:
        raise self.closed.refusal(
            "a tensor decides the type or the shape of what it returns",
            "Return the same kinds of values on every path.",
        )

    def record(self, name: str | None, fields: dict[str, object]) -> Any:
        return fields if name is None else super().record(name, fields)


class _Plain(Arrays):
    def choice(self, output: int, options: list[object]) -> Any:
        found = merged(self.closed.program, output, self.outputs[output], options)
        return super().choice(output, options) if found is None else found

    def ragged(self, parts: list[object]) -> Any:
        return tuple(parts)

    def record(self, name: str | None, fields: dict[str, object]) -> Any:
        return fields if name is None else tuple(fields.values())
