"""Ctrl-C at any moment leaves the state of one whole step."""

import collections
import contextlib
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from training_run import MODES, Run

import tracer
from tracer.ir.locks import Lock

# Python reports, and drops, an interrupt that lands in a finalizer or a collector's callback.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Reference:
    """The states of an identical run that nobody interrupts."""

    def __init__(self, mode):
        self.run = Run(mode)
        self.steps = 0

    def catch_up(self, state, at_most):
        for _ in range(at_most + 1):
            if self.run.state() == state:
                return True
            self.run.train()
            self.steps += 1
        return False


def warm_pair(mode):
    run, reference = Run(mode), Reference(mode)
    for _ in range(3):
        run.train()
    assert reference.catch_up(run.state(), 3)
    return run, reference


def keep_training(run, begun):
    for step in range(500):
        begun.append(step)
        run.train()


@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize("mode", MODES)
def test_200_interrupts_leave_one_steps_state_and_training_goes_on(mode):
    run, reference = warm_pair(mode)
    moments, start = random.Random(0), time.perf_counter()
    run.train()
    latest = max(2e-3, 2 * (time.perf_counter() - start))  # so that some steps finish anywhere
    assert reference.catch_up(run.state(), 1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            begun = []
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, latest))
                keep_training(run, begun)
            assert reference.catch_up(run.state(), len(begun))
            assert tracer.is_grad_enabled()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert reference.steps > 10


def interrupted_at(count, call):
    """Raises KeyboardInterrupt as the `count`th function starts or returns. False if none does."""
    events = iter(range(count, -1, -1))

    def profile(frame, event, arg):
        if event in ("call", "c_return") and next(events, None) == 0:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("mode", MODES)
def test_an_interrupt_at_each_point_of_a_step_in_turn(mode):
    run, reference = warm_pair(mode)
    count = 0
    while interrupted_at(count, run.train):
        assert reference.catch_up(run.state(), 1), f"at event {count}"
        assert tracer.is_grad_enabled()
        count += 1 + count // 100
    assert count > 10


def test_an_interrupt_leaves_no_lock_held():
    def use(lock):
        with lock:
            pass

    moments, locks = random.Random(0), [Lock() for _ in range(300)]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for lock in locks:
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-4))
                collections.deque(map(use, [lock] * 5000), 0)
                signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    with ThreadPoolExecutor(1) as other:
        assert all(other.map(lambda lock: lock.acquire(blocking=False), locks))
