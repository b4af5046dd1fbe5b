"""Tables with sparse gradients, against float64 NumPy that updates the rows one at a time."""

import signal

import jax
import numpy as np
import pytest
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.distributed.fleet.utils import recompute
from tracer.optimizer import SGD, Adagrad, Adam, AdamW, Momentum
from tracer.runtime import in_place, state
from tracer.runtime.signals import uninterrupted
from tracer.static import InputSpec

ROWS, WIDTH, RATE = 1500, 3, 0.1
START = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32")
# Row 0 is in the first batch only. Row 1 comes back with a weight of zero, so with no gradient.
IDS = np.array([[0, 1, 1, 7], [2, 3, 2, 1], [ROWS - 1, 7, 4, 4], [5, 5, 5, 5]])
WEIGHTS = np.array([[1, 2, 3, 1], [1, -1, 2, 0], [2, 1, 1, 1], [1, 1, 3, 1]], "float32")


def make_table(**options):
    table = nn.Embedding(ROWS, WIDTH, sparse=True, **options)
    table.weight.set_value(START)
    return table


def lazy_adam(table, **options):
    return Adam(RATE, parameters=table.parameters(), lazy_mode=True, **options)


def loss_of(table, ids, weights):
    return (table(ids) ** 2 * weights.unsqueeze(-1)).sum() / 2


def expected(ids=IDS, weights=WEIGHTS, change=lambda g: g, everywhere=False, decay=0.0):
    """The table after lazy Adam on `loss_of`, for each batch in turn. It counts as Paddle's."""
    table, first, second = START.astype("float64"), *np.zeros((2, ROWS, WIDTH))
    for count, (batch, factors) in enumerate(zip(ids, weights), 1 if everywhere else 2):
        gradient = np.zeros_like(table)
        for row, factor in zip(batch, factors):
            gradient[row] += factor * table[row]
        gradient = change(gradient)
        for row in range(ROWS) if everywhere else set(batch):
            first[row] = 0.9 * first[row] + 0.1 * gradient[row]
            second[row] = 0.999 * second[row] + 0.001 * gradient[row] ** 2
            root = np.sqrt(second[row] / (1 - 0.999**count)) + 1e-8
            table[row] -= RATE * (decay * table[row] + first[row] / (1 - 0.9**count) / root)
    return table


def train(loss, optimizer, tier="eager", before_step=lambda: None, batches=range(len(IDS))):
    """In the tier "model" only the loss is compiled, and in "deferred" the step is not captured."""
    forward = tracer.to_static(loss, full_graph=True) if tier == "model" else loss

    def step(ids, weights):
        value = forward(ids, weights)
        if tier == "deferred":
            value.numpy()
        value.backward()
        before_step()
        optimizer.step()
        optimizer.clear_grad()

    if tier in ("whole", "deferred"):
        step = tracer.to_static(step, full_graph=tier == "whole")
    for i in batches:
        step(tracer.to_tensor(IDS[i]), tracer.to_tensor(WEIGHTS[i]))


def assert_table(table, wanted):
    np.testing.assert_allclose(table.weight.numpy(), wanted, atol=2e-5)


@pytest.mark.parametrize("tier", ["eager", "whole", "model", "deferred"])
def test_lazy_adam_moves_the_rows_that_were_looked_up_and_no_others(tier):
    table = make_table()
    train(lambda *batch: loss_of(table, *batch), lazy_adam(table), tier)
    assert_table(table, expected())


@pytest.mark.parametrize("tier", ["eager", "whole", "model"])
def test_the_spare_rows_of_a_ragged_do_not_touch_row_0(tier):
    table = make_table()
    optimizer = lazy_adam(table)

    def loss(tokens):
        return (F.sequence_pool(table(tokens), "sum") ** 2).sum() / 2

    forward = tracer.to_static(loss, full_graph=True) if tier == "model" else loss

    def step(tokens):
        forward(tokens).backward()
        optimizer.step()
        optimizer.clear_grad()

    step = tracer.to_static(step, full_graph=True) if tier == "whole" else step
    for ids in IDS:
        step(Ragged.from_lengths(ids, [1, 1, 0, 1, 1]))
    assert_table(table, expected(weights=np.ones_like(WEIGHTS)))


def test_the_padding_row_stays_as_it_is():
    table = make_table(padding_idx=1)
    train(lambda *batch: loss_of(table, *batch), lazy_adam(table))
    assert_table(table, expected(weights=WEIGHTS * (IDS != 1)))
    np.testing.assert_array_equal(table.weight[1], START[1])


def test_lazy_adamw_decays_only_the_rows_seen_and_clips_after_adding_up_repeated_ids():
    table = make_table()
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = AdamW(
        RATE, parameters=table.parameters(), weight_decay=0.3, grad_clip=clip, lazy_mode=True
    )
    train(lambda *batch: loss_of(table, *batch), optimizer, "whole")
    assert_table(table, expected(change=lambda g: g * min(1, 0.5 / np.linalg.norm(g)), decay=0.3))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {"grad_clip": nn.ClipGradByValue(0.5)}),
        (SGD, {"weight_decay": 0.1}),
        (Adagrad, {}),
        (Momentum, {}),
    ],
)
def test_other_optimizers_give_the_dense_result(kind, options):
    tables = make_table(), nn.Embedding(ROWS, WIDTH, _weight=tracer.to_tensor(START))
    for table in tables:
        optimizer = kind(RATE, parameters=table.parameters(), **options)
        train(lambda *batch, table=table: loss_of(table, *batch), optimizer)
    assert_table(tables[0], tables[1].weight.numpy())


