"""`jit.load`, and the layer that it gives."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from tracer.core.modes import native, require_python
from tracer.core.registry import x64
from tracer.core.storage import Opaque
from tracer.core.tensor import Parameter, Tensor, from_host
from tracer.ir.document import MAX_DEPTH, Reader, expect
from tracer.jit.errors import CaptureError
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.function import to_static
from tracer.jit.saving.signature import Signature
from tracer.jit.saving.translated import Variant
from tracer.nn.layer import Layer
from tracer.storage import tensor_file
from tracer.storage.tensor_file import Array, FilePath, unreadable
from tracer.tensor.creation import to_tensor

KIND, VERSION = "Program", 1
SUFFIX = ".program.safetensors"


def file_name(path: object) -> str:
    """The file for a path, which as in Paddle is a prefix."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path must be a string or a Path, not {type(path).__name__}.")
    name = os.fsdecode(path)
    if not os.path.basename(name):
        raise ValueError(f"The path {name!r} is a folder. Add a name, as in {name + 'model'!r}.")
    return name if name.endswith(SUFFIX) else name + SUFFIX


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

    def __init__(self, document: Any, arrays: dict[str, Array], state: list[Tensor]) -> None:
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


@native
def _run(saved: Opaque, training: bool, state: list[Tensor], args: Args, kwargs: Kwargs) -> Any:
    model: _Saved = saved.function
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
        self.eval()
        to_static(self)

    def _restore(self, entry: Any, arrays: dict[str, Array]) -> Tensor:
        array = arrays[entry["array"]]
        # Version 0.1 wrote int64 in 32 bits.
        is_int64 = array.dtype == "int32" and not entry.get("wraps") and not x64.value
        tensor = from_host(array, "int64" if is_int64 else None)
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
        state = [registry[name] for registry, name in self._saved_places]
        args = [to_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]
        named = {key: to_tensor(x) if isinstance(x, np.ndarray) else x for key, x in kwargs.items()}
        return _run(self._saved_program, self.training, state, args, named)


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
        if expect(document["x64"], bool) != x64.value:
            switch = int(document["x64"])
            raise ValueError(f"it was saved with JAX_ENABLE_X64={switch}, and needs the same")
        return TranslatedLayer(document, arrays)
    except ValueError as error:
        raise unreadable(name, f"{str(error)[:500].rstrip('.')}.") from None
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise unreadable(name, f"its Program is malformed ({error!r:.200}).") from None
