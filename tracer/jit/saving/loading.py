"""`jit.load`, and the layer that it gives."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracer.core.modes import require_python, traceable
from tracer.core.storage import Opaque
from tracer.core.tensor import Parameter, Tensor, from_host
from tracer.ir.document import MAX_DEPTH, Reader, Writer, expect
from tracer.jit.errors import CaptureError
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.function import to_static
from tracer.jit.saving import format_1
from tracer.jit.saving.signature import Signature
from tracer.jit.saving.translated import Variant
from tracer.nn.layer import Layer
from tracer.storage import tensor_file
from tracer.storage.tensor_file import Array, FilePath, unreadable
from tracer.tensor.creation import to_tensor

KIND, VERSION = "Program", 2
SUFFIX = ".program.safetensors"


def file_name(path: object, suffix: str = SUFFIX) -> str:
    """The file for a path, which as in Paddle is a prefix."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path must be a string or a Path, not {type(path).__name__}.")
    name = os.fsdecode(path)
    if not os.path.basename(name):
        raise ValueError(f"The path {name!r} is a folder. Add a name, as in {name + 'model'!r}.")
    return name if name.endswith(suffix) else name + suffix


def _existing(path: Any) -> str:
    """The file to load: `path` plus the suffix, or else `path` itself, for a renamed file."""
    name, given = file_name(path), os.fsdecode(path)
    if os.path.exists(name):
        return name
    if os.path.exists(f"{given}.pdiparams"):
        cause = "it is a Program of Paddle's. Build the layer, and tracer.load its .pdparams file."
        raise unreadable(given, cause)
    return given if os.path.isfile(given) else name


class _Saved:
    """What a file says, apart from the weights. It never changes."""

    version = 1  # of a pickle that names none

    def __init__(self, document: Any, arrays: Mapping[str, Array], state: list[Tensor]) -> None:
        self.version = VERSION
        self.signature = Signature.decoded(Reader({}, {}).attribute(document["arguments"]))
        self.names = [entry["array"] for entry in document["state"]]
        self.types = [tensor._type for tensor in state]
        constants = {name: x for name, x in arrays.items() if name.startswith("#constant")}
        self.eval = Variant(document["eval"], constants, self.signature, self.types)
        self.eval.verify()
        self.train: Variant | str = self.eval
        if type(document["train"]) is str:
            self.train = document["train"]
        elif document["train"] is not None:
            self.train = Variant(document["train"], constants, self.signature, self.types)
            self.train.verify()

    def __deepcopy__(self, memo: dict[int, object]) -> _Saved:
        return self

    def upgraded(self, state: list[Tensor]) -> _Saved:
        """In place of one that was unpickled with modes of format 1."""
        train = self.train.node if isinstance(self.train, Variant) else self.train
        document = {
            "arguments": Writer().attribute(self.signature.encoded()),
            "state": [{"array": name} for name in self.names],
            "eval": self.eval.node,
            "train": None if self.train is self.eval else train,
        }
        constants, dtypes = self.eval.arrays, [tensor.dtype.name for tensor in state]
        document = format_1.upgraded_document(document, constants, dtypes, narrow=True)
        return _Saved(document, constants, state)


@traceable
def _run(saved: Opaque, training: bool, state: list[Tensor], args: Args, kwargs: Kwargs) -> Any:
    model: _Saved | str = saved.function
    if isinstance(model, str):
        raise CaptureError(f"This method was not saved. {model}")
    for name, tensor, type in zip(model.names, state, model.types):
        if getattr(tensor, "_type", None) is not type:
            raise ValueError(f"{name} was saved as {type}, and the Program takes nothing else.")
    variant = model.train if training else model.eval
    if isinstance(variant, str):
        raise CaptureError(
            f"Only evaluation mode was saved, so call eval(). In training, {variant}"
        )
    return variant(state, args, kwargs)


