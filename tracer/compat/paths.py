"""Paddle's second paths to tracer's names, and the parts of Paddle that tracer does not offer.

Paths are written without the leading `tracer.`.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
from PIL.Image import Image

from tracer import callbacks, nn, vision, viz
from tracer.compat import probes, unique_name, utilities, version
from tracer.compat.layer_helper import LayerHelper, legacy_argsort
from tracer.compat.unsupported import FINDER, MissingMethod, Unsupported, missing_name_hook
from tracer.core.modes import no_grad
from tracer.core.tensor import Parameter, Tensor
from tracer.nn import conv, norm, transformer
from tracer.tensor import constants, device

# Modules that live elsewhere.
_MOUNTED = {
    "device": device,
    "utils": utilities,
    "utils.layers_utils": utilities,
    "utils.unique_name": unique_name,
    "version": version,
}

# Paddle's files inside each of its packages. Each offers all the public names of that package.
_FILES = {
    "amp": "auto_cast grad_scaler",
    "audio.features": "layers",
    "audio.functional": "functional window",
    "autograd": "autograd py_layer",
    "distributed": "collective parallel",
    "distribution": "bernoulli beta categorical dirichlet distribution exponential gamma gumbel "
    "independent kl laplace lognormal multinomial multivariate_normal normal poisson student_t "
    "transform transformed_distribution uniform",
    "hapi": "model_summary dynamic_flops",
    "io": "dataloader dataloader.batch_sampler dataloader.dataset dataloader.sampler reader",
    "jit": "api",
    "metric": "metrics",
    "nn": "clip decode layer layer.activation layer.common layer.container layer.conv "
    "layer.distance layer.layers layer.loss layer.norm layer.pooling layer.rnn layer.transformer "
    "layer.vision",
    "nn.functional": "activation common conv distance extension input loss norm pooling vision",
    "nn.initializer": "assign constant initializer kaiming normal orthogonal uniform xavier",
    "nn.utils": "spectral_norm_hook transform_parameters weight_norm_hook",
    "optimizer": "adadelta adagrad adam adamax adamw lamb lbfgs momentum nadam optimizer radam "
    "rmsprop sgd",
    "tensor": "attribute creation linalg logic manipulation math ops random search stat",
    "vision.transforms": "transforms",
}

# Any name in these can be imported. Those of `_EXTRAS` work, and the others raise when used.
_UNSUPPORTED = """
    _C_ops _legacy_C_ops base common_ops_import dataset hub incubate
    inference profiler quantization reader sparse sysconfig
    base.core base.data_feeder base.dygraph base.dygraph.base base.framework
    audio.backends audio.datasets device.cuda distributed.fleet.meta_parallel
    distributed.auto_parallel distributed.communication distributed.sharding
    distributed.stream distributed.utils framework.io framework.LayerHelper
    incubate.nn incubate.nn.functional io.dataloader.dataloader_iter jit.dy2static
    nn.functional.flash_attention nn.quant static.Executor static.Program static.quantization
    utils.cpp_extension utils.download
