"""Layers as Paddle's toolkits use them: through their private dicts, and by generated names."""

import copy
import pickle
import traceback

import jax
import numpy as np
import pytest
from tracer.utils import unique_name

import tracer
from tracer import nn


class Scale(nn.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = nn.Parameter(tracer.to_tensor([factor]))

    def forward(self, x):
        return x * self.factor


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = Scale(2.0)
        self.weight = nn.Parameter(tracer.to_tensor([3.0]))
        self.register_buffer("shift", tracer.to_tensor([1.0]))

    def forward(self, x):
        return self.first(x) * self.weight + self.shift


ONE = tracer.ones([1])


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: tracer.to_static(net, None, True)])
def test_a_write_to_a_private_dict_changes_what_forward_runs(wrap):
    net = wrap(Net())
    assert net(ONE).item() == 7
    net._sub_layers["first"] = Scale(5.0)
    assert net(ONE).item() == 16
    net._parameters.update(weight=nn.Parameter(tracer.to_tensor([2.0])))
    assert net(ONE).item() == 11
    net._buffers["shift"] = tracer.to_tensor([4.0])
    assert net(ONE).item() == 14
    state = {name: x.item() for name, x in net.state_dict().items()}
    assert state == {"weight": 2, "shift": 4, "first.factor": 5}


def test_a_removal_from_a_private_dict_removes_the_attribute():
    net = Net()
    del net._parameters["weight"]
    assert net._sub_layers.pop("first").factor.item() == 2
    net._buffers.clear()
    assert not any(hasattr(net, name) for name in ("weight", "first", "shift"))
    assert net.state_dict() == {}
    net.weight = ONE * 2  # as weight norm does
    with pytest.raises(KeyError):
        del net._sub_layers["weight"]


def test_a_private_dict_can_be_replaced_reordered_and_walked_in_a_compiled_call():
    net = nn.Sequential(Scale(2.0), nn.ReLU())
    net._sub_layers = {"a": Scale(-1.0), "b": net[1]}
    assert not hasattr(net, "0") and net(ONE).item() == 0
    net._sub_layers.move_to_end("b", last=False)

    @tracer.to_static(full_graph=True)
    def walk(x):
        for layer in net._sub_layers.values():
            x = layer(x)
        return net._sub_layers["a"](x) * len(net._sub_layers)

    assert (net(ONE).item(), walk(ONE).item()) == (-1, 2)
    net._sub_layers["a"] = Scale(3.0)
    assert walk(ONE).item() == 18


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_the_private_dicts_of_a_copy_are_its_own(twin_of):
    net = Net()
    twin = twin_of(net)
    twin._sub_layers["first"] = Scale(5.0)
    assert (net(ONE).item(), twin(ONE).item()) == (7, 16)
    assert net.state_dict()["first.factor"].item() == 2


def test_hooks_can_be_listed_and_removed_through_their_dicts():
    net = Scale(2.0)
    net.register_forward_pre_hook(before := lambda layer, inputs: inputs[0] + 1)
    net.register_forward_post_hook(lambda layer, inputs, output: output + 10)
    ((key, hook),) = net._forward_pre_hooks.items()
    assert hook is before and net(ONE).item() == 14
    del net._forward_pre_hooks[key]
    assert len(net._forward_post_hooks) == 1 and net(ONE).item() == 12


def test_a_tensor_attribute_is_a_buffer_that_is_cast_but_not_saved():
    net = Net()
    net.table = tracer.ones([2])
    assert [name for name, _ in net.named_buffers()] == list(net._buffers) == ["shift", "table"]
    net.to(dtype="float16")
    assert net.table.dtype == tracer.float16
    net._buffers["table"] = ONE
    assert net.table is ONE and "table" not in net.state_dict()
    net.other = ONE
    net.other = 3
    assert list(net._buffers) == ["shift", "table"]


