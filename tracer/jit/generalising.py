"""Captures a call with as many of its changing sizes free as the function allows.

A trace of free sizes may fail where the call itself would not: it slices a table by a length that
could be too long, or needs two sizes to be related. Assumptions that are true of this call are then
added, one at a time, and become guards. If none helps, a size is fixed, and in the end all are.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tracer.core.causes import Rejection, cause_of
from tracer.ir.block import Source as Line
from tracer.ir.sizes import evaluate_size, names_in
from tracer.jit.capture import Capture
from tracer.jit.launch import require_capacities
from tracer.jit.symbolic.size_errors import Assumption, extremes, guesses, is_about_sizes
from tracer.jit.symbolic.size_profile import Obstacle, SizeProfile
from tracer.padding import NoRule

MAX_ATTEMPTS = 48
MAX_OFFSET = 4  # between two sizes that may be related, as a target is to its shifted input


@dataclass
class _Attempt:
    found: Capture
    fault: BaseException | None
    line: Line | None
    sizes: dict[str, int]  # the variables that the host knows, on this call
    counts: list[str]

    @property
    def progress(self) -> tuple[bool, bool, int]:
        ops = self.found.trace.speculation.root.ops
        return self.fault is None, self.found.plan is not None, len(ops)

    @property
    def named(self) -> list[str]:
        words = set(names_in(str(self.fault)))
        return [name for name in (*self.sizes, *self.counts) if name in words]


def capture_freely(capture: Callable[[], Capture], profile: SizeProfile) -> Capture:
    """`capture` makes one attempt, under what `profile` says."""
    profile.start_call()
    found = _Search(capture, profile).run()
    if found.error is not None:
        profile.forget_call()
    return found


class _Search:
    def __init__(self, capture: Callable[[], Capture], profile: SizeProfile) -> None:
        self._capture, self._profile = capture, profile
        self._attempts = 0
        self._is_too_small = False  # an assumption would do, but a size is 0 or 1 on this call

    def run(self) -> Capture:
        profile, attempt, exact = self._profile, self._attempt(), None
        while attempt.fault is not None and (attempt.sizes or attempt.counts):
            if (better := self._with_assumption(attempt)) is not None:
                attempt = better
                continue
            exact = exact or self._exact(attempt)
            if exact.found.plan is None:
                # If sizes have nothing to do with it, the looser guards save tracing each one.
                is_alike = attempt.found.problem and str(attempt.fault) == str(exact.fault)
                return attempt.found if is_alike else exact.found
            attempt = self._with_fewer(attempt) or exact
        if attempt.fault is None and not self._is_too_small:
            profile.remember_obstacles()
        return attempt.found

    def _attempt(self) -> _Attempt:
        self._attempts += 1
        found = self._capture()
        graph = found.trace.graph
        sizes = {name: number.value for name, number in graph.sizes.variables.items()}
        fault, line = found.error or found.problem, found.error_line
        line = line if found.problem is None else found.problem.source
        names = [*sizes, *graph.counts.tensors]
        if found.plan is not None and names:
            # In a tensor branch, an op that refuses its operands has become a check that fails.
            fault = next((x for x in graph.errors if is_about_sizes(x, names)), None)
            try:
                require_capacities(found.plan)
            except Exception as error:
                fault = error
                line = error.op.source if isinstance(error, NoRule) and error.op else None
        return _Attempt(found, fault, line, sizes, list(graph.counts.tensors))

    def _exact(self, failed: _Attempt) -> _Attempt:
        """With no size free. Those that values decide stay so if they can."""
        profile = self._profile
        before = profile.frees, profile.assumptions, profile.groups
        profile.frees = False
        profile.assumptions = tuple(x for x in profile.assumptions if x[1] in failed.counts)
        attempt = self._attempt() if failed.sizes else failed
        while attempt.fault and (better := self._with_assumption(attempt)) is not None:
            attempt = better
        if attempt.fault is not None and attempt.counts:
            profile.counts = False
            attempt, profile.counts = self._attempt(), True
        profile.frees, profile.assumptions, profile.groups = before
        return attempt

    def _with_assumption(self, attempt: _Attempt) -> _Attempt | None:
        profile = self._profile
        before = profile.assumptions, profile.groups, dict(profile.fixed_now)
        for guess in () if isinstance(attempt.fault, NoRule) else _true_guesses(attempt):
            if guess in before[0] or self._attempts >= MAX_ATTEMPTS:
                continue
            profile.assumptions = (*before[0], guess)
            after = self._attempt()
            is_bound = guess[0] in ("at least", "multiple") and str(after.fault) != str(
                attempt.fault
            )
            is_whole = profile.fixed_now == before[2] and guess in profile.assumptions
            if is_whole and after.progress >= attempt.progress:
                if is_bound or after.progress > attempt.progress:
                    return after
            if not is_whole and guess[0] == "at least" and after.fault is None:
                self._is_too_small |= not any(profile.fixed_now.values())
            profile.assumptions, profile.groups, profile.fixed_now = *before[:2], dict(before[2])
        return None

    def _with_fewer(self, attempt: _Attempt) -> _Attempt | None:
        """An attempt that gets further with one size fixed, or None once all of them are."""
        profile, obstacle = self._profile, _obstacle(attempt)
        before = profile.assumptions, profile.groups, dict(profile.fixed_now)
        suspects = [name for name in attempt.named if name in attempt.sizes] or [*attempt.sizes]
        for name in reversed(suspects):
            if len(attempt.sizes) > 1 and self._attempts < MAX_ATTEMPTS:
                profile.fix([name], obstacle)
                after = self._attempt()
                if after.progress > attempt.progress or len(suspects) == 1:
                    return after
                profile.assumptions, profile.groups = before[:2]
                profile.fixed_now = dict(before[2])
        profile.fix(suspects, obstacle)
        is_last = len(suspects) == len(attempt.sizes) and not any(profile.groups.keys() - suspects)
        return None if is_last or self._attempts >= MAX_ATTEMPTS else self._attempt()


def _obstacle(attempt: _Attempt) -> Obstacle:
    fault = attempt.fault
    if isinstance(fault, NoRule):
        reason = f"{fault.op.type if fault.op else 'an op'} cannot run at a capacity"
    elif (rejection := cause_of(fault, Rejection)) is not None:
        reason = f"{rejection.op} does not take every size"
    else:
        reason = "the code needs its value"
    return Obstacle(reason, attempt.line)


def _true_guesses(attempt: _Attempt) -> Iterator[Assumption]:
    """Assumptions that hold on this call and may make the fault go away, the likeliest first."""
    assert attempt.fault is not None
    sizes, named = attempt.sizes, attempt.named

    def value(text: str) -> int | None:
        return evaluate_size(text, sizes) if sizes.keys() >= set(names_in(text)) else None

    on_host = [name for name in named if name in sizes]
    bounds = [("at least", *pair) for a, b in extremes(attempt.fault) for pair in ((a, b), (b, a))]
    for kind, subject, other in (*guesses(attempt.fault, on_host), *bounds):
        if kind == "at least":
            high, low = value(subject), value(other)
            if high is not None and low is not None and high >= low:
                yield "at least", subject, other
        elif kind == "multiple" and sizes[subject] % int(other) == 0:
            yield "multiple", subject, other
    if (rejection := cause_of(attempt.fault, Rejection)) is None:
        return
    for earlier, later in itertools.combinations(on_host, 2):
        if abs(offset := sizes[later] - sizes[earlier]) <= MAX_OFFSET:
            yield "equal", later, f"{earlier} + {offset}"
        elif sizes[later] % sizes[earlier] == 0:
            yield "equal", later, f"{sizes[later] // sizes[earlier]}*{earlier}"
    yield from (("joined", "", sizes[name]) for name in on_host if sizes[name] in rejection.sizes)
    for i, count in enumerate(attempt.counts):  # the Program checks these
        others = [name for name in named if name not in attempt.counts[i:]]
        for other in (*others, *[str(n) for n in rejection.sizes[:2] if n > 1]):
            if count in named:
                yield "equal", count, other