class TranslatedLayer(Layer):
    """A layer from `jit.load`, with the saved layer's `state_dict` names. It starts in eval mode.

    A call is one XLA call, which many sizes share, and gradients flow through it.
    """

    def __init__(self, document: Any, arrays: dict[str, Array]) -> None:
        super().__init__()
        self._saved_places: list[tuple[dict[str, Any], str]] = []
        self._saved_program = Opaque(None)
        state = [self._restore(entry, arrays) for entry in expect(document["state"], list)]
        for name, position in expect(document["names"], list):
            self._adopt(name, state[position], document["state"][position]["kind"], position)
        if len(self._saved_places) != len(state):
            raise ValueError("a weight has no name")
        self._saved_program = Opaque(_Saved(document, arrays, state))
        for name, node in expect(document.get("methods", {}), dict).items():
            if not name.isidentifier() or hasattr(self, name):
                raise ValueError(f"the name {name[:60]!r} is not free for a method")
            saved = node if type(node) is str else _Saved({**document, **node}, arrays, state)
            specs = None if isinstance(saved, str) else saved.signature.arguments
            vars(self)[name] = to_static(_Method(self, Opaque(saved)), input_spec=specs)
        self.eval()
        to_static(self)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if (saved := self._saved_program.function).version == 1:
            weights = [registry[name] for registry, name in self._saved_places]
            self._saved_program = Opaque(saved.upgraded(weights))

    def _restore(self, entry: Any, arrays: dict[str, Array]) -> Tensor:
        tensor = from_host(arrays[entry["array"]])
        if entry["kind"] not in ("parameter", "frozen"):
            return tensor
        return Parameter(tensor, trainable=entry["kind"] == "parameter")

    def _adopt(self, name: str, tensor: Tensor, kind: str, position: int) -> None:
        """Put a tensor where its dotted name says, among plain layers made for the purpose."""
        *path, last = expect(name, str).split(".", MAX_DEPTH)
        owner: Layer = self
        for key in path:
            if key not in owner._sublayer_table:
                owner.add_sublayer(_vacant(owner, key), Layer())
            owner = owner._sublayer_table[key]
        if isinstance(tensor, Parameter):
            owner.add_parameter(_vacant(owner, last), tensor)
        else:
            owner.register_buffer(
                _vacant(owner, last), tensor, {"buffer": True, "other": False}[kind]
            )
        if position == len(self._saved_places):
            is_parameter = isinstance(tensor, Parameter)
            registry = owner._parameter_table if is_parameter else owner._buffer_table
            self._saved_places.append((registry, last))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run the Program on Tensors, Raggeds or NumPy arrays that fit its InputSpecs."""
        return self._call(self._saved_program, inputs, kwargs)

    def _call(self, saved: Opaque, inputs: Args, kwargs: Kwargs) -> Any:
        state = [registry[name] for registry, name in self._saved_places]
        return _run(saved, self.training, state, _as_tensors(list(inputs)), _as_tensors(kwargs))


class _Method:
    """A saved method other than `forward`."""

    def __init__(self, layer: TranslatedLayer, saved: Opaque) -> None:
        self.layer, self.saved = layer, saved

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.layer._call(self.saved, inputs, kwargs)


def _as_tensors(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _as_tensors(x) for key, x in item.items()}
    if isinstance(item, list | tuple):
        return [_as_tensors(x) for x in item]
    return to_tensor(item) if isinstance(item, np.ndarray) else item


def _vacant(owner: Layer, name: str) -> str:
    if name in vars(owner) or name.startswith("__"):
        raise ValueError(f"the name {name!r} is used twice, or is not free for a weight")
    return name


def saved_signature(layer: TranslatedLayer) -> Signature:
    signature: Signature = layer._saved_program.function.signature
    return signature


def load(path: FilePath) -> TranslatedLayer:
    """Read what `jit.save` wrote. It needs none of the model's source, and runs no code.

    A file that is cut, altered, malformed or too new raises ValueError.
    """
    require_python("a file is loaded")
    name = _existing(path)
    version, document, arrays = tensor_file.read(name, KIND, VERSION)
    if not version:
        raise unreadable(name, "it holds only tensors. Read it with tracer.load.")
    try:
        if version == 1:
            document, arrays = format_1.upgraded(document, arrays)
        return TranslatedLayer(document, arrays)
    except ValueError as error:
        raise unreadable(name, f"{str(error)[:500].rstrip('.')}.") from None
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise unreadable(name, f"its Program is malformed ({error!r:.200}).") from None
