import pytest

import tracer
from tracer.optimizer import lr

SCHEDULES = [
    (lambda: lr.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
    (lambda: lr.MultiStepDecay(8, [1, 3], 0.5), [8, 4, 4, 2, 2]),
    (lambda: lr.PiecewiseDecay([1, 3], [5, 7, 1]), [5, 7, 7, 1, 1]),
    (lambda: lr.ExponentialDecay(8, 0.5), [8, 4, 2, 1, 0.5]),
    (lambda: lr.PolynomialDecay(9, 2, 1, 2), [9, 3, 1, 1, 1]),
    (lambda: lr.PolynomialDecay(9, 2, 1, cycle=True), [9, 5, 1, 3, 1]),
    (lambda: lr.CosineAnnealingDecay(9, 2, 1), [9, 5, 1, 5, 9]),
    (lambda: lr.LinearWarmup(3, 2, 0, 8), [0, 4, 3, 3, 3]),
    (lambda: lr.LinearWarmup(lr.ExponentialDecay(8, 0.5), 2, 0, 8), [0, 4, 8, 4, 2]),
    (lambda: lr.NoamDecay(4, 1, 2), [0, 1, 2**-0.5, 3**-0.5, 0.5]),
    (lambda: lr.LambdaDecay(2, lambda epoch: epoch + 1), [2, 4, 6, 8, 10]),
    (lambda: lr.MultiplicativeDecay(1, lambda epoch: epoch), [1, 1, 2, 6, 24]),
    (lambda: lr.InverseTimeDecay(12, 1), [12, 6, 4, 3, 2.4]),
    (lambda: lr.LinearLR(8, 2, 0.5), [4, 6, 8, 8, 8]),
    (lambda: lr.OneCycleLR(8, 6, 2, 0, 0.5, "linear"), [4, 6, 8, 16 / 3, 8 / 3]),
    (lambda: lr.CyclicLR(1, 5, 1, mode="triangular2"), [1, 5, 1, 3, 1]),
    (lambda: lr.CosineAnnealingWarmRestarts(8, 1, 2), [8, 8, 4, 8, 4 + 8**0.5]),
]


@pytest.mark.parametrize(("make", "expected"), SCHEDULES)
def test_rates_by_stepping_by_jumping_and_by_resuming(make, expected):
    stepped = make()
    for epoch, rate in enumerate(expected):
        jumped, resumed = make(), make()
        jumped.step(epoch)
        resumed.set_state_dict(stepped.state_dict())
        assert [stepped(), jumped(), resumed()] == pytest.approx([rate] * 3)
        stepped.step()


@pytest.mark.parametrize(("make", "expected"), SCHEDULES[-5:])
def test_a_schedule_steps_inside_a_whole_function(make, expected):
    schedule = make()

    @tracer.to_static(full_graph=True)
    def step(x):
        scaled = x * schedule()
        schedule.step()
        return scaled

    assert [step(tracer.ones([])).item() for _ in expected] == pytest.approx(expected)


def test_plateau_cuts_after_patience_then_cools_down_and_stops_at_the_floor():
    schedule = lr.ReduceOnPlateau(8, factor=0.5, patience=1, cooldown=1, min_lr=3)
    rates = []
    for metric in [5, 4, 4, 4, 9, 9, 9, 9, 9, 9]:
        schedule.step(metric)
        rates.append(schedule())
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lr.StepDecay(0.1, 0), "step_size"),
        (lambda: lr.StepDecay(-1, 1), "learning_rate"),
        (lambda: lr.MultiStepDecay(0.1, [3, 2]), "rising"),
        (lambda: lr.PiecewiseDecay([1], [0.1]), "longer"),
        (lambda: lr.LinearWarmup(0.1, 5, 1, 0), "end_lr"),
        (lambda: lr.ReduceOnPlateau(0.1, mode="lowest"), "'min' or 'max'"),
    ],
)
def test_bad_schedules_name_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
