"""Optimizers, schedules, loaders and files, with the same program run on Paddle and on tracer."""

import inspect
import itertools
import operator

import numpy as np
import paddle
import pytest

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
OPTIMIZERS = {
    "SGD": {},
    "Momentum": {"use_nesterov": True},
    "Adam": {},
    "Adam amsgrad": {"amsgrad": True, "beta2": 0.9},
    "AdamW": {},
    "Adagrad": {"initial_accumulator_value": 0.1},
    "RMSProp": {"epsilon": 1e-3},
    "RMSProp centered": {"centered": True, "momentum": 0.5, "epsilon": 1e-3},
    "Adamax": {},
    "NAdam": {"momentum_decay": 0.1},
    "RAdam": {},
    "Adadelta": {"rho": 0.8, "epsilon": 1e-3},
    "Lamb": {"exclude_from_weight_decay_fn": lambda p: p.shape == [60]},
    "Lamb always": {"always_adapt": True, "lamb_weight_decay": 0.0},
}
GROUP_SETTINGS = {"Momentum": "momentum", "Adam": "beta1", "AdamW": "beta1", "RMSProp": "rho"}


def losses(fw, name, setting):
    kind, rng = name.split()[0], np.random.default_rng(0)
    own = {}
    if setting in ("attributes", "groups"):
        # Under the groups' tight clip, L1 holds weights at zero, where rounding flips its sign.
        decay = fw.regularizer.L2Decay if setting == "groups" else fw.regularizer.L1Decay
        own = {"learning_rate": 0.3, "regularizer": decay(0.02), "need_clip": False}
    first = fw.nn.Linear(70, 60)
    middle = fw.nn.Linear(60, 6, weight_attr=fw.ParamAttr(**own))
    last = fw.nn.Linear(6, 6)
    parameters = [p for layer in (first, middle, last) for p in layer.parameters()]
    for p in parameters:
        p.set_value(rng.normal(0, 0.2, p.shape).astype("float32"))
    rate, options = 0.01, dict(OPTIMIZERS[name])
    if setting == "schedule":
        rate = fw.optimizer.lr.LinearWarmup(
            fw.optimizer.lr.CosineAnnealingDecay(0.02, 90), 9, 0, 0.02
        )
        options |= {"weight_decay": 0.05, "grad_clip": fw.nn.ClipGradByGlobalNorm(0.5)}
    if setting == "attributes":
        decay = 0.1 if kind == "AdamW" else fw.regularizer.L2Decay(0.1)
        options |= {"weight_decay": decay, "grad_clip": fw.nn.ClipGradByNorm(0.1)}
        if kind == "AdamW":
            options["apply_decay_param_fun"] = lambda name: name != first.weight.name
    if setting == "groups":
        options |= {"weight_decay": 0.05, "grad_clip": fw.nn.ClipGradByGlobalNorm(0.2)}
        special = {
            "learning_rate": 0.5,
            "weight_decay": 0.2,
            "grad_clip": fw.nn.ClipGradByValue(0.01),
        }
        if kind in GROUP_SETTINGS:
            special[GROUP_SETTINGS[kind]] = 0.7
        parameters = [{"params": parameters[:1], **special}, {"params": parameters[1:]}]
    if kind == "Lamb":
        options.pop("weight_decay", None)
    optimizer = getattr(fw.optimizer, kind)(rate, parameters=parameters, **options)
    x, y = (fw.to_tensor(rng.normal(size=(128, n)).astype("float32")) for n in (70, 6))
    found = []
    for step in range(100):
        hidden = middle(fw.tanh(first(x)))
        loss = ((last(hidden) if step >= 10 else hidden) - y).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if setting == "schedule":
            rate.step()
        found.append(loss.item())
    return found


