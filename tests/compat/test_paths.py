"""The alias, Paddle's second paths and probes, and what tracer says of the parts it lacks."""

import collections
import importlib
import operator
import subprocess
import sys
import types

import pytest

import tracer
from tracer import nn

SCRIPT = """
import sys
import paddle.nn.functional as F
import tracer.demo.compiles
from paddle.demo import compiles, corpus
from paddle.nn.layer.layers import Layer
from paddle.vision.ops import DeformConv2D
import beside

assert beside.paddle is tracer and F is tracer.nn.functional and Layer is tracer.nn.Layer
assert compiles is tracer.demo.compiles and corpus is sys.modules["tracer.demo.corpus"]
assert corpus.__spec__.name == "tracer.demo.corpus"
assert DeformConv2D is tracer.vision.ops.DeformConv2D
try:
    import paddle.fluid
except ModuleNotFoundError as error:
    print(__name__, sys.argv[1:], error.name)
"""


def test_a_script_and_its_imports_get_tracers_own_modules(tmp_path):
    (tmp_path / "beside.py").write_text("import paddle")
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tracer", tmp_path / "train.py", "--epochs", "2"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.strip() == "__main__ ['--epochs', '2'] paddle.fluid", run.stderr


def test_the_alias_is_refused_once_paddle_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", types.ModuleType("paddle"))
    with pytest.raises(RuntimeError, match="already imported.*python -m tracer"):
        tracer.alias_paddle()


@pytest.mark.parametrize(
    ("path", "name", "same"),
    [
        ("nn.layer.activation", "ReLU", nn.ReLU),
        ("nn.layer.transformer", "MultiHeadAttention", nn.MultiHeadAttention),
        ("nn.layer", "Conv2D", nn.Conv2D),
        ("nn.functional.loss", "mse_loss", nn.functional.mse_loss),
        ("nn.functional.common", "interpolate", nn.functional.interpolate),
        ("vision", "LeNet", tracer.vision.models.LeNet),
        ("vision.transforms.transforms", "Pad", tracer.vision.transforms.Pad),
        ("tensor.math", "add", tracer.add),
        ("framework", "no_grad", tracer.no_grad),
        ("device", "is_compiled_with_cuda", tracer.is_compiled_with_cuda),
        ("base.framework", "EagerParamBase", nn.Parameter),
        ("utils.unique_name", "guard", tracer.utils.unique_name.guard),
    ],
)
def test_a_second_path_gives_the_same_object(path, name, same):
    assert getattr(importlib.import_module(f"tracer.{path}"), name) is same


def test_an_unsupported_part_can_be_imported_and_named_but_not_used():
    from tracer.distributed.fleet.meta_parallel import PipelineLayer

    from tracer import _C_ops
    from tracer.vision.ops import PSRoIPool

    class Pipe(nn.Linear, PipelineLayer):
        size: PSRoIPool | None

    assert not isinstance(nn.ReLU(), (nn.Linear, PSRoIPool)) and not PSRoIPool
    for use, name in [
        (lambda: PSRoIPool(1), "vision.ops.PSRoIPool"),
        (lambda: Pipe(1, 1), "distributed.fleet.meta_parallel.PipelineLayer"),
        (lambda: _C_ops.matmul(), "_C_ops.matmul"),
        (lambda: tracer.float32 == tracer.base.core.DataType.FLOAT32, "base.core.DataType.FLOAT32"),
    ]:
        with pytest.raises(NotImplementedError, match=f"paddle.{name} is not supported"):
            use()


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("profiler.Profiler", "jax.profiler"),
        ("static.Executor", "to_static"),
        ("inference.Config", "jit.load"),
        ("text.Imdb", "io.Dataset"),
        ("dataset.mnist.train", "io.Dataset"),
        ("callbacks.VisualDL", "Subclass callbacks.Callback"),
        ("optimizer.ASGD", "Optax"),
        ("optimizer.lr.Unknown", "get_lr"),
        ("distributed.fleet.init", "DataParallel"),
        ("device.cuda.max_memory_allocated", "memory_stats"),
        ("Tensor.to_sparse_coo", "Ragged"),
        ("nn.functional.hsigmoid_loss", "from_jax"),
    ],
)
def test_the_advice_fits_what_is_missing(path, advice):
    with pytest.raises((NotImplementedError, AttributeError), match=advice) as caught:
        operator.attrgetter(path)(tracer)()
    assert ("from_jax" in str(caught.value)) == (advice == "from_jax")