@pytest.mark.parametrize("tier", ["eager", "model"])
def test_a_table_that_is_also_used_densely_has_a_dense_gradient(tier):
    table = make_table()
    train(lambda *xs: loss_of(table, *xs) + (table.weight * 0).sum(), lazy_adam(table), tier)
    assert_table(table, expected(everywhere=True))


@pytest.mark.parametrize("tier", ["eager", "whole"])
def test_a_gradient_reads_as_dense_and_stays_sparse_when_it_is_changed(tier):
    table = make_table()

    def change():
        table.weight.grad.clip_(-1, 1)
        table.weight.grad = table.weight.grad * 1e-8

    train(lambda *batch: loss_of(table, *batch), lazy_adam(table), tier, change)
    assert_table(table, expected(change=lambda g: g.clip(-1, 1) * 1e-8))
    np.testing.assert_array_equal(table.weight.grad, np.zeros((ROWS, WIDTH)))


def test_a_hook_and_grad_get_the_dense_gradient():
    table = make_table()
    (found,) = tracer.grad(table(tracer.to_tensor([1, 1])).sum(), table.weight)
    assert found.shape == [ROWS, WIDTH] and found[1, 0] == 2 and found.sum() == 2 * WIDTH

    table.weight.register_hook(lambda gradient: gradient.clip(-1, 1))
    train(lambda *batch: loss_of(table, *batch), lazy_adam(table))
    assert_table(table, expected(change=lambda g: g.clip(-1, 1)))


@pytest.mark.parametrize("lazy", [True, False])
def test_a_step_skips_a_table_that_was_not_looked_up(lazy):
    table = make_table()
    optimizer = Adam(RATE, parameters=table.parameters(), lazy_mode=lazy)
    for i in range(len(IDS)):
        train(lambda *batch: loss_of(table, *batch), optimizer, batches=[i])
        assert i % 2 or not table.weight.grad.any()
        optimizer.step()
    assert_table(table, expected(everywhere=not lazy))


@pytest.mark.filterwarnings("error")
def test_accumulating_takes_few_compiles_and_never_outgrows_the_table():
    table, rng = make_table(), np.random.default_rng(1)
    optimizer = lazy_adam(table)
    backward = tracer.to_static(lambda *xs: loss_of(table, *xs).backward(), full_graph=True)
    ids, weights = rng.integers(0, ROWS, (28, 100)), rng.uniform(1, 2, (28, 100)).astype("float32")
    parts = slice(5), slice(5, None)
    with compiles() as seen:
        for part in parts:
            for batch in zip(ids[part], weights[part]):
                backward(*map(tracer.to_tensor, batch))
                assert len(table.weight._grad.value.values) <= ROWS
            optimizer.step()
            optimizer.clear_grad()
    assert len(seen) < 14
    assert_table(table, expected(*[[x[part].ravel() for part in parts] for x in (ids, weights)]))


def in_a_branch(table, ids, weights):
    if ids[0] % 2 == 0:
        return loss_of(table, ids, weights)
    return loss_of(table, ids[:2], weights[:2]) + loss_of(table, ids[2:], weights[2:])


def in_a_loop(table, ids, weights):
    total, i = tracer.zeros([]), tracer.zeros([1], "int64")
    while i < 4:
        total, i = total + loss_of(table, ids[i], weights[i]), i + 1
    return total


def in_a_scan(table, ids, weights):
    total = tracer.zeros([])
    for i in range(40):
        total = total + loss_of(table, ids[i % 4], weights[i % 4]) / 10
    return total


@pytest.mark.parametrize(
    ("loss", "tier"), [(in_a_branch, "whole"), (in_a_loop, "model"), (in_a_scan, "whole")]
)
def test_lookups_under_control_flow_stay_lazy(loss, tier):
    table = make_table()
    train(lambda *batch: loss(table, *batch), lazy_adam(table), tier)
    assert_table(table, expected())


@pytest.mark.parametrize("tier", ["eager", "model"])
def test_a_lookup_that_is_recomputed_or_renormalised_stays_lazy(tier):
    table = make_table(max_norm=100.0)
    train(lambda *batch: recompute(loss_of, table, *batch), lazy_adam(table), tier)
    assert_table(table, expected())


def test_a_saved_table_takes_any_number_of_ids(tmp_path):
    tracer.jit.save(make_table(), tmp_path / "table", [InputSpec([None], "int64")])
    np.testing.assert_array_equal(tracer.jit.load(tmp_path / "table")(IDS[0]), START[IDS[0]])