@pytest.mark.parametrize("setting", ["plain", "schedule", "attributes", "groups"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_hundred_steps_give_paddles_losses(name, setting):
    expected = losses(paddle, name, setting)
    np.testing.assert_allclose(losses(tracer, name, setting), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda lr: lr.StepDecay(0.5, 7, 0.8),
        lambda lr: lr.MultiStepDecay(0.5, [3, 20, 21]),
        lambda lr: lr.PiecewiseDecay([3, 9], [0.1, 0.2, 0.3, 0.4]),
        lambda lr: lr.ExponentialDecay(0.5, 0.9, last_epoch=4),
        lambda lr: lr.PolynomialDecay(0.5, 20, power=2.0),
        lambda lr: lr.PolynomialDecay(0.5, 20, cycle=True),
        lambda lr: lr.CosineAnnealingDecay(0.5, 15, 0.01),
        lambda lr: lr.LinearWarmup(0.3, 10, 0.0, 0.5),
        lambda lr: lr.LinearWarmup(lr.StepDecay(0.5, 5), 10, 0.1, 0.5),
        lambda lr: lr.InverseTimeDecay(0.5, 0.1),
        lambda lr: lr.NaturalExpDecay(0.5, 0.1),
        lambda lr: lr.MultiplicativeDecay(0.5, lambda epoch: 1 - 0.1 / epoch),
        lambda lr: lr.LinearLR(0.5, 30, 0.2, 0.9),
        lambda lr: lr.OneCycleLR(0.5, 100),
        lambda lr: lr.OneCycleLR(0.5, 110, 10, 0.01, 0.25, "linear", True),
        lambda lr: lr.CyclicLR(0.1, 0.5, 7, 4, "triangular2"),
        lambda lr: lr.CyclicLR(0.1, 0.5, 7, None, "exp_range", 0.9),
        lambda lr: lr.CyclicLR(0.1, 0.5, 7, scale_fn=lambda cycle: 1 / cycle),
        lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 7, 2, 0.1),
        lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 7),
        lambda lr: lr.NoamDecay(64, 10),
        lambda lr: lr.LambdaDecay(0.5, lambda epoch: 0.95**epoch),
        lambda lr: lr.ReduceOnPlateau(0.5, factor=0.7, patience=2, cooldown=2, min_lr=0.01),
        lambda lr: lr.ReduceOnPlateau(0.5, "max", 0.5, 3, 0.1, "abs"),
    ],
)
def test_schedules_give_paddles_rates_and_state(make):
    ours, theirs = make(tracer.optimizer.lr), make(paddle.optimizer.lr)
    for metric in np.random.default_rng(0).normal(size=100).tolist():
        assert ours() == pytest.approx(theirs(), rel=1e-9)
        for schedule in (ours, theirs):
            schedule.step(*[metric] * isinstance(ours, tracer.optimizer.lr.ReduceOnPlateau))
    assert ours.state_dict().keys() == theirs.state_dict().keys()


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("rate", [1.0, 0.05])
def test_lbfgs_visits_paddles_points(search, rate):
    def visited(fw):
        x, found = fw.create_parameter([3], "float32"), []
        x.set_value(np.float32([-1.2, 1.0, 0.5]))
        optimizer = fw.optimizer.LBFGS(rate, 4, None, 1e-7, 1e-9, 3, search, [x])

        def closure():
            optimizer.clear_grad()
            loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            found.append(x.tolist())
            return loss

        return [optimizer.step(closure).item() for _ in range(3)], found

    for ours, theirs in zip(visited(tracer), visited(paddle)):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3)


