"""`jit.save`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.core.modes import require_python
from tracer.core.random import state_tensor
from tracer.core.tensor import Parameter, Tensor
from tracer.ir.document import Unwritable, Writer
from tracer.ir.sizes import names_in
from tracer.jit.errors import CaptureError
from tracer.jit.saving.loading import KIND, VERSION, file_name
from tracer.jit.saving.symbolic import Traced
from tracer.jit.saving.target import Target
from tracer.jit.saving.translated import ERRORS, Variant
from tracer.jit.symbolic.facts import Fact
from tracer.nn.layer import live_state
from tracer.storage import tensor_file
from tracer.storage.tensor_file import FilePath

_EXAMPLE_SIZES = (8, 32, 256, 2, 1)


def save(layer: Any, path: FilePath, input_spec: Any = None) -> None:
    """Write a layer or a function, with its weights, to `path + ".program.safetensors"`.

    `input_spec` has an InputSpec, an example tensor or a constant for each argument. It defaults to
    the one given to `to_static`, and then to the shapes that were last traced. A layer is saved in
    both its modes, with its other `to_static` methods. What cannot be captured whole raises
    CaptureError, and nothing is written.
    """
    require_python("a file is saved")
    name, target = file_name(path), Target(layer, input_spec)
    state, writer = _State(target), Writer()
    targets = {"forward": target} | {
        k: Target(x, None, target) for k, x in target.methods().items()
    }
    refused: dict[str, str] = {}  # methods that were never promised to be whole
    traces: dict[str, dict[str, Traced | str]] = {}
    for key, each in targets.items():
        try:
            traces[key] = {"eval": state.add_used(each.trace(training=False))}
        except CaptureError as error:
            if each is target or each.function._input_spec is not None:
                raise
            refused[key] = str(error)
    arrays = tensor_file.host_arrays({key: tensor for key, _, tensor in state.entries})
    weights = [(tensor, tensor._data) for _, _, tensor in state.entries]
    for key, modes in traces.items() if target.layer is not None else ():
        try:
            traced = targets[key].trace(training=True)
            if target.is_copy and any(x._data is not data for x, data in weights):
                raise CaptureError("its train() changes weights, of which the file has one copy.")
            modes["train"] = state.add_used(traced)
        except Exception as error:  # such as a forward that wants labels in training
            modes["train"] = str(error) or repr(error)
    arrays |= tensor_file.host_arrays({key: x for key, _, x in state.entries[len(weights) :]})
    nodes = {key: _method(modes, targets[key], state, writer) for key, modes in traces.items()}
    document = {
        **nodes.pop("forward"),
        "state": [{"array": key, "kind": kind} for key, kind, _ in state.entries],
        "names": list(state.names.items()),
        "methods": nodes | refused,
    }
    tensor_file.write(name, KIND, VERSION, document, arrays | writer.arrays)


def _method(modes: Any, target: Target, state: _State, writer: Writer) -> dict[str, object]:
    node, train = _variant(modes["eval"], target, state, writer), modes.get("train")
    if isinstance(train, Traced):
        try:
            train = _variant(train, target, state, writer)
        except CaptureError as error:
            train = str(error)
    arguments = writer.attribute(target.signature.encoded())
    return {"arguments": arguments, "eval": node, "train": None if train == node else train}


class _State:
    """The tensors to store, each once, and all the names that they go by."""

    def __init__(self, target: Target) -> None:
        self.entries: list[tuple[str, str, Tensor]] = []
        self.positions: dict[Tensor, int] = {}
        self.names: dict[str, int] = {}
        self._target = target
        for name, tensor in live_state(target.layer).items() if target.layer is not None else ():
            self._add(name, tensor, "buffer")

    def _add(self, name: str, tensor: Tensor, kind: str) -> None:
        if tensor not in self.positions:
            if isinstance(tensor, Parameter):
                kind = "frozen" if self._target.is_frozen(tensor) else "parameter"
            self.positions[tensor] = len(self.entries)
            self.entries.append((name, kind, tensor))
        self.names[name] = self.positions[tensor]

    def add_used(self, traced: Traced) -> Traced:
        """Add what the function reaches outside any `state_dict`, named by how it gets there."""
        closed = traced.closed
        for tracked in (*closed.tensors, *[tracked for tracked, _ in closed.writes]):
            tensor = tracked.original
            if tensor._data is None or tensor is state_tensor() or tensor in self.positions:
                continue
            words = re.findall(r"[A-Za-z0-9][A-Za-z0-9_]*", tracked.path)
            name = "_".join(x for x in words if x not in ("function", "self", "sub_layers"))
            name = f"{name or 'tensor'}_{len(self.entries)}"
            self._add(name, tensor, "buffer" if tensor.persistable else "other")
        return traced


def _variant(traced: Traced, target: Target, state: _State, writer: Writer) -> dict[str, object]:
    closed = traced.closed
    tensors = [*itertools.chain(*traced.inputs), *state.positions, state_tensor()]
    places = {tensor: place for place, tensor in enumerate(tensors)}
    try:
        block = writer.block(closed.program)
    except Unwritable as error:
        raise closed.refusal(
            f"it calls the JAX function {error}, which a file cannot hold",
            "Write that part with tracer's ops, or use jit.export.",
            error.op.source if error.op else None,
        ) from None
    _unshard(block)
    node = {
        "inputs": [[writer.type(x._type) for x in parts] for parts in traced.inputs],
        "bounds": [],
        "block": block,
        "places": [places[tracked.original] for tracked in closed.tensors],
        "writes": [[places[tracked.original], output] for tracked, output in closed.writes],
        "result": writer.attribute(closed.result),
        "failure": closed.failure,
        "errors": [_described(error) for error in closed.errors],
    }
    variant = Variant(node, writer.arrays, target.signature, [x._type for x in state.positions])
    fault = None
    for example in _examples(node, traced.facts):
        node["example"] = example
        try:
            variant.verify()
            return node
        except (ValueError, IndexError) as error:
            fault = fault or error
    raise closed.refusal(f"the Program would not load ({fault})", "Give fixed sizes instead.")


def _unshard(block: Any) -> None:
    """Drop the `shard` ops: they change no value, and the loader may have other devices."""
    for op in block["ops"]:
        if op["op"] == "shard":
            op.update(op="assign", attrs={})
        for item in op["attrs"].values():
            if type(item) is dict and "block" in item:
                _unshard(item["block"])


def _examples(node: Any, facts: Sequence[Fact]) -> Iterator[dict[str, int]]:
    """Sizes to check the Program with, here and on loading."""
    shapes = [type[1] for parts in node["inputs"] for type in parts]
    names = names_in(" ".join(str(size) for shape in shapes for size in shape))
    examples = [dict.fromkeys(names, size) for size in _EXAMPLE_SIZES]
    known = [fact for fact in facts if set(names_in(fact.size)) <= set(names)]
    return iter(sorted(examples, key=lambda sizes: sum(not fact.holds(sizes) for fact in known)))


def _described(error: BaseException) -> list[str]:
    """An error's nearest built-in class, and its message, less the folders of the saver's file."""
    kinds = [kind.__name__ for kind in type(error).__mro__ if ERRORS.get(kind.__name__) is kind]
    message = error.args[0] if isinstance(error, KeyError) and error.args else error
    text = re.sub(r"\(at .*[/\\](?=[^/\\]+:\d+\)$)", "(at ", str(message))
    return [kinds[0] if kinds else "RuntimeError", text]