def test_names_come_from_the_class_and_count_up():
    class MLPBlock2D(nn.Layer):
        def __init__(self):
            super().__init__()
            self.own = self.create_parameter([1])
            self.loose = tracer.create_parameter([1], "float32", is_bias=True)
            self.body = nn.Sequential(nn.Linear(1, 1, "mine"), nn.LayerNorm(1), nn.Linear(1, 1))

    with unique_name.guard():
        first, second = MLPBlock2D(), MLPBlock2D()
    assert (first.full_name(), second.full_name()) == ("mlp_block2d_0", "mlp_block2d_1")
    assert [p.name for p in first.parameters()] == [
        *("mlp_block2d_0.w_0", "create_parameter_0.b_0", "mine", "linear_0.b_0"),
        *("layer_norm_0.w_0", "layer_norm_0.b_0", "linear_1.w_0", "linear_1.b_0"),
    ]
    copied = copy.deepcopy(first).body[1].bias.name
    assert copied.startswith("layer_norm_0.b_0") and copied != first.body[1].bias.name
    assert pickle.loads(pickle.dumps(first.body))[1].bias.name == "layer_norm_0.b_0"


def test_a_layer_that_is_made_in_a_compiled_call_leaves_it_whole():
    f = tracer.to_static(lambda x: nn.Sequential(nn.ReLU())(x), full_graph=True)
    assert [f(ONE).item() for _ in range(3)] == [1, 1, 1]
    assert len(f.explain().events) == 1


class Deep(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.LayerList([nn.Sequential(nn.ReLU(), nn.Linear(7, 2))])

    def forward(self, x):
        return self.body[0](x)


@pytest.mark.parametrize("wrap", [lambda net: net, tracer.to_static])
def test_a_shape_error_names_the_sublayer_and_shows_the_users_frames(wrap):
    with pytest.raises(ValueError, match=r"sublayer is Deep\.body\.0\.1: Linear\(in_f") as caught:
        wrap(Deep())(ONE)
    assert str(caught.value).count("The sublayer") == 1
    frames = traceback.extract_tb(caught.tb)
    assert [frame.filename == __file__ for frame in frames] == [True, True, False]


def test_a_users_own_error_is_left_as_it_is_and_filtering_can_be_turned_off():
    class Broken(nn.Layer):
        def forward(self, x):
            raise ValueError("mine")

    before = jax.config.values["jax_traceback_filtering"]
    jax.config.update("jax_traceback_filtering", "off")
    try:
        with pytest.raises(ValueError, match="^mine$") as caught:
            nn.Sequential(Broken())(ONE)
    finally:
        jax.config.update("jax_traceback_filtering", before)
    assert len(traceback.extract_tb(caught.tb)) == 5


def test_a_subclass_changes_what_its_stack_is_made_from():
    class Wide(nn.TransformerEncoderLayer):
        def __init__(self, width=1, **options):
            super().__init__(**options)
            self._config.update(width=width)
            self.width = width

    stack = nn.TransformerEncoder(Wide(3, d_model=2, nhead=1, dim_feedforward=2), 2)
    assert [layer.width for layer in stack.layers] == [3, 3]
    assert not np.array_equal(*[layer.linear1.weight.numpy() for layer in stack.layers])


def test_a_parameter_gets_its_first_value_in_any_of_the_toolkits_ways():
    weight = tracer.create_parameter([2], "float32")
    nn.initializer.Constant(3.0)(weight, weight.block)
    assert weight.tolist() == [3, 3]
    tracer.assign(np.float32([1, 2]), weight)
    assert weight.tolist() == [1, 2] and weight.is_leaf and weight.trainable
    with pytest.warns(UserWarning, match="takes its value's shape"):
        wide = tracer.create_parameter([2], None, attr=nn.initializer.Assign(np.ones((2, 3))))
    assert wide.shape == [2, 3]


def test_attention_runs_the_projections_of_a_subclass():
    class Doubled(nn.MultiHeadAttention):
        def _prepare_qkv(self, query, key, value, cache=None):
            return super()._prepare_qkv(query * 2, key, value, cache)

    plain, doubled = nn.MultiHeadAttention(2, 1), Doubled(2, 1)
    doubled.set_state_dict(plain.state_dict())
    x = tracer.to_tensor([[[1.0, -2.0], [0.5, 3.0]]])
    np.testing.assert_allclose(doubled(x).numpy(), plain(x * 2, x, x).numpy(), atol=1e-5)