@pytest.mark.parametrize("owner", [tracer, nn, nn.functional, nn.layer.norm, tracer.ones([1])])
def test_a_missing_name_says_so_and_points_to_from_jax(owner):
    with pytest.raises(AttributeError, match="as_strided.*not supported.*from_jax"):
        owner.as_strided


def test_probes_give_the_same_answers_in_a_whole_program():
    def f(x):
        with tracer.static.amp.fp16_guard():
            answers = [
                tracer.is_compiled_with_cuda() == tracer.get_device().startswith("gpu"),
                not tracer.is_compiled_with_custom_device("npu"),
                not tracer.nn.layer.layers.in_declarative_mode(),
                not hasattr(tracer, "as_strided"),
                int(tracer.version.major) == 3,
            ]
            return tracer.utils.map_structure(lambda y: y * sum(answers), {"a": [x]})["a"][0]

    options = {"build_strategy": tracer.static.BuildStrategy(), "backend": "CINN"}
    x = tracer.ones([1])
    assert f(x).item() == tracer.to_static(f, full_graph=True, **options)(x).item() == 5
    with pytest.raises(ValueError, match="backend"):
        tracer.to_static(f, backend="tvm")


def test_nested_values_keep_their_classes():
    Pair = collections.namedtuple("Pair", "a b")
    nest = {"z": Pair(1, [2, 3]), "a": (4,)}
    assert tracer.utils.flatten(nest) == [1, 2, 3, 4]
    doubled = tracer.utils.map_structure(lambda a, b: a + b, nest, nest)
    assert doubled == tracer.utils.pack_sequence_as(nest, [2, 4, 6, 8]) and doubled["z"].b == [4, 6]
    with pytest.raises(ValueError, match="same way"):
        tracer.utils.map_structure(max, [1], [1, 2])


def test_utilities_say_what_is_wrong():
    assert tracer.utils.try_import("sys") is sys
    with pytest.raises(ImportError, match="pip install no_such_module"):
        tracer.utils.try_import("no_such_module")
    tracer.utils.require_version("2.5", "3.3.1")
    with pytest.raises(RuntimeError, match="3.10 or later"):
        tracer.utils.require_version("3.10")
    with pytest.warns(DeprecationWarning, match="abs is deprecated since 2. Use fabs"):
        assert tracer.utils.deprecated("fabs", "2", level=1)(abs)(-1) == 1


@pytest.mark.cpu_only
def test_a_place_must_be_the_device_in_use():
    data = tracer.io.TensorDataset([tracer.ones([2, 1])])
    assert len(list(tracer.io.DataLoader(data, places=[tracer.CPUPlace()]))) == 2
    assert nn.ReLU().to("cpu").training
    for use in (
        lambda: tracer.io.DataLoader(data, places=tracer.CUDAPlace(0)),
        lambda: nn.ReLU().to("gpu"),
        tracer.ones([1]).cuda,
    ):
        with pytest.raises(ValueError, match="cannot go to 'gpu"):
            use()


def test_paddles_control_flow_functions_are_one_program():
    flow = tracer.static.nn

    def collatz(n):
        def step(n, count):
            halved = flow.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
            return halved, count + 1

        count = flow.while_loop(lambda n, _: n != 1, step, [n, tracer.zeros_like(n)])[1]
        return flow.case([(count > 100, lambda: -count)], default=lambda: count)

    for f in (collatz, tracer.to_static(collatz, full_graph=True)):
        assert [f(tracer.to_tensor(n)).item() for n in (6, 1)] == [8, 0]
