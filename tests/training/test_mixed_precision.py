import numpy as np
import optax
import pytest
from update_oracle import everything, give_gradients, make_parameters

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.amp import GradScaler, auto_cast, decorate
from tracer.optimizer import SGD, Adam, Optax


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_products_run_low_losses_run_full_and_gradients_stay_float32(dtype):
    tracer.seed(0)
    layer, x, labels = nn.Linear(4, 3), tracer.randn([2, 4]), tracer.to_tensor([0, 2])
    (exact,) = tracer.grad(F.cross_entropy(layer(x), labels), layer.weight)
    with auto_cast(dtype=dtype):
        logits = layer(x)
        loss = F.cross_entropy(logits, labels)
        with auto_cast(enable=False):
            assert layer(x).dtype == "float32"
    loss.backward()
    assert (logits.dtype, loss.dtype, layer.weight.grad.dtype) == (dtype, "float32", "float32")
    assert layer(x).dtype == "float32"
    np.testing.assert_allclose(layer.weight.grad.numpy(), exact.numpy(), atol=0.03)


def test_custom_lists_take_our_names_and_paddles():
    x = tracer.ones([2, 2])
    with auto_cast(custom_white_list={"elementwise_add"}, custom_black_list=["matmul_v2"]):
        found = [(x + x).dtype, (x @ x).dtype, F.linear(x, x).dtype]
    assert found == ["float16", "float32", "float32"]
    assert auto_cast()(lambda: x @ x)().dtype == "float16"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"level": "O3"}, "O3"),
        ({"level": "O2", "use_promote": False}, "custom_white_list"),
        ({"dtype": "float32"}, "float16 or bfloat16"),
        ({"custom_black_list": ["matmull"]}, "Close names: matmul"),
        ({"custom_black_list": ["add"], "custom_white_list": ["add"]}, "both"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        auto_cast(**options)


def test_scaling_saves_a_gradient_that_float16_would_lose():
    found = []
    for scaler in (GradScaler(enable=False), GradScaler()):
        (w,) = make_parameters([(1, 1)])
        with auto_cast():
            loss = (tracer.ones([1, 1]) @ w).astype("float32").sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.unscale_(SGD(1.0, [w]))
        found.append(w.grad.item())
    assert found == [0, 2.0**-30]


class OwnStep(Adam):
    def step(self):
        super().step()


@pytest.mark.parametrize(
    "make", [Adam, OwnStep, lambda parameters: Optax(optax.adam(1), parameters)]
)
def test_a_bad_step_changes_nothing_and_the_scale_follows_the_runs(make):
    parameters = make_parameters([(2,), (3,)])
    optimizer = make(parameters=parameters)
    options = {"init_loss_scaling": 8, "incr_every_n_steps": 2, "decr_every_n_nan_or_inf": 2}
    scaler, scales = GradScaler(**options), []
    for step, poison in enumerate([0, np.inf, 0, 0, np.nan, -np.inf, np.inf]):
        give_gradients(parameters, step)
        parameters[1].grad = parameters[1].grad + float(poison)
        before = everything(optimizer)
        scaler.minimize(optimizer)
        assert (everything(optimizer) == before) == (poison != 0)
        state, scaler = scaler.state_dict(), GradScaler()
        scaler.load_state_dict(state)
        scales.append(scaler.scale(tracer.to_tensor(1.0)).item())
    assert scales == [8, 8, 8, 16, 16, 8, 8]


def test_gradients_are_unscaled_once_and_a_forgotten_update_is_an_error():
    (w,) = make_parameters([()])
    start, optimizer, scaler = w.item(), SGD(1.0, [w]), GradScaler()
    scaler.scale(w * 3).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="update"):
        scaler.step(optimizer)
    assert w.item() == pytest.approx(start - 3, abs=1e-5)


def test_switching_mixed_precision_retraces():
    layer, x = tracer.to_static(nn.Linear(4, 3), full_graph=True), tracer.ones([2, 4])
    found = []
    for dtype in (None, "bfloat16", "float16", None, "bfloat16"):
        with tracer.no_grad(), auto_cast(dtype is not None, dtype=dtype or "float16"):
            found.append(layer(x).dtype)
    assert found == ["float32", "bfloat16", "float16", "float32", "bfloat16"]


def normed():
    tracer.seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.LayerNorm(6), nn.Linear(6, 3))


def test_o2_halves_all_but_the_norms_and_the_excluded_layers():
    net = normed()
    assert decorate(net) is net and net[0].weight.dtype == "float32"
    decorate(net, level="O2", dtype="bfloat16", excluded_layers=[net[3]])
    assert [layer.weight.dtype for layer in net] == ["bfloat16", "float32", "float32", "float32"]
    with auto_cast(level="O2", dtype="bfloat16"):
        hidden = net[:3](tracer.ones([2, 4]))
        assert (hidden.dtype, hidden.exp().dtype) == ("bfloat16", "float32")
    with pytest.raises(NotImplementedError, match="Optax.*master_grad"):
        decorate(net, Optax(optax.sgd(1), net.parameters()), "O2")
    assert net[3].weight.dtype == "float32"


@pytest.mark.parametrize(
    ("options", "end"), [({}, 0.99), ({"master_grad": True}, 0.99), ({"master_weight": False}, 1)]
)
def test_o2_adds_up_steps_that_are_too_small_for_half_precision(options, end):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1.0), False)
    layer, optimizer = decorate(layer, SGD(1e-4, layer.parameters()), "O2", **options)
    for _ in range(100):
        with auto_cast(level="O2"):
            layer(tracer.ones([1, 1])).backward()
        assert (layer.weight.grad.dtype == "float32") == ("master_grad" in options)
        optimizer.step()
        optimizer.clear_grad()
    assert layer.weight.item() == pytest.approx(end, abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_an_o2_step_is_whole_follows_float32_and_resumes(dtype, tmp_path):
    x = tracer.to_tensor(np.random.default_rng(0).normal(size=(16, 4)), "float32")
    labels = x[:, :3].argmax(1)

    def start(level):
        net, scaler = normed(), GradScaler(init_loss_scaling=128)
        optimizer = tracer.optimizer.Momentum(0.02, parameters=net.parameters())
        decorate(net, optimizer, "O1" if level == "O0" else level, dtype, save_dtype="float32")

        def step():
            with auto_cast(level=level, dtype=dtype):
                loss = F.cross_entropy(net(x), labels)
            scaler.scale(loss).backward()
            scaler.minimize(optimizer)
            optimizer.clear_grad()
            return loss

        return step if level == "O0" else tracer.to_static(step, full_graph=True), net, optimizer

    (exact, *_), (step, *parts) = start("O0"), start("O2")
    np.testing.assert_allclose([step() for _ in range(8)], [exact() for _ in range(8)], atol=0.03)
    assert {x.dtype.name for x in parts[0].state_dict().values()} == {"float32"}
    tracer.save([part.state_dict() for part in parts], tmp_path / "state")
    resumed, *parts = start("O2")
    for part, state in zip(parts, tracer.load(tmp_path / "state")):
        part.set_state_dict(state)
    assert parts[0][0].weight.dtype == dtype
    assert [resumed().item() for _ in range(8)] == [step().item() for _ in range(8)]
