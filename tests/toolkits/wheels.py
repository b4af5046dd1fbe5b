"""Imports Paddle's toolkits from their wheels, which are installed without their dependencies."""

import importlib.abc
import importlib.machinery
import os
import socket
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

FOLDER = Path(os.environ.get("TOOLKITS", Path(sys.prefix, "toolkits")))

# What the toolkits import for data sets, pictures, logs and servers. No model computes with these.
BYSTANDERS = set(
    """
    aistudio_sdk colorama colorlog cv2 datasets dill easydict faiss fastapi h5py hydra imageio jieba
    lap librosa meshio motmetrics multiprocess munch natsort numba omegaconf paddle2onnx paddlefsl
    prettytable pyclipper pycocotools pyevtk sentencepiece seqeval shapely skimage sklearn skopt
    seaborn terminaltables typeguard ujson uvicorn visualdl wget huggingface_hub pandas
    pkg_resources
    """.split()
)


class _Anything(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.MagicMock(name=name)


class _Bystander(types.ModuleType):
    __path__ = ()
    __version__ = "0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        made = mock.MagicMock(name=name)
        if name[0].isupper() and not name.isupper():  # it may be subclassed
            made = _Anything(name, (), {"__init__": lambda *_, **__: None})
        return vars(self).setdefault(name, made)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname, path, target=None):
        if fullname.partition(".")[0] in BYSTANDERS:
            return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec):
        return _Bystander(spec.name)

    def exec_module(self, module):
        pass


def _offline(*args, **kwargs):
    raise OSError("A toolkit tried to use the network.")


def install():
    """Make the toolkits importable, with no network and with a home folder that is thrown away."""
    assert (FOLDER / "paddlenlp").is_dir(), f"No wheels in {FOLDER}: run `make test-toolkits`."
    socket.socket.connect = socket.socket.connect_ex = socket.getaddrinfo = _offline
    home = install.home = tempfile.TemporaryDirectory()
    os.environ["HOME"] = home.name
    sys.path.append(str(FOLDER))
    sys.meta_path.insert(0, _Finder())
    # Its own `__init__` imports `paddle.fluid`, which Paddle 3 does not have.
    sys.modules["ppgan.models"] = package = types.ModuleType("ppgan.models")
    package.__path__ = [str(FOLDER / "ppgan" / "models")]
