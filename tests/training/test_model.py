"""Model against loops that are written out, and run eagerly."""

import io
import json
import sys

import numpy as np
import pytest
from counting import compiles, device_reads

import tracer
import tracer.nn.functional as F
from tracer import Model, Ragged, nn
from tracer.callbacks import Callback, EarlyStopping, ReduceLROnPlateau
from tracer.io import DataLoader, IterableDataset, TensorDataset
from tracer.metric import Accuracy, Metric
from tracer.optimizer import SGD, Momentum, lr

X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
Y = X[:, :3].argmax(1)
DATA = TensorDataset([X, Y])
BATCHES = [(X[i : i + 4], Y[i : i + 4]) for i in range(0, 40, 4)]


def prepared(metrics=None, rate=0.1, network=None, kind=Model, **options):
    tracer.seed(0)
    model = kind(network() if network else nn.Linear(4, 3))
    model.prepare(
        Momentum(rate, parameters=model.parameters()), F.cross_entropy, metrics, **options
    )
    return model


class Losses(Callback):
    def __init__(self, dies_at=None):
        self.steps, self.ends, self.dies_at = [], [], dies_at

    def on_train_batch_end(self, step, logs):
        if len(self.steps) == self.dies_at:
            raise KeyboardInterrupt
        self.steps.append(dict(logs))

    def on_epoch_end(self, epoch, logs):
        self.ends.append(dict(logs))

    def on_eval_end(self, logs):
        self.ends.append(dict(logs))


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y)


def is_whole(model):
    return {event.kind for event in model.explain().events} <= {"trace", "recompile"}


@pytest.mark.parametrize(("data", "accumulated"), [(DATA, 1), (DATA, 3), (Stream(), 3)])
def test_fit_is_the_loop_that_one_would_write(data, accumulated):
    model, seen = prepared(Accuracy(), lr.StepDecay(0.1, 7)), Losses()
    options = {"shuffle": False, "verbose": 0, "accumulate_grad_batches": accumulated}
    model.fit(data, batch_size=4, epochs=2, callbacks=seen, **options)
    assert is_whole(model)

    twin, expected = prepared(rate=lr.StepDecay(0.1, 7)), []
    for _ in range(2):
        hits = []
        for step, (x, y) in enumerate(BATCHES):
            logits = twin.network(tracer.to_tensor(x))
            loss = F.cross_entropy(logits, tracer.to_tensor(y))
            loss.backward()
            if (step + 1) % accumulated == 0 or step == 9:
                twin._optimizer.step()
                twin._optimizer.clear_grad()
            twin._optimizer._learning_rate.step()
            hits += list(logits.numpy().argmax(1) == y)
            expected.append([loss.item(), np.mean(hits)])
    np.testing.assert_allclose([[*x["loss"], x["acc"]] for x in seen.steps], expected, atol=1e-5)
    np.testing.assert_allclose(model.network.weight, twin.network.weight, atol=1e-5)


def test_evaluate_weighs_every_sample_and_predict_leaves_the_labels_out():
    model = prepared(Accuracy())
    logits = X @ model.network.weight.numpy() + model.network.bias.numpy()
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(40), Y]
    assert model.evaluate(DATA, 16, verbose=0) == {
        "loss": [pytest.approx(losses.mean())],
        "acc": np.mean(logits.argmax(1) == Y),
    }
    assert is_whole(model)
    assert model.evaluate(DATA, 16, verbose=0, num_iters=1)["loss"] == [
        pytest.approx(losses[:16].mean())
    ]
    assert [len(x) for x in model.predict(DATA, 16, verbose=0)[0]] == [16, 16, 8]
    np.testing.assert_allclose(model.predict(DATA, 16, 0, True, 0)[0], logits, atol=1e-5)
    assert is_whole(model) and not model.network.training
    (loss,), (share,) = model.eval_batch([X[:16]], [Y[:16]])
    assert (loss, share) == pytest.approx(
        (losses[:16].mean(), np.mean(logits.argmax(1)[:16] == Y[:16]))
    )


def test_no_step_waits_unless_a_callback_reads_its_logs():
    class Watch(Callback):
        def on_train_batch_end(self, step, logs):
            logs = logs or {}
            counts.append(len(reads))
            if step == 8:
                assert json.loads(json.dumps(logs)).keys() == {"step", "batch_size", "loss", "acc"}

    model = prepared(Accuracy())
    model.fit(BATCHES, verbose=0)
    counts = []
    with device_reads() as reads, compiles() as compiled:
        model.fit(BATCHES, verbose=0, callbacks=Watch())
    assert counts[:9] == [0] * 9 and counts[9] and not compiled