""".split()
_PARTLY_SUPPORTED = ["distributed.fleet", "distributed.fleet.utils", "vision.transforms.functional"]
_VISION = [vision.datasets, vision.models, vision.ops, vision.transforms]
_PARTLY_SUPPORTED += ["vision", *[part.__name__.removeprefix("tracer.") for part in _VISION]]

_MODES = {
    "in_dynamic_mode": constants.in_dynamic_mode,
    "in_dygraph_mode": constants.in_dynamic_mode,
    "in_dynamic_or_pir_mode": constants.in_dynamic_mode,
    "in_pir_mode": probes.in_declarative_mode,
}
_FRAMEWORK = {
    **_MODES,
    "EagerParamBase": Parameter,
    "Parameter": Parameter,
    "Variable": Tensor,
    "_current_expected_place": probes.current_place,
    "dygraph_only": probes.dygraph_only,
    "non_static_only": probes.dygraph_only,
}
_DECLARATIVE: dict[str, object] = dict.fromkeys(
    ["in_declarative_mode", "in_to_static_mode"], probes.in_declarative_mode
)
_IN_PLACE = ["flatten_", "reshape_", "squeeze_", "tanh_", "unsqueeze_"]
_LOGGERS = ["VisualDL", "WandbCallback"]
_DEVICES = {name: getattr(device, name) for name in device.__all__}

# Names that Paddle has only at these paths.
_EXTRAS: dict[str, dict[str, object]] = {
    "": {name: getattr(Tensor, name) for name in _IN_PLACE},
    "_legacy_C_ops": {"argsort": legacy_argsort},
    "amp.auto_cast": {"amp_state": probes.amp_state},
    "callbacks": {name: Unsupported(f"tracer.callbacks.{name}") for name in _LOGGERS},
    "base": {**_DEVICES, "ParamAttr": nn.parameter.ParamAttr, "unique_name": unique_name},
    "base.core": {
        **_DEVICES,
        "VarDesc": probes.VarDesc,
        "set_prim_eager_enabled": probes.set_prim_eager_enabled,
    },
    "base.data_feeder": {"convert_dtype": probes.convert_dtype},
    "base.dygraph": {"no_grad": no_grad},
    "base.dygraph.base": {**_DECLARATIVE, "no_grad": no_grad},
    "base.framework": _FRAMEWORK,
    "common_ops_import": {**_MODES, "Variable": Tensor, "convert_dtype": probes.convert_dtype},
    "device.cuda": {
        "device_count": probes.gpu_count,
        "empty_cache": probes.empty_cache,
        "synchronize": device.synchronize,
    },
    "distributed.fleet.meta_parallel": {"get_rng_state_tracker": probes.get_rng_state_tracker},
    "framework": {**_FRAMEWORK, **_DEVICES, "_no_check_dy2st_diff": probes.StaticModeScope},
    "framework.io": {"EagerParamBase": Parameter},
    "hapi": {"flops": viz.flops, "summary": viz.summary},
    "hapi.callbacks": {"ProgBarLogger": callbacks.ProgBarLogger},
    "hapi.dynamic_flops": {"flops": viz.flops},
    "hapi.model_summary": {"summary": viz.summary},
    "incubate.nn.functional": {"swiglu": nn.functional.swiglu},
    "nn.layer.conv": {"_ConvNd": conv._Conv},
    "nn.layer.layers": _DECLARATIVE,
    "nn.layer.norm": {"_BatchNormBase": norm._BatchNorm},
    "nn.layer.transformer": {
        "_convert_attention_mask": transformer.additive_mask,
        "_convert_param_attr_to_list": probes.attr_list,
    },
    "static": {"Variable": Tensor},
    "static.amp": {"fp16_guard": probes.StaticModeScope},
    "vision.transforms.functional": {  # Paddle's example of a BaseTransform calls these
        "_is_numpy_image": lambda img: isinstance(img, np.ndarray) and img.ndim in (2, 3),
        "_is_pil_image": lambda img: isinstance(img, Image),
        "_is_tensor_image": lambda img: isinstance(img, Tensor),
    },
    "vision": {
        name: getattr(part, name)
        for part in _VISION
        if part is not vision.ops
        for name in part.__all__
    },
}

# Paddle's Tensor has these methods. One that tracer's has too is left alone.
_TENSOR_METHODS = """
    as_strided cauchy_ cholesky_inverse coalesce combinations cumulative_trapezoid data_ptr
    diagonal_scatter dsplit exponential_ fill_diagonal_tensor frexp gammainc gammaincc gammaln
    geometric_ get_tensor histogramdd householder_product hsplit i0e i1 i1e isreal ldexp log_normal_
    lu_unpack multigammaln multiplex nextafter pca_lowrank pin_memory polygamma renorm
    scatter_reduce sgn shard_index stanh svd_lowrank to_dense to_sparse_coo to_sparse_csr
    top_p_sampling vander vsplit
""".split()


def _at(path: str) -> ModuleType:
    return sys.modules[f"tracer.{path}".rstrip(".")]


def _mount(path: str, module: ModuleType) -> None:
    parent, _, name = path.rpartition(".")
    sys.modules[f"tracer.{path}"] = module
    vars(_at(parent)).setdefault(name, module)  # a function of that name keeps it
    vars(_at(parent)).setdefault("__path__", [])  # or nothing could be imported from below it


def _second_path(path: str, home: ModuleType | None) -> None:
    if (module := sys.modules.get(f"tracer.{path}")) is None:
        module = ModuleType(f"tracer.{path}", "A path that Paddle programs import from.")
        module.__spec__ = ModuleSpec(module.__name__, None)
        names = () if home is None else home.__all__
        vars(module).update({name: getattr(home, name) for name in names})
        _mount(path, module)
    vars(module)["__getattr__"] = missing_name_hook(module, home)


def _explain_missing_names(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", missing_name_hook(module, None))
    for name in module.__all__:
        if type(item := getattr(module, name)) is ModuleType:
            _explain_missing_names(item)


def install() -> None:
    """Called once, when all of tracer's own modules are there."""
    for path, module in _MOUNTED.items():
        _mount(path, module)
    for package, files in _FILES.items():
        for file in files.split():
            _second_path(f"{package}.{file}", _at(package))
    _second_path("static.amp", None)
    _second_path("framework", _at(""))
    for path in _UNSUPPORTED:
        _mount(path, Unsupported(f"tracer.{path}"))
    _mount("framework.core", _at("base.core"))
    for path, extras in _EXTRAS.items():
        vars(_at(path)).update(extras)
    FINDER.partly_supported.update(f"tracer.{path}" for path in _PARTLY_SUPPORTED)
    for path in _PARTLY_SUPPORTED:
        vars(_at(path)).setdefault("__path__", [])
    sys.meta_path.append(FINDER)
    nn.Layer._helper = LayerHelper()
    _explain_missing_names(_at(""))
    _explain_missing_names(_at("tensor"))
    for name in _TENSOR_METHODS:
        if not hasattr(Tensor, name):
            setattr(Tensor, name, MissingMethod(name))