def test_a_tensor_may_decide_whether_there_is_a_backward_pass():
    table = make_table()
    optimizer = lazy_adam(table)

    @tracer.to_static(full_graph=True)
    def step(ids, weights):
        if ids[0] != 2:
            loss_of(table, ids, weights).backward()
        optimizer.step()
        optimizer.clear_grad()

    for batch in zip(IDS, WEIGHTS):
        step(*map(tracer.to_tensor, batch))
    assert_table(table, expected(IDS[[0, 2, 3]], WEIGHTS[[0, 2, 3]]))


def test_a_scaler_unscales_the_rows_and_skips_a_step_that_overflows():
    table, scaler = make_table(), tracer.amp.GradScaler(init_loss_scaling=64.0)
    optimizer = lazy_adam(table)

    @tracer.to_static(full_graph=True)
    def step(ids, weights):
        scaler.scale(loss_of(table, ids, weights)).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()

    for ids, weights in zip(IDS, WEIGHTS):
        step(tracer.to_tensor(ids), tracer.to_tensor(weights))
        step(tracer.to_tensor(ids + 8) % ROWS, tracer.to_tensor(weights + np.inf))
    assert_table(table, expected())
    assert abs(optimizer.state_dict()["moment1.0"][5, 0] - 0.6 * START[5, 0]) < 1e-5


def test_training_resumes_from_a_checkpoint(tmp_path):
    table, other = make_table(), make_table()
    optimizer, resumed = lazy_adam(table), lazy_adam(other)
    train(lambda *batch: loss_of(table, *batch), optimizer, "whole", batches=[0, 1])
    tracer.save([table.state_dict(), optimizer.state_dict()], tmp_path / "state")
    for target, saved in zip((other, resumed), tracer.load(tmp_path / "state")):
        target.set_state_dict(saved)
    train(lambda *batch: loss_of(other, *batch), resumed, "whole", batches=[2, 3])
    assert_table(other, expected())


@pytest.mark.parametrize("sparse", [False, True])
def test_a_half_precision_table_adds_up_its_gradient_in_float32(sparse):
    table = nn.Embedding(5000, 2, sparse=sparse, _weight=tracer.zeros([5000, 2], "bfloat16"))
    optimizer = SGD(1.0, table.parameters(), multi_precision=True)
    table(tracer.ones([4096], "int64")).sum().backward()
    optimizer.step()
    assert table.weight[1, 0] == -4096 and table.weight.grad[1, 0] == 4096


@pytest.mark.parametrize("mode", ["sum", None])
def test_a_step_updates_the_table_and_its_moments_in_place(mode):
    table, out = nn.Embedding(200_000, 8, sparse=True), nn.Linear(8, 2)
    optimizer = Adam(parameters=[*table.parameters(), *out.parameters()], lazy_mode=True)

    @tracer.to_static(full_graph=True)
    def step(tokens):
        rows = F.sequence_pool(table(tokens), mode) if mode else table(tokens)
        loss = out(rows).sum() + rows.sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    program = step.program(Ragged.from_list([[1, 2], [2]]))
    large = [i for i, x in enumerate(program.inputs) if x.shape == (200_000, 8)]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]
    compiled = jax.jit(program.to_jax(), donate_argnums=large).lower(*shapes).compile()

    memory, size = compiled.memory_analysis(), 200_000 * 8 * 4
    assert memory.alias_size_in_bytes == 3 * size and memory.temp_size_in_bytes < size / 20
    assert not [x for x in compiled.as_text().splitlines() if "[200000,8]" in x and " copy(" in x]


@pytest.mark.cpu_only
@pytest.mark.parametrize("tier", ["eager", "whole", "deferred"])
def test_a_large_table_stays_where_it_is_in_every_tier_and_for_a_new_signature(tier, monkeypatch):
    for module in (state, in_place):
        monkeypatch.setattr(module, "LARGE", ROWS * WIDTH)
    table = make_table()
    optimizer, places = lazy_adam(table), []

    def loss(ids, weights):
        return loss_of(
            table, ids.repeat_interleave(repeats), weights.repeat_interleave(repeats) / repeats
        )

    for i, repeats in enumerate([1, 1, 2, 2]):
        train(loss, optimizer, tier, batches=[i])
        with tracer.no_grad():
            assert table(tracer.to_tensor(0)).tolist() == table.weight.tolist()[0]
        places.append(table.weight._peek().unsafe_buffer_pointer())
    assert_table(table, expected())
    assert len(set(places)) == 1

    (gradient,) = tracer.grad(
        table(tracer.to_tensor([2, 2])).sum(), table.weight, create_graph=True
    )
    assert gradient[2].tolist() == [2] * WIDTH
    kept = table.weight.detach().clone()
    train(loss, optimizer, tier, batches=[0])
    np.testing.assert_allclose(kept, expected(), atol=2e-5)


def test_a_signal_waits_for_the_first_call_that_donates_a_large_table():
    steps, previous = [], signal.signal(signal.SIGINT, signal.default_int_handler)

    def first_call():
        signal.raise_signal(signal.SIGINT)
        steps.append("done")

    with pytest.raises(KeyboardInterrupt):
        uninterrupted(first_call)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert steps == ["done"]