class Noting(Metric):
    """Its `compute` leaves the labels for `update`."""

    def compute(self, logits, labels):
        self.labels = labels
        return logits

    def update(self, logits):
        self.hits += int((logits.argmax(1) == self.labels.numpy()).sum())

    def reset(self):
        self.hits = 0

    def accumulate(self):
        return self.hits

    def name(self):
        return "hits"


def test_a_metric_that_keeps_notes_is_updated_in_step():
    found = prepared([Noting(), Accuracy()]).evaluate(BATCHES, verbose=0)
    assert found["hits"] == round(40 * found["acc"])


def test_an_evaluation_in_mid_epoch_leaves_the_training_as_it_was():
    class Peek(Callback):
        def on_train_batch_end(self, step, logs):
            self.model.evaluate(BATCHES[:1], verbose=0)

    runs = [Losses(), Losses()]
    for callbacks in ([runs[0]], [Peek(), runs[1]]):
        prepared(Accuracy(), network=Noisy).fit(BATCHES, verbose=0, callbacks=callbacks)
    assert runs[0].steps == runs[1].steps


def test_fit_calls_the_train_batch_of_a_subclass():
    class Twice(Model):
        def train_batch(self, inputs, labels=None, update=True):
            super().train_batch(inputs, labels, update)
            return super().train_batch(inputs, labels, update)

    first, second = prepared(Accuracy(), kind=Twice), prepared(Accuracy())
    first.fit(BATCHES, verbose=0, num_iters=12)
    second.fit([batch for batch in BATCHES + BATCHES[:2] for _ in "ab"], verbose=0)
    np.testing.assert_array_equal(first.network.weight, second.network.weight)


def test_raggeds_of_changing_sizes_train_in_a_few_compiles(tmp_path):
    class Tagger(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(6, 3)

        def forward(self, tokens):
            return self.embed(tokens)

    generator = np.random.default_rng(0)
    texts = [generator.integers(6, size=generator.integers(1, 9)) for _ in range(90)]
    loader = DataLoader([(text, text % 3) for text in texts], batch_size=8, ragged=True)
    model = prepared(Accuracy(), 0.5, Tagger)
    with compiles() as compiled:
        model.fit(loader, epochs=2, verbose=0)
    assert is_whole(model) and len(compiled) <= 4
    assert model.evaluate(loader, verbose=0)["acc"] == 1
    (scores,) = model.predict(loader, stack_outputs=True, verbose=0)
    assert [x.argmax(1).tolist() for x in scores] == [(text % 3).tolist() for text in texts]
    model.save(tmp_path / "tagger", training=False)
    found = tracer.jit.load(tmp_path / "tagger")(Ragged.from_list(texts[:3]))
    np.testing.assert_array_equal(found.values, scores[:3].values)


class Noisy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Dropout(0.2), nn.Linear(4, 3), nn.BatchNorm1D(3))


class Jittered(tracer.io.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, i):
        return X[i] + np.float32(np.random.normal()), Y[i]


class Drawn:
    def __iter__(self):
        return (BATCHES[i] for i in np.random.permutation(5))


@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize(
    ("data", "options", "amp"),
    [
        (Jittered(), {"batch_size": 4}, None),
        (Jittered(), {"batch_size": 4, "accumulate_grad_batches": 2}, "O2"),
        (DataLoader(Jittered(), batch_size=4, shuffle=True), {}, None),
        (Drawn(), {}, None),
    ],
    ids=["dataset", "O2", "loader", "iterable"],
)
def test_a_killed_run_resumes_with_the_same_losses(data, options, amp, tmp_path):
    def run(folder, seed, dies_at=None):
        model, seen = prepared(Accuracy(), network=Noisy, amp_configs=amp), Losses(dies_at)
        tracer.seed(seed)
        np.random.seed(seed)
        callbacks = [seen, ReduceLROnPlateau(patience=1, min_delta=9, verbose=0)]
        held_out = DataLoader(Jittered(), batch_size=4, shuffle=True)
        settings = {"save_dir": tmp_path / folder, "save_steps": 1, "resume": True, "verbose": 0}
        try:
            model.fit(data, held_out, epochs=3, callbacks=callbacks, **settings, **options)
        except KeyboardInterrupt:
            pass
        return seen, [x.numpy().tobytes() for x in model.network.state_dict().values()]

    whole, weights = run("whole", 0)
    run("cut", 0, dies_at=7)
    middle, _ = run("cut", 1, dies_at=3)
    rest, found = run("cut", 2)
    assert middle.steps == whole.steps[7:10]
    assert (rest.steps, rest.ends, found) == (
        whole.steps[10:],
        whole.ends[-4:][-len(rest.ends) :],
        weights,
    )
    again, found = run("cut", 3)
    assert not again.steps and found == weights