def test_metrics_add_up_as_paddles():
    def measured(fw):
        rng, found = np.random.default_rng(0), []
        accuracy, auc = fw.metric.Accuracy((1, 3)), fw.metric.Auc(num_thresholds=20)
        others = [fw.metric.Precision(), fw.metric.Recall()]
        for shape in ([30], [30, 1], [30, 5]):
            scores = fw.to_tensor(rng.random((30, 5), "float32").round(1))
            found += accuracy.update(
                accuracy.compute(scores, fw.to_tensor(rng.integers(0, 5, shape)))
            )
            labels = rng.integers(0, 2, (30, 1))
            auc.update(scores[:, :2], labels)
            for metric in others:
                metric.update(scores[:, :1], fw.to_tensor(labels))
        found += accuracy.accumulate() + [metric.accumulate() for metric in (auc, *others)]
        return found, [metric.name() for metric in (accuracy, auc, *others)]

    ours, theirs = measured(tracer), measured(paddle)
    assert ours == (pytest.approx(theirs[0]), theirs[1])


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"optimizer.{name}"
            for name in ("Adamax", "NAdam", "RAdam", "Adadelta", "Lamb", "LBFGS")
        ),
        *(f"optimizer.lr.{name}" for name in tracer.optimizer.lr.__all__),
        *(f"distribution.{name}" for name in tracer.distribution.__all__),
        *(f"metric.{name}" for name in tracer.metric.__all__),
        *("io.ConcatDataset", "io.ChainDataset", "io.WeightedRandomSampler"),
        *("io.SubsetRandomSampler", "autograd.jacobian", "autograd.hessian"),
    ],
)
def test_arguments_and_defaults_are_paddles(name):
    def named(fw):
        found = inspect.signature(operator.attrgetter(name)(fw)).parameters.values()
        return [(p.name, p.default) for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert named(tracer) == named(paddle)


def plain(item):
    if isinstance(item, dict):
        return {key: plain(x) for key, x in item.items()}
    if isinstance(item, list | tuple):
        return [plain(x) for x in item]
    return item.astype("float32").tolist() if hasattr(item, "stop_gradient") else item


def test_batches_have_paddles_structure():
    def batches(fw):
        class Samples(fw.io.Dataset):
            def __getitem__(self, i):
                return np.full((2, 2), i, "float32"), {"label": i, "pair": [i, 0.5]}, f"name{i}"

            def __len__(self):
                return 5

        tensors = fw.io.TensorDataset([fw.arange(5), fw.ones([5, 2])])
        return [plain(list(fw.io.DataLoader(x, batch_size=2))) for x in (Samples(), tensors)]

    assert batches(tracer) == batches(paddle)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_files_that_paddle_writes_load(tmp_path, protocol):
    model = paddle.nn.Sequential(paddle.nn.Linear(3, 2), paddle.nn.BatchNorm1D(2))
    schedule = paddle.optimizer.lr.StepDecay(0.1, 2)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    model(paddle.randn([4, 3])).square().sum().backward()
    optimizer.step()
    files = {
        "all.pd": {
            "model": model.state_dict(),
            "epoch": 3,
            "more": [paddle.arange(3), (None, "a")],
        },
        "half.pdparams": {"w": paddle.to_tensor([1.5, -2.0]).astype("bfloat16")},
        "one.pdtensor": paddle.ones([2]),
        "adam.pdopt": optimizer.state_dict(),
        "model.pdparams": model.state_dict(),
    }
    for name, content in files.items():
        paddle.save(content, str(tmp_path / name), protocol=protocol)
        assert plain(loaded := tracer.load(tmp_path / name)) == plain(content)
    ours = tracer.nn.Sequential(tracer.nn.Linear(3, 2), tracer.nn.BatchNorm1D(2))
    assert ours.set_state_dict(loaded) == ([], [])


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_each_process_gets_the_share_that_paddle_gives_it(shuffle, drop_last):
    def passes(lib, count, size, replicas, rank):
        sampler = lib.io.DistributedBatchSampler(
            range(count), size, replicas, rank, shuffle, drop_last
        )
        first_two = [list(sampler), list(sampler)]
        sampler.set_epoch(7)
        return len(sampler), first_two, list(sampler)

    for case in itertools.product([1, 2, 7, 12, 23], [1, 3, 4], [1, 2, 3, 5]):
        for rank in range(case[-1]):
            assert passes(tracer, *case, rank) == passes(paddle, *case, rank), case


@pytest.mark.parametrize("name", ["Adam", "SGD", "Adagrad"])
def test_a_sparse_table_trains_as_in_paddle(name):
    def trained(fw):
        rng = np.random.default_rng(0)
        table = fw.nn.Embedding(30, 4, padding_idx=2, sparse=True)
        table.weight.set_value(rng.normal(size=(30, 4)).astype("float32"))
        options = {"lazy_mode": True} if name == "Adam" else {}
        clip = fw.nn.ClipGradByGlobalNorm(3.0)
        kind = getattr(fw.optimizer, name)
        optimizer = kind(0.05, parameters=table.parameters(), grad_clip=clip, **options)
        for step in range(12):
            for _ in range(step % 3):  # no backward pass, one, or two
                rows = table(fw.to_tensor(rng.integers(0, 30, (2, 3))))
                weights = fw.to_tensor(rng.integers(0, 3, (2, 3, 1)).astype("float32"))
                (rows * rows * weights).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return table.weight.numpy()

    np.testing.assert_allclose(trained(tracer), trained(paddle), atol=1e-5)
