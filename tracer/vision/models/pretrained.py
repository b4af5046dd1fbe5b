"""ImageNet weights from timm's checkpoints on Hugging Face."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable

from safetensors.numpy import load_file

from tracer import nn
from tracer.core.errors import located

_IMAGENET_CLASSES = 1000
_MEMBERS = {"running_mean": "_mean", "running_var": "_variance"}


def load_pretrained(
    model: nn.Layer, checkpoint: str, head: str, renamed: Callable[[str], str] = str
) -> None:
    """Fill `model`. Its last layer, `head`, stays as it is unless it has ImageNet's classes.

    `renamed` turns the name of a layer in the checkpoint into that of the model's.
    """
    own, state = model.state_dict(), {}
    for key, array in load_file(_download(checkpoint)).items():
        layer, _, member = key.rpartition(".")
        name = f"{renamed(layer)}.{_MEMBERS.get(member, member)}"
        if name in own:
            is_matrix = own[name].ndim == 2  # which torch stores as [out, in], or as a filter
            state[name] = array.reshape(-1, math.prod(array.shape[1:])).T if is_matrix else array
    for name, tensor in own.items():
        if name.startswith(f"{head}.") and tensor.shape[-1] != _IMAGENET_CLASSES:
            state[name] = tensor.numpy()
        elif name not in state or list(state[name].shape) != tensor.shape:
            raise ValueError(
                located(
                    f"{checkpoint} has no {name} of shape {tensor.shape}. With pretrained=True, "
                    "only num_classes and with_pool may change."
                )
            )
    model.set_state_dict(state)


def _download(checkpoint: str) -> str:
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        message = "pretrained=True downloads from Hugging Face: pip install huggingface_hub."
        raise ImportError(located(message)) from None
    try:
        return str(hub.hf_hub_download(checkpoint, "model.safetensors"))
    except Exception as error:  # the kinds depend on its version and on its HTTP library
        raise OSError(
            located(
                f"pretrained=True could not get {checkpoint} from Hugging Face. Check the network, "
                "or load a file of Paddle's weights with model.set_state_dict(tracer.load(path))."
            )
        ) from error