def test_a_run_resumes_only_as_it_began(tmp_path):
    prepared().fit(DATA, batch_size=4, save_dir=tmp_path, verbose=0)
    model = prepared()
    before = model.network.weight.tolist()
    with pytest.raises(ValueError, match="cannot resume.*'batch_size': 4.*'batch_size': 8"):
        model.fit(DATA, batch_size=8, save_dir=tmp_path, resume=True)
    assert model.network.weight.tolist() == before
    model.fit(
        DATA, batch_size=4, epochs=2, save_dir=tmp_path, resume=True, callbacks=(seen := Losses())
    )
    assert len(seen.steps) == 10


def test_early_stopping_keeps_the_best_and_a_later_fit_goes_on(tmp_path):
    model, seen = prepared(), Losses()
    wrong = [(x, (y + 1) % 3) for x, y in BATCHES]
    callbacks = [seen, EarlyStopping(patience=2, verbose=0)]
    model.fit(BATCHES, wrong, epochs=9, save_dir=tmp_path, verbose=0, callbacks=callbacks)
    assert len(seen.steps) == 30
    model.load(tmp_path / "best_model")
    assert model.evaluate(wrong, verbose=0)["loss"] == seen.ends[1]["loss"]
    model.fit(BATCHES, epochs=2, verbose=0, callbacks=seen)
    assert len(seen.steps) == 50


def test_a_load_that_does_not_fit_changes_nothing(tmp_path):
    first = prepared(network=lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3)))
    first.network[0].weight.set_value(np.eye(4, dtype="float32"))
    first.save(tmp_path / "v1.5")
    second = prepared(network=lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)))
    with pytest.raises(ValueError, match="1.weight.*skip_mismatch"):
        second.load(tmp_path / "v1.5")
    assert second.network[0].weight[0, 0] != 1
    with pytest.warns(UserWarning, match="1.weight"):
        second.load(tmp_path / "v1.5.pdparams", skip_mismatch=True)
    assert second.network[0].weight[0, 0] == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_gets_a_bar_and_a_file_gets_lines(is_terminal, monkeypatch):
    out, err = io.StringIO(), io.StringIO()
    err.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    prepared(Accuracy()).fit(BATCHES, BATCHES[:2], log_freq=4)
    steps = [] if is_terminal else ["Epoch 1/1, step 4/10", "Epoch 1/1, step 8/10"]
    titles = [line.partition(": loss ")[0] for line in out.getvalue().splitlines()]
    assert titles == [*steps, "Epoch 1/1", "Eval"]
    assert ("| 1/10" in err.getvalue()) == is_terminal and "\n" not in err.getvalue()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: Model(nn.Linear(4, 3)).fit(DATA), r"prepare\(optimizer, loss\)"),
        (lambda model: model.prepare(loss=nn.MSELoss), "a function or a layer"),
        (lambda model: model.prepare(metrics=Accuracy), "instances of Metric"),
        (lambda model: model.prepare(amp_configs={"scale": 1}), "unknown key 'scale'"),
        (lambda model: model.fit(), "not NoneType"),
        (lambda model: model.fit(list(zip(X, Y)), batch_size=4), "put it in a DataLoader"),
        (lambda model: model.fit(iter(BATCHES), epochs=2), "used up"),
        (lambda model: model.fit(DATA, resume=True), "need a save_dir"),
        (lambda model: model.fit(DATA, accumulate_grad_batches=0), "positive integer"),
        (lambda model: model.fit([(X, X, Y)]), "gave 1 to the network and took 2"),
        (lambda model: prepared(rate=lr.ReduceOnPlateau(0.1)).fit(DATA), "ReduceLROnPlateau"),
        (lambda model: model.save("model", training=False), "InputSpecs"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
        call(prepared())


def test_a_bad_label_raises_and_changes_no_weight():
    model = Model(nn.Linear(4, 3))
    model.prepare(SGD(0.1, model.parameters()), F.cross_entropy)
    before = model.network.weight.tolist()
    with pytest.raises(IndexError, match="test_model.py"):
        model.fit([(X[:4], Y[:4] + 3)], verbose=0)
    assert model.network.weight.tolist() == before


def test_flops_counts_what_it_has_a_rule_or_a_hook_for(capsys):
    def count(layer, inputs, output):
        layer.total_ops += 5 * output.numel()

    net = nn.Sequential(nn.Conv2D(4, 6, 3, groups=2), nn.Tanh(), nn.Flatten(), nn.Linear(24, 2))
    assert tracer.flops(net, [1, 4, 4, 4], {nn.Tanh: count}) == 24 * (2 * 9 + 1) + 24 * 5 + 48
    assert "Counted as zero: Flatten" in capsys.readouterr().out
    assert net.training and not hasattr(net[1], "total_ops")
